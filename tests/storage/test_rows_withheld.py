"""Files and pickles of linear models and summaries give no training row away."""

import copy
import io
import pickle

import cloudpickle
import joblib
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import LeaveOneOut

import dridge
from dridge.reporting import facts_of
from tests import truth

N, P = 23, 120
GRID = np.geomspace(1e-1, 1e4, 30)
rng = np.random.default_rng(0)
X, y, w = rng.normal(size=(N, P)), rng.normal(size=N), rng.uniform(1, 2, N)
GAPS = np.where(np.eye(N, 2, dtype=bool), np.nan, rng.normal(size=(N, 2)))
TALL_X, TALL_Y = rng.normal(size=(300, 5)), rng.normal(size=300)
BANDS = np.arange(P) % 2

WIDE = {
    "one alpha": lambda **given: dridge.Ridge(**given).fit(X, y, w),
    "chosen alpha": lambda **given: dridge.RidgeCV(GRID, **given).fit(X, y, w),
    "no intercept": lambda **given: dridge.RidgeCV(fit_intercept=False, **given).fit(X, y),
    "standardised": lambda **given: dridge.RidgeCV(cv=3, standardize=True, **given).fit(X, y),
    "covariates": lambda **given: dridge.RidgeCV(penalty_factor=np.arange(P) // 20, **given).fit(
        X, y
    ),
    "gram": lambda **given: dridge.Ridge(solver="gram", **given).fit(X, y),
    "tsqr": lambda **given: dridge.RidgeCV(solver="tsqr", **given).fit(X, y),
    "penalty matrix": lambda **given: dridge.RidgeCV(
        penalty_matrix=dridge.difference_penalty(P, order=1), **given
    ).fit(X, y),
    "summary": lambda **given: dridge.RidgeCV(**given).fit_summary(dridge.summarize(X, y)),
    "batches": lambda **given: (
        dridge.Ridge(**given).partial_fit(X[:9], y[:9]).partial_fit(X[9:], y[9:])
    ),
    "gaps": lambda **given: dridge.RidgeCV(missing="per_target", **given).fit(X, GAPS),
    "other alpha": lambda **given: dridge.Ridge(**given).fit(X, y).with_alpha(3.0),
    "bands": lambda **given: dridge.BandedRidgeCV(BANDS, **given).fit(X, y, w),
    "bands by gram": lambda **given: dridge.BandedRidgeCV(BANDS, solver="gram", **given).fit(X, y),
}
OTHERS = {
    "path": lambda: dridge.RidgeCV(GRID, store_basis=False).fit(X, y),
    "cg": lambda: dridge.RidgeCV(GRID, solver="cg").fit(X, y),
    "positive": lambda: dridge.Ridge(positive=True, solver="gram").fit(X, y),
    "components": lambda: dridge.PCR(3).fit(X, y),
    "classes": lambda: dridge.RidgeClassifier().fit(X, y > 0),
    "classes, chosen": lambda: dridge.RidgeClassifierCV().fit(X, y > 0),
}


def arrays_in_file(path):
    root = zarr.open_group(path, mode="r")
    return [array[...] for _, array in root[root.attrs["dridge"]["group"]].arrays()]


def arrays_in_pickle(value):
    found = []

    class Collector(pickle.Pickler):
        def reducer_override(self, item):
            if isinstance(item, np.ndarray):
                found.append(item)
            return NotImplemented

    Collector(io.BytesIO()).dump(value)
    return found


@pytest.fixture(params=["file", "pickle"])
def sent(request, tmp_path):
    """A function that gives a value as it arrives elsewhere, and the arrays that travelled."""

    def through(value):
        if request.param == "pickle":
            return pickle.loads(pickle.dumps(value)), arrays_in_pickle(value)
        dridge.save(value, tmp_path / "saved", overwrite=True)
        return dridge.load(tmp_path / "saved"), arrays_in_file(tmp_path / "saved")

    return through


def holds_any(arrays, *data):
    values = np.concatenate([np.ravel(each) for each in data])
    return any(np.isin(array, values).any() for array in arrays if array.dtype == float)


def span_in(arrays):
    """How many dimensions of the rows' span the arrays hold vectors of."""
    vectors = [
        np.moveaxis(array, axis, -1).reshape(-1, P)
        for array in arrays
        for axis in range(array.ndim)
        if array.dtype == float and array.shape[axis] == P
    ]
    vectors = np.vstack(vectors)
    outside = vectors - vectors @ np.linalg.pinv(X) @ X
    is_inside = np.linalg.norm(outside, axis=1) < 1e-6 * np.linalg.norm(vectors, axis=1)
    return np.linalg.matrix_rank(vectors[is_inside]) if is_inside.any() else 0


def assert_refused(ask):
    with pytest.raises((ValueError, AttributeError), match="store_basis=True"):
        ask()


@pytest.mark.in_turn
@pytest.mark.parametrize("name", [*WIDE, *OTHERS])
def test_a_wide_model_leaves_with_its_results_and_without_its_rows(name, sent):
    model = {**WIDE, **OTHERS}[name]()
    loaded, arrays = sent(model)
    assert not holds_any(arrays, X, y, w, GAPS)
    assert span_in(arrays) <= len(np.atleast_2d(model.coef_))
    assert not [array for array in arrays if array.shape == (N, N)]
    assert_array_equal(loaded.predict(X), model.predict(X))
    for attribute in ("df_", "noise_variance_", "alpha_", "cv_errors_", "best_score_"):
        if hasattr(model, attribute):
            assert_allclose(getattr(loaded, attribute), getattr(model, attribute), rtol=1e-12)
    facts, own = facts_of(loaded), facts_of(model)
    for fact in ("r2", "rank", "column_std", "condition_before", "condition_after"):
        assert_allclose(facts.get(fact, 0), own.get(fact, 0), rtol=1e-12)
    assert_array_equal(sent(loaded)[0].predict(X), model.predict(X))


@pytest.mark.in_turn
@pytest.mark.parametrize("name", WIDE)
def test_what_needs_the_basis_says_so_and_works_with_it(name, sent):
    model = WIDE[name]()
    loaded, (whole, arrays) = sent(model)[0], sent(WIDE[name](store_basis=True))
    if name in ("one alpha", "chosen alpha", "gram", "bands"):
        assert span_in(arrays) >= N - 1
    questions = [
        lambda each: each.coef_std(),
        lambda each: each.predict(X, return_std=True)[1],
        lambda each: each.leverage(X),
    ]
    if "bands" not in name:
        questions.append(lambda each: each.with_alpha(7.0).coef_)
    if name not in ("gaps", "no intercept", "standardised"):
        questions.append(lambda each: copy.copy(each).partial_fit(X[:5], -y[:5]).coef_)
    for ask in questions:
        assert_refused(lambda ask=ask: ask(loaded))
        assert_allclose(ask(whole), ask(model), rtol=1e-6, atol=1e-12)


@pytest.mark.each_once
@pytest.mark.parametrize("solver", ["auto", "cg"])
def test_the_path_keeps_its_criteria_and_needs_the_option_for_coefficients(solver, sent):
    model = dridge.RidgeCV(GRID, solver=solver).fit(X, y)
    path = sent(model)[0].path_
    assert_allclose([path.df, path.gcv], [model.path_.df, model.path_.gcv], rtol=1e-12)
    assert_refused(lambda: path.coef(GRID[-1]))
    path = sent(model.set_params(store_basis=True).fit(X, y))[0].path_
    assert_allclose(path.coef(GRID[-1]), truth.ridge(X, y, GRID[-1])[0], atol=1e-9)


def test_a_positive_fit_needs_the_option_for_another_alpha(sent):
    model = OTHERS["positive"]()
    assert_refused(lambda: sent(model)[0].with_alpha(3.0))
    whole = sent(model.set_params(store_basis=True))[0]
    assert_allclose(whole.with_alpha(3.0).coef_, model.set_params(alpha=3.0).fit(X, y).coef_)


def test_joblib_cloudpickle_and_out_follow_the_rule(tmp_path):
    model = dridge.Ridge().fit(X, y)
    model.coef_std()  # which leaves the decomposition in a cache
    joblib.dump(model, tmp_path / "joblib")
    for written in ((tmp_path / "joblib").read_bytes(), cloudpickle.dumps(model)):
        assert len(written) < X.nbytes
        assert y[0].tobytes() not in written
    dridge.Ridge().fit(X, y, out=tmp_path / "out")
    assert span_in(arrays_in_file(tmp_path / "out")) == 1


@pytest.mark.parametrize("make", [copy.copy, copy.deepcopy])
def test_a_copy_in_the_same_process_keeps_everything(make):
    model = dridge.RidgeCV().fit(X, y)
    twin = make(model)
    assert_array_equal(twin.coef_std(), model.coef_std())
    twin.fit(X, -y)
    assert_allclose(twin.coef_, -model.coef_)


def test_coefficients_that_stay_factored_are_pickled_without_their_basis():
    Y = rng.normal(size=(N, 600))
    model = dridge.Ridge().fit(X, Y)
    assert "coef_" not in vars(model)
    assert not [each for each in arrays_in_pickle(model) if each.shape in ((P, N - 1), (P, N))]
    assert_allclose(pickle.loads(pickle.dumps(model)).coef_, truth.ridge(X, Y, 1.0)[0], atol=1e-10)


def test_with_no_room_to_decompose_a_model_still_leaves_and_predicts(sent):
    model = dridge.Ridge().fit(X, y)
    with dridge.set_options(memory_limit=1000):
        loaded, arrays = sent(model)
    assert not holds_any(arrays, X, y)
    assert_array_equal(loaded.predict(X), model.predict(X))
    assert "store_basis=True" in str(dridge.report(loaded))
    assert_refused(lambda: loaded.df_)
    assert_refused(lambda: loaded.with_alpha(2.0))
    assert sent(model)[0].df_ == model.df_


def test_batches_too_few_to_solve_are_not_pickled():
    model = dridge.RidgeCV().partial_fit(X[:1], y[:1])
    assert_refused(lambda: pickle.dumps(model))
    loaded = pickle.loads(pickle.dumps(model.set_params(store_basis=True)))
    assert loaded.partial_fit(X[1:], y[1:]).n_samples_ == N


TALL = {
    "summary": lambda: dridge.summarize(TALL_X, TALL_Y),
    "summary by QR": lambda: dridge.summarize(TALL_X, TALL_Y, solver="tsqr"),
    "one alpha": lambda: dridge.Ridge().fit(TALL_X, TALL_Y),
    "chosen alpha": lambda: dridge.RidgeCV().fit(TALL_X, TALL_Y),
    "batches": lambda: dridge.Ridge().partial_fit(TALL_X, TALL_Y).partial_fit(TALL_X, TALL_Y),
    "bands": lambda: dridge.BandedRidgeCV([0, 0, 1, 1, 1]).fit(TALL_X, TALL_Y),
    "components": lambda: dridge.PCR(2).fit(TALL_X, TALL_Y),
    "dual": lambda: dridge.Ridge(solver="dual").fit(TALL_X, TALL_Y),
}


@pytest.mark.in_turn
@pytest.mark.parametrize("name", TALL)
def test_no_row_of_tall_data_is_the_origin_of_its_mean(name, sent):
    value = TALL[name]()
    loaded, arrays = sent(value)
    assert not holds_any(arrays, TALL_X, TALL_Y)
    if name != "dual" and hasattr(value, "coef_std"):
        assert_allclose(loaded.coef_std(), value.coef_std())


def test_summaries_far_from_0_merge_exactly_after_they_are_sent(sent):
    far = TALL_X + 1e12
    halves = [sent(dridge.summarize(far[at], TALL_Y[at]))[0] for at in np.s_[:100, 100:]]
    coef = dridge.Ridge().fit_summary(sum(halves)).coef_
    assert_allclose(coef, truth.ridge(far - 1e12, TALL_Y, 1.0)[0], rtol=1e-11)


def test_a_summary_of_few_rows_is_not_saved_until_it_is_merged(tmp_path):
    few = dridge.summarize(TALL_X[:6], TALL_Y[:6])
    with pytest.raises(ValueError, match=r"6 row.*Merge it with others until it has 7 rows"):
        dridge.save(few, tmp_path / "summary")
    assert not list(tmp_path.iterdir())
    dridge.save(few + dridge.summarize(TALL_X[6:7], TALL_Y[6:7]), tmp_path / "summary")
    assert dridge.load(tmp_path / "summary").n_samples == 7


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("kind", ["level", "sparse column", "class"])
def test_a_tall_model_keeps_its_sums_unless_one_of_them_is_a_single_row(kind, count, sent):
    is_rare = np.arange(300) < count
    if kind == "class":
        data, target = TALL_X, np.where(is_rare, 2, TALL_Y > 0)
        model = dridge.RidgeClassifier().fit(data, target)
    else:
        column = pd.Categorical(is_rare) if kind == "level" else is_rare * 0.37
        data, target = pd.DataFrame(TALL_X, columns=list("abcde")).assign(f=column), TALL_Y
        model = dridge.Ridge().fit(data, target)
    loaded, arrays = sent(model)
    assert loaded.df_ == pytest.approx(model.df_)
    if count == 1:
        assert not holds_any(arrays, TALL_X)
        assert_refused(lambda: loaded.with_alpha(2.0))
    else:
        assert_allclose(loaded.with_alpha(2.0).coef_, model.with_alpha(2.0).coef_)


@pytest.mark.parametrize("gap", [1, 100])
def test_targets_whose_rows_differ_little_keep_no_sums_to_subtract(gap, sent):
    Y = np.c_[TALL_Y, TALL_Y]
    Y[:gap, 1] = np.nan
    model = dridge.RidgeCV(missing="per_target", standardize=True).fit(TALL_X, Y)
    loaded, arrays = sent(model)
    rest = TALL_X[gap:]
    moments = (rest.mean(axis=0), rest.var(axis=0), rest.std(axis=0))
    held = [np.allclose(a, each) for a in arrays if a.shape == (5,) for each in moments]
    assert any(held) == (gap > 1)
    assert_allclose(loaded.df_, model.df_)
    if gap > 1:
        assert_allclose(loaded.coef_std(), model.coef_std())


@pytest.mark.each_once
@pytest.mark.parametrize(
    ("settings", "name"),
    [
        ({"store_cv_results": True, "scoring": "r2"}, "cv_results_"),
        ({"cv": list(LeaveOneOut().split(range(30)))}, "fold_errors_"),
    ],
)
def test_results_for_each_row_need_the_option(settings, name, sent):
    model = dridge.RidgeCV([1.0, 1e9], **settings).fit(TALL_X[:30], TALL_Y[:30])
    loaded = sent(model)[0]
    assert_refused(lambda: getattr(loaded, name))
    assert_array_equal(loaded.cv_errors_, model.cv_errors_)
    whole = sent(model.set_params(store_basis=True))[0]
    assert_array_equal(getattr(whole, name), getattr(model, name))


@pytest.mark.parametrize("kind", ["pandas", "xarray"])
def test_the_labels_of_rows_do_not_leave(kind, tmp_path):
    ids = [f"patient{i}" for i in range(N)]
    data = pd.DataFrame(X, ids), pd.Series(y, ids)
    if kind == "xarray":
        coords = {"id": ids, "ward": ("id", ids)}
        data = xr.DataArray(X, coords, ("id", "gene")), xr.DataArray(y, coords, "id")
    model = dridge.RidgeCV(cv=3).fit(*data, groups=np.array(ids))
    dridge.save(model, tmp_path / "model")
    assert b"patient" not in pickle.dumps(model) + (tmp_path / "model/zarr.json").read_bytes()


def test_a_worker_sends_its_client_the_whole_fit_and_summaries_of_few_rows(client):
    wide, target = truth.regression(520, 600)
    model = dridge.Ridge().fit(wide, target)
    assert "A worker solves" in repr(model.plan_)
    assert_allclose(model.leverage(wide), np.diagonal(truth.hat_matrix(wide, 1.0)), rtol=1e-7)

    parts = [client.submit(dridge.summarize, X[at], y[at]) for at in np.s_[:1, 1:]]
    merged = dridge.Ridge().fit_summary(sum(client.gather(parts)))
    assert_allclose(merged.coef_, truth.ridge(X, y, 1.0)[0], atol=1e-10)

    returned = client.submit(dridge.Ridge().fit, X, y).result()
    assert returned.df_ == pytest.approx(merged.df_)
    assert_refused(returned.coef_std)


@pytest.mark.parametrize("way", ["fit", "folds", "gaps", "batches"])
def test_a_level_of_one_heavy_row_is_withheld(way):
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=(200, 2)), np.arange(200) == 7]
    y = rng.normal(size=(200, 2))
    weights = 1 + 4 * X[:, 2]
    model = dridge.RidgeCV(cv=3 if way == "folds" else "gcv")
    if way == "gaps":
        y[100:, 0] = np.nan
        model.set_params(missing="per_target")
    if way == "batches":
        model.partial_fit(X[8:], y[8:]).partial_fit(X[:8], y[:8], weights[:8])
    else:
        model.fit(X, y, weights)
    with pytest.raises(ValueError, match="store_basis=True"):
        pickle.loads(pickle.dumps(model)).coef_std()
