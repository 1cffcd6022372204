"""Lanczos runs for targets and for probes, which share their passes."""

import numpy as np

from dridge.core.arrays import Mask, Matrix, Vector
from dridge.linalg.lanczos import ShiftedLanczos, SolutionSums
from dridge.solvers.krylov.systems import RightSides, Systems


class SharedRun:
    """The first `n_targets` columns are targets. The probes converge sooner, and may then rest."""

    def __init__(
        self,
        systems: Systems,
        columns: RightSides,
        alphas: Vector,
        n_targets: int,
        tracked: int,
        floor: float,
    ) -> None:
        self._systems = systems
        self._sets = columns.sets
        self._n_targets = n_targets
        self._targets = ShiftedLanczos(columns.rhs[:, :n_targets], alphas, tracked, floor)
        self._probes = ShiftedLanczos(columns.rhs[:, n_targets:], alphas, 0, floor)
        self.steps = 0

    @property
    def active(self) -> Mask:
        return np.hstack([self._targets.active, self._probes.active])

    def advance(self, most: int, *, probes: bool) -> None:
        """Take the steps up to the next look at the criterion, which has its own cost."""
        targets = self._targets
        count = self._n_targets
        for _ in range(min(8 if self.steps < 128 else 16, most - self.steps)):
            if (probes or not targets.active.any()) and self._probes.active.any():
                vectors = np.hstack([targets.vectors, self._probes.vectors])
                products = self._systems.apply(vectors, self._sets)
                del vectors
                targets.step(np.ascontiguousarray(products[:, :count]))
                self._probes.step(np.ascontiguousarray(products[:, count:]))
            elif targets.active.any():
                targets.step(self._systems.apply(targets.vectors, self._sets[:count]))
            self.steps += 1

    def sums(self) -> SolutionSums:
        return SolutionSums(
            *map(np.hstack, zip(self._targets.sums(), self._probes.sums(), strict=True))
        )

    def solutions(self) -> Matrix:
        return self._targets.solutions()
