"""Chooses among the solvers' plans, or refuses the fit with a limit that would do."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain

from dridge.core.errors import BudgetError
from dridge.engine import Executor, MemoryEstimate, first_that_fits
from dridge.scans.pairs import is_summarised_sparsely
from dridge.selection.folds import Folds
from dridge.solvers.base import IterativeSolver, Solver
from dridge.solvers.dual.solver import DualSolver
from dridge.solvers.eliminating.choice import is_faster_than_dense, obstacle
from dridge.solvers.eliminating.solver import EliminatingSolver, EliminatingSummarySolver
from dridge.solvers.iterative import BatchByBatch, PathByBatches, Plan, iterative_solver
from dridge.solvers.kernel.exact import ExactKernelSolver
from dridge.solvers.kernel.iterative import IterativeKernelSolver
from dridge.solvers.kernel.nystrom import NystromSolver
from dridge.solvers.krylov.path_solver import KrylovPathSolver
from dridge.solvers.krylov.solver import KrylovSolver
from dridge.solvers.primal.solver import PrimalSolver, SummarySolver
from dridge.solvers.primal.stacked import StackedSolver, may_stack
from dridge.solvers.problem import FitConfig, Problem
from dridge.solvers.sparse import iterating_if_faster
from dridge.solvers.tilings import dual_tilings, may_be_tiled, primal_tilings
from dridge.spectral.kernels import Kernel
from dridge.summaries.sparse_gram import has_large_factor
from dridge.summaries.statistics import Statistics


def _solvers(executor: Executor, problem: Problem) -> Iterator[Solver]:
    """The solvers that may serve, the fastest first. Each is planned only when it is reached."""
    data = problem.data
    config = problem.config
    if config.kernel is not None:
        return _kernel_solvers(executor, problem, config.kernel.candidates[0])
    dense = partial(_dense_solvers, executor, problem)
    iterating = partial(_iterative_solvers, executor, problem)
    if not is_summarised_sparsely(data) or obstacle(config, data.features):
        return chain(dense(), iterating())
    eliminating = EliminatingSolver(
        executor, problem, lambda: first_that_fits(chain(dense(), iterating()))
    )
    n_rows = data.X.shape[0] if data.X.counted else math.inf
    if is_faster_than_dense(config, data.features, data.targets.width, n_rows):
        return chain([eliminating], dense(), iterating())
    return chain(dense(), [eliminating], iterating())


def summary_solver(
    executor: Executor, statistics: Statistics, config: FitConfig, validation: Statistics | None
) -> Solver:
    """The one that is fastest, or else the one that needs least."""
    dense = SummarySolver(executor, statistics, config, validation)
    if not statistics.is_sparse or obstacle(config, statistics.features):
        return dense
    eliminating = EliminatingSummarySolver(executor, dense)
    if is_faster_than_dense(
        config, statistics.features, statistics.n_targets, statistics.n_samples
    ):
        return first_that_fits([eliminating, dense])
    return first_that_fits([dense, eliminating])


def _dense_solvers(executor: Executor, problem: Problem) -> Iterator[Solver]:
    config = problem.config
    name = config.solver
    X = problem.data.X
    is_wide = name == "auto" and X.counted and X.shape[1] > X.shape[0]
    # Only the primal's p × p matrix can be rotated.
    if config.rotation is None and (name == "dual" or is_wide):
        for tiling in dual_tilings(problem):
            yield DualSolver(executor, problem, tiling)
    if name in ("auto", "gram", "tsqr"):
        for tiling in primal_tilings(problem):
            if tiling is None and may_stack(executor, problem):
                yield StackedSolver(executor, problem)
            yield PrimalSolver(executor, problem, tiling)


def _iterative_solvers(executor: Executor, problem: Problem) -> Iterator[Solver]:
    config = problem.config
    search = config.search
    if (
        config.solver not in ("auto", "cg")
        or config.bands is not None
        or config.rotation is not None
    ):
        return
    if not search.needs_spectrum:
        yield from _iterating(KrylovSolver, partial(BatchByBatch, KrylovSolver), executor, problem)
    # An iteration settles on a grid of its own, which other parts could not share.
    is_one_part = problem.patterns is None or problem.patterns.max() == 0
    has_scorer = search.scoring is not None and search.scoring.scorer is not None
    if search.criterion not in (None, "loo") and is_one_part and not has_scorer:
        yield from _iterating(KrylovPathSolver, PathByBatches, executor, problem)


def _iterating(
    at_once: Plan, in_batches: Plan, executor: Executor, problem: Problem
) -> Iterator[Solver]:
    yield iterative_solver(at_once, executor, problem)
    # Under "auto" the direct solvers' tiles are far faster, if out= makes room for them.
    is_wanted = problem.config.solver == "cg" or problem.config.scratch is not None
    if is_wanted and may_be_tiled(problem.data.targets.width):
        yield iterative_solver(in_batches, executor, problem)


def _kernel_solvers(executor: Executor, problem: Problem, kernel: Kernel) -> Iterator[Solver]:
    config = problem.config
    if config.solver == "nystrom":
        yield NystromSolver(executor, problem)
    if config.solver in ("auto", "exact"):
        for tiling in dual_tilings(problem):
            yield ExactKernelSolver(executor, problem, tiling)
    may_iterate = not (kernel.may_be_indefinite or config.search.needs_spectrum)
    if config.solver in ("auto", "cg") and may_iterate:
        in_batches = partial(BatchByBatch, IterativeKernelSolver)
        yield from _iterating(IterativeKernelSolver, in_batches, executor, problem)


def first_solver(executor: Executor, problem: Problem) -> Solver:
    """The one that would be chosen, or else the one that needs least."""
    return first_that_fits(_solvers(executor, problem))


def least_memory(executor: Executor, problem: Problem) -> MemoryEstimate:
    """An estimate that fits, or else the least of any solver's."""
    return first_solver(executor, problem).memory


def choose_solver(executor: Executor, problem: Problem) -> Solver:
    refused: list[Solver] = []
    for solver in _solvers(executor, problem):
        if solver.memory.fits:
            first = iterating_if_faster(solver, problem)
            reason = first.reason(refused)
            if reason:
                executor.run_log.explain(reason)
            return first
        refused.append(solver)
    best = first_that_fits(refused)
    best.memory = _with_cause(executor, problem, best.memory)
    offer = _not_eliminated(problem)
    if problem.config.scratch is None and any(
        4 * each.results > each.memory.least for each in refused
    ):
        offer = "Or pass out= to fit, which keeps the targets' results on disk."
    iterating = [each for each in refused if isinstance(each, IterativeSolver)]
    direct = [each for each in refused if each not in iterating]
    if not (iterating and direct):
        best.memory.require(offer or best.alternative)
    refusal = "No solver fits. Iteratively: " + first_that_fits(iterating).memory.refusal
    refusal += " Directly: " + first_that_fits(direct).memory.refusal
    offer = offer or refused[-1].alternative
    raise BudgetError(refusal + " " + offer if offer else refusal)


def _not_eliminated(problem: Problem) -> str:
    """A sentence on what keeps a large factor from being eliminated, if anything does."""
    data = problem.data
    if not has_large_factor(data.features.spans):
        return ""
    cause = obstacle(problem.config, data.features)
    if not (cause or is_summarised_sparsely(data)):
        cause = 'missing="mean"' if data.fills else "padded lags, or sparse blocks"
    if not cause:
        return ""
    return f"Without {cause}, the largest factor would be eliminated, in far less memory."


def _with_cause(executor: Executor, problem: Problem, memory: MemoryEstimate) -> MemoryEstimate:
    """Name what takes most of the `memory`, by planning the fit without each suspect in turn."""
    data = problem.data
    config = problem.config
    folds = problem.folds
    suspects = {}
    search = config.search
    t = data.targets.width
    if t > 1:
        what = "classes" if config.labels else "targets"
        if problem.patterns is not None and problem.patterns.max() > 0:
            what += f", with their {problem.patterns.max() + 1:,} patterns of gaps"
        suspects[f"the {t:,} {what}"] = replace(
            problem, data=data.with_targets(slice(0, 1)), patterns=None
        )
    if search.criterion is not None and search.alphas is not None:
        few = config.with_search(alphas=search.alphas[:1])
        suspects[f"the {len(search.alphas):,} alphas"] = replace(problem, config=few)
    if config.bands is not None and config.bands.candidates is not None:
        candidates = config.bands.candidates
        one = replace(config, bands=replace(config.bands, candidates=candidates[:1]))
        suspects[f"the {len(candidates):,} candidates"] = replace(problem, config=one)
    if folds is not None:
        suspects[f"the {folds.n_splits:,} splits"] = replace(problem, folds=Folds(2))
        if folds.groups is not None:
            suspects[f"the {len(folds.groups):,} groups"] = replace(
                problem, folds=Folds(folds.n_splits)
            )
    # With no memory at all, every plan is tried, and the least estimate is the true least.
    none = replace(executor, resources=replace(executor.resources, budget=0, local_budget=0))
    least = memory.least / 2
    for what, without in reversed(suspects.items()):
        needed = least_memory(none, without).least
        if needed < least:
            least = needed
            memory = replace(memory, cause=what)
    return memory
