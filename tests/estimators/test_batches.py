"""`partial_fit` in small batches, which wait in a buffer, and with classes."""

import pickle
import tracemalloc

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from sklearn import linear_model

import dridge
from tests import internals, truth
from tests.truth import assert_close

NAMES = np.array(["ant", "bee", "cat", "dromedary"])
KINDS = [np.asarray, np.asfortranarray, scipy.sparse.csc_array, pd.DataFrame, da.from_array]


@given(
    seed=st.integers(0, 10**6),
    classes=st.sampled_from([0, 2, 4]),
    is_sorted=st.booleans(),
    solver=st.sampled_from(["auto", "tsqr"]),
    fit_intercept=st.booleans(),
)
def test_any_batches_equal_one_fit(seed, classes, is_sorted, solver, fit_intercept):
    rng, (X, y) = np.random.default_rng(seed), truth.regression(48, 4, seed=seed)
    w, settings = truth.weights(48, seed=seed), {"fit_intercept": fit_intercept}
    w[0], X[rng.integers(1, 48, 3), 1], model, theirs = 1, np.nan, dridge.Ridge, linear_model.Ridge
    if classes:
        codes = rng.permutation(classes)[np.arange(48) * classes // 48]
        y = NAMES[codes if is_sorted else rng.permutation(codes)]
        model, theirs = dridge.RidgeClassifier, linear_model.RidgeClassifier
        settings["class_weight"] = {"bee": 2.5}
    model, complete = model(solver=solver, missing="drop", **settings), ~np.isnan(X[:, 1])
    for rows in np.split(np.arange(48), np.unique(rng.integers(1, 48, 9))):
        kind = KINDS[rng.integers(5)] if rng.random() < 0.4 else np.asarray
        model.partial_fit(kind(X[rows]), y[rows], sample_weight=w[rows])
        if rows[0] > 30 and rng.random() < 0.3:
            assert model.n_samples_ == np.count_nonzero((w * complete)[: rows[-1] + 1])
    theirs = theirs(**settings).fit(X[complete], y[complete], w[complete])
    assert_close(model.coef_, np.squeeze(theirs.coef_))
    assert_close(model.intercept_, theirs.intercept_)
    assert model.n_dropped_ == np.count_nonzero(w * ~complete)


def test_small_batches_are_copied_and_summarised_together(monkeypatch):
    X, y = truth.regression(400, 3)
    model = dridge.RidgeCV()
    internals.set_thresholds(monkeypatch, most_batches=50)
    passes = internals.calls_of(monkeypatch, "summarise batches")
    reused = np.empty((4, 4))
    for rows in np.split(np.c_[X, y], 100):
        reused[...] = rows
        model.partial_fit(reused[:, :3], reused[:, 3])
    assert len(passes) == 2
    assert X[-1].tobytes() not in pickle.dumps(model)
    assert_close(model.coef_, dridge.RidgeCV().fit(X, y).coef_, 1e-8)


def test_the_buffer_keeps_to_the_budget():
    (X, y), model = truth.regression(500, 60), dridge.Ridge()
    tracemalloc.start()
    with dridge.set_options(memory_limit="48MB"):
        for _ in range(250):  # 60 MB
            model.partial_fit(X, y)
        assert_close(model.coef_, truth.ridge(X, y, 1 / 250)[0], 1e-7)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 24e6


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": [[1, np.inf, 1]]}, "X has infinity at row 0, column 1"),
        ({"X": [[1, 1e200, 1]]}, "overflow"),
        ({"y": [None]}, "no label at row 0"),
        ({"y": [1]}, "y holds numbers, but the classes are text"),
        ({"y": [[0, 1]]}, "y has 2 columns"),
        ({"sample_weight": [-1]}, "negative at row 0"),
        ({"classes": ["ant", "bee"]}, 'classes lacks "cat", which y has'),
        ({"classes": ["ant", "cat"]}, 'classes lacks "bee", which earlier rows had'),
        ({"classes": "ant"}, "classes must be a list"),
    ],
)
def test_a_bad_batch_fails_at_once_and_leaves_no_trace(change, message):
    X, y = truth.regression(20, 3)[0], NAMES[np.arange(20) % 2]
    model = dridge.RidgeClassifier().partial_fit(X[:10], y[:10]).partial_fit(X[10:], y[10:])
    with pytest.raises(ValueError, match=message):
        model.partial_fit(**{"X": X[:1], "y": ["cat"], **change})
    assert_close(model.coef_, linear_model.RidgeClassifier().fit(X, y).coef_.ravel())


@pytest.mark.parametrize("shape", [(40, 4), (12, 30)])
def test_a_saved_classifier_goes_on_and_learns_a_class(tmp_path, shape):
    X, y = truth.regression(*shape)[0], np.r_[np.arange(shape[0] - 3) % 2 * 5, 3, 3, 0]
    first = dridge.RidgeClassifierCV([0.3, 8], store_basis=True).fit(X[:-3], y[:-3])
    dridge.save(first, tmp_path / "model")
    model = dridge.load(tmp_path / "model").partial_fit(X[-3:], y[-3:])
    assert model.classes_.tolist() == [0, 3, 5]
    assert_close(model.coef_, dridge.RidgeClassifierCV([0.3, 8]).fit(X, y).coef_, 1e-9)


def test_declared_classes_need_no_rows():
    X = truth.regression(20, 3)[0]
    model = dridge.RidgeClassifier().partial_fit(X, ["bee"] * 20, NAMES)
    assert (model.predict(X) == "bee").all()
    assert (model.decision_function(X) == [-1, 1, -1, -1]).all()
    with pytest.raises(ValueError, match="only one class"):
        dridge.RidgeClassifier().partial_fit(X, ["bee"] * 20).predict(X)
    with pytest.raises(ValueError, match="compute_class_weight"):
        dridge.RidgeClassifier(class_weight="balanced").partial_fit(X, ["bee"] * 20)
    with pytest.warns(UserWarning, match='class_weight has "0", which y does not'):
        dridge.RidgeClassifier(class_weight={"0": 2}).partial_fit(X, np.arange(20) % 2).predict(X)


def test_several_labels_for_each_row():
    X, scores = truth.regression(30, 3, 3)
    Y, model = (scores > np.median(scores, axis=0)).astype(int), dridge.RidgeClassifier()
    for rows in np.split(np.arange(30), 10):
        model.partial_fit(X[rows], Y[rows])
    assert_close(model.coef_, linear_model.RidgeClassifier().fit(X, Y).coef_)


def test_levels_that_come_late():
    X, y = truth.regression(30, 1)
    frame = pd.DataFrame({"x": X[:, 0], "town": pd.Categorical([*"mn" * 9, *"amz" * 4])})
    model = dridge.Ridge()
    for start in range(0, 30, 2):
        model.partial_fit(frame[start : start + 2], y[start : start + 2])
    assert_close(model.coef_, truth.ridge(pd.get_dummies(frame), y, 1.0)[0])


@pytest.mark.cuda
def test_batches_on_a_gpu(cupy):
    X, y, model = truth.regression(40, 3)[0], np.arange(40) % 3, dridge.RidgeClassifier()
    for rows in np.split(np.arange(40), 10):
        side = np.asarray if rows[0] == 20 else cupy.asarray
        model.partial_fit(side(X[rows]), side(y[rows]), sample_weight=side(rows + 1.0))
    assert_close(model.coef_, linear_model.RidgeClassifier().fit(X, y, np.arange(1, 41)).coef_)
