"""Dask arrays, and what their graphs tell."""
