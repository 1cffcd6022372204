"""The plan and the course of a fit that chooses alpha with no square matrix."""

import dataclasses
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from dridge.core.arrays import Mask, Matrix, Vector
from dridge.core.errors import advice, warn
from dridge.core.memory import array_bytes
from dridge.engine import Executor, MemoryEstimate, Step, first_that_fits
from dridge.linalg.lanczos import WAITING
from dridge.linalg.probes import standard_error
from dridge.results.iterated import IteratedPath, PathCoefficients, PathSums, interpolated
from dridge.results.solution import Solution
from dridge.selection.choice import Selection, check_rows, is_on_edge
from dridge.selection.fold_errors import refuse_empty_training, refuse_no_tests
from dridge.selection.grid import even_grid, shared_curve
from dridge.selection.refining import Minima, between_points, on_grid
from dridge.solvers.base import report_unconverged
from dridge.solvers.krylov.moments import ColumnMoments
from dridge.solvers.krylov.products import MultiplyGram, MultiplyTargets, ScoreSplits
from dridge.solvers.krylov.reading import reader, width_of
from dridge.solvers.krylov.search import Curves, PathSearch, SearchGrid, Sizes
from dridge.solvers.krylov.solver import KrylovSolver, without_y
from dridge.solvers.krylov.systems import Passes, Systems
from dridge.solvers.krylov.tied import tied_bytes
from dridge.solvers.krylov.uneven import MOST_TOGETHER, TIED_RANK
from dridge.solvers.problem import Problem

#: The lengths that the automatic grid is planned for. It spans 12 decades more than the columns do.
_SHORT_GRID = 64
_LONG_GRID = 320
#: Passes over less data than this cost too little to be spared.
_LITTLE_DATA = 2**23
#: The vectors that are held for each one in a pass, by the faster method and by the other.
_BY_LANCZOS = 8
_BY_EACH = 16
#: Alpha is refined from so many points. More would magnify what the iteration leaves undone.
_POINTS = 7


class _Share(NamedTuple):
    """The passes of a search of these sizes."""

    sizes: Sizes
    narrow: Step  #: the usual product
    wide: Step  #: that of more probes, or of several alphas
    targets: Step
    scoring: Step

    @property
    def memory(self) -> MemoryEstimate:
        return self.narrow.memory & self.wide.memory & self.targets.memory & self.scoring.memory


class _PathTable(NamedTuple):
    """The results at the alphas of the path, each with an alpha axis first. NaN is unconverged."""

    alphas: Vector
    errors: Matrix
    fold_errors: Matrix
    df: Vector
    rss: Matrix
    gcv: Matrix

    def taken(self, rows: np.ndarray) -> "_PathTable":
        return _PathTable(*(each[rows] for each in self))

    def converged_span(self) -> "_PathTable":
        """From the first alpha that has converged to the last."""
        rows = np.flatnonzero(~np.isnan(self.errors).any(axis=1))
        return self.taken(np.arange(rows[0], rows[-1] + 1) if len(rows) else rows)

    def with_row(self, row: "_PathTable") -> "_PathTable":
        joined = _PathTable(*map(np.concatenate, zip(self, row, strict=True)))
        return joined.taken(np.argsort(joined.alphas))


class KrylovPathSolver(KrylovSolver):
    def __init__(self, executor: Executor, problem: Problem) -> None:
        self.problem = problem
        self.folds = problem.folds
        search = problem.config.search
        p = problem.data.features.width
        t = problem.data.targets.width
        self.column = 8 * p
        self.n_targets = t * (1 + problem.n_splits)
        self.n_alphas = _LONG_GRID if search.alphas is None else len(search.alphas)
        factors = problem.config.factors
        n_unpenalised = 0 if factors is None else int((factors == 0).sum())
        tied = problem.config.sparse_penalty
        if tied is not None and tied.null_space is not None:
            n_unpenalised += 3 * tied.null_space.shape[1]  # their whiteners have all the columns
        # The moments and the scales of every set, its unpenalised columns, and the curves.
        held = (
            self.column * (1 + problem.n_splits) * (10 + 2 * n_unpenalised) + 40 * n_unpenalised**2
        )
        held += tied_bytes(tied, TIED_RANK, MOST_TOGETHER)
        executor = executor.with_precision("float64").holding(held + 2 * problem.curve_bytes)
        self.share = first_that_fits(self._shares(executor))
        self._searching = executor
        super().__init__(executor.holding(2 * self.share.sizes.stored * t * self.column), problem)
        self.memory &= self.share.memory

    def _shares(self, executor: Executor) -> Iterator[_Share]:
        """Plans that use less and less of the budget beyond what the search must have."""
        data = self.problem.data
        folds = self.folds
        column = self.column
        a = self.n_alphas
        search = self.problem.config.search
        patient = self.problem.config.store_basis is True or data.X.nbytes < _LITTLE_DATA
        # The longer a probe is, the smaller its relative error. Of short ones, all are taken.
        side = min(data.X.shape)
        probes = 4 if side > 20_000 else 8 if side > 32 else 32
        t = data.targets.width
        count = self.n_targets + probes
        for n_vectors in dict.fromkeys(
            max(executor.spare, 0) // column * k // 16 for k in (8, 4, 2, 1, 0)
        ):
            stored = min(a, n_vectors // (2 * t + 3 * self.n_targets))
            if stored < (_SHORT_GRID if search.alphas is None else a):
                stored = 0
            tracked = self.n_targets if stored else self.n_targets - t
            # REML has further alphas, over which its determinant is integrated.
            window = a
            if self._may_use_reml(data.X.shape[0]) and search.alphas is not None:
                window += _LONG_GRID
            window = int(np.clip(n_vectors // max(3 * tracked, 1), 1, window))
            scored = int(np.clip(window // 2, 1, 32))
            useful = max(8 * count, min(256, 2**23 // column))
            width = int(np.clip(n_vectors // (_BY_EACH + 6), count, useful))
            kept = executor.holding(column * stored * t)
            running = kept.holding(
                column * (_BY_LANCZOS * count + tracked * (WAITING + 2 * window))
            )
            each = kept.holding(column * (count + _BY_EACH * width))
            if self.problem.config.sparse_penalty is not None:
                each = each.holding(array_bytes(probes_of_rows=(3, data.X.shape[0], width)))
            rows = without_y(data)
            tested = (self.n_targets - t) * scored
            yield _Share(
                Sizes(probes, window, scored, stored, patient),
                running.plan(MultiplyGram(rows, "cg path", count, folds)),
                each.plan(MultiplyGram(rows, "cg wide path", width, folds)),
                each.plan(MultiplyTargets(data, "cg targets", width, folds)),
                running.holding(2 * column * t * scored).plan(
                    ScoreSplits(data, "cg test errors", tested, folds)
                ),
            )

    def _may_use_reml(self, n_contrasts: int) -> bool:
        search = self.problem.config.search
        X = self.problem.data.X
        return search.criterion == "reml" or (search.is_auto and X.shape[1] > n_contrasts / 2)

    def run(self) -> Solution:
        column_moments = self._measure()
        given = self.config.search.alphas
        for number, training in enumerate(column_moments.sets[1:]):
            if training.n_samples == 0:
                refuse_empty_training(number)
        scoring = self.config.search.scoring
        if self.folds is not None and not any(
            map(scoring.is_defined if scoring else bool, column_moments.n_tested)
        ):
            refuse_no_tests()
        with reader(self.executor) as self.reader:
            self._keep(column_moments)
            systems = Systems(
                column_moments, self.penalty, self.config.sparse_penalty, self._passes()
            )
            check_rows(self.n_samples, systems.n_unpenalised)
            systems.check_estimable(np.flatnonzero(column_moments.n_tested))
            grid = _grid(systems, given, self._may_use_reml(self.n_samples - systems.n_unpenalised))
            found = self._search(systems, column_moments, grid, self.share.sizes)
            found.run(self.reader.announce)
            table = _table(found)
            if given is not None:
                table = table.taken(np.searchsorted(table.alphas, given))
            elif self.config.search.refines and not self.config.search.per_target:
                table = self._refined(table, partial(self._search, systems, column_moments))
            alpha, selection = self._choice(table, found.curves())
            estimated = self._remark(found, alpha)
            self.reader.announce("solving at the best alpha")
            solution = self._solution(alpha)
        sums = PathSums(table.df, table.rss, table.gcv, column_moments.sets[0].y.squares, estimated)
        path = IteratedPath(
            table.alphas,
            None,  # type: ignore[arg-type]
            self.data.targets.ndim,
            _sums=sums,
            _coefficients=self._coefficients(found, solution, column_moments),
        )
        return dataclasses.replace(
            solution, selection=selection, iterated=path, n_iter=self.reader.count
        )

    def _keep(self, column_moments: ColumnMoments) -> None:
        """Keeping the data is worth more than the widest passes and the path's coefficients."""
        for share in self._shares(self._searching):
            steps = [*share[1:], *self.products[1:]]
            if not share.memory.fits or share.sizes.window < min(self.share.sizes.window, 16):
                continue
            if self.reader.keep(self.data, self.folds, column_moments, self.centre.origin, steps):
                self.share = share
                return

    def _passes(self) -> Passes:
        run = self.reader.run
        share = self.share
        narrow = width_of(share.narrow)
        wide = width_of(share.wide)

        def gram(origin: Vector, vectors: Matrix, *others: object) -> object:
            step = share.narrow if vectors.shape[1] <= narrow else share.wide
            return run(step, origin, vectors, *others)

        return Passes(gram, partial(run, share.targets), partial(run, share.scoring), wide)

    def _search(
        self, systems: Systems, column_moments: ColumnMoments, grid: SearchGrid, sizes: Sizes
    ) -> PathSearch:
        X = self.data.X
        n_rows = X.shape[0] if X.counted else X.shape[1]
        return PathSearch(systems, self.config, grid, column_moments.n_tested, n_rows, sizes)

    def _refined(self, table: _PathTable, new_search: partial[PathSearch]) -> _PathTable:
        """With a row for the minimum between the points of the grid."""
        known = table.converged_span()
        if not len(known.alphas):
            return table
        alphas = between_points(known.alphas, shared_curve(known.errors)[:, None], _POINTS).alpha
        if alphas[0] in known.alphas:
            return table
        if self.folds is None:  # interpolating loses far less than the probes do
            row = (interpolated(known.alphas, values, alphas[0])[None] for values in known[1:])
            return table.with_row(_PathTable(alphas, *row))
        grid = SearchGrid(alphas, np.ones(1, bool), np.zeros(0, np.intp))
        search = new_search(grid, dataclasses.replace(self.share.sizes, stored=0))
        search.run_each()
        return table.with_row(_table(search)) if search.tests.converged.all() else table

    def _minima(self, table: _PathTable) -> Minima:
        """Of each target's curve, or of their mean. If nothing converged, the largest alpha."""
        search = self.config.search
        known = table.converged_span()
        if not len(known.alphas):
            return Minima(table.alphas.max(keepdims=True), np.full(1, np.nan))
        if not search.per_target:
            converged = known.taken(np.flatnonzero(~np.isnan(known.errors).any(axis=1)))
            return on_grid(converged.alphas, shared_curve(converged.errors)[:, None])
        if search.refines:
            return between_points(known.alphas, known.errors, _POINTS)
        return on_grid(known.alphas, known.errors)

    def _choice(self, table: _PathTable, curves: Curves) -> tuple[Vector, Selection]:
        search = self.config.search
        t = table.errors.shape[1]
        alpha, least = (np.broadcast_to(each, t).copy() for each in self._minima(table))
        return alpha, Selection(
            curves.criterion,
            table.errors,
            None if self.folds is None else np.moveaxis(table.fold_errors, 0, 1).copy(),
            search.per_target,
            on_edge=bool(curves.converged.any()) and is_on_edge(search, alpha),
            scoring=None if search.scoring is None else search.scoring.name,
            own_errors=least if search.per_target else None,
            by_reml=None if curves.by_reml is None else curves.by_reml.astype(np.float64),
        )

    def _remark(self, found: PathSearch, alpha: Vector) -> str:
        """Tell of what is unsettled. Returns a sentence on the probes."""
        curves = found.curves()
        alphas, chosen, _ = found.grid
        if not found.is_enclosed(margin=1.0):
            problem = _unsettled(found, curves.converged, self.config.standardize)
            is_wide = self.data.X.shape[1] > self.n_samples / 2
            if self.config.search.is_auto and is_wide and _seems_perfect(found, curves.converged):
                raise ValueError(problem)
            report_unconverged(problem, self.config.solver)
        elif found.risk_of_choice() > 1:
            warn(
                "The criterion is so flat that the error of its estimate may have decided alpha. "
                + advice("Folds, as in {cv}, have no such error.", cv=5)
            )
        missing = int((chosen & ~curves.converged).sum())
        if missing:
            self.executor.run_log.explain(
                f"{missing:,} of the {chosen.sum():,} alphas had not converged when the search "
                "stopped, and are NaN."
            )
        sentence = _estimated(found, int(abs(alphas - np.median(alpha)).argmin()))
        self.executor.run_log.explain(sentence)
        return sentence

    def _coefficients(
        self, found: PathSearch, solution: Solution, column_moments: ColumnMoments
    ) -> PathCoefficients | None:
        if not found.stores:
            return None
        converged = found.curves().converged
        kept = {found.grid.alphas[i]: each for i, each in found.stored.items() if converged[i]}
        found.stored.clear()
        if np.ptp(solution.alpha) == 0:
            kept[solution.alpha[0]] = solution.coef, 0.0
        if not kept:
            return None
        coef, errors = map(np.array, zip(*kept.values(), strict=True))
        x = column_moments.sets[0].x
        spread = np.where(x.squares > 0, np.sqrt(x.squares / x.mean.weight), abs(x.mean.value))
        tolerance = max(1e4 * self.config.tol, 1e-6)
        return PathCoefficients(
            np.array([*kept]), coef, self._intercept(coef), errors, tolerance, spread
        )


def _grid(systems: Systems, given: Vector | None, integrates: bool) -> SearchGrid:
    """The automatic grid runs from far above the largest d² to far below the least column."""
    sizes = systems.diagonals[:, 0]
    sizes = sizes[sizes > 0] if sizes.any() else np.ones(1)
    highest = np.log10(max(100 * sizes.sum(), 1e4 * sizes.max()))
    if systems.sparse_penalty is not None:
        highest -= np.log10(systems.sparse_penalty.least)
    lowest = np.log10(systems.least_size) - 8
    if given is None:
        alphas = even_grid(lowest, highest)[::-1]
        return SearchGrid(alphas, np.ones(len(alphas), bool), np.arange(len(alphas)))
    nodes = np.zeros(0)
    logs = np.log10(given[given > 0])
    if integrates and len(logs):
        nodes = even_grid(max(logs.min(), lowest - 8), max(logs.max(), highest))
    alphas = np.union1d(given, nodes)[::-1]
    return SearchGrid(alphas, np.isin(alphas, given), np.flatnonzero(np.isin(alphas, nodes)))


def _table(found: PathSearch) -> _PathTable:
    """Of the candidates, ascending."""
    curves = found.curves()
    systems = found.systems
    df = found.traces.samples.mean(axis=1) + systems.n_unpenalised - systems.centred
    has_rss = found.residuals.converged
    has_df = found.traces.converged
    table = _PathTable(
        found.grid.alphas,
        _where(curves.converged, curves.errors),
        _where(curves.converged, np.moveaxis(found.tests.of_each, 1, 0)),
        _where(has_df, df),
        _where(has_rss, found.residuals.rss),
        _where(has_rss & has_df, found.gcv()),
    )
    return table.taken(np.flatnonzero(found.grid.candidates)[::-1])


def _where(known: Mask, values: np.ndarray) -> np.ndarray:
    return np.where(known, values.T, np.nan).T


def _seems_perfect(found: PathSearch, converged: Mask) -> bool:
    """Whether the search by a formula ended where RSS is lost in rounding."""
    failed = int(np.argmax(found.grid.candidates & ~converged))
    return bool(found.residuals.cancelled[failed]) and not found.has_folds


def _unsettled(found: PathSearch, converged: Mask, standardize: bool) -> str:
    alphas, chosen, _ = found.grid
    failed = int(np.argmax(chosen & ~converged))
    start = (
        "The best alpha is beside alphas that did not converge, so a better one may lie among those"
        if (chosen & converged).any()
        else "No alpha converged"
    )
    if _seems_perfect(found, converged):
        return (
            f"{start}: from {alphas[failed]:.3g} down the fit is so nearly perfect that RSS is "
            "lost in rounding. That is also how it looks if a trend or means were removed from "
            "wide X and y, or if rows repeat. A direct solver allows for those. "
            + advice("Folds, as in {cv}, need no RSS.", cv=5)
        )
    units = advice(" If the columns are in mixed units, {standardize} helps.", standardize=True)
    return (
        f"{start}. They begin at {alphas[failed]:.3g}. Raise max_iter, or give larger alphas."
        + ("" if standardize else units)
    )


def _estimated(found: PathSearch, at: int) -> str:
    count = found.batches[-1].stop
    total = found.probes.total
    if count == total:
        return f"The traces are exact, since all {total:,} probes were used."
    curves = found.curves()
    criterion = curves.criterion
    df, noise = (standard_error(each[at], total) for each in (found.traces.samples, curves.noise))
    if criterion == "folds":
        return (
            f"The folds' errors are exact to tol. df is estimated from {count:,} random probes, "
            f"with a standard error of {df:.2g} at the best alpha."
        )
    error = f"{noise * found.n_contrasts / 2:.2g}" if criterion == "reml" else f"{100 * noise:.2g}%"
    name = "REML" if criterion == "reml" else "GCV"
    return (
        f"{name} and df are estimated from {count:,} random probes. At the best alpha their "
        f"standard errors are {error} and {df:.2g}."
    )
