"""XᵀWX of each set of rows, known only by its diagonal and its products.

Set 0 is all the rows, and set i + 1 the training rows of split i. Where there is an intercept, X
and y are centred on the set's own means.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dridge.core.arrays import Indices, Matrix, Vector
from dridge.engine import Executor, Step
from dridge.linalg.columnwise import dots
from dridge.solvers.krylov.moments import ColumnMoments
from dridge.solvers.krylov.products import Multiply
from dridge.solvers.krylov.reading import Reader
from dridge.solvers.problem import Problem

#: A squared mean of up to this many variances costs too few digits to be taken out first.
_FAR = 16

#: The set of every column, where all have set 0.
ALL_ROWS = np.zeros(1, np.intp)
NO_PROBES = np.zeros((0, 0))


def of_sets(values: Matrix, sets: Indices) -> Matrix:
    """The column of `values` for each of the `sets`, or one that broadcasts."""
    return values.take(sets, axis=1) if sets.any() else values[:, :1]


class Grams:
    """Its matrices have a column for each set."""

    def __init__(
        self, executor: Executor, problem: Problem, moments: ColumnMoments, bar: Any
    ) -> None:
        self.problem = problem
        self.moments = moments
        self.whole = moments.sets[0]
        self.penalty = penalty = problem.config.penalty(problem.data.features.width)
        centred = penalty.fit_intercept
        self.x = [each.x if centred else each.x.about_zero() for each in moments.sets]
        self.y = [each.y if centred else each.y.about_zero() for each in moments.sets]

        # Only a mean far larger than its column's spread would cancel in a product. That is taken
        # from each value, and any other from the products, which keeps sparse tiles sparse.
        mean = self.x[0].mean
        origin = np.where(mean.weight * mean.value**2 > _FAR * self.x[0].squares, mean.value, 0.0)
        self.reader = Reader(executor, problem, origin, moments.tile_bytes, bar)
        self.offsets = np.column_stack([(x.mean.origin - origin) + x.mean.offset for x in self.x])
        self.scales = np.column_stack([penalty.scale(each.x.variances) for each in moments.sets])
        #: The diagonal. A reference level counts as a column of zeros, which stays at 0.
        self.squares = np.column_stack([x.squares for x in self.x])
        for number, each in enumerate(moments.sets):
            self.squares[penalty.references(each.x.mean.value), number] = 0

    def multiply(
        self,
        step: Step[Multiply],
        vectors: Matrix,
        sets: Indices = ALL_ROWS,
        y_sets: Sequence[int] = (),
        probes: Matrix = NO_PROBES,
    ) -> tuple[Matrix, Vector]:
        """XᵀWR and the sums of the columns of WR, in one pass.

        R is X · `vectors`, then y for each of `y_sets`, and then `probes` of the rows over √w.
        Each of its columns has the rows of one of the `sets`. Those of splits come first.
        """
        offsets = of_sets(self.offsets, sets)
        means = dots(offsets[:, : vectors.shape[1]], vectors)
        y_means = [self.y[number].mean for number in y_sets]
        found = self.reader.run(step, vectors, means, y_means, probes, sets[sets > 0] - 1)
        products = found[:-1]
        products -= offsets * found[-1]
        return products, found[-1]

    def intercept(self, coef: Matrix) -> Vector:
        return self.y[0].mean.value - coef @ self.x[0].mean.value
