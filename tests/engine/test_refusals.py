"""The limit that a refusal names suffices, it blames the right thing, and it comes in time."""

import re

import dask
import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.model_selection import KFold, ShuffleSplit

import dridge
from tests import internals, truth
from tests.memory import on_linux, resident_peak
from tests.stores import counted, write


def refusal(work, limit="1kB"):
    with dridge.set_options(memory_limit=limit), pytest.raises(ValueError, match="budget") as error:
        work()
    return str(error.value)


def named(message):
    return re.findall(r'memory_limit="(\w+)"', message)


CRITERIA = [
    "gcv",
    "loo",
    3,
    12,
    "groups",
    KFold(4, shuffle=True, random_state=0),
    ShuffleSplit(3, random_state=0),
]
MODELS = {
    "ridge": lambda cv: dridge.Ridge(),
    "search": lambda cv: dridge.RidgeCV(cv=cv),
    "standardized": lambda cv: dridge.RidgeCV(cv=cv, standardize=True, missing="drop"),
    "basis": lambda cv: dridge.RidgeCV(cv=cv, store_basis=True),
    "tsqr": lambda cv: dridge.RidgeCV(cv=cv, solver="tsqr"),
    "classifier": lambda cv: dridge.RidgeClassifierCV(cv=cv),
    "pcr": lambda cv: dridge.PCR(),
    "kernel": lambda cv: dridge.KernelRidge(kernel="rbf"),
    "kernel search": lambda cv: dridge.KernelRidgeCV(cv=cv, kernel="rbf"),
    "nystrom": lambda cv: dridge.KernelRidgeCV(cv=cv, solver="nystrom", n_components=30),
}


@settings(max_examples=40)
@given(
    st.sampled_from(list(MODELS)),
    st.sampled_from(CRITERIA),
    st.sampled_from([(400, 150, 1), (60, 3000, 1), (90, 20, 900), (40, 200, 300)]),
    st.booleans(),
    st.booleans(),
    st.sampled_from([1, 2, 7]),
)
def test_every_limit_that_is_named_suffices(name, cv, shape, lazy, weighted, threads):
    X, y = truth.regression(*shape)
    n, model = len(X), MODELS[name](4 if cv == "groups" else cv)
    y = np.arange(n) % 9 if name == "classifier" else y
    others = {"sample_weight": truth.weights(n)} if weighted else {}
    if cv == "groups" and hasattr(model, "cv"):
        others["groups"] = da.arange(n, chunks=25) // 5
    inputs = (da.from_array(X, (n // 3, -1)), da.from_array(y, 25)) if lazy else (X, y)
    with dask.config.set(num_workers=threads):
        limits = named(refusal(lambda: model.fit(*inputs, **others)))
        assert limits
        for limit in limits:
            with dridge.set_options(memory_limit=limit):
                assert model.fit(*inputs, **others).n_features_in_ == X.shape[1]


class WasReadError(Exception):
    pass


def unreadable(block):
    raise WasReadError


@pytest.mark.parametrize(("shape", "cv"), [((5000, 300), "loo"), ((3000, 400_000), "gcv")])
def test_the_whole_fit_is_planned_before_any_of_it_runs(shape, cv):
    X = da.zeros(shape, chunks=(1000, 1000)).map_blocks(unreadable, meta=np.empty((0, 0)))
    y = np.zeros(shape[0])
    model = dridge.RidgeCV(cv=cv, store_basis=True)
    limits = named(refusal(lambda: model.fit(X, y)))
    assert len(limits) == 1 + (cv != "loo")  # the other is that of iterating
    for limit in limits:
        with dridge.set_options(memory_limit=limit), pytest.raises(WasReadError):
            model.fit(X, y)


def zeros(*shape):
    return da.zeros(shape, chunks=(1000, 1000)[: len(shape)])


@pytest.mark.parametrize(
    ("model", "X", "y", "groups", "blamed"),
    [
        (dridge.RidgeCV(), zeros(2000, 50), zeros(2000, 80_000), None, "the 80,000 targets"),
        (dridge.RidgeCV(), zeros(300, 900), zeros(300, 80_000), None, "the 80,000 targets"),
        (dridge.RidgeCV(cv=10**5), zeros(10**5, 5), zeros(10**5), None, "the 100,000 splits"),
        (dridge.RidgeCV(np.arange(1e6)), zeros(90, 5), zeros(90), None, "the 1,000,000 alphas"),
        (
            dridge.RidgeCV(),
            da.zeros((10**7, 9), chunks=-1),
            zeros(10**7),
            None,
            "reading one chunk",
        ),
        (dridge.RidgeCV(cv=3), zeros(10**5, 2), zeros(10**5), da.arange(10**5), "the groups"),
    ],
    ids=["targets", "wide targets", "splits", "alphas", "chunks", "groups"],
)
def test_the_refusal_blames_the_right_thing(model, X, y, groups, blamed):
    assert f"Most of that is for {blamed}" in refusal(lambda: model.fit(X, y, groups=groups), "9MB")


def test_square_matrices_get_no_other_blame(tmp_path):
    X, y = truth.regression(900, 800, 2)
    store = counted(tmp_path, X, (30, 800))
    assert "Most of that" not in refusal(lambda: dridge.RidgeCV(cv=3).fit(store, y))
    assert store.passes == 0


def test_the_planning_of_many_folds_tries_few_layouts(monkeypatch):
    calls = internals.calls_of(monkeypatch, "plan a pass")
    refusal(lambda: dridge.RidgeCV(cv=10**6).fit(zeros(10**6, 5), zeros(10**6)))
    assert len(calls) < 70


def many_groups(kind, count):
    groups = da.arange(count, chunks=10_000)
    if kind == "text":
        groups = groups.map_blocks(
            lambda part: np.char.mod("site-%d", part).astype(object), dtype=object
        )
    X = da.random.default_rng(0).random((count, 2), chunks=(50_000, 2))
    return dridge.RidgeCV([1.0], cv=3).fit(X, X[:, 0] ** 2, groups=groups).n_samples_


def text_labels(n):
    names = np.array(["setosa", "versicolor", "virginica"], object)
    y = da.arange(n, chunks=100_000).map_blocks(lambda part: names[part % 3], dtype=object)
    X = da.random.default_rng(0).random((n, 4), chunks=(50_000, 4))
    return dridge.RidgeClassifierCV(class_weight="balanced").fit(X, y).n_samples_


def many_alphas(count):
    return len(dridge.RidgeCV(np.logspace(-3, 6, count)).fit(*truth.regression(400, 150)).path_.gcv)


def stored_predictions(path):
    model = dridge.Ridge().fit(*truth.regression(100, 4, 50))
    with dask.config.set(num_workers=16):
        model.predict(path).to_zarr(path + "-out")
    return 1


def a_billion_columns(model):
    return model.fit(da.zeros((100, 10**9), chunks=(100, 10**6)), np.zeros(100))


def fitted_or_refused(work, *arguments):
    try:
        return work(*arguments)
    except ValueError as error:
        return str(error)


@on_linux
@pytest.mark.parametrize(
    ("work", "arguments", "fits"),
    [
        (many_groups, ("numbers", 500_000), False),
        (many_groups, ("text", 100_000), False),
        (text_labels, (10**6,), True),
        (many_alphas, (20_000,), True),
        (stored_predictions, (), False),
        (a_billion_columns, (dridge.Ridge(),), False),
    ],
    ids=["groups", "text groups", "text labels", "alphas", "to_zarr", "a billion columns"],
)
def test_work_stays_within_the_limit_or_is_refused_within_it(work, arguments, fits, tmp_path):
    if work is stored_predictions:
        arguments = (write(tmp_path / "X", truth.regression(200_000, 4)[0], (10_000, 4)),)
    found, used = resident_peak(fitted_or_refused, work, *arguments, memory_limit="30MB")
    assert used < 30e6
    assert isinstance(found, int) == fits, found
    if work in (many_groups, stored_predictions):
        (limit,) = named(found)
        found, used = resident_peak(work, *arguments, memory_limit=limit)
        assert isinstance(found, int)
        assert used < dask.utils.parse_bytes(limit)
