"""Runs the pipeline's jobs on the workers of a Dask cluster, which need no checkout and no shared file system."""
