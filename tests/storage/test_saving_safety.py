"""Killed saves, full disks, damaged files and other people's files."""

import errno
import itertools
import json
import os
import random
import shutil
import sys
import time
from contextlib import suppress

import numpy as np
import pytest
import zarr

import dridge
from dridge.columns.schema import Schema
from dridge.results.summary import statistics_of
from dridge.storage import layout
from dridge.summaries.gram import Gram
from dridge.summaries.mean import Mean
from dridge.summaries.statistics import Statistics
from tests import internals
from tests.processes import forking, in_new_process
from tests.saved.samples import X, rows, y
from tests.stores import write

posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and resource limits")


@pytest.fixture
def saved(tmp_path):
    dridge.save(dridge.summarize(X, y), tmp_path / "saved.zarr")
    return tmp_path / "saved.zarr"


def contents(root):
    files = [root] if root.is_file() else sorted(root.rglob("*"))
    return {str(file): file.read_bytes() for file in files if file.is_file()}


def edit_manifest(path, *, sign=True, **changes):
    metadata = json.loads((path / "zarr.json").read_text())
    manifest = metadata["attributes"]["dridge"]
    manifest.update(changes)
    if sign:
        manifest["crc32"] = layout.manifest_checksum(manifest)
    (path / "zarr.json").write_text(json.dumps(metadata))


def coef(summary):
    return dridge.Ridge().fit_summary(summary).coef_


def numbered(i):
    """A summary of i rows, in which every sum is i."""

    def full(*shape):
        return np.full(shape, float(i))

    x_mean = Mean(i, full(200), np.zeros(200))
    y_mean = Mean(i, full(1), np.zeros(1))
    gram = Gram(full(200, 200), full(200, 1), full(1))
    return dridge.Summary(Statistics(i, 0, "float64", x_mean, y_mean, gram, Schema(200), Schema(1)))


def save_forever(path, first, pipe):
    """Sends the number and the seconds of each finished save, after a 0 for being ready."""
    pipe.send((0, 0.1))
    for i in itertools.count(first):
        start = time.perf_counter()
        dridge.save(numbered(i), path, overwrite=True)
        pipe.send((i, time.perf_counter() - start))


def saved_until_killed(path, first, after_a_save, share):
    """The number of the last finished save. The kill comes `share` of the way through one."""
    ours, theirs = forking().Pipe(duplex=False)
    writer = forking().Process(target=save_forever, args=(path, first, theirs))
    with ours:
        with theirs:
            writer.start()
        try:
            finished, seconds = ours.recv()
            if after_a_save:
                finished, seconds = ours.recv()
            time.sleep(share * seconds)
        finally:
            writer.kill()
            writer.join()
        with suppress(EOFError):
            while True:
                finished, _ = ours.recv()
    return finished


@posix
def test_saves_killed_at_random_moments_lose_nothing(tmp_path):
    chance = random.Random(0)
    rounds = [(tmp_path / name, True) for name in ["m.zarr"] * 14 + ["m.zip"] * 4]
    rounds += [(tmp_path / f"first-{i}.zarr", False) for i in range(6)]
    for number, (path, after_a_save) in enumerate(rounds, 1):
        finished = saved_until_killed(path, 1000 * number, after_a_save, 1.2 * chance.random())
        assert finished or not after_a_save
        if finished or path.exists():
            summary = dridge.load(path)
            assert summary.n_samples >= finished
            statistics = statistics_of(summary)
            for array in (statistics.scatter.xx, statistics.x_mean.origin, statistics.scatter.yy):
                assert (array == summary.n_samples).all()
    # Some of the kills did fall within a save.
    assert len(list((tmp_path / "m.zarr").glob("arrays-*"))) > 1


def errors_of_saves(directory, attempts):
    """Saves the file "large" under each name, while no file may grow beyond its limit."""
    import resource

    sys.dont_write_bytecode = True  # which the limits would cut short
    large = dridge.load(directory / "large")
    errors = []
    for limit, name in attempts:
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
        try:
            dridge.save(large, directory / name, overwrite=True)
        except OSError as error:
            errors.append(error.errno)
    return errors


@posix
def test_a_save_that_runs_out_of_room_leaves_the_earlier_file_and_nothing_else(tmp_path):
    dridge.save(dridge.summarize(*rows(30, 12)), tmp_path / "large")
    for name in ("m.zarr", "m.zip"):
        dridge.save(dridge.summarize(X, y), tmp_path / name)
    before = contents(tmp_path)
    # The limits stop the first file, the Gram's chunk, the manifest and the archive.
    attempts = [(n, name) for n in (10, 1100, 2000) for name in ("m.zarr", "m.zip", "new.zarr")]
    attempts.append((8000, "m.zip"))
    assert in_new_process(errors_of_saves, tmp_path, attempts) == [errno.EFBIG] * len(attempts)
    assert contents(tmp_path) == before
    assert sorted(os.listdir(tmp_path)) == ["large", "m.zarr", "m.zip"]


def test_what_killed_saves_left_is_removed_once_no_writer_can_own_it(saved):
    old, recent = saved / f"arrays-{'0' * 16}", saved / f"arrays-{'1' * 16}"
    for leftover in (old, recent, saved / "notes"):
        leftover.mkdir()
    for each in (old, saved / "notes"):
        os.utime(each, (time.time() - 2e5,) * 2)
    dridge.save(dridge.summarize(X, y), saved, overwrite=True)
    assert (old.exists(), recent.exists(), (saved / "notes").exists()) == (False, True, True)


def test_a_load_that_is_overtaken_by_a_save_gives_the_new_file(saved, monkeypatch):
    def overtaken(read, *arguments):
        monkeypatch.undo()
        dridge.save(dridge.summarize(X[:7], y[:7]), saved, overwrite=True)
        return read(*arguments)

    internals.wrap(monkeypatch, "read saved arrays", overtaken)
    assert dridge.load(saved).n_samples == 7


@pytest.mark.parametrize("name", ["array", "group", "folder", "text", "other.zip", "broken"])
def test_nothing_but_a_dridge_file_is_replaced_or_loaded(name, tmp_path):
    write(tmp_path / "array", X, (10, 4))
    zarr.create_group(tmp_path / "group", attributes={"dridge": "my notes"})
    for file in ("folder/thesis.txt", "text", "broken/zarr.json"):
        (tmp_path / file).parent.mkdir(exist_ok=True)
        (tmp_path / file).write_text("precious")
    shutil.make_archive(tmp_path / "other", "zip", tmp_path / "group")
    before = contents(tmp_path)
    with pytest.raises(FileExistsError, match="not a dridge file"):
        dridge.save(dridge.summarize(X, y), tmp_path / name, overwrite=True)
    with pytest.raises(ValueError, match="damaged" if name == "broken" else "not a dridge file"):
        dridge.load(tmp_path / name)
    assert contents(tmp_path) == before


def test_an_empty_directory_is_filled_and_a_link_is_followed(tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to("real")
    dridge.save(dridge.summarize(X, y), tmp_path / "link")
    assert (tmp_path / "link").is_symlink()
    assert dridge.load(tmp_path / "real").n_samples == 30


def flip(data):
    return data[: len(data) // 2] + bytes([data[len(data) // 2] ^ 1]) + data[len(data) // 2 + 1 :]


@pytest.mark.parametrize("harm", [None, flip, lambda data: data[:-3], lambda data: b""])
def test_harm_to_any_file_is_an_error_unless_no_value_depends_on_it(harm, saved):
    truth = coef(dridge.load(saved))
    for file, data in contents(saved).items():
        os.remove(file)
        if harm is not None:
            with open(file, "wb") as harmed:
                harmed.write(harm(data))
        if file.endswith("zarr.json") and "arrays-" in file:
            try:
                np.testing.assert_array_equal(coef(dridge.load(saved)), truth)
            except ValueError as error:
                assert "is damaged" in str(error)  # noqa: PT017
        else:
            with pytest.raises(ValueError, match=r"is damaged|lost its zarr\.json"):
                dridge.load(saved)
        with open(file, "wb") as restored:
            restored.write(data)


def test_harm_to_a_zip_is_an_error_unless_no_value_depends_on_it(tmp_path):
    path = tmp_path / "m.zip"
    dridge.save(dridge.summarize(X, y), path)
    data, truth, errors = path.read_bytes(), coef(dridge.load(path)), []
    for at in random.Random(0).sample(range(len(data)), 60):
        path.write_bytes(data[:at] + bytes([data[at] ^ 0x55]) + data[at + 1 :])
        try:
            np.testing.assert_array_equal(coef(dridge.load(path)), truth)
        except ValueError as error:
            errors.append(str(error))
    assert errors
    assert all("is damaged" in error or "lost its zarr.json" in error for error in errors)
    path.write_bytes(data[:-100])
    with pytest.raises(ValueError, match="is damaged"):
        dridge.load(path)


@pytest.mark.parametrize(
    ("field", "value"),
    [(8, 1), (10, 8), (10, 12), (10, 14), (10, 85), (45, 255)],
    ids=["encrypted", "deflate", "bzip2", "lzma", "no such method", "offset"],
)
@pytest.mark.parametrize("spared", [0, 1], ids=["root", "arrays"])
def test_a_zip_with_changed_headers_is_damaged(tmp_path, field, value, spared):
    path = tmp_path / "m.zip"
    dridge.save(dridge.summarize(X, y), path)
    data = bytearray(path.read_bytes())
    entries = [at for at in range(len(data)) if data.startswith(b"PK\x01\x02", at)]
    for at in entries[: len(entries) - spared]:  # the root's comes last
        data[at + field] = value
    path.write_bytes(data)
    with pytest.raises(ValueError, match="is damaged"):
        dridge.load(path)


def test_a_changed_number_in_the_manifest_is_noticed(saved):
    text = (saved / "zarr.json").read_text()
    (saved / "zarr.json").write_text(text.replace('"n_samples": 30', '"n_samples": 31'))
    with pytest.raises(ValueError, match="checksum"):
        dridge.load(saved)


def test_a_newer_format_is_named_as_such(saved):
    edit_manifest(saved, sign=False, format_version=layout.FORMAT_VERSION + 1, written_by="9.1")
    with pytest.raises(ValueError, match=r"newer dridge \(9\.1\).*Upgrade"):
        dridge.load(saved)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"class": "set_options"}, "does not have"),
        ({"class": "Ridge"}, "damaged"),
        ({"contents": {"record": "pathlib.Path", "fields": {}}}, "damaged"),
        ({"contents": 3}, "damaged"),
        ({"group": "../elsewhere"}, "damaged"),
        ({"arrays": None}, "damaged"),
    ],
)
def test_only_known_classes_are_built(changes, message, saved):
    edit_manifest(saved, **changes)
    with pytest.raises(ValueError, match=message):
        dridge.load(saved)


def test_arrays_in_zarr_format_2_whose_codecs_include_pickle_are_not_opened(saved):
    (path,) = saved.glob("arrays-*/summary.scatter.yy")
    values = zarr.open_array(path, mode="r")[:]
    shutil.rmtree(path)
    write(path, values, (1,), zarr_format=2)
    with pytest.raises(ValueError, match="is missing"):
        dridge.load(saved)


def test_replacing_a_file_removes_nothing_outside_it(saved, tmp_path):
    (tmp_path / "beside").mkdir()
    edit_manifest(saved, group="../beside")
    dridge.save(dridge.summarize(X, y), saved, overwrite=True)
    assert (tmp_path / "beside").exists()
