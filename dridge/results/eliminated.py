"""What a fit keeps that has eliminated a large factor."""

import numbers
from collections.abc import Iterator
from dataclasses import KW_ONLY, fields, replace
from functools import cached_property

import numpy as np
from scipy.optimize import brentq

from dridge.core.arrays import Indices, Matrix, Spans, Vector, level_mask
from dridge.core.by_target import axes, in_memory
from dridge.core.errors import advice, warn
from dridge.core.limits import LARGEST_ORDER
from dridge.core.records import record
from dridge.elimination.criteria import AlphaByAlpha
from dridge.elimination.dependence import MOST_PROBED
from dridge.elimination.schur import N_PROBES, TOO_MANY
from dridge.elimination.system import Elimination, elimination_bytes
from dridge.engine import Executor, MemoryEstimate
from dridge.results.deferred import DeferredPrimal
from dridge.results.figures import Figures
from dridge.results.iterated import PathSums, SummedPath
from dridge.results.path import refuse_lost_digits, spread_of
from dridge.spectral.accuracy import describe
from dridge.spectral.decomposition import Decomposition

#: Beside the largest factor, those with more levels than this are listed only on request.
_LISTED_LEVELS = 100


def estimation_note(elimination: Elimination) -> str:
    """Sentences on what is not exact in the degrees of freedom, or none."""
    notes = []
    if elimination.penalises_levels and elimination.iterates(for_inverse=True):
        notes.append(
            f"{TOO_MANY}. So the degrees of freedom, and with them the noise variance, GCV and "
            f"REML, are estimated from {N_PROBES} seeded probes."
        )
    if not elimination.has_whole_rank:
        notes.append(
            f"The unpenalised factors have over {MOST_PROBED} dependences that no two of them "
            "explain, and only so many were counted. So the degrees of freedom are an upper bound."
        )
    return " ".join(notes)


def unlisted_factors(spans: Spans) -> Spans:
    """The factors whose levels are too many to list in a table of coefficients."""
    return tuple(span for span in spans if span[1] - span[0] > _LISTED_LEVELS)


@record
class DeferredLevels(DeferredPrimal):
    """Sparse statistics. Few questions need their decomposition, which takes a dense matrix."""

    def memory(self) -> MemoryEstimate:
        p = self.statistics.n_features
        work = f"The {p:,} × {p:,} matrix behind coef_covariance, singular values and their plots"
        if p > LARGEST_ORDER:
            return MemoryEstimate.impossible(
                f"{work} is beyond the limit of order {LARGEST_ORDER:,}."
            )
        return replace(super().memory(), work=work)


@record
class Eliminated:
    """What a solution knows of its elimination. It holds figures only once the sums are gone."""

    unlisted: Spans
    estimated: str  #: sentences on what was not exact in the choice of alpha
    figures: Figures | None = None
    #: The posterior standard errors of the `listed` columns and then of the intercept.
    errors: Matrix | None = None

    by_target = axes("figures", errors=0)

    def listed(self, p: int) -> Indices:
        return np.flatnonzero(~level_mask(self.unlisted, p))


def path_sums(curves: AlphaByAlpha, alphas: Vector) -> PathSums:
    elimination = curves.system.elimination
    y_squares = elimination.statistics.scatter.y_squares
    note = estimation_note(elimination)
    return PathSums(curves.df(alphas), curves.rss(alphas), curves.gcv(alphas), y_squares, note)


@record
class EliminatedPath(SummedPath):
    """Each alpha takes a factorization. The sums that a search has found along it are kept."""

    _: KW_ONLY
    _sums: PathSums | None = None

    by_target = axes("_source", "_sums")

    def __getstate__(self) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def of(
        cls, elimination: Elimination, grid: Vector, sums: PathSums | None, *, keeps_basis: bool
    ) -> "EliminatedPath":
        statistics = elimination.statistics
        source = DeferredLevels(statistics, elimination.penalty, elimination.tolerance, keeps_basis)
        path = cls(grid, source, statistics.targets.ndim, _sums=sums)
        vars(path)["_elimination"] = elimination
        return path

    @property
    def _levels(self) -> DeferredLevels:
        if not isinstance(self._source, DeferredLevels):
            raise ValueError(
                "This needs the sums of the rows, which were left out when the model was saved or "
                "pickled, since they would show some rows, as the sums of a level with one row do. "
                + advice("To keep them, fit it with {store_basis}.", store_basis=True)
            )
        return self._source

    @property
    def elimination(self) -> Elimination:
        """It is made once, and keeps to the budget that is in force now."""
        statistics = self._levels.statistics
        gram = statistics.sparse_gram
        executor = Executor.start(here=True)
        needed = elimination_bytes(
            statistics.n_features, gram.spans, statistics.n_targets, gram.n_pairs
        )
        spare_bytes = executor.spare - needed
        elimination = vars(self).get("_elimination")
        if elimination is None:
            work = "The algebra behind df_, uncertainty and the report"
            executor.estimate(work, needed).require()
            elimination = Elimination(in_memory(statistics), self._levels.penalty, spare_bytes)
            vars(self)["_elimination"] = elimination
        elimination.allow(spare_bytes)
        return elimination

    @cached_property
    def _fit(self) -> Decomposition:
        return self._levels.decompose()

    @cached_property
    def curves(self) -> AlphaByAlpha:
        return AlphaByAlpha.of(self.elimination, self.elimination.unit)

    def _largest_square(self) -> float:
        return self.curves.largest_square()

    def sums(self) -> PathSums:
        return self._sums or path_sums(self.curves, self.alphas)

    def figures(self, alpha: Vector) -> Figures:
        """The figures of each target at its own `alpha`."""
        elimination = self.elimination
        df, rss = self.curves.at_own(alpha)
        left = self.curves.system.n_contrasts - df
        return Figures(
            elimination.fixed_df + df,
            rss,
            elimination.statistics.scatter.y_squares,
            rss / np.where(left > 1e-6, left, np.nan),
            estimation_note(elimination),
        )

    def alphas_to_trace(self) -> Vector | None:
        positive = self.alphas[self.alphas > 0]
        return np.unique(positive) if len(positive) > 1 else None

    def _spread(self) -> Vector:
        statistics = self._levels.statistics
        return spread_of(statistics.scatter.x_squares / statistics.x_mean.weight, statistics.x_mean)

    def _trace(self, alphas: Vector, target: int, columns: Indices) -> tuple[Vector, Matrix]:
        if self.alphas_to_trace() is None:
            return super()._trace(alphas, target, columns)
        elimination = self.elimination
        fits = (elimination.at(a * elimination.unit).solved(np.array([target])) for a in alphas)
        return self.curves.df(alphas), np.array([fit.coef[0, columns] for fit in fits])

    def alpha_for_df(self, df: float) -> float:
        """As for any `RidgePath`. Beyond the ends of the grid it takes a decomposition."""
        grid = self.alphas[self.alphas > 0]
        ends = np.log([grid.min(), grid.max()]) if len(grid) else np.zeros(2)
        most, least = self.curves.df(np.exp(ends))
        if not (isinstance(df, numbers.Real) and least < float(df) < most):
            return super().alpha_for_df(df)
        return float(np.exp(brentq(lambda log: self.curves.df(np.exp([log]))[0] - df, *ends)))

    @property
    def _shape(self) -> tuple[int, ...]:
        statistics = self._levels.statistics
        return statistics.n_targets, statistics.n_features

    def _along(self, alphas: Vector, targets: Indices) -> Iterator[tuple[Matrix, Vector]]:
        """By a decomposition where elimination fails, or is inaccurate and there is room.

        An error is known only once its alpha is solved, so the warnings come after the last.
        """
        elimination = self.elimination
        decomposed = []
        errors = {}
        tolerances = self._tolerance_at(alphas, elimination.tolerance)
        for alpha, tolerance in zip(alphas, tolerances, strict=True):
            solved = None
            if alpha or not elimination.penalises_levels:
                solved = elimination.solve(alpha * elimination.unit, targets)
            if solved is None or (solved.error > tolerance and self._levels.memory().fits):
                refuse_lost_digits(self._fit, alpha)
                decomposed.append(alpha)
                yield self._at(alpha, targets)
            else:
                if solved.error > tolerance:
                    errors[alpha] = solved.error
                yield solved.coef, solved.intercept
        if decomposed:
            self._check_accuracy(np.array(decomposed))
        if errors:
            warn(
                f"The coefficients at alpha ≤ {max(errors):.3g} may be "
                f"{describe(max(errors.values()))}. Use a larger alpha."
            )
