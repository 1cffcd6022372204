"""A GLM on every kind of input, on workers, under a budget, from a checkpoint and from a file."""

import pickle
import re

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import zarr
from sklearn.base import clone
from sklearn.model_selection import KFold
from sklearn.utils.estimator_checks import parametrize_with_checks

import dridge
from tests import internals, memory, stores
from tests.cli.test_cli import refused, run  # noqa: F401
from tests.elimination.common import dummies, is_eliminated, panel, small  # noqa: F401
from tests.glm import truth
from tests.glm.truth import FAMILIES, assert_is_minimum, problem
from tests.kinds import KINDS
from tests.stores import write
from tests.truth import assert_close, weights

# ruff: noqa: F811


@parametrize_with_checks(
    [
        *(dridge.LogisticRidge(), dridge.LogisticRidgeCV()),
        *(dridge.GLMRidge(), dridge.GLMRidgeCV(), dridge.GLMRidgeCV(family="gamma")),
    ]
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_input(kind, tmp_path):
    X, y = problem("poisson", 60, 4)
    X = np.round(4 * X) / 4
    w = np.round(4 * weights(len(X))) / 4
    given = KINDS[kind][0](tmp_path, X, y, w)
    model = dridge.GLMRidge().fit(*given, offset=given[2])
    assert_is_minimum(model, "poisson", X, y, w, offset=w)
    expected = np.exp(X @ model.coef_ + model.intercept_ + w)
    assert_close(model.predict(given[0], offset=given[2]), expected)


def test_a_step_reads_each_chunk_once(tmp_path):
    X, y = problem("binomial", 400)
    array = stores.counted(tmp_path / "X", X, (100, 5))
    model = dridge.LogisticRidgeCV(cv=3).fit(array, y)
    assert sorted(array.reads.values()) == [model.n_iter_] * 4


@pytest.mark.parametrize("cv", ["reml", 3])
@pytest.mark.parametrize("shape", [(300, 400), (4000, 300)])
def test_sparse_matrices(cv, shape):
    X = scipy.sparse.random_array(shape, density=0.02, format="csr", rng=0)
    rng = np.random.default_rng(0)
    y = truth.draw("binomial", X @ rng.normal(size=shape[1]), rng)
    assert_is_minimum(dridge.LogisticRidgeCV(cv=cv).fit(X, y), "binomial", X.toarray(), y)


def test_sparse_rows_that_are_iterated_on(monkeypatch):
    internals.set_thresholds(monkeypatch, least_operations_to_iterate=0, cost_of_an_entry=1e-3)
    X = scipy.sparse.random_array((500, 200), density=0.03, format="csr", rng=0)
    y = np.random.default_rng(0).poisson(2, 500) * 1.0
    model = dridge.GLMRidge(5.0).fit(X, y)
    assert model.solver_ == "cg"
    assert_is_minimum(model, "poisson", X.toarray(), y)


def test_wide_data_in_chunks_of_columns(tmp_path):
    X, y = problem("binomial", 40, 3000)
    stored = write(tmp_path / "X", X, (40, 200))
    model = dridge.LogisticRidge(50.0).fit(stored, y)
    gradient = truth.derivatives("binomial", y, X @ model.coef_ + model.intercept_)[0] @ X
    assert_close(-gradient / 50, model.coef_, 1e-8)
    assert_close(model.predict_proba(stored), model.predict_proba(X))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("route", ["factored", "iterated"])
@pytest.mark.parametrize(
    "options",
    [{}, {"bands": True}, {"cv": 3}, {"penalty_factor": {"firm": 0}, "standardize": True}],
)
def test_a_large_factor(family, route, options, small):
    small(route)
    X, latent = panel(900, firms=5)
    y = truth.draw(family, (latent - latent.mean()) / 3, np.random.default_rng(0))
    model = dridge.GLMRidgeCV(family=family, **options).fit(X, y)
    plain = dridge.GLMRidgeCV(family=family, solver="tsqr", **options).fit(X, y)
    assert is_eliminated(model)
    assert_close(1 / np.ravel(model.alpha_), 1 / np.ravel(plain.alpha_), 1e-3)
    assert_close(model.predict(X), plain.predict(X), 1e-4)
    assert_close(model.coef_table()["std"][["x", "z"]], plain.coef_std()[[0, 61]], 1e-4)
    assert_close(*(each.predict(X, return_std=True)[1] for each in (model, plain)), 1e-4)
    assert "deviance" in str(dridge.report(model))
    if not options:
        assert_is_minimum(model, family, dummies(X)[0], y)


def test_an_eliminated_factor_under_vast_counts(small):
    X, latent = panel()
    y = np.round(2e3 * np.exp(latent / 3 - 2))
    model = dridge.GLMRidgeCV().fit(X, y)
    assert is_eliminated(model)
    assert model.alpha_ == pytest.approx(model.df_ / (model.coef_ @ model.coef_), rel=0.01)


def test_an_eliminated_level_with_no_event(small):
    X, _ = panel()
    y = 1.0 * (np.arange(len(X)) // 60 % 2) * (X["worker"] != 7)
    with pytest.raises(ValueError, match=r'no finite fit.*"worker=7"'):
        dridge.LogisticRidge(0).fit(X, y)


def test_filled_in_means_and_lags():
    X, y = problem("poisson")
    gaps = X.copy()
    gaps[::9, 1] = np.nan
    filled = np.where(np.isnan(gaps), np.nanmean(gaps, axis=0), gaps)
    for solver in ("auto", "dual"):
        model = dridge.GLMRidge(missing="mean", solver=solver).fit(gaps, y)
        assert_is_minimum(model, "poisson", filled, y)
        assert_close(model.predict(gaps), model.predict(filled))
        model = dridge.GLMRidge(solver=solver).fit(dridge.lagged(X, [2]), y)
        assert_is_minimum(model, "poisson", X[:-2], y[2:])


@pytest.mark.parametrize("cv", ["reml", 3])
@pytest.mark.parametrize("worker_solves", [False, True])
@pytest.mark.parametrize("shape", [(400, 5), (40, 60)])
def test_on_workers(cv, worker_solves, shape, client, monkeypatch):
    if worker_solves:
        internals.set_thresholds(monkeypatch, least_order_for_worker=1)
    X, y = problem("poisson", *shape)
    offset = np.cos(np.arange(len(X)))
    model = dridge.GLMRidgeCV(cv=cv).fit(da.from_array(X, (len(X) // 2, 30)), y, offset=offset)
    assert_is_minimum(model, "poisson", X, y, offset=offset)
    assert any("A worker solves" in each for each in model.plan_.reasons) == worker_solves


def test_a_dask_frame_with_a_factor():
    X, y = problem("binomial", p=2)
    frame = pd.DataFrame({"a": X[:, 0], "g": pd.Categorical(X[:, 1].round()), "y": y == 1})
    lazy = dd.from_pandas(frame, 3)
    model = dridge.LogisticRidgeCV().fit(lazy[["a", "g"]], lazy["y"])
    assert_is_minimum(model, "binomial", dummies(frame[["a", "g"]])[0], y)
    assert_close(model.predict_proba(lazy[["a", "g"]]), model.predict_proba(frame[["a", "g"]]))


@pytest.mark.parametrize("cv", ["reml", 3])
def test_memory_stays_within_the_budget(cv, tmp_path):
    X, y = problem("binomial", 25_000, 80)
    stored = write(tmp_path / "X", X, (1000, 80)), write(tmp_path / "y", y, (5000,))
    dridge.GLMRidgeCV(family="binomial", cv=cv).fit(X[:100], y[:100])  # for its imports
    model = dridge.GLMRidgeCV(family="binomial", cv=cv)
    with dridge.set_options(memory_limit="14MB"):
        assert memory.peak_of(lambda: model.fit(*stored)) < 14e6 < X.nbytes
    assert_is_minimum(model, "binomial", X, y)


@pytest.mark.parametrize("shape", [(400, 60), (50, 400)])
def test_a_refusal_comes_before_reading_and_names_a_limit_that_will_do(shape, tmp_path):
    X, y = problem("poisson", *shape)
    array = stores.counted(tmp_path / "X", X, (50, 60))
    model = dridge.GLMRidgeCV(cv=4, standardize=True)
    with (
        dridge.set_options(memory_limit="100kB"),
        pytest.raises(ValueError, match="limit=") as refusal,
    ):
        model.fit(array, y)
    assert array.passes == 0
    with dridge.set_options(memory_limit=re.search(r'limit="(.*?)"', str(refusal.value))[1]):
        assert_is_minimum(model.fit(array, y), "poisson", X, y, tolerance=1e-6, standardize=True)


def test_a_checkpoint_resumes(tmp_path, monkeypatch):
    internals.cut_tasks(monkeypatch, 4)
    internals.cut_tiles(monkeypatch, 100)
    X, y = problem("binomial", 400)
    array = stores.counted(tmp_path / "X", X, (100, 5))
    model = dridge.LogisticRidgeCV(cv=KFold(3, shuffle=True, random_state=0))
    with dridge.set_options(checkpoint=tmp_path / "saved"):
        whole = clone(model).fit(array, y)
        n_reads = sum(array.reads.values())
        with monkeypatch.context() as patch:
            internals.interrupt_after(patch, "save a task", 30)
            with pytest.raises(KeyboardInterrupt):
                model.fit(array, y)
        with pytest.raises(ValueError, match="other splits"):
            clone(model).set_params(cv=KFold(3, shuffle=True, random_state=1)).fit(array, y)
        array.reads.clear()
        model.fit(array, y)
    assert sum(array.reads.values()) < n_reads - 15
    assert (model.alpha_, *model.coef_) == (whole.alpha_, *whole.coef_)


@pytest.mark.cuda
@pytest.mark.parametrize("cv", ["reml", 3])
def test_data_on_a_gpu(cv, cupy):
    X, y = problem("poisson")
    w = weights(len(X))
    on_gpu = [cupy.asarray(each) for each in (X, y, w)]
    model = dridge.GLMRidgeCV(cv=cv).fit(*on_gpu, offset=on_gpu[2])
    assert_is_minimum(model, "poisson", X, y, w, offset=w)
    assert_close(model.predict(on_gpu[0], offset=w).get(), model.predict(X, offset=w))
    assert model.score(*on_gpu) == pytest.approx(model.score(X, y, w))
    labels = (y > 0).astype(int)
    for each in (dridge.LogisticRidgeCV(cv=cv), dridge.RidgeClassifierCV(calibrate=True)):
        found = each.fit(on_gpu[0], cupy.asarray(labels)).predict_proba(on_gpu[0]).get()
        assert_close(found, clone(each).fit(X, labels).predict_proba(X), 1e-6)


@pytest.mark.parametrize(
    "model",
    [
        dridge.GLMRidge(family="gamma", standardize=True),
        dridge.GLMRidgeCV(bands=list("aabbb")),
        dridge.LogisticRidge(class_weight="balanced"),
        dridge.LogisticRidgeCV(cv=3),
    ],
)
@pytest.mark.parametrize("t", [None, 2])
def test_saving(model, t, tmp_path):
    is_regressor = hasattr(model, "family")
    X, y = problem(getattr(model, "family", "binomial"), t=t if is_regressor else None)
    model.fit(X, y)
    dridge.save(model, tmp_path / "saved")
    written = clone(model).fit(X, y, out=tmp_path / "out")
    for other in (dridge.load(tmp_path / "saved"), pickle.loads(pickle.dumps(model)), written):
        assert other.get_params() == model.get_params()
        assert_close(other.predict(X), model.predict(X), 0)
        assert_close(
            other.coef_table(X, y, robust=True)["std"], model.coef_table(X, y, robust=True)["std"]
        )
        assert str(dridge.report(other)) == str(dridge.report(model))


def test_the_sums_of_a_lone_event_are_not_saved():
    X, _ = problem("binomial")
    model = dridge.LogisticRidge().fit(X, np.arange(len(X)) == 5)
    with pytest.raises(ValueError, match="store_basis"):
        pickle.loads(pickle.dumps(model)).coef_std()


def test_cross_predict():
    X, y = problem("poisson")
    found = dridge.cross_predict(dridge.GLMRidge(), X, y, cv=3)
    coef, intercept = truth.fit("poisson", X[100:], y[100:], 1.0)
    assert_close(found[:100], np.exp(X[:100] @ coef + intercept), 1e-8)


def test_the_command(run, refused, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = problem("poisson", p=2)
    offset = np.cos(np.arange(len(X)))
    labels = np.where(y > 0, "some", "none")
    rows = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "n": y, "log_years": offset, "any": labels})
    rows.drop(columns="any").to_parquet("claims.parquet")
    rows.to_parquet("all.parquet")

    facts = run("fit claims.parquet --target n --family poisson --offset log_years -o m --json")
    coef, intercept = truth.fit("poisson", X, y, facts["alpha"], offset=offset)
    assert (facts["family"], facts["criterion"]) == ("poisson", "reml")
    assert_close(facts["coef"], coef, 1e-8)
    run("predict m claims.parquet --offset log_years -o p.parquet --std s.parquet")
    expected = np.exp(X @ coef + intercept + offset)
    assert_close(pd.read_parquet("p.parquet")["prediction"], expected, 1e-8)
    rows.to_csv("all.csv", index=False)
    run("predict m all.csv --offset log_years --keep log_years -o kept.csv")
    assert_close(pd.read_csv("kept.csv")["prediction"], expected, 1e-8)
    zarr.save_array("X.zarr", X)
    zarr.save_array("offset.zarr", offset)
    run("predict m X.zarr --offset offset.zarr -o p.zarr")
    assert_close(zarr.load("p.zarr"), expected, 1e-8)
    assert "--offset 0" in refused("predict m claims.parquet -o rates.csv")
    run("predict m claims.parquet --offset 0 -o rates.csv")
    assert_close(pd.read_csv("rates.csv")["prediction"], expected / np.exp(offset), 1e-8)
    assert "deviance" in run("show m --table coefficients.csv")

    line = "fit all.parquet --target any --features a,b --family logistic"
    assert_close(
        run(f"{line} --alpha 2 --json")["coef"][0],
        truth.fit("binomial", X, 1.0 * (y > 0), 2)[0],
        1e-8,
    )
    assert run(f"{line} --bands u,v --cv 3 --json")["band_names"] == ["u", "v"]
    assert "--offset needs --family" in refused("fit claims.parquet --target n --offset a", 2)
    assert "takes no --by" in refused(f"{line} --by a", 2)
