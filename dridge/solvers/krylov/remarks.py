"""What the user is told of a search along the path: what is unsettled, and what is estimated."""

import numpy as np

from dridge.core.arrays import Vector
from dridge.core.errors import advice, warn
from dridge.linalg.probes import standard_error
from dridge.solvers.base import report_unconverged
from dridge.solvers.krylov.search import PathSearch


def warn_if_unsettled(found: PathSearch) -> None:
    """Warn or refuse if the search may have missed the best alpha."""
    if found.is_enclosed(margin=1.0):
        if found.criterion.risk_of_choice() > 1:
            warn(
                "The criterion is so flat that the error of its estimate may have decided alpha. "
                + advice("Folds, as in {cv}, have no such error.", cv=5)
            )
        return

    config = found.config
    converged = found.criterion.curves().converged
    failed = np.argmax(found.grid.candidates & ~converged)
    alpha = found.alphas[failed]
    problem = (
        "The best alpha is beside alphas that did not converge, so a better one may lie among those"
        if (found.grid.candidates & converged).any()
        else "No alpha converged"
    )
    if found.residuals.cancelled[failed] and not found.has_folds:
        problem += (
            f": from {alpha:.3g} down the fit is so nearly perfect that RSS is lost in rounding. "
            "That is also how it looks if a trend or means were removed from wide X and y, or if "
            "rows repeat. A direct solver allows for those. "
        ) + advice("Folds, as in {cv}, need no RSS.", cv=5)
        if config.search.is_auto and found.systems.p > found.criterion.n_samples / 2:
            raise ValueError(problem)
    else:
        problem += f". They begin at {alpha:.3g}. Raise max_iter, or give larger alphas."
        if not config.standardize:
            problem += advice(
                " If the columns are in mixed units, {standardize} helps.", standardize=True
            )
    report_unconverged(problem, config.solver)


def estimated(found: PathSearch, alpha: Vector) -> str:
    """A sentence on the probes, and on the standard errors that they leave at `alpha`."""
    total = found.traces.probes.total
    count = found.traces.count
    if count == total:
        return f"The traces are exact, since all {total:,} probes were used."
    at = abs(found.alphas - np.median(alpha)).argmin()
    df = standard_error(found.traces.samples[at], total)
    if found.has_folds:
        return (
            f"The folds' errors are exact to tol. df is estimated from {count:,} random "
            f"probes, with a standard error of {df:.2g} at the best alpha."
        )
    curves = found.criterion.curves()
    noise = standard_error(curves.noise[at], total)
    name = "GCV"
    error = f"{100 * noise:.2g}%"
    if curves.by_reml.all():
        name = "REML"
        error = f"{noise * found.criterion.n_contrasts / 2:.2g}"
    return (
        f"{name} and df are estimated from {count:,} random probes. At the best alpha "
        f"their standard errors are {error} and {df:.2g}."
    )
