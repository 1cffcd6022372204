"""Each plot draws the model's own numbers on the axes that it is given."""

import io
from functools import partial

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure

import dridge
from dridge import plots
from dridge.plots._overview import overview
from tests import truth
from tests.processes import in_new_process
from tests.results.test_alpha_rules import blurred
from tests.truth import assert_close

X, Y = truth.regression(40, 4, 2, noise=3)
y = Y[:, 0]
PLOTS = [plots.trace, plots.cv_curve, plots.filter_factors, plots.lcurve]
PLOTS.append(partial(plots.risk, coef=np.ones(4), noise_variance=9))


def drawn(plot, model, **options):
    """The labelled lines, as (x, y), after the picture has been rendered."""
    ax = Figure(dpi=30).subplots()
    assert plot(model, ax=ax, **options) is ax
    ax.figure.savefig(io.BytesIO())
    return {line.get_label(): line.get_xydata().T for line in ax.lines}


@pytest.mark.parametrize("plot", PLOTS)
def test_without_axes_it_makes_its_own(plot):
    matplotlib.use("agg")
    ax = plot(dridge.RidgeCV().fit(X, y))
    assert ax.figure is pyplot.gcf()
    assert ax.lines
    pyplot.close(ax.figure)


@pytest.mark.parametrize("model", [dridge.Ridge(), dridge.RidgeCV([9, 0, 1], store_basis=False)])
def test_trace(model):
    model.fit(X, Y)
    alphas, effects = drawn(plots.trace, model, target=1)["x2"]
    assert_close(effects, [truth.ridge(X, Y[:, 1], a)[0][2] * X[:, 2].std() for a in alphas])
    df, by_df = drawn(plots.trace, model, against="df", target=1)["x2"]
    assert_close(by_df[-2:], effects[-2:])
    assert df[-2] == pytest.approx(np.trace(truth.hat_matrix(X, alphas[-2])) - 1)


def test_names_stay_text():
    names = ["_hidden", r"$\nonsense{$", "a\x1bb", "price $ in $"]
    ax = Figure(dpi=30).subplots()
    plots.trace(dridge.Ridge().fit(pd.DataFrame(X, columns=names), y), ax=ax)
    ax.figure.savefig(io.BytesIO())
    shown = {text.get_text() for text in ax.get_legend().get_texts()}
    assert shown == {*names[:2], r"a\x1bb", names[3]}


def test_a_trace_of_many_columns_stays_small():
    ax = plots.trace(dridge.RidgeCV().fit(*truth.regression(8, 20_000)), ax=Figure().subplots())
    assert len(ax.get_legend().get_texts()) + len(ax.collections[0].get_segments()) == 500
    assert "500 largest of 20,000" in ax.get_title()


def test_cv_curve():
    model = dridge.RidgeCV([30, 0, 3], cv=4).fit(X, Y)
    curve, chosen = drawn(plots.cv_curve, model).values()
    assert_close(curve, [[0, 3, 30], model.cv_errors_[[1, 2, 0]].mean(axis=1)])
    assert chosen[0, 0] == model.alpha_
    model = dridge.PCR().fit(X, Y)
    assert_close(
        next(iter(drawn(plots.cv_curve, model, target=1).values()))[1], model.cv_errors_[:, 1]
    )


@pytest.mark.parametrize("model", [dridge.Ridge(60), dridge.PCR(2)])
def test_filter_factors(model):
    ridge, pcr = drawn(plots.filter_factors, model.fit(X, y)).values()
    assert ridge[1].sum() == pytest.approx(model.df_)
    assert pcr[1].tolist() == [1, 1, 0, 0]


def test_lcurve_marks_the_corner():
    X, y, _ = blurred()
    model = dridge.RidgeCV().fit(X, y)
    corner = model.path_.lcurve_corner()
    coef, intercept = truth.ridge(X, y, corner)
    expected = [[np.linalg.norm(y - X @ coef - intercept)], [np.linalg.norm(coef)]]
    np.testing.assert_allclose(drawn(plots.lcurve, model)[f"corner, {corner:.3g}"], expected, 1e-6)


def test_risk():
    model = dridge.RidgeCV([1.0, 10.0]).fit(X, y)
    lines = drawn(PLOTS[-1], model)
    assert_close(lines["mean squared error"][1], model.path_.risk(np.ones(4), 9).mse)
    assert_close(
        lines["least squares"][1, 0], 9 * np.trace(np.linalg.inv(40 * np.cov(X.T, ddof=0)))
    )


@pytest.mark.parametrize(
    ("model", "count"),
    [
        (dridge.RidgeCV(cv="reml", alpha_per_target=True), 4),
        (dridge.RidgeClassifierCV(), 4),
        (dridge.Ridge(0), 3),
        (dridge.Ridge(store_basis=False), 2),
        (dridge.PCR(0), 2),
        (dridge.KernelRidgeCV(kernel="rbf", cv=3), 2),
    ],
)
def test_the_overview_has_the_plots_that_apply(model, count):
    assert len(overview(model.fit(X, np.median(Y, axis=0) < Y)).axes) == count


@pytest.mark.parametrize(
    ("plot", "model", "message"),
    [
        (plots.cv_curve, dridge.Ridge(), "chose nothing"),
        (plots.trace, dridge.Ridge(store_basis=False), "store_basis=True"),
        (plots.lcurve, dridge.PCR(), "not PCR"),
        (partial(plots.trace, target=1), dridge.Ridge(), "target must be"),
        (overview, dridge.Ridge(solver="cg"), "nothing to plot"),
        (overview, dridge.KernelRidge(), "nothing to plot"),
    ],
)
def test_refusals(plot, model, message):
    with pytest.raises(ValueError, match=message):
        plot(model.fit(X, y))


def test_matplotlib_is_needed_only_for_plots():
    code = """
import sys
assert "matplotlib" not in sys.modules
sys.modules["matplotlib"] = None
import dridge
dridge.report
dridge.plots
"""
    with pytest.raises(ImportError, match=r'dridge with the "plot" extra\.$'):
        in_new_process(exec, code, {})


@pytest.mark.each_once
@pytest.mark.parametrize("noise", [0.01, 0.3, 1, 100])
@pytest.mark.parametrize("plot", [plots.lcurve, plots.trace, plots.cv_curve])
def test_tick_labels_do_not_overlap_on_a_short_logarithmic_axis(plot, noise):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5000, 20))
    y = X[:, :5].sum(axis=1) + noise * rng.normal(size=5000)
    figure = Figure((4.5, 3.5), layout="constrained")
    ax = plot(dridge.RidgeCV([1000, 1500, 2000]).fit(X, y), ax=figure.subplots())
    figure.draw_without_rendering()
    low, high = ax.get_xlim()
    labels = [each for each in ax.get_xticklabels(which="both") if each.get_text()]
    boxes = [each.get_window_extent() for each in labels if low <= each.get_position()[0] <= high]
    assert len(boxes) >= 2
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)


def test_long_names_stand_beside_the_trace():
    X = np.random.default_rng(0).normal(size=(50, 3))
    model = dridge.RidgeCV().fit({"a rather long name": X}, X[:, 0])
    figure = Figure(layout="constrained")
    ax = plots.trace(model, ax=figure.subplots())
    figure.draw_without_rendering()
    box = ax.get_legend().get_window_extent()
    assert ax.bbox.x1 <= box.x0 < box.x1 <= figure.bbox.x1


def test_risk_is_that_of_the_targets_own_rows():
    gapped = Y.copy()
    gapped[:9, 1] = np.nan
    model = dridge.RidgeCV([1.0, 10.0], missing="per_target").fit(X, gapped)
    coef = np.arange(8.0).reshape(2, 4)
    lines = drawn(plots.risk, model, coef=coef, noise_variance=[1, 9], target=1)
    alone = dridge.RidgeCV([1.0, 10.0]).fit(X[9:], Y[9:, 1])
    assert_close(lines["mean squared error"][1], alone.path_.risk(coef[1], 9).mse)
