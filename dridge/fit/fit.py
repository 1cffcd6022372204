"""A whole fit, from the data to its solution.

A direct fit is four loops, and in the ordinary one each has a single turn:

- over the parts: targets that have the same rows. Each step below takes them all, as a list;
- over the candidates: penalties that differ in more than alpha (`try_candidates`);
- over the splits of cross-validation (`held_out_sets`);
- over the tiles of targets (`TargetTiles.sweep`).

The primal and the dual solver give those loops their factorizations. The iterative solver has none,
and finds its own curves and coefficients.
"""

from dataclasses import replace
from functools import partial

from dridge.columns.schema import Schema
from dridge.design.data import Data
from dridge.design.imputed import means_of
from dridge.design.levels import blaming_levels
from dridge.engine import Executor
from dridge.fit.auto_criterion import for_summary
from dridge.fit.best import best_candidates, optimised_bands
from dridge.fit.planning import choose_solver, least_memory, summary_solver
from dridge.fit.positive import kept_positive, require_memory_for_positive
from dridge.fit.preparing import prepare
from dridge.fit.remarks import report_errors, with_account, with_remarks
from dridge.fit.remote import solve_somewhere
from dridge.fit.trials import try_candidates
from dridge.results.solution import Solution
from dridge.selection.removed_rows import LeaveOneOutError
from dridge.selection.unestimable import naming_unestimable
from dridge.solvers.base import IterativeSolver, Restart, Review, Solver
from dridge.solvers.direct import DirectSolver
from dridge.solvers.kernel.nystrom import NystromSolver
from dridge.solvers.problem import FitConfig, Problem
from dridge.summaries.statistics import Statistics


def fit(data: Data, config: FitConfig) -> Solution:
    """Find what only reading can tell of the problem, then plan and solve it."""
    with Executor.start(data.sources.values(), settings=config.settings) as executor:
        solution = fit_on(executor, data, config)
    return with_remarks(solution, config)


def fit_on(executor: Executor, data: Data, config: FitConfig) -> Solution:
    """A `fit` with no remarks, for a call that makes many."""
    problem, classes = prepare(executor, data, config)
    solution = solve_somewhere(executor, problem, fit_with_fallback)
    return with_account(solution, data, executor, classes)


def fit_statistics(
    statistics: Statistics, config: FitConfig, validation: Statistics | None = None
) -> Solution:
    """A `fit` from a summary of the rows. A `validation` summary is the one test set."""
    return with_remarks(solve_statistics(statistics, config, validation), config)


def solve_statistics(
    statistics: Statistics, config: FitConfig, validation: Statistics | None = None
) -> Solution:
    executor = Executor.start(here=True)
    config = for_summary(config, statistics, has_validation=validation is not None)
    if validation is not None:
        _check_validation(statistics, validation, config)
    solver = summary_solver(executor, statistics, config, validation)
    with blaming_levels(statistics.features):
        solver.memory.require()
    require_memory_for_positive(executor, config, statistics.n_samples, statistics.n_features)
    return _fit_with_constraints(solver, config, statistics.features)


def _fit_once(solver: Solver, review: Review) -> Solution:
    """Read, choose and solve. The functions at the end of this file lead here from `fit`."""
    if isinstance(solver, IterativeSolver):
        return solver.run()
    if isinstance(solver, NystromSolver):  # it is a primal fit to features of X
        return solver.run(partial(_fit_with_restarts, name="nystrom"))
    assert isinstance(solver, DirectSolver)
    parts = solver.read()
    solutions = solver.solve_by_cholesky(parts, review)
    if solutions is None:
        chosen = optimised_bands(solver, parts) if solver.config.optimises_bands else None
        if chosen is None:
            chosen = best_candidates(solver.config, try_candidates(solver, parts, review))
        solutions = solver.solve(parts, chosen, review)
    return solver.joined(parts, solutions)


def fit_with_fallback(executor: Executor, problem: Problem) -> Solution:
    """Under cv="auto", another criterion takes over if leave-one-out cannot be had."""
    if problem.fallback is None:
        return plan_and_fit(executor, problem)
    memory = least_memory(executor, problem)
    if not memory.fits:
        reason = memory.refusal
    else:
        try:
            return plan_and_fit(executor, problem)
        except LeaveOneOutError as error:
            reason = str(error)
    executor.run_log.explain(f'cv="auto" does without leave-one-out. {reason}')
    return plan_and_fit(executor, replace(problem, config=problem.fallback))


def plan_and_fit(executor: Executor, problem: Problem) -> Solution:
    data = problem.data
    with blaming_levels(data.features):
        require_memory_for_positive(executor, problem.config, *data.X.shape)
        solver = choose_solver(executor, problem)
    solution = _fit_with_constraints(solver, problem.config, data.features)
    return replace(solution, means=means_of(data.X))


def _fit_with_constraints(solver: Solver, config: FitConfig, features: Schema) -> Solution:
    with naming_unestimable(features, config.factors):
        solution = _fit_with_restarts(solver, config.solver)
    return kept_positive(solution, config)


def _fit_with_restarts(solver: Solver, name: str) -> Solution:
    """Start again with a more accurate solver whenever rounding may have spoiled too much."""
    while True:
        solver = solver.prepared()
        review = Review(solver)
        try:
            solution = _fit_once(solver, review)
        except Restart as restart:
            solver = restart.solver
        else:
            report_errors(solution, review, name)
            return solution


def _check_validation(statistics: Statistics, validation: Statistics, config: FitConfig) -> None:
    statistics.check_validation(validation)
    scoring = config.search.scoring
    if not config.search.is_smooth:
        raise ValueError(
            "validation keeps no rows, which store_cv_results and this scoring need. Use "
            'scoring="neg_mean_squared_error", "r2" or "correlation".'
        )
    if scoring is not None and not scoring.is_defined(validation.n_samples):
        raise ValueError(f'scoring="{scoring.name}" needs two rows, but validation has one.')
