"""Finds a label that is at different places in two indexes."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from dridge.core.errors import quoted
from dridge.sources.common.base import Source
from dridge.sources.common.row_ids import counts_from_zero, loaded


def check_same_order(ours: Source, theirs: Source) -> None:
    """Refuse two inputs that have the same label at different rows."""
    our_index = _row_index(ours, theirs)
    their_index = _row_index(theirs, ours)
    if our_index is None or their_index is None:
        return
    row = first_moved(our_index, their_index)
    if row is None:
        return
    name = ours.name
    other = theirs.name
    if ours.computed or theirs.computed:
        remedy = (
            "Sort both by their labels, as dask.dataframe.from_pandas does by itself and "
            "sort_index() does in pandas, and keep the same rows of each"
        )
    elif ours.row_labels is not None or theirs.row_labels is not None:
        remedy = "Pick the same labels from each, with sel in xarray and loc in pandas"
    elif not (our_index.is_unique and their_index.is_unique):
        remedy = "Labels are repeated, so take both from one frame"
    elif " " in name + other or ours.lazy or theirs.lazy:  # no expression would name them
        remedy = "Give both the same rows in the same order, with loc or sort_index in pandas"
    elif our_index.dtype == their_index.dtype and our_index.isin(their_index).all():
        remedy = f"To pair the frames by label, pass {other}.loc[{name}.index]"
    else:
        remedy = f'To pair them by label, take both from {name}.align({other}, "inner", axis=0)'
    raise ValueError(
        f"{name} and {other} have the same label at different rows: row {row:,} is "
        f"{quoted([our_index[row]])} in {name} but {quoted([their_index[row]])} in {other}. Rows "
        f"are paired by position. {remedy}. If the order is meant, as in a forecast, take the "
        f"labels off {other}, with to_numpy() or in Dask with values."
    )


def check_mask_order(
    mask_labels: pd.DataFrame | pd.Index, labels: object, what: str, name: str
) -> None:
    """Refuse a mask that has the `labels` of the rows or columns of an input at other places."""
    ours = as_pandas_index(labels)
    theirs = as_pandas_index(mask_labels)
    at = first_moved(ours, theirs)
    if at is not None:
        raise ValueError(
            f"The mask of {what} has the labels of {name} in another order: position {at:,} is "
            f"{quoted([ours[at]])} in {name} but {quoted([theirs[at]])} in the mask. Reorder the "
            f"mask with reindex, by the labels of the {what} of {name}. If the order is "
            "meant, take its labels off with to_numpy()."
        )


def as_pandas_index(labels: object) -> pd.Index:
    """From any form of `row_ids`, from a frame's cells, or from the arrays of named levels."""
    if isinstance(labels, pd.DataFrame):
        return pd.MultiIndex.from_product(labels.axes)
    if isinstance(labels, Mapping):
        return pd.DataFrame(labels).set_index(list(labels)).index
    labels = loaded(labels)
    return labels if isinstance(labels, pd.Index) else pd.Index(np.asarray(labels))


def _row_index(source: Source, other: Source) -> pd.Index:
    """Of xarray's coordinates along the rows, one that is named like the `other` index is meant."""
    wanted = getattr(other.row_ids, "name", None)
    if source.row_labels is not None and wanted in source.row_labels.coords:
        return source.row_labels.coords[wanted].to_index()
    return None if source.row_ids is None else as_pandas_index(source.row_ids)


def first_moved(ours: pd.Index, theirs: pd.Index) -> int | None:
    """The first place where two indexes differ, and one has a label that the other has too.

    An index that only counts from 0 is held only against a reordering of itself.
    """
    ours, theirs = _in_one_form(ours, theirs)
    if len(ours) != len(theirs) or ours.nlevels != theirs.nlevels or ours.equals(theirs):
        return None
    for count, other in ((ours, theirs), (theirs, ours)):
        if counts_from_zero(count) and not _reorders_a_count(other):
            return None
    try:
        codes, _ = ours.append(theirs).factorize()
    except TypeError:  # what cannot be hashed, such as a list, is no label
        return None
    our_codes, their_codes = np.split(codes, 2)
    # A missing label has the code −1.
    is_shared = np.isin(our_codes, their_codes[their_codes >= 0])
    is_shared |= np.isin(their_codes, our_codes[our_codes >= 0])
    moved = is_shared & (our_codes != their_codes)
    return int(moved.argmax()) if moved.any() else None


def _reorders_a_count(index: pd.Index) -> bool:
    if isinstance(index, pd.CategoricalIndex):
        index = pd.Index(np.asarray(index))
    if infer_dtype(index) not in ("integer", "floating") or index.hasnans:
        return False
    return index.max() == len(index) - 1 and np.array_equal(np.sort(index), np.arange(len(index)))


def _in_one_form(ours: pd.Index, theirs: pd.Index) -> tuple[pd.Index, pd.Index]:
    """Two indexes cut down to the levels that both name, and as text if only one is text."""
    shared = [name for name in ours.names if name is not None and name in theirs.names]
    # Two indexes with a name in common, and as many levels, may only spell the others differently.
    if shared and (ours.nlevels != theirs.nlevels or len(shared) == ours.nlevels > 1):
        ours, theirs = (
            as_pandas_index({name: index.get_level_values(name) for name in shared})
            for index in (ours, theirs)
        )
    if ours.dtype == theirs.dtype or ours.nlevels > 1 or theirs.nlevels > 1:
        return ours, theirs
    if "string" in (infer_dtype(ours), infer_dtype(theirs)):
        return _as_text(ours), _as_text(theirs)
    return _as_dates(ours), _as_dates(theirs)


def _as_text(index: pd.Index) -> pd.Index:
    return index if counts_from_zero(index) else index.astype(str)


def _as_dates(index: pd.Index) -> pd.Index:
    """Periods as the times at which they start, since xarray has them so."""
    return index.to_timestamp() if isinstance(index, pd.PeriodIndex) else index
