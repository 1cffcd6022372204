"""The primal solver: it reduces the rows to their statistics, and decomposes a p × p matrix."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from dridge.core.arrays import Matrix, Vector, to_host
from dridge.core.by_target import per_target
from dridge.core.errors import advice
from dridge.engine import Executor, first_that_fits, largest_batch
from dridge.results.deferred import DeferredPrimal
from dridge.results.solution import Solution
from dridge.scans.fused import read_fused
from dridge.selection.choice import Curve
from dridge.solvers.banded import (
    BandFigures,
    banded_solution,
    factors_to_solve,
    figures_at_optimum,
    fit_bands,
)
from dridge.solvers.base import Method, Restart, Review, Solver, order_limit
from dridge.solvers.direct import Chosen, DirectSolver, Part, PartPlan
from dridge.solvers.linear import (
    LinearSolver,
    coefficients,
    deferred_solution,
    linear_solution,
)
from dridge.solvers.primal.leave_one_out import leave_one_out_curves
from dridge.solvers.primal.part import PrimalPart, TargetStatistics, ValidatedPart
from dridge.solvers.primal.plans import (
    SummariesPlan,
    decomposing_memory,
    solving_bytes,
    tries_cholesky,
)
from dridge.solvers.primal.refining import RefiningPlan, refining_pays, review_rounding
from dridge.solvers.primal.splits import SplitStatistics
from dridge.solvers.primal.tiles import BatchesPlan, HeldPlan
from dridge.solvers.problem import Candidate, FitConfig, Problem
from dridge.solvers.tilings import Tiling
from dridge.spectral.accuracy import TOLERANCE, ErrorEstimate
from dridge.spectral.decomposition import Decomposition
from dridge.spectral.fixed_effects import effects_in_summary
from dridge.spectral.one_alpha import primal_at
from dridge.spectral.primal import PrimalFactor, decomposition_bytes
from dridge.spectral.tridiagonal import TridiagonalDecomposition
from dridge.summaries.levels import as_test_rows
from dridge.summaries.statistics import Statistics, statistics_bytes


class _FromStatistics(DirectSolver):
    """How the statistics of each part become its solution."""

    def solve_by_cholesky(
        self, parts: Sequence[PrimalPart], review: Review
    ) -> list[Solution] | None:
        for part in parts:
            may_try = tries_cholesky(part.config, by_qr=self.method.stable)
            if not may_try or part.config.has_bands or part.tiles is not None:
                return None
        solutions = []
        for part in parts:
            alpha = part.config.search.one_alpha
            assert alpha is not None
            statistics = part.held_targets.whole
            fields = fields_of(part, statistics)
            penalty = fields["penalty"]
            attempt = primal_at(statistics.to_solve(part.backend), penalty, alpha, self.tolerance)
            coef = self.accepted(attempt, review)
            if coef is None:
                return None
            review_rounding(statistics, coef, review)
            intercept = statistics.y_mean.value - coef @ statistics.x_mean.value
            keeps_basis = part.config.store_basis is not False
            kept = statistics.on_host()
            # Without a penalty, Cholesky would have failed at a column that is absorbed.
            effects = effects_in_summary(kept, penalty, may_absorb=alpha > 0)
            solution = deferred_solution(
                DeferredPrimal(kept, penalty, self.tolerance, keeps_basis),
                alpha,
                coef,
                intercept=intercept if penalty.fit_intercept else np.zeros(len(coef)),
                fixed_effects=effects,
                **fields,
            )
            solutions.append(solution)
        return solutions

    def solve(
        self, parts: Sequence[PrimalPart], chosen: list[Chosen], review: Review
    ) -> list[Solution]:
        solve = self._with_bands if self.config.has_bands else self._along_path
        return [solve(part, own, review) for part, own in zip(parts, chosen, strict=True)]

    def _along_path(self, part: PrimalPart, chosen: Chosen, review: Review) -> Solution:
        fit: Decomposition = chosen.fit
        choice = chosen.choice
        review.check(choice.error_estimate(fit.spectrum, fit.accuracy))
        if isinstance(fit, TridiagonalDecomposition):
            self.executor.run_log.explain("The path is found without the basis, to save time.")
        coef, intercept = coefficients(part, fit, choice)
        keeps_basis = self.config.store_basis is not False
        path_coef = None
        if not keeps_basis and choice.selection is not None and part.tiles is None:
            spare_bytes = self.executor.spare - decomposition_bytes(*coef.T.shape)
            if 2 * len(choice.grid) * coef.nbytes <= spare_bytes // self.n_parts:
                path_coef = np.stack([fit.coef(alpha) for alpha in choice.grid])
        statistics = part.whole_of_all().on_host()
        review_rounding(statistics, coef, review)
        return linear_solution(
            fit.on_host(keeps_basis=keeps_basis),
            choice,
            path_coef,
            coef=coef,
            intercept=intercept,
            statistics=statistics,
            **fields_of(part, statistics),
        )

    def _with_bands(self, part: PrimalPart, chosen: Chosen, review: Review) -> Solution:
        statistics = part.whole_of_all().on_host()
        figures = self._bands_by_cholesky(part, statistics, chosen)
        if figures is None:
            figures = fit_bands(part, chosen, partial(_band_shares, part), Decomposition.coef)
        review.check(ErrorEstimate(figures.error))
        fields = fields_of(part, statistics)
        one_target = part.whole_of_some().on_host()
        return banded_solution(
            part,
            chosen,
            figures,
            x_mean=statistics.x_mean.value,
            y_mean=statistics.y_mean.value,
            statistics=None if self.config.store_basis is False else statistics,
            y_squares=per_target(lambda tile: tile.y_squares, statistics.scatter),
            fixed_effects=effects_in_summary(one_target, fields["penalty"]),
            column_variances=statistics.scatter.x_squares / statistics.x_mean.weight,
            **fields,
        )

    def _bands_by_cholesky(
        self, part: PrimalPart, statistics: Statistics, chosen: Chosen
    ) -> BandFigures | None:
        """At one optimum for all the targets, unless a decomposition would do better."""
        if len(chosen.optima) != 1 or part.tiles is not None or statistics.solver != "gram":
            return None
        (factors,), _ = factors_to_solve(chosen)
        penalty = part.config.penalty(statistics.n_features, Candidate(band_factors=factors))
        coef, (error, _) = primal_at(statistics, penalty, 1.0, self.tolerance)
        if coef is None:
            self.decomposing.require("The columns are dependent.")
            return None
        if error > self.tolerance and self.decomposing.fits:
            return None
        return figures_at_optimum(part, chosen.optima[0], statistics.n_samples, coef, error)


def fields_of(part: Part, statistics: Statistics) -> dict[str, Any]:
    names = ("solver", "n_samples", "n_dropped", "features", "targets", "notes")
    penalty = part.config.penalty(statistics.n_features)
    return {"penalty": penalty, **{name: getattr(statistics, name) for name in names}}


def _band_shares(part: PrimalPart, factor: PrimalFactor, _: Vector) -> Matrix:
    assert part.config.bands is not None
    return part.config.bands.bands.sums(to_host(factor.vectors) ** 2)


class PrimalSolver(_FromStatistics, LinearSolver):
    _refining: RefiningPlan | None = None  #: of products that are made in float32

    def __init__(
        self,
        executor: Executor,
        problem: Problem,
        tiling: Tiling | None = None,
        method: Method | None = None,
    ) -> None:
        if tiling is Tiling.COLUMNS:
            method = Method(False, "float64")
        super().__init__(executor, problem, tiling, method)
        if self.config.solver == "gram":
            self.remedy = advice(
                "{solver} would solve it again by a more stable method.", solver="auto"
            )
        elif self.method == (True, "float32"):
            self.remedy = advice("{precision} is more accurate.", precision="float64")

    def plan_part(self, executor: Executor, problem: Problem) -> PartPlan:
        if not self.is_tiled(problem):
            return SummariesPlan(executor, problem, self.method)
        plan = HeldPlan if self.tiling is Tiling.COLUMNS else BatchesPlan
        most = self.most_candidates(rereads_x=self.tiling is Tiling.BATCHES)
        return largest_batch(partial(plan, executor, problem, self.method), most)

    def read(self) -> Sequence[Part]:
        """XᵀX is formed by `Summarize`, or with folds by `SummarizeSegments`."""
        readings = [plan.reading(problem) for problem, plan in self.plans]
        if self._refining is None:
            return read_fused(readings, self.waiting)
        part = self._refining.refined(readings[0])
        if part is None:
            raise Restart(primal_by(Method(False, "float64"), self))
        return [part]

    def prepared(self) -> Solver:
        """One that multiplies in float32 and refines, if that is faster and as accurate."""
        may_refine = self.is_first_try and self.tiling is None and self.n_parts == 1
        if not (may_refine and refining_pays(self.executor, self.problem)):
            return self
        narrow = PrimalSolver(self.executor, self.problem, None, Method(False, "float32"))
        narrow._refining = RefiningPlan(self.executor, self.problem)
        return narrow if (narrow.memory & narrow._refining.memory).fits else self

    def leave_one_out(
        self, parts: Sequence[Any], fits: list[list[Any]], grids: list[Vector]
    ) -> list[list[Curve]]:
        """One pass serves all the parts."""
        rows = [part.held_targets.rows for part in parts]
        held = self.waiting if len(parts) > 1 else rows[0].plan.executor.held
        return leave_one_out_curves(rows, fits, grids, held)

    def reason(self, refused: list[Solver]) -> str:
        first = ""
        if self.config.has_bands:
            first = "One summary of the rows serves every choice of the bands' alphas."
        elif any(each.is_dual for each in refused):
            first = "The dual's passes exceed the budget, so the rows are summarised."
        elif self.config.solver == "auto" and not self.layout_reasons():
            p = self.problem.data.features.width
            first = f"A Gram matrix of the {p:,} columns comes first, since it is the fastest."
        return self.reason_after(first)

    def again_by(self, method: Method) -> Solver | None:
        return primal_by(method, self) if self.config.solver == "auto" else None


def primal_by(method: Method, earlier: DirectSolver) -> PrimalSolver:
    """The primal solver that takes over from an `earlier` solver, by another method."""
    tilings = [Tiling.BATCHES, None] if earlier.takes_tiles else [None]
    return first_that_fits(
        PrimalSolver(earlier.executor, earlier.problem, tiling, method) for tiling in tilings
    )


class SummarySolver(_FromStatistics):
    """Fits from statistics alone, which no pass can make more accurate.

    The statistics of other rows may be the `validation` that alpha is chosen on.
    """

    def __init__(
        self,
        executor: Executor,
        statistics: Statistics,
        config: FitConfig,
        validation: Statistics | None,
    ) -> None:
        p = statistics.n_features
        t = statistics.n_targets
        if validation is not None:
            # The test rows: as given, about the training means, and along the basis.
            executor = executor.holding(4 * statistics_bytes(p, t))
        self.executor = executor
        self.config = config
        self.statistics = statistics
        self.validation = validation
        self.method = Method(statistics.solver == "tsqr", statistics.precision)
        by_cholesky = tries_cholesky(config, by_qr=self.method.stable)
        if by_cholesky:
            self.decomposing = decomposing_memory(executor, p, t)
        needed = solving_bytes(config, p, t, by_cholesky=by_cholesky) + config.curve_bytes(t, 0)
        self.memory = order_limit(p) & executor.estimate(f"Solving for {p:,} columns", needed)
        if statistics.rounded is not None:
            self.remedy = advice("Make the first fit with {solver}.", solver="gram")
        elif statistics.precision == "float32":
            self.remedy = advice(
                "Summaries made with {precision} are more accurate.", precision="float64"
            )
        elif statistics.solver == "gram":
            self.remedy = advice("Summaries made with {solver} are more accurate.", solver="tsqr")

    @property
    def tolerance(self) -> float:
        return TOLERANCE[self.statistics.precision]

    def read(self) -> list[PrimalPart]:
        validation = self.validation
        kind = PrimalPart if validation is None else ValidatedPart
        n_splits = 0 if validation is None else 1
        whole = self.statistics.densified()
        part = kind(
            self.config, whole.targets, n_splits, None, self.tolerance, self.executor.backend
        )
        part.held_targets = targets_of_summary(whole, self.config, validation)
        part.keeps_tests = True
        return [part]


def targets_of_summary(
    whole: Statistics, config: FitConfig, validation: Statistics | None
) -> TargetStatistics:
    """With `validation` as the one split, which trains on all the rows."""
    whole.check_range()
    if validation is None:
        return TargetStatistics(whole)
    validation.check_range()
    fixed_effects = config.penalty(whole.n_features).fixed_effects
    split = SplitStatistics(0, whole, as_test_rows(validation, whole, fixed_effects))
    return TargetStatistics(whole, lambda: [split])
