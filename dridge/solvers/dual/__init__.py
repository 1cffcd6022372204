"""Fits from the inner products of the rows, for when there are more columns than rows."""
