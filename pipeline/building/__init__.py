"""`pipeline build` and `pipeline debug`, and the process in which a job runs."""
