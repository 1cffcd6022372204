"""Writes lazy predictions to zarr arrays or to files, which appear only once they are complete."""

import json
import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import dask
import dask.array as da
import numpy as np
import zarr
from tqdm import tqdm

from dridge.core.arrays import Labels
from dridge.core.errors import naming_full_disk, printable
from dridge.core.options import current_options
from dridge.design.labels import is_absent
from dridge.engine.progress import DELAY
from dridge.engine.resources import find_resources
from dridge.sources.tables.formats import PARQUET_SUFFIXES
from dridge.sources.tables.table import Table
from dridge.storage.places import OccupiedError, is_remote, local_path, refuse_existing
from dridge.storage.staging import flush, keep_permissions, move_into_place, scratch_beside

if TYPE_CHECKING:
    from dridge.cli.prediction_files import PredictionFile

#: Predictions, and where they are written.
_Output: TypeAlias = "tuple[da.Array, zarr.Array | PredictionFile]"

#: The attribute by which `--overwrite` tells earlier predictions from someone's data.
_MARK = "dridge_predictions"
#: How much of a file's predictions is computed before it is written.
_ROUND_BYTES = 2**25


def is_table_file(output: str) -> bool:
    return output.lower().endswith((*PARQUET_SUFFIXES, ".csv"))


def check_destination(output: str, overwrite: bool) -> None:
    path = local_path(output)
    if is_remote(output) or path.suffix.lower() in (".zip", ".npy", ".tsv", ".gz", ".xlsx"):
        raise ValueError(
            f'"{printable(output)}": predictions are written to a local or shared disk, as a zarr '
            'directory, a .parquet file or a .csv file. Name one, such as "predictions.zarr".'
        )
    if not path.exists() or (path.is_dir() and not any(path.iterdir())):
        return
    if not _holds_predictions(path, is_table_file(output)):
        raise OccupiedError(
            f'"{printable(output)}" exists and was not written by dridge predict, so it is never '
            "replaced. Name another path, or remove it yourself."
        )
    refuse_existing(output, overwrite)


def _holds_predictions(path: Path, is_file: bool) -> bool:
    if is_file:
        from dridge.cli.prediction_files import holds_predictions

        return holds_predictions(path)
    try:
        return _MARK in json.loads((path / "zarr.json").read_bytes())["attributes"]
    except (OSError, ValueError, LookupError, TypeError):
        return False


def write_predictions(
    arrays: dict[str, Any],
    overwrite: bool,
    columns: dict[str, list[str]] | None = None,
    kept: Table | None = None,
) -> None:
    """Write each array to the path that is its key, from one reading of the input.

    A Parquet or CSV file has the `kept` columns, and then its `columns`.
    """
    with ExitStack() as stack:
        targets: dict[str, _Output] = {}
        for output, values in arrays.items():
            # A DataArray's labels are not written.
            array = da.asarray(values.data if hasattr(values, "dims") else values)
            # Two tasks must never write to the same chunk.
            array = array.rechunk(tuple(max(each) for each in array.chunks))
            path = stack.enter_context(_staged(output, overwrite))
            if columns is not None and is_table_file(output):
                from dridge.cli.prediction_files import prediction_file

                file = prediction_file(path, columns[output], array.dtype, kept)
                targets[output] = array, stack.enter_context(file)
            else:
                targets[output] = _in_zarr(path, array, getattr(values, "dims", None))
        _store(list(targets.values()))
        for output, (_, target) in targets.items():
            if isinstance(target, zarr.Array) and target.nchunks_initialized != target.nchunks:
                raise OSError(
                    f'Not all of the workers see the directory of "{printable(output)}". Name a '
                    "path on a file system that they share with this process."
                )


def _in_zarr(
    path: Path, array: da.Array, dims: Sequence[str] | None
) -> tuple[da.Array, zarr.Array]:
    if array.dtype == object:
        array = array.map_blocks(_blank_where_absent, dtype=object)
    return array, zarr.create_array(
        path,
        shape=array.shape,
        chunks=array.chunksize,
        dtype=str if array.dtype.kind in "UO" else array.dtype,
        dimension_names=dims,
        attributes={_MARK: True},
        config={"write_empty_chunks": True},
    )


def _blank_where_absent(labels: Labels) -> Labels:
    return np.where(is_absent(labels), "", labels)


@contextmanager
def _staged(output: str, overwrite: bool) -> Iterator[Path]:
    path = local_path(output)
    with naming_full_disk(output), scratch_beside(path) as scratch:
        new = scratch / f"new{Path(output).suffix}"
        yield new
        check_destination(output, overwrite)  # again, as the work may have taken hours
        flush(new)
        if path.is_dir():
            keep_permissions(path, new)
            path.rename(scratch / "old")
        move_into_place(new, path)


def _store(pairs: list[_Output]) -> None:
    """In rounds, which gives the same progress bar with a cluster as without."""
    options = current_options()
    resources = find_resources(options)
    stored = [(source, target) for source, target in pairs if isinstance(target, zarr.Array)]
    files = [(source, target) for source, target in pairs if not isinstance(target, zarr.Array)]
    edges = np.cumsum((0, *pairs[0][0].chunks[0])).tolist()
    count = len(edges) - 1
    threads = resources.threads * max(resources.workers, 1)
    step = max(math.ceil(count / 50), 8 * threads)
    if files:  # whose rows pass through this process
        most_bytes = _ROUND_BYTES * count // sum(source.nbytes for source, _ in files)
        step = min(step, max(most_bytes, threads))
    shown = sys.stderr.isatty() if options.progress == "auto" else options.progress
    with tqdm(
        desc="dridge predict",
        total=edges[-1],
        unit=" rows",
        unit_scale=True,
        delay=DELAY,
        disable=not shown,
    ) as bar:
        for first in range(0, count, step):
            rows = slice(edges[first], edges[min(first + step, count)])
            writes = [
                da.store(source[rows], target, lock=False, regions=(rows,), compute=False)
                for source, target in stored
            ]
            blocks, _ = dask.compute([source[rows] for source, _ in files], writes)
            for block, (_, file) in zip(blocks, files, strict=True):
                file.write(block)
            bar.update(rows.stop - rows.start)
