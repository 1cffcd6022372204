"""A ridge model for each group of rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from sklearn.base import RegressorMixin, clone

from dridge.columns.schema import block_name
from dridge.core.arrays import Indices, Input, Location, is_instance
from dridge.core.errors import check_choice, counted, printable, quoted, warn
from dridge.core.memory import array_bytes
from dridge.design.data import Data
from dridge.design.groups import Groups, LabelledGroups, split_off
from dridge.design.pending_views import PendingSelection, select
from dridge.engine import Executor
from dridge.estimators.base import Estimator, column_attributes, like_y, per_row
from dridge.estimators.members import config_of_members, predictor_of, require_ridge, shaped
from dridge.estimators.new_levels import blank_unestimated, refuse_unestimated
from dridge.estimators.offsets import plus_offset, with_whole_y
from dridge.estimators.ridge import Ridge, RidgeCV
from dridge.fit.groups import fit_groups
from dridge.results.grouped import GroupedSolution
from dridge.results.members import Fits
from dridge.results.solution import Solution
from dridge.scans.group_scores import agreement_by_group, pooled
from dridge.scans.members import MemberPrediction, predict_members
from dridge.scans.score import mean_score
from dridge.sources.opening import as_data_array, is_zarr_like
from dridge.sources.tables.table import has_columns
from dridge.summaries.agreement import METRICS, scores
from dridge.summaries.stacked import StatisticsStack

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

#: A brick of a grid may take this share of the budget.
_BRICK_SHARE = 1 / 12


class _NewRows(NamedTuple):
    data: Data
    groups: Any
    fitted: Indices  #: the fitted group of each of those, or −1
    predictor: MemberPrediction
    bare: Solution  #: with what all the groups' solutions share


class Grouped(RegressorMixin, Estimator):
    """A model for each group of rows, as a loop of fits would give, mostly from one reading.

    Rows may come in any order. A group that cannot be fitted gets NaN, with one warning for all.
    `model[key]` is a group's own fitted estimator. With several names, a key is a tuple.

    Parameters
    ----------
    estimator : Ridge or RidgeCV
        Its folds are made within each group.
    by : str or list of str
        Columns of a table, blocks of a dict, or dimensions of a `DataArray`. They are no features.

    Attributes
    ----------
    groups_ : ndarray of shape (n_groups,)
        The sorted keys. With several names it has a field for each.
    coef_ : ndarray of shape (n_groups, n_features) or (n_groups, n_targets, n_features)
    intercept_ : ndarray of shape (n_groups,) or (n_groups, n_targets)
    alpha_ : ndarray of shape (n_groups,), or (n_groups, n_targets) with an alpha for each target
    n_samples_ : ndarray of shape (n_groups,), or (n_groups, n_targets) if targets have own gaps
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        The columns that `by` names come last.
    plan_
    """

    _solution: GroupedSolution  # type: ignore[assignment]
    __iter__ = None  # or Python would take it for a sequence, and ask for a group 0

    def __init__(self, estimator: Ridge | RidgeCV, by: str | Sequence[str]) -> None:
        self.estimator = estimator
        self.by = by

    @property
    def missing(self) -> str:
        return self.estimator.missing

    @missing.setter
    def missing(self, value: str) -> None:
        self.estimator.missing = value

    @property
    def cv(self) -> object:
        return getattr(self.estimator, "cv", None)

    @property
    def store_basis(self) -> bool | str:
        return self.estimator.store_basis

    def fit(
        self,
        X: Input,
        y: Input = None,
        sample_weight: Input = None,
        *,
        groups: Input = None,
        out: Location | None = None,
    ) -> Self:
        """Fit each group. `groups` and `out` are as for `RidgeCV.fit`."""
        require_ridge(self.estimator, "Grouped")
        by = [self.by] if isinstance(self.by, str) else self.by
        is_list = isinstance(by, list | tuple) and all(isinstance(name, str) for name in by)
        if not (is_list and by and len(set(by)) == len(by)):
            raise ValueError(f"by must be a name, or a list of distinct names; got {self.by!r}.")
        others = {"y": y, "sample_weight": sample_weight, "groups": groups}
        data, found = _open(self.estimator._open, X, others, by, None)
        config = config_of_members(self.estimator, data, "Grouped")
        return self._solve(partial(fit_groups, data, found), config, out)

    def _attributes(self, solution: Any) -> dict[str, object]:
        targets = solution.targets
        coef, intercept, alpha = shaped(solution.fits, targets, self.estimator)
        counts = np.asarray(solution.fits.n_samples).astype(np.intp)
        has_own_rows = self.missing in ("per_target", "mean")
        keys = solution.keys
        return {
            **column_attributes(solution.features, keys.names if keys.cells is None else ()),
            "groups_": keys.values,
            "coef_": coef,
            "intercept_": intercept,
            "alpha_": alpha,
            "n_samples_": like_y(counts, targets) if has_own_rows else counts[:, 0],
            "plan_": solution.plan,
        }

    @property
    def coef_names_(self) -> np.ndarray:
        """The name of each coefficient of a group."""
        return np.array(self._solution.features.column_names(), object)

    def __getitem__(self, key: Any) -> Ridge | RidgeCV:
        keys = self._solution.keys
        parts: Any = key if isinstance(key, tuple | np.void) else (key,)
        if len(parts) != len(keys.names):
            raise KeyError(f"A key has a value for each of {quoted(keys.names)}; got {key!r}.")
        (group,) = keys.find([np.array([part]) for part in parts])
        if group < 0:
            raise KeyError(f"There is no group {printable(repr(key))}. groups_ lists the keys.")
        if not np.any(self.n_samples_[group]):
            raise ValueError(f"The group {keys.named(group)} could not be fitted. Pick another.")
        solution = self._solution.member(group)
        coef = np.array(self.coef_[group], np.float64).reshape(len(solution.alpha), -1)
        intercept = np.array(self.intercept_[group], np.float64).reshape(-1)
        return clone(self.estimator)._adopt(replace(solution, coef=coef, intercept=intercept))

    def _fits(self) -> Fits:
        """With `coef_` and `intercept_` as they stand now, in memory."""
        fits = self._solution.fits
        shape = fits.coef.shape
        work = f"Reading the coefficients of {shape[0]:,} groups"
        Executor.start(here=True).estimate(work, array_bytes(coef=shape)).require()
        coef = np.array(self.coef_, np.float64).reshape(shape)
        intercept = np.array(self.intercept_, np.float64).reshape(shape[:2])
        return replace(fits, coef=coef, intercept=intercept)

    def _open_new(self, X: Input, **others: Input) -> _NewRows:
        fits = self._fits()
        solution = self._solution
        keys = solution.keys
        bare = clone(self.estimator)._adopt(solution.member(0, is_bare=True))
        data, groups = _open(bare._open_like_training, X, others, keys.names, solution.sample_dim)
        keys.check_cells(groups.keys)
        fitted = keys.find(groups.keys.columns)
        unseen = np.flatnonzero(fitted < 0)
        if len(unseen):
            warn(
                f"X has {counted(len(unseen), 'group')} that Grouped was not fitted with, such as "
                f"{groups.keys.named(unseen[0])}. Their rows are predicted as NaN.",
                UserWarning,
            )
        return _NewRows(data, groups, fitted, predictor_of(fits, data, fitted), bare._solution)

    def predict(self, X: Input) -> Any:
        """Predict each row by its group's model. It is lazy and labelled as `Ridge.predict` is."""
        data, groups, _, predictor, bare = self._open_new(X)
        values = blank_unestimated(predict_members(data, groups.codes, predictor), data, bare)
        if isinstance(groups, LabelledGroups):
            return per_row(plus_offset(values, data), data, bare.targets)
        return groups.on_grid(values, bare.targets)

    def _agreement(
        self, X: Input, y: Input, sample_weight: Input, metric: str
    ) -> tuple[StatisticsStack, Groups, Indices]:
        data, groups, fitted, predictor, bare = self._open_new(X, y=y, sample_weight=sample_weight)
        refuse_unestimated(data, bare, "there is no score")
        return agreement_by_group(with_whole_y(data), predictor, groups, metric), groups, fitted

    def score(self, X: Input, y: Input = None, sample_weight: Input = None) -> float:
        """The weighted R² of all the rows that have a prediction, averaged over the targets."""
        stack, _, _ = self._agreement(X, y, sample_weight, "r2")
        return mean_score(scores(pooled(stack, self._solution.targets.width), "r2"))

    def score_targets(
        self, X: Input, y: Input = None, sample_weight: Input = None, *, metric: str = "r2"
    ) -> Any:
        """The score of each group on its own rows: "r2", "correlation" or "mse".

        Returns
        -------
        ndarray like `intercept_`, or a `DataArray` over the grid of X if `by` names dimensions
            It is NaN for a group that has no fit, or too few of these rows.
        """
        check_choice("metric", metric, METRICS)
        stack, groups, fitted = self._agreement(X, y, sample_weight, metric)
        targets = self._solution.targets
        values = scores(stack, metric).reshape(-1, targets.width)
        if groups.keys.cells is not None:
            from dridge.sources.xarray.datasets import by_group
            from dridge.sources.xarray.labels import over_columns

            columns, order = by_group(groups.keys, targets)
            return over_columns(values[order], columns, metric)
        of_fitted = np.full((len(self.groups_), targets.width), np.nan)
        of_fitted[fitted[fitted >= 0]] = values[fitted >= 0]
        return like_y(of_fitted, targets)

    def to_frame(self) -> pd.DataFrame:
        """As `Ridge.to_frame`, with a run of rows for each group, and a column for each of `by`."""
        from dridge.sources.frames.pandas_frame import long_frame

        coef = self._fits().coef
        keys = self._solution.keys
        targets = self._solution.targets.column_names("y")
        columns = zip(keys.names, keys.columns, strict=True)
        return long_frame(coef, self.coef_names_, targets, columns)

    def to_xarray(self) -> xr.Dataset:
        """A `Dataset` of `coef`, `intercept`, `alpha` and `n_samples`, over the groups too."""
        from dridge.sources.xarray.datasets import by_group, model_dataset

        fits = self._fits()
        solution = self._solution
        columns, order = by_group(solution.keys, solution.targets)
        values = {
            "intercept": fits.intercept[order],
            "alpha": np.asarray(fits.alpha)[order],
            "n_samples": np.asarray(fits.n_samples).astype(np.intp)[order],
        }
        return model_dataset(fits.coef[order], values, solution.features, columns, None, None)


def _open(
    open_data: Callable[..., Data],
    X: Any,
    others: dict[str, Input],
    by: Sequence[str],
    sample_dim: str | int | None,
) -> tuple[Data, Groups]:
    """The inputs without what `by` names, and the groups that it makes of their rows."""
    if isinstance(X, PendingSelection) and X.only_names_rows and not has_columns(X.data):
        sample_dim = X.sample_dim
        X = X.data
        others = {
            role: each.data if isinstance(each, PendingSelection) and each.only_names_rows else each
            for role, each in others.items()
        }
    if is_instance(X, "xarray", "DataArray") or is_zarr_like(X):
        most_bytes = int(_BRICK_SHARE * Executor.start().resources.budget)
        inputs = {role: as_data_array(each, role) for role, each in {"X": X, **others}.items()}
        from dridge.sources.xarray.cells import CellGroups

        cells = CellGroups(inputs, by, sample_dim, most_bytes)
        X = select(cells.sources["X"], sample_dim=0)  # so that times among its columns are meant
        return open_data(**{**others, **cells.sources, "X": X}), cells
    X, columns = split_off(X, by)
    labels = {block_name(name): each for name, each in zip(by, columns, strict=True)}
    data = open_data(X, by=labels, **others).with_row_count()
    found = LabelledGroups(
        by, [data.sources[role] for role in labels], drop_missing=data.drop_missing
    )
    return data.only("X", "y", "offset", *others), found
