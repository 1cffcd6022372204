"""Many targets in the primal: X is decomposed once for each split, and y goes through in tiles.

If X fits in memory, tasks take whole columns of y to it. If not, X is read again for each batch.
"""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from dridge.arrays import Indices, Matrix, Vector, beside, module_of, spans, to_host, with_beside
from dridge.backends import Workspace
from dridge.by_target import take
from dridge.engine import Runner, first_that_fits
from dridge.engine.course import Course, complete
from dridge.results.solution import LinearSolution
from dridge.scans.gather import LoadRows, Rows, plan_gathering
from dridge.scans.summarize import SummaryPlan, labelled
from dridge.schema import Schema
from dridge.selection.fold_errors import FoldErrors, refuse_empty_training
from dridge.selection.folds import SplitTable
from dridge.selection.held_out import SummaryTest
from dridge.selection.scored import scored_summary
from dridge.solvers.base import Accept, Method, Solver, order_need
from dridge.solvers.linear import linear_solution
from dridge.solvers.primal.folds import FoldPlan
from dridge.solvers.primal.leave_one_out import LeaveOneOutPlan
from dridge.solvers.primal.solver import PrimalSolver
from dridge.solvers.problem import Problem
from dridge.solvers.targets import base
from dridge.solvers.targets.base import Asked, Found
from dridge.solvers.targets.projections import Projections
from dridge.solvers.targets.sweep import SweepTargets, sweep_targets
from dridge.spectral.decomposition import Decomposition
from dridge.spectral.primal import PrimalFactor, decomposition_bytes
from dridge.summaries.gram import Cross, Gram
from dridge.summaries.mean import Mean
from dridge.summaries.statistics import Statistics, Summarizer, statistics_bytes

#: Each split's number, and the statistics of its training and its test rows.
Splits = Iterator[tuple[int, Statistics | None, Statistics | None]]


class FactoredColumns:
    """The factors of all the rows and of each training set, made from the first targets."""

    def __init__(self, solver: "_TallTargets", whole: Statistics, splits: Splits) -> None:
        penalty = solver.problem.request.penalty(whole.n_features)
        factor = partial(PrimalFactor, penalty=penalty, backend=solver.runner.backend)
        self.whole, self.n_splits = factor(whole), solver.problem.n_splits
        self.tolerance = solver.tolerance
        self.tests: dict[int, tuple[PrimalFactor, SummaryTest]] = {}
        self.scoring = scoring = solver.problem.request.search.scoring
        #: Each test set's XᵀX, which a correlation needs.
        self.test_products: dict[int, Matrix] = {}
        for number, train, test in splits:
            if train is None:
                refuse_empty_training(number)
            if test is not None:
                own = factor(train)
                self.tests[number] = own, SummaryTest(own.project(train, self.tolerance), test)
                if scoring is not None and scoring.name == "correlation":
                    self.test_products[number] = test.scatter.as_gram().xx

    def beside(self, other: object) -> "FactoredColumns":
        moved = copy.copy(self)
        moved.whole = with_beside(self.whole, other, "vectors")
        moved.tests = {
            number: (with_beside(factor, other, "vectors"), test.beside(other))
            for number, (factor, test) in self.tests.items()
        }
        moved.test_products = {key: beside(xx, other) for key, xx in self.test_products.items()}
        return moved

    def found(self, asked: Asked, whole: Statistics, splits: Callable[[], Splits]) -> Found:
        projections, curve = None, None
        if asked.projections:
            _, *of_y = vars(whole.scatter).values()
            projections = Projections.of(
                self.whole.project(whole, self.tolerance), *map(to_host, of_y)
            )

        def parts() -> Iterator[Any]:
            for number, train, test in splits():
                if train is not None and test is not None:
                    factor, columns = self.tests[number]
                    if number in self.test_products and isinstance(own := test.scatter, Cross):
                        test = replace(
                            test, scatter=Gram(self.test_products[number], own.xy, own.yy)
                        )
                    fit = factor.project(train, self.tolerance)
                    yield number, slice(None), scored_summary(self.scoring, fit, test, columns)

        if asked.alphas is not None and self.n_splits:
            t = len(whole.y_mean.origin)
            curve = FoldErrors(parts, self.n_splits, t, keep=False)(asked.alphas)
        return projections, curve


class _TallTargets(Solver):
    takes_tiles = True

    def __init__(self, runner: Runner, problem: Problem, method: Method) -> None:
        self.runner, self.problem, self.method = (
            runner.with_precision(method.precision),
            problem,
            method,
        )
        self.alternative, p = base.alternative(problem), problem.data.features.width
        #: For each factor its root and V; and for each test set its directions, products and pairs.
        self.factored = (
            8 * p * p * ((4 + 2 * method.stable) * (1 + problem.n_splits) + 3 * problem.n_splits)
        )
        self.results = base.result_bytes(problem, 24 * p)
        self.need = order_need(p)

    @property
    def resident(self) -> int:
        return self.factored + self.results

    def reason(self, refused: list[Solver]) -> str:
        return base.reason(self.problem)

    def more_accurate(self) -> Solver | None:
        method = self.method.more_accurate() if self.problem.request.solver == "auto" else None
        if method is None:
            return None
        return first_that_fits(
            each(self.runner, self.problem, method) for each in (BatchSolver, PrimalSolver)
        )

    def run(self, accept: Accept) -> LinearSolution | None:
        return complete(self.course(accept))

    def _finish(
        self, first: Statistics, factored: FactoredColumns, sweep: base.Sweep, accept: Accept
    ) -> Course[LinearSolution | None]:
        """`first` are the statistics for some of the targets."""
        problem, fit = self.problem, factored.whole.project(first, self.tolerance)
        found = yield from base.projected_and_chosen(
            problem, sweep, (fit.spectrum, fit.accuracy), accept
        )
        if found is None:
            return None
        (projections, choice), data = found, problem.data
        scatter = type(first.scatter)(next(iter(vars(first.scatter).values())), *projections.others)
        statistics = replace(
            first, y_mean=projections.y_mean, scatter=scatter, targets=data.targets
        )
        solution = linear_solution(
            *(problem.request.search, fit, choice, fit.coef(choice.alpha[0]), None),
            statistics=statistics,
            penalty=problem.request.penalty(data.features.width),
            **{
                name: getattr(statistics, name)
                for name in ("solver", "n_dropped", "features", "targets")
            },
        )
        return base.for_all_targets(problem, solution, projections, choice)


@dataclass(frozen=True)
class _Cell:
    """Some of the rows in memory."""

    rows: Indices | slice
    weights: Vector
    centred: Matrix  #: X less its mean, times the weights
    x_mean: Mean

    def statistics(self, Y: Matrix) -> Statistics:
        """They lack XᵀX, which the factors have."""
        mean = Mean.of_rows(y := Y[self.rows], self.weights)
        y = mean.centre(y)
        xy, yy = self.centred.T @ y, to_host(beside(self.weights, y) @ np.square(y, out=y))
        scatter, mean = Cross(module_of(y).zeros((0, 0)), xy, yy), mean.on_host()
        widths = Schema(self.centred.shape[1]), Schema(Y.shape[1])
        return Statistics(len(y), 0, "float64", self.x_mean, mean, scatter, *widths)


@dataclass(frozen=True)
class _HeldColumns:
    factored: FactoredColumns
    tables: list[SplitTable]
    cells: list[list[_Cell | None]]  #: those of each table

    def beside(self, other: object) -> "_HeldColumns":
        cells = [[c and with_beside(c, other, "centred") for c in own] for own in self.cells]
        return _HeldColumns(self.factored.beside(other), self.tables, cells)

    def prepare(self, alphas: Vector) -> None:
        for factor, test in self.factored.tests.values():
            test.columns.prepare(factor.d, alphas)

    def found(self, asked: Asked, Y: Matrix) -> Found:
        def of_table(number: int) -> list[Statistics | None]:
            return [None if cell is None else cell.statistics(Y) for cell in self.cells[number]]

        first = of_table(0)
        cells = (of_table(i) if i else first for i in range(len(self.tables)))
        return self.factored.found(asked, _total(first), partial(_splits, self.tables, cells))


def _total(cells: list[Statistics | None]) -> Statistics:
    first, *others = filter(None, cells)
    return sum(others, first)


def _splits(tables: list[SplitTable], cells: Iterator[list[Statistics | None]]) -> Splits:
    for table, own in zip(tables, cells, strict=False):
        for number, (train, test) in enumerate(table.statistics(own), table.first):
            yield number, train, test


class HeldSolver(_TallTargets):
    """From cross-products in float64, with X in memory."""

    def __init__(self, runner: Runner, problem: Problem) -> None:
        super().__init__(runner, problem, Method(False, "float64"))
        (n, p), folds = problem.data.X.shape, problem.folds
        first = base.first_target(problem).data
        self.loading = plan_gathering(self.runner, LoadRows(first, groups=problem.by_group))
        n_cells = 1 if folds is None else folds.cell_range[1]
        n_tables = 1 if folds is None else len(folds.listed) or -(-n_cells // 256)
        self.shared = self.factored + 8 * n * p * n_tables
        making = self.shared + 16 * n * p + (n_cells + 8) * statistics_bytes(p, 1)
        curves = base.curve_bytes(problem)
        line = 16 * n + 8 * p * (10 + min(n_cells, 256) + 6 * (folds is not None)) + 4 * curves
        work = SweepTargets(problem, line, 16 * p + curves + 100, self.shared)
        is_sent = runner.resources.client is not None
        self.sweeping = self.runner.holding(self.results + self.shared * is_sent).plan(work)
        self.need &= self.loading.need & self.sweeping.need
        self.need &= runner.need(
            f"Holding and factoring {n:,} × {p:,} values", making + decomposition_bytes(p, 1)
        )

    @property
    def resident(self) -> int:
        return self.shared + self.results

    def course(self, accept: Accept) -> Course[LinearSolution | None]:
        rows: Rows = self.loading.run()
        first, held = self._factor(rows)
        rows = replace(rows, X=np.zeros((len(rows.kept), 0)))
        sweep = partial(sweep_targets, self.sweeping, rows, held)
        return (yield from self._finish(first, held.factored, sweep, accept))

    def _factor(self, rows: Rows) -> tuple[Statistics, _HeldColumns]:
        folds, backend = self.problem.folds, self.runner.here().backend
        tables = [] if folds is None else list(folds.tables())
        units = None if folds is None else folds.units(rows.kept, rows.groups)
        members: list[list[Any]] = [
            [np.flatnonzero(table.cells(units) == cell) for cell in range(table.n_cells)]
            for table in tables
        ]

        def both(own: Any) -> tuple[Statistics | None, _Cell | None]:
            if not len(X := rows.X[own]):
                return None, None
            with backend.running():
                summarizer = Summarizer("gram", X.shape[1], 1, backend, Workspace())
                y, weights = rows.targets[own], rows.weights[own]
                summarizer.add(backend.xp.asarray(X), backend.xp.asarray(y), weights)
                found = summarizer.result()
            centred = found.x_mean.centre(X)
            centred *= weights[:, None]
            return found, _Cell(own, weights, centred, found.x_mean)

        statistics, cells = [], []
        for table in members or [[slice(None)]]:
            own, held = zip(*map(both, table), strict=True)
            statistics.append(list(own))
            cells.append(list(held))
        first = labelled(
            base.first_target(self.problem).data, _total(statistics[0]), rows.n_dropped
        )
        factored = FactoredColumns(self, first, _splits(tables, iter(statistics)))
        return first, _HeldColumns(factored, tables, cells)


class _Batch:
    """The passes for some targets."""

    def __init__(self, runner: Runner, problem: Problem, method: Method, targets: slice) -> None:
        self.runner, self.problem = runner, problem
        data, name = problem.data.with_targets(targets), ("gram", "tsqr")[method.stable]
        p, width, search = data.features.width, data.targets.width, problem.request.search
        finish = decomposition_bytes(p, width) + search.curve_bytes(width, problem.n_splits)
        self.width, self.leave_one_out = width, None
        self.rows: SummaryPlan | FoldPlan = (
            SummaryPlan(runner, data, name, finish)
            if problem.folds is None
            else FoldPlan(runner, data, problem.folds, name, finish)
        )
        self.need = self.rows.need
        if self.rows.width < width:  # it would cut the targets again, which a narrower batch does
            self.need = replace(self.need, exceeds=runner.resources.budget, least=np.inf)
        if search.criterion == "loo":
            self.leave_one_out = LeaveOneOutPlan(runner, data, search.grid_length, search.scoring)
            self.need &= self.leave_one_out.need

    def of(self, targets: slice) -> "_Batch":
        other, data = copy.copy(self), self.problem.data.with_targets(targets)
        other.rows = self.rows.like(data)
        if self.leave_one_out is not None:
            other.leave_one_out = LeaveOneOutPlan(
                self.runner, data, self.leave_one_out.n_alphas, self.leave_one_out.scoring
            )
        return other

    def read(self) -> tuple[Statistics, Callable[[], Splits]]:
        if isinstance(self.rows, SummaryPlan):
            return self.rows.run(), lambda: iter(())
        reading = complete(self.rows.start())
        return reading.whole, lambda: ((each[0], *each[2:]) for each in reading.splits())


class BatchSolver(_TallTargets):
    """For any X and any method."""

    def __init__(self, runner: Runner, problem: Problem, method: Method | None = None) -> None:
        method = method or Method(problem.request.solver == "tsqr", runner.options.precision)
        super().__init__(runner, problem, method)
        plan = partial(_Batch, self.runner.holding(self.resident), problem, method)
        self.first = first_that_fits(plan(slice(0, width)) for width in self._widths())
        self.need &= self.first.need

    def _widths(self) -> Iterator[int]:
        """In whole chunks of y. Beyond a few times p, XᵀX is little of a pass."""
        data = self.problem.data
        chunk, width = data.sources["y"].chunk_shape[1], max(8 * data.features.width, 1024)
        width = min(max(width, chunk if chunk < data.targets.width else 0), data.targets.width)
        while True:
            yield width - width % chunk if chunk < width else width
            if width <= 16:
                return
            width //= 2

    def course(self, accept: Accept) -> Course[LinearSolution | None]:
        waiting = [self.first.read()]
        factored = FactoredColumns(self, waiting[0][0], waiting[0][1]())
        first = replace(take(waiting[0][0], np.arange(1)), targets=Schema(1))

        def sweep(asked: Asked, hand_on: Callable[[Found], None]) -> None:
            for targets in spans(self.problem.data.targets.width, self.first.width):
                batch = self.first.of(targets)
                whole, splits = waiting.pop() if waiting else batch.read()
                projections, curve = factored.found(asked, whole, splits)
                if asked.alphas is not None and batch.leave_one_out is not None:
                    fit: Decomposition = factored.whole.project(whole, self.tolerance)
                    curve = complete(batch.leave_one_out.course(whole, fit, asked.alphas))
                hand_on((projections, curve))
                del whole, splits, projections, curve

        return (yield from self._finish(first, factored, sweep, accept))
