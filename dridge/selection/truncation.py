"""How many components principal component regression keeps."""

from dataclasses import dataclass

import numpy as np

from dridge.arrays import Matrix, Vector
from dridge.selection.grid import automatic_grid, shared_curve
from dridge.selection.refining import best_points, between_points
from dridge.spectral.components import truncated_gcv
from dridge.spectral.spectrum import Spectrum, uneven_charge


@dataclass(frozen=True)
class Truncation:
    """Keeps the first `n_components` directions, or as many as cv="auto" would have them."""

    n_components: int | None
    evenness: float = 1.0  #: as in `Search`

    def count(self, spectrum: Spectrum) -> int:
        return self.choose(spectrum)[0]

    def choose(self, spectrum: Spectrum) -> tuple[int, str]:
        """The number of components, and the criterion that decided it."""
        if self.n_components is not None:
            return min(self.n_components, spectrum.rank), "given"
        trace = spectrum.n_free + np.arange(spectrum.rank + 1.0)
        charge = uneven_charge(trace, spectrum.n_samples, self.evenness)
        count = int(best_points(truncated_gcv(spectrum).mean(axis=1) * charge))
        n_removed = 0 if spectrum.removed is None else spectrum.removed.count
        if count <= (spectrum.n_samples - spectrum.n_free - n_removed) / 2:
            return count, "gcv" if self.evenness == 1 else "weighted gcv"

        # Under REML's prior, a component brings more signal than noise where d² exceeds alpha.
        grid = automatic_grid(spectrum)
        alpha = between_points(grid, shared_curve(spectrum.reml(grid))[:, None]).alpha
        return int(np.count_nonzero(spectrum.singular_values**2 > alpha)), "reml"

    def stops_short(self, spectrum: Spectrum) -> bool:
        """Whether it would leave out a direction too small for this spectrum to show."""
        return self.n_components is not None and self.n_components < spectrum.rank

    def alpha(self, spectrum: Spectrum) -> Vector:
        """The alpha at which ridge is as sensitive to rounding: the largest d² that is left out."""
        return np.append(spectrum.singular_values**2, 0.0)[[self.count(spectrum)]]

    def canonical_coef(self, spectrum: Spectrum) -> Matrix:
        """The coefficients along V. Shape (r, t)."""
        coef = spectrum.canonical_coef(0.0)
        coef[self.count(spectrum) :] = 0
        return coef
