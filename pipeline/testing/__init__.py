"""`pipeline test` and `pipeline audit`: which packages to check, and where the results go."""
