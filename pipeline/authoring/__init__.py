"""Commands that write a project's own files."""
