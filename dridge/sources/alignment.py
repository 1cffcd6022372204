"""Opens the inputs of one call so that row i of each is the same sample."""

from collections.abc import Mapping
from itertools import combinations
from typing import Any

import numpy as np

from dridge.core.arrays import Input
from dridge.sources.common.base import Source, is_features
from dridge.sources.common.row_ids import UnreadIndex, loaded, may_be_row_numbers
from dridge.sources.dask.array import DaskSource
from dridge.sources.dask.row_order import RowOrder, refuse_arbitrary_order, refuse_unrelated_orders
from dridge.sources.genotypes.sample_ids import SampleIds
from dridge.sources.opening import is_dask_frame, is_genotypes, open_source
from dridge.sources.tables.id_columns import ids_in
from dridge.sources.tables.table import (
    Table,
    as_table,
    refuse_bare_query,
    refuse_unrelated_queries,
)

#: Two indexes that are both unread are not loaded to be compared if they have more rows.
_MOST_UNREAD = 2**22


def open_together(
    inputs: Mapping[str, Any], labels: tuple[str, ...], for_each_row: bool
) -> dict[str, Source]:
    """Open the inputs of a call, sharing what they share. Those in `labels` may hold anything.

    A call that gives a result `for_each_row` needs rows whose order the user can know.
    """
    inputs = {
        name: data.open(name) if is_genotypes(data) else as_table(data)
        for name, data in inputs.items()
    }
    tables = {name: data for name, data in inputs.items() if isinstance(data, Table)}
    genotypes = genotypes_among(inputs)
    if for_each_row:
        for name, table in tables.items():
            refuse_bare_query(table, name)
    if genotypes is None:
        refuse_unrelated_queries(tables, list(inputs))

    for name, table in tables.items():
        inputs[name] = table._opened(name, name not in labels)
    frames = {name: data for name, data in inputs.items() if is_dask_frame(data)}
    if frames:
        from dridge.sources.frames.dask_frame import open_frames

        inputs.update(open_frames(frames, labels))
    sources = {
        name: open_source(data, name, numeric=name not in labels) for name, data in inputs.items()
    }
    orders = _orders(sources)
    for name, order in orders.items():
        for other in sources:
            refuse_unrelated_orders(name, order, other, orders.get(other))
    if for_each_row:
        for name, order in orders.items():
            refuse_arbitrary_order(name, order)

    if genotypes is not None:
        for name, table in tables.items():
            _label_by_id_columns(sources[name], table, genotypes.row_ids)
        unlabelled = {name: each for name, each in tables.items() if sources[name].row_ids is None}
        refuse_unrelated_queries(unlabelled, list(inputs))
    return sources


def genotypes_among(inputs: Mapping[str, Input]) -> Source | None:
    """X, or its first block, if that is genotypes whose samples have ids."""
    for name, each in inputs.items():
        if is_features(name) and isinstance(each, Source) and isinstance(each.row_ids, SampleIds):
            return each
    return None


def _label_by_id_columns(source: Source, table: Table, samples: SampleIds) -> None:
    index = loaded(source.row_ids)
    if index is None or may_be_row_numbers(index):
        ids = ids_in(table, samples, source.name)
        source.row_ids = index if ids is None else ids


def checked_and_aligned(sources: dict[str, Source]) -> dict[str, Source]:
    """As `aligned`, if the labels of their rows agree."""
    labelled = {name: s.row_labels for name, s in sources.items() if s.row_labels is not None}
    for name, other in combinations(labelled, 2):
        labelled[name].check_same_dimension(labelled[other], name, other)
    sources = aligned(sources)
    for name, other in combinations(labelled, 2):
        labelled[name].check_same_rows(labelled[other], name, other)
    for name, other in combinations(sources, 2):
        if _may_disagree(sources[name], sources[other]):
            from dridge.sources.frames.indexes import check_same_order

            check_same_order(sources[name], sources[other])
    return sources


def _may_disagree(ours: Source, theirs: Source) -> bool:
    """Whether both have labels that nothing else holds against each other."""
    pair = (ours, theirs)
    if any(each.row_ids is None and each.row_labels is None for each in pair):
        return False
    if genotypes_among({each.name: each for each in pair}) is not None:
        return False  # which are matched by id
    if all(each.row_labels is not None for each in pair):
        return ours.row_dim != theirs.row_dim  # or else their coordinates have been compared
    if all(isinstance(each.row_ids, UnreadIndex) for each in pair):
        return ours.row_ids.origin != theirs.row_ids.origin and ours.shape[0] <= _MOST_UNREAD
    if all(isinstance(each.row_ids, np.ndarray) for each in pair):
        return not np.array_equal(ours.row_ids, theirs.row_ids)  # which needs no pandas
    return True


def _orders(sources: Mapping[str, Source]) -> dict[str, RowOrder]:
    return {name: each.order for name, each in sources.items() if isinstance(each, DaskSource)}


def aligned(sources: dict[str, Source]) -> dict[str, Source]:
    """The sources in a form that can be read side by side, if they have as many rows."""
    # Chunks of unknown length can be paired one to one; otherwise they have to be measured.
    if any(s.counted for s in sources.values()) or not _pair_chunks(sources):
        sources = {name: source.with_row_count() for name, source in sources.items()}
    first, *others = sources.values()
    for other in others:
        if first.counted and other.shape[0] != first.shape[0]:
            message = (
                f"{first.name} has {first.shape[0]:,} rows but {other.name} has "
                f"{other.shape[0]:,}. Each needs one row for each sample."
            )
            if other.shape[0] in first.schema.sizes or first.shape[0] in other.schema.sizes:
                message += " To take them along another dimension, give dridge.select a sample_dim."
            raise ValueError(message)
    return sources


def _pair_chunks(sources: dict[str, Source]) -> bool:
    """Give sources of unknown length the same nominal rows, if they have as many chunks."""
    if len({source.shape[0] // source.chunk_shape[0] for source in sources.values()}) > 1:
        return False
    if len({order.recipe for order in _orders(sources).values()}) > 1:
        return False  # sorted alike, but cut at other rows
    height = min(source.chunk_shape[0] for source in sources.values())
    for source in sources.values():
        source.assume_chunk_height(height)
    return True
