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
from dridge.sources.tables.columns import holds, type_without_views
from dridge.sources.tables.parquet import ParquetStore

_GROUP_BYTES = 2**23
#: Stands for a type that neither Parquet nor a matrix has. Its column is refused if it is picked.
_LOST = pa.struct({"lost": pa.null()})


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
        super().__init__(LocalFileSystem(), [path])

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
    fields = [field.with_type(_storable(field.type)) for field in reader.schema]
    schema = pa.schema(fields, reader.schema.metadata)
    repetitive = [field.name for field in fields if holds(field.type) not in ("numbers", "lists")]
    with pq.ParquetWriter(
        path, schema, use_dictionary=repetitive, compression="none", write_statistics=False
    ) as writer:
        for rows in _gathered(_converted(batch, schema) for batch in reader):
            height = max(len(rows) * 2 * _GROUP_BYTES // max(rows.nbytes, 1), 1)
            writer.write_table(rows, height)


def _storable(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_interval(kind) or pa.types.is_union(kind):
        return _LOST
    return type_without_views(kind)


def _converted(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    columns = [pa.nulls(len(batch), _LOST) if f.type == _LOST else batch[f.name] for f in schema]
    return pa.record_batch(columns, schema=schema)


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
