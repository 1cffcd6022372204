"""Fits from the statistics of the rows: a Gram matrix, or the triangle of a tall-skinny QR."""
