"""`Grouped` on tables gives what a loop of plain fits gives."""

import copy
import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.metrics import mean_squared_error, r2_score
from sklearn.model_selection import GroupKFold, cross_validate

import dridge
from dridge.plots import cv_curve
from tests import internals, truth
from tests.groups.common import (
    COLUMNS,
    ESTIMATORS,
    GRID,
    SETTINGS,
    assert_as_loop,
    loop,
    plain_fit,
    quietly,
    stores,
)
from tests.memory import peak_of
from tests.stores import counted
from tests.truth import assert_close

LARGE = (60, 45, 80, 50, 60)


def grouped(estimator, X, y, weights=None, by="store", **others):
    return quietly(dridge.Grouped(estimator, by).fit, X, y, weights, **others)


def is_in_stacks(model):
    return not any("one by one" in reason for reason in model.plan_.reasons)


@pytest.mark.parametrize("t", [None, 2])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("settings", SETTINGS)
@pytest.mark.parametrize("kind", ESTIMATORS)
def test_equals_a_loop_of_plain_fits(kind, settings, weighted, t):
    frame, y, weights = stores(t=t)
    weights = weights if weighted else None
    estimator = ESTIMATORS[kind](**SETTINGS[settings])
    model = grouped(estimator, frame, y, weights)
    models = loop(estimator, frame, y, weights)
    assert_as_loop(model, models)
    predicted = model.predict(frame)
    for key, own in models.items():
        rows = frame.store == key
        if own is None:
            assert np.isnan(predicted[rows]).all()
        else:
            assert_close(predicted[rows], own.predict(frame[rows][COLUMNS]), 1e-8)


@pytest.mark.both_devices
@given(st.lists(st.integers(1, 30), min_size=1, max_size=8), st.integers(0, 99), st.booleans())
def test_equals_least_squares_on_augmented_rows(sizes, seed, standardize):
    frame, y, weights = stores(sizes, seed=seed)
    weights += 0.1
    model = grouped(dridge.Ridge(3.0, standardize=standardize), frame, y, weights)
    predicted = model.predict(frame)
    for i, rows in enumerate(frame.groupby("store").indices.values()):
        X = frame[COLUMNS].to_numpy()[rows]
        coef, intercept = truth.ridge(X, y[rows], 3.0, weights[rows], standardize=standardize)
        np.testing.assert_allclose(model.coef_[i], coef, atol=1e-9)
        assert_close(predicted[rows], X @ coef + intercept, 1e-8)


@pytest.mark.parametrize(
    "kind", ["alpha", "auto", "gcv", "reml", "folds", "shuffled", "time series"]
)
def test_constant_columns_and_levels_stay_in_the_stacks(kind):
    frame, y, _ = stores((150, 160, 170, 180))
    rng = np.random.default_rng(1)
    day = np.where(frame.store == 10, rng.integers(0, 2, len(y)), rng.integers(0, 4, len(y)))
    frame = frame.assign(day=pd.Categorical(day), wet=pd.Categorical(frame.rain > -1))
    y = y + day
    estimator = ESTIMATORS[kind]()
    model = grouped(estimator, frame, y)
    assert is_in_stacks(model)
    for i, own in enumerate(loop(estimator, frame, y).values()):
        expected = pd.Series(own.coef_, own.coef_names_).reindex(model.coef_names_, fill_value=0)
        assert_close(model.coef_[i], expected, 1e-8)


@pytest.mark.parametrize("t", [None, 2])
@pytest.mark.parametrize("kind", ["alpha", "auto", "gcv", "reml", "own alphas", "folds", "loo"])
def test_a_group_is_an_ordinary_model(kind, t):
    frame, y, weights = stores(LARGE, t)
    estimator = ESTIMATORS[kind]()
    model = grouped(estimator, frame, y, weights)
    own = model[20]
    expected = loop(estimator, frame, y, weights)[20]
    assert type(own) is type(estimator)
    assert np.array_equal(own.coef_, model.coef_[2])
    for name in ("alpha_", "df_", "noise_variance_", "best_score_", "cv_errors_", "n_samples_"):
        if hasattr(expected, name):
            assert_close(getattr(own, name), getattr(expected, name), 1e-6)
    assert_close(own.coef_std(), expected.coef_std(), 1e-6)
    assert_close(own.with_alpha(7).coef_, expected.with_alpha(7).coef_, 1e-8)
    assert "price" in str(dridge.report(own))
    new = frame[COLUMNS][:9], y[:9]
    if kind in ("alpha", "reml"):
        assert_close(own.partial_fit(*new).coef_, expected.partial_fit(*new).coef_, 1e-8)


@pytest.mark.parametrize("t", [None, 2])
@pytest.mark.parametrize("kind", ["alpha", "auto", "folds"])
@pytest.mark.parametrize("missing", ["drop", "per_target", "mean"])
def test_gaps(missing, kind, t):
    frame, y, weights = stores(LARGE, t)
    rng = np.random.default_rng(2)
    frame.loc[(rng.random(len(y)) < 0.1) & (frame.store < 20), "heat"] = np.nan
    y[(0.1 * (frame.store.to_numpy() % 20 == 10) > rng.random(y.shape).T).T] = np.nan
    y[frame.store == 40] = np.nan
    estimator = ESTIMATORS[kind](missing=missing)
    with pytest.warns(UserWarning, match="1 of 5 groups could not be fitted.*store=40"):
        model = dridge.Grouped(estimator, "store").fit(frame, y, weights)
    models = loop(estimator, frame, y, weights)
    assert_as_loop(model, models)
    rows = frame.store == 10
    assert_close(model.predict(frame)[rows], models[10].predict(frame[rows][COLUMNS]), 1e-8)


def test_a_few_heavy_rows_call_for_leave_one_out():
    frame, y, weights = stores(LARGE)
    weights[np.flatnonzero(frame.store == 10)[:8]] = 50
    model = grouped(dridge.RidgeCV(), frame, y, weights)
    assert_as_loop(model, loop(dridge.RidgeCV(), frame, y, weights))
    assert (model[0].criterion_, model[10].criterion_) == ("gcv", "loo")


def test_nearly_dependent_columns_and_large_means():
    frame, y, _ = stores(LARGE)
    frame["rain"] = np.where(frame.store == 10, frame.price + 1e-7 * frame.rain, frame.rain)
    frame["heat"] += 1e8 * (frame.store == 20)
    model = grouped(dridge.Ridge(1e-12), frame, y)
    for i, rows in enumerate(frame.groupby("store").indices.values()):
        coef, _ = truth.exact_ridge(frame[COLUMNS].to_numpy()[rows], y[rows], 1e-12)
        assert_close(model.coef_[i], coef, 1e-8)


def test_two_rows_with_columns_of_very_different_sizes():
    X = np.array([[-1238.273495, 0.582904], [-2562.361916, 1.03242]])
    y = np.array([0.92547, 1.03122])
    model = grouped(dridge.Ridge(3e-6), {"store": [0, 0], "X": X}, y)
    assert_close(model.coef_[0], truth.exact_ridge(X, y, 3e-6)[0], 1e-9)


def test_a_grid_that_ends_on_a_round_number_is_the_plain_fits():
    """A standardised column has d² = n, and noise takes the grid's last alpha."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=3000), "store": np.arange(3000) // 100})
    y = rng.normal(size=3000)
    estimator = dridge.RidgeCV(standardize=True)
    assert_as_loop(grouped(estimator, frame, y), loop(estimator, frame, y))


def test_folds_keep_groups_of_rows_whole_within_each_group():
    frame, y, _ = stores(LARGE)
    weeks = np.random.default_rng(0).integers(0, 9, len(y))
    model = grouped(dridge.RidgeCV(cv=3), frame, y, groups=weeks)
    rows = frame.store == 20
    own = plain_fit(dridge.RidgeCV(cv=3), frame[rows][COLUMNS], y[rows], groups=weeks[rows])
    assert_close(model.coef_[2], own.coef_, 1e-8)


KEYS = {
    "text": lambda store: "shop " + store.astype(str),
    "categories": lambda store: pd.Categorical(store.map({0: "a", 10: "b", 20: "c"})),
    "floats": lambda store: store / 4,
    "far apart": lambda store: (store - 10) * 10**15,
    "durations": lambda store: pd.to_timedelta(store, "D"),
    "zoned": lambda store: pd.Timestamp("2024-02-28", tz="CET") + pd.to_timedelta(store, "D"),
    "dates": lambda store: pd.Timestamp("2024-02-28") + pd.to_timedelta(store, "D"),
}


@pytest.mark.parametrize("holder", ["frame", "dask", "parquet", "csv", "dict", "selection"])
@pytest.mark.parametrize("keys", KEYS)
def test_kinds_of_key_and_of_table(keys, holder, tmp_path):
    frame, y, _ = stores((20, 30, 25))
    expected = grouped(dridge.Ridge(), frame, y)
    X = frame.assign(store=KEYS[keys](frame.store))
    if holder == "dask":
        X = dd.from_pandas(X, npartitions=3)
    elif holder == "parquet":
        X.to_parquet(tmp_path / "t.parquet", row_group_size=20)
        X = dridge.table(tmp_path / "t.parquet")
    elif holder == "csv":
        X.to_csv(tmp_path / "t.csv", index=False)
        X = dridge.table(tmp_path / "t.csv")
    elif holder == "dict":
        X = {"store": np.asarray(X.store), "X": X[COLUMNS]}
    elif holder == "selection":
        X = dridge.select(pd.concat([X, X[:5]], ignore_index=True), rows=slice(0, 75))
    model = dridge.Grouped(dridge.Ridge(), "store").fit(X, y)
    assert_close(model.coef_, expected.coef_)
    assert_close(model.predict(X), expected.predict(frame))
    assert_close(model[model.groups_[1]].coef_, expected.coef_[1])
    if holder in ("frame", "parquet"):
        assert_close(
            model[pd.Series(KEYS[keys](frame.store)).iloc[0]].coef_, expected[frame.store[0]].coef_
        )


def test_several_names_make_a_key():
    frame, y, _ = stores((60, 70), 2)
    frame["till"] = np.where(frame.heat > 0, "left", "right")
    model = grouped(dridge.Ridge([1, 2]), frame, y, by=["till", "store"])
    models = loop(dridge.Ridge([1, 2]), frame, y, by=["till", "store"])
    assert_as_loop(model, models)
    assert list(model.groups_["store"]) == [0, 10, 0, 10]
    assert model.alpha_.tolist() == [[1, 2]] * 4
    assert_close(model["right", 0].coef_, models["right", 0].coef_)
    assert_close(model[model.groups_[3]].coef_, models["right", 10].coef_)

    long = model.to_frame()
    assert list(long) == ["till", "store", "target", "coef"]
    own = long.query("till == 'right' and store == 0 and target == 'y1'")
    assert list(own.index) == COLUMNS
    assert_close(own.coef, models["right", 0].coef_[1])
    coef = model.to_xarray()["coef"].sel(till="right", store=10, feature="ads")
    assert_close(coef, models["right", 10].coef_[:, 1])


def test_an_unseen_group_gets_nan_and_a_warning():
    frame, y, _ = stores(LARGE)
    model = grouped(dridge.Ridge(), frame[frame.store > 0], y[frame.store > 0])
    with pytest.warns(UserWarning, match="1 group that Grouped was not fitted with.*store=0"):
        predicted = model.predict(frame)
    assert np.array_equal(np.isnan(predicted), frame.store == 0)
    with pytest.raises(KeyError, match="no group 0"):
        model[0]


def test_an_unpenalised_level_that_a_group_lacks_has_no_prediction():
    frame, y, _ = stores(LARGE)
    day = np.where(frame.store == 10, 0, np.arange(len(y)) % 2)
    model = grouped(dridge.Ridge(0), frame.assign(day=pd.Categorical(day)), y)
    predicted = model.predict(frame.assign(day=pd.Categorical(np.ones(len(y), int))))
    assert np.array_equal(np.isnan(predicted), frame.store == 10)


def test_lags_within_each_group():
    frame, y, _ = stores(LARGE, shuffled=False)
    X = {"store": frame.store, "past": dridge.lagged(y, [1, 2], groups=frame.store)}
    model = pickle.loads(pickle.dumps(grouped(dridge.RidgeCV(), X, y)))
    rows = (frame.store == 20).to_numpy()
    past = dridge.lagged(y[rows], [1, 2])
    own = dridge.RidgeCV().fit(past, y[rows])
    assert model.n_samples_[2] == own.n_samples_ == 78
    assert_close(model.predict(X)[rows], own.predict(past), 1e-8)


@pytest.mark.parametrize("estimator", [dridge.Ridge(), dridge.RidgeCV()], ids=repr)
def test_wide_sparse_groups(estimator):
    X = scipy.sparse.random_array((60, 200), density=0.05, format="csr", rng=0)
    y = np.random.default_rng(0).normal(size=60)
    store = np.arange(60) % 3
    blocks = {"store": store, "X": X}
    model = grouped(estimator, blocks, y)
    own = clone(estimator).fit(X[store == 1], y[store == 1])
    assert_close(model.coef_[1], own.coef_, 1e-8)
    assert_close(model.predict(blocks)[store == 1], own.predict(X[store == 1]), 1e-8)


def test_scores():
    frame, y, weights = stores(LARGE, 2)
    model = grouped(dridge.Ridge(50), frame, y)
    predicted = model.predict(frame)
    assert_close(model.score(frame, y, weights), r2_score(y, predicted, sample_weight=weights))
    rows = frame.store == 20
    for metric, function in (("r2", r2_score), ("mse", mean_squared_error)):
        own = function(
            y[rows], predicted[rows], sample_weight=weights[rows], multioutput="raw_values"
        )
        assert_close(model.score_targets(frame, y, weights, metric=metric)[2], own)
    some = model.score_targets(frame[rows], y[rows], metric="correlation")
    assert_close(some[2, 1], np.corrcoef(y[rows, 1], predicted[rows, 1])[0, 1])
    assert np.isnan(np.delete(some, 2, axis=0)).all()
    y[17, 1] = np.nan
    with pytest.raises(ValueError, match="y has NaN at row 17, column 1"):
        model.score(frame, y)


def many(n_groups=3000, size=12, *, shuffled):
    rng = np.random.default_rng(0)
    store = np.repeat(rng.permutation(n_groups), size)
    store = rng.permutation(store) if shuffled else store
    X = rng.normal(size=(len(store), 20))
    return X, X[:, 0] * (store % 5) + rng.normal(size=len(store)), store


@pytest.mark.parametrize("shuffled", [False, True])
def test_groups_beyond_the_budget_take_more_passes_unless_they_are_sorted(shuffled, tmp_path):
    X, y, store = many(shuffled=shuffled)
    expected = grouped(dridge.Ridge(), {"store": store, "X": X}, y)
    stored = counted(tmp_path / "X", X, (500, 20))
    blocks = {"store": store, "X": stored}
    grouped(dridge.Ridge(), blocks, y)
    assert stored.passes == 1

    stored.reads.clear()
    model = dridge.Grouped(dridge.Ridge(), "store")
    with dridge.set_options(memory_limit="30MB"):
        assert peak_of(lambda: model.fit(blocks, y, out=tmp_path / "m")) < 30e6
    n_readings = sum(stored.reads.values()) / len(stored.reads)
    assert "taken" in str(model.plan_)
    assert n_readings > 2 if shuffled else n_readings < 1.3
    assert_close(model.coef_.compute(), expected.coef_)
    assert_close(model[7].coef_, expected.coef_[7])
    assert_close(model.predict(blocks), expected.predict(blocks))


def test_scores_hold_no_predictions():
    rng = np.random.default_rng(0)
    X = {"store": np.arange(60_000) % 50, "X": rng.normal(size=(60_000, 2))}
    Y = rng.normal(size=(60_000, 100))
    model = grouped(dridge.Ridge(), X, Y)
    with dridge.set_options(memory_limit="40MB"):
        assert peak_of(lambda: model.score(X, Y)) < 40e6 < Y.nbytes


@pytest.mark.parametrize("call", ["Grouped", "cross_predict", "rolling"])
def test_listing_the_rows_of_a_large_fit_is_within_the_limit_that_a_refusal_names(call):
    X, y = truth.regression(1_000_000, 1)
    X, y = da.from_array(X, (50_000, 1)), da.from_array(y, 50_000)
    estimator = dridge.Ridge(solver="tsqr", missing="mean")
    blocks = {"store": (np.arange(len(y)) % 2).astype("i1"), "X": X}
    work = {
        "Grouped": lambda: grouped(estimator, blocks, y),
        "cross_predict": lambda: dridge.cross_predict(estimator, X, y, cv=3),
        "rolling": lambda: dridge.rolling(estimator, X, y, step=500_000, halflife=1e5),
    }[call]
    with (
        dridge.set_options(memory_limit="25MB"),
        pytest.raises(ValueError, match="Listing") as refusal,
    ):
        work()
    limit = int(str(refusal.value).split('memory_limit="')[1].split("MB")[0])
    with dridge.set_options(memory_limit=f"{limit}MB"):
        assert peak_of(work) < 1e6 * limit


def test_a_group_and_its_parent_share_no_coefficients():
    frame, y, _ = stores(LARGE)
    model = grouped(dridge.Ridge(), frame, y)
    expected = model.predict(frame[model.feature_names_in_])
    model[10].coef_ *= 0
    assert np.array_equal(model.predict(frame), expected)
    model.coef_ = 2 * model.coef_
    assert np.array_equal(model[10].coef_, model.coef_[1])


def test_scikit_learn_routes_groups_to_the_folds():
    frame, y, _ = stores(LARGE)
    model = dridge.Grouped(dridge.RidgeCV(cv=GroupKFold(2)), "store")
    weeks = {"groups": np.arange(len(y)) % 7}
    with sklearn.config_context(enable_metadata_routing=True):
        assert cross_validate(model, frame, y, cv=2, params=weeks)["test_score"].min() > 0.5


def test_a_refusal_names_a_limit_that_suffices():
    X, y, store = many(shuffled=True)
    blocks = {"store": store, "X": X}
    with dridge.set_options(memory_limit="1MB"), pytest.raises(ValueError, match="out=") as refusal:
        grouped(dridge.Ridge(), blocks, y)
    limit = str(refusal.value).split('memory_limit="')[1].split('"')[0]
    with dridge.set_options(memory_limit=limit):
        assert grouped(dridge.Ridge(), blocks, y).coef_.shape == (3000, 20)


def test_a_group_too_large_to_load_is_fitted_where_it_lies(tmp_path):
    X, y, store = many(2, 40_000, shuffled=True)
    estimator = dridge.RidgeCV(GRID, cv=3, solver="tsqr")
    blocks = {"store": store, "X": counted(tmp_path / "X", X, (2000, 20))}
    with dridge.set_options(memory_limit="30MB"):
        model = grouped(estimator, blocks, y)
    assert_close(model.coef_[1], clone(estimator).fit(X[store == 1], y[store == 1]).coef_)


@pytest.mark.parametrize("kind", ["auto", "folds", "loo"])
def test_on_workers(kind, client, tmp_path):
    frame, y, weights = stores()
    frame.assign(y=y, w=weights).to_parquet(tmp_path / "t.parquet", row_group_size=100)
    t = dridge.table(tmp_path / "t.parquet")
    model = grouped(ESTIMATORS[kind](), t.drop(["y", "w"]), t["y"], t["w"])
    assert_as_loop(model, loop(ESTIMATORS[kind](), frame, y, weights))
    assert "workers" in str(model.plan_)
    assert_close(model.predict(t.drop(["y", "w"])).compute(), model.predict(frame))


@pytest.mark.parametrize("way", ["file", "lazy", "pickle", "out"])
@pytest.mark.parametrize("kind", ["alpha", "auto", "folds", "loo"])
def test_saving(kind, way, tmp_path):
    frame, y, _ = stores(t=2)
    frame["store"] = "shop " + frame.store.astype(str).str.zfill(2)
    model = grouped(ESTIMATORS[kind](), frame, y)
    if way == "pickle":
        loaded = pickle.loads(pickle.dumps(model))
    elif way == "out":
        loaded = grouped(ESTIMATORS[kind](), frame, y, out=tmp_path / "m.zip")
    else:
        dridge.save(model, tmp_path / "m")
        loaded = dridge.load(tmp_path / "m", lazy=way == "lazy")
    assert repr(loaded) == repr(model)
    np.testing.assert_array_equal(loaded.predict(frame), model.predict(frame))
    np.testing.assert_array_equal(loaded["shop 50"].coef_std(), model["shop 50"].coef_std())
    np.testing.assert_array_equal(loaded["shop 10"].coef_, model["shop 10"].coef_)
    assert str(dridge.report(loaded)) == str(dridge.report(model))


def test_many_groups_with_fits_of_their_own_are_saved_in_few_files(tmp_path):
    frame, y, _ = stores([30] * 40)
    model = grouped(ESTIMATORS["loo"](), frame, y)
    dridge.save(model, tmp_path / "m")
    assert len(list(tmp_path.rglob("*"))) < 100
    new = frame[COLUMNS]
    loaded = dridge.load(tmp_path / "m")[70]
    assert np.array_equal(
        loaded.predict(new, return_std=True), model[70].predict(new, return_std=True)
    )


def test_a_fit_resumes_from_its_checkpoint(tmp_path):
    X, y, store = many(300, 400, shuffled=True)
    blocks = {"store": store, "X": counted(tmp_path / "X", X, (2000, 20))}
    model = dridge.Grouped(dridge.RidgeCV(cv=2), "store")
    with dridge.set_options(checkpoint=tmp_path / "saved"):
        with pytest.MonkeyPatch.context() as patch:
            internals.replace(patch, "remove a checkpoint", lambda *_: None)
            expected = model.fit(blocks, y).coef_
        blocks["X"].reads.clear()
        assert np.array_equal(model.fit(blocks, y).coef_, expected)
    assert sum(blocks["X"].reads.values()) <= 2  # which tell that it is the same store


@pytest.mark.parametrize("weight", [1, 4])
@pytest.mark.parametrize("estimator", [dridge.Ridge(), dridge.RidgeCV()], ids=repr)
def test_a_group_whose_sums_would_show_a_row_is_saved_without_them(estimator, weight):
    frame, y, _ = stores(LARGE)
    row = np.flatnonzero(frame.store == 10)[5]
    frame["holiday"] = (np.arange(len(y)) == row).astype(float)
    model = grouped(clone(estimator), frame, y, np.where(frame.holiday, weight, 1))
    loaded = pickle.loads(pickle.dumps(model))
    assert np.array_equal(loaded[10].coef_, model[10].coef_)
    assert loaded[20].df_ == model[20].df_
    with pytest.raises(ValueError, match="store_basis=True"):
        loaded[10].coef_std()
    assert copy.deepcopy(model)[10].df_ == model[10].df_
    kept = pickle.loads(pickle.dumps(model.set_params(estimator__store_basis=True)))
    assert kept[10].df_ == model[10].df_


def test_the_report_counts_what_befell_the_groups():
    frame, y, _ = stores()
    frame = frame.rename(columns={"store": "<b>"})
    model = grouped(dridge.RidgeCV([1e-3, 1e-2]), frame, y, by="<b>")
    text = " ".join(str(dridge.report(model)).split())
    assert "9 groups by <b>, 4 columns" in text
    assert "1 of 9 groups could not be fitted" in text
    assert "the largest" in text
    assert "by <b>" not in dridge.report(model)._repr_html_()
    with pytest.raises(ValueError, match=r"model\[key\]"):
        cv_curve(model)


@pytest.mark.parametrize("kind", ["alpha", "loo"])
@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("heat", np.nan, r'X has NaN at row 123, column 2 \("heat"\)'),
        ("ads", np.inf, "X has infinity at row 123"),
        ("y", np.nan, "y has NaN at row 123"),
        ("w", -1.0, "sample_weight is negative at row 123"),
        ("w", np.nan, "sample_weight has NaN at row 123"),
        ("store", np.nan, 'no value for "store" at row 123'),
    ],
)
def test_a_bad_value_is_named_by_its_row(column, value, message, kind):
    frame, y, weights = stores(LARGE)
    frame = frame.astype(float).assign(y=y, w=weights + 1)
    frame.loc[123, column] = value
    with pytest.raises(ValueError, match=message):
        grouped(ESTIMATORS[kind](), frame.drop(columns=["y", "w"]), frame.y, frame.w)


def test_a_row_without_a_key_can_be_dropped():
    frame, y, _ = stores(LARGE)
    frame["store"] = frame.store.where(np.arange(len(y)) % 9 > 0)
    estimator = dridge.RidgeCV(cv=3, missing="drop")
    model = grouped(estimator, frame, y)
    assert_as_loop(model, loop(estimator, frame, y))
    assert np.array_equal(np.isnan(model.predict(frame)), frame.store.isna())
    assert np.isnan(model.predict(frame[frame.store.isna()])).all()
    with pytest.raises(ValueError, match="No row of X has a value"):
        model.fit(frame.assign(store=np.nan), y)


@pytest.mark.parametrize(
    ("estimator", "by", "message"),
    [
        (dridge.PCR(), "store", "takes a dridge.Ridge or a dridge.RidgeCV"),
        (
            dridge.Ridge(),
            "shop",
            'by names "shop", which is no column or block of X. X has "price"',
        ),
        (dridge.Ridge(), ["store", "store"], "a list of distinct names"),
        (dridge.Ridge(), 4, "by must be a name"),
        (dridge.Ridge(-1), "store", "alpha must be finite"),
        (dridge.RidgeCV(cv=[([0], [1])]), "store", "cv lists rows"),
        (dridge.RidgeCV(cv=500), "store", "No group can be fitted.*cv=500 needs 500 rows"),
    ],
)
def test_refusals(estimator, by, message):
    frame, y, _ = stores(LARGE)
    with pytest.raises(ValueError, match=message):
        dridge.Grouped(estimator, by).fit(frame, y)
