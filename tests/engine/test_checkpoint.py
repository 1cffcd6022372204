"""A fit that is killed resumes where it was, and a checkpoint serves no other fit."""

import os
import random
import re
import signal
from functools import partial

import numpy as np
import pytest
import zarr
from sklearn.model_selection import KFold

import dridge
from tests import internals, truth
from tests.gates import GatedStore
from tests.internals import cut_tasks, cut_tiles
from tests.processes import forking
from tests.stores import write

X, y = truth.regression(1600, 6)


def cut_small(patch):
    """Plans cut small data as they would cut large data: here into 16 tasks of one chunk."""
    cut_tasks(patch, 16)
    cut_tiles(patch, 100)


@pytest.fixture(autouse=True)
def small_tasks(monkeypatch):
    cut_small(monkeypatch)


@pytest.fixture
def stored(tmp_path):
    return write(tmp_path / "X", X, (100, 6)), write(tmp_path / "y", y, (700,))


def fit(saved, *inputs, model=None, **options):
    with dridge.set_options(checkpoint=saved, **options):
        return (model or dridge.RidgeCV(cv="loo")).fit(*inputs)


def fit_until_killed(steps, saved, *inputs):
    """Dies at the given step among those that write, rename and delete the checkpoint's files."""
    remaining = iter(range(steps))

    def mortal(function, *arguments, **keywords):
        if next(remaining, None) is None:
            os.kill(os.getpid(), signal.SIGKILL)
        return function(*arguments, **keywords)

    with pytest.MonkeyPatch.context() as patch:
        cut_small(patch)
        for module, name in ((np, "savez"), (os, "fsync"), (os, "replace"), (os, "unlink")):
            patch.setattr(module, name, partial(mortal, getattr(module, name)))
        fit(saved, *inputs)


def interrupted(monkeypatch, saves, *arguments, **keywords):
    with monkeypatch.context() as patch:
        internals.interrupt_after(patch, "save a task", saves)
        with pytest.raises(KeyboardInterrupt):
            fit(*arguments, **keywords)


def test_sigkill_at_any_moment(stored, tmp_path):
    store, saved = GatedStore(stored[0], tmp_path), tmp_path / "saved"
    whole, kept = fit(None, store, stored[1]), 0
    for steps in [0, 1, 2, *random.Random(0).sample(range(3, 84), 7)]:
        process = forking().Process(target=fit_until_killed, args=(steps, saved, store, stored[1]))
        process.start()
        process.join()
        assert process.exitcode == -signal.SIGKILL
        files = (re.match(r"pass-0\.(\d+)-(\d+)", file.name) for file in saved.glob("*.npz"))
        finished = {task for file in files if file for task in range(int(file[1]), int(file[2]))}
        (tmp_path / "read").unlink()
        resumed = fit(saved, store, stored[1])
        assert np.array_equal(resumed.coef_, whole.coef_)
        assert np.array_equal(resumed.cv_errors_, whole.cv_errors_)
        assert not saved.exists()
        # The second pass reads a chunk once more, and the ends are read to identify the store.
        assert all(store.reads()[chunk] <= 1 for chunk in finished - {0, 15})
        kept += len(finished)
    assert kept > 30
    truth.assert_close(whole.coef_, truth.ridge(X, y, whole.alpha_)[0])


@pytest.mark.parametrize(
    ("shape", "settings"),
    [((1600, 6), {"solver": "tsqr"}), ((1600, 6), {"cv": 3}), ((30, 40_000), {"cv": "loo"})],
)
def test_other_passes_resume(monkeypatch, tmp_path, shape, settings):
    (X, y), saved = truth.regression(*shape), tmp_path / "saved"
    model = partial(dridge.RidgeCV, **settings)
    whole = fit(saved, X, y, model=model())
    interrupted(monkeypatch, 3, saved, X, y, model=model())
    assert list(saved.glob("*.npz"))
    assert np.array_equal(fit(saved, X, y, model=model()).coef_, whole.coef_)


def test_another_fit_is_refused(monkeypatch, stored, tmp_path):
    saved = tmp_path / "saved"
    interrupted(monkeypatch, 7, saved, *stored)
    files = sorted(os.listdir(saved))
    with pytest.raises(ValueError, match="made for other settings"):
        fit(saved, *stored, model=dridge.RidgeCV(cv="loo", standardize=True))
    with pytest.raises(ValueError, match="made for other settings"):
        fit(saved, *stored, precision="float32")
    with pytest.raises(ValueError, match="made for other inputs"):
        fit(saved, stored[0], y + 1)
    with monkeypatch.context() as patch:
        cut_tasks(patch, 4)
        with pytest.raises(ValueError, match="another plan"):
            fit(saved, *stored)
    zarr.open_array(stored[0])[250, 3] = 0
    with pytest.raises(ValueError, match="made for other inputs"):
        fit(saved, *stored)
    assert sorted(os.listdir(saved)) == files


def test_other_splits_are_refused(monkeypatch, stored, tmp_path):
    first, second = (dridge.RidgeCV(cv=KFold(3, shuffle=True, random_state=i)) for i in (0, 1))
    interrupted(monkeypatch, 2, tmp_path / "saved", *stored, model=first)
    with pytest.raises(ValueError, match="other splits"):
        fit(tmp_path / "saved", *stored, model=second)


def test_a_damaged_file_is_named(monkeypatch, stored, tmp_path):
    saved = tmp_path / "saved"
    interrupted(monkeypatch, 1, saved, *stored)
    (file,) = saved.iterdir()
    file.write_bytes(file.read_bytes()[:-40])
    with pytest.raises(ValueError, match=f"{file.name}.* is damaged"):
        fit(saved, *stored)
    file.unlink()
    assert np.array_equal(fit(saved, *stored).coef_, fit(None, *stored).coef_)


def test_a_directory_of_other_things_is_left_alone(stored, tmp_path):
    with pytest.raises(ValueError, match="something other than a dridge checkpoint"):
        fit(tmp_path, *stored)
    assert sorted(os.listdir(tmp_path)) == ["X", "y"]
