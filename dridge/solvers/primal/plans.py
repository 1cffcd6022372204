"""The primal's plan for a part whose targets are all summarised at once."""

from dataclasses import replace

from dridge.core.memory import array_bytes
from dridge.engine import Executor, MemoryEstimate
from dridge.scans.fused import Reading
from dridge.scans.summarize import SummaryPlan, leave_on_gpu
from dridge.solvers.base import Method, order_limit
from dridge.solvers.primal.fold_scores import FoldScores, plan_fold_scores
from dridge.solvers.primal.folds import FoldPlan, SegmentSplits
from dridge.solvers.primal.leave_one_out import LeaveOneOutPlan, LeftOutRows
from dridge.solvers.primal.part import PrimalPart, TargetStatistics
from dridge.solvers.problem import FitConfig, Problem
from dridge.spectral.accuracy import TOLERANCE
from dridge.spectral.one_alpha import one_alpha_bytes
from dridge.spectral.primal import decomposition_bytes, rotation_bytes
from dridge.summaries.statistics import Statistics, statistics_bytes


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
    tolerance = TOLERANCE[executor.options.precision]
    given = problem.config, problem.data.targets, problem.n_splits, problem.subset
    return PrimalPart(*given, executor.backend, tolerance)


class SummariesPlan:
    """A `PartPlan`. A batch of targets has one too, which then `is_batch`."""

    results = 0
    batch_size = 1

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
        self.decomposing = MemoryEstimate()
        by_cholesky = not is_batch and tries_cholesky(config, by_qr=method.stable)
        if by_cholesky:
            self.decomposing = decomposing_memory(executor, p, t)
        finish = solving_bytes(config, p, t, by_cholesky=by_cholesky) + problem.curve_bytes
        name = "tsqr" if method.stable else "gram"

        self.summaries: SummaryPlan | FoldPlan
        if problem.folds is None:
            self.summaries = SummaryPlan(executor, data, name, finish, in_one_pass=is_batch)
        else:
            self.summaries = FoldPlan(executor, data, problem.folds, name, finish)
        self.memory = order_limit(p) & self.summaries.memory
        is_whole = getattr(self.summaries, "width", t) == t and not is_batch
        if executor.backend.device == "cuda" and is_whole:
            # A split keeps its sides, and the test rows along V by pairs of eigenvalues.
            leave_on_gpu(self.summaries.step, 0 if problem.folds is None else 6)

        one = statistics_bytes(p, t)
        n_segments = 0 if problem.folds is None else problem.folds.segment_range[1]
        self.resident = (3 + n_segments) * one + problem.curve_bytes
        n_candidates = 1 if config.bands is None else config.bands.count
        self.keeps_tests = False
        self.scoring = None
        self.leave_one_out = None
        if search.criterion == "loo":
            holding = executor.holding(problem.curve_bytes) if config.has_bands else executor
            self.leave_one_out = LeaveOneOutPlan(holding, data, search.grid_length, search.scoring)
            self.memory &= self.leave_one_out.memory
            self.batch_size = self.leave_one_out.batch_size(data, n_candidates)
        elif isinstance(self.summaries, FoldPlan):
            if search.scoring is None or search.scoring.is_smooth:
                tests = (2 if search.scoring is None else 3) * problem.n_splits * one
                self.keeps_tests = self.summaries.finish + tests <= executor.spare
                self.batch_size = n_candidates
            else:  # the segments and their unions wait meanwhile
                self.scoring = plan_fold_scores(executor.holding(self.summaries.finish), problem)
                self.memory &= self.scoring.memory

    def targets(self, problem: Problem) -> Reading[TargetStatistics]:
        """The first pass over the problem's rows."""

        def with_splits(found: tuple[Statistics, SegmentSplits]) -> TargetStatistics:
            return TargetStatistics(*found)

        def with_rows(whole: Statistics) -> TargetStatistics:
            if self.leave_one_out is None:
                return TargetStatistics(whole)
            rows = LeftOutRows(self.leave_one_out, problem.data, whole, problem.subset)
            return TargetStatistics(whole, rows=rows)

        if isinstance(self.summaries, FoldPlan):
            reading = self.summaries.reading(problem.data).then(with_splits)
        else:
            reading = self.summaries.reading(problem.data).then(with_rows)
        return replace(reading, subset=problem.subset)

    def reading(self, problem: Problem) -> Reading[PrimalPart]:
        def finish(targets: TargetStatistics) -> PrimalPart:
            part = empty_part(self.executor, problem)
            part.held_targets = targets
            part.keeps_tests = self.keeps_tests
            if self.scoring is not None:
                part.scores = FoldScores(self.scoring, problem)
                part.tests_at_once = part.scores.count
            return part

        return self.targets(problem).then(finish)
