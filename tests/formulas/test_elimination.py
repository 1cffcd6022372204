"""Slopes and interactions with many levels are eliminated, and give the dense fit."""

import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import dridge
from tests import memory, truth
from tests.elimination.common import ROUTES, is_eliminated, small  # noqa: F401
from tests.formulas.common import cells, mixed
from tests.truth import assert_close

# ruff: noqa: F811


def growth(n=700, subjects=40, seed=0):
    """The first subject has one row, and the second has one time in all of its rows."""
    rng = np.random.default_rng(seed)
    subject = np.r_[0, np.resize(np.arange(1, subjects), n - 1)]
    rows = pd.DataFrame({"subject": pd.Categorical(subject), "x": rng.normal(1, 1, n)})
    rows["t"] = np.where(subject == 1, 3, rng.integers(0, 6, n))
    rows["site"] = pd.Categorical(rng.integers(0, 5, n))
    own = rng.normal(size=(3, subjects))[:, subject]
    rows["y"] = own[0] + 0.4 * own[1] * rows["t"] + (1 + 0.5 * own[2]) * rows["x"]
    rows["y"] += rng.normal(size=5)[rows["site"]] * (1 + rows["x"]) + rng.normal(size=n)
    rows["w"] = rng.uniform(0.5, 2, n)
    return rows


ROWS = growth()


def assert_same(model, tolerance=1e-7, errors=True):
    dense = clone(model).set_params(solver="tsqr").fit(ROWS, sample_weight=ROWS["w"])
    assert is_eliminated(model.fit(ROWS, sample_weight=ROWS["w"]))
    assert_close(model.predict(ROWS), dense.predict(ROWS), tolerance)
    assert_close([model.df_, model.noise_variance_], [dense.df_, dense.noise_variance_], tolerance)
    assert_close(
        *(each.predict(ROWS[:99], return_std=True)[1] for each in (model, dense)), tolerance
    )
    if errors:
        assert_close(model.coef_, dense.coef_, tolerance)
        assert_close(model.coef_std(), dense.coef_std(), tolerance)
    return dense


@pytest.mark.parametrize("route", ["factored", "iterated"])
@pytest.mark.parametrize("cv", ["reml", "gcv"])
@pytest.mark.parametrize(
    "right",
    [
        "t + re(subject) + re(subject, t)",
        "t + x + re(subject, x) + re(subject) + re(subject, t) + re(site) + re(site, x)",
        "x * site + re(subject, t) + re(subject, x)",
        "s(x, k=5) + re(subject, t) - 1",
        "x + re(subject, site) + re(subject, t)",
    ],
)
def test_random_slopes(right, cv, route, small):
    small(route)
    model = mixed(f"y ~ {right}", cv=cv)
    dense = assert_same(model, 1e-5, errors=False)
    assert_close(model.variances_, dense.variances_, 1e-4)


@pytest.mark.parametrize("route", ["factored", "iterated"])
@pytest.mark.parametrize(
    "estimator", [dridge.Ridge(3.0), dridge.RidgeCV([0.5, 5, 50], cv=3)], ids=str
)
@pytest.mark.parametrize(
    "right",
    ["subject * t + site:x", "subject:t + x | site * x", "subject:t | subject", "subject:site + x"],
)
@pytest.mark.filterwarnings("ignore:The best alpha")
def test_penalised_slopes(right, estimator, route, small):
    small(route)
    if hasattr(estimator, "cv") and "| subject" in right:
        estimator = dridge.RidgeCV([0.5, 5, 50])  # a fold holds the one row of a subject
    assert_same(clone(estimator).set_params(formula=f"y ~ {right}"))


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    "right",
    [
        "x + subject + subject:t",
        "x + subject * t",
        "x + subject + subject:t + C(t)",
        "subject:t + subject:x + site * t",
        "x + subject * site",
        "x + subject + site * C(t)",
        "subject + subject:t + x - 1",
    ],
)
def test_unpenalised_slopes_some_of_which_the_rows_do_not_settle(right, route, small):
    small(route)
    model = dridge.Ridge(0, formula=f"y ~ {right}")
    with warnings.catch_warnings(action="ignore"):  # of the columns that are dependent
        dense = clone(model).set_params(solver="tsqr").fit(ROWS)
    assert is_eliminated(model.fit(ROWS))
    assert_close(model.predict(ROWS), dense.predict(ROWS), 1e-7)
    assert model.df_ == pytest.approx(dense.df_)
    if "x" in model.coef_names_:
        tables = [each.coef_table(ROWS, cluster="site").loc["x"] for each in (model, dense)]
        assert_close(*(each[["coef", "std"]] for each in tables), 1e-7)


def test_the_counted_slopes_are_the_matrix(small):
    model = dridge.Ridge(2.0, formula="y ~ subject * t + site:x").fit(ROWS)
    X = np.c_[
        cells(ROWS, "subject"),
        ROWS["t"],
        cells(ROWS, "subject", times=ROWS["t"]),
        cells(ROWS, "site", times=ROWS["x"]),
    ]
    assert_close(model.coef_, truth.ridge(X, ROWS["y"].to_numpy(), 2.0)[0])
    assert_close(model.with_alpha(7.0).coef_, truth.ridge(X, ROWS["y"].to_numpy(), 7.0)[0])
    X = np.c_[X, np.ones(len(X))]
    assert_close(model.with_alpha(0).predict(ROWS), X @ np.linalg.lstsq(X, ROWS["y"])[0], 1e-7)


@pytest.mark.parametrize("first", [2010, 20240101])
@pytest.mark.parametrize("right", ["x | subject * day", "x + subject:day | subject"])
def test_trends_in_dates(right, first, small):
    rows = ROWS[~ROWS["subject"].isin([0, 1])]
    model = dridge.Ridge(2.0, formula=f"y ~ {right}")
    near = clone(model).set_params(solver="tsqr").fit(rows.assign(day=rows["t"]))
    rows = rows.assign(day=rows["t"] + first)
    assert is_eliminated(model.fit(rows))
    assert_close(model.coef_, near.coef_, 1e-8)
    assert_close(model.predict(rows), near.predict(rows.assign(day=rows["t"])), 1e-8)
    assert f"subject=39:(day - {first})" in model.coef_names_


@pytest.mark.filterwarnings("ignore::dridge.AccuracyWarning")
def test_a_slope_that_the_sums_cannot_tell_from_its_level_is_not_dropped(small):
    rows = ROWS[~ROWS["subject"].isin([0, 1])]
    rows = rows.assign(day=rows["t"] + 1e7 * rows["subject"].cat.codes)
    model = dridge.Ridge(0, formula="y ~ x + subject + subject:day")
    near = clone(model).fit(rows.assign(day=rows["t"]))
    assert_close(model.fit(rows).predict(rows), near.predict(rows.assign(day=rows["t"])), 1e-5)


@pytest.mark.filterwarnings("error")
def test_intercepts_and_slopes_for_very_many_subjects_are_exact_and_small():
    rows = growth(120_000, 20_000)
    model = mixed("y ~ t + x * site + re(subject) + re(subject, t) + re(subject, x)")
    model.fit(rows[:50])  # for its imports
    assert memory.peak_of(lambda: model.fit(rows)) < 150e6
    assert is_eliminated(model)
    assert [*model.variances_, model.noise_variance_] == pytest.approx([1, 0.16, 0.25, 1], 0.05)
