"""The rows, or the columns, that a selection takes: how users name them, and where they lie."""

from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dridge.core.arrays import Indices, Labels, is_instance, to_host
from dridge.core.errors import quoted
from dridge.design.labels import storable
from dridge.sources import Source
from dridge.sources.common.row_ids import loaded
from dridge.sources.genotypes.sample_ids import SampleIds

if TYPE_CHECKING:
    import pandas as pd

#: Positions in the order in which they are taken. A range rises.
Positions = range | Indices


def positions_of(given: Any, length: int, labels: object, what: str, name: str) -> Positions:
    """`given` as the parameter `what` of `select`. `labels` is None if the input has none."""
    if given is None:
        return range(length)
    if isinstance(given, slice | range):
        if isinstance(given, slice):
            given = _sliced(given, length, what)
        if given.step > 0 and (not given or (given[0] >= 0 and given[-1] < length)):
            return given
        if given:
            _check_within(np.array([given[0], given[-1]]), length, what, name)
    if isinstance(given, set | frozenset):
        raise ValueError(f"{what} is a set, which has no order. Pass a list.")
    if np.ma.is_masked(given):
        raise ValueError(f"{what} has masked entries. Fill them in, as with {what}.filled(False).")
    if is_instance(given, "dask.dataframe", "Series"):
        given = given.compute()
    if is_instance(given, "pandas", "Index") and given.dtype.kind != "b":
        if isinstance(labels, SampleIds) and labels.are_ids(given, what):
            return labels.positions_of(given, name)
        if given.name is not None and given.name == getattr(loaded(labels), "name", None):
            return _by_label(_plain(given), labels, what, name)
    values = _plain(given)
    if values.dtype.kind == "b":
        check_mask(given, labels, what, name)
        if values.shape != (length,):
            raise ValueError(
                f"{what} is a mask of shape {values.shape}, but {name} has {length:,} {what}. "
                "Give True or False for each."
            )
        return np.flatnonzero(values)
    if values.ndim != 1 or (values.size and values.dtype.kind not in "iuUM"):
        raise ValueError(
            f"{what} must be a slice, a boolean mask, or a list of positions or of text labels; "
            f"got shape {values.shape} and dtype {values.dtype}."
        )
    if values.dtype.kind in "UM":
        return _by_label(values, labels, what, name)
    _check_within(values, length, what, name)
    return values.astype(np.intp) % max(length, 1)


def _check_within(positions: NDArray[np.integer], length: int, what: str, name: str) -> None:
    outside = (positions < -length) | (positions >= length)
    if outside.any():
        raise ValueError(
            f"{what} has the position {positions[outside][0]:,}, but {name} has {length:,} {what}. "
            "Whole numbers are positions, counted from 0; labels are text."
        )


def _plain(given: object) -> Labels:
    return storable(np.atleast_1d(to_host(given)))


def check_mask(given: object, labels: object, what: str, name: str) -> None:
    """Refuse `given` if it is a mask that has some of these `labels` at other places."""
    own = _labels_of_mask(given)
    if own is None or labels is None or _plain(given).dtype.kind != "b":
        return
    if not isinstance(labels, SampleIds):
        from dridge.sources.frames.indexes import check_mask_order

        check_mask_order(own, labels, what, name)
    elif own.ndim == 1 and labels.are_ids(own, "the mask"):
        rows = labels.rows_in(own, "the mask")
        if not np.array_equal(rows, np.arange(len(own))):
            raise ValueError(
                f"The mask of rows has other ids than the genotypes {name}, or has them in another "
                "order. Pick from the genotypes by id, as with rows=mask.index[mask]."
            )


def _labels_of_mask(mask: Any) -> "pd.DataFrame | pd.Index | None":
    if is_instance(mask, "pandas", "Series"):
        return mask.index
    if is_instance(mask, "pandas", "DataFrame"):
        return mask  # each cell has the labels of its row and its column
    if is_instance(mask, "xarray", "DataArray") and mask.ndim == 1:
        return mask.indexes.get(mask.dims[0])
    return None


def _sliced(given: slice, length: int, what: str) -> range:
    try:
        return range(length)[given]
    except (TypeError, ValueError):
        raise ValueError(
            f"A slice of {what} goes by position, with a step that is not 0; got {given!r}. For "
            "labels, pass a list of them or a mask."
        ) from None


def _by_label(wanted: Labels, labels: object, what: str, name: str) -> Indices:
    labels = loaded(labels)
    if labels is None:
        raise ValueError(
            f"{what} holds labels, but the {what} of {name} have none. Give positions."
        )
    known = np.asarray(labels)
    if known.dtype.kind == "M":
        try:
            wanted = wanted.astype("datetime64")
        except ValueError:
            raise ValueError(
                f"The {what} of {name} are labelled by dates, but {what} has {quoted(wanted, 3)}."
            ) from None
    else:
        known = np.array(list(map(str, known.tolist())), str)
        wanted = wanted.astype(str)
    order = np.argsort(known, kind="stable")
    first, last = (np.searchsorted(known[order], wanted, side) for side in ("left", "right"))
    if (first == last).any():
        raise ValueError(
            f"{name} has no {what} labelled {quoted(wanted[first == last].tolist())}. Its labels "
            f"are {quoted(known, 3)}."
        )
    repeated = last - first > 1
    if repeated.any():
        raise ValueError(
            f"Several {what} of {name} are labelled {quoted(wanted[repeated].tolist())}. Give a "
            "mask or positions."
        )
    return order[first]


def as_indices(positions: Positions) -> Indices:
    if isinstance(positions, range):
        return np.arange(positions.start, positions.stop, positions.step)
    return positions


def as_index(positions: Positions) -> slice | Indices:
    """What takes them from an array."""
    if isinstance(positions, range):
        return slice(positions.start, positions.stop, positions.step)
    return positions


class Piece(NamedTuple):
    """A stretch of a source that is read for some lines of a selection."""

    span: slice
    taken: Indices | None  #: the lines to take from it, or None for all
    places: Indices | None  #: where those go, or None if the pieces give them in order


class Indexer:
    """Some lines of a source along one axis, with what its chunks mean for reading them."""

    def __init__(self, positions: Positions, source: Source, axis: int) -> None:
        self.positions = positions
        self.full = source.shape[axis]
        self.stored_chunk = source.chunk_shape[axis]
        self.is_run = isinstance(positions, range) and (positions.step == 1 or len(positions) < 2)
        #: Where the source's chunks start, unless any line of it can be read alone.
        self.stored_edges = None if self.stored_chunk == 1 else _edges(source, axis)
        #: Where among its own lines it goes on to another chunk, or None for anywhere.
        self.edges: Indices | None = None
        self.is_shuffled = False
        if isinstance(positions, range):
            if self.stored_edges is not None:
                inner = -((positions.start - self.stored_edges) // positions.step)
                self.edges = np.unique(inner.clip(0, len(positions)))
        elif len(positions) and not is_at_hand(source):
            chunks = self._chunks(positions)
            steps = np.diff(chunks)
            # Any stretch of such lines takes a reading of most chunks, so stretches should be long.
            self.is_shuffled = bool(np.abs(steps).sum() > 4 * np.ptp(chunks))
            if self.is_shuffled:
                self.edges = np.array([0, len(positions)])
            elif self.stored_edges is not None:
                self.edges = np.r_[0, np.flatnonzero(steps) + 1, len(positions)]
        self.chunk = 1 if self.edges is None else int(np.diff(self.edges).max(initial=1))

    def _chunks(self, positions: Indices) -> Indices:
        if self.stored_edges is None:
            return positions
        return np.searchsorted(self.stored_edges, positions, "right") - 1

    def reach(self, count: int) -> int:
        """The most lines of the source in the chunks that so many successive lines touch."""
        if self.is_run:
            return count
        if self.is_shuffled or self.edges is None:
            return self.full
        touched = np.searchsorted(self.edges, self.edges + count) - np.arange(len(self.edges)) + 1
        return min(int(touched.max()) * self.stored_chunk, self.full)

    def runs(self, own: slice) -> list[slice]:
        """Stretches of the source that hold these lines, with no chunk that has none of them."""
        return [piece.span for piece in self.pieces(own, self.full)]

    def pieces(self, own: slice, longest: int) -> list[Piece]:
        """Those to read for these lines, in rising order."""
        wanted = self.positions[own]
        if self.is_run:
            return [Piece(slice(wanted[0], wanted[-1] + 1), None, None)]
        wanted = as_indices(wanted)
        order = None if (wanted[1:] >= wanted[:-1]).all() else np.argsort(wanted, kind="stable")
        rising = wanted if order is None else wanted[order]
        found = []
        after_gaps = []
        if self.stored_edges is not None:
            after_gaps = (np.flatnonzero(np.diff(self._chunks(rising)) > 1) + 1).tolist()
        for start, end in pairwise([0, *after_gaps, len(rising)]):
            while start < end:
                first = int(rising[start])
                limit = self._chunk_edge(first, first + longest)
                stop = min(int(np.searchsorted(rising, limit)), end)
                span = slice(first, int(rising[stop - 1]) + 1)
                taken = rising[start:stop] - first
                is_all = span.stop - first == len(taken) and bool((np.diff(taken) == 1).all())
                places = None if order is None else order[start:stop]
                found.append(Piece(span, None if is_all else taken, places))
                start = stop
        return found

    def _chunk_edge(self, after: int, most: int) -> int:
        """The last edge of a chunk that is beyond `after` and up to `most`, or else `most`."""
        if self.stored_edges is None:
            return most
        edge = int(self.stored_edges[np.searchsorted(self.stored_edges, most, "right") - 1])
        return edge if edge > after else most


def is_at_hand(source: Source) -> bool:
    """Whether a block of it is a view that costs nothing, however large."""
    return not source.computed and source.read_bytes(*source.shape) == 0


def _edges(source: Source, axis: int) -> Indices:
    edges = [0]
    while edges[-1] < source.shape[axis]:
        edges.append(source.edge_after(axis, edges[-1]))
    return np.array(edges)
