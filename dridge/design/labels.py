"""Labels, such as classes and groups, which may be numbers, text, dates or Python objects."""

import numpy as np

from dridge.core.arrays import Indices, Labels, Mask, are_close_integers

#: The working memory for each label of a tile, beyond a few copies of it as it is stored.
LABEL_BYTES = 96

#: What `positions` gives for a label that is not among the known ones, and for a missing label.
UNKNOWN = -1
ABSENT = -2


def is_absent(labels: Labels) -> Mask:
    """Where a label is NaN, NaT, None or pandas's NA."""
    if labels.dtype.kind not in "OT":
        return np.asarray(labels != labels)
    return np.fromiter(map(_is_absent, labels.flat), bool, labels.size).reshape(labels.shape)


def _is_absent(label: object) -> bool:
    if label is None:
        return True
    # NA compares as NA, which is not True and refuses to be a bool.
    is_itself = label == label
    return not (isinstance(is_itself, bool | np.bool_) and is_itself)


def factorize(labels: Labels) -> tuple[Labels, Indices]:
    """The distinct labels of a vector, and the place among them of each; −1 where it is absent.

    Python objects are told apart by their hashes, so that only the distinct ones are converted.
    """
    if labels.dtype.kind in "OT":
        seen: dict[object, int] = {}
        codes = np.array([seen.setdefault(each, len(seen)) for each in labels.tolist()], np.intp)
        distinct = np.fromiter(seen, object, len(seen))
    elif are_close_integers(labels):
        least = labels.min()
        steps = np.subtract(labels, least, dtype=np.intp)
        occurs = np.zeros(steps.max() + 1, bool)
        occurs[steps] = True
        distinct = (np.flatnonzero(occurs) + least).astype(labels.dtype)
        codes = (np.cumsum(occurs) - 1)[steps]
    else:
        distinct, codes = np.unique(labels, return_inverse=True)
    present = ~is_absent(distinct)
    if present.all():
        return distinct, codes
    return distinct[present], np.where(present, np.cumsum(present) - 1, -1)[codes]


def factorize_pairs(first: Indices, second: Indices, n_second: int) -> tuple[Labels, Indices]:
    """As `factorize`, for two vectors of its places. A pair is first × n_second + second."""
    return factorize(np.where((first < 0) | (second < 0), np.nan, first * float(n_second) + second))


def storable(labels: Labels) -> Labels:
    """A copy with Python objects as numbers or text, so that it sorts and can be written down."""
    return np.array(labels.tolist()) if labels.dtype.kind in "OT" else labels.copy()


def positions(known: Labels, labels: Labels) -> Indices:
    """Each label's place among the sorted `known`, or else `UNKNOWN` or `ABSENT`."""
    if labels.dtype == known.dtype and labels.dtype.kind in "biu":  # none can be absent
        at = np.searchsorted(known[:-1], labels)
        return np.where(known[at] == labels, at, UNKNOWN)
    distinct, codes = factorize(labels)
    if not len(distinct):
        return np.full(len(labels), ABSENT)
    values = storable(distinct)
    if _kind(values) != _kind(known):
        raise ValueError(
            f"y holds {_kind(values)}, but the classes are {_kind(known)}. Give labels of one kind."
        )
    at = np.searchsorted(known, values).clip(max=len(known) - 1)
    return np.append(np.where(known[at] == values, at, UNKNOWN), ABSENT)[codes]


def _kind(labels: Labels) -> str:
    kinds = {"U": "text", "S": "bytes", "M": "dates", "m": "durations", "O": "objects"}
    return kinds.get(labels.dtype.kind, "numbers")
