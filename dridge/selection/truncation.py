"""How many components principal component regression keeps."""

from dataclasses import dataclass

import numpy as np

from dridge.core.arrays import Vector
from dridge.core.by_target import in_tiles
from dridge.core.records import record
from dridge.selection.grid import automatic_grid, common_grid, shared_curve
from dridge.selection.refining import best_points, between_points
from dridge.spectral.components import truncated_gcv
from dridge.spectral.spectrum import Spectrum, uneven_charge


@record
class Components:
    """The leading directions that are kept."""

    number: int
    criterion: str = "gcv"  #: what decided that number

    def of(self, spectrum: Spectrum) -> int:
        """How many that is of a part, which may have fewer."""
        return min(self.number, spectrum.rank)

    def alpha(self, spectrum: Spectrum) -> Vector:
        """The alpha at which ridge is as sensitive to rounding: the largest d² that is left out."""
        return np.append(spectrum.singular_values**2, 0.0)[[self.of(spectrum)]]


@dataclass(frozen=True)
class Truncation:
    """Keeps the first `n_components` directions, or as many as cv="auto" would have them."""

    n_components: int | None
    evenness: float = 1.0  #: as in `Search`

    def choose(self, spectra: list[Spectrum]) -> Components:
        """One number for all the parts that have these spectra."""
        if self.n_components is not None:
            return Components(self.n_components, "given")
        most = max(spectrum.rank for spectrum in spectra)
        count = int(best_points(np.sum([self._total_gcv(each, most) for each in spectra], axis=0)))
        if not any(_fits_most_rows(spectrum, count) for spectrum in spectra):
            return Components(count, "gcv" if self.evenness == 1 else "weighted gcv")

        # Under REML's prior, a component brings more signal than noise where d² exceeds alpha.
        grid = common_grid([automatic_grid(spectrum) for spectrum in spectra])
        reml = shared_curve(*(spectrum.reml(grid) for spectrum in spectra))
        alpha = between_points(grid, reml[:, None]).alpha
        largest = max(spectra, key=lambda spectrum: spectrum.n_samples)
        return Components(int(np.count_nonzero(largest.singular_values**2 > alpha)), "reml")

    def _total_gcv(self, spectrum: Spectrum, most: int) -> Vector:
        """Summed over the targets, with 0 to `most` components."""
        trace = spectrum.n_unpenalised + np.arange(spectrum.rank + 1.0)
        total = sum(truncated_gcv(tile).sum(axis=1) for (tile,) in in_tiles(spectrum))
        total = total * uneven_charge(trace, spectrum.n_samples, self.evenness)
        return np.pad(total, (0, most - spectrum.rank), mode="edge")

    def stops_short(self, spectrum: Spectrum) -> bool:
        """Whether it would leave out a direction too small for this spectrum to show."""
        return self.n_components is not None and self.n_components < spectrum.rank


def _fits_most_rows(spectrum: Spectrum, count: int) -> bool:
    n_removed = 0 if spectrum.removed is None else spectrum.removed.count
    return min(count, spectrum.rank) > (spectrum.n_contrasts - n_removed) / 2
