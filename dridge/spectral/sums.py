"""Sums down each column of a matrix, which may be on a GPU. The sums are on the host."""

import numpy as np

from dridge.core.arrays import Array, Vector, to_host


def column_dots(a: Array, b: Array) -> Vector:
    return to_host(np.einsum("ij,ij->j", a, b))


def column_squares(matrix: Array) -> Vector:
    return column_dots(matrix, matrix)
