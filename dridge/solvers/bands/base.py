"""What the banded solvers share: the curves of the candidates, and how the fit is put together."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from dridge.arrays import Indices, Matrix, Vector, spans
from dridge.errors import warn
from dridge.results.banded import BandedSolution
from dridge.results.parted import columns_of
from dridge.selection.band_alphas import Optimum, optimise
from dridge.selection.bands import BandSearch, Chosen, Trial, best_of, with_candidates
from dridge.selection.choice import Curve, check_rows, choose, edge_note
from dridge.selection.fold_errors import TestSet
from dridge.selection.grid import automatic_grid
from dridge.selection.removed_rows import LeaveOneOutError
from dridge.solvers.base import Solver
from dridge.solvers.problem import Request
from dridge.spectral.accuracy import Accuracy, Doubt
from dridge.spectral.bands import BandSystem
from dridge.spectral.penalty import Penalty
from dridge.spectral.spectrum import Spectrum

logger = logging.getLogger("dridge")

#: So many targets are worked on at a time, which keeps their arrays near the cache.
TILE = 512

#: Each candidate's grid and curve.
Curves = Iterable[tuple[Vector, Curve]]


class BandSolver(Solver):
    request: Request

    @property
    def banding(self) -> BandSearch:
        assert self.request.bands is not None
        return self.request.bands

    @property
    def candidates(self) -> Matrix:
        assert self.banding.candidates is not None
        return self.banding.candidates

    def penalty(self, factors: Vector | None = None) -> Penalty:
        """That of the request, times these factors of the bands."""
        bands = self.banding.bands
        own = self.request.penalty(len(bands.band_of))
        return (
            own
            if factors is None
            else replace(own, factors=own.factors * bands.of_columns(factors))
        )

    def result_bytes(self, p: int, t: int, n_splits: int) -> int:
        """Those of the coefficients and of the curves. Under splits, all candidates' are summed."""
        search, has_rows = self.request.search, n_splits or self.request.search.criterion == "loo"
        curves = 8 * search.grid_length * t * self.banding.count * bool(has_rows)
        return 8 * t * (p + 4 * len(self.banding.bands.names)) + search.curve_bytes(t) + curves

    def grid(self, spectrum: Callable[[], Spectrum]) -> Vector:
        given = self.request.search.alphas
        return automatic_grid(spectrum()) if given is None else given

    def by_formula(self, spectra: Iterable[Spectrum], t: int) -> Chosen:
        """The best candidate by GCV or REML, from the spectrum of each."""
        search = self.request.search
        return best_of(search, t, (Trial.of_formula(choose(search, each)) for each in spectra))

    def by_curves(self, curves: Curves, t: int) -> Chosen:
        search = self.request.search
        return best_of(search, t, (Trial.of_curve(search, *each) for each in curves))

    def turns_to_candidates(self, found: list[Optimum]) -> bool:
        """Under cv="auto", candidates take over from an optimiser that has failed.

        It may fail where rows repeat, since a summary does not show removed directions.
        """
        if not self.request.search.is_auto or not any(each.failure for each in found):
            return False
        self.runner.journal.explain("REML's optimiser did not converge, so candidates are tried.")
        self.request = replace(self.request, bands=with_candidates(self.banding))
        return True

    def optimised(self, system: BandSystem) -> list[Optimum]:
        """One optimum for all the targets, or one for each."""
        check_rows(system.n_samples, system.n_samples - system.room)
        request, search = self.request, self.request.search
        systems: Iterable[BandSystem] = [system]
        if search.per_target:
            systems = map(system.of_target, range(len(system.y_squares)))
        criterion = str(search.criterion)
        return [optimise(each, criterion, request.tol, request.max_iter) for each in systems]


class SplitSums:
    """Each candidate's squared errors, summed over the test sets as they come."""

    def __init__(self, grids: list[Vector], t: int) -> None:
        self.grids, self.counts = grids, np.zeros(t)
        self.curves = [Curve(np.zeros((len(grid), t)), np.zeros(len(grid))) for grid in grids]

    def add(self, number: int, targets: slice, test: TestSet) -> None:
        (errors, rounding, _), grid = self.curves[number], self.grids[number]
        errors[:, targets] += test.squared_errors(grid)
        np.maximum(rounding, test.rounding(grid), out=rounding)
        self.counts[targets] += test.n_samples * (number == 0)

    def result(self) -> Curves:
        if not self.counts.any():
            raise ValueError("No split of cv has a test row with a positive weight.")
        for grid, (errors, rounding, _) in zip(self.grids, self.curves, strict=True):
            yield grid, Curve(errors / self.counts, rounding)


class Outcome:
    """What was chosen for each target, and the figures of its fit as they are found."""

    def __init__(self, solver: BandSolver, found: Chosen | list[Optimum], t: int) -> None:
        self.solver, n_bands = solver, len(solver.banding.bands.names)
        self.found, self.doubt, self.n_free = found, Doubt(0.0), 0
        if isinstance(found, Chosen):
            taken, self.part_of = np.unique(found.candidate, return_inverse=True)
            self.factors, self.alpha = solver.candidates[taken], found.alpha
            self.is_off = np.zeros(self.factors.shape, bool)
            self.errors = found.errors
            self.doubt = Doubt(found.rounding)
        else:
            self.part_of = np.arange(t) % len(found)
            self.factors = np.array([each.alphas for each in found])
            self.alpha = np.ones(t)
            self.is_off = np.array([each.is_off for each in found])
            self.errors = np.array([each.error for each in found])[self.part_of]
        self.band_df, (self.rss, self.noise) = np.zeros((t, n_bands)), np.zeros((2, t))

    def parts(self) -> Iterator[tuple[Vector, list[Indices]]]:
        """The factors that any target took, each with the tiles of its targets.

        A band that is off gets a factor so large that nothing of it is left.
        """
        all_factors = np.where(self.is_off, 1e10 * self.factors, self.factors)
        for factors, own in zip(all_factors, columns_of(self.part_of), strict=True):
            yield factors, [own[s] for s in spans(len(own), TILE)]

    def note(self, own: Indices, spectrum: Spectrum, accuracy: Accuracy, shares: Matrix) -> None:
        """`shares` says how much of each of the spectrum's directions lies in each band."""
        alpha, search = self.alpha[own], self.solver.request.search
        if search.is_auto and search.criterion == "loo" and spectrum.fits_most_rows(alpha).any():
            raise LeaveOneOutError("Its choice uses over half of the rows' degrees of freedom.")
        self.band_df[own] = spectrum.filter_factors(alpha) @ shares.T
        lost = spectrum.shrinkage(alpha).T * spectrum.projections
        self.rss[own] = spectrum.residual + np.einsum("ij,ij->j", lost, lost)
        self.noise[own] = spectrum.noise_variance(alpha)
        self.n_free = spectrum.n_free - self.solver.request.fit_intercept
        self.doubt = max(self.doubt, Doubt(accuracy.worst(spectrum, alpha.min(keepdims=True))[0]))

    def solution(self, coef: Matrix, means: tuple[Vector, Vector], **fields: Any) -> BandedSolution:
        """`means` are those of X and of y."""
        solver, found, search = self.solver, self.found, self.solver.request.search
        bands, notice, n_iter = solver.banding.bands, "", 1
        is_off = self.is_off[self.part_of]
        coef[bands.of_columns(is_off, False)] = 0
        if not isinstance(found, Chosen):
            n_iter = max(each.n_iter for each in found)
            if failure := next((each.failure for each in found if each.failure), ""):
                name = str(search.criterion).upper()
                notice = f"The search by {name} has not converged: {failure}."
                warn(notice, UserWarning)
        elif found.on_edge and search.alphas is not None:
            logger.warning(notice := edge_note(search.alphas, self.alpha, search.per_target))
        return BandedSolution(
            alpha=self.alpha,
            coef=coef,
            intercept=(means[1] - coef @ means[0]) * solver.request.fit_intercept,
            x_mean=means[0],
            penalty=solver.penalty(),
            bands=bands,
            factors=self.factors,
            part_of=self.part_of,
            is_off=is_off,
            band_df=self.band_df * ~is_off,
            n_free=self.n_free,
            rss=self.rss,
            noise_variance=self.noise,
            criterion=str(search.criterion),
            errors=self.errors,
            per_target=search.per_target,
            notice=notice,
            n_iter=n_iter,
            **fields,
        )
