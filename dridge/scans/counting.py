"""The pass that finds the distinct classes or groups, and how many rows each has.

Nobody knows beforehand how many there are. So the pass may take a certain number of bytes, and if
the labels outgrow that, it keeps only a sketch from which a refusal can say how much they need.
"""

import dataclasses
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from dridge.backends import Backend
from dridge.core.arrays import Array, Indices, Labels, is_on_gpu, to_host
from dridge.core.errors import about
from dridge.core.hashing import distinct_count, hashed, sketch_of
from dridge.core.memory import array_bytes
from dridge.core.records import record
from dridge.design.data import Data
from dridge.design.labels import LABEL_BYTES, factorize, storable
from dridge.design.reading import RowPass, Tile
from dridge.engine import Cost, Executor, MemoryEstimate, Task, first_that_fits
from dridge.engine.layouts import tile_lines
from dridge.scans.gather import gathered_bytes


@record
class Counts:
    values: Labels  #: sorted
    counts: NDArray[np.int64]  #: of each value in each run of rows, shape (values, runs)
    most_bytes: int  #: the bytes that the two may take

    def __add__(self, other: "Counts | LabelSketch") -> "Counts | LabelSketch":
        if isinstance(other, LabelSketch):
            return other + self
        if not len(other.values):
            return self
        if not len(self.values):
            return other
        values = _distinct(self.values, other.values)
        counts = np.zeros((len(values), self.counts.shape[1]), np.int64)
        for part in (self, other):
            counts[np.searchsorted(values, part.values.astype(values.dtype))] += part.counts
        if values.nbytes + counts.nbytes > self.most_bytes:
            return LabelSketch.of(values, self.most_bytes)
        return Counts(values, counts, self.most_bytes)


@record
class LabelSketch:
    """Takes the place of `Counts` that have outgrown their memory."""

    hashes: NDArray[np.uint64]
    itemsize: int  #: of the longest label
    most_bytes: int  #: the bytes that were too few

    @classmethod
    def of(cls, values: Labels, most_bytes: int) -> "LabelSketch":
        keys = np.zeros(len(values), np.uint64)
        label_bytes = values.view(np.uint8).reshape(len(values), values.itemsize)
        # Text is padded with zeros to a width that differs between tasks, so they must not count.
        for at, column in enumerate(label_bytes.T):
            if column.any():
                keys += np.where(column, hashed(column, at << 32), 0)
        return cls(sketch_of(hashed(keys)), values.itemsize, most_bytes)

    def __add__(self, other: "Counts | LabelSketch") -> "LabelSketch":
        if isinstance(other, Counts):
            other = LabelSketch.of(other.values, self.most_bytes)
        hashes = sketch_of(self.hashes, other.hashes)
        return LabelSketch(hashes, max(self.itemsize, other.itemsize), self.most_bytes)


def _distinct(a: Labels, b: Labels) -> Labels:
    both = np.concatenate([a, b])
    both.sort(kind="stable")  # which only merges two sorted runs
    return both[np.append(True, both[1:] != both[:-1])]


class CountLabels(RowPass[Counts | LabelSketch, Counts | LabelSketch]):
    """Counts the groups if they are all that `data` has, and else the labels in y."""

    uploads = False
    all_present = True

    def __init__(self, data: Data, edges: Indices, most_bytes: int) -> None:
        super().__init__(data, groups=True, allow_empty=True)
        self.role = "y" if "y" in data.sources else "groups"
        self.edges = edges
        self.most_bytes = most_bytes
        self.rule.has_labels = True
        self.name = "count classes" if self.role == "y" else "count groups"

    def cost(self, backend: Backend) -> Cost:
        labels = self.sources[self.role]
        line = LABEL_BYTES * labels.shape[1]
        line += array_bytes(np.int64, counts=(labels.shape[1], len(self.edges)))
        line += 4 * gathered_bytes(labels) // labels.shape[0]
        width = sum(source.shape[1] for source in self.sources.values())
        tile = tile_lines(backend, max(width, 4))
        return Cost(
            line, tile, result=self.most_bytes, task=4 * self.most_bytes, finish=3 * self.most_bytes
        )

    def start(self, task: Task) -> None:
        no_counts = np.zeros((0, len(self.edges) + 1), np.int64)
        self.total: Counts | LabelSketch = Counts(np.zeros(0), no_counts, self.most_bytes)

    def add(self, tile: Tile) -> None:
        labels: Array = tile.Y if self.role == "y" else tile.groups
        labels = labels.reshape(len(tile), -1)
        if is_on_gpu(labels) and labels.dtype.kind in "iu" and self._add_on_device(labels, tile):
            return
        labels = to_host(labels)
        distinct, codes = factorize(labels.ravel())
        self.all_present &= bool(codes.min() >= 0)
        if self.all_present:
            values = checked_classes(distinct) if self.role == "y" else storable(distinct)
            values, order = np.unique(values, return_inverse=True)
            runs = np.repeat(np.searchsorted(self.edges, tile.rows, "right"), labels.shape[1])
            shape = (len(values), len(self.edges) + 1)
            counts = np.bincount(order[codes] * shape[1] + runs, minlength=shape[0] * shape[1])
            self.total += Counts(values, counts.reshape(shape), self.most_bytes)

    def _add_on_device(self, labels: Array, tile: Tile) -> bool:
        """Count whole numbers where they are, unless there would be more counts than labels."""
        xp = self.task.backend.xp
        least = int(labels.min())
        runs = len(self.edges) + 1
        span = int(labels.max()) - least + 1
        if span * runs > labels.size or least >= 2**62:
            return False
        keys = labels.astype(np.int64) - least
        if runs > 1:
            rows = tile.within_span(xp.arange(tile.span.start, tile.span.stop))
            keys = keys * runs + xp.searchsorted(xp.asarray(self.edges), rows, "right")[:, None]
        counts = to_host(xp.bincount(keys.ravel(), minlength=span * runs)).reshape(span, runs)
        present = np.flatnonzero(counts.any(axis=1))
        values = storable((present + least).astype(labels.dtype))
        self.total += Counts(values, counts[present], self.most_bytes)
        return True

    def is_finite(self, result: Counts | LabelSketch) -> bool:
        return self.all_present


def count_labels(
    executor: Executor,
    data: Data,
    require: Callable[[MemoryEstimate], None],
    edges: Indices | None = None,
) -> Counts:
    """Count in runs of rows that start at these `edges`. `require` refuses a need not met."""
    edges = np.zeros(0, np.intp) if edges is None else edges
    labels = data.sources.get("y") or data.sources["groups"]
    count_bytes = array_bytes(np.int64, counts_of_one_label=len(edges) + 1)
    sizes = _sizes_to_try(gathered_bytes(labels) + labels.shape[0] * count_bytes)
    step = first_that_fits(
        executor.plan(CountLabels(data, edges, most_bytes)) for most_bytes in sizes
    )
    memory = step.memory
    while True:
        require(memory)
        found = step.run()
        if isinstance(found, Counts):
            return found
        count = distinct_count(found.hashes)
        wanted = max(1.2 * count * (found.itemsize + count_bytes), found.most_bytes + 1)
        step = executor.plan(CountLabels(data, edges, next(_sizes_to_try(wanted))))
        what = "groups" if labels.name == "groups" else "classes"
        cause = f"the {what}, of which there are {about(count)}"
        memory = dataclasses.replace(step.memory, cause=cause)


def _sizes_to_try(enough: float) -> Iterator[int]:
    """Falling sizes from the first that is `enough`. Every limit tries the same ones."""
    top = max(int(np.ceil(2 * np.log2(enough))), 32)
    return (int(np.ceil(2 ** (power / 2))) for power in range(top, 31, -1))


def checked_classes(labels: Labels) -> Labels:
    mixed = labels.dtype == object and len({isinstance(x, str | bytes) for x in labels}) > 1
    values = storable(labels)
    if mixed or values.ndim != 1 or values.dtype.kind not in "biufSUMm":
        raise ValueError(
            "Unknown label type: y must hold only text, only whole numbers, or only datetime64 "
            "dates without a time zone. Convert it first, for example with astype(str)."
        )
    if values.dtype.kind != "f":
        return values
    continuous = values[np.isinf(values) | (values != values.round())]
    if len(continuous):
        raise ValueError(
            f"Unknown label type: y holds continuous values such as {continuous[0]:g}, not "
            "classes. To predict a quantity, use RidgeCV."
        )
    return values
