"""Logistic regression with a ridge penalty."""

from collections.abc import Collection, Hashable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

from numpy.typing import ArrayLike
from scipy.sparse import sparray, spmatrix
from sklearn.utils import Tags

from dridge.columns.schema import Schema
from dridge.core.arrays import Input, Location
from dridge.core.families import FAMILIES, Family
from dridge.design.classes import ClassTargets, as_shares, coded
from dridge.design.data import Data
from dridge.estimators import parameters
from dridge.estimators.base import only_init, per_row
from dridge.estimators.classifier import Classifier
from dridge.estimators.glm import MAX_STEPS, Generalised
from dridge.estimators.parameters import CrossValidation, PenaltyFactor, Seed, Standardize
from dridge.fit.classes import ClassWeight
from dridge.solvers.problem import TOL, FitConfig


class _Logistic(Classifier, Generalised):
    def _family(self) -> Family:
        return FAMILIES["binomial"]

    def decision_function(self, X: Input, *, return_std: bool = False) -> Any:
        """The logit of `classes_[1]`, or of each label, lazily for zarr, paths and Dask input.

        With `return_std`, also returns its posterior standard deviation.
        """
        if not return_std:
            return super().decision_function(X)
        data = self._open_like_training(X)
        return tuple(per_row(each, data, self._scores) for each in self._linear_with_stds(data))

    def predict_proba(self, X: Input) -> Any:
        """The probability of each of `classes_` for each row. It is lazy as `predict` is.

        Where y had a column for each label, it is the probability that the row has that label.
        """
        return self._probabilities(X, 1.0)

    def _as_fitted(self, data: Data) -> Data:
        assert self._solution.glm is not None
        classes = self._classes
        coding = ClassTargets(classes.labels, classes.multilabel, self._solution.glm.class_weights)
        data = coded(data, coding)
        return data.with_sources(y=as_shares(data.sources["y"]))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


@only_init
@dataclass(eq=False, repr=False)
class LogisticRidge(_Logistic):
    """Logistic regression for two classes, or for a column of 0 and 1 for each of several labels.

    It minimises the weighted deviance + α Σ fⱼ (sⱼ bⱼ)², so α is scikit-learn's 1 / C. It takes the
    parameters of `GLMRidge` but for `family`, and has its attributes too. `class_weight` and
    `classes_` are those of `RidgeClassifier`.
    """

    alpha: ArrayLike = 1.0
    _: KW_ONLY
    class_weight: ClassWeight | str | None = None
    fit_intercept: bool = True
    standardize: Standardize = False
    penalty_factor: PenaltyFactor = None
    penalty_matrix: ArrayLike | sparray | spmatrix | None = None
    solver: str = "auto"
    missing: str = "raise"
    formula: str | None = None
    store_basis: bool | str = "auto"
    tol: float = TOL
    max_iter: int | None = MAX_STEPS
    positive: bool = False
    copy_X: bool = True
    random_state: Seed = None

    def fit(
        self, X: Input, y: Input = None, sample_weight: Input = None, *, out: Location | None = None
    ) -> Self:
        """Fit to X and the labels y. `out` is as for `Ridge.fit`."""
        return self._fit(X, y, sample_weight, out=out)

    def _config(self, features: Schema, targets: Schema) -> FitConfig:
        search = parameters.given_alpha(self, targets, "LogisticRidgeCV")
        return self._with_classes(parameters.given_alpha_config(self, search, features), targets)


@only_init
@dataclass(eq=False, repr=False)
class LogisticRidgeCV(_Logistic):
    """`LogisticRidge` with alpha chosen from the data.

    It takes the parameters of `GLMRidgeCV` but for `family`, and has its attributes too. An int as
    `cv` is `StratifiedKFold`, unless there are groups or several columns of labels.
    """

    alphas: ArrayLike | None = None
    _: KW_ONLY
    cv: CrossValidation = "reml"
    bands: bool | Collection[Hashable] | None = None
    class_weight: ClassWeight | str | None = None
    fit_intercept: bool = True
    standardize: Standardize = False
    penalty_factor: PenaltyFactor = None
    penalty_matrix: ArrayLike | sparray | spmatrix | None = None
    solver: str = "auto"
    missing: str = "raise"
    formula: str | None = None
    store_basis: bool | str = "auto"
    tol: float = TOL
    max_iter: int | None = MAX_STEPS

    def fit(
        self,
        X: Input,
        y: Input = None,
        sample_weight: Input = None,
        *,
        groups: Input = None,
        out: Location | None = None,
    ) -> Self:
        """Fit to X and the labels y, and choose alpha. Folds keep each of the `groups` whole."""
        return self._fit(X, y, sample_weight, groups, out)

    def _config(self, features: Schema, targets: Schema) -> FitConfig:
        return self._with_classes(self._choosing_config(features, targets), targets)
