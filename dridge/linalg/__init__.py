"""Numerical linear algebra on small arrays. It knows no ridge, no I/O and no Dask."""
