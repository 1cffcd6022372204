"""What the user is told of a fit: how it was made, and what may be wrong with it."""

import logging
from dataclasses import replace

import numpy as np

from dridge.core.errors import warn
from dridge.design.classes import ClassTargets
from dridge.design.data import Data
from dridge.design.unknown import leaves_out_lags
from dridge.engine import Executor
from dridge.fit.classes import with_classes
from dridge.fit.fixed_effects import absorbed_note
from dridge.results.path import has_lost_digits
from dridge.results.solution import Solution
from dridge.selection.choice import count_on_edges, edge_note
from dridge.selection.removed_rows import warn_if_rows_leak
from dridge.solvers.base import Review
from dridge.solvers.problem import FitConfig
from dridge.spectral.accuracy import NO_DIGITS, describe

logger = logging.getLogger("dridge")


def report_errors(solution: Solution, review: Review, name: str) -> None:
    """Warn of a rounding error that no solver could mend.

    Where the `name` of the solver was left to "auto", a result with no right digit is refused.
    """
    error_estimate = review.worst
    if error_estimate is None:
        return
    remedy = review.remedy or review.solver.remedy or "More regularisation makes it more stable."
    problem = (
        f"The result may be {describe(error_estimate.error)}: {error_estimate.cause}. " + remedy
    )
    is_doubtful = name == "auto" and error_estimate.error >= NO_DIGITS
    if is_doubtful and any(map(_has_lost_digits, solution.each_part)):
        raise ValueError(problem)
    warn(problem)


def _has_lost_digits(solution: Solution) -> bool:
    if solution.ridge_path is None or solution.positive or solution.eliminated:
        return False
    return has_lost_digits(solution.decomposition("A fit"), solution.alpha.min())


def with_account(
    solution: Solution, data: Data, executor: Executor, coding: ClassTargets | None
) -> Solution:
    """The solution, with its passes and with what opening and preparing the inputs found."""
    plan = executor.run_log.plan
    if solution.solver == "cg":
        plan = plan.condensed()
    return replace(
        with_classes(solution, coding),
        plan=data.whole_plan(plan),
        notes=data.notes,
        has_lags=has_lags(data),
    )


def has_lags(data: Data) -> bool:
    """Whether the rows that have unknown lags are left out."""
    return "sample_weight" in data.sources and leaves_out_lags(data.sources["sample_weight"])


def with_remarks(solution: Solution, config: FitConfig) -> Solution:
    """Say what the user should know of a choice that has been settled on."""
    solution = _with_gamma_note(solution, config)
    warn_of_flaws(solution)
    selection = solution.selection
    if selection is not None and selection.on_edge:
        logger.warning(edge_note(solution.grid, solution.alpha, selection.per_target))
    return solution


def with_note(solution: Solution, note: str) -> Solution:
    """The note is logged now, and kept for the report."""
    logger.warning(note)
    return replace(solution, notes=(*solution.notes, note))


def warn_of_flaws(solution: Solution) -> None:
    note = absorbed_note(solution)
    if note:
        warn(note, UserWarning)
    if solution.selection is not None and solution.selection.criterion == "loo":
        spectra = [part.spectrum for part in solution.each_part]
        leaking = [each for each in spectra if each is not None and each.removed]
        if leaking:
            warn_if_rows_leak(leaking[0])


def _with_gamma_note(solution: Solution, config: FitConfig) -> Solution:
    if config.kernel is None or solution.kernel is None:
        return solution
    gammas = np.array([kernel.gamma for kernel in config.kernel.candidates])
    if not any(count_on_edges(gammas, np.array([solution.kernel.expansion.kernel.gamma]))):
        return solution
    note = (
        f"The best gamma is on the edge of the given gammas ({gammas.min():.3g} to "
        f"{gammas.max():.3g}), so a better one may lie beyond. Widen them."
    )
    return with_note(solution, note)
