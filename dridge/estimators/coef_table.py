"""The table of coefficients with their standard errors, tests and intervals."""

import numbers
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import stdtr, stdtrit

from dridge.core.arrays import Indices
from dridge.design.clusters import with_clusters
from dridge.design.data import Data
from dridge.fit.sandwich import Errors, sandwich_errors
from dridge.results.solution import Solution
from dridge.results.uncertainty import coef_errors, listed_errors, uncertainty_of

if TYPE_CHECKING:
    import pandas as pd

#: The time of robust errors grows with the rows times the coefficients that are listed.
_MOST_ROBUST = 10_000
#: As a share of the posterior error.
_ROUNDING = 1e-8


def check_level(level: float) -> None:
    if not (isinstance(level, numbers.Real) and 0 < level < 1):
        raise ValueError(f"level must be a number between 0 and 1, such as 0.95; got {level!r}.")


def coef_table(
    solution: Solution, data: Data | None, cluster_roles: list[str], level: float, levels: bool
) -> "pd.DataFrame":
    """Its errors are the sandwich's if there is `data`, and else the posterior's."""
    from dridge.sources.frames.pandas_frame import long_frame  # late, since pandas is optional

    p = solution.features.width
    eliminated = solution.each_part[0].eliminated
    columns = np.arange(p) if levels or eliminated is None else eliminated.listed(p)
    if data is not None and len(columns) > _MOST_ROBUST:
        raise ValueError(
            f"Robust and clustered errors are found for at most {_MOST_ROBUST:,} coefficients, and "
            f"the table has {len(columns):,}. "
            + ("Leave out levels=True." if levels else "Leave out robust and cluster.")
        )
    errors = _plain_errors(solution, columns, is_listed=not levels)
    if data is not None:
        clusters = None
        if cluster_roles:
            data, clusters = with_clusters(data, cluster_roles)
        robust = sandwich_errors(data, solution, columns, clusters)
        # What the fit does not settle, or holds at 0, stays so.
        is_estimated = np.isfinite(errors.std) & (errors.std > 0)
        std = np.where(is_estimated, robust.std, errors.std)
        # The scores of a penalised column that the others absorb are rounding alone.
        errors = Errors(np.where(std < _ROUNDING * errors.std, np.inf, std), robust.df)

    coef = np.asarray(solution.coef[:, columns])
    std = errors.std
    df = errors.df[:, None]
    if solution.dispersion is not None and not cluster_roles:
        df = np.full_like(df, np.inf)
    with np.errstate(divide="ignore", invalid="ignore"):
        t = coef / std
        reach = stdtrit(df, (1 + level) / 2) * std
    names = solution.features.column_names()
    frame = long_frame(coef, [names[j] for j in columns], solution.targets.column_names("y"))
    others = {
        "std": std,
        "t": t,
        "p": 2 * stdtr(df, -abs(t)),
        "low": coef - reach,
        "high": coef + reach,
    }
    return frame.assign(**{name: values.ravel() for name, values in others.items()})


def _plain_errors(solution: Solution, columns: Indices, *, is_listed: bool) -> Errors:
    eliminated = solution.each_part[0].eliminated
    if is_listed and eliminated is not None and eliminated.errors is not None:  # its sums are gone
        std = solution.of_parts(listed_errors, axis=0)[:, :-1]
        df = solution.of_parts(lambda part: part.figures().df)
        return Errors(std, solution.sample_counts - solution.penalty.fit_intercept - df)
    std = coef_errors(solution, columns, "posterior", "coef_table")
    df = solution.of_plain_fits(lambda plain: uncertainty_of(plain, "coef_table").residual_df())
    return Errors(std, df)
