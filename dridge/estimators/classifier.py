"""Classification by ridge regression on classes coded as ±1."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from dridge.columns.schema import Schema
from dridge.core.arrays import Input, Location
from dridge.design.data import Data
from dridge.estimators import parameters
from dridge.estimators.base import LinearModel, only_init, per_row
from dridge.estimators.incremental import Streamed
from dridge.estimators.new_levels import blank_unestimated, refuse_unestimated
from dridge.estimators.parameters import CrossValidation, PenaltyFactor, Scorer, Seed, Standardize
from dridge.estimators.ridge import Spectral, with_alpha
from dridge.fit.calibration import fit_calibrated
from dridge.fit.classes import ClassWeight
from dridge.results.path import checked_alphas
from dridge.results.solution import Classes, Solution
from dridge.scans.classify import accuracy, classify, probabilities
from dridge.selection.search import Search
from dridge.solvers.problem import MAX_ITER, TOL, FitConfig


class Classifier(ClassifierMixin, LinearModel):
    """A linear model with a score for each class, or one score for two classes."""

    _labels = ("y",)
    class_weight: ClassWeight | str | None

    def _with_classes(self, config: FitConfig, targets: Schema) -> FitConfig:
        weighting = self.class_weight
        is_balanced = isinstance(weighting, str) and weighting == "balanced"
        if not (weighting is None or is_balanced or isinstance(weighting, Mapping)):
            raise ValueError(f'class_weight must be None, "balanced" or a dict; got {weighting!r}.')
        if weighting is not None and targets.width > 1:
            raise ValueError("class_weight needs one label for each row. Use sample_weight.")
        parameters.warn_of_column_vector(targets)
        return replace(config, labels=True, class_weight=weighting)

    @property
    def _classes(self) -> Classes:
        assert self._solution.classes is not None
        return self._solution.classes

    def _attributes(self, solution: Solution) -> dict[str, object]:
        assert solution.classes is not None
        return {**super()._attributes(solution), "classes_": solution.classes.labels}

    def decision_function(self, X: Input) -> Any:
        """The score of each class for each row, lazily for zarr, paths and Dask input.

        With two classes there is one score, which is positive for `classes_[1]`.
        """
        data = self._open_like_training(X)
        return per_row(self._linear_predictions(data), data, self._scores)

    @property
    def _of_each_class(self) -> Schema:
        names = tuple(str(label) for label in self._classes.labels)
        return Schema(len(names), 2, names)

    @property
    def _scores(self) -> Schema:
        return Schema(1, 1) if self._solution.targets.width == 1 else self._of_each_class

    @property
    def _of_y(self) -> Schema:
        return self._solution.targets if self._classes.multilabel else Schema(1, 1)

    def _probabilities(self, X: Input, temperature: float) -> Any:
        """The scores over the `temperature` are logits."""
        data = self._open_like_training(X)
        coef, intercept = (each / temperature for each in self._copied_coefficients())
        found = probabilities(data, coef, intercept, self._classes.multilabel)
        found = blank_unestimated(found, data, self._solution)
        return per_row(found, data, self._of_each_class)

    def predict(self, X: Input) -> Any:
        """The label of each row, lazily for zarr, paths and Dask input.

        Under `missing="drop"`, numeric labels come as floats, and a row with NaN gets NaN; other
        labels come as objects, and it gets None.
        """
        data = self._open_like_training(X)
        classes = self._classes
        refuse_unestimated(data, self._solution, "no class")
        labels = classify(data, *self._copied_coefficients(), classes.labels, classes.multilabel)
        return per_row(labels, data, self._of_y)

    def score(self, X: Input, y: Input = None, sample_weight: Input = None) -> float:
        """The weighted share of rows that are classified rightly, from one pass over the data."""
        data = self._open_like_training(X, y=y, sample_weight=sample_weight)
        classes = self._classes
        self._of_y.check_matches(data.targets, "y", type(self).__name__)
        refuse_unestimated(data.only("X", "sample_weight"), self._solution, "there is no score")
        return accuracy(data, *self._copied_coefficients(), classes.labels, classes.multilabel)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class _BySquaredError(Spectral, Classifier, Streamed):
    """The classifiers that are ridge regression on ±1, and so can go on from their sums."""

    def partial_fit(
        self, X: Input, y: Input, classes: object = None, sample_weight: Input = None
    ) -> Self:
        """Add rows to those of the last `fit` or `partial_fit`, with the result of one fit to all.

        A new label makes a new class. `classes` lists them all, if some are to be there before
        any row has them. Small batches are copied to a buffer, and take no longer than large ones.
        """
        if isinstance(self.class_weight, str) and self.class_weight == "balanced":
            raise ValueError(
                'partial_fit cannot use class_weight="balanced", since the sizes of the classes '
                "are not known yet. Give a dict, as from sklearn.utils.compute_class_weight."
            )
        return self._add_rows(X, y, sample_weight, classes)

    def with_alpha(self, alpha: ArrayLike) -> "RidgeClassifier":
        """The fitted `RidgeClassifier` at another alpha, or one for each class. No data is read."""
        return with_alpha(self, RidgeClassifier, alpha)


@only_init
@dataclass(eq=False, repr=False)
class RidgeClassifier(_BySquaredError):
    """A linear classifier: `Ridge` on a target for each class, +1 in its rows and −1 elsewhere.

    Two classes need only one target. The labels may be as lazy as X: they are read once to find
    the classes. A tall fit then sums the rows of each class, and takes about the time of XᵀX.

    It takes the parameters of `Ridge`, and has its attributes too, with classes as targets.

    Parameters
    ----------
    class_weight : "balanced" or dict, optional
        Multiplies each row's weight. "balanced" is n / (classes × rows of its class). A dict
        gives the weight of each label, and 1 to those that it leaves out.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels of the rows that count.
    coef_ : ndarray of shape (n_classes, n_features), or (n_features,) for two classes
    """

    alpha: ArrayLike = 1.0
    _: KW_ONLY
    class_weight: ClassWeight | str | None = None
    fit_intercept: bool = True
    standardize: Standardize = False
    penalty_factor: PenaltyFactor = None
    solver: str = "auto"
    missing: str = "raise"
    formula: str | None = None
    store_basis: bool | str = "auto"
    tol: float = TOL
    max_iter: int | None = MAX_ITER
    positive: bool = False
    copy_X: bool = True
    random_state: Seed = None

    def fit(
        self, X: Input, y: Input = None, sample_weight: Input = None, *, out: Location | None = None
    ) -> Self:
        """Fit to X and the labels y, or to a column of 0 and 1 for each of several labels.

        `out` is as for `Ridge.fit`.
        """
        return self._fit(X, y, sample_weight, out=out)

    def _config(self, features: Schema, targets: Schema) -> FitConfig:
        search = Search(checked_alphas(self.alpha, "alpha").reshape(-1))
        return self._with_classes(parameters.given_alpha_config(self, search, features), targets)


@only_init
@dataclass(eq=False, repr=False)
class RidgeClassifierCV(_BySquaredError):
    """`RidgeClassifier` with alpha chosen from the data, by default for the least squared error.

    It takes the parameters of `RidgeCV`, and has its attributes too, with classes as targets.
    `class_weight` and `classes_` are those of `RidgeClassifier`. An int as `cv` is
    `StratifiedKFold`, unless there are groups or several columns of labels.

    Parameters
    ----------
    calibrate : bool
        Whether to give the model `predict_proba`: a softmax of its scores, whose one temperature
        is fitted to those of held-out rows. With folds, that refits some of them.
    """

    alphas: ArrayLike | None = None
    _: KW_ONLY
    cv: CrossValidation = "auto"
    class_weight: ClassWeight | str | None = None
    calibrate: bool = False
    scoring: Scorer = None
    gcv_mode: str | None = None
    store_cv_results: bool = False
    alpha_per_target: bool = False
    fit_intercept: bool = True
    standardize: Standardize = False
    penalty_factor: PenaltyFactor = None
    solver: str = "auto"
    missing: str = "raise"
    formula: str | None = None
    store_basis: bool | str = "auto"
    tol: float = TOL
    max_iter: int | None = MAX_ITER

    def fit(
        self,
        X: Input,
        y: Input = None,
        sample_weight: Input = None,
        *,
        groups: Input = None,
        out: Location | None = None,
    ) -> Self:
        """Fit to X and the labels y, or to a column of 0 and 1 for each of several labels.

        `out` is as for `Ridge.fit`.
        """
        return self._fit(X, y, sample_weight, groups, out)

    def _config(self, features: Schema, targets: Schema) -> FitConfig:
        search = parameters.alpha_search(self)
        return self._with_classes(parameters.linear_config(self, search, features), targets)

    def _fit_rows(self, data: Data, config: FitConfig) -> Solution:
        if parameters.flag("calibrate", self.calibrate):
            return fit_calibrated(data, config)
        return super()._fit_rows(data, config)

    def _may_stream(self) -> bool:
        if self.calibrate:
            raise AttributeError(
                "partial_fit keeps no rows to hold out, which calibrate=True needs. Leave it out, "
                "or call fit on all of the data."
            )
        return True

    partial_fit = available_if(_may_stream)(_BySquaredError.partial_fit)

    @available_if(lambda model: model.calibrate)
    def predict_proba(self, X: Input) -> Any:
        """The probability of each of `classes_` for each row. It is lazy as `predict` is.

        Where y had a column for each label, it is the probability that the row has that label.
        """
        if self._classes.temperature is None:
            raise ValueError("This model was fitted without calibrate=True. Fit it again.")
        return self._probabilities(X, self._classes.temperature)
