"""Predictions for each row by a fit that has not seen it."""

from typing import Any

from dridge.core.arrays import Input
from dridge.core.errors import printable
from dridge.estimators.base import LinearRegressor, per_row
from dridge.estimators.members import config_of_members, predictions_of
from dridge.estimators.parameters import CrossValidation
from dridge.fit.folds import fit_folds
from dridge.selection.splitting import Splitting, criterion_of
from dridge.sources import open_source


def cross_predict(
    estimator: LinearRegressor,
    X: Input,
    y: Input,
    *,
    cv: CrossValidation = 5,
    groups: Input = None,
    sample_weight: Input = None,
) -> Any:
    """Predict each row by the estimator fitted without its fold, in two passes over tall data.

    It gives what scikit-learn's `cross_val_predict` does. A row that no split tests gets NaN. The
    result is lazy and labelled as that of `predict` is.

    Parameters
    ----------
    estimator : Ridge, RidgeCV, BandedRidgeCV or PCR
        It is left as it is. One that chooses alpha does so for each fold, without that fold.
    X, y, sample_weight : any input
    cv : int, splitter or list of splits
        An int is that many contiguous folds, or `GroupKFold` if there are `groups`. No row may be
        tested twice.
    groups : any input, optional
        Labels for `cv`. The estimator's own folds do not get them.
    """
    if not isinstance(estimator, LinearRegressor):
        raise ValueError(
            "cross_predict takes a dridge Ridge, RidgeCV, BandedRidgeCV or PCR; got "
            f"{printable(repr(estimator))}. scikit-learn's cross_val_predict takes any estimator."
        )
    if criterion_of(cv, has_groups=groups is not None) != "folds":
        raise ValueError(
            f"cv must be a number of folds, a splitter or a list of splits; got {cv!r}."
        )
    data = estimator._open(X, y=y, sample_weight=sample_weight, groups=groups, for_each_row=True)
    data = data.with_row_count()
    config = config_of_members(estimator, data.only("X", "y"), "cross_predict")
    fits, folds = fit_folds(data, Splitting(cv, X, y, groups), config)
    return per_row(predictions_of(fits, data, open_source(folds, "folds")), data, data.targets)
