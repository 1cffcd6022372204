"""Dask dataframes and series, and so Parquet and CSV files by way of their readers."""

from collections import Counter, defaultdict
from collections.abc import Container, Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, partial

import numpy as np
import pandas as pd
from dask.base import tokenize

from dridge.columns.schema import Schema
from dridge.core.arrays import Array
from dridge.core.errors import quoted
from dridge.core.memory import array_bytes
from dridge.sources.common.base import Source
from dridge.sources.common.row_ids import UnreadIndex
from dridge.sources.common.tabular import Coding, Indexes, Tabular, indexes_of
from dridge.sources.dask.array import DaskSource
from dridge.sources.dask.graph_internals import (
    Frame,
    computed,
    held_index,
    meta_of,
    share_partitions,
)
from dridge.sources.frames.columns import factorized, may_be_lists
from dridge.sources.frames.pandas_frame import (
    Pandas,
    as_frame,
    block_dtype,
    coded_block,
    frame_schema,
    numeric_schema,
    refuse_other_than_numbers,
    to_block,
)
from dridge.sources.frames.partitions import COPIES, Partitions


def open_frames(frames: Mapping[str, Frame], labels: tuple[str, ...]) -> dict[str, Source]:
    """Open the lazy frames of one call, so that those cut from one frame read it once."""
    families: defaultdict[str, dict[str, Frame]] = defaultdict(dict)  # by their first member
    for name, frame in frames.items():
        related = (first for first in families if share_partitions(frame, frames[first]))
        families[next(related, name)][name] = frame
    sources: dict[str, Source] = {}
    schemas = {name: _schema_of(frame, name, name not in labels) for name, frame in frames.items()}
    for family in families.values():
        partitions = Partitions(family)
        # Unrelated frames may have as many partitions and still be cut at other rows.
        counted = partitions.counted or len(families) > 1
        for position, (name, frame) in enumerate(family.items()):
            meta = meta_of(frame)
            numeric = name not in labels
            # What a frame declares is often a guess: integers may turn out to have NaN.
            dtype = np.dtype(np.float64) if numeric else block_dtype(as_frame(meta), numeric)
            values = _Values(name, position, _columns(meta), schemas[name], dtype, numeric)
            source = DaskFrameSource(partitions, values, counted)
            if not counted and partitions.height:
                source.assume_chunk_height(partitions.height)
            source.row_ids = _index_of(frame, partitions)
            sources[name] = source
    return sources


def _index_of(frame: Frame, partitions: Partitions) -> pd.Index | UnreadIndex | None:
    """None if the index may only number the rows of each partition, as that of CSV files does."""
    index = held_index(frame)
    if index is not None:
        return index
    if meta_of(frame).index.name is None and not frame.known_divisions:
        return None
    return UnreadIndex(partitions, cache(partial(computed, frame.index)))


def _text_columns(data: Pandas) -> list[int]:
    return [j for j, dtype in enumerate(as_frame(data).dtypes) if isinstance(dtype, pd.StringDtype)]


def _with_booleans(data: Pandas, but: Container[int] = ()) -> Pandas:
    """Undo Dask's turning of a column of True, False and gaps into text."""
    frame = as_frame(data).copy(deep=False)
    for j in _text_columns(frame):
        column = frame.iloc[:, j]
        if j not in but and column.dropna().isin(["True", "False"]).all():
            frame.isetitem(j, (column == "True").astype("boolean").mask(column.isna()))
    return frame if data.ndim == 2 else frame.iloc[:, 0].rename(data.name)


def _schema_of(frame: Frame, name: str, numeric: bool) -> Schema:
    sample = meta_of(frame)
    if not numeric:
        return frame_schema(sample, name)
    # Only values can tell text from booleans with gaps, show what spoilt a column, or give the
    # length of lists.
    if _text_columns(sample) or any(map(may_be_lists, as_frame(sample).dtypes)):
        sample = _in_order(frame.partitions[0].compute(), _columns(sample), name)
    return numeric_schema(_with_booleans(sample), name)


def _columns(data: Pandas) -> list[Hashable]:
    return list(data.columns) if data.ndim == 2 else []


def _in_order(part: Pandas, columns: list[Hashable], name: str) -> Pandas:
    """Files read together may list the same columns in different orders."""
    found = _columns(part)
    if Counter(found) != Counter(columns):
        raise ValueError(
            f"A partition of {name} has the columns {quoted(found)}, but the frame declares "
            f"{quoted(columns)}. Select the same columns from every file."
        )
    return part if found == columns else part[columns]


@dataclass(frozen=True, eq=False)
class _Values:
    """Makes a chunk of one frame from a partition of all those that are read together."""

    name: str
    position: int  #: among those frames
    columns: list[Hashable]
    schema: Schema
    dtype: np.dtype[np.generic]
    numeric: bool
    indexes: Indexes = field(default_factory=dict)
    only_categories: bool = False  #: whether the chunk has just those columns, as labels

    def __call__(self, parts: pd.Series, number: int) -> Array:
        part = _in_order(parts.iloc[self.position], self.columns, self.name)
        schema = self.schema
        if self.only_categories:
            return to_block(as_frame(part).iloc[:, list(schema.categorical)], self.dtype)
        if not len(part):  # whose dtypes mean nothing
            return np.empty((0, schema.width), self.dtype)
        if self.numeric:
            others = {j for j, each in enumerate(schema.fields) if each.holds != "numbers"}
            part = _with_booleans(part, others)
            refuse_other_than_numbers(part, f"A partition of {self.name}", others)
        if not schema.fields:
            return to_block(as_frame(part), self.dtype)
        whose = f"Partition {number:,} of {self.name}"
        return coded_block(as_frame(part), schema, self.indexes, slice(0, schema.width), whose, 0)


class DaskFrameSource(DaskSource, Tabular):
    def __init__(self, partitions: Partitions, values: _Values, counted: bool) -> None:
        self.partitions = partitions
        self.values = values
        schema = values.schema
        if values.only_categories:
            schema = Schema(len(schema.categorical))
        self.coding = {j: index.levels for j, index in values.indexes.items()}
        keys = partitions.keys
        token = tokenize(keys, values.position, values.numeric, values.only_categories, self.coding)
        heights = partitions.lengths[values.name] if counted else (np.nan,) * len(keys)
        label = f"dridge-values-{token}"
        array = partitions.mapped(label, values, heights, schema.width, values.dtype)
        super().__init__(array, values.name, schema)

    def read_bytes(self, n_rows: int, n_columns: int) -> int:
        # However little is wanted, a partition is held whole.
        shape = (COPIES, self.chunk_shape[0], self.values.schema.width)
        return max(super().read_bytes(n_rows, n_columns), array_bytes(self.dtype, partition=shape))

    def fingerprint(self) -> str:
        # The names of fused tasks differ from one optimisation to the next.
        return tokenize(self.partitions.frames[self.name], self.order.recipe, self.coding)

    def with_row_count(self) -> Source:
        return self if self.counted else self._with(self.values, counted=True)

    def coded(self, coding: Coding) -> Source:
        return self._with(replace(self.values, indexes=indexes_of(coding)), self.counted)

    def categories(self) -> Source:
        # From the same graph, since a frame of fewer columns might sample other rows.
        values = replace(self.values, dtype=np.dtype(object), numeric=False, only_categories=True)
        return self._with(values, self.counted)

    def _with(self, values: _Values, counted: bool) -> Source:
        other = DaskFrameSource(self.partitions, values, counted)
        if not counted:  # as it was paired with the other inputs
            other.assume_chunk_height(self.chunk_shape[0])
        other.row_ids = self.row_ids
        return other

    factorized = staticmethod(factorized)
