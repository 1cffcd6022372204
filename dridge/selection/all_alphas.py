"""The squared error of a test set at any number of alphas, for the price of one.

With w = d², c = d z and f = 1 / (w + α), the coefficients along V are f c, and the error is
yᵀy − 2 Σ fᵢcᵢhᵢ + Σ Mᵢⱼ cᵢcⱼ fᵢfⱼ for the test rows' M = XᵀX and h = Xᵀy along V. Since
fᵢfⱼ = (fᵢ − fⱼ) / (wⱼ − wᵢ), the last sum is 2 Σ fᵢcᵢ(Nc)ᵢ with Nᵢⱼ = Mᵢⱼ / (wⱼ − wᵢ), free
of alpha. Where two eigenvalues are too close for that, fᵢfⱼ is taken for (fᵢ² + fⱼ²) / 2.
"""

import numpy as np
import scipy.sparse

from dridge.core.arrays import (
    EPS,
    Array,
    Indices,
    Matrix,
    Vector,
    is_on_gpu,
    module_of,
    to_device,
    to_host,
)

#: Eigenvalues are close if they differ by less than this share of the larger plus the least alpha.
_CLOSE = 1e-5
#: The relative error that is accepted.
_TOLERANCE = 1e-10


class Pairs:
    """M, split by how close each pair of eigenvalues is. It serves alphas from `least` up.

    The work is done on the side where M is, and the results are on the host.
    """

    def __init__(self, products: Matrix, d: Vector, least: float) -> None:
        xp = module_of(products)
        w = d**2
        # The eigenvalues descend, so those close to each are a run.
        ends = xp.asarray(np.searchsorted(-w, -(w - _CLOSE * (w + least)), side="right"))
        d = xp.asarray(d)
        w = xp.asarray(w)
        self.d = d
        self.least = least
        gaps = w - w[:, None]
        is_close = xp.arange(len(w)) < ends[:, None]
        is_close = is_close & is_close.T
        rows, columns = np.nonzero(is_close)
        close = products[rows, columns]
        # (fᵢ − fⱼ)² / 2 is what the mean of the squares adds, and it is below fᵢ² times this.
        blur = (gaps[rows, columns] / (np.minimum(w[rows], w[columns]) + least)) ** 2 + EPS
        self.slip = np.bincount(rows, abs(close) * blur * d[rows] * d[columns], len(d))
        self.close: Array
        if is_on_gpu(products) or 20 * len(rows) > products.size:
            self.close = xp.where(is_close, products, 0.0)
        else:
            self.close = scipy.sparse.csr_array((close, (rows, columns)), products.shape)
        gaps[rows, columns] = np.inf
        self.apart = np.divide(products, gaps, out=gaps)
        self._rounding: tuple[Vector, Matrix] | None = None

    def squared_errors(
        self, z: Matrix, h: Matrix, yy: Vector, alphas: Vector
    ) -> tuple[Matrix, Indices]:
        """The errors, shape (a, t), and the targets for which they may have cancelled."""
        z = to_device(z, h)
        yy = to_device(yy, h)
        c = z * self.d[:, None]
        f = self._inverses(alphas)
        linear = self.apart @ c
        linear -= h
        linear *= c
        close = self.close @ c
        close *= c
        errors = (2 * f) @ linear
        errors += f**2 @ close
        errors += yy
        squares = np.square(z, out=close)
        floor = EPS * yy
        rounding = self.rounding(alphas)
        # The bound is largest at the least alpha, where it clears most targets by itself.
        bound = rounding[int(np.argmin(alphas))] @ squares + floor
        some = np.flatnonzero(bound > _TOLERANCE * errors.min(axis=0))
        bounds = rounding @ squares[:, some] + floor[some]
        return to_host(errors), to_host(some[(bounds > _TOLERANCE * errors[:, some]).any(axis=0)])

    def _inverses(self, alphas: Vector) -> Array:
        return 1 / (self.d**2 + to_device(alphas[:, None], self.d))

    def rounding(self, alphas: Vector) -> Matrix:
        """Times z², a bound on the error of the sums, by 2|zᵢzⱼ| ≤ zᵢ² + zⱼ². Shape (a, r)."""
        known = self._rounding
        if known is None or not np.array_equal(known[0], alphas):
            d = self.d
            sizes = abs(self.apart)
            f = self._inverses(alphas)
            found = EPS * d * (f * (sizes @ d) + (f * d) @ sizes) + f**2 * self.slip
            self._rounding = known = alphas, found
        return known[1]
