"""What every fitted model has: its attributes, its predictions and its score."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.metadata_routing import UNUSED, MetadataRequest, get_routing_for_object
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from dridge.columns.schema import Schema
from dridge.core.arrays import Array, Floats, Indices, Input, Labels, Location, Matrix, Vector
from dridge.core.by_target import Lazy
from dridge.core.errors import advice, check_choice, each_warning_once, warn
from dridge.core.on_demand import da
from dridge.core.redaction import redacting_errors
from dridge.design.data import Data
from dridge.design.opening import open_data
from dridge.engine.checkpoint import keeping_checkpoints
from dridge.engine.lazy import with_safe_writing
from dridge.estimators.formulas import open_with_formula
from dridge.estimators.lazy import formed, is_untouched, shown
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


T = TypeVar("T")

#: The attributes that are Dask arrays in a lazy model, even if they were small enough to be read.
_STORED = ("coef_", "dual_coef_", "cv_errors_", "cv_results_", "fold_errors_")


def only_init(cls: type[T]) -> type[T]:
    """Keep the `__init__` that `dataclass` has written, and make the class an ordinary one again.

    Dask takes a dataclass to be nothing but its fields. It would give two fits with the same
    parameters one token, and rebuild a model without its fit.
    """
    delattr(cls, "__dataclass_fields__")
    return cls


class Estimator(Pickling):
    """An estimator whose fitted attributes all follow from one record, its `_solution`."""

    __metadata_request__fit: ClassVar = {"out": UNUSED}

    missing: str = "raise"
    formula: str | None = None
    _solution: Solution  #: asking for it before a fit raises `NotFittedError`
    _labels: tuple[str, ...] = ()  #: the roles that hold labels, not numbers
    _has_link: bool = False  #: whether an offset is added to η, and cannot be taken from y

    def _config(self, features: Schema, targets: Schema) -> FitConfig:
        """The parameters, checked, for data with these columns."""
        raise NotImplementedError

    def _config_with_folds(self, data: Data, X: Input, y: Input, groups: Input) -> FitConfig:
        """A splitter is given X, y and the groups as they are here."""
        cv = getattr(self, "cv", "gcv")
        has_folds = criterion_of(cv, has_groups=groups is not None) == "folds"
        config = self._config(data.labelled("X"), data.labelled("y"))
        if has_folds and config.search.criterion is not None:  # else `cv` is a subclass's own
            return replace(config, splitting=Splitting(cv, X, y, groups))
        return config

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
        data = self._open(X, y=y, sample_weight=sample_weight, groups=groups, offset=offset)
        config = self._config_with_folds(data, X, y, groups)
        return self._solve(partial(self._fit_rows, data), config, out)

    def _fit_rows(self, data: Data, config: FitConfig) -> Solution:
        return fit(data, config)

    def _solve(
        self, solve: Callable[[FitConfig], Any], config: FitConfig, out: Location | None
    ) -> Self:
        """Become the model of `solve(config)`, by way of the file `out` if there is one."""
        if out is None:
            return self._adopt(solve(config))
        return self._adopt(self._solve_into(out, solve, config), lazy=True)

    @redacting_errors
    def _solve_into(
        self, out: Location, solve: Callable[[FitConfig], Any], config: FitConfig
    ) -> Solution:
        """The solution as a lazy load of the file gives it."""
        # Imported late, since they import zarr.
        from dridge.estimators.saving import kind_of
        from dridge.storage import files
        from dridge.storage.places import place_of

        place = place_of(out)
        kind = kind_of(self, "out=")
        place.check_free_for_fit()
        parameters = plain_parameters(self)
        with keeping_checkpoints(), place.scratch() as scratch:
            solution = solve(replace(config, scratch=scratch))
            solution = portable_solution(self, solution)
            files.write(place, kind, "model", SavedModel(parameters, solution, {}), scratch)
        del solution
        return files.read(place, lambda _, saved: saved.solution, lazy=True)

    def _attributes(self, solution: Solution) -> dict[str, object]:
        """The fitted attributes, by name."""
        has_own_rows = self.missing in ("per_target", "mean") and not self._labels
        counts = solution.sample_counts
        is_even = solution.targets.ndim == 1 or (not has_own_rows and np.ptp(counts) == 0)
        attributes = {
            **column_attributes(solution.features),
            **_search_attributes(solution),
            "n_samples_": solution.n_samples if is_even else counts,
            "n_dropped_": solution.n_dropped,
            "solver_": solution.solver,
            "plan_": solution.plan,
        }
        if hasattr(self, "max_iter"):
            attributes["n_iter_"] = solution.n_iter
        return attributes

    def _has_alpha_per_target(self, solution: Solution) -> bool:
        """Whether each target has its own alpha, or its own rows."""
        if solution.parts:
            return True
        choice = solution.bands or solution.selection
        if choice is not None:
            return choice.per_target
        # The parameter may have been set to something else since the fit.
        return bool(np.size(getattr(self, "alpha", 0)) > 1 or np.ptp(solution.alpha) > 0)

    def _adopt(self, solution: Solution, *, lazy: bool = False) -> Self:
        """Become the model of `solution`, whatever was fitted before."""
        solution = recentred(solution)  # as in a file, whose model is to give the same bits
        attributes = self._attributes(solution)
        self._forget()
        self._solution = solution
        state = self.__dict__  # a subclass may have a property of the same name
        for name, value in attributes.items():
            if lazy and name in _STORED:
                state[name] = da.asarray(shown(value))
            elif name != "coef_" or getattr(value, "stored", True):  # else factored until asked for
                state[name] = shown(value)
        return self

    def __getattr__(self, name: str) -> Any:
        if name == "_solution":
            check_is_fitted(self)
        # Not a property, or a notebook would form it to list it.
        if name == "coef_" and isinstance(self._solution.coef, Lazy):
            self.coef_ = formed(self._solution.coef)
            self._solution = replace(self._solution, coef=self.coef_)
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
        solution = self._solution
        owner = type(self).__name__
        if self.missing == "mean" and solution.means is None:
            raise ValueError(
                f"This {owner} has no means to fill in, since it was not fitted with "
                + advice("{missing}. Fit it again, or use ", missing="mean")
                + advice("{missing}.", missing="drop")
            )
        data = self._open(
            X, solution.features, means=solution.means, x_mean=solution.training_means, **others
        )
        warn_of_penalised(data, solution, owner)
        name = solution.features.lost_names(data.features)
        if name:
            warn(
                f"{name} has no column names, but {owner} was fitted with them. Its columns are "
                "taken to be in the order that they had then.",
                UserWarning,
            )
        if "y" in others and not self._labels:
            solution.targets.check_matches(data.targets, "y", owner)
        return data

    def _of_plain_fits(
        self, make: Callable[[Solution, Indices | slice], RowFunction]
    ) -> RowFunction:
        """`make` is given a solution that has one decomposition, and which targets it has."""
        solution = self._solution
        if not solution.parts and solution.bands is None:
            return make(solution, slice(None))
        with each_warning_once():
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


def column_attributes(features: Schema, keys: tuple[str, ...] = ()) -> dict[str, object]:
    """Those of the columns of X. The `keys` are further columns, by which rows are grouped."""
    if features.formula is not None:
        names = tuple(features.formula.columns)
        features = Schema(len(names), names=names)
    attributes: dict[str, object] = {"n_features_in_": features.n_inputs + len(keys)}
    if features.input_names is not None:
        attributes["feature_names_in_"] = np.array([*features.input_names, *keys], object)
    return attributes


def _search_attributes(solution: Solution) -> dict[str, object]:
    """Those of a model that chose its alpha."""
    selection = solution.selection
    if selection is None:
        return {}
    targets = solution.targets
    like_alpha = partial(each_or_shared, targets, selection.per_target)
    attributes = {
        "alpha_": like_alpha(solution.alpha),
        "criterion_": like_alpha(selection.criteria),
        "best_score_": like_alpha(-selection.least_errors),
        "cv_errors_": like_y(selection.errors, targets),
        "path_": solution.whole_path,
    }
    folds = selection.fold_errors
    if folds is not None and selection.criterion == "loo":
        attributes["cv_results_"] = like_y(np.swapaxes(shown(folds), 1, 2), targets, axis=1)
    elif folds is not None:
        attributes["fold_errors_"] = like_y(folds, targets)
    return attributes


def each_or_shared(targets: Schema, per_target: bool, values: Vector | Labels) -> object:
    """A value for each target if each has its own alpha, and else the one that they share."""
    return values if per_target and targets.ndim == 2 else values[0].item()


def like_y(values: Floats | Indices | Lazy, targets: Schema, axis: int = -1) -> object:
    """`values` without its target `axis` if y was a vector."""
    return shown(values).squeeze(axis)[()] if targets.ndim == 1 else values


def intercept_attribute(intercept: Vector, solution: Solution) -> object:
    return like_y(intercept, solution.targets) if solution.penalty.fit_intercept else 0.0


def per_row(values: Array | da.Array, data: Data, targets: Schema) -> object:
    """Values of shape (rows, t) as `predict` returns them: a vector for one target, and like X."""
    return with_safe_writing(data.wrap(values[:, 0] if targets.width == 1 else values, targets))


class LinearModel(Estimator):
    """It predicts from `coef_` and `intercept_` as they stand, so a user may assign them."""

    coef_: Any
    intercept_: Any

    def _attributes(self, solution: Solution) -> dict[str, object]:
        coef = solution.coef
        return {
            **super()._attributes(solution),
            "coef_": shown(coef)[0] if len(coef) == 1 else coef,
            "intercept_": intercept_attribute(solution.intercept, solution),
        }

    @property
    def coef_names_(self) -> np.ndarray:
        """The name of each coefficient, such as `distance`, `carrier=AA` or `embedding[3]`."""
        return np.array(self._solution.features.column_names(), object)

    def to_frame(self) -> pd.DataFrame:
        """The coefficients as the column `coef` of a pandas frame, whose index is `coef_names_`.

        With several targets or classes, each has a run of rows, named in the column `target`.
        """
        from dridge.sources.frames.pandas_frame import long_frame

        coef = self._copied_coefficients()[0]
        targets = self._solution.targets
        labels = getattr(self, "classes_", None) if targets.names is None else None
        names = targets.column_names("y") if labels is None else labels
        return long_frame(coef, self.coef_names_, names)

    def to_xarray(self) -> xr.Dataset:
        """An xarray `Dataset` of `coef`, `intercept`, and `alpha` and `df` if the model has them.

        They lie over the dimensions and coordinates that X and y had, or else over `feature` and
        `target`. A dimension or coordinate of y that X has too gets the prefix `target_`.
        The alphas of bands lie over `band` too.
        """
        from dridge.sources.xarray.datasets import model_dataset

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
        """`_coefficients` for some targets, in memory. No later edit of `coef_` changes them."""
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
