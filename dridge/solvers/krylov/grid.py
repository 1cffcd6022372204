"""The alphas that a search along the path follows."""

from typing import NamedTuple

import numpy as np

from dridge.core.arrays import Indices, Mask, Vector
from dridge.selection.grid import even_grid
from dridge.solvers.krylov.systems import Systems

#: At the top of the grid, alpha times a penalty matrix's shift is this share of a column's squares.
_RESOLVED = 1e-2


class SearchGrid(NamedTuple):
    alphas: Vector  #: descending and distinct
    candidates: Mask
    listed: Indices  #: the candidates, in the order that the model lists them
    nodes: Indices  #: the alphas over which REML's determinant is integrated

    @classmethod
    def of(cls, candidates: Vector, nodes: Vector) -> "SearchGrid":
        alphas = np.union1d(candidates, nodes)[::-1]
        listed = np.searchsorted(-alphas, -candidates)
        return cls(
            alphas, np.isin(alphas, candidates), listed, np.flatnonzero(np.isin(alphas, nodes))
        )


def search_grid(systems: Systems, *, for_reml: bool) -> SearchGrid:
    """The automatic grid runs from far above the largest d² to far below the least column."""
    sizes = systems.diagonals[:, 0]
    # With no intercept, large means add one eigenvalue, and the others are as small as ever.
    varying = np.minimum(sizes, systems.grams.whole.x.squares * systems.inverse_scales[:, 0] ** 2)
    sizes = sizes[sizes > 0] if sizes.any() else np.ones(1)
    lowest = np.log10(varying[varying > 0].min(initial=sizes.max())) - 8
    highest = np.log10(max(100 * sizes.sum(), 1e4 * sizes.max()))
    if systems.tied is not None:
        # Further up, the rounding of the penalty would outweigh the data along its null space.
        resolved = np.log10(_RESOLVED * np.median(sizes) / systems.tied.shift)
        highest = min(highest - np.log10(systems.tied.least), resolved)
    given = systems.config.search.alphas
    nodes = np.zeros(0)
    if given is None:
        given = nodes = even_grid(lowest, highest)
    elif for_reml and given.any():
        logs = np.log10(given[given > 0])
        nodes = even_grid(max(logs.min(), lowest - 8), max(logs.max(), highest))
    return SearchGrid.of(given, nodes)
