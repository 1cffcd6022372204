"""Refuses a labelled array whose time axis would be taken for columns."""

import re

import numpy as np

from dridge.columns.schema import Schema
from dridge.core.arrays import Labels, is_instance
from dridge.core.errors import advice, printable
from dridge.sources import Source

_TIME_NAME = re.compile(r"(valid_?)?(time|date|datetime|year|yr|month)s?", re.IGNORECASE)


def refuse_time_across(X: Source, y: Source) -> None:
    """Refuse X and y if the samples of one were more likely meant to be its times.

    Times are sound columns where the other input has none, and names the same first dimension.
    """
    if _is_along_time(X) or _is_along_time(y):
        return
    for source, other in ((X, y), (y, X)):
        for dim, size in _time_dims(source.schema).items():
            if _time_dims(other.schema):
                is_doubtful = True
            elif other.row_dim is not None and other.row_dim == source.row_dim:
                is_doubtful = False
            else:  # the seconds within a trial, say, are doubtful only if they would fit too
                is_doubtful = _has_calendar(source.schema, dim) or size in other.shape
            if is_doubtful:
                first = source.row_dim or 0
                raise ValueError(
                    f"{source.name} would be fitted along its first dimension, "
                    f'"{printable(first)}", although it has times along "{printable(dim)}". '
                    + advice("Name the one that gives the rows: {sample_dim}, ", sample_dim=dim)
                    + advice("or {sample_dim} if that is meant. ", sample_dim=first)
                    + "In Python, give it to dridge.select for each array that has it. The command "
                    "takes it only if X has that dimension too."
                )


def _is_along_time(source: Source) -> bool:
    if source.row_dim is None:
        return False
    if _TIME_NAME.fullmatch(source.row_dim):
        return True
    is_labelled = is_instance(source.row_ids, "xarray", "Variable")
    return is_labelled and _are_dates(source.row_ids[:1].values)


def _time_dims(schema: Schema) -> dict[str, int]:
    """With their sizes. A single time, as is left of a selection, cannot have been meant."""
    return {
        dim: size
        for dim, size in zip(schema.dims, schema.sizes, strict=True)
        if size > 1 and (_TIME_NAME.fullmatch(dim) or _has_calendar(schema, dim))
    }


def _has_calendar(schema: Schema, dim: str) -> bool:
    own = [each.values for each in schema.coordinates if each.name == dim and each.dims == (dim,)]
    return any(_are_dates(values) or _are_years(values, dim) for values in own)


def _are_dates(values: Labels) -> bool:
    """Those of calendars that NumPy lacks are objects, or are kept as text."""
    return any(re.match(r"\d{4}-\d\d", str(each)) for each in values[:1])


def _are_years(values: Labels, dim: str) -> bool:
    """Wavelengths are such numbers too, so without a name they must be successive and recent."""
    if values.dtype.kind not in "iuf":
        return False
    if _TIME_NAME.fullmatch(dim):
        return bool(values.min() >= 1000 and values.max() <= 2500)
    return bool(values.min() >= 1800 and values.max() <= 2100 and (np.diff(values) == 1).all())
