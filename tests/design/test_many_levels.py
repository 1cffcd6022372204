"""Columns of ids: their levels take linear work, and one refusal advises enough memory."""

import re

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import dridge
from tests import internals
from tests.internals import cut_tiles
from tests.truth import assert_close


def rows(n_levels):
    rng = np.random.default_rng(0)
    ids = np.array([f"user {i}" for i in rng.permutation(2 * n_levels) // 2], object)
    return pd.DataFrame({"id": ids, "y": rng.normal(size=len(ids))})


def in_parquet(frame, path):
    frame.to_parquet(path / "ids.parquet", row_group_size=len(frame) // 20)
    t = dridge.table(path / "ids.parquet", categorical="id")
    return t[["id"]], t["y"]


def in_dask(frame, path):
    t = dridge.table(dd.from_pandas(frame, npartitions=20), categorical="id")
    return t[["id"]], t["y"]


def assert_shrunk_means(model, frame):
    """Each level has two rows, and alpha is 1."""
    expected = (frame.y - frame.y.mean()).groupby("id=" + frame.id).sum() / 3
    assert_close(model.coef_, expected[model.coef_names_].to_numpy(), 1e-6)


@pytest.mark.parametrize("held", [in_parquet, in_dask])
def test_each_level_is_handled_a_few_times_however_many_tiles_there_are(
    held, tmp_path, monkeypatch
):
    frame = rows(6000)
    calls = internals.calls_of(monkeypatch, "spell levels", "gather levels")
    cut_tiles(monkeypatch, 50)
    model = dridge.Ridge(solver="cg").fit(*held(frame, tmp_path))
    assert_shrunk_means(model, frame)
    handled = [len(each) for call in calls for each in call if isinstance(each, np.ndarray)]
    assert sum(handled) < 15 * len(frame)


CALLS = {
    "ridge": lambda X, y: dridge.Ridge().fit(X, y),
    "rows": lambda X, y: dridge.Ridge().fit(
        *(dridge.select(each, rows=slice(None, None, -1)) for each in (X, y))
    ),
    "blocks": lambda X, y: dridge.Ridge(penalty_factor={"ids": 1}).fit({"ids": X}, y),
}


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    """The frame, X and y. Much fewer levels would be found under any budget."""
    frame = rows(70_000)
    return frame, *in_parquet(frame, tmp_path_factory.mktemp("many"))


@pytest.mark.parametrize("call", CALLS)
def test_the_limit_that_a_refusal_advises_suffices(call, many):
    frame, X, y = many
    refused = pytest.raises(ValueError, match=r'"id".* has about (6[6-9]|7[0-4]),000')
    with dridge.set_options(memory_limit="30MB"), refused as error:
        CALLS[call](X, y)
    limit = re.findall(r'memory_limit="(\w+)"', str(error.value))[0]
    with dridge.set_options(memory_limit=limit):
        assert_shrunk_means(CALLS[call](X, y), frame)


@pytest.mark.parametrize(
    "call",
    [
        dridge.summarize,
        dridge.RidgeCV(cv=3, standardize=True, penalty_factor={"id": 0}).fit,
        dridge.Ridge().partial_fit,
        dridge.PCR().fit,
        dridge.KernelRidge(solver="nystrom").fit,
        lambda X, y: dridge.RidgeClassifier().fit(X, np.arange(140_000) % 2),
        lambda X, y: dridge.BandedRidgeCV().fit({"ids": X, "y": y}, y),
        lambda X, y: dridge.Ridge().fit(dridge.lagged(X, [0, 1]), y),
    ],
)
def test_every_call_is_refused_for_levels_that_do_not_fit(call, many):
    _, X, y = many
    with dridge.set_options(memory_limit="30MB"), pytest.raises(ValueError, match=r'"id.* about'):
        call(X, y)
