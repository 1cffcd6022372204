"""What a file keeps when it is replaced, and what is never replaced."""

import os
import stat

import pytest

import dridge
from dridge.cli import main
from dridge.storage.staging import scratch_beside
from tests import truth
from tests.stores import write

X, y = truth.regression(40, 3)
MODEL = dridge.Ridge().fit(X, y)
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")


def everything_in(path):
    return [path, *path.rglob("*")]


def permissions(path):
    found = ((each.is_dir(), each.stat()) for each in everything_in(path))
    return {(is_dir, stat.S_IMODE(each.st_mode), each.st_gid) for is_dir, each in found}


def restrict(path, file_mode, directory_mode):
    group = 4321 if os.geteuid() == 0 else max([os.getgid(), *os.getgroups()])
    for each in everything_in(path):
        os.chown(each, -1, group)
        each.chmod(directory_mode if each.is_dir() else file_mode)
    return permissions(path)


@pytest.mark.each_once
@posix
@pytest.mark.parametrize("modes", [(0o600, 0o700), (0o664, 0o775), (0o440, 0o750)])
@pytest.mark.parametrize("name", ["model.zarr", "model.zip"])
def test_a_saved_file_keeps_its_permissions(tmp_path, name, modes):
    dridge.save(MODEL, path := tmp_path / name)
    before = restrict(path, *modes)
    dridge.save(MODEL, path, overwrite=True)
    assert permissions(path) == before
    dridge.Ridge(5).fit(X, y, out=path)
    assert permissions(path) == before
    assert dridge.load(path).alpha == 5


@posix
@pytest.mark.parametrize("name", ["out.zarr", "out.csv", "out.parquet", "out.png"])
def test_the_commands_outputs_keep_theirs(tmp_path, name):
    model, path = str(tmp_path / "model"), tmp_path / name
    dridge.save(MODEL, model)
    command = ["predict", model, write(tmp_path / "X", X, (20, 3)), "-o", str(path)]
    if name == "out.png":
        command = ["show", model, "--plot", str(path)]
    assert main(command) == 0
    before = restrict(path, 0o640, 0o750)
    assert main([*command, "--overwrite"]) == 0
    assert permissions(path) == before


@posix
def test_a_private_file_is_private_while_it_is_written(tmp_path):
    (path := tmp_path / "model.zip").touch(0o600)
    with scratch_beside(path) as scratch:
        assert stat.S_IMODE(scratch.stat().st_mode) == 0o700


@pytest.mark.parametrize("place", ["{}/year.zarr", "{}/year.zip", "memory://{}/year"])
def test_out_does_not_replace_a_summary(tmp_path, place):
    dridge.save(dridge.summarize(X, y), path := place.format(tmp_path))
    with pytest.raises(FileExistsError, match="holds a summary"):
        dridge.RidgeCV().fit(X, y, out=path)
    assert dridge.load(path).n_samples == 40


@pytest.mark.each_once
@posix
def test_a_file_in_a_closed_directory_is_not_taken_for_absent(tmp_path):
    closed = tmp_path / "closed"
    closed.mkdir()
    dridge.save(MODEL, closed / "model.zip")
    user = os.geteuid()
    closed.chmod(0)
    try:
        os.seteuid(user or 65534)  # nothing is closed to root
        with pytest.raises(PermissionError, match=r"model\.zip"):
            dridge.load(closed / "model.zip")
    finally:
        os.seteuid(user)
        closed.chmod(0o700)
