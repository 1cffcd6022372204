"""Inputs and uses that are rare, and that could go wrong without a sign."""

import dask.array as da
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
import zarr
from sklearn.model_selection import StratifiedKFold

import dridge
from dridge.cli import main
from tests import truth
from tests.stores import write
from tests.truth import assert_close

X, y = truth.regression(40, 4)
FRAME = pd.DataFrame(X, columns=list("abcd"))
LABELS = np.array(["u", "v", "w"])[np.arange(40) % 3]
GAPPED = np.where(np.arange(40)[:, None] == 3, np.nan, X)


def test_masked_text_labels_are_missing():
    masked = np.ma.masked_array(LABELS, LABELS == "u")
    assert list(dridge.RidgeClassifierCV(missing="drop").fit(X, masked).classes_) == ["v", "w"]
    with pytest.raises(ValueError, match="groups is missing at row 0"):
        dridge.RidgeCV(cv=2).fit(X, y, groups=masked)


def test_a_class_of_dropped_rows_only_is_no_class():
    labels = np.where(np.arange(40) == 3, "z", LABELS)
    assert "z" not in dridge.RidgeClassifierCV(missing="drop").fit(GAPPED, labels).classes_


@pytest.mark.parametrize("labels", [np.arange(40) % 3 * 1.0, LABELS.astype(object)])
def test_stratified_folds_with_a_missing_label(labels):
    labels = labels.copy()
    labels[0] = None
    model = dridge.RidgeClassifierCV(missing="drop", cv=StratifiedKFold(3)).fit(X, labels)
    assert (model.n_dropped_, len(model.classes_)) == (1, 3)


def test_sparse_multilabel_targets():
    marks = (X[:, :3] > X[:, :3].mean(axis=0)).astype(int)
    model = dridge.RidgeClassifierCV([1.0]).fit(X, scipy.sparse.csr_array(marks))
    assert_close(model.coef_, truth.ridge(X, 2 * marks - 1, 1.0)[0])
    assert model.score(X, 2 * marks - 1) == model.score(X, marks)
    with pytest.raises(ValueError, match="only 0 and 1"):
        model.score(X, 2 * marks)


def test_a_series_of_parameters_in_another_order_is_refused():
    values = pd.Series([0.0, 1, 2, 3], index=list("dcba"))
    with pytest.raises(ValueError, match="penalty_factor names the columns in another order"):
        dridge.Ridge(penalty_factor=values).fit(FRAME, y)
    with pytest.raises(ValueError, match="alpha names the columns in another order"):
        dridge.Ridge(values).fit(X, FRAME)


def test_an_arrow_table_keeps_its_column_names():
    assert list(dridge.Ridge().fit(pa.table(FRAME), y).feature_names_in_) == list("abcd")


def test_nan_is_seen_through_a_single_coefficient_of_zero():
    with pytest.raises(ValueError, match="NaN at row 1"):
        dridge.Ridge().fit(np.ones((40, 1)), y).predict([[1.0], [np.nan]])


def test_changing_coef_affects_only_what_follows_and_is_reported():
    model = dridge.Ridge().fit(X, y)
    expected, lazy = model.predict(X), model.predict(da.from_array(X))
    assert "changed since the fit" not in str(dridge.report(model))
    model.coef_ = model.coef_ * 0
    assert_close(lazy.compute(), expected)
    assert "changed since the fit" in str(dridge.report(model))
    pending = dridge.Ridge().partial_fit(X, y)
    pending.coef_ = np.zeros(4)
    assert np.ptp(pending.predict(X)) == 0


def test_a_lazy_input_that_turns_out_to_be_empty():
    lazy = da.from_array(X, (10, 4))
    with pytest.raises(ValueError, match="X has no rows"):
        dridge.Ridge().fit(X, y).predict(lazy[lazy[:, 0] > 1e9])


def test_landmarks_from_a_generator_are_repeatable():
    first, second = (
        dridge.KernelRidge(solver="nystrom", n_components=3, random_state=np.random.default_rng(0))
        for _ in range(2)
    )
    np.testing.assert_array_equal(first.fit(X, y).X_fit_, second.fit(X, y).X_fit_)


def test_the_command_writes_no_label_for_a_dropped_row(tmp_path):
    model, out = str(tmp_path / "model.zarr"), str(tmp_path / "out.zarr")
    dridge.save(dridge.RidgeClassifierCV(missing="drop").fit(X, LABELS), model)
    assert main(["predict", model, write(tmp_path / "X", GAPPED, (10, 4)), "-o", out]) == 0
    assert list(np.flatnonzero(zarr.open_array(out)[:] == "")) == [3]
