"""Bands of columns that each have an alpha, and the choice among candidates for their ratios."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dridge.arrays import Array, Indices, Matrix, Vector
from dridge.records import record
from dridge.selection.choice import Curve, Search, count_on_edges
from dridge.selection.grid import shared_curve

#: The least share of the prior variance that a random candidate gives a band.
_LEAST_SHARE = 1e-6


@record
class Bands:
    names: tuple[Any, ...]
    band_of: Indices  #: for each column of the matrix; −1 if it is not penalised

    def of_columns(self, values: Array, others: float = 1.0) -> Array:
        """Values with a last axis of bands, spread over the columns."""
        return np.where(self.band_of < 0, others, values[..., self.band_of])

    def sums(self, values: Matrix) -> Matrix:
        """Values with a first axis of columns, summed over each band."""
        return np.array([values[self.band_of == g].sum(axis=0) for g in range(len(self.names))])


@dataclass(frozen=True)
class BandSearch:
    bands: Bands
    #: Penalty factors, shape (candidates, bands). Without any, the alphas are optimised.
    candidates: Matrix | None

    @property
    def count(self) -> int:
        return 1 if self.candidates is None else len(self.candidates)


def random_candidates(count: int, n_bands: int, seed: int) -> Matrix:
    """Equal factors, and then Dirichlet shares of the variance: even and lopsided ones in turn."""
    rng = np.random.default_rng(seed)
    drawn = [rng.dirichlet(np.full(n_bands, (1.0, 0.1)[i % 2])) for i in range(count - 1)]
    shares = np.maximum([np.full(n_bands, 1 / n_bands), *drawn], _LEAST_SHARE)
    return 1 / (n_bands * shares[: count if n_bands > 1 else 1])


class Chosen(NamedTuple):
    """For each target."""

    candidate: Indices
    alpha: Vector
    errors: Vector  #: the criterion: its own, or with a shared alpha the mean over all targets
    rounding: float  #: the criterion's, at the chosen points
    on_edge: bool


def best_of(search: Search, t: int, curves: Any) -> Chosen:
    """`curves` yields each candidate's grid and `Curve`. The first of equals is taken."""
    width = t if search.per_target else 1
    candidate, (alpha, rounding, errors) = np.zeros(width, np.intp), np.zeros((3, width))
    curve: Curve
    for number, (grid, curve) in enumerate(curves):
        own = np.asarray(curve.errors) if search.per_target else shared_curve(curve.errors)[:, None]
        at = np.argmin(np.where(np.isnan(own), np.inf, own), axis=0)
        least = own[at, np.arange(width)]
        wins = (least < errors) | np.isnan(errors) | (number == 0)
        candidate[wins], errors[wins] = number, least[wins]
        alpha[wins], rounding[wins] = grid[at[wins]], curve.rounding[at[wins]]
    on_edge = search.alphas is not None and any(count_on_edges(search.alphas, alpha))
    found = (np.resize(each, t) for each in (candidate, alpha, errors))
    return Chosen(*found, float(rounding.max()), on_edge)  # type: ignore[call-arg, arg-type]
