"""The classifier, against scikit-learn's and with labels of every kind."""

import tracemalloc

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
from sklearn import linear_model
from sklearn.model_selection import StratifiedKFold
from sklearn.utils.estimator_checks import parametrize_with_checks

import dridge
from tests import stores, truth
from tests.truth import assert_close

ALPHAS = [0.1, 10.0, 100.0, 1e4]
NAMES = np.array(["ant", "bee", "cat", "dog"])


def labelled(n=120, p=5, classes=4):
    X, scores = truth.regression(n, p, classes, noise=2)
    return X, (scores - scores.mean(axis=0)).argmax(axis=1)


@parametrize_with_checks([dridge.RidgeClassifier(), dridge.RidgeClassifierCV()])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("class_weight", [None, "balanced", {"bee": 3.0}])
@pytest.mark.parametrize(("shape", "classes"), [((120, 5), 2), ((120, 5), 4), ((30, 50), 3)])
def test_it_equals_scikit_learn(shape, classes, class_weight):
    (X, y), w = labelled(*shape, classes), truth.weights(shape[0], zeros=0)
    ours = dridge.RidgeClassifierCV(ALPHAS, cv="loo", class_weight=class_weight).fit(X, NAMES[y], w)
    theirs = linear_model.RidgeClassifierCV(ALPHAS, class_weight=class_weight).fit(X, NAMES[y], w)
    assert ours.alpha_ == theirs.alpha_
    assert ours.classes_.tolist() == theirs.classes_.tolist()
    assert_close(ours.coef_, np.squeeze(theirs.coef_), 1e-9)
    assert_close(ours.intercept_, theirs.intercept_, 1e-9)
    assert_close(ours.decision_function(X), theirs.decision_function(X), 1e-9)
    assert ours.predict(X).tolist() == theirs.predict(X).tolist()
    others = NAMES[np.roll(np.arange(4), classes % 2)][y]  # some of which it has not seen
    assert ours.score(X, others, w) == pytest.approx(theirs.score(X, others, w))


@pytest.mark.each_once
@pytest.mark.parametrize("solver", ["auto", "tsqr", "dual", "cg"])
@pytest.mark.parametrize(("classes", "alpha"), [(2, 3.0), (4, 3.0), (3, [1.0, 9.0, 80.0])])
def test_a_given_alpha_equals_scikit_learn(tmp_path, classes, alpha, solver):
    (X, y), w = labelled(classes=classes), truth.weights(120, zeros=0)
    ours = dridge.RidgeClassifier(alpha, class_weight="balanced", solver=solver).fit(X, NAMES[y], w)
    theirs = linear_model.RidgeClassifier(np.array(alpha) if classes == 3 else alpha)
    theirs.set_params(class_weight="balanced").fit(X, NAMES[y], w)
    dridge.save(ours, tmp_path / "model")
    assert_close(
        dridge.load(tmp_path / "model").decision_function(X), theirs.decision_function(X), 1e-8
    )
    assert "±1" in str(dridge.report(ours))
    with pytest.raises(ValueError, match=f"alpha has 7 values, but y has {classes} classes"):
        ours.set_params(alpha=[1] * 7).fit(X, y)


def test_several_labels_for_each_row():
    X, scores = truth.regression(60, 4, 3, noise=2)
    Y = (scores > np.median(scores, axis=0)).astype(int)
    ours = dridge.RidgeClassifierCV(ALPHAS, cv="loo").fit(X, da.from_array(Y, chunks=(25, 2)))
    theirs = linear_model.RidgeClassifierCV(ALPHAS).fit(X, Y)
    assert ours.predict(X).tolist() == theirs.predict(X).tolist()
    assert ours.score(X, Y) == pytest.approx(theirs.score(X, Y))
    assert_close(ours.fit(X, 2 * Y - 1).coef_, theirs.coef_)


LABELS = {
    "integers": np.array([-7, 0, 3, 2**60 + 1]),
    "floats": np.arange(4.0),
    "text": NAMES,
    "variable-length text": NAMES.astype(np.dtypes.StringDType()),
    "dates": np.arange(4).astype("datetime64[D]"),
}


@pytest.mark.filterwarnings("ignore:The data type")  # zarr's doubts about fixed-length text
@pytest.mark.parametrize("kind", LABELS)
def test_lazy_labels_of_any_kind(tmp_path, kind):
    (X, y), w = labelled(), truth.weights(120)
    expected = dridge.RidgeClassifierCV(cv=3, class_weight="balanced").fit(X, y, w)
    store, labels = stores.counted(tmp_path / "X", X, (32, 5)), LABELS[kind]
    lazy = stores.write(tmp_path / "y", labels[y], (50,)), da.from_array(w, chunks=17)
    model = dridge.RidgeClassifierCV(cv=3, class_weight="balanced").fit(store, *lazy)
    predictions = model.predict(store)
    assert store.passes == 1
    assert_close(model.coef_, expected.coef_, 1e-7)
    assert predictions.compute().tolist() == labels[expected.predict(X)].tolist()
    assert predictions.dtype == predictions.compute().dtype
    assert model.score(store, *lazy) == pytest.approx(expected.score(X, y, w))


@pytest.mark.parametrize("dtype", ["category", "string", object])
def test_labels_in_frames_of_unknown_length(dtype):
    X, y = labelled()
    table = pd.DataFrame(X, columns=list("abcde")).assign(y=pd.Series(NAMES[y], dtype=dtype))
    expected = dridge.RidgeClassifierCV(ALPHAS, class_weight="balanced").fit(X, y)
    for frame in (table, dd.from_pandas(table, npartitions=3)):
        model = dridge.RidgeClassifierCV(ALPHAS, class_weight="balanced")
        inputs = frame[list("abcde")], frame["y"]
        assert_close(model.fit(*inputs).coef_, expected.coef_)
        assert model.score(*inputs) == expected.score(X, y)


def test_sparse_and_labelled_input():
    X, y = labelled()
    expected = dridge.RidgeClassifierCV(ALPHAS).fit(X, NAMES[y])
    model = dridge.RidgeClassifierCV(ALPHAS).fit(scipy.sparse.csr_array(X), NAMES[y])
    assert model.predict(scipy.sparse.csr_array(X)).tolist() == expected.predict(X).tolist()
    array = xr.DataArray(X, dims=("row", "column"), coords={"row": np.arange(120) + 7})
    assert model.predict(array).sel(row=9) == expected.predict(X)[2]
    assert_close(
        model.decision_function(array).sel(target="cat"), expected.decision_function(X)[:, 2]
    )


def test_a_splitter_sees_the_labels_and_not_their_coding():
    X, y = labelled()
    splits = list(StratifiedKFold(3).split(X, y))
    model = dridge.RidgeClassifierCV([5.0], cv=StratifiedKFold(3))
    model.fit(da.from_array(X, chunks=(50, 5)), da.from_array(NAMES[y], chunks=40))
    assert_close(model.cv_errors_[0], truth.cv_error(X, 2 * np.eye(4)[y] - 1, 5.0, splits))


def test_rows_that_do_not_count_make_no_class_and_get_no_label():
    X, y = labelled()
    labels, w, holed = NAMES[y].astype(object), np.ones(120), X.copy()
    labels[0], labels[1], w[1], holed[2, 3] = None, "eel", 0, np.nan
    settings = {"alphas": ALPHAS, "class_weight": "balanced"}
    expected = dridge.RidgeClassifierCV(**settings).fit(X[3:], labels[3:])
    model = dridge.RidgeClassifierCV(**settings, missing="drop").fit(holed, labels, w)
    assert_close(model.coef_, expected.coef_)
    assert model.n_dropped_ == 2
    assert model.predict(holed)[2:4].tolist() == [None, expected.predict(X)[3]]
    assert model.score(holed, labels, w) == expected.score(X[3:], labels[3:])
    assert np.isnan(model.fit(holed, y).predict(holed)).nonzero()[0].tolist() == [2]


def test_the_coded_labels_are_never_held_whole(tmp_path):
    n, classes = 100_000, 300  # 240 MB as float64, and 30 MB even as bytes
    y = np.arange(n) % classes
    X = stores.write(tmp_path / "X", np.c_[y, y % 7].astype(np.float32), (n, 2))
    y = stores.write(tmp_path / "y", y, (n,))
    tracemalloc.start()
    with dridge.set_options(memory_limit="28MB"):
        model = dridge.RidgeClassifierCV([1.0]).fit(X, y)
        score, predictions = model.score(X, y), model.predict(X).compute()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 28e6
    assert score == np.mean(predictions == np.arange(n) % classes)


def test_on_a_cluster(tmp_path, client):
    (X, y), w = labelled(), truth.weights(120)
    stored = stores.write(tmp_path / "X", X, (32, 5))
    model = dridge.RidgeClassifierCV([1.0], class_weight={"ant": 2}).fit(stored, NAMES[y], w)
    theirs = linear_model.RidgeClassifier(class_weight={"ant": 2}).fit(X, NAMES[y], w)
    assert model.predict(stored).compute().tolist() == theirs.predict(X).tolist()
    assert model.score(stored, NAMES[y]) == pytest.approx(theirs.score(X, NAMES[y]))


@pytest.mark.cuda
@pytest.mark.parametrize("missing", ["raise", "drop"])
def test_on_a_gpu(cupy, missing):
    X, y = labelled()
    theirs = linear_model.RidgeClassifier(class_weight="balanced").fit(X, y)
    model = dridge.RidgeClassifierCV([1.0], class_weight="balanced", missing=missing)
    on_device = cupy.asarray(X), cupy.asarray(y)
    assert model.fit(*on_device).predict(on_device[0]).get().tolist() == theirs.predict(X).tolist()
    assert model.score(*on_device) == pytest.approx(theirs.score(X, y))
    labels = model.fit(on_device[0], NAMES[y]).predict(on_device[0])
    assert labels.tolist() == NAMES[theirs.predict(X)].tolist()


def test_a_store_too_wide_for_whole_rows_of_chunks(tmp_path):
    X, y = labelled(200, 20_000, 3)
    stored = stores.write(tmp_path / "X", X, (200, 500), compressors=None)
    model = dridge.RidgeClassifierCV([1e6]).fit(X, y)
    with dridge.set_options(memory_limit="25MB"):
        predictions, score = model.predict(stored).compute(), model.score(stored, np.roll(y, 1))
    assert predictions.tolist() == model.decision_function(X).argmax(axis=1).tolist()
    assert score == np.mean(predictions == np.roll(y, 1))


@pytest.mark.parametrize(
    ("y", "class_weight", "message"),
    [
        ([0.5, 1, 1, 0], None, "continuous values such as 0.5"),
        ([0, 1, np.nan, 0], None, "y has NaN or no label at row 2"),
        (np.array(["a", 1, "a", 1], object), None, "only text, only whole numbers"),
        (["a"] * 4, None, 'only one class, "a"'),
        ([[0, 2]] * 4, None, "only 0 and 1"),
        ([0, 1, 1, 0], {"0": 2}, 'class_weight has "0", which y does not'),
        ([0, 1, 1, 0], {0: -1}, "0 or more"),
        ([0, 1, 1, 0], "even", "class_weight must be"),
    ],
)
def test_refusals(y, class_weight, message):
    with pytest.raises(ValueError, match=message):
        dridge.RidgeClassifierCV(class_weight=class_weight).fit(np.eye(4), y)


def test_labels_of_another_kind_are_not_scored():
    X, y = labelled()
    with pytest.raises(ValueError, match="y holds text, but the classes are numbers"):
        dridge.RidgeClassifierCV().fit(X, y).score(X, y.astype(str))
