"""Some candidates on trial: factorized together, with each part's targets passed through them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any, TypeVar

import numpy as np

from dridge.core.arrays import Vector, spans
from dridge.scans.fused import naming_targets
from dridge.selection.choice import Choice, Curve, check_rows, choose, given_choices
from dridge.selection.fold_errors import SplitTest, cross_validate
from dridge.selection.grid import common_grid
from dridge.solvers.base import Review
from dridge.solvers.direct import DirectSolver, Part
from dridge.solvers.factorization import Projected, SplitTargets, Training, held_out_sets
from dridge.solvers.problem import Candidate
from dridge.solvers.tiles import TileWork

T = TypeVar("T")


def try_candidates(
    solver: DirectSolver, parts: Sequence[Part], review: Review
) -> Iterator[tuple[list[Choice], list[Projected]]]:
    """For each candidate in turn, the best alphas of each part, and its fit if one is kept."""
    candidates = solver.config.candidates
    for batch in spans(len(candidates), solver.batch_size):
        yield from _CandidateBatch(solver, parts, candidates[batch]).choices(review)


class _CandidateBatch:
    """A candidate is known here by its place among those that are factorized together."""

    def __init__(
        self, solver: DirectSolver, parts: Sequence[Part], candidates: Sequence[Candidate]
    ) -> None:
        self._solver = solver
        self._config = solver.config
        self._parts = parts
        self._count = len(candidates)
        self._of_parts: list[_AllAtOnce | _InTiles] = []
        for part in parts:
            kind = _AllAtOnce if part.tiles is None else _InTiles
            with naming_targets(part.subset):
                self._of_parts.append(kind(part, candidates))

    def choices(self, review: Review) -> Iterator[tuple[list[Choice], list[Projected]]]:
        search = self._config.search
        if self._config.has_bands:
            search = replace(search, is_auto=False)  # all must be judged by one criterion
            grids = list(map(self._grid, range(self._count)))
            curves = self._curves(grids)
            for candidate, grid in enumerate(grids):
                fits = [] if search.reads_rows else self._fits(candidate)
                yield choose(search, [fit.spectrum for fit in fits], grid, curves.pop(0), None), []
            return

        # The path is kept, and the candidates come one at a time.
        fits = self._fits(0)
        spectra = [fit.spectrum for fit in fits]
        for part, fit in zip(self._parts, fits, strict=True):
            part.check_early(fit, review)
        if search.criterion is None:
            yield given_choices([part.config.search for part in self._parts], spectra), fits
        else:
            grid = self._grid(0)
            yield choose(search, spectra, grid, self._curves_at(grid), self._curves_at), fits

    def _fits(self, candidate: int) -> list[Projected]:
        """The candidate's fit to all the rows of each part."""
        fits = []
        for each in self._of_parts:
            with naming_targets(each.part.subset):
                fit = each.fit(candidate)
                if self._config.search.criterion is not None:
                    check_rows(np.min(fit.spectrum.n_samples), fit.spectrum.n_unpenalised)
            fits.append(fit)
        return fits

    def _curves_at(self, alphas: Vector) -> list[Curve]:
        """Each part's curve, where there is only one candidate."""
        return self._curves([alphas])[0]

    def _grid(self, candidate: int) -> Vector:
        """The alphas that were given, or else a grid that spans the spectrum of every part."""
        given = self._config.search.alphas
        if given is not None:
            return given
        fits = list(zip(self._parts, self._fits(candidate), strict=True))
        grid = common_grid([part.automatic_grid(fit) for part, fit in fits])
        least = max(part.least_alpha(fit) for part, fit in fits)
        return grid[grid >= min(least, grid[-1])]

    def _curves(self, grids: list[Vector]) -> list[list[Curve]]:
        """For each candidate, each part's held-out error at the candidate's own grid."""
        search = self._config.search
        if not search.reads_rows:  # the criterion is a formula of the spectrum
            return [[] for _ in grids]
        if search.criterion == "loo" and all(part.tiles is None for part in self._parts):
            by_candidate = list(map(self._fits, range(self._count)))
            by_part = self._solver.leave_one_out(self._parts, _transposed(by_candidate), grids)
            return _transposed(by_part)
        curves = []
        for each in self._of_parts:
            with naming_targets(each.part.subset):
                curves.append(each.curves(grids))
        return _transposed(curves)


def _transposed(table: Sequence[Sequence[T]]) -> list[list[T]]:
    return [list(column) for column in zip(*table, strict=True)]


class _AllAtOnce:
    """The targets are in memory, so each factorization is dropped as soon as they are through."""

    def __init__(self, part: Part, candidates: Sequence[Candidate]) -> None:
        self.part = part
        self.candidates = candidates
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
            return part.held_targets.leave_one_out(list(map(self.fit, range(len(grids)))), grids)
        tests = self._kept_tests or self._test_sets(grids)
        return cross_validate(
            tests, grids, part.targets.width, part.n_splits, by_split=part.config.keeps_fold_errors
        )

    def _test_sets(self, grids: list[Vector]) -> Iterable[SplitTest]:
        """They are kept if alpha is to be refined on them and there is room, for any alphas."""
        part = self.part

        def trainings(split: SplitTargets) -> Iterator[Training]:
            for candidate, grid in zip(self.candidates, grids, strict=True):
                yield part.factorize_split(candidate, split, grid)

        tests = _made_in_advance(held_out_sets(part.held_targets, trainings), part.tests_at_once)
        if part.keeps_tests and part.config.search.refines and not part.config.has_bands:
            self._kept_tests = list(tests)
            return self._kept_tests
        return tests


def _made_in_advance(tests: Iterator[SplitTest], count: int) -> Iterator[SplitTest]:
    """Each is let go as soon as it has been scored."""
    some = list(islice(tests, count))
    while some:
        yield some.pop(0)
        some = some or list(islice(tests, count))


class _InTiles:
    """All the factorizations are held, and each question about the targets reads them once."""

    def __init__(self, part: Part, candidates: Sequence[Candidate]) -> None:
        self.part = part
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
            factorizations, trainings, part.n_splits, part.config.keeps_fold_errors, part.tolerance
        )
        #: Where alphas are given and the fits are kept, one reading gives both them and the curves.
        self._given_grids = None
        search = part.config.search
        if not part.config.has_bands and search.reads_rows and search.alphas is not None:
            self._given_grids = [search.alphas] * len(candidates)

    @cached_property
    def _projected(self) -> tuple[list[Projected], Sequence[Curve]]:
        result = self._tiles.collect(replace(self._work, projects=True, grids=self._given_grids))
        pairs = zip(result.projections, self._first_fits, strict=True)
        return [projections.in_place_of(first) for projections, first in pairs], result.curves

    def fit(self, candidate: int) -> Projected:
        fits, _ = self._projected
        return fits[candidate]

    def curves(self, grids: list[Vector]) -> Sequence[Curve]:
        if self._given_grids is None:
            return self._tiles.collect(replace(self._work, grids=grids)).curves
        _, curves = self._projected  # given alphas are never refined, so these are the `grids`
        return curves
