"""Readers of file formats that others defined."""
