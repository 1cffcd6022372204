"""Follows the path down from the largest alpha, until the criterion's minimum is settled."""

import numpy as np

from dridge.core.arrays import Indices, Mask, Matrix, Vector, shifted, spans
from dridge.linalg.columnwise import quotient
from dridge.linalg.probes import Probes, count_for, standard_error
from dridge.solvers.krylov.criterion import Criterion
from dridge.solvers.krylov.estimates import Residuals, TestErrors, Traces
from dridge.solvers.krylov.grams import NO_PROBES
from dridge.solvers.krylov.grid import SearchGrid
from dridge.solvers.krylov.runs import (
    MOST_TOGETHER,
    Batch,
    LanczosRun,
    OneByOne,
    SolvedAlphas,
    likely_spectrum,
    within_reach,
)
from dridge.solvers.krylov.systems import Systems

_MOST_PROBES = 1024
#: The relative standard error that GCV may have at any alpha, and that REML may.
_GCV_ERROR = 0.0025
_REML_ERROR = 0.01
#: The search goes on to this many times below the best alpha.
_MARGIN = 1.5
#: A search of at most so many steps is followed by up to twice as many, for the coefficients.
_FEW_STEPS = 100
#: Columns whose squared norms are within this factor have nothing to gain from being scaled.
_EVEN = 10


class PathSearch:
    """The targets of every set and the first probes lead. Further batches of probes follow them."""

    down_to = np.inf  #: it goes at least to this alpha, for the sake of other targets

    def __init__(self, systems: Systems, grid: SearchGrid, *, may_store: bool) -> None:
        self.systems = systems
        self.config = config = systems.config
        self.plan = plan = systems.plan
        self.grid = grid
        self.alphas = alphas = grid.alphas
        grams = systems.grams
        n = grams.whole.n_samples
        n_contrasts = n - systems.n_unpenalised
        diagonal = systems.diagonals[:, 0]
        self.live = np.flatnonzero(diagonal)
        self.spectrum = spectrum = likely_spectrum(diagonal, n)
        is_tied = systems.tied is not None
        self.is_uneven = is_tied or spectrum[0] > _EVEN * spectrum[-1]
        self.suits_lanczos = np.full(len(alphas), not is_tied)
        if self.is_uneven:
            self.suits_lanczos &= within_reach(spectrum, alphas)
        self.one_by_one = OneByOne(systems)

        # The shorter side has the smaller variance. A probe of the columns would need S's root.
        X = grams.problem.data.X
        n_rows = X.shape[0] if X.counted else X.shape[1]
        of_rows = is_tied or n_rows < len(self.live)
        probes = Probes(n_rows if of_rows else len(self.live))
        self.traces = Traces(alphas, n_contrasts, probes, of_rows, floor=1e-13 * spectrum[0])

        k = grams.problem.n_splits
        t = systems.t
        self.of_splits = slice(0, k * t)
        self.of_whole = slice(k * t, (k + 1) * t)
        self.leaders = self._batch([*range(1, k + 1), 0], slice(min(plan.probes, probes.total)))
        self.followers: list[slice] = []
        squares = self.leaders.squares
        self.residuals = Residuals(alphas, squares[self.of_whole])
        of_splits = squares[self.of_splits].reshape(k, t)
        self.tests = TestErrors(len(alphas), of_splits, grams.moments.n_tested, config)
        self.criterion = Criterion(
            config.search, grid, n, n_contrasts, self.residuals, self.traces, self.tests
        )
        self.has_folds = k > 0

        # An alpha at which most columns have come into play, and all that y clearly follows.
        sizes = diagonal[self.live]
        gains = self.leaders.rhs[self.live, self.of_whole] ** 2 / sizes[:, None]
        is_followed = (gains > 40 * self.residuals.squares / n_contrasts).any(axis=1)
        least = max(sizes[is_followed].min(initial=np.inf), spectrum[-1])
        self._bulk_of_columns = min(np.quantile(spectrum, 0.25), least)

        has_room = grid.candidates.sum() <= plan.stored and len(alphas) <= plan.window
        self.stores = may_store and has_room
        #: By the number of the alpha: the coefficients, and their estimated relative error.
        self.stored: dict[int, tuple[Matrix, float]] = {}

    def _batch(self, y_sets: list[int], which: slice) -> Batch:
        """The targets of these sets, and then these probes."""
        systems = self.systems
        traces = self.traces
        probes = traces.probes.vectors(which)
        count = probes.shape[1]
        if traces.of_rows:
            rhs, squares = systems.right_sides(y_sets, probes)
        else:
            rhs = np.zeros((systems.p, count))
            rhs[self.live] = probes
            squares = np.full(count, float(traces.n_contrasts))
            if y_sets:
                of_targets, y_squares = systems.right_sides(y_sets, NO_PROBES)
                rhs = np.hstack([of_targets, rhs])
                squares = np.append(y_squares, squares)
        if traces.count < which.stop:
            traces.add(squares[-count:])
        return Batch(rhs, systems.sets_of(y_sets, count), squares, len(squares) - count, which)

    @property
    def _bulk(self) -> float:
        """Under a penalty matrix the columns' sizes foretell too little, but df shows it."""
        if self.systems.tied is None:
            return self._bulk_of_columns
        is_mostly_in = self.traces.mean >= len(self.spectrum) / 2
        return self.alphas[is_mostly_in].max(initial=self._bulk_of_columns)

    def is_enclosed(self, margin: float) -> bool:
        return self.criterion.is_enclosed(len(self.live), self._bulk, margin)

    def _is_settled(self) -> bool:
        chosen = self.grid.candidates
        # The curve may rise and fall again where small columns come into play.
        is_seen = self.residuals.is_rough[chosen & (self.alphas >= self._bulk)].all()
        has_arrived = self._has_led()[chosen & (self.alphas >= self.down_to)].all()
        return bool(is_seen and has_arrived) and self.is_enclosed(_MARGIN)

    def _has_led(self) -> Mask:
        if self.has_folds:
            return self.tests.converged
        # Where RSS is lost in rounding, no further step would find it.
        return (self.residuals.converged & self.traces.has_begun) | self.residuals.cancelled

    def _pending(self, batch: Batch) -> Mask:
        """The alphas at which this batch has yet to converge."""
        if batch is self.leaders:
            return ~self._has_led()
        is_done = self.traces.done[:, batch.probes.stop - 1]
        return self.residuals.converged & self.traces.has_begun & ~is_done

    def _is_enough(self, batch: Batch) -> bool:
        return batch is self.leaders and self._is_settled()

    def run(self) -> None:
        announce = self.systems.grams.reader.announce
        may_descend = True
        while True:
            if may_descend and not self._is_settled():
                announce("following the path")
                before = self._has_led().sum()
                self._solve(self.leaders)
                may_descend = before < self._has_led().sum() and self._is_settled()
            else:
                more = list(spans(self._probes_wanted() - self.traces.count, self.plan.width))
                if not more:
                    return
                self.followers += [shifted(each, self.traces.count) for each in more]
            for probes in self.followers:
                announce(f"adding probes, {probes.stop} of {self.followers[-1].stop}")
                self._solve(self._batch([], probes))

    def run_at_one_alpha(self) -> None:
        """A preconditioner is then the faster way, if there is any use for one."""
        if self.is_uneven:
            self._one_by_one(self.leaders)
        self._by_lanczos(self.leaders)

    def _probes_wanted(self) -> int:
        if self.has_folds:
            return 0
        total = self.traces.probes.total
        count = self.traces.count
        curves = self.criterion.curves()
        error = standard_error(curves.noise[curves.converged], total).max(initial=0)
        allowed = _REML_ERROR if curves.by_reml.all() else _GCV_ERROR
        gain = max(self.criterion.risk_of_choice(), error / allowed)
        if gain <= 1:
            return 0
        # A standard error from few probes is itself uncertain, so they grow by steps.
        wanted = max(count_for(1.1 * gain, count, total), 2 * count)
        return min(wanted, 16 * count, total, _MOST_PROBES)

    def _solve(self, batch: Batch) -> None:
        """Work on the alphas that are `_pending`, from the largest down, until it `_is_enough`."""
        if not self._by_lanczos(batch) and self.is_uneven:
            self._one_by_one(batch)

    def _by_lanczos(self, batch: Batch) -> bool:
        """Whether that was enough."""
        max_iter = self.config.max_iter
        wanted = np.flatnonzero(self._pending(batch) & self.suits_lanczos)
        stores = self.stores and batch is self.leaders
        tracked = batch.n_targets if stores else min(batch.n_targets, self.of_splits.stop)
        for some in spans(len(wanted), self.plan.window if tracked else len(self.alphas)):
            which = wanted[some]
            run = LanczosRun(self.systems, batch, self.alphas[which], tracked, self.traces.floor)
            while True:
                run.advance(max_iter, with_probes=self._probes_lag(which))
                self._record(batch, which, run, self._pending(batch)[which])
                is_active = run.targets.active.any(axis=1) | run.probes.active.any(axis=1)
                has_more = (self._pending(batch)[which] & is_active).any()
                is_enough = self._is_enough(batch)
                # df may be still to come at an alpha where the folds have converged.
                is_owed = self.tests.converged & ~self.traces.has_begun & (self.alphas > 0)
                goes_on = (has_more and not is_enough) or run.probes.active[is_owed[which]].any()
                if run.steps == max_iter or not goes_on:
                    break
            if stores:
                self._finish_coefficients(which, run)
            if is_enough or has_more:
                return is_enough
            del run
        return False

    def _probes_lag(self, which: Indices) -> bool:
        """Whether the targets may soon converge at an alpha where the probes have not."""
        targets = self.tests.converged if self.has_folds else self.residuals.converged
        n_done = self.traces.has_begun[which].sum()
        return n_done < len(which) and n_done <= targets[which].sum() + 2

    def _finish_coefficients(self, which: Indices, run: LanczosRun) -> None:
        """Coefficients converge later than the criterion. Wait for them where that is cheap."""
        most = self.config.max_iter
        wanted = self._has_led()[which]
        if not self.plan.is_patient:
            most = min(most, 3 * run.steps if run.steps <= _FEW_STEPS else 0)
        while True:
            is_accurate = self._coef_errors(run) <= 1e4 * self.config.tol
            waits = wanted & ~is_accurate & run.targets.active[:, self.of_whole].any(axis=1)
            if run.steps >= most or not waits.any():
                break
            run.advance(most, with_probes=self._probes_lag(which))
        self._record(self.leaders, which, run, wanted | is_accurate)
        self._store(which, run)

    def _one_by_one(self, batch: Batch) -> None:
        wanted = np.flatnonzero(self._pending(batch))
        positive = wanted[self.alphas[wanted] > 0]
        step = min(self.plan.width // len(batch.sets), MOST_TOGETHER)
        groups = [positive[some] for some in spans(len(positive), step)]
        if len(positive) < len(wanted):  # α = 0 takes another preconditioner
            groups.append(wanted[-1:])
        for which in groups:
            solved = self.one_by_one.solve(batch, self.alphas[which])
            self._record(batch, which, solved, self._pending(batch)[which])
            if self.stores and batch is self.leaders:
                self._store(which, solved)
            if self._is_enough(batch) or self._pending(batch)[which[-1]]:
                return

    def _record(
        self, batch: Batch, which: Indices, run: LanczosRun | SolvedAlphas, new: Mask
    ) -> None:
        """Take in the alphas `which` of a run, as far as they are `new`."""
        sums = run.sums
        is_open = ~self.traces.done[which, batch.probes.stop - 1]
        of_probes = sums.part(is_open, slice(batch.n_targets, None))
        self.traces.record(which[is_open], batch.probes, of_probes)
        if batch is not self.leaders:
            return
        self.residuals.record(which[new], sums.part(new, self.of_whole))
        tests = self.tests
        errors = sums.error[:, self.of_splits]
        new = new & ~tests.converged[which]
        ready = new & tests.is_accurate(which, errors)
        if not (self.has_folds and ready.any()):
            return
        # One alpha in a decade of the others gives a hint of what lies further down.
        scored = np.flatnonzero(ready | (new & (which % 5 == 0)))
        for some in spans(len(scored), self.plan.scored):
            found = self.systems.test(run.solutions[self.of_splits], scored[some], tests.kind)
            tests.record(which[scored[some]], *found)
        tests.converged[which[ready]] = tests.is_accurate(which[ready], errors[ready])

    def _coef_errors(self, run: LanczosRun | SolvedAlphas) -> Vector:
        """The estimated relative error at each alpha, with a margin for the condition number."""
        sums = run.sums
        return 10 * np.sqrt(quotient(sums.error, sums.fit)[:, self.of_whole].max(axis=1))

    def _store(self, which: Indices, run: LanczosRun | SolvedAlphas) -> None:
        errors = self._coef_errors(run)
        for i in np.flatnonzero((self._has_led() & self.grid.candidates)[which]):
            coef = self.systems.coef(0, run.solutions[self.of_whole, i : i + 1])[0]
            self.stored[which[i]] = coef, errors[i]
