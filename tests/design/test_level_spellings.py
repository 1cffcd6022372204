"""A level is the same level whichever file or frame it comes from."""

import datetime
import itertools

import numpy as np
import pandas as pd
import pytest

import dridge
from tests import truth
from tests.rents import assert_fit_of, fitted, rents, saved, with_cell
from tests.truth import assert_close

ROWS = rents()
Y = np.arange(12.0) ** 2

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def from_frame(frame, directory):
    return frame


def from_csv(frame, directory):
    return saved(frame.to_csv(index=False), directory)


def from_parquet(frame, directory):
    return saved(frame.to_parquet(), directory, "rows.parquet")


def from_partitions(frame, directory):
    for i, (level, y) in enumerate(zip(frame.k.astype(str), frame.y, strict=True)):
        saved(f"y\n{y}\n", directory, f"row={i}/k={level.replace(':', '%3A')}/0.csv")
    return directory


HOLDERS = [from_frame, from_csv, from_parquet, from_partitions]
DAYS = [datetime.date(2024, 1, 9), datetime.date(2023, 12, 31)]
#: The names of the levels, and the ways to hold them.
LEVELS = {
    "numbers": (["9", "10"], [[10, 9], [10.0, 9.0], ["10", " 9 "]]),
    "fractions": (["-1", "2.5"], [[2.5, -1.0], ["2.5", "-1"]]),
    "float32": (["0.1", "0.7"], [np.array([0.7, 0.1], np.float32), ["0.7", "0.1"]]),
    "powers of ten": (["0.00002", "100000"], [["1e+05", "2e-05"], ["100000", "0.00002"]]),
    "truth": (["False", "True"], [[True, False], ["TRUE", "false"]]),
    "days": (["2023-12-31", "2024-01-09"], [DAYS, pd.to_datetime(DAYS)]),
    "beyond int64": (["5", str(2**63 + 1)], [np.array([2**63 + 1, 5], np.uint64)]),
}


def held(holder, values, directory):
    frame = pd.DataFrame({"k": list(values) * 6, "y": Y})
    return dridge.table(holder(frame, directory), categorical="k")


@pytest.mark.parametrize("kind", LEVELS)
def test_a_model_from_any_source_predicts_from_any_other(kind, tmp_path):
    names, ways = LEVELS[kind]
    pairs = enumerate(itertools.product(HOLDERS, ways))
    tables = [held(holder, values, tmp_path / str(i)) for i, (holder, values) in pairs]
    for i, t in enumerate(tables):
        model = dridge.Ridge(0).fit(t[["k"]], t["y"])
        if i % 5 == 0:  # which takes each way to hold the levels through a file
            dridge.save(model, tmp_path / f"{i}.zarr")
            model = dridge.load(tmp_path / f"{i}.zarr")
        assert list(model.coef_names_) == [f"k={name}" for name in names]
        for other in tables[i % 5 :: 5]:
            assert_close(model.predict(other[["k"]]), [Y[::2].mean(), Y[1::2].mean()] * 6)


def test_a_number_is_the_level_that_alone_spells_it(tmp_path):
    months, numbers = held(from_csv, ["01", "10"], tmp_path), held(from_frame, [1, 10], tmp_path)
    for first, second in [(months, numbers), (numbers, months)]:
        model = dridge.Ridge(0).fit(first[["k"]], first["y"])
        assert_close(model.predict(second[["k"]]), [Y[::2].mean(), Y[1::2].mean()] * 6)


@pytest.mark.parametrize("solver", ["gram", "tsqr"])
@pytest.mark.parametrize("order", [1, -1])
def test_parts_of_numbers_and_of_text_are_fitted_together(solver, order, tmp_path):
    parts = [held(from_frame, [2, 10], tmp_path), held(from_csv, ["02", "X"], tmp_path)][::order]
    dense = np.eye(3)[[0, 1] * 6 + [0, 2] * 6]
    grown = dridge.Ridge(solver=solver)
    for t in parts:
        grown.partial_fit(t[["k"]], t["y"])
    summary = sum(dridge.summarize(t[["k"]], t["y"], solver=solver) for t in parts)
    for model in (grown, dridge.Ridge().fit_summary(summary)):
        assert list(model.coef_names_) == ["k=02", "k=10", "k=X"]
        assert_close(model.coef_, truth.ridge(dense, np.tile(Y, 2), 1.0)[0])


@pytest.mark.parametrize("holder", [from_frame, from_csv, from_parquet])
@pytest.mark.parametrize("typed", [" Zürich\u00a0", "Zu\u0308rich"])
def test_spaces_around_it_and_how_an_accent_is_stored_do_not_count(holder, typed, tmp_path):
    model = fitted(holder(with_cell(ROWS, "town", typed), tmp_path))
    assert_fit_of(with_cell(ROWS, "town", "Zürich"), model)


@pytest.mark.parametrize("typed", ["BERN", "Ｂｅｒｎ", "Bern."])
def test_levels_that_look_alike_are_named(typed):
    rows = with_cell(ROWS, "town", typed)
    with pytest.warns(UserWarning, match=f'"town".* differ only in case or form: .*"{typed}"'):
        assert_fit_of(rows, fitted(rows))
    parts = ROWS, ROWS.replace("Bern", typed)
    tables = [dridge.table(each, categorical="town") for each in parts]
    first, second = (dridge.summarize(t[["town"]], t["rent"]) for t in tables)
    with pytest.warns(UserWarning, match="differ only in case or form"):
        first + second


@pytest.mark.parametrize("holder", [from_frame, from_parquet])
def test_lists_cannot_be_levels(holder, tmp_path):
    with pytest.raises(ValueError, match='"town" of X is named as categorical, but holds lists'):
        fitted(holder(ROWS.assign(town=list(np.ones((60, 2)))), tmp_path))


@pytest.mark.parametrize("holder", [from_frame, from_csv])
def test_extra_columns_are_the_complaint_and_not_their_text(holder, tmp_path):
    model = dridge.Ridge().fit(ROWS[["area"]], ROWS.rent)
    with pytest.raises(ValueError, match=r"(?s)not those of Ridge.*town"):
        model.predict(dridge.table(holder(ROWS, tmp_path)))
