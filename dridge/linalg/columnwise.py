"""Sums over the columns of a matrix, and division that leaves columns of zeros as they are."""

import numpy as np

from dridge.core.arrays import Floats, Mask, Matrix, Vector


def dots(a: Matrix, b: Matrix) -> Vector:
    """The product of each column of `a` with the same column of `b`."""
    return np.einsum("ij,ij->j", a, b)


def quotient(top: Floats | float, bottom: Floats, where: Mask | None = None) -> Floats:
    """top / bottom `where` that is wanted, and else 0. By default, where `bottom` is positive."""
    out = np.zeros(np.broadcast(top, bottom).shape)
    return np.divide(top, bottom, out=out, where=bottom > 0 if where is None else where)
