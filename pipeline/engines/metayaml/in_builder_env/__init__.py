"""Runs in conda-build's own environment, so it imports nothing of the pipeline, and suits Python 3.10.

conda-build has no way to render without solving, or to build from a lock. These modules replace the few functions
that stand in the way, which is why `builders.py` pins exact versions.
"""
