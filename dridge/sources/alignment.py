"""Opens the inputs of one call so that row i of each is the same sample."""

import sys
from collections.abc import Mapping
from itertools import combinations, permutations
from typing import Any

import numpy as np

from dridge.errors import quoted, warn
from dridge.sources.base import Source
from dridge.sources.dask_array import DaskSource
from dridge.sources.opening import is_dask_frame, open_source
from dridge.sources.row_order import refuse_unrelated_orders
from dridge.sources.tables.table import Table, as_table, warn_of_unfixed_orders


def open_together(inputs: Mapping[str, Any], labels: tuple[str, ...]) -> dict[str, Source]:
    """Open the inputs of a call, sharing what they share. Those in `labels` may hold anything."""
    inputs = {name: as_table(data) for name, data in inputs.items()}
    warn_of_unfixed_orders(inputs)
    inputs = {
        name: data._opened(name, name not in labels) if isinstance(data, Table) else data
        for name, data in inputs.items()
    }
    if frames := {name: data for name, data in inputs.items() if is_dask_frame(data)}:
        from dridge.sources.dask_frame import open_frames

        inputs = {**inputs, **open_frames(frames, labels)}
    sources = {
        name: open_source(data, name, numeric=name not in labels) for name, data in inputs.items()
    }
    _check_orders(sources)
    return sources


def checked_and_aligned(sources: dict[str, Source], given: Mapping[str, Any]) -> dict[str, Source]:
    """As `aligned`, if the labels of their rows agree. `given` are what the user passed."""
    _check_indexes(given)
    labelled = [(s.row_labels, name) for name, s in sources.items() if s.row_labels is not None]
    for (ours, name), (theirs, other) in combinations(labelled, 2):
        ours.check_same_dimension(theirs, name, other)
    sources = aligned(sources)
    for (ours, name), (theirs, other) in combinations(labelled, 2):
        ours.check_same_rows(theirs, name, other)
    _check_ids(sources, given)
    return sources


def _check_indexes(inputs: Mapping[str, Any]) -> None:
    if (pandas := sys.modules.get("pandas")) is None:
        return
    indexed = {
        name: data
        for name, data in inputs.items()
        if isinstance(data, pandas.DataFrame | pandas.Series) or is_dask_frame(data)
    }
    if len(indexed) > 1:
        from dridge.sources.indexes import warn_of_reordered_indexes

        warn_of_reordered_indexes(indexed)


def _check_ids(sources: Mapping[str, Source], given: Mapping[str, Any]) -> None:
    """Warn if a label, such as a sample's id, is at different rows of two inputs."""
    known = [source for source in sources.values() if source.row_ids is not None]
    for pair in combinations(known, 2):
        are_frames = all(hasattr(type(given.get(each.name)), "iloc") for each in pair)
        if are_frames or all(each.row_labels is not None for each in pair):
            continue  # these have checks of their own
        a, b = (np.asarray(each.row_ids) for each in pair)
        if not any(each.dtype.kind in "OU" for each in (a, b)):
            continue
        a, b = a.astype(str), b.astype(str)
        if len(moved := np.flatnonzero((a != b) & np.isin(a, b))):
            row, (ours, theirs) = moved[0], (each.name for each in pair)
            warn(
                f"{ours} and {theirs} have labels in different orders: row {row:,} is "
                f"{quoted([a[row]])} in {ours} but {quoted([b[row]])} in {theirs}. Rows are paired "
                f"by position. To pair them by label, pass dridge.select({ours}, rows=labels), "
                f"with the labels of {theirs}.",
                UserWarning,
            )
            return


def _check_orders(sources: Mapping[str, Source]) -> None:
    for (name, ours), (other, theirs) in permutations(sources.items(), 2):
        if not isinstance(ours, DaskSource):
            continue
        if not isinstance(theirs, DaskSource):
            refuse_unrelated_orders(name, ours.order, other, None)
        elif ours.origin is not theirs.origin:
            refuse_unrelated_orders(name, ours.order, other, theirs.order)


def aligned(sources: dict[str, Source]) -> dict[str, Source]:
    """The sources in a form that can be read side by side, if they have as many rows."""
    # Chunks of unknown length can be paired one to one; otherwise they have to be measured.
    if any(s.counted for s in sources.values()) or not _pair_chunks(list(sources.values())):
        sources = {name: source.with_row_count() for name, source in sources.items()}
    first, *others = sources.values()
    for other in others:
        if first.counted and other.shape[0] != first.shape[0]:
            raise ValueError(
                f"{first.name} has {first.shape[0]:,} rows but {other.name} has "
                f"{other.shape[0]:,}. Each needs one row for each sample."
            )
    return sources


def _pair_chunks(sources: list[Source]) -> bool:
    """Give sources of unknown length the same nominal rows, if they have as many chunks."""
    if len({source.shape[0] // source.chunk_shape[0] for source in sources}) > 1:
        return False
    if len({source.order.recipe for source in sources if isinstance(source, DaskSource)}) > 1:
        return False  # sorted alike, but cut at other rows
    height = min(source.chunk_shape[0] for source in sources)
    for source in sources:
        source.assume_chunk_height(height)
    return True
