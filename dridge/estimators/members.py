"""What `Grouped`, `cross_predict` and `rolling` share: one estimator fitted many times."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from dridge.columns.schema import Schema
from dridge.core.arrays import Indices
from dridge.core.by_target import in_memory
from dridge.core.errors import printable
from dridge.design.data import Data
from dridge.estimators.base import Estimator, like_y
from dridge.estimators.lazy import shown
from dridge.estimators.ridge import Ridge, RidgeCV
from dridge.results.members import Fits
from dridge.scans.members import MemberPrediction
from dridge.solvers.problem import FitConfig


def require_ridge(estimator: object, owner: str) -> None:
    if not isinstance(estimator, Ridge | RidgeCV):
        raise ValueError(
            f"{owner} takes a dridge.Ridge or a dridge.RidgeCV; got {printable(repr(estimator))}."
        )


def config_of_members(estimator: Estimator, data: Data, owner: str) -> FitConfig:
    """The config of each of the fits. Its folds are made within that fit's own rows."""
    config = estimator._config_with_folds(data, None, None, data.sources.get("groups"))
    cv = None if config.splitting is None else config.splitting.cv
    if isinstance(cv, Iterable) and not hasattr(cv, "split"):
        raise ValueError(
            f"The estimator's cv lists rows, and each fit of {owner} has other rows. Give it a "
            "number of folds or a splitter."
        )
    return config


def predictor_of(fits: Fits, data: Data, member_of: Indices | None = None) -> MemberPrediction:
    """For rows whose codes stand for these members. By default a code is its member."""
    fits = in_memory(fits)
    member_of = np.arange(len(fits.coef)) if member_of is None else member_of
    return MemberPrediction(
        fits.coef, fits.intercept, fits.means, fits.unestimated, member_of, fills=data.fills
    )


def shaped(fits: Fits, targets: Schema, estimator: Estimator) -> tuple[Any, Any, Any]:
    """`coef_`, `intercept_` and `alpha_`, with a first axis for the members."""
    alpha = np.asarray(fits.alpha)
    is_chosen_for_each = getattr(estimator, "alpha_per_target", False)
    has_alphas = is_chosen_for_each or np.size(getattr(estimator, "alpha", 0)) > 1
    return (
        shown(fits.coef)[:, 0] if targets.width == 1 else fits.coef,
        like_y(np.asarray(fits.intercept), targets),
        like_y(alpha, targets) if has_alphas else np.fmin.reduce(alpha, axis=1),
    )
