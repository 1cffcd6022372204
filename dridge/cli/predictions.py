"""Writes lazy predictions to zarr arrays or to files, which appear only once they are complete."""

import json
import math
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import dask
import dask.array as da
import numpy as np
import zarr
from tqdm import tqdm

from dridge.cli.outputs import staged
from dridge.core.arrays import Labels, spans
from dridge.core.errors import printable, quoted
from dridge.core.options import current_options
from dridge.design.labels import is_absent
from dridge.engine.progress import DELAY
from dridge.engine.resources import find_resources
from dridge.sources.tables.formats import PARQUET_SUFFIXES
from dridge.sources.tables.table import Table
from dridge.storage.places import OccupiedError, is_remote, local_path, refuse_existing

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
    if not _holds_predictions(output):
        raise OccupiedError(
            f'"{printable(output)}" exists and was not written by dridge predict, so it is never '
            "replaced. Name another path, or remove it yourself."
        )
    refuse_existing(output, overwrite)


def _holds_predictions(output: str) -> bool:
    path = local_path(output)
    if is_table_file(output):
        from dridge.cli.table_files import holds_predictions

        return holds_predictions(path)
    try:
        return _MARK in json.loads((path / "zarr.json").read_bytes())["attributes"]
    except (OSError, ValueError, LookupError, TypeError):
        return False


def write_predictions(
    arrays: dict[str, Any], overwrite: bool, targets: Sequence[str] = (), kept: Table | None = None
) -> None:
    """Write the predictions, and any standard deviations, each to the path that is its key.

    The input is read once. A Parquet or CSV file has the `kept` columns, and then one for each of
    the `targets`.
    """
    stored: list[tuple[da.Array, zarr.Array]] = []
    files: list[tuple[da.Array, Callable[[Any], None]]] = []
    with ExitStack() as stack:
        for (output, values), kind in zip(arrays.items(), ("prediction", "std"), strict=False):
            dims = getattr(values, "dims", None)  # of a DataArray, whose labels are not written
            array = da.asarray(values if dims is None else values.data)
            # Two tasks must never write to the same chunk.
            array = array.rechunk(array.chunksize)
            path = stack.enter_context(staged(output))
            if is_table_file(output):
                from dridge.cli.table_files import prediction_file

                names = [kind] if array.ndim == 1 else [f"{kind}_{name}" for name in targets]
                write = stack.enter_context(prediction_file(path, names, array.dtype, kept))
                files.append((array, write))
            else:
                stored.append(_in_zarr(path, array, dims))
        _store(array.chunks[0], stored, files)
        if any(target.nchunks_initialized != target.nchunks for _, target in stored):
            raise OSError(
                f"Not all of the workers see the directory of {quoted(list(arrays))}. Name a "
                "path on a file system that they share with this process."
            )
        for output in arrays:
            check_destination(output, overwrite)  # again, as the work may have taken hours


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


def _store(
    chunks: Sequence[int],
    stored: list[tuple[da.Array, zarr.Array]],
    files: list[tuple[da.Array, Callable[[Any], None]]],
) -> None:
    """In rounds of some `chunks` of rows, so that a cluster shows its progress as threads do."""
    options = current_options()
    resources = find_resources(options)
    threads = resources.threads * max(resources.workers, 1)
    step = max(math.ceil(len(chunks) / 50), 8 * threads)
    if files:  # whose rows pass through this process
        affordable = _ROUND_BYTES * len(chunks) // sum(source.nbytes for source, _ in files)
        step = min(step, max(affordable, threads))
    n_rows = sum(chunks)
    shown = sys.stderr.isatty() if options.progress == "auto" else options.progress
    with tqdm(
        desc="dridge predict",
        total=n_rows,
        unit=" rows",
        unit_scale=True,
        delay=DELAY,
        disable=not shown,
    ) as bar:
        for rows in spans(n_rows, step * chunks[0]):
            writes = [
                da.store(source[rows], target, lock=False, regions=(rows,), compute=False)
                for source, target in stored
            ]
            blocks, _ = dask.compute([source[rows] for source, _ in files], writes)
            for block, (_, write) in zip(blocks, files, strict=True):
                write(block)
            bar.update(rows.stop - rows.start)
