"""Rows that were never written warn in every call, and stay in the report."""

import numpy as np
import pytest
import zarr

import dridge
from tests import truth

X, y = truth.regression(60, 3)
WARNS = {"expected_warning": UserWarning, "match": "30 .*chunk"}


@pytest.fixture
def half(tmp_path):
    zarr.create_array(tmp_path / "X", shape=X.shape, chunks=(10, 3), dtype="f8")[:30] = X[:30]
    return tmp_path / "X"


@pytest.mark.parametrize(
    "model",
    [
        dridge.RidgeCV(cv=3),
        dridge.Ridge(solver="dual"),
        dridge.Ridge(solver="cg"),
        dridge.RidgeClassifierCV(),
        dridge.PCR(),
        dridge.KernelRidge(),
    ],
    ids=str,
)
def test_a_fit_warns_and_its_report_says_so_after_saving(model, half, tmp_path):
    with pytest.warns(**WARNS) as caught:
        model.fit(half, np.arange(60) % 2)
    dridge.save(model, tmp_path / "model")
    note = next(str(each.message) for each in caught if "chunk" in str(each.message))
    assert note.replace(" ", "") in "".join(
        str(dridge.report(dridge.load(tmp_path / "model"))).split()
    )
    with pytest.warns(**WARNS):
        model.predict(half)


def test_summaries_pass_it_on(half):
    with pytest.warns(**WARNS):
        total = dridge.summarize(X, y) + dridge.summarize(half, y)
    grown = dridge.Ridge().fit_summary(total).partial_fit(X, y)
    assert all("chunk" in str(dridge.report(each)) for each in (total, grown))
    assert "chunk" not in str(dridge.report(dridge.summarize(X, y)))
