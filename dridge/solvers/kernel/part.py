"""X under a kernel: rows in memory, whose matrix is made anew for each candidate."""

from dataclasses import dataclass

import numpy as np

from dridge.core.arrays import Mask, Matrix, Vector
from dridge.core.by_target import in_tiles
from dridge.core.errors import warn
from dridge.engine import MemoryEstimate, Step
from dridge.scans.gather import Rows
from dridge.selection.fold_errors import TestSet, splits_of_rows
from dridge.selection.grid import automatic_grid
from dridge.selection.held_out import RowTest
from dridge.solvers.base import Review
from dridge.solvers.dual.targets import DualTraining, RowsPart, RowSplit
from dridge.solvers.kernel.folds import LeftOut, suits
from dridge.solvers.kernel.system import check_semidefinite, pseudo_inverses, rounding_error
from dridge.solvers.kernel.training import TrainingSet
from dridge.solvers.problem import Candidate, Problem
from dridge.spectral.accuracy import TOLERANCE
from dridge.spectral.dual import DualDecomposition, DualFactor, RowProducts

#: The automatic grid stays above this share of the largest eigenvalue, which is a hundred times
#: what the decomposition can tell from 0.
_LEAST_SHARE = 1e-11


@dataclass
class _InHand:
    """What is held of the candidate that was factorized last."""

    training: TrainingSet
    products: RowProducts
    factor: DualFactor
    #: The fit to all the rows. It serves every split that is left out of it.
    fit: DualDecomposition | None = None


class KernelPart(RowsPart):
    """Its candidates come one at a time: `factorize` first, and then what follows from that."""

    _in_hand: _InHand

    def __init__(
        self,
        problem: Problem,
        rows: Rows,
        building: Step,
        sweeping: Step | None,
        decomposing: MemoryEstimate,
    ) -> None:
        super().__init__(problem, rows, sweeping, TOLERANCE["float64"])
        self.backend = building.executor.backend
        self.decomposing = decomposing
        #: For each candidate, the weighted means of its matrix's columns if there is an intercept.
        self.means: dict[Candidate, Vector | None] = {}
        self._building = building
        # The plan has room for test sets that hold as many rows as one matrix.
        n_tested = sum(int(test.sum()) for _, (_, test) in splits_of_rows(problem.folds, rows))
        self.keeps_tests = n_tested <= len(rows.kept)

    def training(self, candidate: Candidate) -> TrainingSet:
        assert candidate.kernel is not None
        return TrainingSet(candidate.kernel, self.rows, self.problem, self.backend)

    def matrix(self, training: TrainingSet) -> tuple[Matrix, Vector | None]:
        """The kernel matrix, and the weighted means of its columns if there is an intercept."""
        X = self.rows.X
        if training.is_precomputed:
            matrix = training.precomputed()
        else:
            matrix = np.empty((len(X), len(X)))
            self._building.run(training.kernel, X, matrix)
        return matrix, matrix @ training.shares if training.fit_intercept else None

    def factorize(self, candidate: Candidate) -> DualFactor:
        self.release()
        training = self.training(candidate)
        matrix, means = self.matrix(training)
        products = training.products(matrix)
        factor = DualFactor(products, self.rows.weights, self.backend)
        check_semidefinite(matrix, factor, means)
        self.means[candidate] = means
        self._in_hand = _InHand(training, products, factor)
        return factor

    def release(self) -> None:
        vars(self).pop("_in_hand", None)

    def factorize_split(
        self, candidate: Candidate, split: RowSplit, grid: Vector | None
    ) -> "DualTraining | _AllRowsBut":
        held = self._in_hand
        if grid is not None and suits(held.factor, *split.uses, grid, self.targets.width):
            if held.fit is None:
                held.fit = held.factor.project(split.targets.whole, self.tolerance)
            return _AllRowsBut(held.fit)
        test = RowTest(held.products, self.rows.weights, split.uses, self.backend)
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
        diagonal = self._in_hand.training.diagonal
        is_accurate = _is_resolved(fit.factor, grid)
        for coordinates, y_norms in in_tiles(fit.coordinates, fit.accuracy.y_norms):
            norms = np.sqrt(inverses.T**2 @ coordinates**2)
            errors = rounding_error(diagonal, self.rows.weights, y_norms**2, norms)
            is_accurate &= errors.max(axis=1) <= self.tolerance / 2
        return float(grid[is_accurate].min(initial=grid[-1]))


def _is_resolved(factor: DualFactor, alphas: Vector) -> Mask:
    values = factor.eigenvalues
    return values.min(initial=np.inf) + alphas >= _LEAST_SHARE * values.max(initial=0)


@dataclass(frozen=True)
class _AllRowsBut:
    """A `Training` on all the rows but the test rows, from the fit to all the rows."""

    fit: DualDecomposition

    def hold_out(self, split: RowSplit) -> TestSet:
        return split.scored(LeftOut(self.fit, np.flatnonzero(split.uses[1])))

    def prepare(self, alphas: Vector) -> None:
        pass

    def to_device(self, other: object) -> "_AllRowsBut":
        return self
