"""The manual's table of what works with what is true: each feature works, or is refused."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.model_selection import KFold

import dridge
from tests.truth import assert_close

PAGE = Path(__file__).parents[1] / "docs" / "estimators.md"

#: The estimators that each column of the table stands for.
COLUMNS = {
    "Ridge": ["Ridge", "RidgeCV"],
    "Banded": ["BandedRidgeCV"],
    "Classifier": ["RidgeClassifier", "RidgeClassifierCV"],
    "GLM": ["GLMRidge", "GLMRidgeCV", "LogisticRidge", "LogisticRidgeCV"],
    "PCR": ["PCR"],
    "Kernel": ["KernelRidge", "KernelRidgeCV"],
}

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(120, 3)), columns=["a", "b", "c"])
#: Every estimator can fit 0 and 1.
y = 1 * (X.to_numpy() @ [2, -1, 1] + 2 * rng.normal(size=120) > 0)
HALVES = [slice(0, 60), slice(60, 120)]


def outputs(model, rows=X):
    return np.asarray(getattr(model, "decision_function", model.predict)(rows))


def assert_same_fit(found, model, tolerance=1e-7):
    assert_close(outputs(found), outputs(clone(model).fit(X, y)), tolerance)


def changed(model, **parameters):
    return clone(model).set_params(**parameters)


def formula(model):
    assert_same_fit(changed(model, formula="y ~ a + b + c").fit(X.assign(y=y)), model)


def smooths(model):
    curve = changed(model, formula="y ~ s(a, k=5) + b").fit(X.assign(y=y))
    assert list(curve.band_names_) == ["s(a, k=5)"]


def standardize(model):
    model = changed(model, standardize=True)
    units = X * [1, 100, 0.01]
    assert_close(outputs(clone(model).fit(units, y), units), outputs(model.fit(X, y)), 1e-6)


def penalty_factor(model):
    stretched = X * [1, 2, 4]
    weighted = changed(model, penalty_factor=[1, 4, 16]).fit(stretched, y)
    assert_close(outputs(weighted, stretched), outputs(model.fit(X, y)), 1e-6)


def penalty_matrix(model):
    tied = changed(model, penalty_matrix=np.diag([1.0, 2, 3])).fit(X, y)
    assert_same_fit(tied, changed(model, penalty_factor=[1, 2, 3]), 1e-5)


def positive(model):
    coef = changed(model, positive=True).fit(X, y).coef_.ravel()
    assert list(np.sign(coef)) == [1, 0, 1]


def iterating(model):
    iterated = changed(model, solver="cg").fit(X, y)
    assert iterated.solver_ == "cg"
    assert_same_fit(iterated, model, 1e-4)


def partial_fit(model):
    streamed = clone(model)
    for rows in HALVES:
        streamed.partial_fit(X[rows], y[rows])
    assert_same_fit(streamed, model)


def fit_summary(model):
    assert_same_fit(clone(model).fit_summary(dridge.summarize(X, y)), model)


def groups_and_windows(model):
    first = clone(model).fit(X[:60], y[:60])
    grouped = dridge.Grouped(model, by="half").fit(X.assign(half=np.arange(120) // 60), y)
    assert_close(grouped[0].predict(X), first.predict(X), 1e-7)
    path = dridge.rolling(model, X, y, window=60, step=60)
    assert_close(path.predictions[60:], first.predict(X[60:]), 1e-7)


def cross_predict(model):
    refits = [clone(model).fit(X.iloc[a], y[a]).predict(X.iloc[b]) for a, b in KFold(3).split(X)]
    assert_close(dridge.cross_predict(model, X, y, cv=KFold(3)), np.concatenate(refits), 1e-7)


def return_std(model):
    model.fit(X, y)
    _, std = getattr(model, "decision_function", model.predict)(X, return_std=True)
    assert (std > 0).all()


def coef_table(model):
    assert_close(model.fit(X, y).coef_table()["std"], model.coef_std().ravel())


def with_alpha(model):
    other = model.fit(X, y).with_alpha(7.0)
    assert_same_fit(other, type(other)(7.0))


FEATURES = {
    "`formula`": formula,
    "`s` and `re` terms": smooths,
    "`standardize`": standardize,
    "`penalty_factor`": penalty_factor,
    "`penalty_matrix`": penalty_matrix,
    "`positive`": positive,
    '`solver="cg"`': iterating,
    "`partial_fit`": partial_fit,
    "`fit_summary`": fit_summary,
    "`Grouped`, `rolling`": groups_and_windows,
    "`cross_predict`": cross_predict,
    "`return_std`": return_std,
    "`coef_std`, `coef_table`": coef_table,
    "`with_alpha`": with_alpha,
}


def cases():
    table = PAGE.read_text("utf-8").partition("| Feature |")[2].partition("\n\n")[0]
    header, _, *lines = [line.strip("| ").split(" | ") for line in table.splitlines()]
    for feature, *cells in lines:
        for column, cell in zip(header, cells, strict=True):
            for name in COLUMNS[column]:
                is_cv = name.endswith("CV")
                works = {"yes": True, "no": False, "CV": is_cv, "plain": not is_cv}[cell]
                yield pytest.param(feature, name, works, id=f"{name}-{feature}")


@pytest.mark.parametrize(("feature", "name", "works"), list(cases()))
def test_a_feature_works_or_is_refused_as_the_table_says(feature, name, works):
    model = getattr(dridge, name)()
    if works:
        FEATURES[feature](model)
    else:
        with pytest.raises((ValueError, TypeError, AttributeError)):
            FEATURES[feature](model)


def test_the_table_has_every_estimator_and_feature():
    estimators = {name for name in dridge.__all__ if hasattr(getattr(dridge, name), "fit")}
    listed = {tuple(case.values[:2]) for case in cases()}
    assert listed == {(each, name) for each in FEATURES for name in estimators - {"Grouped"}}
