"""Bands in the dual: one pass sums the rows' products over each band, and a candidate adds them."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import numpy as np

from dridge.arrays import Array, Indices, Matrix, Vector, dense, spans
from dridge.backends import Backend
from dridge.design.data import Data
from dridge.engine import Cost, Runner, Step, Task, first_that_fits
from dridge.engine.course import complete
from dridge.results.banded import BandedSolution
from dridge.scans.gather import Rows
from dridge.selection.band_alphas import Optimum
from dridge.selection.bands import Chosen
from dridge.selection.choice import Curve, check_rows
from dridge.selection.fold_errors import splits_of_rows
from dridge.selection.held_out import RowTest
from dridge.selection.leave_one_out import dual_leave_one_out
from dridge.selection.removed_rows import warn_if_rows_leak
from dridge.solvers.bands.base import TILE, BandSolver, Curves, Outcome, SplitSums
from dridge.solvers.bands.tall import TallBandSolver
from dridge.solvers.base import Accept, Method, Solver, order_need
from dridge.solvers.dual.coefficients import BASIS_BYTES
from dridge.solvers.dual.passes import MultiplyColumns, SumRowProducts
from dridge.solvers.dual.rows import RowsPlan
from dridge.solvers.problem import Problem
from dridge.spectral.bands import RowSystem
from dridge.spectral.basis import Basis
from dridge.spectral.dual import DualDecomposition, DualFactor, RowProducts, dual_bytes
from dridge.spectral.fixed_effects import effects_in_basis
from dridge.spectral.penalty import Penalty
from dridge.summaries.gram import GramAccumulator
from dridge.summaries.mean import Mean
from dridge.summaries.statistics import Statistics
from dridge.summaries.triangle import Triangle


class SumBandProducts(SumRowProducts):
    """ZZᵀ of each band in turn, for each of `count` weightings."""

    def __init__(self, data: Data, count: int, band_of: Indices) -> None:
        super().__init__(data, count, stable=False)
        self.band_of, self.n_bands = band_of, int(band_of.max()) + 1

    def cost(self, backend: Backend) -> Cost:
        one = super().cost(backend)
        return replace(one, line=2 * one.line, result=self.n_bands * one.result)

    def start(self, task: Task, kept: Indices, penalty: Penalty, weightings: list[Vector]) -> None:
        super().start(task, kept, penalty, weightings)
        more = range(len(weightings) * (self.n_bands - 1))
        self.sums += [GramAccumulator(len(kept), 0, task.backend, task.workspace) for _ in more]

    def add(self, tile: tuple[slice, Array]) -> None:
        (columns, panel), xp = tile, self.task.backend.xp
        band_of = self.band_of[columns]
        for i, weights in enumerate(self.weights):
            scaled = self.scaled(tile, weights, False)[0]
            for band in np.unique(band_of[band_of >= 0]).tolist():
                own = np.flatnonzero(band_of == band)
                part = scaled if len(own) == len(band_of) else scaled[:, own]
                self.sums[i * self.n_bands + band].add(part.T, xp.zeros((len(own), 0)))
        if len(unpenalised := np.flatnonzero(band_of < 0)):
            self.free.append(dense(panel[:, unpenalised]).astype(np.float64))


class _Kernels:
    """The rows' products over each band, under one weighting."""

    def __init__(
        self, solver: "WideBandSolver", matrices: list[Matrix], free: Matrix, weights: Vector
    ) -> None:
        self.matrices, request = matrices, solver.request
        self.free = free
        free = solver.penalty().without_references(free, weights)
        n_columns = int(np.count_nonzero(solver.banding.bands.band_of >= 0))
        self._others = True, free, request.fit_intercept, solver.method.precision, n_columns

    def at(self, factors: Vector) -> RowProducts:
        total = self.matrices[0] / factors[0]
        for matrix, factor in zip(self.matrices[1:], factors[1:], strict=True):
            total += matrix / factor
        return RowProducts(total, *self._others)


class WideBandSolver(BandSolver):
    def __init__(self, runner: Runner, problem: Problem, method: Method | None = None) -> None:
        self.method = method or Method(False, runner.options.precision)
        self.runner = runner = runner.with_precision(self.method.precision)
        self.problem, self.request = problem, problem.request
        n, p = problem.data.X.shape
        self.loading, self.summing = RowsPlan(runner, problem), first_that_fits(self._sums())
        self.n_free = min(int(np.count_nonzero(self.banding.bands.band_of < 0)), n)
        wanted = self.request.store_basis
        is_small = wanted == "auto" and 8 * n * p <= BASIS_BYTES
        self.keeps_rows = wanted is True or (is_small and self._multiplying(n).need.is_met)
        self.multiplying = self._multiplying(n * self.keeps_rows)
        self.need = order_need(n) & self.loading.need & self.summing.need & self.multiplying.need

    def _sums(self) -> Iterator[Step]:
        """Each training set that is standardised has products of its own. Fewer may fit at once."""
        problem, bands = self.problem, self.banding.bands
        (n, p), t, k = problem.data.X.shape, problem.data.targets.width, problem.n_splits
        count = wanted = 1 + k * self.request.standardize
        algebra = dual_bytes(n, t, stable=False) + self.result_bytes(p, t, k) + 32 * n * n
        while count:
            sets = count + (count < wanted or self.banding.candidates is None)
            one = 8 * n * n * len(bands.names)
            kept = 8 * (p + n * t) + (count < wanted) * (one + self.result_bytes(0, t, k))
            work = SumBandProducts(problem.data, count, bands.band_of)
            yield self.runner.holding(kept).plan(work, algebra + sets * one - kept)
            count = count * 2 // 3

    def _multiplying(self, n_rows: int) -> Step:
        """With `n_rows`, it gives Z too."""
        data = self.problem.data
        (n, p), t = data.X.shape, data.targets.width
        work = MultiplyColumns(data, n_rows + t + self.n_free, with_z=n_rows > 0)
        return self.runner.holding(32 * n * t + self.result_bytes(p, t, 0)).plan(work)

    def reason(self, refused: list[Solver]) -> str:
        return "The rows' products over each band serve every choice of the bands' alphas."

    def more_accurate(self) -> Solver | None:
        if self.method.precision != "float64":
            return WideBandSolver(self.runner, self.problem, Method(False, "float64"))
        return TallBandSolver(self.runner, self.problem, Method(True, "float64"))

    def run(self, accept: Accept) -> BandedSolution | None:
        rows, folds = complete(self.loading.course()), self.problem.folds
        splits = splits_of_rows(folds if self.request.standardize else None, rows)
        trainings = (rows.weights * train for _, (train, _) in splits)
        kernels = self._kernels(rows, chain([rows.weights], trainings))
        whole = next(kernels)
        outcome = Outcome(self, self._search(rows, whole, kernels), rows.targets.shape[1])
        found = self._dual_coefficients(rows, whole, outcome)
        free = whole.free
        del whole, kernels
        return self._finish(rows, outcome, free, *found) if accept(outcome.doubt) else None

    def _kernels(self, rows: Rows, weightings: Iterator[Vector]) -> Iterator[_Kernels]:
        work = self.summing.work
        assert isinstance(work, SumBandProducts)
        while some := list(islice(weightings, work.count)):
            matrices, free = self.summing.run(rows.kept, self.penalty(), some)
            for weights in some:
                yield _Kernels(self, [matrices.pop(0) for _ in range(work.n_bands)], free, weights)

    def _decompose(self, rows: Rows, whole: _Kernels, factors: Vector) -> DualDecomposition:
        factor = DualFactor(whole.at(factors), rows.weights, self.runner.backend)
        fit = factor.project(rows.targets, self.tolerance)
        check_rows(fit.spectrum.n_samples, fit.spectrum.n_free)
        return fit

    def _search(
        self, rows: Rows, whole: _Kernels, others: Iterator[_Kernels]
    ) -> Chosen | list[Optimum]:
        if self.banding.candidates is None:
            sizes = np.array([np.trace(each) or 1.0 for each in whole.matrices])
            found = self.optimised(RowSystem(self._decompose(rows, whole, sizes), whole.matrices))
            if not self.turns_to_candidates(found):
                return found
        fits = (self._decompose(rows, whole, factors) for factors in self.candidates)
        t = rows.targets.shape[1]
        if self.problem.folds is not None:
            return self.by_curves(self._by_splits(rows, whole, others, fits), t)
        if self.request.search.criterion == "loo":
            curves = (self._leave_one_out(rows, fit, i == 0) for i, fit in enumerate(fits))
            return self.by_curves(curves, t)
        return self.by_formula((fit.spectrum for fit in fits), t)

    def _leave_one_out(self, rows: Rows, fit: Any, is_first: bool) -> tuple[Vector, Curve]:
        grid = self.grid(lambda: fit.spectrum)
        curve = dual_leave_one_out(fit, rows.kept, grid)
        if is_first:
            warn_if_rows_leak(fit.spectrum)
        return grid, curve

    def _by_splits(
        self, rows: Rows, whole: _Kernels, others: Iterator[_Kernels], fits: Iterator[Any]
    ) -> Curves:
        t = rows.targets.shape[1]
        sums = SplitSums([self.grid(lambda: next(fits).spectrum) for _ in self.candidates], t)
        for _, split in splits_of_rows(self.problem.folds, rows):
            kernels = next(others) if self.request.standardize else whole
            for number, factors in enumerate(self.candidates):
                test = RowTest(kernels.at(factors), rows.weights, split, self.runner.backend)
                for run in spans(t, TILE):
                    sums.add(number, run, test.hold_out(rows.targets[:, run], self.tolerance))
                del test
        return sums.result()

    def _dual_coefficients(
        self, rows: Rows, whole: _Kernels, outcome: Outcome
    ) -> tuple[Matrix, Matrix, Matrix]:
        """√w a for each target; and the unpenalised columns' basis and whitener."""
        found = np.empty(rows.targets.shape)
        for factors, tiles in outcome.parts():
            factor = DualFactor(whole.at(factors), rows.weights, self.runner.backend)
            left = factor.vectors * factor.root_weights[:, None]
            squares = np.array([np.einsum("ij,ij->j", left, k @ left) for k in whole.matrices])
            shares = squares / factors[:, None] / factor.d**2
            for own in tiles:
                fit = factor.project(rows.targets[:, own], self.tolerance)
                inverses = fit.spectrum.inverses(outcome.alpha[own]).T
                found[:, own] = left @ (fit.spectrum.projections * inverses)
                outcome.note(own, fit.spectrum, fit.accuracy, shares)
        return found, factor.covariate_basis * factor.root_weights[:, None], factor.whitener

    def _finish(
        self, rows: Rows, outcome: Outcome, free: Matrix, a: Matrix, along: Matrix, whitener: Matrix
    ) -> BandedSolution:
        data, penalty, (n, t) = self.problem.data, self.penalty(), a.shape
        first, weights = n * self.keeps_rows, rows.weights
        given = rows.kept, penalty, weights, np.hstack([a, along])
        products, _, x_mean, variances = self.multiplying.run(*given)
        y_mean = Mean.of_rows(rows.targets, weights)
        y = y_mean.centre(rows.targets)
        basis = Basis(
            *(None, penalty.scale(variances), variances, whitener, products[:, first + t :].T),
            along.T @ (y if penalty.fit_intercept else rows.targets),
            *(x_mean, y_mean, penalty.fit_intercept),
            fixed_effects=penalty.fixed_effects,
        )
        coef = np.empty((t, len(variances)))
        for factors, tiles in outcome.parts():
            divisors = self.banding.bands.of_columns(factors)[:, None]
            for own in tiles:
                coef[own] = basis.coef(products[:, first + own] / divisors, own)
        statistics = None
        if self.keeps_rows:  # they are fewer than the columns, and so their own summary
            X = products[:, :n].T * basis.scale
            X[:, basis.free] = free
            X, roots = Mean.of_rows(X, weights).centre(X), np.sqrt(weights)[:, None]
            X *= roots
            sizes = n, rows.n_dropped, self.method.precision, x_mean, y_mean
            scatter = Triangle(X, y * roots, np.zeros(t))
            statistics = Statistics(*sizes, scatter, data.features, data.targets, data.notes)
        return outcome.solution(
            *(coef, (x_mean.value, y_mean.value)),
            statistics=statistics,
            y_squares=weights @ y**2,
            column_variances=variances,
            fixed_effects=effects_in_basis(basis, penalty, self.tolerance),
            solver="dual",
            n_samples=n,
            n_dropped=rows.n_dropped,
            features=data.features,
            targets=data.targets,
        )
