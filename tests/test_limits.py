"""Absurd sizes are refused in words, by a process that has little memory and little time."""

import json
import os
import re
import sys
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import zarr
from sklearn.model_selection import KFold, LeavePOut, RepeatedKFold

import dridge
from dridge import Ridge, RidgeCV
from tests import truth
from tests.processes import forking
from tests.storage.test_saving_safety import edit_manifest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it limits the address space")

X, y = truth.regression(100, 4)
BILLION, TRILLION = 10**9, 10**12


def declared(*shape):
    return zarr.create_array("declared", shape=shape, chunks=(100, 4), dtype="f8")


def saved_declaring(shape, chunks, **entry):
    """A model whose coefficients are said to have this shape, under valid checksums."""
    dridge.save(Ridge().fit(X, y), path := Path("model"))
    manifest = json.loads((path / "zarr.json").read_text())["attributes"]["dridge"]
    manifest["arrays"]["model.solution.coef"].update(shape=shape, **entry)
    edit_manifest(path, arrays=manifest["arrays"])
    file = path / manifest["group"] / "model.solution.coef" / "zarr.json"
    metadata = json.loads(file.read_text())
    metadata["shape"], metadata["chunk_grid"]["configuration"]["chunk_shape"] = shape, chunks
    file.write_text(json.dumps(metadata))
    return path


SLABS = {"axis": 0, "width": 1, "crc32": [0]}
CASES = {
    "1,000,000,000 lags": lambda: dridge.lagged(X, range(BILLION)),
    "1,000,000,000 candidates": lambda: dridge.BandedRidgeCV([0, 0, 1, 1], candidates=BILLION).fit(
        X, y
    ),
    "alphas has 1,000,000,000 values": lambda: RidgeCV(range(BILLION)).fit(X, y),
    "alpha has 1,000,000,000 values": lambda: RidgeCV().fit(X, y).path_.coef(range(BILLION)),
    "bands has": lambda: dridge.BandedRidgeCV(range(BILLION)).fit(X, y),
    "1,000,000,004 columns into bands needs": lambda: dridge.BandedRidgeCV().fit(
        {"a": declared(100, BILLION), "b": X}, y
    ),
    "gammas has": lambda: dridge.KernelRidgeCV(kernel="rbf", gammas=range(BILLION)).fit(X, y),
    "penalty_factor has": lambda: Ridge(penalty_factor=range(BILLION)).fit(X, y),
    "1,000,000,000 splits": lambda: RidgeCV(cv=BILLION).fit(X, y),
    "2,000,000,000 splits": lambda: RidgeCV(cv=KFold(2 * BILLION)).fit(X, y),
    "5,000,000,000 splits": lambda: RidgeCV(cv=RepeatedKFold(n_repeats=BILLION)).fit(X, y),
    "75,287,520 splits": lambda: RidgeCV(cv=LeavePOut(5)).fit(X, y),
    "1,000,000,000 coefficients": lambda: dridge.difference_penalty(BILLION),
    "y, a range, has": lambda: Ridge().fit(X, range(BILLION)),
    "position 999,999,999,999": lambda: Ridge().fit(dridge.select(X, rows=range(TRILLION)), y),
    "X has 1,000,000,000,000 columns": lambda: Ridge().fit(declared(100, TRILLION), y),
    "X has 1,000,000,000,000 rows": lambda: Ridge().fit(X, y).predict(declared(TRILLION, 4)),
    "y has 1,000,000,000,000 columns": lambda: Ridge().fit(X, declared(100, TRILLION)),
    "2,000,000,000,000 columns": lambda: dridge.summarize(
        scipy.sparse.csr_array((100, 2 * TRILLION)), y
    ),
    "100 × 1,000,000,000 values needs": lambda: Ridge().fit(declared(100, BILLION), y),
    "declares 1,000,000,000,000 values": lambda: dridge.load(
        saved_declaring([1, TRILLION], [1, 4])
    ),
    "declares 2,000,000,000,000 values": lambda: dridge.load(
        saved_declaring([1, 2 * TRILLION], [1, 2 * TRILLION])
    ),
    "declares 4,000,000,000,000 values": lambda: dridge.load(
        saved_declaring([TRILLION, 4], [1, 4], **SLABS), lazy=True
    ),
    "declares 3,000,000,000,000 values": lambda: dridge.load(
        saved_declaring([1, 3 * TRILLION], [1, 3 * TRILLION], **SLABS)
    ),
}


def refusals_under_caps(directory, answers):
    import resource

    dridge.KernelRidgeCV().fit(X, y)  # the libraries take their own memory first
    in_use = int(re.search(r"VmSize:\s+(\d+)", Path("/proc/self/status").read_text())[1]) * 1024
    resource.setrlimit(resource.RLIMIT_AS, (in_use + BILLION, resource.RLIM_INFINITY))
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
    found = {}
    for number, (name, case) in enumerate(CASES.items()):
        (directory / str(number)).mkdir()
        os.chdir(directory / str(number))
        try:
            case()
        except Exception as error:
            found[name] = error
    answers.send(found)


@pytest.fixture(scope="module")
def refusals(tmp_path_factory):
    receiving, sending = forking().Pipe(duplex=False)
    arguments = (tmp_path_factory.mktemp("limits"), sending)
    process = forking().Process(target=refusals_under_caps, args=arguments)
    process.start()
    sending.close()
    with receiving:
        found = receiving.recv()
    process.join()
    return found


@pytest.mark.parametrize("words", CASES)
def test_the_refusal_names_the_size(refusals, words):
    assert isinstance(refusals[words], ValueError)
    assert words in str(refusals[words])


def test_a_range_is_data_like_any_other():
    expected = truth.ridge(X, np.arange(300.0, 0, -3), 1.0)[0]
    truth.assert_close(Ridge().fit(X, range(300, 0, -3)).coef_, expected)


def test_a_parameter_of_unknown_length_is_not_measured():
    factors = np.array([1.0, 2.0, 0.5, 3.0])
    model = Ridge(penalty_factor=dd.from_pandas(pd.Series(factors), npartitions=2)).fit(X, y)
    truth.assert_close(model.coef_, Ridge(penalty_factor=factors).fit(X, y).coef_)


def test_a_range_with_long_steps_keeps_its_last_value():
    times = range(0, 99 * 10**16 + 1, 10**16)
    expected = truth.ridge(X, np.array(list(times), float), 1.0)[0]
    truth.assert_close(Ridge().fit(X, times).coef_, expected)


def test_a_grid_of_a_megapixel_has_a_difference_penalty():
    penalty = dridge.difference_penalty((1024, 1024), order=1)
    assert penalty.diagonal().sum() == 4 * 1024 * 1023  # each pair of neighbours counts twice
