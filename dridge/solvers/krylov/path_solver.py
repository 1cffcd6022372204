"""The plan and the course of a fit that chooses alpha with no square matrix."""

import dataclasses
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from dridge.core.arrays import Mask, Matrix, Vector
from dridge.core.memory import MB, array_bytes
from dridge.engine import Executor, MemoryEstimate, Step, first_that_fits
from dridge.linalg.lanczos import WAITING
from dridge.results.iterated import PathCoefficients
from dridge.results.solution import Solution
from dridge.selection.choice import check_rows
from dridge.selection.fold_errors import refuse_empty_training, refuse_no_tests
from dridge.selection.grid import even_grid
from dridge.selection.refining import Minima
from dridge.selection.search import Search
from dridge.solvers.krylov.moments import ColumnMoments
from dridge.solvers.krylov.products import MultiplyGram, MultiplyTargets, Products, ScoreSplits
from dridge.solvers.krylov.reading import reader, width_of
from dridge.solvers.krylov.remarks import estimated, report_doubts
from dridge.solvers.krylov.search import PathSearch, SearchGrid, Sizes
from dridge.solvers.krylov.solver import KrylovSolver, without_y
from dridge.solvers.krylov.systems import Passes, Systems
from dridge.solvers.krylov.table import PathTable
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
#: At the top of the grid, alpha times a penalty matrix's shift is this share of a column's squares.
_RESOLVED = 1e-2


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


class FoundPath(NamedTuple):
    """What a search has found for its targets."""

    grid: SearchGrid
    table: PathTable
    minima: Minima
    by_reml: Mask  #: the targets for which REML took over
    y_squares: Vector
    estimated: str  #: as in `PathSums`


class KrylovPathSolver(KrylovSolver):
    def __init__(self, executor: Executor, problem: Problem) -> None:
        self.problem = problem
        self.folds = problem.folds
        search = problem.config.search
        p = problem.data.features.width
        t = problem.data.targets.width
        self.column = array_bytes(vector=p)
        self.n_targets = t * (1 + problem.n_splits)
        self.n_alphas = _planned_alphas(search)
        factors = problem.config.factors
        n_unpenalised = 0 if factors is None else int((factors == 0).sum())
        tied = problem.config.sparse_penalty
        if tied is not None and tied.null_space is not None:
            n_unpenalised += 3 * tied.null_space.shape[1]  # their whiteners have all the columns
        n_sets = 1 + problem.n_splits
        held = array_bytes(
            moments_and_scales=(n_sets, 10, p),
            unpenalised_rows=(n_sets, 2 * n_unpenalised, p),
            unpenalised_gram=(5, n_unpenalised, n_unpenalised),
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
            useful = max(MOST_TOGETHER * count, min(256, 8 * MB // column))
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
        search = self.config.search
        column_moments = self._measure_splits()
        with reader(self.executor) as self.reader:
            found = self._searched(column_moments)
            table = self._table(found)
            if search.refines and not search.per_target:
                table = self._refined(table, found, column_moments)
            path = self._path(found, table, column_moments)
            for sentence in explanations(path):
                self.executor.run_log.explain(sentence)
            self.reader.announce("solving at the best alpha")
            solution = self._solution(path.minima.alpha)
        coef = self._coefficients(found, solution, column_moments)
        return dataclasses.replace(
            with_path(solution, path, search, coef), n_iter=self.reader.count
        )

    def curves(self, grid: SearchGrid | None, down_to: float) -> FoundPath:
        """The search alone. It takes the `grid` of other targets, and goes `down_to` an alpha."""
        column_moments = self._measure_splits()
        with reader(self.executor) as self.reader:
            found = self._searched(column_moments, grid, down_to, stores=False)
        return self._path(found, self._table(found), column_moments)

    def _measure_splits(self) -> ColumnMoments:
        column_moments = self._measure()
        for number, training in enumerate(column_moments.sets[1:]):
            if training.n_samples == 0:
                refuse_empty_training(number)
        scoring = self.config.search.scoring
        if self.folds is not None and not any(
            map(scoring.is_defined if scoring else bool, column_moments.n_tested)
        ):
            refuse_no_tests()
        return column_moments

    def _searched(
        self,
        column_moments: ColumnMoments,
        grid: SearchGrid | None = None,
        down_to: float = np.inf,
        *,
        stores: bool = True,
    ) -> PathSearch:
        self._keep(column_moments)
        systems = Systems(column_moments, self.penalty, self.config.sparse_penalty, self._passes())
        check_rows(self.n_samples, systems.n_unpenalised)
        systems.check_estimable(np.flatnonzero(column_moments.n_tested))
        if grid is None:
            integrates = self._may_use_reml(self.n_samples - systems.n_unpenalised)
            grid = _grid(systems, self.config.search.alphas, integrates)
        found = self._search(systems, column_moments, grid, stores=stores)
        found.down_to = down_to
        found.run(self.reader.announce)
        return found

    def _table(self, found: PathSearch) -> PathTable:
        """Alphas that were given keep their order."""
        table = PathTable.of(found)
        given = self.config.search.alphas
        return table if given is None else table.taken(np.searchsorted(table.alphas, given))

    def _path(
        self, found: PathSearch, table: PathTable, column_moments: ColumnMoments
    ) -> FoundPath:
        report_doubts(found)
        curves = found.curves()
        minima = table.minima(self.config.search)
        by_reml = curves.by_reml
        if by_reml is None:
            by_reml = np.full(len(minima.alpha), curves.criterion == "reml")
        y_squares = column_moments.sets[0].y.squares
        return FoundPath(
            found.grid, table, minima, by_reml, y_squares, estimated(found, minima.alpha)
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

        def gram(origin: Vector, vectors: Matrix, *others: object) -> Products:
            step = share.narrow if vectors.shape[1] <= narrow else share.wide
            return run(step, origin, vectors, *others)

        return Passes(gram, partial(run, share.targets), partial(run, share.scoring), wide)

    def _search(
        self, systems: Systems, column_moments: ColumnMoments, grid: SearchGrid, *, stores: bool
    ) -> PathSearch:
        X = self.data.X
        n_rows = X.shape[0] if X.counted else X.shape[1]
        sizes = self.share.sizes if stores else dataclasses.replace(self.share.sizes, stored=0)
        return PathSearch(systems, self.config, grid, column_moments.n_tested, n_rows, sizes)

    def _refined(
        self, table: PathTable, found: PathSearch, column_moments: ColumnMoments
    ) -> PathTable:
        """With a row for the minimum between the points of the grid."""
        row = table.row_at_minimum()
        if row is None:
            return table
        if self.folds is None:  # interpolating loses far less than the probes do
            return table.with_row(row)
        grid = SearchGrid(row.alphas, np.ones(1, bool), np.zeros(0, np.intp))
        search = self._search(found.systems, column_moments, grid, stores=False)
        search.run_each()
        return table.with_row(PathTable.of(search)) if search.tests.converged.all() else table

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


def _planned_alphas(search: Search) -> int:
    return _LONG_GRID if search.alphas is None else len(search.alphas)


def path_bytes(problem: Problem) -> int:
    """The memory of the `PathTable` of all the targets."""
    n_alphas = _planned_alphas(problem.config.search)
    return array_bytes(curves=(3 + problem.n_splits, n_alphas, problem.data.targets.width))


def with_path(
    solution: Solution, path: FoundPath, search: Search, coef: PathCoefficients | None
) -> Solution:
    """The `solution` at the alphas that were chosen, told how they were."""
    return dataclasses.replace(
        solution,
        selection=path.table.selection(search, path.minima, path.by_reml),
        iterated=path.table.path(solution.targets.ndim, path.y_squares, path.estimated, coef),
    )


def explanations(path: FoundPath) -> list[str]:
    """Sentences for the plan."""
    missing = len(np.unique(path.table.alphas[~path.table.converged]))
    if not missing:
        return [path.estimated]
    unconverged = (
        f"{missing:,} of the {path.grid.candidates.sum():,} alphas had not converged when the "
        "search stopped, and are NaN."
    )
    return [unconverged, path.estimated]


def _grid(systems: Systems, given: Vector | None, integrates: bool) -> SearchGrid:
    """The automatic grid runs from far above the largest d² to far below the least column."""
    sizes = systems.diagonals[:, 0]
    sizes = sizes[sizes > 0] if sizes.any() else np.ones(1)
    highest = np.log10(max(100 * sizes.sum(), 1e4 * sizes.max()))
    if systems.sparse_penalty is not None:
        # Further up, the rounding of the penalty would outweigh the data along its null space.
        resolved = np.log10(_RESOLVED * np.median(sizes) / systems.sparse_penalty.shift)
        highest = min(highest - np.log10(systems.sparse_penalty.least), resolved)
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
