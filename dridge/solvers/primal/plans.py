"""The primal's plan for a part whose targets are all summarised at once."""

from dataclasses import replace
from typing import Any

from dridge.core.memory import array_bytes
from dridge.engine import Executor, MemoryEstimate
from dridge.scans.fused import Reading
from dridge.scans.summarize import SummaryPlan, leave_on_gpu
from dridge.solvers.base import Method, order_limit
from dridge.solvers.direct import PartPlan
from dridge.solvers.primal.fold_scores import FoldScores, plan_fold_scores
from dridge.solvers.primal.folds import FoldPlan
from dridge.solvers.primal.leave_one_out import LeaveOneOutPlan, LeftOutRows
from dridge.solvers.primal.part import PrimalPart, TargetStatistics
from dridge.solvers.problem import FitConfig, Problem
from dridge.spectral.accuracy import TOLERANCE
from dridge.spectral.one_alpha import one_alpha_bytes
from dridge.spectral.primal import decomposition_bytes, rotation_bytes
from dridge.summaries.statistics import statistics_bytes


def tries_cholesky(config: FitConfig, *, by_qr: bool) -> bool:
    """Whether the fit is planned to do without a decomposition."""
    # A fit to landmark features needs its decomposition for the likelihood.
    if by_qr or config.rotation is not None or config.kernel is not None:
        return False
    if config.bands is not None:
        return config.optimises_bands and not config.search.per_target
    return config.search.one_alpha is not None


def solving_bytes(config: FitConfig, p: int, t: int, *, by_cholesky: bool) -> int:
    """The memory of the algebra."""
    n_bytes = one_alpha_bytes(p, t) if by_cholesky else decomposition_bytes(p, t)
    if config.rotation is not None:
        n_bytes += rotation_bytes(p)
    if config.bands is not None:
        n_bytes += config.bands.result_bytes(p, t)
        if by_cholesky and not config.fit_intercept:
            n_bytes += array_bytes(gram_about_zero=(p, p))
    return n_bytes


def decomposing_memory(executor: Executor, p: int, t: int) -> MemoryEstimate:
    return executor.estimate(f"Decomposing {p:,} columns", decomposition_bytes(p, t))


def empty_part(executor: Executor, problem: Problem) -> PrimalPart:
    """The part of a problem, which has yet to be given its targets."""
    return PrimalPart(
        problem.config,
        problem.data.targets,
        problem.n_splits,
        problem.subset,
        TOLERANCE[executor.options.precision],
        executor.backend,
    )


class SummarisingPlan(PartPlan):
    """A plan whose first pass summarises all the rows, by segments if there are folds."""

    summaries: SummaryPlan | FoldPlan
    leave_one_out: LeaveOneOutPlan | None = None

    def targets(self, problem: Problem) -> Reading[TargetStatistics]:
        """The first pass over the problem's rows."""

        def finish(found: Any) -> TargetStatistics:
            if problem.folds is not None:
                return TargetStatistics(*found)
            if self.leave_one_out is None:
                return TargetStatistics(found)
            return TargetStatistics(found, rows=LeftOutRows(self.leave_one_out, problem, found))

        return replace(self.summaries.reading(problem.data).then(finish), subset=problem.subset)


class SummariesPlan(SummarisingPlan):
    """A batch of targets has one too, which then `is_batch`."""

    keeps_tests = False
    scoring = None

    def __init__(
        self, executor: Executor, problem: Problem, method: Method, *, is_batch: bool = False
    ) -> None:
        data = problem.data
        config = problem.config
        search = config.search
        p = data.features.width
        t = data.targets.width
        self.executor = executor
        self.width = t
        by_cholesky = not is_batch and tries_cholesky(config, by_qr=method.stable)
        if by_cholesky:
            self.decomposing = decomposing_memory(executor, p, t)
        curves = problem.curve_bytes
        finish = solving_bytes(config, p, t, by_cholesky=by_cholesky) + curves
        name = "tsqr" if method.stable else "gram"
        one = statistics_bytes(p, t)
        self.resident = 3 * one + curves
        self.memory = order_limit(p)

        if problem.folds is None:
            self.summaries = SummaryPlan(executor, data, name, finish, in_one_pass=is_batch)
            if search.criterion == "loo":
                holding = executor.holding(curves) if config.has_bands else executor
                self.leave_one_out = LeaveOneOutPlan(holding, problem)
                self.memory &= self.leave_one_out.memory
                self.batch_size = self.leave_one_out.batch_size(config.n_candidates)
        else:
            self.summaries = FoldPlan(executor, data, problem.folds, name, finish)
            self.resident += problem.folds.segment_range[1] * one
            if search.is_smooth:
                tests = (3 if search.scoring else 2) * problem.n_splits * one
                self.keeps_tests = self.summaries.finish + tests <= executor.spare
                self.batch_size = config.n_candidates
            else:  # the segments and their unions wait meanwhile
                self.scoring = plan_fold_scores(executor.holding(self.summaries.finish), problem)
                self.memory &= self.scoring.memory
        self.memory = self.summaries.memory & self.memory

        is_whole = self.summaries.step.work.t == t and not is_batch
        if executor.backend.device == "cuda" and is_whole:
            # A split keeps its sides, and the test rows along V by pairs of eigenvalues.
            leave_on_gpu(self.summaries.step, 6 if problem.folds else 0)

    def reading(self, problem: Problem) -> Reading[PrimalPart]:
        def finish(targets: TargetStatistics) -> PrimalPart:
            part = empty_part(self.executor, problem)
            part.held_targets = targets
            part.keeps_tests = self.keeps_tests
            if self.scoring is not None:
                part.scores = FoldScores(self.scoring, problem)
                part.tests_at_once = self.scoring.work.count
            return part

        return self.targets(problem).then(finish)
