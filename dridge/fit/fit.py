"""A whole fit, from the data to its solution.

A direct fit is four loops, and in the ordinary one each has a single turn:

- over the parts: targets that have the same rows (`Problem.parts`);
- over the candidates: penalties that differ in more than alpha (`_choose`);
- over the splits of cross-validation (`held_out_sets`);
- over the tiles of targets (`TargetTiles.sweep`).

The primal and the dual solver give those loops their factorizations. The iterative solver has none,
and finds its own curves and coefficients.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from dridge.arrays import spans
from dridge.design.data import Data
from dridge.design.imputed import means_of
from dridge.design.levels import blaming_levels
from dridge.engine import Runner
from dridge.fit.auto_criterion import for_summary
from dridge.fit.best import BestCandidate, at_given_alphas, optimised_bands
from dridge.fit.classes import with_classes
from dridge.fit.fixed_effects import with_fixed_effects
from dridge.fit.planning import choose_solver, least_need
from dridge.fit.positive import constrained, require_room
from dridge.fit.preparing import prepare
from dridge.fit.remarks import report_doubts, with_account, with_remarks
from dridge.fit.remote import solve_somewhere
from dridge.fit.trials import Trials
from dridge.results.solution import Solution
from dridge.schema import Schema
from dridge.selection.removed_rows import LeaveOneOutError
from dridge.selection.unestimable import naming_unestimable
from dridge.solvers.base import IterativeSolver, Restart, Review, Solver
from dridge.solvers.direct import Chosen, DirectSolver, Part
from dridge.solvers.kernel.nystrom import NystromSolver
from dridge.solvers.primal.solver import SummarySolver
from dridge.solvers.problem import Problem, Request
from dridge.summaries.statistics import Statistics


def fit(data: Data, request: Request) -> Solution:
    """Find what only reading can tell of the problem, then plan and solve it."""
    with Runner.start(data.sources.values(), settings=request.settings) as runner:
        problem, classes = prepare(runner, data, request)
        solution = solve_somewhere(runner, problem, _solve_problem)
    solution = with_account(solution, data, runner.journal.plan)
    return with_classes(with_remarks(solution, request), classes)


def fit_statistics(
    statistics: Statistics, request: Request, validation: Statistics | None = None
) -> Solution:
    """The same from a summary of the rows. A `validation` summary is the one test set."""
    runner = Runner.start(here=True)
    request = for_summary(request, statistics, has_validation=validation is not None)
    solver = SummarySolver(runner, statistics, request, validation)
    with blaming_levels(statistics.features):
        solver.need.require()
    require_room(runner, request, statistics.n_samples, statistics.n_features)
    return with_remarks(_solve_and_finish(solver, request, statistics.features), request)


def _solve_problem(runner: Runner, problem: Problem) -> Solution:
    """Under cv="auto", another criterion takes over if leave-one-out cannot be had."""
    if problem.fallback is None:
        return _plan_and_solve(runner, problem)
    need = least_need(runner, problem)
    if not need.is_met:
        reason = need.refusal
    else:
        try:
            return _plan_and_solve(runner, problem)
        except LeaveOneOutError as error:
            reason = str(error)
    runner.journal.explain(f'cv="auto" does without leave-one-out. {reason}')
    return _plan_and_solve(runner, replace(problem, request=problem.fallback))


def _plan_and_solve(runner: Runner, problem: Problem) -> Solution:
    data = problem.data
    with blaming_levels(data.features):
        require_room(runner, problem.request, *data.X.shape)
        solver = choose_solver(runner, problem)
    solution = _solve_and_finish(solver, problem.request, data.features)
    return replace(solution, means=means_of(data.X))


def _solve_and_finish(solver: Solver, request: Request, features: Schema) -> Solution:
    with naming_unestimable(features, request.factors):
        solution = _solve_accurately(solver, request.solver)
    return constrained(with_fixed_effects(solution), request)


def _solve_accurately(solver: Solver, name: str) -> Solution:
    """Start again with a more accurate solver whenever rounding may have spoiled too much."""
    while True:
        solver = solver.prepared()
        review = Review(solver)
        try:
            solution = _solve(solver, review)
        except Restart as restart:
            solver = restart.solver
        else:
            report_doubts(solution, review, name)
            return solution


def _solve(solver: Solver, review: Review) -> Solution:
    if isinstance(solver, IterativeSolver):
        return solver.run()
    if isinstance(solver, NystromSolver):  # it is a primal fit to features of X
        return solver.run(partial(_solve_accurately, name="nystrom"))
    assert isinstance(solver, DirectSolver)
    parts = solver.read()
    solutions = solver.solve_at_once(parts, review)
    if solutions is None:
        solutions = solver.solve(parts, _choose(solver, parts, review), review)
    return solver.joined([part.subset for part in parts], solutions)


def _choose(solver: DirectSolver, parts: Sequence[Part], review: Review) -> list[Chosen]:
    """The candidate and the alpha of each part's targets."""
    request = solver.request
    if request.bands is not None and request.bands.candidates is None:
        chosen = optimised_bands(solver, parts)
        if chosen is not None:
            return chosen

    best = BestCandidate(request)
    for batch in spans(len(request.candidates), solver.batch_size):
        trials = Trials(solver, parts, request.candidates[batch])
        if request.keeps_path:
            for part, own in zip(parts, trials.fits(0), strict=True):
                part.check_early(own, review)
        if request.search.criterion is None:
            return at_given_alphas(parts, request.candidates[0], trials.fits(0))
        for choices, fits in trials.choices():
            best.add(choices, fits)
        del trials
    return best.chosen()
