"""X under a kernel: rows in memory, whose matrix is made anew for each candidate."""

from typing import NamedTuple

import numpy as np

from dridge.core.arrays import Mask, Vector
from dridge.core.by_target import in_tiles
from dridge.core.errors import warn
from dridge.engine import MemoryEstimate, Step
from dridge.scans.gather import Rows
from dridge.selection.fold_errors import splits_of_rows
from dridge.selection.grid import automatic_grid
from dridge.selection.held_out import RowTest
from dridge.solvers.base import Review
from dridge.solvers.dual.targets import DualTraining, RowsPart, RowSplit
from dridge.solvers.kernel.folds import AllRowsBut, suits
from dridge.solvers.kernel.system import pseudo_inverses
from dridge.solvers.kernel.training import TrainingSet, refuse_indefinite
from dridge.solvers.problem import Candidate, Problem
from dridge.spectral.accuracy import TOLERANCE
from dridge.spectral.dual import DualDecomposition, DualFactor, RowProducts

#: The automatic grid stays above this share of the largest eigenvalue, which is a hundred times
#: what the decomposition can tell from 0.
_LEAST_SHARE = 1e-11


class _InHand(NamedTuple):
    """What is held of the candidate that was factorized last."""

    training: TrainingSet
    products: RowProducts
    factor: DualFactor
    left_out: AllRowsBut


class KernelPart(RowsPart):
    """Its candidates come one at a time: `factorize` first, and then what follows from that."""

    _in_hand: _InHand

    def __init__(
        self,
        problem: Problem,
        building: Step,
        sweeping: Step | None,
        if_singular: MemoryEstimate,
        rows: Rows,
    ) -> None:
        super().__init__(problem, rows, sweeping, TOLERANCE["float64"])
        self.backend = building.executor.backend
        self.building = building
        self.if_singular = if_singular  #: the memory for decomposing a singular matrix
        self._trainings: dict[Candidate, TrainingSet] = {}
        # The plan has room for test sets that hold as many rows as one matrix.
        n_tested = sum(int(test.sum()) for _, (_, test) in splits_of_rows(problem.folds, rows))
        self.keeps_tests = n_tested <= len(rows.kept)

    def training(self, candidate: Candidate) -> TrainingSet:
        assert candidate.kernel is not None
        if candidate not in self._trainings:
            training = TrainingSet(candidate.kernel, self.rows, self.problem, self.backend)
            self._trainings[candidate] = training
        return self._trainings[candidate]

    def factorize(self, candidate: Candidate) -> DualFactor:
        self.release()
        training = self.training(candidate)
        weights = training.weights
        matrix = training.matrix(self.building)
        products = RowProducts(matrix, True, matrix[:, :0], training.fit_intercept)
        factor = DualFactor(products, weights, self.backend)
        # The decomposition takes negative eigenvalues for 0, and then they sum to over the trace.
        trace = weights @ (training.diagonal - (0 if training.means is None else training.means))
        if factor.eigenvalues.sum() - trace > 1e-9 * (weights @ abs(training.diagonal)):
            refuse_indefinite()
        self._in_hand = _InHand(training, products, factor, AllRowsBut(factor))
        return factor

    def release(self) -> None:
        vars(self).pop("_in_hand", None)

    def factorize_split(
        self, candidate: Candidate, split: RowSplit, grid: Vector | None
    ) -> DualTraining | AllRowsBut:
        _, products, factor, left_out = self._in_hand
        if grid is not None and suits(factor, *split.uses, grid, self.targets.width):
            return left_out
        test = RowTest(products, self.rows.weights, split.uses, self.backend)
        return DualTraining(test, self.tolerance)

    def check_early(self, fit: DualDecomposition, review: Review) -> None:
        """No other method would do better, so it only warns."""
        search = self.config.search
        # A linear kernel's eigenvalues of 0 are true ones. Others' only fade below rounding.
        is_linear = self._in_hand.training.kernel.name == "linear"
        if search.criterion is None or search.alphas is None or is_linear:
            return
        blurred = search.alphas[~_is_resolved(fit.factor, search.alphas)]
        if len(blurred):
            warn(
                f"The criterion at alpha ≤ {blurred.max():.3g} may be inaccurate: the kernel "
                "matrix is nearly singular there. Use larger alphas, or alphas=None."
            )

    def least_alpha(self, fit: DualDecomposition) -> float:
        """The least of the automatic grid at which rounding spoils no result."""
        grid = automatic_grid(fit.spectrum)
        inverses = pseudo_inverses(fit.factor.eigenvalues, grid)
        is_accurate = _is_resolved(fit.factor, grid)
        for coordinates, y_norms in in_tiles(fit.coordinates, fit.accuracy.y_norms):
            u_norms = np.sqrt(inverses.T**2 @ coordinates**2)
            errors = self._in_hand.training.rounding_error(y_norms, u_norms)
            is_accurate &= errors.max(axis=1) <= self.tolerance / 2
        return float(grid[is_accurate].min(initial=grid[-1]))


def _is_resolved(factor: DualFactor, alphas: Vector) -> Mask:
    values = factor.eigenvalues
    return values.min(initial=np.inf) + alphas >= _LEAST_SHARE * values.max(initial=0)
