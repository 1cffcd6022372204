"""The cells whose lag is unknown, and the weights that keep their rows out of fits and scores.

Such a cell is read as 0, so that it is never taken for a NaN of the data. Where it lies follows
from the lags, the runs and the selections alone, so no values are read to find it.
"""

from collections.abc import Iterable, Iterator

import numpy as np
from dask.base import tokenize

from dridge.backends import Workspace
from dridge.columns.schema import Schema
from dridge.core.arrays import Array, Indices, to_host
from dridge.core.errors import NoRowsError, warn
from dridge.core.memory import array_bytes
from dridge.design.indicators import Indicators
from dridge.design.lags import Lagged
from dridge.design.positions import as_indices
from dridge.design.selected import Selected
from dridge.design.side_by_side import SideBySide
from dridge.design.stretches import Stretches
from dridge.design.transformed import Transform, Transformed
from dridge.sources import Source
from dridge.sources.common.base import Readable

#: A smaller share of rows with all their lags is more likely a mistake than what was meant.
_FEW = 0.1

_REMEDY = (
    "A row is left out if one of its lags lies outside the data, or outside its run of equal "
    "groups. Use shorter lags or longer series, or pass fill=0 to lagged if the values out there "
    "really are 0."
)


#: Each of these rows in each of these columns.
Cells = tuple[Stretches, Indices]


def unknown_cells(source: Source) -> Iterator[Cells]:
    """Those of any input. They may overlap, and none is empty."""
    return ((rows, columns) for rows, columns in _cells_of(source) if len(columns) and rows.count)


def _cells_of(source: Source) -> Iterator[Cells]:
    if isinstance(source, Lagged):
        yield from _of_lags(source)
        return
    for j, each in enumerate(source.inputs):
        for rows, columns in unknown_cells(each):
            if isinstance(source, Selected):
                is_unknown = np.isin(as_indices(source.across.positions), columns)
                yield rows.among(source.down.positions), np.flatnonzero(is_unknown)
            elif isinstance(source, SideBySide):
                yield rows, source.starts[j] + columns
            elif isinstance(source, Transformed) and isinstance(source.transform, Indicators):
                yield rows, np.flatnonzero(np.isin(source.transform.input_columns(), columns))


def _of_lags(view: Lagged) -> Iterator[Cells]:
    inner = list(unknown_cells(view.inputs[0]))
    starts = view.runs[:-1]
    stops = view.runs[1:]
    for k, lag in enumerate(view.lags):
        if lag >= 0:
            ends = [starts, np.minimum(starts + lag, stops)]
        else:
            ends = [np.maximum(stops + lag, starts), stops]
        outside = Stretches(np.column_stack(ends).ravel())  # the lag leaves the run from these rows
        if view.fill is None:
            yield outside, k * view.p + np.arange(view.p)
        for rows, columns in inner:
            moved = Stretches((rows.edges + lag).clip(0, view.shape[0]))
            yield moved.combined(outside, np.greater), k * view.p + columns


def incomplete_rows(sources: Iterable[Source]) -> Stretches:
    """The rows that have an unknown cell in any of the `sources`."""
    found = Stretches(np.zeros(0, np.intp))
    for source in sources:
        for rows, _ in unknown_cells(source):
            found = found.combined(rows, np.logical_or)
    return found


def check_rows_left(incomplete: Stretches, n_rows: int) -> None:
    """Refuse if no row has all of its lags, and warn if only a few do."""
    left = n_rows - incomplete.count
    if left == 0:
        raise NoRowsError(f"lagged left no rows: each of the {n_rows:,} lacks a lag. {_REMEDY}")
    if left < _FEW * n_rows:
        warn(f"lagged left only {left:,} of the {n_rows:,} rows. {_REMEDY}", UserWarning)


def weights_without(incomplete: Stretches, weights: Source | None, n_rows: int) -> Source:
    """The `weights`, or ones, with 0 for the `incomplete` rows."""
    complete = _CompleteRows(incomplete, n_rows)
    if weights is None:
        return complete
    return Transformed(weights.name, [weights, complete], _MaskedWeights())


def leaves_out_lags(weights: Source) -> bool:
    """Whether these weights stem from `weights_without`."""
    if isinstance(weights, Transformed):
        return any(map(leaves_out_lags, weights.inputs))
    return isinstance(weights, _CompleteRows)


class _CompleteRows(Readable):
    """A mask that each task works out for its own rows."""

    lazy = False

    def __init__(self, incomplete: Stretches, n_rows: int) -> None:
        super().__init__("sample_weight", n_rows, Schema(1, 1), bool, (1, 1))
        self.incomplete = incomplete
        self.shared_bytes = incomplete.edges.nbytes

    def read_bytes(self, n_rows: int, n_columns: int) -> int:
        return array_bytes(bool, mask=n_rows, inverse=n_rows)

    def read(self, rows: slice, columns: slice, workspace: Workspace) -> Array:
        return ~self.incomplete.mask(rows)[:, None]

    def fingerprint(self) -> str:
        return str(tokenize(self.incomplete.edges, self.shape))


class _MaskedWeights(Transform):
    schema = Schema(1, 1)
    line_bytes = array_bytes(weight=1, clipped=1, masked=1)

    def apply(self, blocks: list[Array], columns: slice, workspace: Workspace) -> Array:
        weights = to_host(blocks[0]).astype(np.float64)
        # A weight that is negative or NaN stays so, and is dealt with as in any other row.
        return np.where(blocks[1], weights, np.minimum(weights, 0))
