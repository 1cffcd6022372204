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
    """M, split by how close each pair of eigenvalues is, for these `alphas` and any targets.

    The work is done on the side where M is, and the results are on the host.
    """

    def __init__(self, products: Matrix, d: Vector, alphas: Vector) -> None:
        xp = module_of(products)
        least = alphas.min()
        w = d**2
        # The eigenvalues descend, so those close to each are a run.
        ends = xp.asarray(np.searchsorted(-w, _CLOSE * (w + least) - w, side="right"))
        d = xp.asarray(d)
        w = d**2
        gaps = w - w[:, None]
        is_close = xp.arange(len(w)) < ends[:, None]
        is_close = is_close & is_close.T
        rows, columns = np.nonzero(is_close)
        close = products[rows, columns]
        # (fᵢ − fⱼ)² / 2 is what the mean of the squares adds, and it is below fᵢ² times this.
        blur = (gaps[rows, columns] / (np.minimum(w[rows], w[columns]) + least)) ** 2 + EPS
        slip = np.bincount(rows, abs(close) * blur * d[rows] * d[columns], len(d))
        self.close: Array
        if is_on_gpu(products) or 20 * len(rows) > products.size:
            self.close = xp.where(is_close, products, 0.0)
        else:
            self.close = scipy.sparse.csr_array((close, (rows, columns)), products.shape)
        gaps[rows, columns] = np.inf
        self.apart = np.divide(products, gaps, out=gaps)

        f = 1 / (w + xp.asarray(alphas[:, None]))
        sizes = abs(self.apart)
        #: Times z², a bound on the error of the sums, by 2|zᵢzⱼ| ≤ zᵢ² + zⱼ². Shape (a, r).
        self.rounding = EPS * d * (f * (sizes @ d) + (f * d) @ sizes) + f**2 * slip
        self.d = d
        self.f = f
        self.alphas = alphas

    def squared_errors(self, z: Matrix, h: Matrix, yy: Vector) -> tuple[Matrix, Indices]:
        """The errors, shape (a, t), and the targets for which they may have cancelled."""
        z = to_device(z, h)
        yy = to_device(yy, h)
        c = z * self.d[:, None]
        linear = self.apart @ c
        linear -= h
        linear *= c
        close = self.close @ c
        close *= c
        errors = (2 * self.f) @ linear
        errors += self.f**2 @ close
        errors += yy
        squares = np.square(z, out=close)
        # The bound is largest at the least alpha, where it clears most targets by itself.
        bound = self.rounding[int(self.alphas.argmin())] @ squares + EPS * yy
        some = np.flatnonzero(bound > _TOLERANCE * errors.min(axis=0))
        bounds = self.rounding @ squares[:, some] + EPS * yy[some]
        return to_host(errors), to_host(some[(bounds > _TOLERANCE * errors[:, some]).any(axis=0)])
