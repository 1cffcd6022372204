"""A fit to the latest rows, again and again along a series."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from dridge.core.arrays import Floats, Indices, Input
from dridge.estimators import parameters
from dridge.estimators.base import per_row
from dridge.estimators.members import config_of_members, predictor_of, require_ridge, shaped
from dridge.estimators.offsets import plus_offset
from dridge.estimators.ridge import Ridge, RidgeCV
from dridge.fit.windows import fit_windows
from dridge.scans.members import predict_members
from dridge.sources import open_source


@dataclass(frozen=True, eq=False)
class RollingFits:
    """The result of `dridge.rolling`."""

    stops: Indices
    coef: Floats
    intercept: Any
    alpha: Any
    predictions: Any


def rolling(
    estimator: Ridge | RidgeCV,
    X: Input,
    y: Input = None,
    *,
    window: int | None = None,
    halflife: float | None = None,
    step: int = 1,
    sample_weight: Input = None,
) -> RollingFits:
    """Fit the rows before each multiple of `step`. For most fits, a long window costs no more.

    Parameters
    ----------
    estimator : Ridge or RidgeCV
        It is left as it is. `RidgeCV` chooses alpha anew for each window.
    X, y, sample_weight : any input
        Their rows are in the order of time.
    window : int, optional
        How many rows each fit takes. The first stop is the first that has so many before it. By
        default each fit takes all the rows before its stop.
    halflife : float, optional
        In rows. A row's weight is multiplied by ½^(age / halflife), where the last has age 0.
    step : int
        The rows from one stop to the next.

    Returns
    -------
    stops : ndarray of shape (n_fits,)
        The row that each fit ends before.
    coef, intercept, alpha : ndarray
        As the estimator's attributes, with a first axis for the fits. NaN where there is no fit.
    predictions
        Each row's by the latest fit that has not seen it, and NaN before the first stop. They are
        lazy and labelled as those of `predict` are.
    """
    require_ridge(estimator, "rolling")
    step = parameters.whole_number("step", step)
    least = step if window is None else parameters.whole_number("window", window)
    if halflife is not None:
        halflife = parameters.real_number("halflife", halflife, positive=True)
    data = estimator._open(X, y=y, sample_weight=sample_weight, for_each_row=True).with_row_count()
    config = config_of_members(estimator, data, "rolling")
    n = data.X.shape[0]
    first_stop = math.ceil(least / step) * step
    if first_stop > n:
        raise ValueError(
            f"X has {n:,} rows, and the first fit would stop at row {first_stop:,}. Give a shorter "
            "window or step."
        )
    stops = np.arange(first_stop, n + 1, step)
    fits = fit_windows(data, stops, window or n, halflife or math.inf, config)

    members = np.arange(-1, len(stops), dtype=np.min_scalar_type(-len(stops) - 1))
    codes = members.repeat(np.diff(stops, prepend=0, append=n))
    values = predict_members(data, open_source(codes, "windows"), predictor_of(fits, data))
    predictions = per_row(plus_offset(values, data), data, data.targets)
    return RollingFits(stops, *shaped(fits, data.targets, estimator), predictions)
