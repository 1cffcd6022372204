"""Writes a record to a place, and reads it back with every check."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from zarr.abc.store import Store

from dridge.core.arrays import Floats
from dridge.core.by_target import Lazy, arrays_of
from dridge.core.errors import naming_denial, naming_full_disk, printable
from dridge.core.records import flatten, unflatten
from dridge.core.redaction import redacting_errors
from dridge.storage import layout, slabs
from dridge.storage.layout import Manifest, Numbers, SlabEntry
from dridge.storage.migrations import upgraded
from dridge.storage.places import Place
from dridge.storage.table import TABLE
from dridge.summaries.disclosure import are_few
from dridge.summaries.statistics import Statistics

T = TypeVar("T")

#: All that a file can name. They are looked up among the public names, which never change.
CLASSES = (
    "Summary",
    "Ridge",
    "RidgeCV",
    "GLMRidge",
    "GLMRidgeCV",
    "LogisticRidge",
    "LogisticRidgeCV",
    "BandedRidgeCV",
    "RidgeClassifier",
    "RidgeClassifierCV",
    "PCR",
    "KernelRidge",
    "KernelRidgeCV",
    "Grouped",
)

#: Each array takes zarr milliseconds and two files. Of so many, small ones go in the manifest.
_MANY_ARRAYS = 500
_FEW_VALUES = 256

#: What JSON, zarr and the records raise when they are given something other than was written.
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, AssertionError)


def write(place: Place, kind: str, name: str, value: object, scratch: str | None = None) -> None:
    """`kind` is one of `CLASSES`, and the paths of the arrays start with `name`.

    A cluster's workers write the arrays that are worked out from the files in `scratch`.
    """
    if isinstance(value, Statistics) and are_few(value.n_samples, value.n_features):
        raise ValueError(
            f"This summary has {value.n_samples:,} row(s) of {value.n_features:,} column(s), so a "
            f"file of it would give those rows away. Merge it with others until it has "
            f"{value.n_features + 2:,} rows, or keep the rows themselves, which take no more room."
        )
    try:
        contents, arrays = flatten(value, name, TABLE)
        if len(arrays) > _MANY_ARRAYS:
            contents, arrays = flatten(value, name, TABLE, most_listed=_FEW_VALUES)
    except TypeError as error:
        raise ValueError(f"The {name} cannot be saved: {error}.") from None
    solution = getattr(value, "solution", None)
    with_axes = arrays_of((solution, *getattr(solution, "parts", ())))
    of_targets = [(array, axis) for array, axis in with_axes if array.ndim > 1 and all(array.shape)]
    width = slabs.slab_width(of_targets)
    slab_axes = {id(array): axis for array, axis in of_targets if array.shape[axis] > width}

    def fill(store: Store, group: str) -> bytes:
        whole = {path: array for path, array in arrays.items() if id(array) not in slab_axes}
        entries: dict[str, Any] = layout.write_arrays(store, whole)
        for path, array in arrays.items():
            if path not in whole:
                axis = slab_axes[id(array)]
                entries[path] = slabs.write_slabs(store, path, array, axis, width, scratch)
        return layout.root_metadata(kind, contents, group, entries)

    with naming_full_disk(place.given), naming_denial(place.given):
        place.write(fill)


def read(place: Place, build: Callable[[str, Any], T], *, lazy: bool = False) -> T:
    """`build` of the file's kind and record. If `lazy`, what is stored in slabs stays there."""
    manifest = _checked_manifest(place)
    while True:
        try:
            return _built(place, manifest, _read_arrays(place, manifest, lazy), build)
        except ValueError:
            # A save by another process removes the arrays of the file that it has replaced.
            earlier = manifest
            manifest = _checked_manifest(place)
            if manifest == earlier:
                raise


def _damaged(place: Place, cause: str) -> ValueError:
    return ValueError(
        f"{place.shown} is damaged: {cause}. Restore it from a copy, or save it anew."
    )


def _checked_manifest(place: Place) -> Manifest:
    try:
        manifest = place.manifest()
    except ValueError as error:
        raise _damaged(place, f"its zarr.json cannot be read ({error})") from None
    if manifest is None and not place.exists():
        raise FileNotFoundError(f"There is no dridge file at {place.shown}. Check the path.")
    if manifest is None:
        raise ValueError(
            f"{place.shown} is not a dridge file, or has lost its zarr.json. Name a model or a "
            "summary that dridge has saved."
        )
    if manifest["format_version"] > layout.FORMAT_VERSION:
        raise ValueError(
            f"{place.shown} has format version {manifest['format_version']}, from a newer dridge "
            f"({printable(manifest.get('written_by'))}); this one reads up to version "
            f"{layout.FORMAT_VERSION}. Upgrade dridge."
        )
    if manifest.get("crc32") != layout.manifest_checksum(manifest):
        raise _damaged(place, "its zarr.json does not match its checksum")
    if manifest.get("class") not in CLASSES:
        raise ValueError(
            f'{place.shown} holds a "{printable(manifest.get("class"))}", which this version of '
            "dridge does not have. If a newer one wrote it, upgrade dridge."
        )
    if not isinstance(manifest.get("arrays"), dict):
        raise _damaged(place, "its zarr.json lists no arrays")
    return manifest


def _read_arrays(place: Place, manifest: Manifest, lazy: bool) -> dict[str, Numbers | Lazy]:
    group = str(manifest.get("group"))
    entries = manifest["arrays"]

    def read_one(name: str) -> Numbers | Lazy:
        entry = entries[name]
        with _blaming(place, name):
            if "axis" not in entry:
                return layout.read_array(store, f"{group}/{name}", entry)
            shape = tuple(entry["shape"])
            axis = entry["axis"]
            slabs.check_entry(entry)
            if lazy:
                later = partial(_read_later, place, group, name, entry)
                return Lazy(shape, axis, later, entry["width"], stored=True)
            return slabs.read_slabs(store, f"{group}/{name}", entry, slice(0, shape[axis]))

    with place.store() as store, ThreadPoolExecutor(place.n_readers) as pool:
        return dict(zip(entries, pool.map(read_one, entries), strict=True))


@redacting_errors
def _read_later(place: Place, group: str, name: str, entry: SlabEntry, targets: slice) -> Floats:
    try:
        with _blaming(place, name), place.store() as store:
            return slabs.read_slabs(store, f"{group}/{name}", entry, targets)
    except ValueError:
        if not place.is_ours() or place.group() != group:
            raise ValueError(
                f"{place.shown} has been removed or replaced since this model was loaded lazily, "
                "or cannot be reached from this process. Load it again."
            ) from None
        raise


@contextmanager
def _blaming(place: Place, name: str) -> Iterator[None]:
    try:
        with naming_denial(place.given), place.unpacking():
            yield
    except MemoryError as error:
        raise MemoryError(
            f'The array "{printable(name)}" of {place.shown} does not fit in memory ({error}). '
            "Load it on a larger machine, or with lazy=True if it has many targets."
        ) from None
    except FileNotFoundError:
        raise _damaged(place, f'the array "{printable(name)}" is missing') from None
    except _MALFORMED as error:
        cause = f'the array "{printable(name)}" cannot be read ({printable(error)})'
        raise _damaged(place, cause) from error


def _built(
    place: Place,
    manifest: Manifest,
    arrays: dict[str, Numbers | Lazy],
    build: Callable[[str, Any], T],
) -> T:
    kind = manifest["class"]
    try:
        contents = upgraded(manifest["contents"], manifest["format_version"])
        return build(kind, unflatten(contents, arrays, TABLE))
    except _MALFORMED as error:
        cause = f"its contents are not those of a {kind} ({printable(repr(error))})"
        raise _damaged(place, cause) from error
