"""Labelled arrays as one long table: a row for each sample of each cell of a grid.

The rows go brick by brick, where a brick is whole chunks of X, and within a brick cell by cell. So
a store is read once however it is chunked, and cells that share a chunk are finished together.
"""

import dataclasses
import math
import numbers
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from dask.array.core import normalize_chunks, slices_from_chunks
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
from dridge.sources.common.base import Source
from dridge.sources.common.sliced import SlicedSource, shape_of
from dridge.sources.common.xarray_internals import is_read_on_demand
from dridge.sources.dask.array import DaskSource
from dridge.sources.xarray.labels import labelled, schema_of

#: A brick has so many samples of each cell, if that does not make it larger than it may be.
_SAMPLES = 128
_BRICK_BYTES = 2**24

#: Along each dimension, the length of each chunk.
Chunks = tuple[tuple[int, ...], ...]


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
        self.sample_dim: str | None = _sample_dim(X, y, by, sample_dim)
        self.dims = (*by, self.sample_dim)
        self.shape = tuple(X.sizes[dim] for dim in self.dims)
        if not all(X.shape):
            raise ValueError(f"X is empty (shape={X.shape}). Each dimension needs a length.")
        arrays = self._aligned(inputs)
        self.X = X
        self.bricks = _Bricks(self.dims, self._brick_lengths(most_bytes))
        self.row_name = self.bricks.row_name
        self.sources = {role: self._table(array, role) for role, array in arrays.items()}

        cells = schema_of(X.variable, by, X.coords.variables)
        places = np.indices(cells.sizes).reshape(len(by), -1)
        # A dimension without a coordinate has its positions as labels.
        labels = [as_levels(X[dim].values)[at] for dim, at in zip(by, places, strict=True)]
        keys, group_of_cell = Keys.of(by, labels)
        if len(keys) < cells.width:
            raise ValueError(
                f"The coordinates {quoted(by)} give two cells the same labels. Make them distinct."
            )
        self.keys = dataclasses.replace(keys, cells=cells, group_of_cell=group_of_cell)
        codes = group_of_cell.reshape(cells.sizes).astype(np.int32)
        self.codes = self._table(xr.DataArray(codes, dims=by), "by")
        #: Along each of `by`, the position of each group's cell.
        self._places = places[:, np.argsort(group_of_cell)]
        self.sizes = np.full(len(keys), self.shape[-1])
        self.first = self.bricks.rows(*self._places, 0)
        self.last = self.bricks.rows(*self._places, self.sizes - 1)

    def _aligned(self, inputs: dict[str, Any]) -> dict[str, xr.DataArray]:
        """A vector is taken to lie along the samples."""
        arrays = {}
        for role, array in inputs.items():
            if array is None or isinstance(array, numbers.Real):
                continue
            if isinstance(array, xr.DataArray):
                arrays[role] = array
            elif np.ndim(array) == 1:
                arrays[role] = xr.DataArray(array, dims=[self.sample_dim])
            else:
                raise ValueError(f"by names dimensions, so {role} must be a DataArray or a vector.")
        others = {dim for array in arrays.values() for dim in array.dims} - set(self.dims)
        try:
            xr.align(*arrays.values(), join="exact", exclude=others, copy=False)
        except ValueError as error:
            raise ValueError(
                f"{' and '.join(arrays)} do not agree along {quoted(self.dims)}. Match them with "
                f"xarray.align, or take the coordinate off one with drop_vars. {printable(error)}"
            ) from None
        return arrays

    def _brick_lengths(self, most_bytes: int) -> Chunks:
        X = self.X
        stored = X.variable.chunksizes
        if is_read_on_demand(X.variable):
            stored = X.encoding.get("preferred_chunks")
        row_bytes = X.nbytes // math.prod(self.shape)
        if not stored:
            whole_cells = ("auto",) * (len(self.dims) - 1) + (-1,)
            limit = min(_BRICK_BYTES, most_bytes)
            return normalize_chunks(whole_cells, self.shape, limit, f"V{row_bytes}")
        lengths = [int(np.max(stored[dim])) for dim in self.dims]
        most_chunks = most_bytes // (math.prod(lengths) * row_bytes)
        lengths[-1] *= max(min(math.ceil(_SAMPLES / lengths[-1]), most_chunks), 1)
        return normalize_chunks(lengths, self.shape)

    def _table(self, array: xr.DataArray, name: str) -> Source:
        variable = array.variable
        others = [dim for dim in array.dims if dim not in self.dims]
        schema = schema_of(variable, others, array.coords.variables, array.name)
        if name == "X":
            schema = dataclasses.replace(schema, ndim=2)
        lengths = dict(zip(self.dims, self.bricks.chunks, strict=True))
        chunks = tuple(lengths.get(dim, -1) for dim in array.dims)
        if variable.chunks is not None:
            values = watched_dask_array(variable.data, name).rechunk(chunks)
        else:
            meta = np.empty((0,) * array.ndim, array.dtype)
            watched = watched_variable(variable, name) if is_read_on_demand(variable) else variable
            values = da.from_array(_Boxes(watched), chunks, name=False, meta=meta, fancy=False)
        values = xr.Variable(array.dims, values).set_dims([*self.dims, *others]).data
        shape = (*self.shape, *schema.sizes)
        values = da.broadcast_to(values, shape, self.bricks.with_columns(schema))
        table = _CellRows(_reshaped(values, (self.bricks.heights, (schema.width,))), name, schema)
        table.given = variable
        table.row_name = self.row_name
        return table

    def positions(self, groups: Indices, at_once: int = 1) -> Iterator[Indices]:
        samples = np.arange(self.shape[-1])
        return (self.bricks.rows(*self._places[:, group], samples) for group in groups)

    def by_place(self, of_size: Mapping[int, Array]) -> Source:
        values = of_size[self.shape[-1]].astype(np.uint8)
        return self._table(xr.DataArray(values, dims=[self.sample_dim]), "folds")

    def on_grid(self, values: da.Array, columns: Schema) -> xr.DataArray:
        """Values for each row, over the dimensions in the order that X has them."""
        X = self.X
        cube = _reshaped(
            values.rechunk((self.bricks.heights, -1)), self.bricks.with_columns(columns)
        )
        coords = X.coords.to_dataset().drop_dims({*X.dims} - {*self.dims}, errors="ignore").coords
        array = labelled(cube, self.dims, coords, columns)
        array = array.transpose(*(dim for dim in X.dims if dim in self.dims), ...)
        return array if X.chunks or is_read_on_demand(X.variable) else array.compute()


class _Bricks:
    """The order of the table's rows, where its `dims` are cut into these `chunks`."""

    def __init__(self, dims: Sequence[str | None], chunks: Chunks) -> None:
        self.dims = dims
        self.chunks = chunks
        self.heights = tuple(map(math.prod, product(*chunks)))
        self.starts = np.cumsum([0, *self.heights])

    def with_columns(self, columns: Schema) -> Chunks:
        """The chunks of an array that has the dimensions of `columns` too, each of them whole."""
        return (*self.chunks, *zip(columns.sizes))

    def rows(self, *places: Indices | int) -> Indices:
        """The rows that have these positions along each dimension."""
        brick: Any = 0
        inside: Any = 0
        for at, lengths in zip(places, self.chunks, strict=True):
            edges = np.cumsum([0, *lengths])
            number = np.searchsorted(edges, at, "right") - 1
            brick = brick * len(lengths) + number
            inside = inside * np.take(lengths, number) + at - edges[number]
        return self.starts[brick] + inside

    def row_name(self, row: int) -> str:
        brick = bisect_right(self.starts, row) - 1
        box = slices_from_chunks(self.chunks)[brick]
        inside = np.unravel_index(row - self.starts[brick], shape_of(box))
        places = zip(self.dims, box, inside, strict=True)
        return printable(", ".join(f"{dim}[{span.start + at}]" for dim, span, at in places))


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


class _Boxes:
    """Gives Dask parts of a variable. Dask would copy a NumPy array whole."""

    def __init__(self, variable: xr.Variable) -> None:
        self.variable = variable
        self.shape = variable.shape
        self.dtype = variable.dtype
        self.ndim = variable.ndim

    def __getitem__(self, box: tuple[slice, ...]) -> Array:
        return self.variable[box].values


def _reshaped(array: da.Array, chunks: Chunks) -> da.Array:
    """Each chunk in turn, given the shape of the next of the `chunks`."""
    name = f"reshape-{tokenize(array, chunks)}"
    places = zip(np.ndindex(array.numblocks), np.ndindex(*map(len, chunks)), strict=True)
    graph = {
        (name, *new): Task((name, *new), np.reshape, TaskRef((array.name, *old)), shape)
        for (old, new), shape in zip(places, product(*chunks), strict=True)
    }
    layers = HighLevelGraph.from_collections(name, graph, [array])
    return da.Array(layers, name, chunks, meta=np.empty((0,) * len(chunks), array.dtype))


class _CellRows(DaskSource):
    given: xr.Variable  #: what it is made from

    def read_bytes(self, n_rows: int, n_columns: int) -> int:
        """The rows, and the brick that they are turned from."""
        return array_bytes(self.dtype, rows=(n_rows, n_columns), brick=self.chunk_shape)

    def fingerprint(self) -> str:
        if is_read_on_demand(self.given):
            values = SlicedSource(self.given, self.name, self.dtype).fingerprint()
        else:
            values = self.given.data
        return tokenize(values, self.row_name)
