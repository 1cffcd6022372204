"""How well predictions agree with targets, in sums that merge exactly."""

from types import ModuleType

import numpy as np

from dridge.core.arrays import Array, Matrix, Vector, module_of, to_host
from dridge.core.records import record
from dridge.summaries.mean import Mean, shares_of
from dridge.summaries.stacked import StatisticsStack

METRICS = ("r2", "correlation", "mse")


@record
class Agreement:
    """Each target has its own rows. A matrix has a row for y, and may have one for its prediction.

    Means are held as in `Mean`, as a value of the data plus an offset.
    """

    counts: Vector
    weights: Vector
    origins: Matrix
    offsets: Matrix
    squares: Matrix  #: about the means
    products: Vector  #: of the first and the last of those two rows, about their means
    errors: Vector  #: Σ w e²

    @classmethod
    def of_nothing(cls, t: int, metric: str) -> "Agreement":
        vector = np.zeros(t)
        matrix = np.zeros((2 if metric == "correlation" else 1, t))
        return cls(vector, vector, matrix, matrix, matrix, vector, vector)

    @classmethod
    def of_rows(
        cls,
        y: Array,
        predicted: Array,
        weights: Array,
        metric: str,
        xp: ModuleType,
        gaps: bool = False,
    ) -> "Agreement":
        """All three are float64 on the device of `xp`. With `gaps`, a NaN in y is left out."""
        n, t = y.shape
        absent = xp.isnan(y) if gaps else None
        counts = np.full(t, float(n))
        total = xp.full(t, weights.sum())
        heaviest = weights.argmax()
        if absent is not None:
            own = xp.where(absent, 0.0, weights[:, None])
            counts = counts - to_host(absent.sum(axis=0))
            total = own.sum(axis=0)
            heaviest = own.argmax(axis=0), xp.arange(t)

        def summed(values: Array) -> Array:
            return xp.dot(weights, values if absent is None else xp.where(absent, 0.0, values))

        errors = y - predicted
        errors = summed(xp.square(errors, out=errors))
        origins = []
        offsets = []
        centred = []
        for values in (y, predicted) if metric == "correlation" else (y,):
            origin = xp.where(total > 0, values[heaviest], 0.0)
            moved = values - origin
            offset = shares_of(summed(moved), total)
            moved -= offset
            origins.append(origin)
            offsets.append(offset)
            centred.append(moved)
        squares = [summed(each * each) for each in centred]
        products = summed(centred[0] * centred[1]) if len(centred) > 1 else squares[0]
        parts = (total, *map(xp.vstack, (origins, offsets, squares)), products, errors)
        return cls(counts, *map(to_host, parts))

    def __add__(self, other: "Agreement") -> "Agreement":
        weights = self.weights + other.weights
        is_heavier = self.weights >= other.weights
        share = shares_of(other.weights, weights)
        back = shares_of(self.weights, weights)
        with np.errstate(over="ignore", invalid="ignore"):  # reported once all are merged
            step = (other.origins - self.origins) + (other.offsets - self.offsets)
            gaps = step * np.sqrt(self.weights * share)
            return Agreement(
                self.counts + other.counts,
                weights,
                np.where(is_heavier, self.origins, other.origins),
                np.where(is_heavier, self.offsets + share * step, other.offsets - back * step),
                self.squares + other.squares + gaps**2,
                self.products + other.products + gaps[0] * gaps[-1],
                self.errors + other.errors,
            )

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.squares).all() and np.isfinite(self.errors).all())

    @property
    def y_mean(self) -> Mean:
        return Mean(float(self.weights.max()), self.origins[0], self.offsets[0])

    def metric(self, name: str) -> Vector:
        """NaN for a target with too few rows, and for the correlation with a constant."""
        if name == "r2":
            return np.where(self.counts > 1, r_squared(self.errors, self.squares[0]), np.nan)
        with np.errstate(divide="ignore", invalid="ignore"):
            if name == "mse":
                return self.errors / self.weights
            return correlation(self.products, *self.squares)


def agreement_of(
    y: Array, predicted: Array, weights: Array, metric: str, *, gaps: bool = False
) -> StatisticsStack:
    """A member for each target. Its X is the prediction for a correlation, and else the error.

    All three are float64 on one device. With `gaps`, a NaN in y is left out. The errors are not
    centred: they are taken to have a mean of 0, which keeps the sum of their squares.
    """
    xp = module_of(y)
    n, t = y.shape
    stack = StatisticsStack.of_nothing(t, 1, 1)
    stack.n_samples[:] = n
    total = weights.sum()
    heaviest = weights.argmax()
    if gaps:
        absent = xp.isnan(y)
        stack.n_samples[:] -= to_host(absent.sum(axis=0))
        own = xp.where(absent, 0.0, weights[:, None])
        total = own.sum(axis=0)
        heaviest = own.argmax(axis=0), xp.arange(t)
    stack.weight[:] = to_host(total)

    def summed(values: Array) -> Array:
        return xp.dot(weights, xp.where(absent, 0.0, values) if gaps else values)

    def centred(values: Array, column: int) -> Array:
        origin = xp.where(total > 0, values[heaviest], 0.0)
        values = values - origin
        offset = shares_of(summed(values), total)
        values -= offset
        stack.origin[:, column] = to_host(origin)
        stack.offset[:, column] = to_host(offset)
        return values

    x = centred(predicted, 0) if metric == "correlation" else y - predicted
    y = centred(y, 1)
    if metric == "correlation":
        stack.xy[:, 0, 0] = to_host(summed(x * y))
    stack.xx[:, 0, 0] = to_host(summed(xp.square(x, out=x)))
    stack.yy[:, 0] = to_host(summed(xp.square(y, out=y)))
    return stack


def scores(stack: StatisticsStack, metric: str) -> Vector:
    """The metric of each member, whose X is as in `agreement_of`.

    It is NaN for a member with too few rows, and for the correlation with a constant.
    """
    squares = stack.x_squares[:, 0]
    if metric == "correlation":
        return correlation(stack.xy[:, 0, 0], squares, stack.yy[:, 0])
    errors = squares + stack.weight * stack.mean[:, 0] ** 2
    if metric == "r2":
        return np.where(stack.n_samples > 1, r_squared(errors, stack.yy[:, 0]), np.nan)
    return errors / np.where(stack.n_samples > 0, stack.weight, np.nan)


def r_squared(errors: Matrix, squares: Vector) -> Matrix:
    """With scikit-learn's values where y is constant: 1 for no error, and else 0."""
    return 1 - np.divide(errors, squares, out=(errors > 0).astype(float), where=squares > 0)


def correlation(products: Matrix, squares: Vector, others: Matrix) -> Matrix:
    with np.errstate(divide="ignore", invalid="ignore"):
        norms = np.sqrt(squares) * np.sqrt(others)
        return np.where(norms > 0, products / norms, np.nan).clip(-1, 1)
