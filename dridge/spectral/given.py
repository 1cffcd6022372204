"""Checks numbers that a user gives."""

from typing import Any

import numpy as np

from dridge.core.arrays import Floats


def finite_numbers(name: str, given: object) -> Floats:
    """A copy in float64. A masked value counts as NaN."""
    values: Any = np.ma.asarray(given)
    if values.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold real numbers; got dtype {values.dtype}.")
    filled = values.astype(np.float64).filled(np.nan)
    bad = ~np.isfinite(filled)
    if bad.any():
        place = f" at position {np.argmax(bad):,}" if filled.ndim else ""
        raise ValueError(f"{name} must be finite; got {filled[bad][0]}{place}.")
    return filled
