"""What a decomposition holds of its targets, in a form that joins along them."""

from dataclasses import replace
from typing import Any

import numpy as np

from dridge.arrays import Indices, Matrix, Vector
from dridge.by_target import axes
from dridge.records import record
from dridge.spectral.accuracy import Accuracy
from dridge.spectral.basis import Basis
from dridge.spectral.decomposition import Decomposition
from dridge.spectral.dual import DualDecomposition
from dridge.spectral.spectrum import Removed, Spectrum
from dridge.summaries.mean import Mean


@record
class Projections:
    """The fields are those of `Spectrum`, `Basis` and `Accuracy`, each with a target axis."""

    z: Matrix
    residual: Vector
    n_removed: Indices
    free_projections: Matrix
    y_mean: Mean
    y_norms: Vector
    leftover: Vector
    null_reach: Vector
    floor: Vector
    #: Anything else that the solver keeps of each target.
    others: tuple[Any, ...]

    by_target = axes(
        *("z", "residual", "n_removed", "free_projections", "y_mean"),
        *("y_norms", "leftover", "null_reach", "floor", "others"),
    )

    @classmethod
    def of(cls, fit: Decomposition | DualDecomposition, *others: Any) -> "Projections":
        spectrum, accuracy, t = fit.spectrum, fit.accuracy, len(fit.spectrum.residual)
        own, removed = fit.basis if isinstance(fit, Decomposition) else fit, spectrum.removed
        return cls(
            spectrum.projections,
            spectrum.residual,
            np.zeros(t, np.intp) if removed is None else removed.count * removed.targets,
            own.free_projections,
            own.y_mean,
            accuracy.y_norms,
            accuracy.leftover,
            np.full(t, accuracy.null_reach),
            np.full(t, accuracy.floor),
            others,
        )

    def spectrum(self, like: Spectrum) -> Spectrum:
        """`like` is that of any targets on the same X, as it is below."""
        most = int(self.n_removed.max())
        removed = Removed(most, self.n_removed == most) if most else None
        return replace(like, projections=self.z, residual=self.residual, removed=removed)

    def accuracy(self, like: Accuracy) -> Accuracy:
        worst = {name: float(getattr(self, name).max()) for name in ("null_reach", "floor")}
        return replace(like, y_norms=self.y_norms, leftover=self.leftover, **worst)  # type: ignore[arg-type]

    def basis(self, like: Basis) -> Basis:
        return replace(like, free_projections=self.free_projections, y_mean=self.y_mean)
