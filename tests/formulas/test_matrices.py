"""A formula's fit is that of the matrix that it stands for, built by hand or by a peer."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, KFold

import dridge
from tests import internals, truth
from tests.formulas.common import b_splines, cells, mixed, polynomials, sales
from tests.truth import assert_close

ROWS = sales()
x, z, y, w = (ROWS[name].to_numpy() for name in "xzyw")
TERMS = {
    "x": x,
    "log(x)": np.log(x),
    "log1p(x)": np.log1p(x),
    "exp(-x / 2)": np.exp(-x / 2),
    "sqrt(abs(z) + 1)": np.sqrt(abs(z) + 1),
    "I(x * z - 2 ** x)": x * z - 2**x,
    "I(-z^2)": -(z**2),
    "x:z": x * z,
    "poly(z, 3)": polynomials(z, 3),
    "a": cells(ROWS, "a"),
    "C(b)": cells(ROWS, "b"),
    "a:C(b)": cells(ROWS, "a", "b"),
    "shop:a:C(b)": cells(ROWS, "shop", "a", "b"),
    "log(x):a": cells(ROWS, "a", times=np.log(x)),
    "C(b):z:x:a": cells(ROWS, "b", "a", times=x * z),
    "a:poly(x, 2)": np.hstack([cells(ROWS, "a", times=each) for each in polynomials(x, 2).T]),
}


def matrix(names):
    return np.column_stack([TERMS[name] for name in names])


@given(
    st.lists(st.sampled_from(list(TERMS)), min_size=1, max_size=5, unique=True),
    st.sampled_from(["gram", "tsqr", "dual", "cg"]),
    st.booleans(),
)
def test_any_terms(names, solver, has_intercept):
    formula = "y ~ " + " + ".join(names) + ("" if has_intercept else " - 1")
    model = dridge.Ridge(3.0, formula=formula, solver=solver, tol=1e-13).fit(ROWS)
    coef, intercept = truth.ridge(matrix(names), y, 3.0, fit_intercept=has_intercept)
    assert_close(model.coef_, coef, 1e-7)
    assert_close(model.predict(ROWS.drop(columns="y")), matrix(names) @ coef + intercept, 1e-7)


@pytest.mark.parametrize(
    ("right", "terms"),
    [
        ("x * z", "x z x:z"),
        ("(x + z + a) ** 2 - x:a", "x x:z z z:a a"),
        ("(x + z):a", "x:a z:a"),
        (". - shop - count - w", "x z a b"),
        ("x + I(x) + a + C(a) + x", "x a"),
        ("0 + x", "x"),
        ("x | a + z", "x a z"),
    ],
)
def test_operators(right, terms):
    model = dridge.Ridge(formula=f"y ~ {right}").fit(ROWS)
    assert list(model.predict_bands(ROWS)) == terms.split()


def test_names():
    rows = ROWS.assign(look=list(np.c_[x, z]))
    formula = "y ~ log(x) + look + a:C(b) + z:a + poly(z, 2) + s(x, k=5) + re(a, x) + re(a, shop)"
    model = mixed(formula).fit(rows[rows["a"] != "west"])
    assert list(model.coef_names_[:21]) == [
        *("log(x)", "look[0]", "look[1]"),
        *(f"a={a}:b={b}" for a in ("north", "south") for b in (2, 9, 10)),
        *("z:a=north", "z:a=south", "poly(z, 2)[1]", "poly(z, 2)[2]"),
        *(f"s(x, k=5)[{each}]" for each in ("linear", 1, 2, 3)),
        *("re(a, x)[north]", "re(a, x)[south]"),
        *("re(a, shop)[north, s00]", "re(a, shop)[north, s01]"),
    ]
    assert list(model.feature_names_in_) == ["x", "look", "a", "b", "z", "shop"]
    assert list(model.band_names_) == ["s(x, k=5)", "re(a, x)", "re(a, shop)"]


def test_columns_of_any_name_and_levels_of_any_text():
    names = {"x": "Sepal.Length", "z": "unit price (€)", "a": "class", "shop": "log", "w": 7}
    rows = ROWS.rename(columns=names)
    rows["class"] = rows["class"].map({"north": "(a, b", "south": "100%2C", "west": ""})
    formula = "y ~ log(Sepal.Length) + I(`unit price (€)` * `7`) + C(class):log"
    plain = dridge.Ridge(formula="y ~ log(x) + I(z * w) + a:shop").fit(ROWS)
    assert_close(dridge.Ridge(formula=formula).fit(rows).predict(rows), plain.predict(ROWS))


@pytest.mark.parametrize(
    "right", ["a * C(b)", "x * a", "x * a * C(b)", "a + a:C(b)", "a + a:x", "a * z + C(b):x"]
)
def test_least_squares_has_the_coefficients_of_statsmodels(right):
    smf = pytest.importorskip("statsmodels.formula.api")
    theirs = smf.ols(f"y ~ {right}", ROWS).fit(cov_type="HC1")
    model = dridge.Ridge(0, formula=f"y ~ {right}").fit(ROWS)
    table = model.coef_table(ROWS, robust=True).query("std > 0").sort_values("coef")
    order = theirs.params[1:].sort_values().index
    assert_close(table["coef"], theirs.params[order])
    assert_close(table["std"], theirs.bse[order], 1e-8)


def test_glum():
    glum = pytest.importorskip("glum")
    rows = ROWS.astype({"a": "category", "shop": "category"})
    formula = "count ~ log(x) + a:shop + z:a + C(b) + I(z ** 2)"
    theirs = glum.GeneralizedLinearRegressor(
        formula=formula, family="poisson", alpha=5 / len(rows), l1_ratio=0, gradient_tol=1e-10
    )
    model = dridge.GLMRidge(5.0, formula=formula).fit(rows)
    assert_close(model.predict(rows), theirs.fit(rows).predict(rows), 1e-7)


def test_terms_after_the_bar_are_not_penalised():
    model = dridge.Ridge(9.0, formula="y ~ x + a:C(b) | a + z").fit(ROWS, sample_weight=w)
    X = np.c_[x, TERMS["a:C(b)"], TERMS["a"][:, 1:], z]
    coef, _ = truth.ridge(X, y, 9.0, w, penalty_factor=np.r_[np.ones(10), 0, 0, 0])
    assert_close(model.coef_, np.insert(coef, 10, 0))
    by_name = dridge.Ridge(9.0, formula="y ~ x + a:C(b) + a + z", penalty_factor={"a": 0, "z": 0})
    assert_close(by_name.fit(ROWS, sample_weight=w).coef_, model.coef_)


def test_a_smooth_is_a_p_spline_whatever_is_standardised():
    model = mixed("y ~ s(x, k=12) + z + x", standardize=True).fit(ROWS)
    B, S = b_splines(x, 12)
    X = np.c_[B, z]
    fitted = X @ np.linalg.solve(X.T @ X + np.pad(model.alpha_ * S, (0, 1)), X.T @ y)
    assert_close(model.predict(ROWS), fitted)
    shares = model.predict_bands(ROWS)
    assert abs(shares["s(x, k=12)"].mean()) < 1e-8
    assert_close(sum(shares.values()) + model.intercept_, fitted)
    beyond = model.predict(pd.DataFrame({"x": [6, 7, 8, 100, -3, -2, -1], "z": 0}))
    assert_close(np.diff(beyond[:4]) / [1, 1, 92], np.full(3, beyond[1] - beyond[0]))
    assert_close(beyond[5] - beyond[4], beyond[6] - beyond[5])


def test_chunks_the_order_of_rows_and_later_batches_change_nothing(monkeypatch):
    model = mixed("y ~ s(x) + poly(z, 4) + a:C(b) + re(shop, z)")
    whole = clone(model).fit(ROWS, sample_weight=w)
    internals.cut_tasks(monkeypatch, 5)
    internals.cut_tiles(monkeypatch, 17)
    model.fit(ROWS.sort_values("x"), sample_weight=ROWS.sort_values("x")["w"])
    assert list(model.coef_names_) == list(whole.coef_names_)
    assert_close([model.intercept_, *model.coef_], [whole.intercept_, *whole.coef_], 1e-9)
    assert_close([model.predict(ROWS[i : i + 1])[0] for i in range(5)], whole.predict(ROWS)[:5])
    assert len(model.plan_.passes) == 2


def test_terms_learn_only_from_the_rows_that_count():
    odd = pd.DataFrame({"x": [99, 98, -1], "z": [50, np.nan, 0], "a": "east", "y": [np.nan, 0, 0]})
    rows = pd.concat([ROWS, odd.assign(shop="s99", w=[1, 1, 0])])
    formula = "y ~ s(log(x)) + poly(z, 2) * a + re(shop)"
    model = mixed(formula, missing="drop").fit(rows, sample_weight=rows["w"])
    clean = mixed(formula).fit(ROWS, sample_weight=w)
    assert_close(model.coef_, clean.coef_, 1e-9)
    assert model.n_dropped_ == 2


def test_whole_weights_are_repeated_rows():
    model = dridge.Ridge(20.0, formula="y ~ poly(x, 3):a")
    repeated = clone(model).fit(ROWS.loc[ROWS.index.repeat(w)])
    assert_close(model.fit(ROWS, sample_weight=w).coef_, repeated.coef_)


def test_means_fill_in_the_columns_of_the_terms():
    rows = ROWS.assign(x=ROWS["x"].mask(ROWS.index % 9 == 0))
    X = np.c_[np.log(rows["x"]), cells(rows, "a", times=rows["x"])]
    model = dridge.Ridge(formula="y ~ log(x) + a:x", missing="mean").fit(rows)
    filled = np.where(np.isnan(X), np.nanmean(X, axis=0), X)
    assert_close(model.coef_, truth.ridge(filled, y, 1.0)[0])
    assert_close(model.predict(rows), filled @ model.coef_ + model.intercept_)


def test_several_targets_with_their_own_gaps():
    rows = ROWS.assign(w=ROWS["w"].mask(ROWS.index % 5 == 0))
    model = dridge.Ridge(formula="y + log(w) ~ x + a", missing="per_target").fit(rows)
    has = rows["w"].notna()
    X = matrix(["x", "a"])
    assert_close(model.coef_[0], truth.ridge(X, y, 1.0)[0])
    assert_close(model.coef_[1], truth.ridge(X[has], np.log(w[has]), 1.0)[0])
    assert list(model.to_frame()["target"].unique()) == ["y", "log(w)"]


def test_an_offset_without_a_link():
    model = dridge.RidgeCV(formula="y ~ x + a + offset(z / 4) + offset(log(w))").fit(ROWS)
    offset = z / 4 + np.log(w)
    X = matrix(["x", "a"])
    plain = dridge.RidgeCV().fit(X, y - offset)
    fitted = plain.predict(X) + offset
    assert_close(model.predict(ROWS), fitted, 1e-7)
    assert_close(model.predict(ROWS, return_std=True)[0], fitted, 1e-7)
    assert_close(sum(model.predict_bands(ROWS).values()) + model.intercept_, fitted, 1e-7)
    assert model.score(ROWS) == pytest.approx(1 - np.mean((y - fitted) ** 2) / y.var())
    assert_close(model.loo_residuals(ROWS), plain.loo_residuals(X, y - offset), 1e-7)


def test_an_offset_of_a_glm():
    model = dridge.GLMRidge(formula="count ~ x + a + offset(log(w))").fit(ROWS)
    X = matrix(["x", "a"])
    plain = dridge.GLMRidge().fit(X, ROWS["count"], offset=np.log(w))
    assert_close(model.predict(ROWS), plain.predict(X, offset=np.log(w)))
    assert_close(model.score(ROWS), plain.score(X, ROWS["count"], offset=np.log(w)))
    assert_close(
        np.exp(sum(model.predict_bands(ROWS).values()) + model.intercept_), model.predict(ROWS)
    )


@pytest.mark.parametrize(
    "model",
    [
        dridge.RidgeCV(cv=KFold(3, shuffle=True, random_state=0)),
        dridge.RidgeCV(cv="loo"),
        dridge.Ridge(positive=True),
        dridge.PCR(4),
        dridge.GLMRidgeCV(cv=3),
        dridge.RidgeClassifier(),
        dridge.RidgeClassifierCV(calibrate=True),
        dridge.LogisticRidge(),
        dridge.LogisticRidgeCV(),
    ],
    ids=str,
)
def test_every_linear_estimator(model):
    rows = ROWS.assign(y=np.where(y > 0, "high", "low") if hasattr(model, "class_weight") else w)
    X = matrix(["log(x)", "a:C(b)", "log(x):a"])
    plain = clone(model).fit(X, rows["y"])
    model = clone(model).set_params(formula="y ~ log(x) + a:C(b) + log(x):a").fit(rows)
    assert_close(model.coef_, plain.coef_, 1e-5)
    assert model.score(rows) == pytest.approx(plain.score(X, rows["y"]), abs=1e-6)


def test_y_may_be_given_apart():
    expected = dridge.Ridge(formula="y ~ x + a").fit(ROWS)
    for formula in ("x + a", "~ x + a", "y ~ x + a"):
        model = dridge.Ridge(formula=formula).fit(ROWS[["x", "a"]].assign(y=0), ROWS["y"])
        assert_close(model.coef_, expected.coef_)
    assert expected.score(ROWS[["a", "x"]], y) == expected.score(ROWS)
    search = GridSearchCV(dridge.Ridge(), {"formula": ["y ~ x", "y ~ poly(x, 6)"]}, cv=3)
    assert search.fit(ROWS).best_params_ == {"formula": "y ~ poly(x, 6)"}


def test_groups_folds_and_windows():
    model = dridge.Ridge(2.0, formula="y ~ log(x) + z:a + offset(w)")
    grouped = dridge.Grouped(model, by="b").fit(ROWS)
    expected = np.empty(len(ROWS))
    for _, own in ROWS.groupby("b"):
        expected[own.index] = clone(model).fit(own).predict(own)
    assert_close(grouped.predict(ROWS), expected)
    assert_close(grouped[9].predict(ROWS)[ROWS["b"] == 9], expected[ROWS["b"] == 9])
    assert grouped.score(ROWS) == pytest.approx(1 - np.mean((y - expected) ** 2) / y.var())

    windows = dridge.rolling(model, ROWS, window=200, step=100)
    assert_close(windows.predictions[300:], clone(model).fit(ROWS[100:300]).predict(ROWS[300:]))

    for each in (model, mixed()):
        found = dridge.cross_predict(each, ROWS, cv=4)
        assert_close(found[:100], clone(each).fit(ROWS[100:]).predict(ROWS[:100]), 1e-7)


def test_an_unseen_cell_of_a_penalised_term_adds_nothing():
    is_new = (ROWS["a"] == "west") & (ROWS["b"] == 9)
    model = dridge.Ridge(formula="y ~ a * C(b)").fit(ROWS[~is_new])
    with pytest.warns(UserWarning, match=r'term "a:b".*"\(west, 9\)".*add 0'):
        found = model.predict(ROWS[is_new])
    coef = model.to_frame()["coef"]
    assert_close(found, np.full(is_new.sum(), model.intercept_ + coef["a=west"] + coef["b=9"]))


@pytest.mark.parametrize("right", ["a * C(b)", "a:C(b)", "x:a:C(b)", "x * a * C(b)"])
def test_an_unseen_cell_of_an_unpenalised_term_has_no_prediction(right):
    is_new = (ROWS["a"] == "west") & (ROWS["b"] == 9)
    model = dridge.Ridge(0, formula=f"y ~ {right}").fit(ROWS[~is_new])
    with pytest.warns(UserWarning, match="predicted as NaN"):
        found = model.predict(ROWS)
    assert list(np.isnan(found)) == list(is_new)
    assert_close(found[~is_new], model.predict(ROWS[~is_new]))
    with pytest.raises(ValueError, match=f"{is_new.sum()} of the rows have no prediction"):
        model.score(ROWS)


@pytest.mark.parametrize("solver", ["auto", "dual", "cg"])
@pytest.mark.parametrize("right", ["a * C(b)", "x:a:C(b)", "x + z:a:C(b)"])
@pytest.mark.parametrize(("a", "b"), [("south", 9), ("west", 10)])
def test_a_cell_that_only_some_fits_lack_has_no_prediction_in_those(right, solver, a, b):
    is_new = ((ROWS["a"] == a) & (ROWS["b"] == b)).to_numpy()
    model = dridge.Ridge(0, formula=f"y + v ~ {right}", missing="per_target", solver=solver)
    with pytest.warns(UserWarning, match="some targets"):
        found = model.fit(ROWS.assign(v=ROWS["y"].mask(is_new))).predict(ROWS)
    assert np.isnan(found).tolist() == np.c_[np.zeros_like(is_new), is_new].tolist()

    rows = pd.concat([ROWS.assign(half=0), ROWS[~is_new].assign(half=1)])
    grouped = dridge.Grouped(model.set_params(formula=f"y ~ {right}"), "half").fit(rows)
    assert list(np.isnan(grouped.predict(ROWS.assign(half=1)))) == list(is_new)


@pytest.mark.filterwarnings("error")
def test_codes_that_come_back_as_numbers_are_the_same_cells():
    rows = ROWS.assign(code=np.resize(["01234", "02139", "00501"], len(ROWS)))
    model = dridge.Ridge(0, formula="y ~ code * a").fit(rows)
    assert_close(model.predict(rows.astype({"code": int})), model.predict(rows))


def test_a_dot_leaves_out_groups_and_offsets():
    model = mixed("y ~ . - count + re(shop, C(b)) + offset(w)").fit(ROWS)
    assert list(model.predict_bands(ROWS)) == ["x", "z", "a", "re(shop, C(b))", "offset(w)"]
    assert "re(shop, C(b))[s00, 10]" in model.coef_names_


def test_a_new_level_has_the_variance_of_its_intercept_and_its_slope():
    model = mixed("y ~ z + re(shop) + re(a, z)").fit(ROWS)
    assert (model.variances_ > 0).all()
    with pytest.warns(UserWarning, match="add 0"):
        _, std = model.predict(ROWS[:4].assign(shop="new", a="new"), return_std=True)
    V = np.c_[cells(ROWS, "shop"), cells(ROWS, "a", times=z)] * np.sqrt(
        model.variances_.repeat([20, 3])
    )
    F = np.c_[np.ones(len(z)), z]
    fixed = np.linalg.inv(
        F.T @ np.linalg.solve(V @ V.T + model.noise_variance_ * np.eye(len(z)), F)
    )
    priors = F[:4] ** 2 @ model.variances_
    assert_close(std**2, np.diag(F[:4] @ fixed @ F[:4].T) + priors, 1e-6)
