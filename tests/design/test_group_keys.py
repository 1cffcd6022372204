"""A key has one group, in whichever tiles its rows lie."""

import numpy as np
import pandas as pd
import pytest

import dridge
from tests.internals import cut_tiles
from tests.truth import assert_close

rng = np.random.default_rng(0)
NUMBERS = rng.permutation(np.arange(400) % 40)
KEYS = {
    "close": {"a": (NUMBERS - 20).astype(np.int8)},
    "far": {"a": (NUMBERS - 20) * 2**57 + 1},
    "falling": {"a": -np.sort(NUMBERS)},
    "with gaps": {"a": np.where(NUMBERS < 20, np.nan, NUMBERS)},
    "crossed": {"a": NUMBERS % 2, "b": np.array(list("vwxyz"))[NUMBERS % 5], "c": NUMBERS // 10},
    "crossed, with gaps": {"a": NUMBERS % 4, "b": np.where(np.arange(400) < 50, np.nan, 1.5)},
}


@pytest.mark.parametrize("name", KEYS)
def test_each_row_is_fitted_with_those_of_its_key(name, monkeypatch):
    cut_tiles(monkeypatch, 17)
    by = list(KEYS[name])
    X = pd.DataFrame({**KEYS[name], "x": np.zeros(400)})
    y = pd.Series(np.random.default_rng(1).normal(size=400))
    model = dridge.Grouped(dridge.Ridge(missing="drop"), by).fit(X, y)
    assert_close(model.predict(X), y.groupby([X[each] for each in by]).transform("mean"))
