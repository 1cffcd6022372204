"""What a decomposition holds of its targets, in a form that joins along them."""

from dataclasses import replace
from typing import TypeVar

import numpy as np

from dridge.core.arrays import Indices, Matrix, Vector
from dridge.core.by_target import axes, first_rows
from dridge.core.records import record
from dridge.solvers.factorization import Projected
from dridge.spectral.decomposition import Decomposition
from dridge.spectral.dual import DualDecomposition
from dridge.spectral.spectrum import Removed
from dridge.spectral.stacked import DecompositionStack
from dridge.summaries.mean import Mean

Fit = TypeVar("Fit", Decomposition, DualDecomposition)


@record
class Projections:
    """The fields are those of `Spectrum`, `Basis` and `Accuracy`, each with a target axis."""

    coordinates: Matrix  #: z and then, in the dual, those along the null directions
    residual: Vector
    n_removed: Indices
    unpenalised_projections: Matrix
    y_mean: Mean
    y_norms: Vector
    leftover: Vector
    null_reach: Vector
    floor: Vector

    by_target = axes(
        "coordinates",
        "residual",
        "n_removed",
        "unpenalised_projections",
        "y_mean",
        "y_norms",
        "leftover",
        "null_reach",
        "floor",
    )

    @classmethod
    def of(cls, fit: Projected) -> "Projections":
        assert not isinstance(fit, DecompositionStack)  # which has no tiles
        spectrum = fit.spectrum
        t = len(spectrum.residual)
        n_removed = np.zeros(t, np.intp)
        if spectrum.removed is not None:
            n_removed[spectrum.removed.targets] = spectrum.removed.count
        own = fit.basis if isinstance(fit, Decomposition) else fit
        return cls(
            spectrum.projections if isinstance(fit, Decomposition) else fit.coordinates,
            spectrum.residual,
            n_removed,
            own.unpenalised_projections,
            own.y_mean,
            fit.accuracy.y_norms,
            fit.accuracy.leftover,
            np.full(t, fit.accuracy.null_reach),
            np.full(t, fit.accuracy.floor),
        )

    def in_place_of(self, like: Fit) -> Fit:
        """`like`, the fit of any targets to the same X, with these targets for its own."""
        most = int(self.n_removed.max())
        spectrum = replace(
            like.spectrum,
            projections=first_rows(self.coordinates, like.spectrum.rank),
            residual=self.residual,
            removed=Removed(most, self.n_removed == most) if most else None,
        )
        accuracy = replace(
            like.accuracy,
            y_norms=self.y_norms,
            leftover=self.leftover,
            null_reach=float(self.null_reach.max()),
            floor=float(self.floor.max()),
        )
        if isinstance(like, Decomposition):
            basis = replace(
                like.basis, unpenalised_projections=self.unpenalised_projections, y_mean=self.y_mean
            )
            return Decomposition(spectrum, basis, accuracy)
        return DualDecomposition(
            like.factor,
            spectrum,
            accuracy,
            self.coordinates,
            self.unpenalised_projections,
            self.y_mean,
        )
