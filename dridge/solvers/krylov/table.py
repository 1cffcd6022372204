"""What a search has found at each alpha, and the choice that follows from it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dridge.core.arrays import Floats, Indices, Mask, Matrix, Vector
from dridge.engine.run_log import RunLog
from dridge.results.iterated import IteratedPath, PathCoefficients, PathSums, interpolated
from dridge.results.solution import Solution
from dridge.selection.choice import Selection, is_on_edge
from dridge.selection.grid import shared_curve
from dridge.selection.refining import Minima, between_points, on_grid
from dridge.selection.search import Search
from dridge.solvers.krylov.grid import SearchGrid
from dridge.solvers.krylov.remarks import estimated
from dridge.solvers.krylov.search import PathSearch

#: Alpha is refined from so many points. More would magnify what the iteration leaves undone.
_POINTS = 7


class PathTable(NamedTuple):
    """The results at the alphas of the path, each with an alpha axis first. NaN is unconverged."""

    alphas: Vector
    df: Vector
    errors: Matrix
    fold_errors: Floats
    rss: Matrix
    gcv: Matrix

    @classmethod
    def of(cls, found: PathSearch) -> "PathTable":
        curves = found.criterion.curves()
        systems = found.systems
        has_rss = found.residuals.converged
        has_df = found.traces.converged
        table = cls(
            found.alphas,
            _where(has_df, found.traces.mean + len(systems.couplings[0])),
            _where(curves.converged, curves.errors),
            _where(curves.converged, found.tests.of_each.swapaxes(0, 1)),
            _where(has_rss, found.residuals.rss),
            _where(has_rss & has_df, found.criterion.gcv()),
        )
        return table.taken(found.grid.listed)

    @classmethod
    def side_by_side(cls, tables: list["PathTable"]) -> "PathTable":
        """With the targets of them all. df is the first that any has at each alpha."""
        alphas, df, *by_target = zip(*tables, strict=True)
        first = np.take_along_axis(np.array(df), np.isnan(df).argmin(axis=0)[None], axis=0)
        return cls(alphas[0], first[0], *(np.concatenate(each, axis=-1) for each in by_target))

    @property
    def converged(self) -> Mask:
        return np.all(~np.isnan(self.errors), axis=1)

    def taken(self, rows: Indices | slice) -> "PathTable":
        return PathTable(*(each[rows] for each in self))

    def converged_span(self) -> "PathTable":
        """From the first alpha that has converged to the last. If none has, the largest alone."""
        rows = np.flatnonzero(self.converged) if self.converged.any() else [self.alphas.argmax()]
        return self.taken(slice(rows[0], rows[-1] + 1))

    def minima(self, search: Search) -> Minima:
        """For each target: of its own curve, or of the mean."""
        known = self.converged_span()
        if search.per_target and search.refines:
            return between_points(known.alphas, known.errors, _POINTS)
        if search.per_target:
            return on_grid(known.alphas, known.errors)
        shared = on_grid(known.alphas, shared_curve(known.errors)[:, None])
        return Minima(*np.repeat(shared, self.errors.shape[1], axis=1))


def _where(known: Mask, values: Floats) -> Floats:
    return np.where(known, values.T, np.nan).T


@dataclass(frozen=True)
class FoundPath:
    """What a search has found for its targets."""

    search: Search
    grid: SearchGrid
    table: PathTable
    minima: Minima
    by_reml: Mask  #: the targets whose criterion is REML
    y_squares: Vector
    estimated: str  #: as in `PathSums`

    @classmethod
    def of(cls, found: PathSearch) -> "FoundPath":
        search = found.config.search
        table = PathTable.of(found)
        minima = table.minima(search)
        by_reml = np.resize(found.criterion.curves().by_reml, found.systems.t)
        y_squares = found.systems.grams.whole.y.squares
        remark = estimated(found, minima.alpha)
        return cls(search, found.grid, table, minima, by_reml, y_squares, remark)

    @classmethod
    def side_by_side(cls, paths: list["FoundPath"]) -> "FoundPath":
        first = paths[0]
        table = PathTable.side_by_side([path.table for path in paths])
        if first.search.per_target:  # each batch has converged over its own alphas
            minima = Minima(*np.hstack([path.minima for path in paths]))
        else:
            minima = table.minima(first.search)
        by_reml = np.hstack([path.by_reml for path in paths])
        y_squares = np.hstack([path.y_squares for path in paths])
        return cls(first.search, first.grid, table, minima, by_reml, y_squares, first.estimated)

    def refined(self, solve: Callable[[Vector], PathTable] | None = None) -> "FoundPath":
        """With a row for a shared minimum between the points of the grid.

        Unless there is a way to `solve` at that alpha, the row is interpolated.
        """
        if self.search.per_target or not self.search.refines:
            return self
        known = self.table.converged_span()
        best = between_points(known.alphas, shared_curve(known.errors)[:, None], _POINTS).alpha
        if best[0] in known.alphas:
            return self
        if solve is None:
            values = (interpolated(known.alphas, each, best[0])[None] for each in known[1:])
            row = PathTable(best, *values)
        else:
            row = solve(best)
        if not row.converged.all():
            return self
        table = PathTable(*map(np.concatenate, zip(self.table, row, strict=True)))
        table = table.taken(np.argsort(table.alphas))
        return replace(self, table=table, minima=table.minima(self.search))

    def explain(self, run_log: RunLog) -> None:
        missing = len(np.unique(self.table.alphas[~self.table.converged]))
        if missing:
            run_log.explain(
                f"{missing:,} of the {self.grid.candidates.sum():,} alphas had not converged when "
                "the search stopped, and are NaN."
            )
        run_log.explain(self.estimated)

    def added_to(self, solution: Solution, coef: PathCoefficients | None) -> Solution:
        """The `solution` at the alphas that were chosen, told how they were."""
        search = self.search
        table = self.table
        by_reml = self.by_reml
        assert search.criterion is not None
        selection = Selection(
            "reml" if by_reml.all() else search.criterion,
            table.errors,
            table.fold_errors.swapaxes(0, 1).copy() if search.criterion == "folds" else None,
            search.per_target,
            on_edge=bool(table.converged.any()) and is_on_edge(search, self.minima.alpha),
            scoring=search.score_name,
            own_errors=self.minima.error if search.per_target else None,
            by_reml=by_reml.astype(np.float64) if by_reml.any() and not by_reml.all() else None,
        )
        sums = PathSums(table.df, table.rss, table.gcv, self.y_squares, self.estimated)
        y_ndim = solution.targets.ndim
        path = IteratedPath(table.alphas, None, y_ndim, _sums=sums, _coefficients=coef)  # type: ignore[arg-type]
        return replace(solution, selection=selection, iterated=path)
