"""The report's numbers, its notes, and its text and HTML."""

from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError

import dridge
from dridge.reporting import facts_of
from tests import truth
from tests.truth import assert_close


def notes(model):
    return " ".join(facts_of(model)["notes"])


@pytest.mark.parametrize("solver", ["gram", "dual"])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_the_numbers(solver, fit_intercept):
    (X, y), w = truth.regression(40, 5, noise=3), truth.weights(40)
    settings = {"fit_intercept": fit_intercept, "standardize": True}
    model = dridge.RidgeCV([1.0, 4.0, 900.0], solver=solver, **settings).fit(X, y, w)
    facts, alpha = facts_of(model), model.alpha_
    Z = (X - fit_intercept * np.average(X, 0, w)) / truth.column_scale(X, w, True, None)
    gram = Z.T * w @ Z
    inverse = np.linalg.inv(gram + alpha * np.eye(5))
    expected = {
        "alpha": alpha,
        "df": np.trace(inverse @ gram),
        "r2": model.score(X, y, w),
        "criterion_value": truth.gcv(X, y, alpha, w, **settings),
        "condition_before": np.linalg.cond(gram),
        "condition_after": np.linalg.cond(inverse),
        "vif": np.diag(inverse @ gram @ inverse) * np.diag(gram),
    }
    for name, value in expected.items():
        assert_close(facts[name], value, 1e-9)
    assert f"{facts['r2']:.4g}" in str(dridge.report(model))


def test_all_components_report_as_least_squares_does():
    X, y = truth.regression(40, 4)
    ours, plain = (facts_of(m.fit(X, y)) for m in (dridge.PCR(4), dridge.Ridge(0)))
    assert_close(plain["vif"], np.diag(np.linalg.inv(np.corrcoef(X.T))))
    for name in ("r2", "vif", "coef_std_sampling", "intercept_std_sampling", "condition_after"):
        assert_close(ours[name], plain[name])


MODELS = [
    (dridge.Ridge(), "posterior s.e."),
    (dridge.Ridge(0), "sampling s.e."),
    (dridge.Ridge(solver="cg"), "makes no decomposition"),
    (dridge.RidgeCV(cv=3, alpha_per_target=True), "k-fold error"),
    (dridge.RidgeCV(store_basis=False), "store_basis=True"),
    (dridge.PCR(), "components"),
    (dridge.PCR(0), "components"),
    (dridge.RidgeClassifierCV(), "not accuracy"),
    (dridge.KernelRidge(kernel="rbf", solver="cg"), "iterations"),
    (dridge.KernelRidge(kernel="rbf", solver="nystrom", n_components=5), "5 landmark rows"),
    (dridge.KernelRidgeCV(kernel=lambda a, b: a @ b.T), "leave-one-out error"),
]


@pytest.mark.parametrize(("model", "expected"), MODELS)
@pytest.mark.parametrize(("shape", "targets"), [((30, 4), None), ((12, 40), 12)])
def test_every_estimator_has_a_report(model, expected, shape, targets):
    X, y = truth.regression(*shape, targets)
    report = dridge.report(model.fit(X, y > np.median(y, axis=0)))
    assert expected in " ".join(str(report).split())
    assert expected in report._repr_html_()
    assert repr(report) == str(report)
    assert facts_of(model)["n_features"] == shape[1]


def test_a_summary_and_a_partial_fit():
    X, y = truth.regression(30, 4)
    report = dridge.report(dridge.summarize(X, y))
    assert str(report).startswith("Summary: 30 rows × 4 columns")
    assert_close(facts_of(dridge.summarize(X, y))["column_std"], X.std(axis=0))
    model = dridge.RidgeCV().partial_fit(X, y)
    report = dridge.report(model)
    model.partial_fit(X, y)
    assert str(report).startswith("RidgeCV: 30 rows")


def test_notes_appear_only_where_they_apply():
    X, y = truth.regression(40, 3)
    odd = np.c_[X * [1, 1, 1e4], np.ones(40)]
    for model, data, note in [
        (dridge.RidgeCV([1e3, 1e4]), X, "on the edge of the given alphas"),
        (dridge.Ridge(), odd, "scales are far apart: the standard deviation of x2"),
        (dridge.Ridge(), odd, "Constant column: x3"),
        (dridge.Ridge(), np.c_[X, X[:, 0]], "4 columns have rank 3"),
        (dridge.RidgeCV(), X, "ignore the tuning"),
        (dridge.Ridge(1e-3), np.eye(40), "less than one degree of freedom"),
    ]:
        assert note in notes(model.fit(data, y))
        assert note not in notes(dridge.Ridge().fit(X, y))
    assert "far apart" not in notes(dridge.Ridge(standardize=True).fit(odd, y))
    assert "ignore the bias" in notes(dridge.Ridge().fit(X, y))
    residuals = y - dridge.Ridge(0).fit(X, y).predict(X)
    assert "upper edge" in notes(dridge.RidgeCV().fit(X, residuals))


def test_data_that_does_not_vary():
    X, y = truth.regression(10, 2)
    assert "Constant columns: x0, x1" in str(dridge.report(dridge.RidgeCV().fit(0 * X, y)))
    assert facts_of(dridge.RidgeCV().fit(X, 0 * y))["r2"] == 1


def test_it_stays_short_at_100_000_columns():
    X, y = truth.regression(8, 100_000)
    X[:, 77_777], X[:, :1000] = 5 * y, 1
    report = dridge.report(dridge.RidgeCV().fit(X, y))
    lines = str(report).splitlines()
    assert len(lines) < 55
    assert max(map(len, lines)) <= 88
    assert lines[lines.index("Coefficients") + 3].split()[0] == "x77777"
    assert len(report._repr_html_()) < 10_000


def test_names_stay_text():
    names = ["<b onclick=x>&amp;", "\x1b[2J\nred", "年収", "w" * 500]
    X, y = truth.regression(20, 4, 2)
    X[:, :2] = 1  # so that the notes name them too
    frames = pd.DataFrame(X, columns=names), pd.DataFrame(y, columns=["<i>", "\x07"])
    report, tags, texts = dridge.report(dridge.Ridge().fit(*frames)), [], []
    assert str(report).replace("\n", "").isprintable()
    assert max(map(len, str(report).splitlines())) <= 88
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.extend([tag, *dict(attributes)])
    parser.handle_data = texts.append
    parser.feed(report._repr_html_())
    assert not {"onclick", "i"} & set(tags)
    assert {names[0], names[2], "<i>"} <= set(texts)


def test_refusals():
    with pytest.raises(NotFittedError):
        dridge.report(dridge.Ridge())
    with pytest.raises(ValueError, match="takes a fitted dridge model; got str"):
        dridge.report("model.zarr")
