"""`BandedRidgeCV` against loops over `penalty_factor`, dense criteria and himalaya."""

import numpy as np
import pandas as pd
import pytest
import scipy.optimize
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.model_selection import KFold, ShuffleSplit

import dridge
from tests import truth
from tests.stores import counted
from tests.tables import CATEGORICAL, FEATURES, by_hand, houses
from tests.truth import assert_close

GRID = np.logspace(-1, 3, 5)
CANDIDATES = np.array([[1, 1, 1], [0.2, 30, 2], [40, 0.5, 3], [2, 9, 0.1]])
SHAPES = {"tall": (60, 12), "wide": (24, 45)}


def problem(n, p, t=3, seed=0, spreads=(1.0, 0.1, 0.4)):
    """The bands alternate, and each target has them in another order of strength."""
    rng, bands = np.random.default_rng(seed), np.arange(p) % 3
    X = rng.normal(size=(n, p)) * rng.uniform(0.5, 2, p) + rng.normal(size=p)
    coef = rng.normal(size=(p, t)) * np.array(spreads)[(bands[:, None] + np.arange(t)) % 3]
    return X, X @ coef + 3 + rng.normal(size=(n, t)) * (p / 12) ** 0.5, bands


def by_loop(X, Y, bands, w=None, own=1.0, alphas=GRID, **settings):
    """Each target's best `RidgeCV`, and the number of its candidate."""
    fits = [
        dridge.RidgeCV(alphas, penalty_factor=own * each[bands], **settings).fit(X, Y, w)
        for each in CANDIDATES
    ]
    best = np.resize(np.argmax([fit.best_score_ for fit in fits], axis=0), Y.shape[1])
    return [fits[number] for number in best], best


def picked(fits, value):
    return np.array([value(fit)[j] for j, fit in enumerate(fits)])


@pytest.mark.each_once
@pytest.mark.parametrize("per_target", [False, True])
@pytest.mark.parametrize(
    "cv", ["reml", "gcv", "loo", 4, ShuffleSplit(3, test_size=0.3, random_state=0)], ids=str
)
@pytest.mark.parametrize("solver", ["gram", "tsqr", "dual"])
def test_it_equals_a_loop_over_penalty_factor(solver, cv, per_target):
    X, Y, bands = problem(*SHAPES["wide" if solver == "dual" else "tall"])
    w, own = truth.weights(len(X)), np.where(np.arange(X.shape[1]) == 4, 0, 1 + bands / 2)
    settings = {"cv": cv, "solver": solver, "alpha_per_target": per_target}
    settings |= {"standardize": per_target, "fit_intercept": cv != "gcv"}
    model = dridge.BandedRidgeCV(
        bands, alphas=GRID, candidates=CANDIDATES, penalty_factor=own, **settings
    ).fit(X, Y, w)
    fits, best = by_loop(X, Y, bands, w, own, **settings)
    alpha = picked(fits, lambda fit: np.resize(fit.alpha_, 3))[:, None] * CANDIDATES[best]
    assert_close(model.alpha_, alpha if per_target else alpha[0])
    assert_close(model.coef_, picked(fits, lambda fit: fit.coef_), 1e-8)
    for name in ("df_", "best_score_", "noise_variance_", "intercept_"):
        expected = picked(fits, lambda fit, name=name: np.resize(getattr(fit, name), 3))
        assert_close(np.resize(getattr(model, name), 3), expected, 1e-8)
    assert_close(model.variances_, model.noise_variance_[:, None] / alpha)
    new = X[:5] + 1
    std = picked(fits, lambda fit: fit.predict(new, return_std=True)[1].T).T
    assert_close(model.predict(new, return_std=True)[1], std, 1e-7)
    assert_close(model.coef_std(), picked(fits, lambda fit: fit.coef_std()), 1e-7)
    assert model.leverage(X, w).shape == fits[0].leverage(X, w).shape


@pytest.mark.parametrize("cv", ["reml", "loo", 3])
@pytest.mark.parametrize("shape", SHAPES)
def test_each_candidate_has_an_automatic_grid(shape, cv):
    X, Y, bands = problem(*SHAPES[shape])
    settings = {"cv": cv, "alpha_per_target": True}
    model = dridge.BandedRidgeCV(bands, candidates=CANDIDATES, **settings).fit(X, Y)
    fits, _ = by_loop(X, Y, bands, alphas=None, **settings)
    assert_close(model.coef_, picked(fits, lambda fit: fit.coef_), 1e-8)


def dense_criterion(logs, X, Y, bands, w, cv):
    """From the n × n covariance of the rows, with the intercept projected out."""
    roots, n = np.sqrt(w), len(X)
    contrasts = scipy.linalg.null_space(roots[None]).T * roots
    Z, y = contrasts @ X, contrasts @ Y
    inverse = np.linalg.inv(V := np.eye(n - 1) + (Z / np.exp(logs)[bands]) @ Z.T)
    if cv == "gcv":
        return n * ((inverse @ y) ** 2).sum(axis=0).mean() / np.trace(inverse) ** 2
    spread = np.log(2 * np.pi * (y * (inverse @ y)).sum(axis=0) / (n - 1)).mean()
    return ((n - 1) * (1 + spread) + np.linalg.slogdet(V)[1]) / 2


@given(
    seed=st.integers(0, 999),
    shape=st.sampled_from([(60, 12), (40, 30), (30, 60)]),
    solver=st.sampled_from(["auto", "dual", "tsqr"]),
    cv=st.sampled_from(["reml", "gcv"]),
    t=st.integers(1, 2),
    weak=st.sampled_from([0.0, 0.2]),
)
@pytest.mark.filterwarnings("error")
def test_no_nearby_alphas_are_better_than_those_optimised(seed, shape, solver, cv, t, weak):
    (X, Y, bands), n = problem(*shape, t, seed, (1, weak, 0.5)), shape[0]
    w, solver = truth.weights(n, zeros=0), "auto" if shape[1] > n else solver
    model = dridge.BandedRidgeCV(bands, cv=cv, solver=solver).fit(X, Y, w)
    logs, given_ = np.log(np.minimum(model.alpha_, 1e14)), (X, Y, bands, w, cv)
    assert -model.best_score_ == pytest.approx(dense_criterion(logs, *given_), rel=1e-6)
    # A band that is left out is tried where it would begin to matter.
    start = np.minimum(logs, logs.min() + 12)
    found = scipy.optimize.minimize(
        dense_criterion, start, given_, bounds=np.add.outer(start, [-1, 1])
    )
    assert -model.best_score_ <= found.fun + 1e-5 * abs(found.fun)
    live = logs < np.log(1e14)
    coef = np.zeros((t, shape[1]))
    if live.any():
        own, factors = live[bands], np.exp(logs)[bands]
        coef[:, own] = truth.ridge(X[:, own], Y, 1.0, w, penalty_factor=factors[own])[0]
    assert_close(np.atleast_2d(model.coef_), coef, 1e-7)


@pytest.mark.parametrize("solver", ["gram", "tsqr", "dual"])
def test_a_balanced_factor_has_the_variances_of_the_analysis_of_variance(solver):
    rng = np.random.default_rng(0)
    y = rng.normal(size=(8, 1)) * 2 + rng.normal(size=(8, 6))
    y -= y.mean(axis=0)  # so that the second factor explains nothing
    X = pd.DataFrame({"a": np.arange(48) // 6, "b": np.arange(48) % 6}).astype("category")
    X["constant"] = 1.0
    model = dridge.BandedRidgeCV(solver=solver).fit(X, y.ravel())
    within = y.var(axis=1, ddof=1).mean()
    assert list(model.band_names_) == ["a", "b", "other"]
    assert model.noise_variance_ == pytest.approx(within)
    assert_close(model.variances_, [y.mean(axis=1).var(ddof=1) - within / 6, 0, 0], 1e-6)
    assert list(model.alpha_[1:]) == [np.inf, np.inf]
    assert not model.coef_[8:].any()
    assert np.isfinite(model.predict(X, return_std=True)[1]).all()


def test_a_search_that_stops_short_warns():
    X, Y, bands = problem(60, 12)
    with pytest.warns(UserWarning, match="REML has not converged: max_iter=2"):
        model = dridge.BandedRidgeCV(bands, cv="reml", max_iter=2).fit(X, Y)
    assert "not converged" in str(dridge.report(model))
    with pytest.warns(UserWarning, match="alphas is not used"):
        dridge.BandedRidgeCV(bands, alphas=GRID).fit(X, Y)


def test_it_equals_himalaya():
    ridge = pytest.importorskip("himalaya.ridge")
    X, Y, bands = problem(60, 12, t=6)
    X, Y, shares = X - X.mean(axis=0), Y - Y.mean(axis=0), 1 / CANDIDATES
    shares /= shares.sum(axis=1, keepdims=True)
    searching = {"n_iter": shares, "alphas": GRID, "progress_bar": False}
    theirs = ridge.GroupRidgeCV("input", solver_params=searching, cv=KFold(5))
    theirs.fit([X[:, bands == g] for g in range(3)], Y)
    ours = dridge.BandedRidgeCV(
        alphas=GRID, candidates=1 / shares, cv=5, alpha_per_target=True, fit_intercept=False
    ).fit({f"band {g}": X[:, bands == g] for g in range(3)}, Y)
    assert_close(np.log(ours.alpha_), -theirs.deltas_.T, 1e-6)
    assert_close(ours.coef_, theirs.coef_.T, 1e-6)


@pytest.mark.parametrize(("cv", "tall"), [("reml", 1), ("loo", 2), (4, 1)])
def test_the_data_is_read_no_more_often_than_for_one_alpha(cv, tall, tmp_path):
    for shape, passes in {"tall": tall, "wide": 2}.items():
        X, Y, bands = problem(*SHAPES[shape])
        store = counted(tmp_path / shape, X, (10, 7))
        dridge.BandedRidgeCV(bands, cv=cv, candidates=None if cv == "reml" else 6).fit(store, Y)
        assert set(store.reads.values()) == {passes}


@pytest.mark.parametrize("shape", SHAPES)
def test_targets_in_tiles_and_batches_under_a_budget(shape):
    X, Y, bands = problem(*SHAPES[shape], t=1100)
    settings = {"cv": 3, "alpha_per_target": True}
    model = dridge.BandedRidgeCV(bands, alphas=GRID, candidates=CANDIDATES, **settings)
    with dridge.set_options(memory_limit="1MB"), pytest.raises(ValueError, match="budget") as error:
        model.fit(X, Y)
    with dridge.set_options(memory_limit=str(error.value).split('limit="')[1].split('"')[0]):
        model.fit(X, Y)
    fits, best = by_loop(X, Y, bands, **settings)
    assert len(set(best)) == 4
    assert_close(model.coef_, picked(fits, lambda fit: fit.coef_), 1e-8)


MODELS = [
    dridge.BandedRidgeCV(),
    dridge.BandedRidgeCV(cv="loo", candidates=3, alphas=GRID),
    dridge.BandedRidgeCV(cv=3, candidates=3, alpha_per_target=True, standardize=True),
]


def check_every_kind(model, shape, convert):
    X, Y, bands = problem(*SHAPES[shape])
    model = clone(model).set_params(bands=bands)
    with dridge.set_options(device="cpu"):
        expected = clone(model).fit(X, Y)
    assert_close(model.fit(convert(X), Y).coef_, expected.coef_, 1e-6)
    assert_close(
        model.predict(X, return_std=True)[1], expected.predict(X, return_std=True)[1], 1e-6
    )


@pytest.mark.both_devices
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("model", MODELS)
def test_on_either_device_and_from_sparse_input(model, shape):
    check_every_kind(model, shape, scipy.sparse.csr_array)


@pytest.mark.parametrize("shape", SHAPES)
def test_on_a_cluster(client, shape):
    import dask.array as da

    for model in MODELS:
        check_every_kind(model, shape, lambda X: da.from_array(X, chunks=(20, 20)))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("model", MODELS[::2])
def test_it_saves(model, shape, tmp_path):
    X, Y, bands = problem(*SHAPES[shape])
    model = clone(model).set_params(bands=["abc"[g] for g in bands], store_basis=True).fit(X, Y)
    dridge.save(model, tmp_path / "model.zarr")
    loaded = dridge.load(tmp_path / "model.zarr")
    assert list(loaded.band_names_) == ["a", "b", "c"]
    assert_close(loaded.predict(X, return_std=True), model.predict(X, return_std=True))
    assert str(dridge.report(loaded)) == str(dridge.report(model))
    lazy = dridge.load(tmp_path / "model.zarr", lazy=True)
    assert_close(lazy.predict(X, return_std=True), model.predict(X, return_std=True))
    assert_close(sum(lazy.predict_bands(X).values()) + model.intercept_, model.predict(X))
    labelled = model.to_xarray()
    assert list(labelled["band"].values) == ["a", "b", "c"]
    assert_close(labelled["alpha"].values, model.alpha_)


def test_from_summaries():
    X, Y, bands = problem(90, 12)
    model, parts = dridge.BandedRidgeCV(bands), (slice(60), slice(60, None))
    first, second = (dridge.summarize(X[rows], Y[rows]) for rows in parts)
    expected = clone(model).fit(X, Y).coef_
    assert_close(clone(model).fit_summary(first + second).coef_, expected, 1e-6)
    assert_close(clone(model).fit(X[:60], Y[:60]).partial_fit(X[60:], Y[60:]).coef_, expected, 1e-6)
    model.set_params(candidates=CANDIDATES, alphas=GRID).fit_summary(first, validation=second)
    split = [(np.arange(60), np.arange(60, 90))]
    assert_close(model.alpha_, clone(model).set_params(cv=split).fit(X, Y).alpha_)


def test_default_bands_and_their_predictions():
    frame = houses()
    t, dense = dridge.table(frame, categorical=CATEGORICAL), by_hand(frame)[0]
    blocks = {"size": t[["area"]], "rest": t[FEATURES[1:]]}
    for X, settings, names, edges in [
        (t[FEATURES], {}, ["other", "town", "look", "floor"], [1, 8, 10]),
        (t[FEATURES], {"penalty_factor": {"area": 0}}, ["unpenalised", *FEATURES[1:]], [1, 8, 10]),
        (t[FEATURES], {"bands": [7, 7, 7, 2]}, [7, 2], [10]),
        (blocks, {}, ["size", "rest"], [1]),
    ]:
        model = dridge.BandedRidgeCV(**settings).fit(X, t["price"])
        assert list(model.band_names_) == [name for name in names if name != "unpenalised"]
        found = model.predict_bands(X)
        assert_close(sum(found.values()) + model.intercept_, model.predict(X))
        for name, own in zip(names, np.split(np.arange(13), edges), strict=True):
            assert_close(found[name], dense[:, own] @ model.coef_[own])


def test_gaps():
    X, Y, bands = problem(60, 12)
    model, filled = dridge.BandedRidgeCV(bands, missing="mean"), X.copy()
    X[3, 2], Y[5], kept = np.nan, np.nan, np.arange(60) != 5
    filled[3, 2] = np.nanmean(X[:, 2])
    expected = dridge.BandedRidgeCV(bands).fit(filled[kept], Y[kept])
    assert_close(model.fit(X, Y).predict(X), expected.predict(filled), 1e-6)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"bands": [0, 1]}, "each of the 12 columns of X; it has 2"),
        ({"bands": "abcdefghijkl"}, "needs a list"),
        ({"bands": [np.nan] * 12}, "nan at position 0"),
        ({"candidates": [[1, 2]]}, r'shape \(1, 2\).* 3 bands: "0", "1", "2"'),
        ({"candidates": [[1, 0, 1]]}, 'row 0 has 0.0 for the band "1"'),
        ({"candidates": 0}, "at least 1"),
        ({"penalty_factor": np.zeros(12)}, "no band"),
        ({"solver": "cg"}, "solver must be one of"),
    ],
)
def test_bad_parameters(settings, message):
    X, Y, bands = problem(60, 12)
    with pytest.raises(ValueError, match=message):
        dridge.BandedRidgeCV(**{"bands": bands, **settings}).fit(X, Y)


def test_the_report_and_the_plot_show_each_band():
    from matplotlib.figure import Figure

    from dridge import plots
    from dridge.reporting import facts_of

    X, Y, bands = problem(24, 45)
    names = ["<u>", "$\\x$", "c"]
    model = dridge.BandedRidgeCV([names[g] for g in bands], alpha_per_target=True, candidates=5)
    for solver in ("dual", "tsqr"):
        facts = facts_of(model.set_params(solver=solver).fit(X, Y))
        Z = X - X.mean(axis=0)
        shares = np.diagonal(np.linalg.solve(Z.T @ Z + np.diag(model.alpha_[1, bands]), Z.T @ Z))
        assert_close(facts["band_df"][1], np.bincount(bands, shares), 1e-6)
        assert_close(facts["r2"], model.score_targets(X, Y), 1e-8)
    assert "Bands" in str(report := dridge.report(model))
    assert "<u>" not in report._repr_html_()
    ax = plots.bands(model, show="alpha", target=1, ax=Figure().subplots())
    ax.figure.draw_without_rendering()
    assert [each.get_text() for each in ax.get_yticklabels()] == names
    assert_close(ax.lines[0].get_xdata(), model.alpha_[1])
    for other in (plots.trace, plots.cv_curve, plots.lcurve, plots.filter_factors):
        with pytest.raises(ValueError, match="follows one alpha"):
            other(model, ax=ax)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("model", MODELS[:2])
def test_with_a_checkpoint_and_in_float32(model, shape, tmp_path):
    X, Y, bands = problem(*SHAPES[shape])
    model = clone(model).set_params(bands=bands)
    expected = clone(model).fit(X, Y).coef_
    with dridge.set_options(checkpoint=tmp_path / "checkpoint", precision="float32"):
        assert_close(model.fit(X, Y).coef_, expected, 1e-3)


def test_rows_that_were_detrended_do_not_draw_the_alphas_to_zero():
    X, Y, bands = problem(30, 90, t=1)
    trend = np.arange(30.0)[:, None] ** [0, 1, 2]
    lost = np.eye(30) - trend @ np.linalg.pinv(trend)
    model = dridge.BandedRidgeCV(bands).fit(lost @ X, lost @ Y)
    whole = dridge.BandedRidgeCV([*bands, 0, 0], penalty_factor=[1] * 90 + [0, 0])
    assert_close(model.coef_, whole.fit(np.hstack([X, trend[:, 1:]]), Y).coef_[:90], 1e-5)
