"""The ways into a fit: from data, and from statistics."""

import dataclasses
import logging

import numpy as np

from dridge.design.data import Data
from dridge.design.imputed import means_of
from dridge.design.levels import blaming_levels
from dridge.design.unknown import leaves_out_lags
from dridge.engine import Runner
from dridge.errors import quoted
from dridge.results.solution import Solution
from dridge.scans.weights import WeightSums
from dridge.schema import Schema
from dridge.selection.choice import count_on_edges, edge_note
from dridge.selection.removed_rows import LeaveOneOutError, warn_if_rows_leak
from dridge.selection.scoring import NAMES
from dridge.selection.unestimable import naming_unestimable
from dridge.solvers.auto import choose_solver, least_need
from dridge.solvers.auto_criterion import for_weights
from dridge.solvers.bands.tall import StatisticsBandSolver
from dridge.solvers.base import Solver, solve
from dridge.solvers.classes import with_classes
from dridge.solvers.fixed_effects import warn_of_absorbed, with_fixed_effects
from dridge.solvers.kernel.solution import KernelSolution
from dridge.solvers.linear import NO_LEAVE_ONE_OUT
from dridge.solvers.posing import pose
from dridge.solvers.positive import constrained, require_room
from dridge.solvers.primal.solver import StatisticsSolver
from dridge.solvers.primal.validation import ValidatingSolver
from dridge.solvers.problem import Problem, Request
from dridge.solvers.remote import solve_somewhere
from dridge.summaries.statistics import Statistics

logger = logging.getLogger("dridge")


def fit(data: Data, request: Request) -> Solution:
    if (
        request.solver == "cg"
        and (scoring := request.search.scoring) is not None
        and (scoring.tallies == "rows" or request.search.criterion == "loo")
    ):
        raise ValueError(
            'solver="cg" keeps no result for each row, which leave-one-out, store_cv_results and a '
            f"scorer need. With folds, as in cv=5, scoring may be {quoted(NAMES)}."
        )
    if request.solver == "cg" and request.search.criterion == "loo":
        raise ValueError(NO_LEAVE_ONE_OUT)
    with Runner.start(data.sources.values(), settings=request.settings) as runner:
        problem, classes = pose(runner, data, request)
        solution = solve_somewhere(runner, problem, _solved)
    plan = runner.journal.plan.condensed() if solution.solver == "cg" else runner.journal.plan
    weights = data.sources.get("sample_weight")
    solution = dataclasses.replace(
        solution,
        plan=data.whole_plan(plan),
        notes=data.notes,
        has_lags=weights is not None and leaves_out_lags(weights),
    )
    return with_classes(_remarked(_with_gamma_note(solution, request)), classes)


def _solved(runner: Runner, problem: Problem) -> Solution:
    if problem.fallback is None:
        return _solved_as_asked(runner, problem)
    need = least_need(runner, problem)
    if not need.is_met:
        reason = need.refusal
    else:
        try:
            return _solved_as_asked(runner, problem)
        except LeaveOneOutError as error:
            reason = str(error)
    runner.journal.explain(f'cv="auto" does without leave-one-out. {reason}')
    return _solved_as_asked(runner, dataclasses.replace(problem, request=problem.fallback))


def _solved_as_asked(runner: Runner, problem: Problem) -> Solution:
    data, request = problem.data, problem.request
    with blaming_levels(data.features):
        require_room(runner, request, *data.X.shape)
        solver = choose_solver(runner, problem)
    return dataclasses.replace(_run(solver, request, data.features), means=means_of(data.X))


def _run(solver: Solver, request: Request, features: Schema) -> Solution:
    with naming_unestimable(features, request.factors):
        solution = solve(solver, request.solver)
    return constrained(with_fixed_effects(solution), request)


def fit_statistics(
    statistics: Statistics, request: Request, validation: Statistics | None = None
) -> Solution:
    runner = Runner.start(here=True)
    if validation is None:
        weights = WeightSums(statistics.n_samples, statistics.x_mean.weight, statistics.weight_norm)
        request = for_weights(request, weights, statistics.n_features)
    else:
        search = dataclasses.replace(request.search, criterion="validation", is_auto=False)
        request = dataclasses.replace(request, search=search)
    solver: Solver
    if request.bands is not None:
        solver = StatisticsBandSolver(runner, statistics, request, validation)
    elif validation is None:
        solver = StatisticsSolver(runner, statistics, request)
    else:
        solver = ValidatingSolver(runner, statistics, request, validation)
    with blaming_levels(statistics.features):
        solver.need.require()
    require_room(runner, request, statistics.n_samples, statistics.n_features)
    return _remarked(_run(solver, request, statistics.features))


def _with_gamma_note(solution: Solution, request: Request) -> Solution:
    if request.kernel is None or not isinstance(solution, KernelSolution):
        return solution
    gammas = np.array([kernel.gamma for kernel in request.kernel.candidates])
    if not any(count_on_edges(gammas, np.array([solution.expansion.kernel.gamma]))):
        return solution
    note = (
        f"The best gamma is on the edge of the given gammas ({gammas.min():.3g} to "
        f"{gammas.max():.3g}), so a better one may lie beyond. Widen them."
    )
    logger.warning(note)
    return dataclasses.replace(solution, notes=(*solution.notes, note))


def _remarked(solution: Solution) -> Solution:
    """Say what the user should know of a choice that has been settled on."""
    warn_of_absorbed(solution)
    if (selection := solution.selection) is None:
        return solution
    if selection.on_edge:
        logger.warning(edge_note(solution.grid, solution.alpha, selection.per_target))
    if selection.criterion == "loo":
        spectra = [part.spectrum for part in getattr(solution, "parts", [solution])]
        for spectrum in [each for each in spectra if each is not None and each.removed][:1]:
            warn_if_rows_leak(spectrum)
    return solution
