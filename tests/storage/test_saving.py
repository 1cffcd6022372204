"""What is saved comes back the same, or is refused in so many words."""

import json
import subprocess
import sys
import uuid

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import zarr
from dask.sizeof import sizeof
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from sklearn import model_selection as ms
from sklearn.base import clone
from sklearn.linear_model import Ridge as TheirRidge

import dridge
from dridge.core.records import flatten, unflatten
from dridge.storage import layout
from tests import internals
from tests.saved import samples
from tests.saved.samples import X, y


@pytest.fixture
def again(tmp_path):
    def through_a_file(value):
        dridge.save(value, tmp_path / "saved.zarr", overwrite=True)
        return dridge.load(tmp_path / "saved.zarr")

    return through_a_file


@pytest.mark.parametrize("name", samples.SAMPLES)
def test_a_loaded_value_answers_all_that_the_original_does_with_the_same_bits(name, tmp_path):
    original = samples.SAMPLES[name]()
    if hasattr(original, "store_basis"):
        getattr(original, "estimator", original).set_params(store_basis=True)
    samples.save(original, tmp_path / "saved.zarr")
    loaded = dridge.load(tmp_path / "saved.zarr")
    assert type(loaded) is type(original)
    assert repr(getattr(loaded, "plan_", None)) == repr(getattr(original, "plan_", None))
    np.testing.assert_equal(samples.results(name, loaded), samples.results(name, original))


def test_the_samples_are_asked_about_more_than_predictions():
    answered = set(samples.results("ridgecv", samples.SAMPLES["ridgecv"]()))
    assert {"return_std", "coef_covariance", "leverage", "path_.coef", "partial_fit"} <= answered


@pytest.mark.parametrize(
    "location", ["a/b/m.zarr", "m.zip", "odd [name]*", "file://{tmp}/m.zarr", "memory://{id}/m"]
)
def test_every_kind_of_place_is_written_replaced_and_guarded(location, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    location = location.format(tmp=tmp_path, id=uuid.uuid4().hex)
    with pytest.raises(FileNotFoundError, match="no dridge file"):
        dridge.load(location)
    dridge.save(dridge.summarize(X, y), location)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        dridge.save(dridge.summarize(X[:9], y[:9]), location)
    assert dridge.load(location).n_samples == 30
    dridge.save(dridge.summarize(X[:9], y[:9]), location, overwrite=True)
    assert dridge.load(location).n_samples == 9
    assert not list(tmp_path.rglob("*partial*"))
    assert len(list(tmp_path.rglob("arrays-*"))) <= 1


def test_the_documented_layout_is_plain_zarr(tmp_path):
    model = dridge.Ridge().fit(X, y)
    dridge.save(model, tmp_path / "m.zarr")
    root = zarr.open_group(tmp_path / "m.zarr", mode="r")
    manifest = root.attrs["dridge"]
    assert (manifest["format_version"], manifest["class"]) == (layout.FORMAT_VERSION, "Ridge")
    arrays = root[manifest["group"]]
    assert set(arrays.array_keys()) == set(manifest["arrays"])
    np.testing.assert_array_equal(arrays["model.solution.coef"][0], model.coef_)


def test_arrays_of_several_chunks_in_either_order(again, monkeypatch):
    internals.set_thresholds(monkeypatch, saved_chunk_bytes=8 * 40)
    model = dridge.RidgeCV(samples.GRID, store_basis=False).fit(*samples.rows(60, 50))
    np.testing.assert_array_equal(again(model).path_.coef(), model.path_.coef())
    model.coef_ = np.asfortranarray(samples.table(3, 50))
    loaded = again(model).coef_
    np.testing.assert_array_equal(loaded, model.coef_)
    assert loaded.flags.fnc


def test_loaded_summaries_merge_into_the_fit_of_all_rows(again):
    days = [again(dridge.summarize(samples.frame(X[at]), y[at])) for at in np.s_[:11, 11:]]
    model = dridge.Ridge(0.3).fit_summary(sum(days))
    np.testing.assert_allclose(model.coef_, TheirRidge(0.3).fit(X, y).coef_, rtol=1e-11)
    other = dridge.summarize(samples.frame(X).rename(columns={"age": "year"}), y)
    with pytest.raises(ValueError, match="year"):
        days[0] + again(other)


def test_partial_fit_goes_on_across_saves(again):
    model = again(again(dridge.Ridge(0.3).partial_fit(X[:9], y[:9])).partial_fit(X[9:], y[9:]))
    np.testing.assert_allclose(model.coef_, TheirRidge(0.3).fit(X, y).coef_, rtol=1e-11)


def test_labels_are_still_checked_after_loading(again):
    model = again(dridge.Ridge().fit(samples.by_row(samples.field(X)), y))
    for dimension in ("site", "day"):
        with pytest.raises(ValueError, match=dimension):
            model.predict(samples.field(X).isel({dimension: [1, 0]}))


def test_coefficients_assigned_after_the_fit_are_kept(again):
    model = dridge.Ridge().fit(X, y)
    model.coef_, model.intercept_ = model.coef_.round(1), 7.0
    np.testing.assert_array_equal(again(model).predict(X), model.predict(X))


GROUPS = np.arange(30) % 5


@pytest.mark.parametrize(
    "cv",
    [
        ms.KFold(3, shuffle=True, random_state=4),
        ms.ShuffleSplit(3, test_size=0.3, random_state=np.random.RandomState(1)),
        ms.RepeatedKFold(n_splits=3, n_repeats=2, random_state=2),
        ms.TimeSeriesSplit(3, gap=1),
        ms.PredefinedSplit(GROUPS - 1),
        ms.LeaveOneGroupOut(),
        list(ms.KFold(2).split(X)),
        [(range(20), list(range(20, 30))), (GROUPS > 0, GROUPS == 0)],
    ],
    ids=lambda cv: type(cv).__name__,
)
def test_a_loaded_cv_makes_the_splits_that_the_original_would_make_next(cv, again):
    groups = GROUPS if isinstance(cv, ms.LeaveOneGroupOut) else None
    model = dridge.RidgeCV(samples.GRID, cv=cv).fit(X, y, groups=groups)
    loaded = clone(again(model))
    assert type(loaded.cv) is type(cv)
    np.testing.assert_array_equal(
        loaded.fit(X, y, groups=groups).fold_errors_, model.fit(X, y, groups=groups).fold_errors_
    )


@pytest.mark.parametrize("make", [samples.OwnSplitter, lambda: ms.KFold(3).split(X)])
def test_a_cv_that_is_code_is_left_out_with_a_warning_and_never_replaced_by_another(make, again):
    model = dridge.RidgeCV(cv=make()).fit(X, y)
    with pytest.warns(UserWarning, match="cv holds a .* not saved"):
        loaded = again(model)
    np.testing.assert_array_equal(again(loaded).cv_errors_, model.cv_errors_)
    with pytest.raises(ValueError, match="was not saved"):
        loaded.fit(X, y)
    assert loaded.set_params(cv=make()).fit(X, y).alpha_ == model.alpha_


def test_parameters_keep_their_types(again):
    loaded = again(dridge.RidgeCV([1, 2.5], penalty_factor=(1, 1, 0, 1)).fit(X, y))
    assert (loaded.alphas, loaded.penalty_factor) == ([1, 2.5], (1, 1, 0, 1))
    loaded = again(dridge.Ridge(penalty_factor=pd.Series([1.0, 2, 3, 4])).fit(X, y))
    assert loaded.penalty_factor.tolist() == [1, 2, 3, 4]
    weights = {np.int64(0): 1.0, 1: 3.0}
    loaded = again(dridge.RidgeClassifierCV(class_weight=weights).fit(X, GROUPS % 2))
    assert loaded.class_weight == weights


@pytest.mark.parametrize("random", [np.random.RandomState(3), np.random.default_rng(3)])
def test_a_random_generator_goes_on_where_it_was(random, again):
    random.standard_normal()
    model = dridge.KernelRidge().fit(X, y).set_params(random_state=random)
    assert again(model).random_state.standard_normal() == random.standard_normal()


class Subclass(dridge.Ridge):
    pass


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (dridge.Ridge, "not fitted"),
        (lambda: TheirRidge().fit(X, y), "save takes a dridge"),
        (lambda: Subclass().fit(X, y), "no subclass"),
        (lambda: dridge.KernelRidge(kernel=lambda a, b: a @ b.T).fit(X, y), "kernel.*no code"),
    ],
)
def test_what_cannot_be_saved_is_refused_and_nothing_is_written(make, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        dridge.save(make(), tmp_path / "m.zarr")
    assert not list(tmp_path.iterdir())


def test_summaries_are_saved_and_loaded_without_scikit_learn(tmp_path):
    dridge.save(dridge.summarize(X, y), tmp_path / "a")
    script = (
        "import dridge, sys; dridge.save(dridge.load('a'), 'b'); print('sklearn' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path).strip() == b"False"


@settings(max_examples=12)
@given(
    cuts=st.lists(st.integers(0, 30), max_size=5),
    widths=st.sampled_from([(4,), (1, 3)]),
    known=st.booleans(),
    target=st.sampled_from([y, samples.Y]),
)
def test_predictions_go_to_zarr_for_any_chunking(cuts, widths, known, target, tmp_path):
    lazy = da.from_array(X, chunks=(tuple(np.diff([0, *sorted(cuts), 30])), widths))
    lazy = lazy if known else lazy[da.ones(30, dtype=bool, chunks=lazy.chunks[:1])]
    path = tmp_path / uuid.uuid4().hex
    dridge.Ridge().fit(X, target).predict(lazy).to_zarr(str(path))
    truth = TheirRidge().fit(X, target).predict(X)
    np.testing.assert_allclose(zarr.open_array(path, mode="r")[:], truth, rtol=1e-10)


def test_dask_sees_the_size_of_the_arrays_in_a_record():
    assert 8 * 100**2 < sizeof(dridge.summarize(*samples.rows(3, 100))) < 9 * 100**2


ARRAYS = hnp.arrays(
    st.sampled_from(["f8", "f4", "i2", "u8", "?", "U3", "S2", "M8[ns]", "m8[D]"]).map(np.dtype),
    hnp.array_shapes(min_dims=0, min_side=0, max_side=3),
)
PLAIN = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary()
VALUES = st.recursive(
    PLAIN | ARRAYS,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner, inner)
        | st.dictionaries(st.sampled_from(["array", "record", "a/b", 1, None]), inner, max_size=3)
    ),
)


@given(VALUES)
def test_plain_values_survive_strict_json(value):
    tree, arrays = flatten(value)
    assert repr(unflatten(json.loads(json.dumps(tree, allow_nan=False)), arrays)) == repr(value)
