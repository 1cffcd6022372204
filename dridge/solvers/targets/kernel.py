"""Many targets under a kernel: the dual's tiles, on the kernel matrix."""

import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from dridge.arrays import Matrix, Vector, to_host
from dridge.by_target import in_tiles
from dridge.engine import Runner
from dridge.engine.course import complete
from dridge.results.path import KernelPath
from dridge.selection.choice import Choice, Selection
from dridge.selection.fold_errors import splits_of_rows
from dridge.selection.grid import automatic_grid
from dridge.selection.held_out import RowTest
from dridge.solvers.base import Accept, Solver
from dridge.solvers.kernel.exact import ExactKernelSolver, least_alpha, warn_if_blurred
from dridge.solvers.kernel.functions import Kernel
from dridge.solvers.kernel.solution import KernelSolution
from dridge.solvers.kernel.system import by_eigenvectors, rounding_error
from dridge.solvers.kernel.training import TrainingSet
from dridge.solvers.problem import Problem
from dridge.solvers.targets import base
from dridge.solvers.targets.collecting import Collector
from dridge.solvers.targets.projections import Projections
from dridge.solvers.targets.sweep import sweep_targets
from dridge.solvers.targets.wide import FactoredRows, factored_bytes, plan_sweep
from dridge.spectral.dual import DualDecomposition


@dataclass(frozen=True)
class _FactoredKernel(FactoredRows):
    diagonal: Vector

    def projections(self, fit: DualDecomposition, Y: Matrix) -> Projections:
        """With each target's coordinates along the null directions, and its least safe alpha."""
        y = fit.y_mean.centre(to_host(Y)) if self.factor.fit_intercept else to_host(Y)
        least = least_alpha(partial(rounding_error, self.diagonal, self.factor.weights, y), fit)
        # Where this tile's grid ends is no limit to the others'.
        least *= least > automatic_grid(fit.spectrum)[0]
        return Projections.of(fit, fit.coordinates[fit.spectrum.rank :], np.full(Y.shape[1], least))


class KernelTargetSolver(ExactKernelSolver):
    """The exact solver for the first target, which brings the others along."""

    def __init__(self, runner: Runner, problem: Problem) -> None:
        self.all_targets, first = problem, base.first_target(problem)
        super().__init__(runner, first)
        (n, p), kept = self.shape, 1 + (len(self.options.candidates) > 1)
        results = base.result_bytes(problem, 8 * n * (kept + 1)) + 8 * n * (p + 2 * kept * n)
        factored = factored_bytes(problem, n, False)
        self.sweeping = plan_sweep(runner.holding(results), problem, n, factored)
        self.need &= self.sweeping.need & self._decomposing(factored + results * (kept - 1))

    def reason(self, refused: list[Solver]) -> str:
        return super().reason(refused) + " " + base.reason(self.all_targets)

    def run(self, accept: Accept) -> KernelSolution:
        rows = self.load()

        def attempt(kernel: Kernel) -> tuple[Selection | None, Any]:
            found = self._projected(TrainingSet(kernel, rows, self.problem, self.here.backend))
            return found[-1].selection, found

        (training, first, means, projections, choice), errors = self.best_kernel(attempt)
        if self.search.criterion == "loo":
            accept(choice.criterion_doubt)
        targets, collector = self.all_targets.data.targets, Collector(len(choice.alpha), None)
        for tile, alpha in in_tiles(projections, choice.alpha):
            some = _solved(training, first, means, tile, alpha)
            own = some.expansion
            collector.add((own.coef, own.intercept, some.signal_variance, some.log_likelihood))
        coef, intercept, variance, likelihood = collector.result()
        path = KernelPath(choice.grid, projections.spectrum(first.spectrum), targets.ndim)
        return replace(
            some,
            alpha=choice.alpha,
            targets=targets,
            path=None if choice.selection is None else path,
            selection=choice.selection,
            expansion=replace(own, coef=coef, intercept=intercept),
            signal_variance=variance,
            log_likelihood=likelihood,
            gamma_errors=errors,
        )

    def _projected(
        self, training: TrainingSet
    ) -> tuple[TrainingSet, DualDecomposition, Vector | None, Projections, Choice]:
        (products, first, means), rows = self._decomposed(training), training.rows
        if self.search.criterion is not None and self.search.alphas is not None:
            warn_if_blurred(training.kernel, first, self.search.alphas)
        tests = {
            number: RowTest(products, rows.weights, split, self.here.backend)
            for number, split in splits_of_rows(self.problem.folds, rows)
        }
        del products
        bare, tolerance = replace(rows, X=rows.X[:, :0]), first.accuracy.tolerance
        factored = _FactoredKernel(
            *(first.factor, first.factor, tests, self.problem.n_splits, bare),
            *(self.search.scoring, tolerance, training.diagonal),
        )
        sweep = partial(sweep_targets, self.sweeping, bare, factored)
        course = base.projected_and_chosen(
            *(self.all_targets, sweep, (first.spectrum, first.accuracy)),
            accept=lambda doubt: True,  # a kernel fit's rounding is judged from its coefficients
            least=lambda projections: float(projections.others[1].max()),
        )
        found = complete(course)
        assert found is not None
        return training, first, means, *found


def _solved(
    training: TrainingSet, like: DualDecomposition, means: Any, tile: Projections, alpha: Vector
) -> KernelSolution:
    """The solution for some targets, whose y is rebuilt from its coordinates."""
    fit, factor = replace(like, coordinates=np.vstack([tile.z, tile.others[0]])), like.factor
    training = copy.copy(training)
    training.y = factor.left @ fit.coordinates / factor.root_weights[:, None]
    training.y_mean = tile.y_mean.value * training.fit_intercept
    return training.finish(by_eigenvectors(fit, alpha, means), alpha, means, "exact")
