"""Bands in the primal: every candidate is solved from the same statistics."""

from collections.abc import Iterable

import numpy as np

from dridge.arrays import Matrix, Vector, spans, to_host
from dridge.by_target import take
from dridge.engine import Runner
from dridge.engine.course import complete
from dridge.errors import advice
from dridge.results.banded import BandedSolution
from dridge.scans.summarize import SummaryPlan
from dridge.selection.band_alphas import Optimum
from dridge.selection.bands import Chosen
from dridge.selection.choice import check_rows
from dridge.selection.fold_errors import refuse_empty_training
from dridge.selection.held_out import SummaryTest
from dridge.solvers.bands.base import TILE, BandSolver, Outcome, SplitSums
from dridge.solvers.bands.leave_one_out import SharedLeaveOneOut
from dridge.solvers.base import Accept, Method, Solver, order_need
from dridge.solvers.primal.folds import FoldPlan
from dridge.solvers.problem import Problem, Request
from dridge.spectral.accuracy import TOLERANCE
from dridge.spectral.bands import ColumnSystem
from dridge.spectral.decomposition import Decomposition
from dridge.spectral.fixed_effects import effects_in_summary
from dridge.spectral.one_alpha import one_alpha_bytes, primal_at
from dridge.spectral.primal import PrimalFactor, decomposition_bytes
from dridge.summaries.levels import as_test_rows
from dridge.summaries.statistics import Statistics, statistics_bytes

#: Each split's number, a batch of targets, and its training and test statistics.
_Splits = Iterable[tuple[int, slice, Statistics | None, Statistics | None]]


class _FromStatistics(BandSolver):
    def _solving_bytes(self, p: int, t: int, n_splits: int, *, by_qr: bool) -> int:
        """The optimiser and its fit by Cholesky need no decomposition."""
        results = self.result_bytes(p, t, n_splits)
        self.decomposing = self.runner.need(f"Decomposing {p:,} columns", decomposition_bytes(p, t))
        if self.banding.candidates is None and not (by_qr or self.request.search.per_target):
            return results + one_alpha_bytes(p, t) + 8 * p * p * (not self.request.fit_intercept)
        return results + decomposition_bytes(p, t) + 32 * p * p * bool(n_splits)

    def _factor(self, statistics: Statistics, factors: Vector) -> PrimalFactor:
        return PrimalFactor(statistics, self.penalty(factors), self.runner.backend)

    def _decompose(self, statistics: Statistics, factors: Vector) -> Decomposition:
        fit = self._factor(statistics, factors).project(statistics, self.tolerance)
        check_rows(fit.spectrum.n_samples, fit.spectrum.n_free)
        return fit

    def _by_splits(self, first: Statistics, splits: _Splits, t: int) -> Chosen:
        """`first` are the statistics of all the rows, for some of the targets."""
        grids = [self.grid(lambda f=f: self._decompose(first, f).spectrum) for f in self.candidates]  # type: ignore[misc]
        sums = SplitSums(grids, t)
        for split, batch, train, test in splits:
            if train is None:
                refuse_empty_training(split)
            if test is None:
                continue
            runs = list(spans(train.n_targets, max(TILE, train.n_features)))
            tiles = [take((train, test), run) for run in runs]
            for number, factors in enumerate(self.candidates):
                factor, columns = self._factor(train, factors), None
                for run, (fitted, tested) in zip(runs, tiles, strict=True):
                    fit = factor.project(fitted, self.tolerance)
                    columns = columns or SummaryTest(fit, tested)
                    targets = slice(batch.start + run.start, batch.start + run.stop)
                    sums.add(number, targets, columns.hold_out(fit, tested))
        return self.by_curves(sums.result(), t)

    def _by_formula(self, statistics: Statistics, accept: Accept) -> BandedSolution | None:
        if self.banding.candidates is not None:
            spectra = (self._decompose(statistics, each).spectrum for each in self.candidates)
            return self._at_best(statistics, self.by_formula(spectra, statistics.n_targets), accept)
        system = ColumnSystem(statistics, self.penalty(), self.banding.bands.band_of)
        found, room = self.optimised(system), system.room
        del system
        if self.decomposing.is_met and self.turns_to_candidates(found):
            return self._by_formula(statistics, accept)
        outcome = Outcome(self, found, statistics.n_targets)
        coef = self._by_cholesky(statistics, found[0], outcome, room) if len(found) == 1 else None
        coef = self._by_decomposition(statistics, outcome) if coef is None else coef
        return self._finish(statistics, outcome, coef, accept)

    def _at_best(self, whole: Statistics, chosen: Chosen, accept: Accept) -> BandedSolution | None:
        outcome = Outcome(self, chosen, whole.n_targets)
        return self._finish(whole, outcome, self._by_decomposition(whole, outcome), accept)

    def _by_cholesky(
        self, statistics: Statistics, found: Optimum, outcome: Outcome, room: int
    ) -> Matrix | None:
        """The coefficients, unless a decomposition would do better."""
        if statistics.solver != "gram":
            return None
        ((factors, _),), point = outcome.parts(), found.point
        coef, doubt = primal_at(statistics, self.penalty(factors), 1.0, self.tolerance)
        if coef is None:
            self.decomposing.require("The columns are dependent.")
        elif doubt.error <= self.tolerance or not self.decomposing.is_met:
            outcome.band_df[:], outcome.rss[:] = point.df, np.maximum(point.rss, 0)
            outcome.noise[:], outcome.doubt = outcome.rss / point.residual_df, doubt
            outcome.n_free = statistics.n_samples - room - self.request.fit_intercept
            return np.ascontiguousarray(to_host(coef).T)
        return None

    def _by_decomposition(self, statistics: Statistics, outcome: Outcome) -> Matrix:
        coef = np.empty((statistics.n_targets, statistics.n_features))
        for factors, tiles in outcome.parts():
            factor = self._factor(statistics, factors)
            shares = self.banding.bands.sums(to_host(factor.vectors) ** 2)
            for own in tiles:
                fit = factor.project(take(statistics, own), self.tolerance)
                coef[own] = fit.coef(outcome.alpha[own])
                outcome.note(own, fit.spectrum, fit.accuracy, shares)
        return coef

    def _finish(
        self, statistics: Statistics, outcome: Outcome, coef: Matrix, accept: Accept
    ) -> BandedSolution | None:
        if not accept(outcome.doubt):
            return None
        names = ("solver", "n_samples", "n_dropped", "features", "targets", "notes")
        return outcome.solution(
            *(coef, (statistics.x_mean.value, statistics.y_mean.value)),
            statistics=None if self.request.store_basis is False else statistics,
            y_squares=statistics.scatter.y_squares,
            fixed_effects=effects_in_summary(statistics, self.penalty()),
            column_variances=statistics.scatter.x_squares / statistics.x_mean.weight,
            **{name: getattr(statistics, name) for name in names},
        )


class TallBandSolver(_FromStatistics):
    def __init__(self, runner: Runner, problem: Problem, method: Method | None = None) -> None:
        data, request = problem.data, problem.request
        self.method = method or Method(request.solver == "tsqr", runner.options.precision)
        self.runner = runner = runner.with_precision(self.method.precision)
        self.problem, self.request = problem, request
        if request.solver == "gram":
            self.remedy = advice("{solver} would solve it by a more stable method.", solver="auto")
        p, t, name = data.features.width, data.targets.width, ("gram", "tsqr")[self.method.stable]
        finish = self._solving_bytes(p, t, problem.n_splits, by_qr=self.method.stable)
        self.rows: SummaryPlan | FoldPlan = (
            SummaryPlan(runner, data, name, finish)
            if problem.folds is None
            else FoldPlan(runner, data, problem.folds, name, finish)
        )
        self.need, self.leave_one_out = order_need(p) & self.rows.need, None
        if request.search.criterion == "loo":
            holding, length = runner.holding(self.result_bytes(p, t, 0)), request.search.grid_length
            self.leave_one_out = SharedLeaveOneOut(holding, data, length)
            self.need &= self.leave_one_out.need

    def reason(self, refused: list[Solver]) -> str:
        return "One summary of the rows serves every choice of the bands' alphas."

    def more_accurate(self) -> Solver | None:
        method = self.method.more_accurate() if self.request.solver == "auto" else None
        return method and TallBandSolver(self.runner, self.problem, method)

    def run(self, accept: Accept) -> BandedSolution | None:
        if isinstance(self.rows, FoldPlan):
            reading, t = complete(self.rows.start()), self.problem.data.targets.width
            chosen = self._by_splits(reading.whole, reading.splits(), t)
            return self._at_best(reading.whole, chosen, accept)
        whole = self.rows.run()
        if self.leave_one_out is None:
            return self._by_formula(whole, accept)
        fits = (self._decompose(whole, each).on_host() for each in self.candidates)
        gridded = ((fit, self.grid(lambda fit=fit: fit.spectrum)) for fit in fits)  # type: ignore[misc]
        curves = self.leave_one_out.curves(whole, gridded, self.banding.count)
        return self._at_best(whole, self.by_curves(curves, whole.n_targets), accept)


class StatisticsBandSolver(_FromStatistics):
    """From a summary alone. With another as `validation`, that is the one test set."""

    def __init__(
        self,
        runner: Runner,
        statistics: Statistics,
        request: Request,
        validation: Statistics | None,
    ) -> None:
        p, t = statistics.n_features, statistics.n_targets
        if validation is not None:
            statistics.check_validation(validation)
            runner = runner.holding(4 * statistics_bytes(p, t))
        self.runner, self.request = runner, request
        self.statistics, self.validation = statistics, validation
        needed = self._solving_bytes(
            p, t, validation is not None, by_qr=statistics.solver == "tsqr"
        )
        self.need = order_need(p) & runner.need(f"Solving for {p:,} columns", needed)
        if statistics.solver == "gram":
            self.remedy = advice("Summaries made with {solver} are more accurate.", solver="tsqr")

    @property
    def tolerance(self) -> float:
        return TOLERANCE[self.statistics.precision]

    def run(self, accept: Accept) -> BandedSolution | None:
        whole, t = self.statistics, self.statistics.n_targets
        whole.check_range()
        if self.validation is None:
            return self._by_formula(whole, accept)
        self.validation.check_range()
        test = as_test_rows(self.validation, whole, self.penalty().fixed_effects)
        split = 0, slice(0, t), whole, test
        return self._at_best(whole, self._by_splits(whole, [split], t), accept)
