"""The one rule for which rows count, and the naming of a value that is bad.

A row counts if its weight is positive and, under `missing="drop"`, nothing in it is missing.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import issparse

from dridge.core.arrays import Array, Mask, dense, is_on_gpu, to_host
from dridge.core.errors import advice
from dridge.design.data import Data
from dridge.design.labels import is_absent
from dridge.sources import Window

Blocks = dict[str, Array]  #: the same rows of each input, by role
Windows = dict[str, Window]

_CLEAN_OR_DROP = advice("Clean the data or pass {missing}", missing="drop")
#: By role, the other choices.
_OTHERWISE = {
    "X": advice(
        ", which leaves out the row. A fit to all rows at once can also fill in the column's mean, "
        "with {missing}",
        missing="mean",
    ),
    "y": advice(
        ", which leaves out the row. A fit to all rows at once can do "
        "so for that target alone, with {missing}",
        missing="per_target",
    ),
}


class RowDecision(NamedTuple):
    weights: Array | None  #: of all the rows, where they were; NaN only where a row is dropped
    counted: Array | None  #: a mask, on either side; None if every row counts
    n_dropped: int


class RowRule:
    """It holds no data, so it can travel to the workers."""

    has_labels = False  #: whether y holds classes, even if they are floats
    keeps_gaps = False  #: whether a row with NaN in y counts all the same

    def __init__(self, data: Data) -> None:
        self.drop_missing = data.drop_missing
        self._names = {role: source.name for role, source in data.sources.items()}
        self._columns = {role: source.stored_columns for role, source in data.sources.items()}

    def __getstate__(self) -> dict[str, object]:
        columns = {role: (own.for_tasks(), first) for role, (own, first) in self._columns.items()}
        return {**vars(self), "_columns": columns}

    def judge(self, windows: Windows, offset: int, blocks: Blocks) -> RowDecision:
        """Which rows count of a tile that starts at this `offset` in its windows."""
        weights = self.weights(windows, offset, blocks)
        counted = None if weights is None or weights.min() > 0 else weights != 0
        n_dropped = 0
        if weights is not None and blocks["sample_weight"].dtype == bool:
            weights = None  # the rows that count all weigh 1, and need no multiplying
        if self.drop_missing:
            n_rows = next(iter(blocks.values())).shape[0]
            counted = np.ones(n_rows, bool) if counted is None else to_host(counted)
            n_weighted = np.count_nonzero(counted)
            for role, block in blocks.items():
                if role != "groups" and not (role == "y" and self.keeps_gaps):
                    counted &= ~has_missing(block)
            n_dropped = int(n_weighted - np.count_nonzero(counted))
            counted = None if counted.all() else counted
        return RowDecision(weights, counted, n_dropped)

    def refuse_bad_value(self, windows: Windows, offset: int, blocks: Blocks) -> None:
        """Name the first value that is bad in a row of this tile that counts, if there is one."""
        counted = self.judge(windows, offset, blocks).counted
        counted = None if counted is None else to_host(counted)
        for role, window in windows.items():
            self.check(role, window, blocks[role], (offset, 0), counted)

    def check(
        self, role: str, window: Window, block: Array, at: tuple[int, int], counted: Mask | None
    ) -> None:
        """Refuse the first bad value in the `counted` rows of a block `at` a row and a column."""
        if issparse(block):  # it may be too large to make dense whole
            entries = block.tocoo()
            for i in np.unique(entries.row[~np.isfinite(entries.data)]).tolist():
                if counted is None or counted[i]:
                    self.check(role, window, dense(block[[i]]), (at[0] + i, at[1]), None)
            return
        values = to_host(block)
        is_real = values.dtype.kind == "f" and role != "groups"
        if is_real:
            bad = np.isinf(values) if self.drop_missing else ~np.isfinite(values)
        else:
            bad = is_absent(values)
        if counted is not None:
            bad &= counted[:, None]
        if not bad.any():
            return
        i, j = divmod(int(np.argmax(bad)), bad.shape[1])
        name = self._names[role]
        place = window.row(at[0] + i)
        schema, first = self._columns[role]
        if role == "groups":
            raise ValueError(f"{name} is missing at {place}. Give every row a value.")
        if schema.ndim == 2 or schema.formula is not None:
            place += f", {schema.column(first + window.corner[1] + at[1] + j)}"
        if is_real and np.isinf(values[i, j]):
            if schema.formula is not None:
                raise ValueError(
                    f"{name} has no finite value at {place}. There the term meets infinity, "
                    "divides by 0, takes the root of a negative number, or takes the logarithm of "
                    "one or of 0. Change the term or the data, or give that row a weight of 0."
                )
            raise ValueError(
                f"{name} has infinity at {place}. Clean the data, or give that row a weight of 0."
            )
        problem = "NaN" if is_real and not (self.has_labels and role == "y") else "NaN or no label"
        otherwise = _OTHERWISE.get(role, "") if role == "X" or schema.width > 1 else ""
        raise ValueError(f"{name} has {problem} at {place}. " + _CLEAN_OR_DROP + otherwise + ".")

    def weights(self, windows: Windows, offset: int, blocks: Blocks) -> Array | None:
        """The tile's weights, checked. Those that are on the device stay there."""
        if "sample_weight" not in blocks:
            return None
        weights = blocks["sample_weight"][:, 0].astype(np.float64)
        if not 0 <= float(weights.min()) <= float(weights.max()) < np.inf:
            weights = to_host(weights)
            window = windows["sample_weight"]
            self.check("sample_weight", window, weights[:, None], (offset, 0), None)
            at = int(np.argmax(weights < 0))
            if weights[at] < 0:
                raise ValueError(
                    f"sample_weight is negative at {window.row(offset + at)}: {weights[at]:g}. "
                    "Weights must be 0 or more; 0 leaves a row out."
                )
        return weights


def has_missing(block: Array) -> Mask:
    """The rows of a block that have a NaN, or no label."""
    absent = np.zeros(block.shape[0], bool)
    if issparse(block):
        entries = block.tocoo()
        absent[entries.row[np.isnan(entries.data)]] = True
    elif block.dtype.kind == "f":
        rows = np.isnan(block).any(axis=1)
        absent = absent if is_on_gpu(rows) and not rows.any() else to_host(rows)
    elif block.dtype.kind not in "biu":
        absent |= is_absent(block).any(axis=1)
    return absent
