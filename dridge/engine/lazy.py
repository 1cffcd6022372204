"""Gives lazy predictions their own class, without importing `dask.array` for any others."""

from typing import Any

from dridge.core.arrays import is_instance


def with_safe_writing(values: object) -> Any:
    """A Dask array as `Predictions`, and anything else as it is."""
    if not is_instance(values, "dask.array", "Array"):
        return values
    from dridge.engine.predictions import Predictions

    return Predictions.of(values)
