"""`calibrate=True` gives the softmax whose temperature is the likeliest for held-out scores."""

import re

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import expit, log_softmax, softmax
from sklearn.metrics import log_loss
from sklearn.model_selection import GroupKFold, LeaveOneOut
from sklearn.utils.estimator_checks import parametrize_with_checks

import dridge
from tests import truth
from tests.elimination.common import is_eliminated, panel, small  # noqa: F401
from tests.truth import assert_close

# ruff: noqa: F811


def blobs(n, p, k, spread=1.0):
    rng = np.random.default_rng(0)
    y = rng.permutation(n) % k
    return spread * rng.normal(size=(k, p))[y] / np.sqrt(p) + rng.normal(size=(n, p)), y


def as_logits(scores):
    return np.column_stack([0 * scores, scores]) if scores.ndim == 1 else scores


def by_refits(X, y, alpha, splits, w):
    """The temperature."""
    targets = 2.0 * (y[:, None] == np.unique(y)) - 1
    targets = targets[:, 1] if targets.shape[1] == 2 else targets
    scores = np.empty(targets.shape)
    for train, test in splits:
        coef, intercept = truth.ridge(X[train], targets[train], alpha, w[train])
        scores[test] = X[test] @ coef.T + intercept
    doubt = 2 / (max(len(y), w.sum()) + 2)

    def loss(log_temperature):
        logs = log_softmax(as_logits(scores) / np.exp(log_temperature), axis=1)
        return -w @ ((1 - doubt) * logs[np.arange(len(y)), y] + doubt * logs.mean(axis=1))

    return np.exp(minimize_scalar(loss, (-2, 0), tol=1e-10).x)


@parametrize_with_checks([dridge.RidgeClassifierCV(calibrate=True)])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.both_devices
@pytest.mark.parametrize("k", [2, 4])
@pytest.mark.parametrize("shape", [(90, 5), (40, 60)])
@pytest.mark.parametrize("by_group", [False, True])
def test_against_refits(k, shape, by_group):
    X, y = blobs(*shape, k, spread=3)
    w = truth.weights(len(X), zeros=0)
    groups = np.arange(len(X)) // 4 if by_group else None
    model = dridge.RidgeClassifierCV(cv=3 if by_group else "auto", calibrate=True)
    model.fit(X, y, w, groups=groups)
    splits = GroupKFold(3).split(X, y, groups) if by_group else LeaveOneOut().split(X)
    temperature = by_refits(X, y, model.alpha_, splits, w)
    expected = softmax(as_logits(model.decision_function(X)) / temperature, axis=1)
    assert_close(model.predict_proba(X), expected, 1e-5)
    assert (expected.argmax(axis=1) == model.predict(X)).all()


@pytest.mark.parametrize("options", [{}, {"solver": "cg"}, {"store_basis": False}, {"cv": 4}])
def test_a_sample_of_many_rows_calibrates_new_ones(options):
    X, y = blobs(70_000, 8, 5, spread=2)
    model = dridge.RidgeClassifierCV(calibrate=True, **options).fit(X[:60_000], y[:60_000])
    logs = np.log(model.predict_proba(X[60_000:]))
    losses = [log_loss(y[60_000:], softmax(scale * logs, axis=1)) for scale in (1, 0.9, 1.1)]
    assert np.argmin(losses) == 0


def test_chunks_and_workers_change_nothing(client):
    X, y = blobs(300, 6, 3, spread=2)
    expected = dridge.RidgeClassifierCV(calibrate=True).fit(X, y).predict_proba(X)
    lazy = da.from_array(X, (70, 6))
    assert_close(
        dridge.RidgeClassifierCV(calibrate=True).fit(lazy, y).predict_proba(lazy), expected, 1e-6
    )


def test_separable_classes_keep_some_doubt():
    X, y = blobs(60, 4, 3, spread=100)
    found = dridge.RidgeClassifierCV(calibrate=True).fit(X, y).predict_proba(X)
    assert 0.9 < found.max(axis=1).min() < 0.999


def test_several_labels():
    X, _ = blobs(2000, 4, 2)
    probabilities = expit(X[:, :3])
    Y = np.random.default_rng(1).random(probabilities.shape) < probabilities
    found = dridge.RidgeClassifierCV(calibrate=True).fit(X, Y.astype(int)).predict_proba(X)
    assert abs(found - probabilities).mean() < 0.03


def test_a_large_factor(small):
    X, latent = panel()
    y = pd.qcut(latent, 3, labels=False)
    model = dridge.RidgeClassifierCV([2.0], calibrate=True).fit(X, y)
    plain = dridge.RidgeClassifierCV([2.0], calibrate=True, solver="tsqr").fit(X, y)
    assert is_eliminated(model)
    assert_close(model.predict_proba(X), plain.predict_proba(X), 1e-6)


def test_a_refusal_comes_first_and_names_a_limit_that_will_do():
    X, y = blobs(4000, 16, 400)
    model = dridge.RidgeClassifierCV(calibrate=True)
    with (
        dridge.set_options(memory_limit="9MB"),
        pytest.raises(ValueError, match="Calib") as refusal,
    ):
        model.fit(X, y)
    with dridge.set_options(memory_limit=re.search(r'limit="(.*?)"', str(refusal.value))[1]):
        assert_close(model.fit(X, y).predict_proba(X[:9]).sum(axis=1), np.ones(9))


def test_it_is_saved(tmp_path):
    X, y = blobs(40, 60, 3, spread=3)
    model = dridge.RidgeClassifierCV(calibrate=True).fit(X, y)
    dridge.save(model, tmp_path / "saved")
    assert_close(dridge.load(tmp_path / "saved").predict_proba(X), model.predict_proba(X), 0)


def test_there_are_no_probabilities_without_it():
    X, y = blobs(40, 3, 3)
    model = dridge.RidgeClassifierCV().fit(X, y)
    assert not hasattr(model, "predict_proba")
    model.set_params(calibrate=True)
    assert not hasattr(model, "partial_fit")
    with pytest.raises(ValueError, match="fitted without calibrate=True"):
        model.predict_proba(X)
