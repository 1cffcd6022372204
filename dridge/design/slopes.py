"""X with other numbers in its slopes, from which a linear function finds rows of unseen levels."""

import dataclasses
from typing import Literal

import numpy as np

from dridge.backends import Workspace
from dridge.columns.schema import Schema
from dridge.core.arrays import Array, Indices
from dridge.core.memory import array_bytes
from dridge.design.data import Data
from dridge.design.imputed import unfilled
from dridge.design.indicators import Indicators
from dridge.design.transformed import Transform, Transformed

#: "ones" makes each slope a plain factor. "unseen" moves the rows of unseen levels to the first
#: level, with the square of their number, and gives all other rows a number of 0.
Change = Literal["ones", "unseen"]


def with_slopes(data: Data, change: Change) -> Data:
    X = unfilled(data.X)
    if not X.schema.slope_spans:
        return data
    assert isinstance(X, Transformed)
    assert isinstance(X.transform, Indicators)
    (codes,) = X.inputs
    changing = _Changing(codes.schema, X.transform.slopes, change)
    return data.with_sources(X=X.over([Transformed(X.name, [codes], changing)]))


@dataclasses.dataclass
class _Changing(Transform):
    """Of the table with codes."""

    schema: Schema
    codes: Indices  #: the columns that hold those of the slopes
    change: Change

    def __post_init__(self) -> None:
        self.line_bytes = array_bytes(copies=(2, self.schema.width))

    def apply(self, blocks: list[Array], columns: slice, workspace: Workspace) -> Array:
        block = blocks[0].copy()
        numbers = block[:, -len(self.codes) :]
        if self.change == "ones":
            numbers[...] = 1
        else:
            codes = block[:, self.codes]
            numbers[...] = np.where(codes < 0, numbers**2, 0)
            block[:, self.codes] = codes.clip(0)
        return block[:, columns]
