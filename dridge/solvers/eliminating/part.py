"""A sparse summary as the loops of a fit see it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dridge.core.arrays import Vector
from dridge.elimination.criteria import AlphaByAlpha, EliminatedBands, HeldOutCounts
from dridge.elimination.system import Elimination
from dridge.engine.heap import release_freed_memory
from dridge.selection.fold_errors import TestSet
from dridge.selection.scored import scored_summary
from dridge.solvers.base import Review
from dridge.solvers.direct import Part
from dridge.solvers.primal.splits import SplitStatistics
from dridge.solvers.problem import Candidate
from dridge.summaries.disclosure import recentred
from dridge.summaries.statistics import Statistics


class _Fit(NamedTuple):
    spectrum: AlphaByAlpha


@dataclass(eq=False)
class EliminatedPart(Part):
    spare_bytes: int  #: what its eliminations may take for speed

    @cached_property
    def elimination(self) -> Elimination:
        elimination = self.eliminated(recentred(self.held_targets.whole))
        release_freed_memory()
        return elimination

    def eliminated(self, statistics: Statistics) -> Elimination:
        return Elimination(statistics, self.config.penalty(statistics.n_features), self.spare_bytes)

    def unit(self, elimination: Elimination, candidate: Candidate) -> Vector:
        """The ridge at an alpha of 1."""
        bands = self.config.bands
        if bands is None:
            return elimination.unit
        return elimination.unit * np.append(bands.bands.of_columns(candidate.band_factors), 1)

    def factorize(self, candidate: Candidate) -> Any:
        raise NotImplementedError  # each alpha has its own

    def fit(self, candidate: Candidate) -> Any:
        curves = AlphaByAlpha.of(self.elimination, self.unit(self.elimination, candidate))
        if not self.config.search.reads_rows:
            curves.system.prepare_search()
        return _Fit(curves)

    def automatic_grid(self, fit: _Fit) -> Vector:
        return fit.spectrum.automatic_grid(self.config.search.dispersion)

    def check_early(self, fit: Any, review: Review) -> None:
        """No error is known before an alpha is tried."""

    def factorize_split(self, candidate: Candidate, split: Any, grid: Vector | None) -> Any:
        return _EliminatedSplit(self, candidate)

    def band_system(self) -> EliminatedBands:
        assert self.config.bands is not None
        system = EliminatedBands(
            self.elimination, self.config.bands.bands.band_of, self.elimination.unit
        )
        system.prepare_search()
        return system


class _EliminatedSplit(NamedTuple):
    part: EliminatedPart
    candidate: Candidate

    def hold_out(self, split: SplitStatistics) -> TestSet:
        train = self.part.eliminated(split.train)
        unit = self.part.unit(train, self.candidate)
        AlphaByAlpha.of(train, unit).system.prepare_search()
        held_out = HeldOutCounts(train, unit, split.test)
        return scored_summary(self.part.config.search.scoring, held_out, split.test)
