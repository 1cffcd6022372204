"""What is left of float32's rounding in a Gram matrix that has been corrected in float64."""

import numpy as np

from dridge.core.arrays import Matrix, Vector
from dridge.core.records import record


@record
class Rounded:
    """Directions are in the coordinates in which each column has norm 1."""

    norms: Vector  # of the columns, (p,)
    exact: Matrix  #: orthonormal directions along which the matrix is right, (p, k)
    error: float  #: the relative error of coefficients that lie along any other

    def error_of(self, coef: Matrix) -> float:
        """The largest relative error of coefficients of shape (t, p), solved from the matrix."""
        scaled = coef * self.norms
        outside = scaled - (scaled @ self.exact) @ self.exact.T
        sizes = np.linalg.norm(scaled, axis=1)
        shares = np.linalg.norm(outside, axis=1)[sizes > 0] / sizes[sizes > 0]
        return self.error * shares.max(initial=0)
