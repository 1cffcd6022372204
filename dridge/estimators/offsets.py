"""The offset of a formula in a model with no link: it is taken from y, and added to predictions."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from dridge.backends import Workspace
from dridge.columns.schema import Schema
from dridge.core.arrays import Array, to_host
from dridge.core.memory import array_bytes
from dridge.core.on_demand import da
from dridge.design.data import Data
from dridge.design.transformed import Transform, Transformed
from dridge.scans.predict import predict


def less_offset(data: Data) -> Data:
    if not {"y", "offset"} <= data.sources.keys():
        return data
    y = data.sources["y"]
    return data.with_sources(y=Transformed(y.name, [y, data.sources["offset"]], _Less(y.schema)))


def with_whole_y(data: Data) -> Data:
    """The inverse of `less_offset`, for a score."""
    return data.with_sources(y=data.sources["y"].inputs[0]) if "offset" in data.sources else data


def plus_offset(values: Array | da.Array, data: Data) -> Array | da.Array:
    """The predictions of y, from those of y less any offset."""
    return values + offsets(data, 1) if "offset" in data.sources else values


def offsets(data: Data, t: int) -> Array | da.Array:
    """Shape (rows, t). They are lazy where predictions are."""
    rows = replace(data, sources={"X": data.sources["offset"]})
    return predict(rows, np.ones((t, 1)), np.zeros(t))


class _Less(Transform):
    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.line_bytes = array_bytes(differences=schema.width)

    def apply(self, blocks: list[Array], columns: slice, workspace: Workspace) -> Array:
        with np.errstate(invalid="ignore"):
            return to_host(blocks[0][:, columns]).astype(np.float64) - blocks[1]
