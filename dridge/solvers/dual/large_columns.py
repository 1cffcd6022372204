"""Columns that dwarf the others, which the stable dual keeps out of its sums.

In the rows' inner products or their triangle, the rounding of such a column would bury what the
others say. There are at most n of them, so they are held whole.
"""

import dataclasses

import numpy as np

from dridge.core.arrays import Indices, Matrix, Vector
from dridge.linalg.columnwise import quotient
from dridge.solvers.dual.passes import Multiplied
from dridge.spectral.penalty import Penalty
from dridge.summaries.mean import Mean

#: A column is large if it is this many times the size of all but n of them.
_RATIO = 100


@dataclasses.dataclass(frozen=True)
class LargeColumns:
    which: Indices
    penalty: Penalty

    @classmethod
    def find(cls, measured: Multiplied, n: int, penalty: Penalty) -> "LargeColumns":
        """From a pass that has `measured` every column over n rows."""
        squares = measured.variances
        scale = penalty.scale(squares)
        if not penalty.fit_intercept:
            squares = squares + measured.x_mean.value**2
        sizes = quotient(np.sqrt(squares), scale)
        usual = np.partition(sizes, -n - 1)[-n - 1] if len(sizes) > n else 0.0
        return cls(np.flatnonzero(sizes > _RATIO * usual), penalty)

    @property
    def others(self) -> Penalty:
        """It leaves these out of Z, so a pass returns them among the unpenalised columns."""
        if not len(self.which):
            return self.penalty
        factors = self.penalty.factors.copy()
        factors[self.which] = 0
        return dataclasses.replace(self.penalty, factors=factors)

    def split(self, returned: Matrix, weights: Vector) -> tuple[Matrix, Matrix]:
        """What a pass `returned` whole, as these columns of Z and the unpenalised ones."""
        penalty = self.penalty
        mine = penalty.factors[self.others.factors == 0] > 0
        large = returned[:, mine]
        centred = Mean.of_rows(large, weights).centre(large)
        scale = penalty.scale(weights @ centred**2 / weights.sum(), self.which)
        unpenalised = penalty.without_references(returned[:, ~mine], weights)
        return (centred if penalty.fit_intercept else large) / scale, unpenalised
