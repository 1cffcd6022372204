"""Some candidates on trial: factorized together, with each part's targets passed through them."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any, TypeVar

import numpy as np

from dridge.core.arrays import Vector
from dridge.scans.fused import naming_targets
from dridge.selection.choice import Choice, Curve, check_rows, choose
from dridge.selection.fold_errors import SplitTest, cross_validate
from dridge.selection.grid import common_grid
from dridge.solvers.direct import DirectSolver, Part
from dridge.solvers.factorization import Projected, SplitTargets, Training, held_out_sets
from dridge.solvers.problem import Candidate
from dridge.solvers.tiles import TileWork

T = TypeVar("T")


class Trials:
    """A candidate is known here by its place among those of the batch."""

    def __init__(
        self, solver: DirectSolver, parts: Sequence[Part], candidates: Sequence[Candidate]
    ) -> None:
        self._solver = solver
        self._parts = parts
        self._count = len(candidates)
        self._of_parts: list[_OfPart] = []
        for part in parts:
            kind = _AllAtOnce if part.tiles is None else _InTiles
            with naming_targets(part.subset):
                self._of_parts.append(kind(part, candidates))

    def fits(self, candidate: int) -> list[Projected]:
        """The candidate's fit to all the rows of each part."""
        fits = []
        for each in self._of_parts:
            with naming_targets(each.part.subset):
                fit = each.fit(candidate)
                if each.part.config.search.criterion is not None:
                    check_rows(np.min(fit.spectrum.n_samples), fit.spectrum.n_unpenalised)
            fits.append(fit)
        return fits

    def choices(self) -> Iterator[tuple[list[Choice], list[Projected]]]:
        """For each candidate in turn, the best alphas of each part, and its fit if one is kept."""
        config = self._solver.config
        search = config.search
        if config.has_bands:  # all candidates must be judged by one criterion
            search = replace(search, is_auto=False)
        grids = [self._grid(candidate) for candidate in range(self._count)]
        if not search.reads_rows:  # the criterion is a formula of the spectrum
            for candidate, grid in enumerate(grids):
                fits = self.fits(candidate)
                yield choose(search, [fit.spectrum for fit in fits], grid, [], None), fits
        elif config.has_bands:
            curves = self._curves(grids)
            for grid in grids:
                yield choose(search, [], grid, curves.pop(0), None), []
        else:  # the path is kept, and the candidates come one at a time
            (grid,) = grids
            curves_of_parts = self._curves_at(grid)
            fits = self.fits(0)
            spectra = [fit.spectrum for fit in fits]
            yield choose(search, spectra, grid, curves_of_parts, self._curves_at), fits

    def _curves_at(self, alphas: Vector) -> list[Curve]:
        """Each part's, for the one candidate."""
        return self._curves([alphas])[0]

    def _grid(self, candidate: int) -> Vector:
        """The alphas that were given, or else a grid that spans the spectrum of every part."""
        given = self._solver.config.search.alphas
        if given is not None:
            return given
        fits = list(zip(self._parts, self.fits(candidate), strict=True))
        grid = common_grid([part.automatic_grid(fit) for part, fit in fits])
        least = max(part.least_alpha(fit) for part, fit in fits)
        return grid[grid >= min(least, grid[-1])]

    def _curves(self, grids: list[Vector]) -> list[list[Curve]]:
        """For each candidate, each part's held-out error at the candidate's own grid."""
        is_loo = self._solver.config.search.criterion == "loo"
        if is_loo and all(part.tiles is None for part in self._parts):
            by_candidate = [self.fits(candidate) for candidate in range(len(grids))]
            by_part = self._solver.leave_one_out(self._parts, _transposed(by_candidate), grids)
            return _transposed(by_part)
        by_part = []
        for each in self._of_parts:
            with naming_targets(each.part.subset):
                by_part.append(each.curves(grids))
        return _transposed(by_part)


def _transposed(table: list[list[T]]) -> list[list[T]]:
    return [list(column) for column in zip(*table, strict=True)]


class _OfPart(ABC):
    def __init__(self, part: Part, candidates: Sequence[Candidate]) -> None:
        self.part = part
        self.candidates = candidates
        self.by_split = part.config.keeps_fold_errors

    @abstractmethod
    def fit(self, candidate: int) -> Projected: ...

    @abstractmethod
    def curves(self, grids: list[Vector]) -> list[Curve]: ...


class _AllAtOnce(_OfPart):
    """The targets are in memory, so each factorization is dropped as soon as they are through."""

    def __init__(self, part: Part, candidates: Sequence[Candidate]) -> None:
        super().__init__(part, candidates)
        self._fits: dict[int, Projected] = {}
        self._kept_tests: list[SplitTest] = []

    def fit(self, candidate: int) -> Projected:
        part = self.part
        if candidate not in self._fits:
            if part.n_splits:  # each is wanted only for its grid, if there are several
                self._fits.clear()
            self._fits[candidate] = part.fit(self.candidates[candidate])
        return self._fits[candidate]

    def curves(self, grids: list[Vector]) -> list[Curve]:
        part = self.part
        if not part.n_splits:
            fits = [self.fit(candidate) for candidate in range(len(grids))]
            return part.held_targets.leave_one_out(fits, grids)

        tests = self._test_sets(grids)
        return cross_validate(
            tests, grids, part.targets.width, part.n_splits, by_split=self.by_split
        )

    def _test_sets(self, grids: list[Vector]) -> Iterable[SplitTest]:
        """They are kept if alpha is to be refined on them and there is room, for any alphas."""
        part = self.part
        if self._kept_tests:
            return self._kept_tests

        def trainings(split: SplitTargets) -> Iterator[Training]:
            for candidate, grid in zip(self.candidates, grids, strict=True):
                yield part.factorize_split(candidate, split, grid)

        tests = _made_in_advance(held_out_sets(part.held_targets, trainings), part.tests_at_once)
        if part.keeps_tests and part.config.search.refines and not part.config.has_bands:
            self._kept_tests = list(tests)
            return self._kept_tests
        return tests


def _made_in_advance(tests: Iterator[SplitTest], count: int) -> Iterator[SplitTest]:
    while some := list(islice(tests, count)):
        while some:
            yield some.pop(0)


class _InTiles(_OfPart):
    """All the factorizations are held, and each question about the targets reads them once."""

    def __init__(self, part: Part, candidates: Sequence[Candidate]) -> None:
        super().__init__(part, candidates)
        assert part.tiles is not None
        self._tiles = part.tiles
        factorizations = [part.factorize(each) for each in candidates]
        #: The fits of the first targets, which have all that X alone decides.
        self._first_fits: list[Any] = [
            each.project(part.whole_of_some(), part.tolerance) for each in factorizations
        ]
        trainings = {
            split.number: [part.factorize_split(each, split, None) for each in candidates]
            for split in part.first_targets().splits()
        }
        self._work = TileWork(
            factorizations, trainings, part.n_splits, self.by_split, part.tolerance
        )
        #: Where alphas are given and the fits are kept, one reading gives both them and the curves.
        self._given_grids = None
        search = part.config.search
        if not part.config.has_bands and search.reads_rows and search.alphas is not None:
            self._given_grids = [search.alphas] * len(candidates)

    @cached_property
    def _projected(self) -> tuple[list[Projected], list[Curve]]:
        result = self._tiles.collect(replace(self._work, projects=True, grids=self._given_grids))
        pairs = zip(result.projections, self._first_fits, strict=True)
        return [projections.in_place_of(first) for projections, first in pairs], result.curves

    def fit(self, candidate: int) -> Projected:
        fits, _ = self._projected
        return fits[candidate]

    def curves(self, grids: list[Vector]) -> list[Curve]:
        if self._given_grids is None:
            return self._tiles.collect(replace(self._work, grids=grids)).curves
        _, curves = self._projected  # given alphas are never refined, so these are the `grids`
        return curves
