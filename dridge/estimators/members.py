"""What `Grouped`, `cross_predict` and `rolling` share: one estimator fitted many times."""

from __future__ import annotations

import dataclasses
import numbers

import numpy as np

from dridge.core.arrays import Array, Indices
from dridge.core.by_target import in_memory
from dridge.core.errors import printable
from dridge.core.on_demand import da
from dridge.design.data import Data
from dridge.design.imputed import Imputed
from dridge.estimators.base import Estimator
from dridge.estimators.ridge import Ridge, RidgeCV
from dridge.results.members import Fits
from dridge.scans.members import MemberPrediction, predict_members
from dridge.selection.splitting import Splitting, criterion_of
from dridge.solvers.problem import FitConfig
from dridge.sources import Source


def require_ridge(estimator: object, owner: str) -> None:
    if not isinstance(estimator, Ridge | RidgeCV):
        raise ValueError(
            f"{owner} takes a dridge.Ridge or a dridge.RidgeCV; got {printable(repr(estimator))}."
        )


def config_of_members(estimator: Estimator, data: Data, owner: str) -> FitConfig:
    """That of each fit. Its folds are made within that fit's own rows."""
    cv = getattr(estimator, "cv", "gcv")
    groups = data.sources.get("groups")
    has_folds = criterion_of(cv, has_groups=groups is not None) == "folds"
    config = estimator._config(data.labelled("X"), data.labelled("y"))
    if not has_folds or config.search.criterion is None:
        return config
    if not (isinstance(cv, numbers.Integral) or hasattr(cv, "split")):
        raise ValueError(
            f"The estimator's cv lists rows, and each fit of {owner} has other rows. Give it a "
            "number of folds or a splitter."
        )
    return dataclasses.replace(config, splitting=Splitting(cv, None, None, groups))


def predictions_of(
    fits: Fits, data: Data, codes: Source, member_of: Indices | None = None
) -> Array | da.Array:
    """Each row's by the member that its code stands for. By default a code is that member."""
    fits = in_memory(fits)
    function = MemberPrediction(
        fits.coef,
        fits.intercept,
        fits.means,
        fits.unestimated,
        np.arange(len(fits.coef)) if member_of is None else member_of,
        fills=isinstance(data.X, Imputed),
    )
    return predict_members(data, codes, function)
