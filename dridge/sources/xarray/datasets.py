"""A linear model as an xarray `Dataset`, over the dimensions that its inputs had."""

import dataclasses
from collections.abc import Container, Mapping

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from dridge.columns.keys import Keys
from dridge.columns.schema import Coordinate, Schema
from dridge.core.arrays import Indices, Labels, Matrix
from dridge.sources.xarray.labels import with_coordinates


def model_dataset(
    coef: Matrix,
    per_target: Mapping[str, ArrayLike | None],
    features: Schema,
    targets: Schema,
    classes: Labels | None,
    bands: Labels | None,
) -> xr.Dataset:
    """Each of `per_target` has one value, or one for each target, or is None to be left out.

    With the names of `bands`, alpha has a last axis of them.
    """
    if classes is not None and targets.names is None and not targets.dims:
        labels = Coordinate("target", ("target",), classes[-targets.width :])
        targets = Schema(targets.width, min(targets.width, 2), coordinates=(labels,))
    variables = {"coef", *per_target}
    if bands is not None:
        variables.add("band")
    X = _apart(_with_dimensions(features, "feature"), variables, "feature_")
    y = _apart(_with_dimensions(targets, "target"), variables | _names(X), "target_")
    dataset = xr.Dataset({"coef": (y.dims + X.dims, coef.reshape(y.sizes + X.sizes))})
    if bands is not None:
        dataset.coords["band"] = bands.tolist()
    for name, given in per_target.items():
        if given is None:
            continue
        values = np.array(given)
        dims: tuple[str, ...] = ("band",) if name == "alpha" and bands is not None else ()
        if values.ndim > len(dims):
            values = values.reshape((*y.sizes, -1) if dims else y.sizes)
            dims = y.dims + dims
        dataset[name] = dims, values
    return with_coordinates(dataset, X.coordinates + y.coordinates)


def by_group(keys: Keys, targets: Schema) -> tuple[Schema, Indices]:
    """The dimensions of each target of each group, and the groups in the order that they have."""
    order = np.arange(len(keys)) if keys.group_of_cell is None else keys.group_of_cell
    groups = keys.cells
    if groups is None:
        dims = keys.names if len(keys.names) == 1 else ("_".join(keys.names),)
        columns = zip(keys.names, keys.columns, strict=True)
        coordinates = [Coordinate(name, dims, own, (name,) != dims) for name, own in columns]
        groups = Schema(len(keys), dims=dims, sizes=(len(keys),), coordinates=tuple(coordinates))
    y = _apart(_with_dimensions(targets, "target"), _names(groups), "target_")
    both = Schema(
        groups.width * y.width,
        dims=groups.dims + y.dims,
        sizes=groups.sizes + y.sizes,
        coordinates=groups.coordinates + y.coordinates,
    )
    return both, order


def _with_dimensions(schema: Schema, default: str) -> Schema:
    """The names of the columns become a coordinate, where there is none in their place."""
    if schema.ndim == 1:
        return Schema(1, 1)
    dims = schema.dims or (default,)
    coordinates = schema.coordinates or _of_blocks(schema, default)
    names = schema.column_names() if schema.blocks else schema.names
    is_indexed = any(c.name == dims[0] or c.is_level for c in coordinates)
    if names and len(dims) == 1 and not is_indexed:
        coordinates = (Coordinate(dims[0], dims, np.array(names)), *coordinates)
    sizes = schema.sizes or (schema.width,)
    return Schema(schema.width, dims=dims, sizes=sizes, coordinates=coordinates)


def _of_blocks(schema: Schema, dim: str) -> tuple[Coordinate, ...]:
    """Each column's block, and the blocks' own coordinates with NaN for the other blocks."""
    if not schema.blocks:
        return ()
    blocks = schema.by_block
    frames = [pd.DataFrame(own.flat_coordinates(), range(own.width)) for own in blocks.values()]
    found = {key: each.to_numpy() for key, each in pd.concat(frames).items() if key != dim}
    found["block"] = np.repeat(list(blocks), list(map(len, frames)))
    return tuple(Coordinate(str(key), (dim,), values) for key, values in found.items())


def _names(schema: Schema) -> set[str]:
    return {*schema.dims, *(each.name for each in schema.coordinates)}


def _apart(schema: Schema, taken: Container[str], prefix: str) -> Schema:
    """With the `prefix` on each dimension and coordinate whose name is `taken`."""

    def new(name: str) -> str:
        return new(prefix + name) if name in taken else name

    coordinates = tuple(
        dataclasses.replace(each, name=new(each.name), dims=tuple(map(new, each.dims)))
        for each in schema.coordinates
    )
    return dataclasses.replace(schema, dims=tuple(map(new, schema.dims)), coordinates=coordinates)
