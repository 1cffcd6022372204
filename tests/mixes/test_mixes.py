"""Random mixes of inputs, terms, estimators and ways to fit equal dense NumPy.

`MIX_SEEDS=1000:1500 pytest tests/mixes` tries other seeds.
"""

import os

import numpy as np
import pytest

import dridge
from tests import internals
from tests.glm import truth as glm_truth
from tests.mixes.dense import DenseModel
from tests.mixes.drawing import RIDGES, Mix
from tests.truth import assert_close

SEEDS = range(*map(int, os.environ.get("MIX_SEEDS", "0:80").split(":")))
#: An iteration stops at this error, and polynomials are scaled on a histogram.
TOLERANCE = 1e-6

pytestmark = pytest.mark.filterwarnings("ignore:.*level:UserWarning")


def expected(mix, rows, alpha=None, learned_from=None):
    """The linear predictor of every row and target, from a fit to `rows`."""
    weights = mix.counted[:, None] * mix.has_target
    if learned_from is None:
        learned_from = np.arange(mix.n)
    learning = weights.max(axis=1) * np.isin(np.arange(mix.n), learned_from)
    weights = weights * np.isin(np.arange(mix.n), rows)[:, None]
    models = [DenseModel(mix, y, learning) for y in mix.targets.T]

    alphas = [mix.parameters.get("alpha", alpha)] * len(models)
    if mix.cv is not None:
        curves = np.array(
            [model.curve(w, rows) for model, w in zip(models, weights.T, strict=True)]
        )
        if not mix.parameters["alpha_per_target"]:
            curves[:] = curves.mean(axis=0)
        alphas = mix.alphas[curves.argmin(axis=1)]
    fits = zip(models, alphas, weights.T, strict=True)
    return np.column_stack([model.predictor(alpha, w) for model, alpha, w in fits])


def assert_predicts(mix, found, eta):
    if "GLM" in mix.name:
        eta = glm_truth.mean(mix.family, eta)
    assert_close(np.asarray(found).reshape(eta.shape), eta, TOLERANCE)


def offsets(mix):
    return {"offset": mix.offset} if mix.offset.any() and not mix.has_formula else {}


def batches(mix):
    for rows in np.array_split(np.arange(mix.n), 3):
        weights = None if mix.weights is None else mix.weights[rows]
        yield dridge.select(mix.X, rows=rows), mix.y[rows], weights


def fitted(mix):
    model = mix.estimator()
    path = mix.folder / "model.zarr"
    if mix.route == "partial_fit":
        for X, y, weights in batches(mix):
            model.partial_fit(X, y, sample_weight=weights)
    elif mix.route == "fit_summary":
        solver = "tsqr" if model.solver == "tsqr" else "gram"
        parts = [
            dridge.summarize(*each, solver=solver, missing=mix.missing) for each in batches(mix)
        ]
        model.fit_summary(sum(parts))
    elif mix.route == "out":
        model.fit(mix.X, mix.y, mix.weights, out=path, **offsets(mix))
    else:
        model.fit(mix.X, mix.y, mix.weights, **offsets(mix))
    if mix.route == "save":
        dridge.save(model, path)
        return dridge.load(path)
    return model


def check_one_model(mix):
    model = fitted(mix)
    alpha = getattr(model, "alpha_", mix.parameters.get("alpha"))
    if mix.is_banded:
        alpha = dict(zip(model.band_names_, model.alpha_, strict=True))
    predict = getattr(model, "decision_function", model.predict)
    assert_predicts(mix, predict(mix.X, **offsets(mix)), expected(mix, np.arange(mix.n), alpha))

    w = mix.counted * mix.has_target[:, 0]
    reference = DenseModel(mix, mix.targets[:, 0], w)
    if mix.name == "BandedRidgeCV":
        check_bands(reference, alpha, w)
    elif mix.name in RIDGES and len(mix.target_names) == 1 and model.solver != "cg":
        check_errors(mix, model, reference, alpha, w)


def check_bands(reference, alphas, w):
    """No band's alpha can be moved to a better REML."""
    least = reference.criterion("reml", alphas, w)
    for band, alpha in alphas.items():
        for other in np.array([0.8, 1.25]) * min(alpha, 1e6):
            assert reference.criterion("reml", alphas | {band: other}, w) > least - 1e-5


def check_errors(mix, model, reference, alpha, w):
    clusters = np.arange(mix.n) % 7
    posterior, clustered = reference.errors(np.ravel(alpha)[0], w, clusters)
    assert_close(model.predict(mix.X, return_std=True)[1], posterior, TOLERANCE)
    table = model.coef_table(mix.X, mix.y, mix.weights, cluster=clusters)
    assert_close(table["std"]["z"], clustered["z"], TOLERANCE)


def check_groups(mix):
    model = dridge.Grouped(mix.estimator(), by="region").fit(mix.X, mix.y, mix.weights)
    eta = np.empty_like(mix.targets)
    for rows in mix.rows.groupby("region").indices.values():
        eta[rows] = expected(mix, rows)[rows]
    assert_predicts(mix, model.predict(mix.X), eta)


def check_folds(mix):
    found = dridge.cross_predict(mix.estimator(), mix.X, mix.y, cv=4, sample_weight=mix.weights)
    eta = np.empty_like(mix.targets)
    for test in np.array_split(np.arange(mix.n), 4):
        training = np.delete(np.arange(mix.n), test)
        eta[test] = expected(mix, training, learned_from=training)[test]
    assert_predicts(mix, found, eta)


def check_windows(mix):
    window, step = 90, 30
    path = dridge.rolling(
        mix.estimator(), mix.X, mix.y, window=window, step=step, sample_weight=mix.weights
    )
    eta = np.full_like(mix.targets, np.nan)
    for stop in range(window, mix.n, step):
        eta[stop : stop + step] = expected(mix, np.arange(stop - window, stop))[stop : stop + step]
    assert_predicts(mix, path.predictions, eta)


CHECKS = {"Grouped": check_groups, "cross_predict": check_folds, "rolling": check_windows}


@pytest.mark.parametrize("seed", SEEDS)
def test_a_mix_equals_dense_numpy(seed, tmp_path, monkeypatch):
    mix = Mix(seed, tmp_path)
    print(mix)
    if mix.eliminates:
        internals.set_thresholds(monkeypatch, large_factor=8, cost_of_eliminating=0)
    CHECKS.get(mix.route, check_one_model)(mix)
