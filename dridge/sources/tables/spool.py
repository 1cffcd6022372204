"""A stream, written once to a temporary file so that every pass sees its rows in one order."""

import hashlib
import os
from collections.abc import Callable, Container, Iterable, Iterator, Sequence

import pyarrow as pa
import pyarrow.parquet as pq
from fsspec.implementations.local import LocalFileSystem

from dridge.backends import Workspace
from dridge.core.errors import printable
from dridge.sources.common.temporary import temporary_file
from dridge.sources.tables.columns import type_without_views, without_views
from dridge.sources.tables.parquet import ParquetStore

_GROUP_BYTES = 2**23


def check_visible(path: str) -> None:
    if not os.path.exists(path):
        raise OSError(
            f'The table\'s rows were written to "{printable(path)}", which this process does not '
            "see. Keep the table until its results are computed, and on a cluster set Dask's "
            '"temporary-directory" to one that the workers share.'
        )


class Spool(ParquetStore):
    """Its file goes when it does. The copies that workers get do not own the file."""

    def __init__(self, write: Callable[[str], None]) -> None:
        with temporary_file(self, "rows.parquet") as path:
            write(path)
        self.path = path
        super().__init__(LocalFileSystem(), [self.path])

    def stamp(self) -> object:
        with open(self.path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def batches(
        self,
        names: Sequence[str],
        rows: slice,
        height: int,
        workspace: Workspace,
        repetitive: Container[str] = (),
    ) -> Iterator[pa.RecordBatch]:
        check_visible(self.path)
        return super().batches(names, rows, height, workspace, repetitive)


def write_stream(reader: pa.RecordBatchReader, path: str) -> None:
    """Write an Arrow stream in row groups of a moderate size, however long its batches are."""
    # Parquet has no such types, and nor has a matrix: they are refused if they are picked.
    lost = [
        f.name for f in reader.schema if pa.types.is_interval(f.type) or pa.types.is_union(f.type)
    ]
    schema = pa.schema(
        [
            pa.field(f.name, pa.struct({"lost": pa.null()}))
            if f.name in lost
            else f.with_type(type_without_views(f.type))
            for f in reader.schema
        ],
        reader.schema.metadata,
    )
    numbers = (pa.types.is_floating, pa.types.is_integer, pa.types.is_nested)
    repetitive = [f.name for f in schema if not any(is_a(f.type) for is_a in numbers)]

    def storable(batch: pa.RecordBatch) -> pa.RecordBatch:
        columns = [
            pa.nulls(len(batch), f.type) if f.name in lost else without_views(batch[f.name])
            for f in schema
        ]
        return pa.record_batch(columns, schema=schema)

    with pq.ParquetWriter(
        path, schema, use_dictionary=repetitive, compression="none", write_statistics=False
    ) as writer:
        for rows in _gathered(map(storable, reader)):
            height = max(len(rows) * 2 * _GROUP_BYTES // max(rows.nbytes, 1), 1)
            writer.write_table(rows, height)


def _gathered(reader: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    waiting = []
    size = 0
    for batch in reader:
        waiting.append(batch)
        size += batch.nbytes
        if size >= _GROUP_BYTES:
            yield pa.Table.from_batches(waiting)
            waiting = []
            size = 0
    if waiting:
        yield pa.Table.from_batches(waiting)
