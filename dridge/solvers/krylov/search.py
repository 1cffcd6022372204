"""Follows the path down from the largest alpha, until the criterion's minimum is settled."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dridge.core.arrays import EPS, Indices, Mask, Matrix, Vector, spans
from dridge.linalg.lanczos import SolutionSums
from dridge.linalg.probes import Probes, count_for, standard_error
from dridge.selection.grid import shared_curve
from dridge.solvers.krylov import stopping
from dridge.solvers.krylov.estimates import Residuals, TestErrors, Traces
from dridge.solvers.krylov.run import SharedRun
from dridge.solvers.krylov.systems import RightSides, Systems
from dridge.solvers.krylov.uneven import (
    MOST_TOGETHER,
    OneByOne,
    is_uneven,
    likely_spectrum,
    within_reach,
)
from dridge.solvers.problem import FitConfig
from dridge.spectral.spectrum import reml_of, uneven_charge

_MOST_PROBES = 1024
#: The standard error that a criterion may have at any alpha, on the scale of `stopping`.
_ERRORS = {"gcv": 0.0025, "weighted gcv": 0.0025, "reml": 0.01}
#: The search goes on to this many times below the best alpha.
_MARGIN = 1.5
#: A search of at most so many steps is followed by up to twice as many, for the coefficients.
_FEW_STEPS = 100


@dataclass(frozen=True)
class Sizes:
    """What the budget allows."""

    probes: int  #: those that the search starts with
    window: int  #: the alphas whose solutions one run of Lanczos's method forms
    scored: int  #: the alphas that one pass tests
    stored: int  #: the alphas whose coefficients may be kept
    patient: bool  #: whether to wait for those to converge, however long that takes


class SearchGrid(NamedTuple):
    alphas: Vector  #: descending and distinct
    candidates: Mask
    nodes: Indices  #: those over which REML's determinant is integrated


class Curves(NamedTuple):
    """The criterion at every alpha of the grid."""

    errors: Matrix  # (a, t)
    converged: Mask
    relative: Matrix  #: what is minimised, on the scale of `stopping`
    noise: Matrix  #: what each probe alone would add to that
    criterion: str
    by_reml: Mask | None = None  #: the targets for which REML took over, if only some


class PathSearch:
    """The targets of every set and the first probes lead. Further probes follow them."""

    down_to = np.inf  #: it goes at least to this alpha, for the sake of other targets

    def __init__(
        self,
        systems: Systems,
        config: FitConfig,
        grid: SearchGrid,
        n_tested: Vector,
        n_rows: int,
        sizes: Sizes,
    ) -> None:
        self.systems = systems
        self.config = config
        self.grid = grid
        self.sizes = sizes
        alphas = grid.alphas
        k = len(n_tested)
        t = systems.t
        n = systems.n_samples[0]
        diagonal = systems.diagonals[:, 0]
        self.live = np.flatnonzero(diagonal)
        self.spectrum = likely_spectrum(diagonal, n)
        is_tied = systems.sparse_penalty is not None
        self.is_uneven = is_tied or is_uneven(self.spectrum)
        self.is_within_reach = within_reach(self.spectrum, alphas) & (not is_tied)
        self.one_by_one = OneByOne(systems, config.max_iter)
        # The shorter side has the smaller variance. A probe of the columns would need S's root.
        of_rows = is_tied or n_rows < len(self.live)
        self.n_contrasts = n - systems.n_unpenalised
        self.probes = Probes(n_rows if of_rows else max(len(self.live), 1))
        self.traces = Traces(alphas, self.n_contrasts, 1e-13 * self.spectrum[0], of_rows=of_rows)
        self.of_splits = slice(0, k * t)
        self.of_whole = slice(k * t, (k + 1) * t)
        self.batches = [slice(0, min(sizes.probes, self.probes.total))]
        self.leaders = self._columns([*range(1, k + 1), 0], self.batches[0])
        squares = self.leaders.squares
        self.traces.add(squares[self.of_whole.stop :])
        self.residuals = Residuals(alphas, squares[self.of_whole])
        self.tests = TestErrors(
            len(alphas),
            squares[self.of_splits].reshape(k, t),
            n_tested,
            config.tol,
            config.search.scoring,
        )
        self._bulk_of_columns = self._bulk(diagonal[self.live])
        self.stores = grid.candidates.sum() <= sizes.stored and len(alphas) <= sizes.window
        #: By the number of the alpha: the coefficients, and their estimated relative error.
        self.stored: dict[int, tuple[Matrix, float]] = {}

    @property
    def bulk(self) -> float:
        """Under a penalty matrix the columns' sizes foretell too little, but df shows it."""
        if self.systems.sparse_penalty is None:
            return self._bulk_of_columns
        is_mostly_in = self.traces.samples.mean(axis=1) >= len(self.spectrum) / 2
        return float(self.grid.alphas[is_mostly_in].max(initial=self._bulk_of_columns))

    def _bulk(self, sizes: Vector) -> float:
        """An alpha at which most columns have come into play, and all that y clearly follows."""
        gains = self.leaders.rhs[self.live, self.of_whole] ** 2 / sizes[:, None]
        followed = (gains > 40 * self.residuals.squares / self.n_contrasts).any(axis=1)
        least = max(sizes[followed].min(initial=np.inf), self.spectrum[-1])
        return float(min(np.quantile(self.spectrum, 0.25), least))

    def _columns(self, sets: list[int], which: slice) -> RightSides:
        probes = self.probes.vectors(which)
        if self.traces.of_rows:
            return self.systems.right_sides(sets, probes)
        rhs = np.zeros((len(self.systems.origin), probes.shape[1]))
        count = probes.shape[1]
        rhs[self.live] = probes
        own = RightSides(rhs, np.zeros(count, np.intp), np.full(count, float(len(self.live))))
        return self.systems.right_sides(sets).joined(own) if sets else own

    @property
    def has_folds(self) -> bool:
        return self.config.search.criterion == "folds"

    def gcv(self) -> Matrix:
        left = self.n_contrasts - self.traces.samples.mean(axis=1)
        left = np.where(left > 0, left, np.nan)[:, None]
        return self.systems.n_samples[0] * self.residuals.rss / left**2

    def curves(self) -> Curves:
        search = self.config.search
        assert search.criterion is not None
        first = self._curves_of(search.criterion)
        if not (search.is_auto and first.converged.any()):
            return first
        # A smaller alpha has more degrees of freedom, so one that converges later changes nothing.
        best = stopping.best_of(first.relative, first.converged & self.grid.candidates)
        unsound = self.traces.samples.mean(axis=1)[best] > self.n_contrasts / 2
        if not unsound.any():
            return first
        by_reml = self._curves_of("reml")
        if unsound.all():
            return by_reml
        return Curves(
            np.where(unsound, by_reml.errors, first.errors),
            first.converged & by_reml.converged,
            np.where(unsound, by_reml.relative, first.relative),
            first.noise + by_reml.noise,
            search.criterion,
            unsound,
        )

    def _curves_of(self, criterion: str) -> Curves:
        converged = self.residuals.converged & self.traces.converged
        n_contrasts = self.n_contrasts
        samples = self.traces.samples
        with np.errstate(divide="ignore", invalid="ignore"):
            if criterion == "folds":
                errors = self.tests.pooled
                converged = self.tests.converged
                noise = 0 * samples
            elif criterion != "reml":
                df = samples.mean(axis=1)
                n = self.systems.n_samples[0]
                evenness = self.config.search.evenness
                errors = self.gcv() * uneven_charge(n - n_contrasts + df, n, evenness)[:, None]
                noise = 2 * samples * (1 / (n_contrasts - df) + (1 / evenness - 1) / n)[:, None]
            else:
                exact = self._log_determinants(self.traces.converged)
                hints = self._log_determinants(np.isfinite(samples[:, 0]))
                converged = converged & np.isfinite(exact[:, 0])
                noise = np.where(np.isfinite(exact), exact, hints) / n_contrasts
                log_determinant = n_contrasts * noise.mean(axis=1)[:, None]
                dispersion = self.config.search.dispersion
                errors = reml_of(self.residuals.total, log_determinant, n_contrasts, dispersion)
            relative = self._relative(errors, criterion)
            scoring = self.tests.scoring
            if scoring is not None:
                # A score may be flat for a long way before it improves, as squared errors are not.
                errors = self.tests.criterion
                shortfall = errors + (scoring.name != "neg_mean_squared_error")
                shortfall = self._relative(np.maximum(shortfall, EPS), criterion)
                relative = np.hstack([relative, shortfall])
        # A target that is constant has the same criterion at every alpha.
        return Curves(
            errors, converged, np.where(relative == -np.inf, 0, relative), noise, criterion
        )

    def _relative(self, errors: Matrix, criterion: str) -> Matrix:
        own = errors if self.config.search.per_target else shared_curve(errors)[:, None]
        return 2 / self.n_contrasts * own if criterion == "reml" else np.log(own)

    def _log_determinants(self, known: Mask) -> Matrix:
        nodes = self.grid.nodes
        return self.traces.log_determinants(nodes[np.logical_and.accumulate(known[nodes])])

    def is_enclosed(self, margin: float = _MARGIN) -> bool:
        alphas, chosen, _ = self.grid
        curves = self.curves()
        if curves.criterion == "reml" and len(self.live) < self.n_contrasts:
            chosen = chosen & (alphas > 0)  # it is infinite at 0
        relative = curves.relative[chosen]
        converged = curves.converged[chosen]
        return stopping.is_enclosed(alphas[chosen], relative, converged, self.bulk, margin)

    def _is_settled(self) -> bool:
        # The curve may rise and fall again where small columns come into play.
        alphas, chosen, _ = self.grid
        is_seen = bool(self.residuals.is_rough[chosen & (alphas >= self.bulk)].all())
        has_arrived = bool(self._has_led()[chosen & (alphas >= self.down_to)].all())
        return is_seen and has_arrived and self.is_enclosed()

    def risk_of_choice(self) -> float:
        """Above 1, the probes may have led to an alpha that is noticeably worse than the best."""
        curves = self.curves()
        if self.has_folds or not (known := curves.converged & self.grid.candidates).any():
            return 0.0
        # REML is a log-likelihood, in which a difference of 1 matters however many rows there are.
        allowed = min(5e-4, 2 / self.n_contrasts if curves.criterion == "reml" else 1)
        found = curves.relative[known], curves.noise[known]
        return stopping.risk_of_choice(*found, self.probes.total, allowed)

    def _probes_wanted(self) -> int:
        gain = self.risk_of_choice()
        curves = self.curves()
        count = self.batches[-1].stop
        allowed = _ERRORS.get(curves.criterion)
        if allowed:
            errors = standard_error(curves.noise[curves.converged], self.probes.total)
            gain = max(gain, errors.max(initial=0) / allowed)
        if gain <= 1:
            return 0
        # A standard error from few probes is itself uncertain, so they grow by steps.
        wanted = np.clip(count_for(1.1 * gain, count, self.probes.total), 2 * count, 16 * count)
        return int(min(wanted, self.probes.total, _MOST_PROBES)) - count

    def run(self, announce: Callable[[str], None]) -> None:
        may_descend = True
        while True:
            if may_descend and not self._is_settled():
                announce("following the path")
                before = self._has_led().sum()
                self._solve(self.leaders, 0, lambda: ~self._has_led(), self._is_settled)
                may_descend = before < self._has_led().sum() and self._is_settled()
            elif more := self._probes_wanted():
                start = self.batches[-1].stop
                width = self.systems.passes.width
                self.batches += [slice(start + s.start, start + s.stop) for s in spans(more, width)]
            else:
                return
            for number, batch in enumerate(self.batches[1:], 1):
                announce(f"adding probes, {batch.stop} of {self.batches[-1].stop}")
                self._follow(number, batch)

    def run_each(self) -> None:
        """Solve at every alpha by the faster method for one."""
        if self.is_uneven:
            self._one_by_one(self.leaders, 0, lambda: ~self._has_led(), lambda: False)
        self._by_lanczos(self.leaders, 0, lambda: ~self._has_led(), lambda: False)

    def _has_led(self) -> Mask:
        # Where RSS is lost in rounding, no further step would find it.
        whole = (self.residuals.converged & self.traces.done[:, 0]) | self.residuals.cancelled
        return self.tests.converged if self.has_folds else whole

    def _follow(self, number: int, batch: slice) -> None:
        columns = self._columns([], batch)
        if len(self.traces.squares) < batch.stop:
            self.traces.add(columns.squares)
        led = self.residuals.converged & self.traces.done[:, 0]
        self._solve(columns, number, lambda: led & ~self.traces.done[:, batch.start], lambda: False)

    def _solve(
        self,
        columns: RightSides,
        batch: int,
        pending: Callable[[], Mask],
        enough: Callable[[], bool],
    ) -> None:
        """Work on the alphas that are `pending`, from the largest down, until it is `enough`."""
        if not self._by_lanczos(columns, batch, pending, enough) and self.is_uneven:
            self._one_by_one(columns, batch, pending, enough)

    def _by_lanczos(
        self,
        columns: RightSides,
        batch: int,
        pending: Callable[[], Mask],
        enough: Callable[[], bool],
    ) -> bool:
        alphas = self.grid.alphas
        max_iter = self.config.max_iter
        wanted = np.flatnonzero(pending() & self.is_within_reach)
        n_targets = 0 if batch else self.of_whole.stop
        floor = self.traces.floor
        tracked = 0 if batch else (self.of_whole if self.stores else self.of_splits).stop
        for some in spans(len(wanted), self.sizes.window if tracked else len(alphas)):
            which = wanted[some]
            run = SharedRun(self.systems, columns, alphas[which], n_targets, tracked, floor)
            while True:
                run.advance(max_iter, probes=bool(batch) or self._probes_lag(which))
                self._record(batch, which, pending()[which], run.sums(), run.solutions)
                left = pending()[which] & run.active.any(axis=1)
                done = enough()
                if run.steps == max_iter or (
                    (done or not left.any()) and not self._owes(run, which)
                ):
                    break
            if batch == 0 and self.stores:
                self._finish_coefficients(run, which)
            if done or left.any():
                return done
            del run
        return False

    def _owes(self, run: SharedRun, which: Indices) -> bool:
        """Whether df is still to come at an alpha where the folds have converged."""
        owed = self.tests.converged & ~self.traces.done[:, 0] & (self.grid.alphas > 0)
        return bool(run.active[owed[which], self.of_whole.stop :].any())

    def _probes_lag(self, which: Indices) -> bool:
        """Whether the targets may soon converge at an alpha where the probes have not."""
        targets = self.tests.converged if self.has_folds else self.residuals.converged
        done = self.traces.done[which, 0]
        return bool(not done.all() and done.sum() <= targets[which].sum() + 2)

    def _finish_coefficients(self, run: SharedRun, which: Indices) -> None:
        """Coefficients converge later than the criterion. Wait for them where that is cheap."""
        most = self.config.max_iter
        wanted = self._has_led()[which]
        if not self.sizes.patient:
            most = min(most, 3 * run.steps if run.steps <= _FEW_STEPS else 0)
        while True:
            sums = _some(run.sums(), slice(None), self.of_whole)
            accurate = _coef_errors(sums) <= 1e4 * self.config.tol
            waits = wanted & ~accurate & run.active[:, self.of_whole].any(axis=1)
            if run.steps >= most or not waits.any():
                break
            run.advance(most, probes=self._probes_lag(which))
        self._record(0, which, wanted | accurate, run.sums(), run.solutions)
        self._store(which, run.sums(), run.solutions())

    def _one_by_one(
        self,
        columns: RightSides,
        batch: int,
        pending: Callable[[], Mask],
        enough: Callable[[], bool],
    ) -> None:
        wanted = np.flatnonzero(pending())
        count = len(columns.sets)
        tols = np.full(count, 1e-4)  # a probe's sum has an error of the second order
        tols[: 0 if batch else self.of_whole.stop] = self.config.tol
        # α = 0 takes another preconditioner.
        positive = wanted[self.grid.alphas[wanted] > 0]
        step = min(self.systems.passes.width // count, MOST_TOGETHER)
        groups = [positive[some] for some in spans(len(positive), step)]
        if len(positive) < len(wanted):
            groups.append(wanted[-1:])
        for which in groups:
            sums, solutions = self.one_by_one.solve(columns, self.grid.alphas[which], tols)
            self._record(batch, which, np.ones(len(which), bool), sums, lambda: solutions)  # noqa: B023
            if batch == 0 and self.stores:
                self._store(which, sums, solutions)
            if enough() or pending()[which[-1]]:
                return

    def _record(
        self,
        batch: int,
        which: Indices,
        new: Mask,
        sums: SolutionSums,
        solutions: Callable[[], Matrix],
    ) -> None:
        """Take in the alphas `which` of a run, as far as they are `new`."""
        probes = slice(0 if batch else self.of_whole.stop, None)
        open_ = ~self.traces.done[which, self.batches[batch].start]
        self.traces.record(which[open_], self.batches[batch], _some(sums, open_, probes))
        if batch:
            return
        self.residuals.record(which[new], _some(sums, new, self.of_whole))
        if not self.has_folds:
            return
        tests = self.tests
        errors = sums.error[:, self.of_splits]
        new = new & ~tests.converged[which]
        ready = new & tests.is_accurate(which, errors)
        if not ready.any():
            return
        # One alpha in a decade of the others gives a hint of what lies further down.
        scored = np.flatnonzero(ready | (new & (which % 5 == 0)))
        for some in spans(len(scored), self.sizes.scored):
            found = self.systems.test(solutions()[self.of_splits], scored[some], tests.kind)
            tests.record(which[scored[some]], *found)
        tests.converged[which[ready]] = tests.is_accurate(which[ready], errors[ready])

    def _store(self, which: Indices, sums: SolutionSums, solutions: Matrix) -> None:
        errors = _coef_errors(_some(sums, slice(None), self.of_whole))
        for i in np.flatnonzero((self._has_led() & self.grid.candidates)[which]):
            coef = self.systems.coef(0, solutions[self.of_whole, i : i + 1])[0]
            self.stored[int(which[i])] = coef, float(errors[i])


def _some(sums: SolutionSums, alphas: Mask | slice, columns: slice) -> SolutionSums:
    return SolutionSums(*(each[alphas, columns] for each in sums))


def _coef_errors(sums: SolutionSums) -> Vector:
    """The estimated relative error at each alpha, with a margin for the condition number."""
    shares = np.divide(sums.error, sums.fit, out=np.zeros_like(sums.fit), where=sums.fit > 0)
    return 10 * np.sqrt(shares.max(axis=1))
