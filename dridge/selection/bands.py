"""Bands of columns that each have an alpha, and the choice among candidates for their ratios."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from dridge.arrays import Array, Indices, Matrix, Vector
from dridge.records import record
from dridge.selection.choice import Choice, Curve, is_on_edge, minima
from dridge.selection.grid import shared_curve
from dridge.selection.search import Search

#: The least share of the prior variance that a random candidate gives a band.
_LEAST_SHARE = 1e-6
#: So many are drawn where none are asked for and the alphas cannot be optimised.
N_CANDIDATES = 50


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


def with_candidates(search: BandSearch) -> BandSearch:
    """For a criterion that cannot be optimised freely."""
    if search.candidates is not None:
        return search
    return replace(search, candidates=random_candidates(N_CANDIDATES, len(search.bands.names), 0))


class Trial(NamedTuple):
    """One candidate at its best: for each target, or as one value if they share their alphas."""

    alpha: Vector
    errors: Vector
    rounding: Vector  #: the criterion's

    @classmethod
    def of_curve(cls, search: Search, grid: Vector, curve: Curve) -> "Trial":
        own = np.asarray(curve.errors) if search.per_target else shared_curve(curve.errors)[:, None]
        alpha, errors = minima(search, grid, own)
        order = np.argsort(grid)
        return cls(alpha, errors, np.interp(alpha, grid[order], curve.rounding[order]))

    @classmethod
    def of_formula(cls, choice: Choice) -> "Trial":
        assert choice.selection is not None
        errors = choice.selection.least_errors
        return cls(choice.alpha[: len(errors)], errors, np.zeros(len(errors)))


class Chosen(NamedTuple):
    """For each target."""

    candidate: Indices
    alpha: Vector
    errors: Vector  #: the criterion: its own, or with a shared alpha the mean over all targets
    rounding: float  #: the criterion's, at the chosen points
    on_edge: bool


def best_of(search: Search, t: int, trials: Iterable[Trial]) -> Chosen:
    """The best of the candidates' `trials`. The first of equals is taken."""
    candidate = np.zeros(t, np.intp)
    best = Trial(*np.full((3, t), np.nan))
    for number, trial in enumerate(trials):
        wins = (trial.errors < best.errors) | np.isnan(best.errors)
        candidate[wins] = number
        best = Trial(*(np.where(wins, new, old) for new, old in zip(trial, best, strict=True)))
    rounding = float(best.rounding.max())
    return Chosen(candidate, best.alpha, best.errors, rounding, is_on_edge(search, best.alpha))
