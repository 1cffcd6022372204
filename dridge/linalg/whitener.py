"""A triangular solve for many rows, on the backend's device."""

import numpy as np
from scipy.linalg import lapack

from dridge.backends import Backend, Workspace
from dridge.core.arrays import Array, Matrix, spans
from dridge.core.memory import array_bytes

_PANEL = 256


class Whitener:
    """Multiplies rows by L⁻ᵀ, for a lower triangular L, using only matrix products.

    Those run on either device and without the GIL, which SciPy's triangular solve does not.
    """

    def __init__(self, lower: Matrix, backend: Backend, workspace: Workspace) -> None:
        self._xp = backend.xp
        self._workspace = workspace
        self._lower = self._xp.asarray(lower)
        self._corners = [
            (panel, self._xp.asarray(np.tril(lapack.dtrtri(lower[panel, panel], lower=True)[0]).T))
            for panel in spans(len(lower), _PANEL)
        ]

    def __call__(self, rows: Array) -> Array:
        """Overwrite `rows`, and return them."""
        xp = self._xp
        for panel, inverse in self._corners:
            part = self._workspace.buffer("panel", rows[:, panel].shape, np.float64, xp)
            xp.matmul(rows[:, : panel.start], self._lower[panel, : panel.start].T, out=part)
            xp.subtract(rows[:, panel], part, out=part)
            xp.matmul(part, inverse, out=rows[:, panel])
        return rows


def whitener_bytes(order: int) -> int:
    return array_bytes(inverted_blocks=(_PANEL, order))
