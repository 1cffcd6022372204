"""Some columns of a store as a matrix."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
from dask.base import tokenize

from dridge.backends import Workspace
from dridge.columns.fields import NO_LEVELS, Field
from dridge.columns.schema import Schema, named_column
from dridge.core.arrays import Array, shifted
from dridge.core.edges import edges_of, overlaps
from dridge.core.errors import printable, quoted
from dridge.core.memory import array_bytes
from dridge.sources.arrays.memory import InMemory, hash_of_values
from dridge.sources.common.base import Readable, Region, Source, is_features
from dridge.sources.common.cursor import Cursor
from dridge.sources.common.refusals import cannot_be_levels, remedy_for
from dridge.sources.common.sliced import shape_of
from dridge.sources.common.tabular import Tabular
from dridge.sources.tables import columns as arrow
from dridge.sources.tables.origin import ColumnChoice
from dridge.sources.tables.store import Store

if TYPE_CHECKING:
    import pyarrow as pa

#: Panels of columns are read whole, but only by solvers that take fewer rows than this.
_PANEL_ROWS = 2**15
_NESTED = ("lists", "records")


class ArrowSource(Readable, Tabular):
    """Its chunks are the store's row groups. However long one is, it is read in short batches."""

    def __init__(self, store: Store, choice: ColumnChoice, name: str, numeric: bool) -> None:
        self.store = store
        self.lazy = store.lazy
        self.remote = store.remote
        self.shared_bytes = store.shared_bytes
        self.columns = choice.names
        self.numeric = numeric
        types = [store.type_of(column) for column in choice.names]
        if numeric:
            self.fields = _numeric_fields(store, choice, types, name)
            dtypes: set[np.dtype[np.generic]] = {np.dtype(np.float64)}
        else:
            nested = [j for j, kind in enumerate(types) if arrow.holds(kind).startswith(_NESTED)]
            _refuse(store, choice.names, nested, name)
            self.fields = list(map(Field, choice.names))
            dtypes = set(map(arrow.label_dtype, types))
        schema = Schema.of_table(self.fields, choice.ndim)
        dtype = dtypes.pop() if len(dtypes) == 1 else object
        self.starts = edges_of(field.width for field in self.fields)
        self.height = _batch_height(schema)
        super().__init__(name, store.edges[-1], schema, dtype, (1, 1))
        if self.lazy:
            self.chunk_shape = (int(np.diff(store.edges).max(initial=1)), 1)
            self.chunk_edges = (store.edges, None)

    def read_bytes(self, n_rows: int, n_columns: int) -> int:
        is_panel = n_rows == self.shape[0] <= _PANEL_ROWS
        panel = array_bytes(panel=(n_rows, n_columns)) if is_panel else 0
        # A list is decoded whole, however little of it is wanted.
        decoded = max(n_columns, *(field.width for field in self.fields))
        buffers = self.store.buffer_bytes(self.columns[:n_columns])
        height = min(self.height, self.shape[0])
        batch = array_bytes(decoded=(3, height, decoded), block=(height, n_columns))
        return panel + buffers + batch

    def cursor(self, region: Region, axis: int, length: int, workspace: Workspace) -> Cursor:
        if axis:
            return super().cursor(region, axis, length, workspace)
        return Cursor(self.stream(*region, workspace), 0)

    def read(self, rows: slice, columns: slice, workspace: Workspace) -> Array:
        return next(self.blocks([(rows, columns)], workspace))

    def blocks(self, regions: list[Region], workspace: Workspace) -> Iterator[Array]:
        """Regions that follow each other share a stream, which has to start at a row group."""
        runs: list[list[Region]] = []
        for region in regions:
            if runs and self._follows(region, runs[-1][-1]):
                runs[-1].append(region)
            else:
                runs.append([region])
        for run in runs:
            first, columns = run[0]
            last, _ = run[-1]
            cursor = Cursor(self.stream(slice(first.start, last.stop), columns, workspace), 0)
            for rows, _ in run:
                yield self._joined(cursor, shifted(rows, -first.start), columns)

    def _follows(self, region: Region, last: Region) -> bool:
        rows, columns = region
        last_rows, last_columns = last
        is_next = self.edge_before(0, rows.start) <= last_rows.stop <= rows.start
        return is_next and columns == last_columns

    def _joined(self, cursor: Cursor, rows: slice, columns: slice) -> Array:
        pieces = cursor.pieces(rows)
        if not self.numeric:
            return np.concatenate(list(pieces))
        whole = np.empty(shape_of((rows, columns)))
        at = 0
        for piece in pieces:
            whole[at : at + len(piece)] = piece
            at += len(piece)
        return whole

    def stream(self, rows: slice, columns: slice, workspace: Workspace) -> Iterator[Array]:
        """These rows in blocks, each of which is valid until the next is asked for."""
        spans = list(overlaps(self.starts, columns))
        names = [self.columns[j] for j, _, _ in spans]
        row = rows.start
        coders = {j: arrow.Coder(self.indexes[j]) for j in self.schema.categorical}
        repetitive = {self.columns[j] for j in coders} if self.numeric else names
        width = columns.stop - columns.start
        for batch in self.store.batches(names, rows, self.height, workspace, repetitive):
            if not self.numeric:
                yield np.column_stack([arrow.labels(array) for array in batch.columns])
                continue
            block = None if self.schema.fields else arrow.as_matrix(batch)
            if block is not None:
                yield block
                continue
            # In the order in which most of the values lie already.
            by_rows = width > 2 * len(spans)
            shape = (len(batch), width) if by_rows else (width, len(batch))
            block = workspace.buffer(self.key, shape, np.float64)
            block = block if by_rows else block.T
            for (j, wanted, place), array in zip(spans, batch.columns, strict=True):
                length = self.fields[j].length
                if length is None:
                    block[:, place.start] = coders.get(j, arrow.numbers)(array)
                else:
                    whose = f"{self.name}, {self.schema.field(j)},"
                    block[:, place] = arrow.lists(array, length, whose, row)[:, wanted]
            yield block
            row += len(batch)

    def categories(self) -> Source:
        names = tuple(self.columns[j] for j in self.schema.categorical)
        return _ArrowCategories(self.store, ColumnChoice(names), self.name, numeric=False)

    distinct = staticmethod(arrow.distinct)
    factorized = staticmethod(arrow.factorized)

    def fingerprint(self) -> str:
        stamp = self.store.stamp()
        if stamp is None:
            return hash_of_values(self)
        return tokenize(stamp, self.columns, self.store.edges, self.coding)


class HeldArrowSource(InMemory, ArrowSource):
    """The source of a table in this process's memory."""


class _ArrowCategories(ArrowSource):
    """Its blocks are Arrow's batches as they are."""

    def stream(self, rows: slice, columns: slice, workspace: Workspace) -> Iterator[Array]:
        return self.store.batches(self.columns, rows, self.height, workspace, self.columns)


def _batch_height(schema: Schema) -> int:
    """The rows of a batch: just under those of a tile, so it is multiplied whole and in cache."""
    width = max(schema.width, 1)
    values = 2**19 if schema.categorical else 2**18  # levels are counted in longer tiles
    most = max(values // max(width + 1, 4), min(1024, 2**22 // width))
    # Seven times a power of two, so that the batches of X and of y end at the same rows.
    return 7 * 2 ** (most // 7).bit_length() // 2


def _numeric_fields(
    store: Store, choice: ColumnChoice, types: list["pa.DataType"], name: str
) -> list[Field]:
    """Only X may have categories."""
    fields = []
    bad = []
    for j, (column, kind) in enumerate(zip(choice.names, types, strict=True)):
        held = arrow.holds(kind)
        if is_features(name) and (held == "categories" or column in choice.categorical):
            if held.startswith(_NESTED):
                raise cannot_be_levels(name, column)
            fields.append(Field(column, levels=NO_LEVELS))
        elif held == "lists":
            fields.append(Field(column, _list_length(store, column, kind, name)))
        else:
            fields.append(Field(column))
            if held != "numbers":
                bad.append(j)
    _refuse(store, choice.names, bad, name)
    return fields


def _list_length(store: Store, column: str, kind: "pa.DataType", name: str) -> int:
    """The length that its type states, or else that of its first list that is not empty."""
    length = getattr(arrow.stored_type(kind), "list_size", 0)
    if length:
        return length
    for _, array in store.scanned(column, 64):
        length = next(filter(None, arrow.list_lengths(array).to_pylist()), 0)
        if length:
            return length
    if not store.edges[-1]:
        return 1
    raise ValueError(f"{name} has only nulls and empty lists in {quoted([column])}. Leave it out.")


def _refuse(store: Store, names: Sequence[str], bad: list[int], name: str) -> None:
    """Name the columns at the `bad` positions, and show a value to blame if there is one."""
    if not bad or not store.edges[-1]:
        return
    j = bad[0]
    kind = store.type_of(names[j])
    held = arrow.holds(kind)
    column = named_column(j, names[j])
    message = f"{name}, {column}, holds {held} (dtype {printable(kind)}), not numbers"
    place, remedy = store.first_word(names[j]) if held == "text" else ("", "")
    if place:
        message += f": {place}"
    others = [names[j] for j in bad[1:]]
    if others:
        message += f". Also not real numbers: {quoted(others)}"
    raise ValueError(f"{message}. " + remedy_for(held, name, names[j], remedy))
