"""The rows, or the columns, that a selection takes: from how users name them to positions."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from dridge.core.arrays import Indices, Labels, is_instance, to_host
from dridge.core.errors import quoted
from dridge.design.labels import storable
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
    if isinstance(given, slice):
        given = _sliced(given, length, what)
    if isinstance(given, range) and given:
        _check_within(np.array([given[0], given[-1]]), length, what, name)
        if given.step > 0 and given[0] >= 0:
            return given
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


def places_in_range(positions: range, edges: Indices) -> Indices:
    """How many of the `positions` lie before each of the `edges`."""
    return (-((positions.start - edges) // positions.step)).clip(0, len(positions))
