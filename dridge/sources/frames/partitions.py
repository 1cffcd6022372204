"""One graph for the Dask frames of a call that are cut from the same rows."""

import math
import uuid
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

import dask
import dask.array as da
import dask.dataframe as dd
import dask.system
import numpy as np
import pandas as pd
from dask.task_spec import Task, TaskRef
from numpy.typing import DTypeLike

from dridge.core.arrays import Array
from dridge.core.memory import count_within
from dridge.core.options import current_options
from dridge.sources.dask.array import nominal_height
from dridge.sources.dask.graph_internals import (
    Frame,
    before_dummies,
    meta_of,
    moves,
    partition_counts,
    readers,
    stated_lengths,
    with_own_draws,
)
from dridge.sources.dask.row_order import RowOrder
from dridge.sources.frames.pandas_frame import as_frame

#: A running task holds a partition as stored, decoded, as a frame and as a matrix.
COPIES = 4
#: A frame with this many more columns than were read dwarfs the guess at a partition's size.
_MANY_NEW_COLUMNS = 32


class Partitions:
    """Frames with the same rows in each partition, as one graph.

    Optimised one by one, each would get a reader of its own, and perhaps other partitions.
    """

    def __init__(self, frames: Mapping[str, Frame]) -> None:
        self.frames = frames
        joined = _joined(frames)
        drawn = with_own_draws(frames)
        self._readers = readers(joined)
        self._is_moved = bool(moves(joined))
        delayed = _optimized(_joined(drawn)).to_delayed(optimize_graph=False)
        self.keys = [each.key for each in delayed]
        self.graph = dict(delayed[0].dask)
        self._narrow = {name: before_dummies(frame) for name, frame in drawn.items()}
        stated = {name: stated_lengths(frame) for name, frame in self._narrow.items()}
        #: Whether `lengths` is known without a pass.
        self.counted = all(len(each) == len(self.keys) for each in stated.values())
        if self.counted:
            self.lengths = stated

    @cached_property
    def height(self) -> int:
        """The rows of a long partition before any filter, or 0 if there is no telling."""
        read = max(map(stated_lengths, self._readers), key=sum, default=())
        if read:
            return max(read) * math.ceil(len(read) / len(self.keys))
        if not self._readers:
            return 0
        reader = max(self._readers, key=lambda each: each.npartitions)
        if _width(*self.frames.values()) < 2 * _width(*self._readers) + _MANY_NEW_COLUMNS:
            return 0
        first = int(reader.map_partitions(len).partitions[0].compute().sum())
        return first * math.ceil(reader.npartitions / len(self.keys))

    @cached_property
    def lengths(self) -> dict[str, tuple[int, ...]]:
        """The rows of each frame's partitions, from one pass for them all."""
        # Rows are counted before any plan is made, so dummies are not built for it.
        if not self._is_moved and _width(*self._narrow.values()) < _width(*self.frames.values()):
            narrow = Partitions(self._narrow)
            if len(narrow.keys) == len(self.keys):
                return narrow.lengths
        name = f"dridge-count-{uuid.uuid4().hex}"
        array = self.mapped(name, _lengths, (1,) * len(self.keys), len(self.frames), np.int64)
        counts = RowOrder(array).array.compute(num_workers=self._threads())
        return dict(zip(self.frames, map(tuple, counts.T.tolist()), strict=True))

    def mapped(
        self,
        name: str,
        function: Callable[[pd.Series, int], Array],
        heights: Sequence[float],
        width: int,
        dtype: DTypeLike,
    ) -> da.Array:
        """The array whose chunks are `function` of each partition's parts, and of its number."""
        graph = dict(self.graph)
        for i, key in enumerate(self.keys):
            graph[name, i, 0] = Task((name, i, 0), function, TaskRef(key), i)
        return da.Array(graph, name, (heights, (width,)), meta=np.empty((0, 0), dtype))

    def _threads(self) -> int:
        """How many partitions this process may hold at once."""
        threads = dask.config.get("num_workers", None) or dask.system.CPU_COUNT
        limit = current_options().memory_limit
        if limit is None:
            return threads
        width = max(_width(*self.frames.values()), 1)
        height = self.height or nominal_height(width)
        return min(threads, count_within(limit, partition=(COPIES, height, width)))


def _joined(frames: Mapping[str, Frame]) -> dd.Series:
    return dd.map_partitions(
        _side_by_side,
        *frames.values(),
        meta=pd.Series(dtype=object),
        enforce_metadata=False,
        align_dataframes=False,
    )


def _optimized(joined: dd.Series) -> dd.Series:
    """`joined` as Dask would optimise it, as far as that keeps its frames side by side."""
    # Tuning joins small Parquet partitions, which costs memory and the lengths in the metadata.
    # It also decides how rows are shuffled, so there it has to be as it is for the user.
    untuned = {"optimization.tune.active": False}
    for tuning in [{}, untuned] if moves(joined) else [untuned]:
        try:
            with dask.config.set(tuning):
                simpler = joined.simplify()
                optimized = joined.optimize(fuse=False)
                # Where one frame needs every column, Dask would read or shuffle again for others.
                if (
                    len(readers(optimized)) <= len(readers(joined))
                    and len(moves(simpler)) <= len(moves(joined))
                    and len(partition_counts(optimized)) == 1
                ):
                    return joined.optimize()
        except Exception:
            # It fails on some frames together, as after `categorize`, that it can take alone. A
            # fault of the frame itself comes up again when it is computed.
            break
    return joined


def _width(*frames: Frame) -> int:
    return sum(as_frame(meta_of(frame)).shape[1] for frame in frames)


def _side_by_side(*parts: pd.DataFrame | pd.Series) -> pd.Series:
    # Dask expects a partition to be a pandas object.
    return pd.Series(np.fromiter(parts, object), dtype=object, copy=False)


def _lengths(parts: pd.Series, _number: int) -> Array:
    return np.array([[len(part) for part in parts]])
