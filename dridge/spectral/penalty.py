"""What is penalised, and how heavily, apart from alpha itself."""

import numpy as np

from dridge.arrays import Matrix, Vector
from dridge.records import record


@record
class Penalty:
    """The penalty is α Σ fⱼ (sⱼ bⱼ)². With a `rotation` Q it is α Σ fⱼ θⱼ², where s∘b = Qθ."""

    fit_intercept: bool
    standardize: bool
    factors: Vector  # f, shape (p,)
    rotation: Matrix | None = None

    def scale(self, variances: Vector, columns: slice = slice(None)) -> Vector:
        """s √f for `columns`, given their variances. It is 0 for those that are not penalised."""
        scale = np.sqrt(self.factors[columns])
        return scale * self._spreads(variances) if self.rotation is None else scale

    def to_columns(self, variances: Vector) -> Matrix | None:
        """T of b = Tθ, if there is a rotation."""
        spreads = np.reshape(self._spreads(variances), (-1, 1))
        return None if self.rotation is None else self.rotation / spreads

    def _spreads(self, variances: Vector) -> Vector | float:
        return np.sqrt(np.where(variances > 0, variances, 1.0)) if self.standardize else 1.0
