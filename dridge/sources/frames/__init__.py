"""Data frames of pandas and of Dask."""
