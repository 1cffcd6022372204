"""scikit-learn's scorers, applied to held-out predictions that have been made already."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.metadata_routing import get_routing_for_object

from dridge.core.arrays import Floats, Labels, Matrix, Vector
from dridge.core.errors import quoted, warn
from dridge.core.on_demand import OnDemand
from dridge.selection.scoring import NAMES, Scoring

metrics = OnDemand("sklearn.metrics")


class _Predicted(RegressorMixin, BaseEstimator):
    """Stands in for a fitted model. Its X is its predictions."""

    def predict(self, X: Floats) -> Floats:
        return X


class _Classified(ClassifierMixin, BaseEstimator):
    """Stands in for a fitted classifier. Its X is the classes' scores."""

    def __init__(self, classes: Labels, multilabel: bool) -> None:
        self.classes = self.classes_ = classes
        self.multilabel = multilabel

    def decision_function(self, X: Floats) -> Floats:
        return X

    def predict(self, X: Floats) -> Labels:
        if self.multilabel:
            return (X > 0).astype(int)
        return self.classes_[(X > 0).astype(int) if X.ndim == 1 else X.argmax(axis=1)]


@dataclass(frozen=True)
class _Scorer:
    function: Callable[..., float]
    apart: bool  #: whether each target is scored by itself
    takes_weights: bool

    def __call__(self, scoring: Scoring, y: Matrix, predicted: Matrix, weights: Vector) -> Vector:
        t = y.shape[1]
        given = weights if scoring.is_weighted and self.takes_weights else None
        if self.apart or t == 1:
            pairs = zip(y.T, predicted.T, strict=True)
            return np.array([self._score(scoring, *pair, given) for pair in pairs])
        return np.full(t, self._score(scoring, y, predicted, given))

    def _score(
        self, scoring: Scoring, y: Labels, predicted: Floats, weights: Vector | None
    ) -> float:
        model: _Predicted | _Classified = _Predicted()
        if scoring.classes is not None:
            model = _Classified(scoring.classes, scoring.multilabel)
            y = model.predict(y)
        if weights is not None:
            try:
                return float(self.function(model, predicted, y, sample_weight=weights))
            except TypeError as error:
                if "sample_weight" not in str(error):
                    raise
            warn("scoring takes no sample_weight, so its scores are not weighted.", UserWarning)
        return float(self.function(model, predicted, y))


def scoring_of(
    given: str | Callable[..., float] | None, *, stores: bool, per_target: bool, labels: bool
) -> Scoring | None:
    """The `scoring` parameter, checked."""
    if given is None:
        return Scoring(None, stores=True) if stores else None
    is_named = isinstance(given, str) and (given in NAMES or given in metrics.get_scorer_names())
    if not (callable(given) or is_named):
        raise ValueError(
            f"scoring must be None, {quoted(NAMES)}, another name in "
            f"sklearn.metrics.get_scorer_names(), or a scorer; got {given!r}."
        )
    if given == "accuracy" and not labels:
        raise ValueError('scoring="accuracy" is for classes. Use RidgeClassifierCV.')
    if labels and per_target and given not in NAMES[:3]:
        raise ValueError(
            "This scoring judges the classes together, so they cannot each have an alpha. Use "
            "alpha_per_target=False."
        )
    if isinstance(given, str) and given in NAMES:
        return Scoring(given, stores=stores)
    function = metrics.get_scorer(given)
    takes_weights = True
    if get_config()["enable_metadata_routing"]:
        requests = get_routing_for_object(function).score.requests
        takes_weights = requests.get("sample_weight") is not False
    name = given if isinstance(given, str) else "score"
    return Scoring(name, _Scorer(function, per_target, takes_weights), stores)
