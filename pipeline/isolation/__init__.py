"""What a script, a test or a suite can see and change."""
