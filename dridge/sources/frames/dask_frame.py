"""Dask dataframes and series, and so Parquet and CSV files by way of their readers."""

import dataclasses
from collections.abc import Container, Hashable, Mapping
from functools import cache, partial

import dask.array as da
import numpy as np
import pandas as pd
from dask.base import tokenize
from dask.task_spec import Task, TaskRef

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
from dridge.sources.frames.columns import distinct, factorized, may_be_lists
from dridge.sources.frames.pandas_frame import (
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
    families: list[dict[str, Frame]] = []
    schemas: dict[str, Schema] = {}
    for name, frame in frames.items():
        meta = meta_of(frame)
        schemas[name] = frame_schema(meta, name)
        if name not in labels:
            # Only values can tell text from booleans with gaps, show what spoilt a column, or give
            # the length of lists.
            is_open = _text_columns(meta) or any(map(may_be_lists, as_frame(meta).dtypes))
            sample = (
                _in_order(frame.partitions[0].compute(), _columns(meta), name) if is_open else meta
            )
            schemas[name] = numeric_schema(_with_booleans(sample), name)
        related = (each for each in families if share_partitions(frame, next(iter(each.values()))))
        family = next(related, None)
        if family is None:
            family = {}
            families.append(family)
        family[name] = frame
    sources: dict[str, Source] = {}
    for family in families:
        partitions = Partitions(family)
        for name in family:
            source = DaskFrameSource(partitions, name, schemas[name], numeric=name not in labels)
            source.row_ids = _index_of(family[name], partitions)
            # Unrelated frames may have as many partitions and still be cut at other rows.
            sources[name] = source if len(families) == 1 else source.with_row_count()
    return sources


def _index_of(frame: Frame, partitions: Partitions) -> pd.Index | UnreadIndex | None:
    """None if the index may only number the rows of each partition, as that of CSV files does."""
    index = held_index(frame)
    if index is not None:
        return index
    if meta_of(frame).index.name is None and not frame.known_divisions:
        return None
    return UnreadIndex(partitions, cache(partial(computed, frame.index)))


def _text_columns(data: pd.DataFrame | pd.Series) -> list[int]:
    return [j for j, dtype in enumerate(as_frame(data).dtypes) if isinstance(dtype, pd.StringDtype)]


def _with_booleans(
    data: pd.DataFrame | pd.Series, but: Container[int] = ()
) -> pd.DataFrame | pd.Series:
    """Undo Dask's turning of a column of True, False and gaps into text."""
    frame = as_frame(data).copy(deep=False)
    for j in _text_columns(frame):
        column = frame.iloc[:, j]
        if j not in but and column.dropna().isin(["True", "False"]).all():
            frame.isetitem(j, (column == "True").astype("boolean").mask(column.isna()))
    return frame if data.ndim == 2 else frame.iloc[:, 0].rename(data.name)


class DaskFrameSource(DaskSource, Tabular):
    def __init__(
        self,
        partitions: Partitions,
        name: str,
        schema: Schema,
        *,
        numeric: bool,
        counted: bool = False,
        coding: Coding | None = None,
        only: list[int] | None = None,
    ) -> None:
        """With `only`, it is of the columns at those positions, as labels."""
        self.partitions = partitions
        self.numeric = numeric
        self.coding = coding or {}
        self.only = only
        counted = counted or partitions.counted
        meta = meta_of(partitions.frames[name])
        # What a frame declares is often a guess: a column of integers may turn out to have NaN.
        dtype = np.dtype(np.float64) if numeric else block_dtype(as_frame(meta), numeric)
        position = list(partitions.frames).index(name)
        keys = partitions.keys
        label = f"dridge-values-{tokenize(keys, position, numeric, self.coding, only)}"
        indexes = indexes_of(self.coding)
        values = _Values(position, name, _columns(meta), schema, dtype, numeric, indexes, only)
        graph = {
            (label, i, 0): Task((label, i, 0), values, TaskRef(key), i)
            for i, key in enumerate(keys)
        }
        heights = partitions.lengths[name] if counted else (np.nan,) * len(keys)
        chunks = (heights, (schema.width,))
        array = da.Array({**partitions.graph, **graph}, label, chunks, meta=np.empty((0, 0), dtype))
        super().__init__(array, name, schema)
        self.origin = partitions
        self._whole_width = schema.width
        if not counted and partitions.height:
            self.assume_chunk_height(partitions.height)

    def read_bytes(self, n_rows: int, n_columns: int) -> int:
        # However little is wanted, a partition is held whole.
        width = self.shape[1] if self.only is None else self._whole_width
        partition = array_bytes(self.dtype, partition=(COPIES, self.chunk_shape[0], width))
        return max(super().read_bytes(n_rows, n_columns), partition)

    def fingerprint(self) -> str:
        # The names of fused tasks differ from one optimisation to the next.
        return tokenize(self.partitions.frames[self.name], self.order.recipe, self.coding)

    def with_row_count(self) -> Source:
        return self if self.counted else self._again(self.coding, counted=True)

    def coded(self, coding: Coding) -> Source:
        return self._again(coding, counted=self.counted)

    def _again(self, coding: Coding, *, counted: bool) -> Source:
        given = (self.partitions, self.name, self.schema)
        again = DaskFrameSource(*given, numeric=self.numeric, counted=counted, coding=coding)
        if not counted:  # as it was paired with the other inputs
            again.assume_chunk_height(self.chunk_shape[0])
        again.row_ids = self.row_ids
        return again

    def categories(self) -> Source:
        # From the same graph, since a frame of fewer columns might sample other rows.
        only = list(self.schema.categorical)
        given = (self.partitions, self.name, Schema(len(only)))
        source = DaskFrameSource(*given, numeric=False, counted=self.counted, only=only)
        source._whole_width = self.shape[1]
        if not source.counted:
            source.assume_chunk_height(self.chunk_shape[0])
        return source

    distinct = staticmethod(distinct)
    factorized = staticmethod(factorized)


def _columns(meta: pd.DataFrame | pd.Series) -> list[Hashable] | None:
    return list(meta.columns) if meta.ndim == 2 else None


def _in_order(
    part: pd.DataFrame | pd.Series, columns: list[Hashable] | None, name: str
) -> pd.DataFrame | pd.Series:
    """Files read together may list the same columns in different orders."""
    if columns is None or list(part.columns) == columns:
        return part
    if len(part.columns) != len(columns) or set(part.columns) != set(columns):
        raise ValueError(
            f"A partition of {name} has the columns {quoted(list(part.columns))}, but the "
            f"frame declares {quoted(columns)}. Select the same columns from every file."
        )
    return part[columns]


@dataclasses.dataclass(frozen=True, eq=False)
class _Values:
    """Makes a chunk of one frame from a partition of all those that are read together."""

    position: int
    name: str
    columns: list[Hashable] | None
    schema: Schema
    dtype: np.dtype[np.generic]
    numeric: bool
    indexes: Indexes
    only: list[int] | None

    def __call__(self, parts: pd.Series, number: int) -> Array:
        part = _in_order(parts.iloc[self.position], self.columns, self.name)
        schema = self.schema
        if not len(part):  # whose dtypes mean nothing
            return np.empty((0, schema.width), self.dtype)
        if self.only is not None:
            return to_block(as_frame(part).iloc[:, self.only], self.dtype)
        if self.numeric:
            others = {j for j, field in enumerate(schema.fields) if field.holds != "numbers"}
            part = _with_booleans(part, others)
            refuse_other_than_numbers(part, f"A partition of {self.name}", others)
        if not schema.fields:
            return to_block(as_frame(part), self.dtype)
        whose = f"Partition {number:,} of {self.name}"
        return coded_block(as_frame(part), schema, self.indexes, slice(0, schema.width), whose, 0)
