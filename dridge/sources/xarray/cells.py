"""Labelled arrays as one long table: a row for each sample of each cell of a grid.

The rows go brick by brick, where a brick is whole chunks of X, and within a brick cell by cell. So
a store is read once however it is chunked, and cells that share a chunk are finished together.
"""

import dataclasses
import math
import numbers
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef

from dridge.columns.fields import as_levels
from dridge.columns.keys import Keys
from dridge.columns.schema import Schema
from dridge.core.arrays import Array, Indices, Input
from dridge.core.errors import advice, printable, quoted
from dridge.core.memory import array_bytes
from dridge.sources.arrays.watched import watched_dask_array, watched_variable
from dridge.sources.common.base import Graph, Source, Window
from dridge.sources.common.sliced import SlicedSource
from dridge.sources.common.xarray_internals import is_read_on_demand
from dridge.sources.dask.array import DaskSource
from dridge.sources.xarray.labels import labelled_schema, with_coordinates

#: A brick has so many samples of each cell, if that does not make it larger than it may be.
_SAMPLES = 128
_BRICK_BYTES = 2**24


class CellGroups:
    """The `Groups` of the dimensions `by`. `sources` has the table of each of the inputs.

    Inputs other than X and y are spread over any of the dimensions that they lack.
    """

    passes: tuple[Any, ...] = ()
    nbytes = 0

    def __init__(
        self,
        inputs: dict[str, Input],
        by: Sequence[str],
        sample_dim: str | int | None,
        most_bytes: int,
    ) -> None:
        X: Any = inputs["X"]
        y: Any = inputs.get("y")
        absent = [dim for dim in by if dim not in X.dims]
        if absent:
            raise ValueError(
                f"by names {quoted(absent)}, which is no dimension of X. X has {quoted(X.dims)}. "
                "Cells that share their predictors need no groups: they are the targets of one fit."
            )
        if y is not None and not (isinstance(y, xr.DataArray) and set(by) <= set(y.dims)):
            raise ValueError(
                f"by names dimensions, so y must be a DataArray that has {quoted(by)} too."
            )
        self.dims = (*by, _sample_dim(X, y, by, sample_dim))
        self.sample_dim: str | None = self.dims[-1]
        self.shape = tuple(X.sizes[dim] for dim in self.dims)
        if not all(X.shape):
            raise ValueError(f"X is empty (shape={X.shape}). Each dimension needs a length.")
        arrays = self._aligned(inputs)
        self.is_lazy = is_read_on_demand(X.variable) or X.chunks is not None
        self.order = [dim for dim in X.dims if dim in self.dims]
        others = set(X.dims) - set(self.dims)
        self.coords = X.coords.to_dataset().drop_dims(others, errors="ignore").coords
        self.chunks = self._bricks(X, most_bytes)
        self.keys = _keys(X, by)
        self.sources = {role: self._table(array, role) for role, array in arrays.items()}

        assert self.keys.group_of_cell is not None
        group_of_cell = self.keys.group_of_cell.reshape(self.shape[:-1]).astype(np.int32)
        self.codes = self._table(xr.DataArray(group_of_cell, dims=by), "by")
        self._cell_of_group = np.argsort(self.keys.group_of_cell)
        self.sizes = np.full(len(self.keys), self.shape[-1])
        everything = np.arange(len(self.keys))
        self.first = self._rows(everything, np.zeros(1, np.intp))
        self.last = self._rows(everything, self.sizes - 1)

    def _aligned(self, inputs: dict[str, Any]) -> dict[str, xr.DataArray]:
        """A vector is taken to lie along the samples."""
        arrays = {}
        for role, array in inputs.items():
            if array is None or isinstance(array, numbers.Real):
                continue
            if not isinstance(array, xr.DataArray) and np.ndim(array) != 1:
                raise ValueError(f"by names dimensions, so {role} must be a DataArray or a vector.")
            is_labelled = isinstance(array, xr.DataArray)
            arrays[role] = array if is_labelled else xr.DataArray(array, dims=self.dims[-1:])
        others = {dim for array in arrays.values() for dim in array.dims} - set(self.dims)
        try:
            xr.align(*arrays.values(), join="exact", exclude=others, copy=False)
        except ValueError as error:
            raise ValueError(
                f"{' and '.join(arrays)} do not agree along {quoted(self.dims)}. Match them with "
                f"xarray.align, or take the coordinate off one with drop_vars. {printable(error)}"
            ) from None
        return arrays

    def _bricks(self, X: xr.DataArray, most_bytes: int) -> tuple[tuple[int, ...], ...]:
        stored = {dim: max(lengths) for dim, lengths in X.variable.chunksizes.items()}
        if is_read_on_demand(X.variable):
            stored = X.encoding.get("preferred_chunks", {})
        row_bytes = X.nbytes // math.prod(self.shape)
        if not stored:
            lengths: list[Any] = ["auto"] * (len(self.dims) - 1) + [-1]
            limit = min(_BRICK_BYTES, most_bytes)
            return da.core.normalize_chunks(tuple(lengths), self.shape, limit, f"V{row_bytes}")
        lengths = [int(np.max(stored[dim])) for dim in self.dims]
        n_chunks = min(
            math.ceil(_SAMPLES / lengths[-1]), most_bytes // (math.prod(lengths) * row_bytes)
        )
        lengths[-1] *= max(n_chunks, 1)
        return da.core.normalize_chunks(tuple(lengths), self.shape)

    def _table(self, array: xr.DataArray, name: str) -> Source:
        others = [dim for dim in array.dims if dim not in self.dims]
        variable = array.variable
        chunks = dict(zip(self.dims, self.chunks, strict=True))
        own = tuple(chunks.get(str(dim), -1) for dim in array.dims)
        if variable.chunks is not None:
            values = watched_dask_array(variable.data, name).rechunk(own)
        else:
            meta = np.empty((0,) * array.ndim, array.dtype)
            watched = watched_variable(variable, name) if is_read_on_demand(variable) else variable
            values = da.from_array(_Boxes(watched), own, name=False, meta=meta, fancy=False)
        present = [dim for dim in (*self.dims, *others) if dim in array.dims]
        values = values.transpose([array.dims.index(dim) for dim in present])
        values = values[tuple(slice(None) if dim in array.dims else None for dim in self.dims)]
        sizes = values.shape[len(self.dims) :]
        values = da.broadcast_to(values, (*self.shape, *sizes), (*self.chunks, *zip(sizes)))

        width = math.prod(sizes)
        heights = tuple(map(math.prod, product(*self.chunks)))
        table = _reshaped(values, (heights, (width,)))
        row_name = _RowName(self.dims, self.chunks)
        return _CellRows(table, name, self._columns(array, name), variable, row_name)

    def _columns(self, array: xr.DataArray, name: str) -> Schema:
        one_cell = array.isel({dim: 0 for dim in self.dims if dim in array.dims}, drop=True)
        shell = xr.Variable(
            (self.dims[-1], *one_cell.dims), np.broadcast_to(0, (1, *one_cell.shape))
        )
        schema = labelled_schema(shell, 0, array.name, one_cell.coords.variables, {})
        return dataclasses.replace(schema, ndim=2) if name == "X" else schema

    def _rows(self, groups: Indices, samples: Indices) -> Indices:
        """The row of each of these samples of each of these groups."""
        places = (*np.unravel_index(self._cell_of_group[groups], self.shape[:-1]), samples)
        before: Any = 0  # the rows of earlier bricks
        inside: Any = 0
        brick: Any = 1  # the product of this brick's lengths so far
        for axis, (at, lengths) in enumerate(zip(places, self.chunks, strict=True)):
            edges = np.cumsum([0, *lengths])
            number = np.searchsorted(edges, at, "right") - 1
            length = np.diff(edges)[number]
            before = before + brick * edges[number] * math.prod(self.shape[axis + 1 :])
            inside = inside * length + at - edges[number]
            brick = brick * length
        return before + inside

    def positions(self, groups: Indices, at_once: int = 1) -> Iterator[Indices]:
        return (self._rows(group, np.arange(self.shape[-1])) for group in groups)

    def by_place(self, of_size: Mapping[int, Array]) -> Source:
        values = of_size[self.shape[-1]].astype(np.uint8)
        return self._table(xr.DataArray(values, dims=self.dims[-1:]), "folds")

    def row_name(self, row: int) -> str:
        return _RowName(self.dims, self.chunks)(row)

    def on_grid(self, values: da.Array, columns: Schema) -> xr.DataArray:
        """Values for each row, over the dimensions in the order that X has them."""
        heights = tuple(map(math.prod, product(*self.chunks)))
        sizes = columns.sizes
        cube = _reshaped(values.rechunk((heights, -1)), (*self.chunks, *zip(sizes)))
        dims = (*self.dims, *columns.dims)
        array = xr.DataArray(cube, self.coords, dims, columns.title)
        array = with_coordinates(
            array, [c for c in columns.coordinates if c.name not in self.coords]
        )
        array = array.transpose(*self.order, ...)
        return array if self.is_lazy else array.compute()


def _sample_dim(
    X: xr.DataArray, y: xr.DataArray | None, by: Sequence[str], given: str | int | None
) -> str:
    """The one that is `given`, or else the one that y has too. Of several, it is their time."""
    dims = [str(dim) for dim in X.dims if dim not in by and (y is None or dim in y.dims)]
    if given is not None:
        given = str(X.dims[given]) if isinstance(given, int) else given
        dims = [dim for dim in dims if dim == given]
    if not dims:
        wanted = "one" if given is None else f'"{printable(given)}"'
        raise ValueError(
            f"X has the dimensions {quoted(X.dims)}, and none of them is left for the samples. "
            f"They need {wanted} beside {quoted(by)}, in X and in any y. Rename one, or add it "
            "with expand_dims."
        )
    times = [dim for dim in dims if dim == "time" or hasattr(X.indexes.get(dim), "strftime")]
    if len(dims) > 1 and len(times) != 1:
        raise ValueError(
            f"X and y both have {quoted(dims)}. Say which gives the samples, as in "
            + advice("{sample_dim}. In Python, give it to dridge.select(X).", sample_dim=dims[0])
        )
    return (times or dims)[0]


def _keys(array: xr.DataArray, by: Sequence[str]) -> Keys:
    """A dimension without a coordinate has its positions as labels."""
    sizes = [array.sizes[dim] for dim in by]
    shell = xr.Variable((" ", *by), np.broadcast_to(0, (1, *sizes)))
    cells = labelled_schema(shell, 0, None, array.coords.variables, {})
    places = np.unravel_index(np.arange(cells.width), sizes)
    columns = [as_levels(array[dim].values)[at] for dim, at in zip(by, places, strict=True)]
    keys, group_of_cell = Keys.of(by, columns)
    if len(keys) < cells.width:
        raise ValueError(
            f"The coordinates {quoted(by)} give two cells the same labels. Make them distinct."
        )
    return dataclasses.replace(keys, cells=cells, group_of_cell=group_of_cell)


class _Boxes:
    """Gives Dask parts of a variable. Dask would copy a NumPy array whole."""

    def __init__(self, variable: xr.Variable) -> None:
        self.variable = variable
        self.shape = variable.shape
        self.dtype = variable.dtype
        self.ndim = variable.ndim

    def __getitem__(self, box: tuple[slice, ...]) -> Array:
        return self.variable[box].values


def _reshaped(array: da.Array, chunks: tuple[tuple[int, ...], ...]) -> da.Array:
    """Each chunk in turn, given the shape of the next of the `chunks`."""
    name = f"reshape-{tokenize(array, chunks)}"
    places = zip(np.ndindex(array.numblocks), np.ndindex(*map(len, chunks)), strict=True)
    graph = {
        (name, *new): Task((name, *new), np.reshape, TaskRef((array.name, *old)), shape)
        for (old, new), shape in zip(places, product(*chunks), strict=True)
    }
    layers = HighLevelGraph.from_collections(name, graph, [array])
    return da.Array(layers, name, chunks, meta=np.empty((0,) * len(chunks), array.dtype))


@dataclasses.dataclass(frozen=True)
class _RowName:
    dims: tuple[str, ...]
    chunks: tuple[tuple[int, ...], ...]

    def __call__(self, row: int) -> str:
        edges = np.cumsum([0, *map(math.prod, product(*self.chunks))])
        brick = np.searchsorted(edges, row, "right") - 1
        numbers = np.unravel_index(brick, tuple(map(len, self.chunks)))
        own = list(zip(self.chunks, numbers, strict=True))
        inside = np.unravel_index(row - edges[brick], [lengths[at] for lengths, at in own])
        places = np.add(inside, [sum(lengths[:at]) for lengths, at in own])
        return printable(
            ", ".join(f"{dim}[{at}]" for dim, at in zip(self.dims, places, strict=True))
        )


class _CellRows(DaskSource):
    def __init__(
        self, table: da.Array, name: str, schema: Schema, given: xr.Variable, row_name: _RowName
    ) -> None:
        super().__init__(table, name, schema)
        self.given = given
        self.row_name = row_name

    def read_bytes(self, n_rows: int, n_columns: int) -> int:
        """The rows, and the brick that they are turned from."""
        return array_bytes(self.dtype, rows=(n_rows, n_columns), brick=self.chunk_shape)

    def fingerprint(self) -> str:
        if is_read_on_demand(self.given):
            return tokenize(SlicedSource(self.given, self.name, None).fingerprint(), self.row_name)
        return tokenize(self.given.data, self.row_name)

    def part(self, rows: slice, columns: slice, graph: Graph) -> Task:
        return Task(None, _named, super().part(rows, columns, graph), self.row_name)


def _named(window: Window, row_name: _RowName) -> Window:
    return dataclasses.replace(window, row_name=row_name)
