"""What a fit keeps that has eliminated a large factor."""

import numbers
from dataclasses import KW_ONLY, fields, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq

from dridge.core.arrays import Floats, Indices, Matrix, Spans, Vector, level_mask
from dridge.core.by_target import axes, in_memory
from dridge.core.errors import advice, warn
from dridge.core.limits import LARGEST_ORDER
from dridge.core.records import record
from dridge.elimination.criteria import AlphaByAlpha
from dridge.elimination.dependence import MOST_PROBED
from dridge.elimination.schur import N_PROBES, N_SAMPLES
from dridge.elimination.system import Elimination, elimination_bytes
from dridge.engine import Executor, MemoryEstimate
from dridge.results.deferred import DeferredPrimal
from dridge.results.iterated import PathSums
from dridge.results.path import RidgePath, checked_alphas, checked_targets
from dridge.spectral.accuracy import TOLERANCE, describe
from dridge.spectral.decomposition import Decomposition

#: Beside the largest factor, those with more levels than this are listed only on request.
_LISTED_LEVELS = 100

_TOO_MANY = (
    "The levels beside the largest factor are too many to factor within the budget and the limit"
)


def estimation_note(elimination: Elimination) -> str:
    """Sentences on what is not exact in the degrees of freedom, or none."""
    notes = []
    if elimination.penalises_levels and elimination.iterates(for_inverse=True):
        notes.append(
            f"{_TOO_MANY}. So the degrees of freedom, and with them the noise variance, GCV and "
            f"REML, are estimated from {N_PROBES} seeded probes."
        )
    if not elimination.has_whole_rank:
        notes.append(
            f"The unpenalised factors have over {MOST_PROBED} dependences that no two of them "
            "explain, and only so many were counted. So the degrees of freedom are an upper bound."
        )
    return " ".join(notes)


def warn_of_sampled_variances() -> None:
    warn(
        f"{_TOO_MANY}. So the standard errors that involve levels are estimated from {N_SAMPLES} "
        f"seeded draws, each to within about {(2 * N_SAMPLES) ** -0.5:.0%}.",
        UserWarning,
    )


def unlisted_factors(spans: Spans) -> Spans:
    """Those that count as eliminated."""
    return tuple(span for span in spans if span[1] - span[0] > _LISTED_LEVELS)


@record
class DeferredLevels(DeferredPrimal):
    """Sparse statistics. Few questions need their decomposition, which takes a dense matrix."""

    def __getstate__(self) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def of(cls, elimination: Elimination, keeps_basis: bool) -> "DeferredLevels":
        statistics = elimination.statistics
        made = cls(statistics, elimination.penalty, TOLERANCE[statistics.precision], keeps_basis)
        vars(made)["_elimination"] = elimination
        return made

    def memory(self) -> MemoryEstimate:
        p = self.statistics.n_features
        work = f"The {p:,} × {p:,} matrix behind coef_covariance, singular values and their plots"
        if p > LARGEST_ORDER:
            return MemoryEstimate.impossible(
                f"{work} is beyond the limit of order {LARGEST_ORDER:,}."
            )
        return replace(super().memory(), work=work)

    @property
    def elimination(self) -> Elimination:
        """It keeps to the budget that is in force now."""
        gram = self.statistics.sparse_gram
        p = self.statistics.n_features
        executor = Executor.start(here=True)
        needed = elimination_bytes(p, gram.spans, self.statistics.n_targets, gram.n_pairs)
        if "_elimination" not in vars(self):
            executor.estimate(
                "The algebra behind df_, uncertainty and the report", needed
            ).require()
            made = Elimination(in_memory(self.statistics), self.penalty, executor.spare - needed)
            vars(self)["_elimination"] = made
        elimination: Elimination = vars(self)["_elimination"]
        elimination.allow(executor.spare - needed)
        return elimination


@record
class Figures:
    """What the report and the table of coefficients need of a fit, for each target."""

    df: Vector
    rss: Vector
    y_squares: Vector  #: about the mean
    noise_variance: Vector
    estimated: str = ""  #: sentences on what is not exact

    by_target = axes("df", "rss", "y_squares", "noise_variance")


@record
class Eliminated:
    """Its figures are worked out when they are asked for, and kept here once the sums are gone."""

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
    df = _df_of_all(curves, alphas)
    return PathSums(
        df, curves.rss(alphas), curves.gcv(alphas), y_squares, estimation_note(elimination)
    )


def _df_of_all(curves: AlphaByAlpha, alphas: Vector) -> Vector:
    """With the unpenalised columns', but not the intercept's."""
    return (
        curves.n_unpenalised - curves.system.elimination.penalty.fit_intercept + curves.df(alphas)
    )


class Fitted(NamedTuple):
    coef: Matrix  # (t, p)
    intercept: Vector


@record
class EliminatedPath(RidgePath):
    """Each alpha takes a factorization. The sums that a search has found along it are kept."""

    _: KW_ONLY
    _sums: PathSums | None = None

    by_target = axes("_source", "_sums")

    def __getstate__(self) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def elimination(self) -> Elimination:
        if not isinstance(self._source, DeferredLevels):
            raise ValueError(
                "This needs the sums of the rows, which were left out when the model was saved or "
                "pickled, since they would show some rows, as the sums of a level with one row do. "
                + advice("To keep them, fit it with {store_basis}.", store_basis=True)
            )
        return self._source.elimination

    @cached_property
    def _fit(self) -> Decomposition:
        self.elimination  # noqa: B018 (it says if the sums were withheld)
        return super()._fit

    @cached_property
    def curves(self) -> AlphaByAlpha:
        return AlphaByAlpha.of(self.elimination, self.elimination.unit)

    def _largest_square(self) -> float:
        return self.curves.largest_square()

    def sums(self) -> PathSums:
        return self._sums or path_sums(self.curves, self.alphas)

    def _df(self, alphas: Vector) -> Vector:
        return _df_of_all(self.curves, alphas)

    def figures(self, alpha: Vector) -> Figures:
        """With each target at its own `alpha`."""
        elimination = self.elimination
        known = vars(self).setdefault("_figures", {})
        if alpha.tobytes() not in known:
            df, rss = self.curves.at_own(alpha)
            left = self.curves.system.n_contrasts - df
            known[alpha.tobytes()] = Figures(
                df + elimination.n_unpenalised - elimination.penalty.fit_intercept,
                rss,
                elimination.statistics.scatter.y_squares,
                rss / np.where(left > 1e-6, left, np.nan),
                estimation_note(elimination),
            )
        return known[alpha.tobytes()]

    def trace(self, alphas: Vector, target: int, columns: Indices) -> tuple[Vector, Matrix]:
        """At each alpha, the df and some of one target's coefficients, unchecked."""
        elimination = self.elimination
        targets = np.array([target])
        coef = np.empty((len(alphas), len(columns)))
        for row, alpha in zip(coef, alphas, strict=True):
            factorized = elimination.at(alpha * elimination.unit)
            row[:] = factorized.coefficients(factorized.fit(targets), targets)[0][0, columns]
        return self._df(alphas), coef

    def alpha_for_df(self, df: float) -> float:
        """As for any `RidgePath`. Beyond the ends of the grid it takes a decomposition."""
        grid = self.alphas[self.alphas > 0]
        ends = np.log([grid.min(), grid.max()]) if len(grid) else np.zeros(2)
        most, least = self._df(np.exp(ends))
        if not (isinstance(df, numbers.Real) and least < float(df) < most):
            return super().alpha_for_df(df)
        return float(np.exp(brentq(lambda log: self._df(np.exp([log]))[0] - df, *ends)))

    @property
    def df(self) -> Vector:
        """Effective degrees of freedom at each alpha, not counting the intercept."""
        return self.sums().df.copy()

    @property
    def rss(self) -> Matrix:
        """The weighted residual sum of squares at each alpha."""
        return self._like_y(np.array(self.sums().rss), axis=1)

    @property
    def gcv(self) -> Matrix:
        """Generalised cross-validation, n·RSS/(n − k)², at each alpha."""
        return self._like_y(np.array(self.sums().gcv), axis=1)

    def coef(
        self, alpha: float | None = None, *, targets: ArrayLike | slice | None = None
    ) -> Matrix:
        """As for any `RidgePath`."""
        found = self._fitted(alpha, targets)
        return super().coef(alpha, targets=targets) if found is None else found.coef

    def intercept(
        self, alpha: float | None = None, *, targets: ArrayLike | slice | None = None
    ) -> Floats:
        """As for any `RidgePath`."""
        found = self._fitted(alpha, targets)
        return super().intercept(alpha, targets=targets) if found is None else found.intercept[()]

    def _fitted(self, alpha: float | None, targets: ArrayLike | slice | None) -> Fitted | None:
        """None where only a decomposition will do."""
        elimination = self.elimination
        alphas = self.alphas if alpha is None else checked_alphas(alpha, "alpha")
        if elimination.penalises_levels and not alphas.all():
            return None
        count = len(elimination.yy)
        everything = self._like_y(np.arange(count), axis=0)
        chosen = np.asarray(everything if targets is None else checked_targets(targets, count))
        flat = chosen.ravel()
        coef = np.empty((alphas.size, chosen.size, len(elimination.unit) - 1))
        intercept = np.empty(coef.shape[:2])
        for i, each in enumerate(alphas.ravel()):
            try:
                factorized = elimination.at(each * elimination.unit)
                fit = factorized.fit(flat)
            except np.linalg.LinAlgError:
                return None
            coef[i], intercept[i] = factorized.coefficients(fit, flat)
            error = factorized.error_estimate(fit, flat).error
            if error > self._tolerance_at(
                np.array([each]), TOLERANCE[elimination.statistics.precision]
            ):
                if self._source.memory().fits:  # type: ignore[union-attr]
                    return None
                warn(
                    f"The coefficients at alpha = {each:.3g} may be {describe(error)}. Use a "
                    "larger alpha."
                )
        shape = (*alphas.shape, *chosen.shape)
        return Fitted(coef.reshape(*shape, -1), intercept.reshape(shape))
