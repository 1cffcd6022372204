"""The table of coefficients with their standard errors, tests and intervals."""

import numbers
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import stdtr, stdtrit

from dridge.design.clusters import with_clusters
from dridge.design.data import Data
from dridge.fit.sandwich import sandwich_errors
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
    if eliminated is not None and eliminated.errors is not None and not levels:  # its sums are gone
        std = solution.of_parts(listed_errors, axis=0)[:, :-1]
        df = solution.of_parts(lambda part: part.figures().df)
        df = solution.sample_counts - solution.penalty.fit_intercept - df
    else:
        std = coef_errors(solution, columns, "posterior", "coef_table")
        df = solution.of_plain_fits(lambda plain: uncertainty_of(plain, "coef_table").residual_df())
    if data is not None:
        clusters = None
        if cluster_roles:
            data, clusters = with_clusters(data, cluster_roles)
        robust, df = sandwich_errors(data, solution, columns, clusters)
        # What the fit does not settle, or holds at 0, stays so.
        robust = np.where(np.isfinite(std) & (std > 0), robust, std)
        # The scores of a penalised column that the others absorb are rounding alone.
        std = np.where(robust < _ROUNDING * std, np.inf, robust)
    is_normal = solution.dispersion is not None and not cluster_roles
    t_df = np.inf if is_normal else df[:, None]

    coef = np.asarray(solution.coef[:, columns])
    with np.errstate(divide="ignore", invalid="ignore"):
        t = coef / std
        reach = stdtrit(t_df, (1 + level) / 2) * std
    names = solution.features.column_names()
    frame = long_frame(coef, [names[j] for j in columns], solution.targets.column_names("y"))
    return frame.assign(
        std=std.ravel(),
        t=t.ravel(),
        p=2 * stdtr(t_df, -abs(t)).ravel(),
        low=(coef - reach).ravel(),
        high=(coef + reach).ravel(),
    )
