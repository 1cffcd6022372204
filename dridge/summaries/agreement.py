"""How well predictions agree with targets, in sums that merge exactly."""

import numpy as np

from dridge.core.arrays import Array, Matrix, Vector, module_of, to_host
from dridge.summaries.mean import shares_of
from dridge.summaries.stacked import StatisticsStack

METRICS = ("r2", "correlation", "mse")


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

    def squares(values: Array) -> Vector:
        """The `values` are overwritten."""
        return to_host(summed(xp.square(values, out=values)))

    if metric == "correlation":
        x = centred(predicted, 0)
        y = centred(y, 1)
        stack.xy[:, 0, 0] = to_host(summed(x * y))
        stack.xx[:, 0, 0] = squares(x)
    else:  # the errors go first, so that their memory serves again for y
        stack.xx[:, 0, 0] = squares(y - predicted)
        y = centred(y, 1)
    stack.yy[:, 0] = squares(y)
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
