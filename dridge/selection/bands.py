"""Bands of columns that each have an alpha, and the candidates for the ratios of those alphas."""

from collections.abc import Hashable
from dataclasses import dataclass, replace

import numpy as np

from dridge.core.arrays import Array, Indices, Matrix
from dridge.core.memory import array_bytes
from dridge.core.records import record

#: The least share of the prior variance that a random candidate gives a band.
_LEAST_SHARE = 1e-6
#: So many are drawn where none are asked for and the alphas cannot be optimised.
N_CANDIDATES = 50


@record
class Bands:
    names: tuple[Hashable, ...]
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

    @property
    def n_bands(self) -> int:
        return len(self.bands.names)

    @property
    def table(self) -> Matrix:
        """The `candidates`, or else random ones."""
        if self.candidates is None:
            return random_candidates(N_CANDIDATES, self.n_bands, 0)
        return self.candidates

    def result_bytes(self, p: int, t: int) -> int:
        """Those of the coefficients, before and after they are joined, and of their figures."""
        return array_bytes(coef=(2, t, p), figures=(4, t, self.n_bands))


def random_candidates(count: int, n_bands: int, seed: int) -> Matrix:
    """Equal factors, and then Dirichlet shares of the variance: even and lopsided ones in turn."""
    rng = np.random.default_rng(seed)
    drawn = [rng.dirichlet(np.full(n_bands, (1.0, 0.1)[i % 2])) for i in range(count - 1)]
    shares = np.maximum([np.full(n_bands, 1 / n_bands), *drawn], _LEAST_SHARE)
    return 1 / (n_bands * shares[: count if n_bands > 1 else 1])


def with_candidates(search: BandSearch) -> BandSearch:
    """For a criterion that cannot be optimised freely."""
    return replace(search, candidates=search.table)
