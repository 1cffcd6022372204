"""Predictions for each row by a fit that has not seen it."""

import numbers
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils import get_tags

from dridge.columns.schema import Schema
from dridge.core.arrays import Array, Input, to_device
from dridge.core.errors import printable
from dridge.core.on_demand import da
from dridge.design.pending_views import select
from dridge.estimators.base import Estimator, LinearRegressor, per_row
from dridge.estimators.grouped import Grouped
from dridge.estimators.members import config_of_members, predictor_of
from dridge.estimators.parameters import CrossValidation
from dridge.fit.folds import RowSplits, fit_folds
from dridge.scans.members import predict_members
from dridge.selection.splitting import Splitting, criterion_of
from dridge.sources import open_source


def cross_predict(
    estimator: Estimator,
    X: Input,
    y: Input = None,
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
    estimator : any of dridge's but Grouped
        It is left as it is. One that chooses alpha does so for each fold, without that fold.
    X, y, sample_weight : any input
    cv : int, splitter or list of splits
        An int is that many contiguous folds, or `GroupKFold` if there are `groups`. No row may be
        tested twice. Training rows are taken in the order that they have in X.
    groups : any input, optional
        Labels for `cv`. The estimator's own folds do not get them.
    """
    if (
        not isinstance(estimator, Estimator)
        or isinstance(estimator, Grouped)
        or get_tags(estimator).input_tags.pairwise
    ):
        raise ValueError(
            "cross_predict takes a dridge estimator other than Grouped, and no precomputed kernel; "
            f"got {printable(repr(estimator))}. Use scikit-learn's cross_val_predict."
        )
    if criterion_of(cv, has_groups=groups is not None) != "folds":
        raise ValueError(
            f"cv must be a number of folds, a splitter or a list of splits; got {cv!r}."
        )
    data = estimator._open(X, y=y, sample_weight=sample_weight, groups=groups, for_each_row=True)
    data = data.with_row_count()
    config = config_of_members(estimator, data.only("X", "y"), "cross_predict")
    splits = RowSplits.find(data, Splitting(cv, X, y, groups), config)
    # The terms of a formula must learn nothing from the rows that they are tested on.
    if isinstance(estimator, LinearRegressor) and estimator.formula is None:
        fits = fit_folds(data, splits, config)
        values = predict_members(
            data, open_source(splits.tested_by, "folds"), predictor_of(fits, data)
        )
    elif data.match is None:
        values = _by_refits(estimator, X, y, sample_weight, splits)
    else:
        raise ValueError(
            f"cross_predict takes rows by position for a {type(estimator).__name__}, but they were "
            "matched to the genotypes by id. Put them in one order with dridge.select first."
        )
    is_one_label = config.labels and data.targets.width == 1
    return per_row(values, data, Schema(1, 1) if is_one_label else data.targets)


def _by_refits(
    estimator: Estimator, X: Input, y: Input, weights: Input, splits: RowSplits
) -> Array:
    """Shape (rows, t). Where rows are untested, labels that are text become objects."""
    tested_by = splits.tested_by
    has_own_weights = not (weights is None or isinstance(weights, numbers.Real))
    pieces = []
    for split, rows, _ in splits.training_rows(np.isin(range(splits.folds.n_splits), tested_by)):
        own = select(weights, rows=rows) if has_own_weights else weights
        targets = None if y is None else select(y, rows=rows)
        model = clone(estimator).fit(select(X, rows=rows), targets, own)
        values = model.predict(select(X, rows=np.flatnonzero(tested_by == split)))
        values = values.data if hasattr(values, "dims") else values
        pieces.append(values.reshape(len(values), -1))
    is_untested = tested_by < 0
    if is_untested.any():
        blank = np.nan if pieces[0].dtype.kind in "biuf" else None
        shape = is_untested.sum(), pieces[0].shape[1]
        blanks = to_device(np.full(shape, blank), pieces[0])
        pieces.insert(0, da.from_array(blanks, -1) if hasattr(pieces[0], "dask") else blanks)
    return np.concatenate(pieces)[np.argsort(np.argsort(tested_by, kind="stable"))]
