"""The one checker: a package's audit, its host tests and its GPU suite."""
