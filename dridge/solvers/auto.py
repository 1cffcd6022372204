"""Chooses among the solvers' plans, or refuses the fit with a limit that would do."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from dridge.engine import Need, Runner, first_that_fits
from dridge.errors import BudgetError
from dridge.selection.folds import Folds
from dridge.solvers.bands.tall import TallBandSolver
from dridge.solvers.bands.wide import WideBandSolver
from dridge.solvers.base import Solver
from dridge.solvers.dual.solver import DualSolver
from dridge.solvers.gaps.solver import GapSolver
from dridge.solvers.kernel.exact import ExactKernelSolver
from dridge.solvers.kernel.iterative import IterativeKernelSolver
from dridge.solvers.kernel.nystrom import NystromSolver
from dridge.solvers.krylov.path_solver import KrylovPathSolver
from dridge.solvers.krylov.solver import KrylovSolver
from dridge.solvers.primal.solver import PrimalSolver
from dridge.solvers.problem import Problem
from dridge.solvers.targets.candidates import with_tiles


def _candidates(runner: Runner, problem: Problem) -> Iterator[Solver]:
    """The solvers that may serve, the fastest first. Each is planned only when it is reached."""
    if problem.patterns is not None:
        yield GapSolver(runner, problem, partial(_for_pattern, problem.patterns.max() > 0))
        return
    request, X = problem.request, problem.data.X
    name, is_linear = request.solver, request.kernel is None
    is_wide = name == "dual" or (name == "auto" and X.counted and X.shape[1] > X.shape[0])
    if request.bands is not None:
        plans = [*[WideBandSolver] * is_wide, *[TallBandSolver] * (name != "dual")]
        yield from (plan(runner, problem) for plan in plans)
        return
    if request.rotation is not None:  # only the primal's p × p matrix can be rotated
        yield from with_tiles(runner, problem, "primal", PrimalSolver)
        return
    if is_wide and is_linear:
        yield from with_tiles(runner, problem, "dual", DualSolver)
    if name in ("auto", "gram", "tsqr", "exact"):
        family = ("primal", PrimalSolver) if is_linear else ("kernel", ExactKernelSolver)
        yield from with_tiles(runner, problem, *family)
    if name == "nystrom":
        yield NystromSolver(runner, problem)
    may_iterate = request.kernel is None or not request.kernel.candidates[0].may_be_indefinite
    if name in ("cg", "auto") and may_iterate and not request.search.needs_spectrum:
        yield (KrylovSolver if is_linear else IterativeKernelSolver)(runner, problem)
    scoring = request.search.scoring
    has_path = request.search.criterion not in (None, "loo") and not (scoring and scoring.scorer)
    if name in ("cg", "auto") and is_linear and has_path:
        yield KrylovPathSolver(runner, problem)


def _for_pattern(has_others: bool, runner: Runner, problem: Problem) -> Solver:
    # An iteration settles on a grid of its own, which other patterns could not share.
    must_share = has_others and problem.request.search.criterion is not None
    return first_that_fits(
        each for each in _candidates(runner, problem) if not (must_share and each.iterates)
    )


def first_solver(runner: Runner, problem: Problem) -> Solver:
    """The one that would be chosen, or else the one that needs least."""
    return first_that_fits(_candidates(runner, problem))


def least_need(runner: Runner, problem: Problem) -> Need:
    """A need that is met, or else the least of any solver's."""
    return first_solver(runner, problem).need


def choose_solver(runner: Runner, problem: Problem) -> Solver:
    refused: list[Solver] = []
    for solver in _candidates(runner, problem):
        if solver.need.is_met:
            if reason := solver.reason(refused):
                runner.journal.explain(reason)
            return solver
        refused.append(solver)
    best = first_that_fits(refused)
    need = replace(best.need, cause=_cause(runner, problem, best.need) or best.need.cause)
    out_offer = next((each.alternative for each in refused if each.takes_tiles), "")
    if len(refused) == 1 or not refused[-1].iterates:
        need.require(out_offer or best.alternative)
    iterative, direct = (
        need if each is best else each.need for each in (refused[-1], first_that_fits(refused[:-1]))
    )
    offer = out_offer or refused[-1].alternative
    raise BudgetError(
        "No solver fits. Iteratively: " + iterative.refusal + " Directly: " + direct.refusal
        + (" " + offer if offer else "")
    )  # fmt: skip


def _cause(runner: Runner, problem: Problem, need: Need) -> str:
    """What takes most of the memory, found by planning the fit without each suspect in turn."""
    data, request, folds = problem.data, problem.request, problem.folds
    suspects, search = {}, request.search
    if (t := data.targets.width) > 1:
        what = "classes" if request.labels else "targets"
        if problem.patterns is not None and (count := problem.patterns.max() + 1) > 1:
            what += f", with their {count:,} patterns of gaps"
        suspects[f"the {t:,} {what}"] = replace(
            problem, data=data.with_targets(slice(0, 1)), patterns=None
        )
    if search.criterion is not None and search.alphas is not None:
        few = replace(request, search=replace(search, alphas=search.alphas[:1]))
        suspects[f"the {len(search.alphas):,} alphas"] = replace(problem, request=few)
    if request.bands is not None and (candidates := request.bands.candidates) is not None:
        one = replace(request, bands=replace(request.bands, candidates=candidates[:1]))
        suspects[f"the {len(candidates):,} candidates"] = replace(problem, request=one)
    if folds is not None:
        suspects[f"the {folds.n_splits:,} splits"] = replace(problem, folds=Folds(2))
        if folds.groups is not None:
            suspects[f"the {len(folds.groups):,} groups"] = replace(
                problem, folds=Folds(folds.n_splits)
            )
    # With no memory at all, every plan is tried, and the least need is the true least.
    none = replace(runner, resources=replace(runner.resources, budget=0, local_budget=0))
    without = {what: least_need(none, each).least for what, each in reversed(suspects.items())}
    blamed = min(without, key=without.__getitem__, default="")
    return blamed if blamed and without[blamed] < need.least / 2 else ""
