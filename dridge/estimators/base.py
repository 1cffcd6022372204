"""What every fitted model has: its attributes, its predictions and its score."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.metadata_routing import UNUSED, MetadataRequest, get_routing_for_object
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from dridge.columns.schema import Schema
from dridge.core.arrays import Array, Floats, Indices, Input, Labels, Location, Matrix, Vector
from dridge.core.by_target import Lazy
from dridge.core.errors import advice, check_choice, printable, warn
from dridge.core.on_demand import da
from dridge.core.redaction import redacting_errors
from dridge.design.data import Data
from dridge.design.opening import open_data
from dridge.engine.checkpoint import keeping_checkpoints
from dridge.engine.lazy import with_safe_writing
from dridge.estimators.formulas import open_with_formula
from dridge.estimators.lazy import as_stored, formed, is_untouched, shown
from dridge.estimators.new_levels import blank_unestimated, refuse_unestimated, warn_of_penalised
from dridge.estimators.offsets import plus_offset, with_whole_y
from dridge.estimators.pickling import Pickling, refuse_withheld
from dridge.estimators.portable import plain_parameters, portable_solution
from dridge.estimators.shares import shares
from dridge.fit.fit import fit
from dridge.results.saved import SavedModel
from dridge.results.solution import Solution
from dridge.scans.parts import ByParts
from dridge.scans.predict import predict, predictor
from dridge.scans.rowwise import RowFunction
from dridge.scans.score import mean_score, score_targets
from dridge.selection.splitting import Splitting, criterion_of
from dridge.solvers.problem import FitConfig
from dridge.summaries.agreement import METRICS
from dridge.summaries.disclosure import recentred

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr


class Estimator(Pickling):
    """An estimator whose fitted attributes all follow from one record, its `_solution`."""

    __metadata_request__fit: ClassVar = {"out": UNUSED}

    missing: str = "raise"
    _solution: Solution
    formula: str | None = None
    _labels: tuple[str, ...] = ()  #: the roles that hold labels, not numbers
    _has_link: bool = False  #: whether an offset is added to η, and cannot be taken from y

    def _config(self, features: Schema, targets: Schema) -> FitConfig:
        """The parameters, checked, for data with these columns."""
        raise NotImplementedError

    def _fit(
        self,
        X: Input,
        y: Input,
        sample_weight: Input,
        groups: Input = None,
        out: Location | None = None,
        offset: Input = None,
    ) -> Self:
        """What every estimator's `fit` does. Most differ only in their `_config`."""
        cv = getattr(self, "cv", "gcv")
        has_folds = criterion_of(cv, has_groups=groups is not None) == "folds"
        data = self._open(X, y=y, sample_weight=sample_weight, groups=groups, offset=offset)
        config = self._config(data.labelled("X"), data.labelled("y"))
        if has_folds and config.search.criterion is not None:
            config = dataclasses.replace(config, splitting=Splitting(cv, X, y, groups))
        return self._solve(partial(self._fit_rows, data), config, out)

    def _fit_rows(self, data: Data, config: FitConfig) -> Solution:
        return fit(data, config)

    def _solve(
        self, solve: Callable[[FitConfig], Any], config: FitConfig, out: Location | None
    ) -> Self:
        self._adopt(solve(config) if out is None else self._solve_into(out, solve, config))
        return self

    @redacting_errors
    def _solve_into(
        self, out: Location, solve: Callable[[FitConfig], Any], config: FitConfig
    ) -> Solution:
        """The solution as a lazy load of the file gives it."""
        # Imported late, since they import zarr.
        from dridge.storage import files
        from dridge.storage.places import place_of

        place = place_of(out)
        kind = type(self).__name__
        if kind not in files.CLASSES or not type(self).__module__.startswith("dridge."):
            raise ValueError(
                f"out= takes no subclass of dridge's estimators; got {printable(kind)}."
            )
        place.check_free_for_fit()
        parameters = plain_parameters(self)
        with keeping_checkpoints(), place.scratch() as scratch:
            solution = solve(dataclasses.replace(config, scratch=scratch))
            solution = portable_solution(self, solution)
            files.write(place, kind, "model", SavedModel(parameters, solution, {}), scratch)
        del solution
        return files.read(place, lambda _, saved: as_stored(saved.solution), lazy=True)

    def _attributes(self, solution: Solution) -> dict[str, object]:
        """The fitted attributes, by name."""
        has_own_rows = self.missing in ("per_target", "mean") and not self._labels
        counts = solution.sample_counts
        is_even = solution.targets.ndim == 1 or (not has_own_rows and np.ptp(counts) == 0)
        return {
            **column_attributes(solution.features),
            **_search_attributes(solution),
            "n_samples_": solution.n_samples if is_even else counts,
            "n_dropped_": solution.n_dropped,
            "solver_": solution.solver,
            "plan_": solution.plan,
        }

    def _has_alpha_per_target(self, solution: Solution) -> bool:
        choice = solution.bands or solution.selection
        return choice is not None and choice.per_target

    def _adopt(self, solution: Solution) -> None:
        """Become the model of `solution`, whatever was fitted before."""
        solution = recentred(solution)  # as in a file, whose model is to give the same bits
        attributes = {
            name: shown(value)
            for name, value in self._attributes(solution).items()
            if name != "coef_" or getattr(value, "stored", True)  # factored, until it is asked for
        }
        self._forget()
        self.__dict__.update(attributes, _solution=solution)

    def __getattr__(self, name: str) -> Any:
        # Not a property, or a notebook would form it to list it.
        coef = getattr(vars(self).get("_solution"), "coef", None)
        if name == "coef_" and isinstance(coef, Lazy):
            self.coef_ = formed(coef)
            self._solution = dataclasses.replace(self._solution, coef=self.coef_)
        refuse_withheld(self, name)
        return object.__getattribute__(self, name)

    def _forget(self) -> None:
        for name in [n for n in vars(self) if n.endswith("_") or n in ("_solution", "_pending")]:
            delattr(self, name)

    def _open(self, X: Input, like: Schema | None = None, **others: Any) -> Data:
        """The `others` are the inputs beside X, and the options of `open_data`."""
        others.update(missing=self.missing, owner=type(self).__name__, labels=self._labels)
        if (self.formula if like is None else like.formula) is not None:
            return open_with_formula(self, X, like, **others)
        return open_data(X, like=like, **others)

    def _open_like_training(self, X: Input, **others: Any) -> Data:
        """Open new data, which must have the columns that the model was fitted to."""
        check_is_fitted(self)
        features = self._solution.features
        owner = type(self).__name__
        if self.missing == "mean" and self._solution.means is None:
            raise ValueError(
                f"This {owner} has no means to fill in, since it was not fitted with "
                + advice("{missing}. Fit it again, or use ", missing="mean")
                + advice("{missing}.", missing="drop")
            )
        x_mean = self._solution.training_means
        data = self._open(X, like=features, means=self._solution.means, x_mean=x_mean, **others)
        warn_of_penalised(data, self._solution, owner)
        name = features.lost_names(data.features)
        if name:
            order = "of feature_names_in_" if name == "X" else "that they had then"
            warn(
                f"{name} has no column names, but {owner} was fitted with them. Its columns are "
                f"taken to be in the order {order}.",
                UserWarning,
            )
        if "y" in others and not self._labels:
            self._solution.targets.check_matches(data.targets, "y", owner)
        return data

    def _of_plain_fits(
        self, make: Callable[[Solution, Indices | slice], RowFunction]
    ) -> RowFunction:
        """`make` is given a solution that has one decomposition, and which targets it has."""
        solution = self._solution
        if not solution.parts and solution.bands is None:
            return make(solution, slice(None))
        functions = [make(plain, targets) for plain, targets in solution.plain_fits]
        columns = [targets for _, targets in solution.plain_fits]
        return ByParts(functions, columns, len(solution.alpha))

    def get_metadata_routing(self) -> MetadataRequest:
        """What each method asks for. Unless told otherwise, `fit` wants groups if `cv` does."""
        routing = super().get_metadata_routing()
        if routing.fit.requests.get("groups", False) is None:
            wanted = get_routing_for_object(getattr(self, "cv", None)).split.requests.get("groups")
            routing.fit.add_request(param="groups", alias=wanted or False)
        return routing

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing != "raise"
        tags.input_tags.sparse = True
        return tags


def column_attributes(features: Schema) -> dict[str, object]:
    if features.formula is not None:
        names = tuple(features.formula.columns)
        features = Schema(len(names), names=names)
    attributes: dict[str, object] = {"n_features_in_": features.n_inputs}
    if features.input_names is not None:
        attributes["feature_names_in_"] = np.array(features.input_names, object)
    return attributes


def _search_attributes(solution: Solution) -> dict[str, object]:
    """Those of a model that chose its alpha."""
    selection = solution.selection
    if selection is None:
        return {}
    targets = solution.targets
    folds = selection.fold_errors
    alpha = solution.alpha
    error = selection.least_errors
    own = {}
    if folds is not None and selection.criterion == "loo":
        own["cv_results_"] = like_y(np.swapaxes(shown(folds), 1, 2), targets, axis=1)
    elif folds is not None:
        own["fold_errors_"] = like_y(folds, targets)
    return {
        **own,
        "alpha_": like_y(alpha, targets) if selection.per_target else float(alpha[0]),
        "criterion_": criterion_attribute(selection.criteria, selection.per_target, targets),
        "best_score_": like_y(-error, targets) if selection.per_target else -float(error[0]),
        "cv_errors_": like_y(selection.errors, targets),
        "path_": solution.whole_path,
    }


def criterion_attribute(criteria: Labels, per_target: bool, targets: Schema) -> Labels | str:
    """`criterion_`: one name, or one for each target if `alpha_` has one for each."""
    return criteria if per_target and targets.ndim == 2 else str(criteria[0])


def like_y(values: Floats | Indices | Lazy, targets: Schema, axis: int = -1) -> object:
    """`values` without its target `axis` if y was a vector."""
    return shown(values).squeeze(axis)[()] if targets.ndim == 1 else values


def per_row(values: Array | da.Array, data: Data, targets: Schema) -> object:
    """Values of shape (rows, t) as `predict` returns them: a vector for one target, and like X."""
    return with_safe_writing(data.wrap(values[:, 0] if targets.width == 1 else values, targets))


class LinearModel(Estimator):
    coef_: Any
    intercept_: Any

    def _attributes(self, solution: Solution) -> dict[str, object]:
        has_intercept = solution.penalty.fit_intercept
        coef = solution.coef
        return {
            **super()._attributes(solution),
            "coef_": shown(coef)[0] if len(coef) == 1 else coef,
            "intercept_": like_y(solution.intercept, solution.targets) if has_intercept else 0.0,
        }

    @property
    def coef_names_(self) -> np.ndarray:
        """The name of each coefficient, such as `distance`, `carrier=AA` or `embedding[3]`."""
        check_is_fitted(self)
        return np.array(self._solution.features.column_names(), object)

    def to_frame(self) -> pd.DataFrame:
        """The coefficients as the column `coef` of a pandas frame, whose index is `coef_names_`.

        With several targets or classes, each has a run of rows, named in the column `target`.
        """
        from dridge.sources.frames.pandas_frame import long_frame

        names = self.coef_names_
        coef = self._copied_coefficients()[0]
        targets = self._solution.targets
        labels = getattr(self, "classes_", None) if targets.names is None else None
        return long_frame(coef, names, targets.column_names("y") if labels is None else labels)

    def to_xarray(self) -> xr.Dataset:
        """An xarray `Dataset` of `coef`, `intercept`, and `alpha` and `df` if the model has them.

        They lie over the dimensions and coordinates that X and y had, or else over `feature` and
        `target`. A dimension or coordinate of y that X has too gets the prefix `target_`.
        The alphas of bands lie over `band` too.
        """
        from dridge.sources.xarray.datasets import model_dataset

        check_is_fitted(self)
        coef, intercept = self._copied_coefficients()
        solution = self._solution
        values = {"intercept": intercept.copy(), "df": getattr(self, "df_", None)}
        values["alpha"] = getattr(
            self, "alpha_", solution.alpha if hasattr(self, "alpha") else None
        )
        classes = getattr(self, "classes_", None)
        bands = getattr(self, "band_names_", None)
        return model_dataset(coef, values, solution.features, solution.targets, classes, bands)

    @available_if(lambda model: model.formula is not None or hasattr(model, "bands"))
    def predict_bands(self, X: Input) -> dict[Hashable, Any]:
        """Each term's share of the predictions by its name, or without a formula each band's.

        With `intercept_` they sum to `predict(X)`, or for a GLM to its link. Columns that are in no
        band have the key "unpenalised". They are lazy where predictions are.
        """
        data = self._open_like_training(X)
        found = shares(data, self._solution, self._copied_coefficients()[0])
        return {name: per_row(each, data, self._solution.targets) for name, each in found.items()}

    def _coefficients(self) -> tuple[Matrix | Lazy, Vector]:
        """`coef_` and `intercept_` with a target axis, as they stand now. The first may be lazy."""
        coef = self._solution.coef
        if not is_untouched(vars(self).get("coef_"), coef):
            coef = np.atleast_2d(np.asarray(self.coef_))
        return coef, np.broadcast_to(np.array(self.intercept_, np.float64), len(coef))

    def _copied_coefficients(self, targets: slice = slice(None)) -> tuple[Matrix, Vector]:
        """`_coefficients` for some targets, in memory."""
        coef, intercept = self._coefficients()
        return np.array(coef[targets], np.float64), intercept[targets]

    def _linear_predictions(self, data: Data) -> Array | da.Array:
        """Shape (rows, t). If they are lazy, no later edit of `coef_` changes them."""
        coef, intercept = self._coefficients()
        if not isinstance(coef, Lazy):
            coef = np.array(coef, np.float64)
        return blank_unestimated(predict(data, coef, intercept), data, self._solution)


class Regressor(RegressorMixin, Estimator):
    def _predictor(self, data: Data, targets: slice) -> tuple[Data, RowFunction]:
        """Inputs, and the function of their rows that predicts these targets."""
        raise NotImplementedError

    def _n_terms(self) -> int:
        """The coefficients of each target."""
        return self._solution.features.width

    def score(self, X: Input, y: Input = None, sample_weight: Input = None) -> float:
        """The weighted R², averaged over the targets, from one pass over the data."""
        return mean_score(np.atleast_1d(self.score_targets(X, y, sample_weight)))

    def score_targets(
        self, X: Input, y: Input = None, sample_weight: Input = None, *, metric: str = "r2"
    ) -> Any:
        """A weighted score for each target, from one pass over the data.

        Parameters
        ----------
        metric : {"r2", "correlation", "mse"}
            R², the correlation of y with its prediction, or the mean squared error.

        Returns
        -------
        ndarray of shape (n_targets,), or a float if the model was fitted to a vector
            If y has named dimensions, it is a `DataArray` over those, with y's coordinates. It is
            NaN for a target with too few rows, and for the correlation with a constant.
        """
        check_choice("metric", metric, METRICS)
        data = self._open_like_training(X, y=y, sample_weight=sample_weight)
        refuse_unestimated(data, self._solution, "there is no score")
        values = score_targets(with_whole_y(data), self._predictor, metric, self._n_terms())
        if data.targets.dims and data.sources["y"].row_labels is not None:
            from dridge.sources.xarray.labels import over_columns

            return over_columns(values, data.targets, metric)
        return like_y(values, self._solution.targets)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class LinearRegressor(Regressor, LinearModel):
    def predict(self, X: Input) -> Any:
        """Predict for each row of X: lazily for zarr, paths and Dask input, and else at once."""
        data = self._open_like_training(X)
        values = plus_offset(self._linear_predictions(data), data)
        return per_row(values, data, self._solution.targets)

    def _predictor(self, data: Data, targets: slice) -> tuple[Data, RowFunction]:
        return predictor(data, *self._copied_coefficients(targets))
