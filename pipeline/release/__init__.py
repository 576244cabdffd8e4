"""The gate, and the commands that take packages through it."""
