"""What the user is told of a search along the path: what is unsettled, and what is estimated."""

import numpy as np

from dridge.core.arrays import Mask, Vector
from dridge.core.errors import advice, warn
from dridge.linalg.probes import standard_error
from dridge.solvers.base import report_unconverged
from dridge.solvers.krylov.search import PathSearch


def report_doubts(found: PathSearch) -> None:
    """Warn or refuse if the search may have missed the best alpha."""
    config = found.config
    converged = found.curves().converged
    if not found.is_enclosed(margin=1.0):
        problem = _unsettled(found, converged, config.standardize)
        is_wide = len(found.systems.origin) > found.systems.n_samples[0] / 2
        if config.search.is_auto and is_wide and _seems_perfect(found, converged):
            raise ValueError(problem)
        report_unconverged(problem, config.solver)
    elif found.risk_of_choice() > 1:
        warn(
            "The criterion is so flat that the error of its estimate may have decided alpha. "
            + advice("Folds, as in {cv}, have no such error.", cv=5)
        )


def _seems_perfect(found: PathSearch, converged: Mask) -> bool:
    """Whether the search by a formula ended where RSS is lost in rounding."""
    failed = int(np.argmax(found.grid.candidates & ~converged))
    return bool(found.residuals.cancelled[failed]) and not found.has_folds


def _unsettled(found: PathSearch, converged: Mask, standardize: bool) -> str:
    alphas, chosen, _ = found.grid
    failed = int(np.argmax(chosen & ~converged))
    start = (
        "The best alpha is beside alphas that did not converge, so a better one may lie among those"
        if (chosen & converged).any()
        else "No alpha converged"
    )
    if _seems_perfect(found, converged):
        return (
            f"{start}: from {alphas[failed]:.3g} down the fit is so nearly perfect that RSS is "
            "lost in rounding. That is also how it looks if a trend or means were removed from "
            "wide X and y, or if rows repeat. A direct solver allows for those. "
            + advice("Folds, as in {cv}, need no RSS.", cv=5)
        )
    units = advice(" If the columns are in mixed units, {standardize} helps.", standardize=True)
    return (
        f"{start}. They begin at {alphas[failed]:.3g}. Raise max_iter, or give larger alphas."
        + ("" if standardize else units)
    )


def estimated(found: PathSearch, alpha: Vector) -> str:
    """A sentence on the probes, and on the standard errors that they leave at `alpha`."""
    at = int(abs(found.grid.alphas - np.median(alpha)).argmin())
    count = found.batches[-1].stop
    total = found.probes.total
    if count == total:
        return f"The traces are exact, since all {total:,} probes were used."
    curves = found.curves()
    criterion = curves.criterion
    df, noise = (standard_error(each[at], total) for each in (found.traces.samples, curves.noise))
    if criterion == "folds":
        return (
            f"The folds' errors are exact to tol. df is estimated from {count:,} random probes, "
            f"with a standard error of {df:.2g} at the best alpha."
        )
    error = f"{noise * found.n_contrasts / 2:.2g}" if criterion == "reml" else f"{100 * noise:.2g}%"
    name = "REML" if criterion == "reml" else "GCV"
    return (
        f"{name} and df are estimated from {count:,} random probes. At the best alpha their "
        f"standard errors are {error} and {df:.2g}."
    )
