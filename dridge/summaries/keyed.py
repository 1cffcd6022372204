"""The statistics of the rows of each key, where one tile may have rows of thousands of keys."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from dridge.core.arrays import Array, Floats, Indices, Matrix, Vector, spans
from dridge.core.memory import MB, count_within
from dridge.core.records import record
from dridge.summaries.stacked import StatisticsStack

#: So many bytes of rows are multiplied at a time, which stay in the cache.
BATCH_BYTES = 2 * MB
#: Runs are padded to a common length within each of so many classes for each doubling.
_CLASSES = 4
#: Parts are merged once they have so many members for each key.
_MOST_SHARED = 1.25


@record
class KeyedStack:
    """A member for each of some distinct keys."""

    keys: Indices
    stack: StatisticsStack


#: They may share keys.
KeyedStacks = tuple[KeyedStack, ...]


def merged(parts: KeyedStacks, keys: Indices) -> KeyedStack:
    """With a member for each of the sorted `keys`, whether or not it had rows."""
    if len(parts) == 1 and np.array_equal(keys, parts[0].keys):
        return parts[0]
    total = parts[0].stack.blank(len(keys))
    step = count_within(BATCH_BYTES, xx=(3, *total.xx.shape[1:]), xy=(3, *total.xy.shape[1:]))
    is_filled = np.zeros(len(keys), bool)
    for part in parts:
        for some in spans(len(part.keys), step):
            places = np.searchsorted(keys, part.keys[some])
            own = _as_slice(places)
            total[own] = total[own] + part.stack[some] if is_filled[own].any() else part.stack[some]
            is_filled[own] = True
    return KeyedStack(keys, total)


def compacted(parts: KeyedStacks) -> KeyedStacks:
    """Parts that share few keys are left apart, since merging them would only copy them."""
    listed = np.concatenate([part.keys for part in parts])
    keys = np.flatnonzero(np.bincount(listed))
    return parts if len(listed) <= _MOST_SHARED * len(keys) else (merged(parts, keys),)


def _as_slice(places: Indices) -> Indices | slice:
    return slice(places[0], places[-1] + 1) if (np.diff(places) == 1).all() else places


def of_rows(keys: Indices, X: Array, Y: Array, weights: Vector | None) -> KeyedStack:
    """A row with a negative key is passed over, and a row with a NaN is dropped.

    Infinity or a negative weight leaves the sums of its key not finite.
    """
    order = None
    starts, lengths = _runs(keys)
    if len(starts) > keys.max() + 1 or len(np.unique(keys[starts])) < len(starts):
        # Sorting keys and places as one number takes a quarter of the time of `argsort`.
        wanted = np.flatnonzero(keys >= 0)
        keys, order = np.divmod(np.sort(keys[wanted] * len(keys) + wanted), len(keys))
        starts, lengths = _runs(keys)
        X = np.ascontiguousarray(X)

    p = X.shape[1]
    width = p + Y.shape[1]
    stack = StatisticsStack.of_nothing(len(starts), p, Y.shape[1])
    for runs in _batches(lengths, width):
        g = len(runs)
        n = lengths[runs].max()
        is_padded = lengths[runs].min() < n
        is_row = np.arange(n) < (lengths[runs, None] if is_padded else [[n]])
        rows: slice | Indices = slice(starts[runs[0]], starts[runs[-1]] + n)
        if order is not None or is_padded or starts[runs[-1]] - starts[runs[0]] > (g - 1) * n:
            rows = (starts[runs, None] + np.where(is_row, np.arange(n), 0)).ravel()
            rows = rows if order is None else order[rows]
        columns = np.empty((g, width, n))
        columns[:, :p] = _taken(X, rows).reshape(g, n, -1).transpose(0, 2, 1)
        columns[:, p:] = _taken(Y, rows).reshape(g, n, -1).transpose(0, 2, 1)
        own = 1.0 if weights is None else weights[rows].reshape(g, n).astype(np.float64)
        stack[_as_slice(runs)] = _of_complete_rows(columns, np.where(is_row, own, 0), p)
    return KeyedStack(keys[starts], stack)


def _runs(keys: Indices) -> tuple[Indices, Indices]:
    """Where each run of one key starts, and its length."""
    edges = np.concatenate([[0], np.flatnonzero(keys[1:] != keys[:-1]) + 1, [len(keys)]])
    is_wanted = keys[edges[:-1]] >= 0
    return edges[:-1][is_wanted], np.diff(edges)[is_wanted]


def _batches(lengths: Indices, width: int) -> Iterator[Indices]:
    """The runs in sets of about one length."""
    classes = np.floor(_CLASSES * np.log2(lengths))
    for each in np.unique(classes):
        runs = np.flatnonzero(classes == each)
        count = count_within(BATCH_BYTES, rows=(lengths[runs].max() + width, width))
        yield from (runs[some] for some in spans(len(runs), count))


def _taken(block: Array, rows: slice | Indices) -> Array:
    """`take` is faster than indexing, but would copy whole a block that lies by columns."""
    if isinstance(rows, slice) or not block.flags.c_contiguous:
        return block[rows]
    return block.take(rows, axis=0)


def _of_complete_rows(columns: Floats, weights: Matrix, p: int) -> StatisticsStack:
    with np.errstate(all="ignore"):
        if np.isfinite(columns.sum() + weights.sum()):
            return StatisticsStack.of_columns(columns, weights, p)
        is_dropped = (np.isnan(columns).any(axis=1) & (weights > 0)) | np.isnan(weights)
        weights = np.where(is_dropped, 0, weights)
        np.copyto(columns, 0, where=weights[:, None] == 0)
        stack = StatisticsStack.of_columns(columns, weights, p)
    return replace(stack, n_dropped=is_dropped.sum(axis=1))
