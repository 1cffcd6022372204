"""Finds the zarr array that a path, a URL or an opened object stands for."""

import os
import posixpath
import threading
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numcodecs.errors
import zarr
from zarr.storage import FsspecStore, LocalStore, StorePath, ZipStore

from dridge.core.arrays import Input
from dridge.core.errors import naming_denial, printable, quoted
from dridge.core.redaction import redacting_errors
from dridge.sources.common.packing import PACKING
from dridge.sources.zarr.store_internals import sync

UNKNOWN_CODEC = (zarr.errors.UnknownCodecError, numcodecs.errors.UnknownCodecError)

#: zarr's settings are those of the process, so threads that change them must take turns.
_SETTINGS = threading.Lock()

_READERS = {
    ".bed": "dridge.genotypes",
    ".csv": "dask.dataframe.read_csv",
    ".h5": "h5py.File",
    ".hdf5": "h5py.File",
    ".nc": "xarray.open_dataset",
    ".npy": "numpy.load",
    ".parquet": "dask.dataframe.read_parquet",
}


@contextmanager
def reading_metadata(name: str) -> Iterator[None]:
    """Within it zarr opens rectilinear grids, and a codec that it lacks is named."""
    try:
        with _SETTINGS, zarr.config.set({"array.rectilinear_chunks": True}):
            yield
    except UNKNOWN_CODEC as error:
        raise codec_error(name, error) from None


def codec_error(name: str, error: Exception) -> ValueError:
    return ValueError(
        f"{name} is stored with a codec that is not installed. Install the package that provides "
        f"it, on every worker too. zarr says: {printable(error)}"
    )


@redacting_errors
def open_zarr(location: Input, name: str) -> zarr.Array:
    """Open an array read-only, from a path, a URL, a store or an opened array or group."""
    node = open_zarr_node(location, name, "zarr array")
    if isinstance(node, zarr.Group):
        arrays = sorted(k for k, v in node.members(max_depth=2) if isinstance(v, zarr.Array))
        remedy = "It has no arrays."
        if "call_genotype" in arrays:
            remedy = "For the genotypes in it, pass dridge.genotypes(path)."
        elif arrays:
            remedy = f"Add one of its arrays to the path: {quoted(arrays, 20)}."
        raise ValueError(f'{name}: "{_shown(location)}" is a zarr group, not an array. {remedy}')
    return node.with_config(location.config) if isinstance(location, zarr.Array) else node


def _shown(location: Input) -> str:
    location = location.store_path if isinstance(location, zarr.Array | zarr.Group) else location
    return printable(os.fspath(location) if isinstance(location, os.PathLike) else location)


@redacting_errors
def open_zarr_node(location: Input, name: str, expected: str) -> zarr.Array | zarr.Group:
    """Open an array or a group read-only. An error says what was `expected`."""
    if isinstance(location, zarr.Array | zarr.Group):
        # Reopened, since the object's metadata dates from before any later append.
        location = location.store_path
    shown = _shown(location)
    try:
        with naming_denial(shown):
            node = zarr.open(_read_only(location), mode="r")
        if isinstance(node, zarr.Group):  # whose consolidated metadata may be out of date
            node = zarr.open_group(node.store_path, mode="r", use_consolidated=False)
    except (FileNotFoundError, NotADirectoryError):
        remedy = 'Check the path; it should end in the array\'s name, as in "data.zarr/X".'
        for part in shown.split("/"):
            reader = _READERS.get(Path(part).suffix.lower())
            if reader:
                remedy = f"Only zarr and local .npy files open by path: open this with {reader}."
        raise FileNotFoundError(f'{name}: there is no {expected} at "{shown}". {remedy}') from None
    except zipfile.BadZipFile:
        raise ValueError(
            f'{name}: "{shown}" is not in a complete zip file. If that is still open for '
            "writing, close it first."
        ) from None
    return node


def _read_only(location: Any) -> Any:
    """`location` in a form that cannot be written to, and that holds in any working directory."""
    if isinstance(location, str | os.PathLike):
        if "://" in str(location):
            return location
        path = Path(location).expanduser().absolute()
        for file in (path, *path.parents):
            if file.suffix.lower() == ".zip" and file.is_file():
                return StorePath(open_zip(file), "/".join(path.relative_to(file).parts))
        return path
    if not isinstance(location, StorePath):
        location = StorePath(location)
    store = location.store
    if isinstance(store, LocalStore):
        store = LocalStore(store.root.absolute(), read_only=True)
    elif isinstance(store, ZipStore):  # one in mode "w" would empty its file when it is unpickled
        store = open_zip(store.path.absolute())
    return StorePath(store, location.path)


def open_zip(file: Path) -> ZipStore:
    return sync(ZipStore.open(file, mode="r"))


def has_gone(array: zarr.Array) -> bool:
    """Whether its metadata is absent. It is fetched, since fsspec answers `exists` from a cache."""
    key = "zarr.json" if array.metadata.zarr_format == 3 else ".zarray"
    try:
        return sync((array.store_path / key).get()) is None
    except FileNotFoundError:  # of the directory or the zip file itself
        return True


def reads_missing_chunks(array: zarr.Array) -> bool:
    """Whether an absent chunk is the fill value, as it always is in zarr 3.1, and not an error."""
    return getattr(array.config, "read_missing_chunks", True)


def dimension_names(array: zarr.Array) -> tuple[str, ...]:
    """None at all unless every dimension has one."""
    names: Any = getattr(array.metadata, "dimension_names", None)
    names = names or array.attrs.get("_ARRAY_DIMENSIONS")
    return tuple(names) if names and all(names) else ()


def needs_decoding(array: zarr.Array) -> bool:
    """Whether an array with named dimensions cannot be taken for a matrix of its stored numbers."""
    # In format 2 xarray keeps the missing code as the fill value.
    has_code = array.metadata.zarr_format == 2 and array.metadata.fill_value is not None
    return has_code or array.ndim > 2 or any(key in array.attrs for key in (*PACKING, "calendar"))


def parent_group(array: zarr.Array) -> tuple[zarr.Group, str] | None:
    """The group that holds `array`, and its name there."""
    store = array.store
    inside, member = posixpath.split(array.path)
    if not member and isinstance(store, LocalStore):
        member = store.root.name
        store = LocalStore(store.root.parent, read_only=True)
    elif not member and isinstance(store, FsspecStore):
        root, member = posixpath.split(store.path.rstrip("/"))
        store = FsspecStore(store.fs, read_only=True, path=root)
    try:
        group = zarr.open_group(
            StorePath(store, inside),
            mode="r",
            zarr_format=array.metadata.zarr_format,
            use_consolidated=False,
        )
    except (FileNotFoundError, zarr.errors.ContainsArrayError):
        return None
    return group, member
