"""Polynomials and splines of one variable, and what they learn of its values in training."""

import numpy as np

from dridge.core.arrays import Matrix, Vector
from dridge.core.records import record

#: A histogram has at least half as many bins as this, and at most one more.
N_BINS = 2**15
#: The knots reach beyond the range by this share of it, as those of mgcv's P-splines do.
_MARGIN = 1e-3
_DEGREE = 3


@record
class Histogram:
    """The weight of each bin that has any, at the mean of its values.

    The width of the bins is a power of 2 that follows from the range, and their edges are its
    multiples. So two histograms add up to that of all their values, however those were cut up.
    """

    low: float
    high: float
    values: Vector
    weights: Vector

    @classmethod
    def of(cls, values: Vector, weights: Vector) -> "Histogram":
        return cls._binned(values.min(initial=np.inf), values.max(initial=-np.inf), values, weights)

    def __add__(self, other: "Histogram") -> "Histogram":
        values = np.append(self.values, other.values)
        weights = np.append(self.weights, other.weights)
        return self._binned(min(self.low, other.low), max(self.high, other.high), values, weights)

    @classmethod
    def _binned(cls, low: float, high: float, values: Vector, weights: Vector) -> "Histogram":
        if not low < high:
            return cls(low, high, values[:1], weights.sum(keepdims=True)[: len(values)])
        width = 2.0 ** np.ceil(np.log2(high / N_BINS - low / N_BINS))
        first = np.floor(low / width)
        edges = np.floor(values / width)
        bins = (edges - first).astype(np.intp)
        totals = np.asarray(np.bincount(bins, weights), np.float64)
        used = np.flatnonzero(totals)
        beyond_edges = np.bincount(bins, weights * (values - edges * width))[used] / totals[used]
        return cls(low, high, (first + used) * width + beyond_edges, totals[used])

    @property
    def shares(self) -> Vector:
        return self.weights / self.weights.sum()


@record
class Polynomial:
    """Uncorrelated polynomials of degree 1 and up, with a mean of 0 and a variance of 1.

    They follow the recurrence norms[j] p[j + 1] = (x − centres[j]) p[j] − norms[j − 1] p[j − 1].
    """

    centres: Vector
    norms: Vector

    @classmethod
    def of(cls, histogram: Histogram, degree: int) -> "Polynomial":
        x = histogram.values
        shares = histogram.shares
        found = cls(np.zeros(degree), np.ones(degree))
        for j in range(degree):
            found.centres[j] = shares @ (x * found._from_degree_0(x)[:, j] ** 2)
            found.norms[j] = np.sqrt(shares @ found._from_degree_0(x)[:, j + 1] ** 2)
        return found

    def _from_degree_0(self, x: Vector) -> Matrix:
        values = np.ones((len(x), len(self.norms) + 1), order="F")
        for j, (centre, norm) in enumerate(zip(self.centres, self.norms, strict=True)):
            earlier = self.norms[j - 1] * values[:, j - 1] if j else 0.0
            values[:, j + 1] = ((x - centre) * values[:, j] - earlier) / norm
        return values

    def __call__(self, x: Vector) -> Matrix:
        return self._from_degree_0(x)[:, 1:]


@record
class Spline:
    """A cubic P-spline, as columns that have a mean of 0 and take a plain ridge penalty.

    Its penalty is the sum of squares of the second differences of its B-splines' coefficients. The
    first column is x, which that leaves alone. The others are the penalty's eigenvectors, each
    divided by the root of its eigenvalue, from the smoothest on.
    """

    low: float
    high: float
    coef: Matrix  #: of the B-splines in each column. Shape (k, k − 1)

    @classmethod
    def of(cls, histogram: Histogram, k: int) -> "Spline":
        differences = np.diff(np.eye(k), 2, axis=0)
        _, roots, vectors = np.linalg.svd(differences, full_matrices=False)
        curves = (vectors.T * np.sign(vectors[:, 0]) / roots)[:, ::-1]
        step = (1 + 2 * _MARGIN) * (histogram.high - histogram.low) / (k - _DEGREE)
        coef = np.column_stack([step * np.arange(k), curves])
        uncentred = cls(histogram.low, histogram.high, coef)
        # The B-splines sum to 1, so a constant comes off every coefficient.
        return cls(histogram.low, histogram.high, coef - uncentred._means(histogram))

    def _means(self, histogram: Histogram) -> Vector:
        runs = np.array_split(np.arange(len(histogram.values)), len(self.coef))
        return np.sum([histogram.shares[run] @ self(histogram.values[run]) for run in runs], axis=0)

    def __call__(self, x: Vector) -> Matrix:
        from scipy.interpolate import BSpline  # only now, since it is slow to import

        n_steps = len(self.coef) - _DEGREE
        spline = BSpline(np.arange(-_DEGREE, n_steps + _DEGREE + 1.0), self.coef, _DEGREE)
        steps = ((x - self.low) / (self.high - self.low) + _MARGIN) * (n_steps / (1 + 2 * _MARGIN))
        within = steps.clip(0, n_steps)
        values = spline(within)
        beyond = np.flatnonzero(steps != within)
        values[beyond] += (steps - within)[beyond, None] * spline(within[beyond], nu=1)
        return values
