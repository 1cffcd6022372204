"""The summary that users hold."""

import math
import numbers

from dridge.summaries.disclosure import recentred
from dridge.summaries.levels import merged
from dridge.summaries.statistics import Statistics


class Summary:
    """Rows of X and y reduced to a size that does not depend on how many there were.

    Made by `dridge.summarize` and used by `fit_summary`. `a + b` is the summary of the rows of
    both, so `sum(summaries)` works too. Merging a TSQR summary with a Gram one gives a Gram one.
    `0.9 * summary` is the summary of the same rows with each weight multiplied by 0.9.

    Attributes
    ----------
    n_samples : int
        Rows with a positive weight.
    n_dropped : int
        Rows left out by `missing="drop"`.
    n_features, n_targets : int
    solver : {"gram", "tsqr"}
    precision : {"float64", "float32"}
        The lowest precision that any part was computed in.
    """

    __array_ufunc__ = None  # so that a NumPy number leaves the product to this class

    def __init__(self, statistics: Statistics) -> None:
        self._statistics = recentred(statistics)
        self.solver = statistics.solver
        self.n_samples = statistics.n_samples
        self.n_dropped = statistics.n_dropped
        self.n_features = statistics.n_features
        self.n_targets = statistics.n_targets
        self.precision = statistics.precision

    def __repr__(self) -> str:
        return (
            f"Summary(n_samples={self.n_samples}, n_features={self.n_features}, "
            f"n_targets={self.n_targets}, solver={self.solver!r})"
        )

    def __sizeof__(self) -> int:
        return self._statistics.__sizeof__()

    def __add__(self, other: "Summary") -> "Summary":
        if not isinstance(other, Summary):
            return NotImplemented
        return Summary(merged(self._statistics, other._statistics))

    def __radd__(self, other: int) -> "Summary":
        return self if isinstance(other, numbers.Real) and other == 0 else NotImplemented

    def __mul__(self, factor: float) -> "Summary":
        if not isinstance(factor, numbers.Real):
            return NotImplemented
        if not 0 < factor < math.inf:
            raise ValueError(
                f"A summary can be multiplied by a finite number above 0; got {factor!r}. To "
                "forget its rows altogether, leave it out of the sum."
            )
        return Summary(self._statistics.scaled(float(factor)))

    __rmul__ = __mul__


def statistics_of(summary: Summary) -> Statistics:
    return summary._statistics
