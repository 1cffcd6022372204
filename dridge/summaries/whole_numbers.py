"""Panels of small whole numbers, such as genotypes, which float32 multiplies twice as fast."""

import numpy as np

from dridge.backends import Workspace
from dridge.core.arrays import Array

#: A sum of 4,096 products of such numbers is below 2²⁴, so float32 holds every step of it.
_LARGEST = 63
#: Beyond this, a sum of squares could overflow float32.
_LARGEST_ROUNDED = 1e15


def look_whole(panel: Array) -> bool:
    """Whether most of its first row is whole numbers. Missing calls may have been filled in."""
    row = panel[0].astype(np.float64)
    return bool((row == np.rint(row)).mean() > 0.5)


def exactly_in_float32(panel: Array, shares: Array | None, workspace: Workspace) -> Array | None:
    """The panel in float32, if its products will be exact there, and else None.

    Given the rows' `shares` of the weight, each column is less the whole number nearest its mean.
    """
    small = panel.astype(np.int8, copy=False)
    if max(int(small.max()), 0) - min(int(small.min()), 0) > _LARGEST:
        return None
    if small is not panel and (small != panel).any():
        return None
    out = _copy_in_float32(small, workspace)
    if shares is not None:
        out -= np.rint(shares.astype(np.float32).dot(out))
    return out


def rounded_to_float32(panel: Array, workspace: Workspace) -> Array | None:
    """The panel in float32, or None if its products could overflow there."""
    out = _copy_in_float32(panel, workspace)
    if out.max() < _LARGEST_ROUNDED and out.min() > -_LARGEST_ROUNDED:
        return out
    return None


def _copy_in_float32(panel: Array, workspace: Workspace) -> Array:
    out = workspace.buffer_like("float32 panel", panel, np.float32)
    out[...] = panel
    return out
