"""On one GPU the Gram matrix is solved where it was made, and the model is on the host."""

import dask.array as da
import numpy as np
import pytest
from sklearn.model_selection import KFold

import dridge
from dridge.backends import triangular
from dridge.core.records import flatten
from tests import internals, truth
from tests.truth import assert_close

pytestmark = pytest.mark.cuda

P, ALPHAS = 150, np.logspace(-1, 3, 30)
FREE = {"penalty_factor": np.r_[0, 0, np.linspace(1, 2, P - 2)], "standardize": True}
MODELS = {
    "one alpha": lambda **options: dridge.Ridge(3.0, **options),
    "gcv": lambda **options: dridge.RidgeCV(ALPHAS, **options),
    "few alphas": lambda **options: dridge.RidgeCV([1.0, 30.0], cv=3, **options),
    "folds": lambda **options: dridge.RidgeCV(ALPHAS, cv=3, alpha_per_target=True, **options),
    "shuffled": lambda **options: dridge.RidgeCV(
        ALPHAS, cv=KFold(3, shuffle=True, random_state=0), store_basis=False, **options
    ),
    "r2": lambda **options: dridge.RidgeCV(ALPHAS, cv=3, scoring="r2", **options),
    "correlation": lambda **options: dridge.RidgeCV(ALPHAS, cv=3, scoring="correlation", **options),
    "loo": lambda **options: dridge.RidgeCV(ALPHAS, cv="loo", **options),
}


def data(columns="plain"):
    rng = np.random.default_rng(0)
    X = rng.normal(1, size=(900, P))
    if columns == "dependent":
        X[:, -4:] = np.eye(4)[rng.integers(0, 4, len(X))]
    Y = X @ rng.normal(size=(P, 3)) + rng.normal(scale=5, size=(len(X), 3))
    return X * (np.geomspace(1e-2, 1e3, P) if columns == "graded" else 1), Y


@pytest.mark.each_once
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(
    ("columns", "options"),
    [("plain", {}), ("plain", FREE), ("dependent", {"fit_intercept": False}), ("graded", {})],
    ids=["plain", "free", "dependent", "graded"],
)
def test_the_model_is_right_and_on_the_host(cupy, name, columns, options):
    X, Y = data(columns)
    model = MODELS[name](**options).fit(cupy.asarray(X), cupy.asarray(Y))
    expected = MODELS[name](**options).fit(X, Y)
    flatten(model._solution)  # which refuses an array of the GPU
    assert_close(model.coef_, expected.coef_, 1e-8)
    assert_close(model.df_, expected.df_, 1e-8)
    if name != "one alpha":
        assert_close(model.cv_errors_, expected.cv_errors_, 1e-8)
    elif not options:
        assert_close(model.coef_, truth.ridge(X, Y, 3.0)[0], 1e-8)


@pytest.mark.parametrize("options", [{}, FREE], ids=["plain", "free"])
@pytest.mark.parametrize(("name", "kept"), [("one alpha", 1), ("gcv", 2), ("folds", 2)])
def test_only_what_the_model_keeps_comes_back(double, cupy, name, kept, options):
    inputs, square = [cupy.asarray(each) for each in data()], 8 * P * P
    double.reset()
    MODELS[name](**options).fit(*inputs)
    assert double.downloaded < (kept + 0.9) * square
    assert double.uploaded < (3 if name == "folds" else 0.5) * square  # vectors, and alphas × p
    assert double.calls["cholesky"] == (4 if name == "folds" else 1)
    assert not double.calls["copy for trsm"]


@pytest.mark.parametrize("name", ["one alpha", "gcv", "folds"])
def test_the_sums_of_several_tasks_are_merged_on_the_chosen_gpu(double, cupy, name):
    X, Y = data()
    double.count = 2
    with cupy.cuda.Device(1), dridge.set_options(device="cuda"):
        model = MODELS[name]().fit(
            da.from_array(np.tile(X, (20, 1)), (6000, P)), np.tile(Y, (20, 1))
        )
    assert model.plan_.passes[0].n_tasks > 1
    assert double.devices == {1}
    assert_close(model.coef_, MODELS[name]().fit(np.tile(X, (20, 1)), np.tile(Y, (20, 1))).coef_)


@pytest.mark.parametrize("name", ["one alpha", "gcv", "folds"])
@pytest.mark.parametrize("squares", [12, 20, 40, 70])
def test_a_small_gpu_is_never_overfilled(double, cupy, name, squares, monkeypatch):
    internals.set_thresholds(monkeypatch, gpu_tile_bytes=2**14)
    X, Y = data()
    double.capacity = double.used + (squares + 8 * (name == "folds")) * 8 * P * P
    with dridge.set_options(device="cuda"):
        model = MODELS[name]().fit(X, Y)
    assert_close(model.coef_, MODELS[name]().fit(X, Y).coef_)


def test_summaries_and_checkpoints_go_up_to_be_solved(double, cupy, tmp_path):
    X, Y = data()
    parts = dridge.summarize(X[:600], Y[:600]), dridge.summarize(X[600:], Y[600:])
    expected = dridge.RidgeCV(ALPHAS).fit_summary(parts[0], validation=parts[1])
    with dridge.set_options(device="cuda", checkpoint=tmp_path / "resume"):
        model = dridge.RidgeCV(ALPHAS).fit_summary(parts[0], validation=parts[1])
        resumable = MODELS["folds"]().fit(X, Y)
    assert double.calls["cholesky"] == 5
    assert_close(model.cv_errors_, expected.cv_errors_)
    assert_close(resumable.coef_, MODELS["folds"]().fit(X, Y).coef_)


def test_a_singular_matrix_is_noticed(cupy):
    matrix = cupy.asarray(np.array([[1.0, 2], [2, 1]]))
    assert triangular.cholesky_solver(matrix) is None
