"""The labels of an xarray array: those of its columns as a `Schema`, and those of its rows."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import xarray as xr

from dridge.columns.schema import Coordinate, Schema, first_difference, same_dimension
from dridge.core.arrays import Array, Labels
from dridge.core.errors import printable
from dridge.sources.common.base import Source

#: Labels of rows are compared this many at a time, since they may be on disk and many.
_STRIP = 2**16


def schema_of(
    variable: xr.Variable,
    dims: Sequence[Hashable],
    coords: Mapping[Hashable, xr.Variable],
    title: Hashable = None,
    stacked: Mapping[Hashable, Sequence[Hashable]] = {},
) -> Schema:
    """The columns that these `dims` of `variable` make when they are flattened.

    `stacked` has the levels of each stacked dimension.
    """
    sizes = tuple(variable.sizes[dim] for dim in dims)
    levels = [level for each in stacked.values() for level in each]
    coordinates = []
    names = None
    for name in dict.fromkeys([*levels, *coords]):  # levels first, to keep their order
        own = [dim for dim in dims if dim in coords[name].dims]
        if own and len(own) == coords[name].ndim and name not in stacked:
            values = _plain(coords[name].transpose(*own).values)
            coordinates.append(Coordinate(str(name), tuple(map(str, own)), values, name in levels))
            if len(dims) == 1 and name in dims and values.dtype.kind == "U":
                names = tuple(values.tolist())
    return Schema(
        math.prod(sizes),
        2 if dims else 1,
        names=names,
        dims=tuple(map(str, dims)),
        sizes=sizes,
        coordinates=tuple(coordinates),
        title=None if title is None else str(title),
    )


def _plain(values: Labels) -> Labels:
    """A copy that can be saved: Python objects become numbers if they all are, and else text."""
    if values.dtype.kind not in "OT":
        return values.copy()
    numbers = pd.Series(values.ravel(), dtype=object).infer_objects()
    if isinstance(numbers.dtype, np.dtype) and numbers.dtype.kind != "O":
        return numbers.to_numpy(copy=True).reshape(values.shape)
    return np.array([str(each) for each in values.flat], str).reshape(values.shape)


@dataclass(frozen=True)
class RowLabels:
    """The dimension of a labelled array that gives its rows, and the coordinates along it."""

    dim: Hashable
    coords: xr.Coordinates
    labels_results: bool  #: whether results are to be labelled like this input
    #: The group that they are stored in. Inputs from one group share them.
    home: str | None = None

    def attach_to(self, source: Source) -> None:
        source.row_labels = self
        source.row_dim = str(self.dim)
        if self.dim in self.coords:
            source.row_ids = self.coords.variables[self.dim]

    def taken(self, rows: object) -> "RowLabels":
        """Those of some rows, by a slice or by positions."""
        kept = self.coords.to_dataset().isel({self.dim: rows}, missing_dims="ignore")
        return RowLabels(self.dim, kept.coords, self.labels_results)

    def check_same_dimension(self, other: "RowLabels", name: str, other_name: str) -> None:
        if not same_dimension(str(self.dim), str(other.dim)):
            raise ValueError(
                f'The first dimension of {name} is "{printable(self.dim)}" but that of '
                f'{other_name} is "{printable(other.dim)}". Samples go along the first dimension '
                "of each: name theirs with dridge.select(..., sample_dim=...), transpose one, or "
                "rename its dimension."
            )

    def check_same_rows(self, other: "RowLabels", name: str, other_name: str) -> None:
        if self.home is not None and self.home == other.home:
            return
        for key in [each for each in self.coords if each in other.coords]:
            pair = self.coords.variables[key], other.coords.variables[key]
            for start in range(0, pair[0].size, _STRIP):
                ours, theirs = (_plain(each[start : start + _STRIP].values) for each in pair)
                at = first_difference(ours, theirs)
                if at is not None:
                    raise ValueError(
                        f'The coordinate "{printable(key)}" is {printable(ours[at])} in {name} but '
                        f"{printable(theirs[at])} in {other_name}, at row {start + at:,}. Match "
                        "the rows with xarray.align; if the shift is meant, as in a forecast, "
                        f"take the coordinate off {other_name} with drop_vars."
                    )

    def wrap(self, result: Array, columns: Schema) -> xr.DataArray | Array:
        if not self.labels_results:
            return result
        if not columns.dims and result.ndim == 2:
            dims = ("target",)
            columns = replace(columns, dims=dims, sizes=result.shape[1:])
            if columns.names is not None:
                names = Coordinate("target", dims, np.array(columns.names))
                columns = replace(columns, coordinates=(names,))
        values = result.reshape(result.shape[0], *columns.sizes) if columns.dims else result
        return labelled(values, (self.dim,), self.coords, columns)


def labelled(
    values: Array, dims: Sequence[Hashable], coords: xr.Coordinates, columns: Schema
) -> xr.DataArray:
    """`values` over the `dims` of some rows, which have these `coords`, and those of `columns`."""
    array = xr.DataArray(values, coords, (*dims, *columns.dims), columns.title)
    return with_coordinates(array, [c for c in columns.coordinates if c.name not in coords])


def over_columns(values: Array, columns: Schema, name: str) -> xr.DataArray:
    """A value for each of the `columns`, over their dimensions."""
    array = xr.DataArray(values.reshape(columns.sizes), dims=columns.dims, name=name)
    return with_coordinates(array, columns.coordinates)


def with_coordinates(
    data: xr.DataArray | xr.Dataset, coordinates: Sequence[Coordinate]
) -> xr.DataArray | xr.Dataset:
    """A `DataArray` or a `Dataset` with these too, and the index of each stacked dimension."""
    data = data.assign_coords({c.name: (c.dims, c.values.copy()) for c in coordinates})
    for dim in data.dims:
        levels = [c.name for c in coordinates if c.is_level and c.dims == (dim,)]
        if levels:
            data = data.set_xindex(levels)
    return data
