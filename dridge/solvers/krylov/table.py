"""What a search has found at each alpha, and the choice that follows from it."""

from typing import NamedTuple

import numpy as np

from dridge.core.arrays import Floats, Indices, Mask, Matrix, Vector
from dridge.results.iterated import IteratedPath, PathCoefficients, PathSums, interpolated
from dridge.selection.choice import Selection, is_on_edge
from dridge.selection.grid import shared_curve
from dridge.selection.refining import Minima, between_points, on_grid
from dridge.selection.search import Search
from dridge.solvers.krylov.search import PathSearch

#: Alpha is refined from so many points. More would magnify what the iteration leaves undone.
_POINTS = 7


class PathTable(NamedTuple):
    """The results at the alphas of the path, each with an alpha axis first. NaN is unconverged."""

    alphas: Vector
    errors: Matrix
    fold_errors: Floats
    df: Vector
    rss: Matrix
    gcv: Matrix

    @classmethod
    def of(cls, found: PathSearch) -> "PathTable":
        """At the candidates, ascending."""
        curves = found.curves()
        systems = found.systems
        df = found.traces.samples.mean(axis=1) + systems.n_unpenalised - systems.centred
        has_rss = found.residuals.converged
        has_df = found.traces.converged
        table = cls(
            found.grid.alphas,
            _where(curves.converged, curves.errors),
            _where(curves.converged, np.moveaxis(found.tests.of_each, 1, 0)),
            _where(has_df, df),
            _where(has_rss, found.residuals.rss),
            _where(has_rss & has_df, found.gcv()),
        )
        return table.taken(np.flatnonzero(found.grid.candidates)[::-1])

    @classmethod
    def side_by_side(cls, tables: list["PathTable"]) -> "PathTable":
        """With the targets of them all. df is the first that any has at each alpha."""
        alphas, errors, fold_errors, df, rss, gcv = zip(*tables, strict=True)
        first = np.isnan(df).argmin(axis=0)
        return cls(
            alphas[0],
            np.hstack(errors),
            np.concatenate(fold_errors, axis=-1),
            np.array(df)[first, np.arange(len(first))],
            np.hstack(rss),
            np.hstack(gcv),
        )

    @property
    def converged(self) -> Mask:
        return np.all(~np.isnan(self.errors), axis=1)

    def taken(self, rows: Indices) -> "PathTable":
        return PathTable(*(each[rows] for each in self))

    def converged_span(self) -> "PathTable":
        """From the first alpha that has converged to the last."""
        rows = np.flatnonzero(self.converged)
        return self.taken(np.arange(rows[0], rows[-1] + 1) if len(rows) else rows)

    def with_row(self, row: "PathTable") -> "PathTable":
        joined = PathTable(*map(np.concatenate, zip(self, row, strict=True)))
        return joined.taken(np.argsort(joined.alphas))

    def row_at_minimum(self) -> "PathTable | None":
        """Interpolated where the mean curve is least. None if that is at a point of the grid."""
        known = self.converged_span()
        if not len(known.alphas):
            return None
        alphas = between_points(known.alphas, shared_curve(known.errors)[:, None], _POINTS).alpha
        if alphas[0] in known.alphas:
            return None
        row = (interpolated(known.alphas, values, alphas[0])[None] for values in known[1:])
        return PathTable(alphas, *row)

    def minima(self, search: Search) -> Minima:
        """For each target: of its curve, or of the mean. If none converged, the largest alpha."""
        known = self.converged_span()
        if not len(known.alphas):
            found = Minima(self.alphas.max(keepdims=True), np.full(1, np.nan))
        elif not search.per_target:
            converged = known.taken(np.flatnonzero(known.converged))
            found = on_grid(converged.alphas, shared_curve(converged.errors)[:, None])
        elif search.refines:
            found = between_points(known.alphas, known.errors, _POINTS)
        else:
            found = on_grid(known.alphas, known.errors)
        return Minima(*(np.broadcast_to(each, self.errors.shape[1]).copy() for each in found))

    def selection(self, search: Search, found: Minima, by_reml: Mask) -> Selection:
        """`by_reml` marks the targets for which REML took over from the criterion."""
        assert search.criterion is not None
        has_folds = search.criterion == "folds"
        is_mixed = by_reml.any() and not by_reml.all()
        return Selection(
            "reml" if by_reml.all() else search.criterion,
            self.errors,
            np.moveaxis(self.fold_errors, 0, 1).copy() if has_folds else None,
            search.per_target,
            on_edge=not np.isnan(found.error).all() and is_on_edge(search, found.alpha),
            scoring=None if search.scoring is None else search.scoring.name,
            own_errors=found.error if search.per_target else None,
            by_reml=by_reml.astype(np.float64) if is_mixed else None,
        )

    def path(
        self, y_ndim: int, y_squares: Vector, estimated: str, coef: PathCoefficients | None
    ) -> IteratedPath:
        sums = PathSums(self.df, self.rss, self.gcv, y_squares, estimated)
        return IteratedPath(self.alphas, None, y_ndim, _sums=sums, _coefficients=coef)  # type: ignore[arg-type]


def _where(known: Mask, values: Floats) -> Floats:
    return np.where(known, values.T, np.nan).T
