"""The outcome of a fit: all that a fitted model is made from."""

from collections.abc import Callable
from dataclasses import KW_ONLY
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dridge.arrays import Indices, Mask, Matrix, Vector
from dridge.by_target import axes, in_memory
from dridge.engine import Plan
from dridge.errors import advice
from dridge.records import record
from dridge.results.deferred import DeferredDual, DeferredPrimal, Withheld
from dridge.results.iterated import IteratedPath, interpolated, refuse_decomposition
from dridge.results.path import Path, RidgePath
from dridge.schema import Schema
from dridge.selection.choice import Selection
from dridge.spectral.decomposition import Decomposition
from dridge.spectral.fixed_effects import FixedEffects
from dridge.spectral.penalty import Penalty
from dridge.spectral.spectrum import Spectrum
from dridge.summaries.statistics import Statistics
from dridge.summaries.triangle import Triangle

#: A fit that keeps at most this share of each direction has left its columns out.
_NOTHING_LEFT = 1e-3


@record
class Solution:
    """What every family gives."""

    _: KW_ONLY
    alpha: Vector  # (t,)
    solver: str
    n_samples: int
    n_dropped: int
    features: Schema
    targets: Schema
    plan: Plan = Plan()
    path: Path | None = None  #: None from a solver that makes no decomposition
    selection: Selection | None = None
    n_iter: int = 1  #: the passes of an iterative solver; a direct one counts as 1
    notes: tuple[str, ...] = ()  #: on the stored data
    #: Under `missing="mean"`: what stands for NaN in each column; NaN if it was never present.
    means: Vector | None = None
    #: The weighted means of the columns over the rows that were fitted, if no basis holds them.
    #: Empty where they were withheld.
    x_mean: Vector | None = None
    has_lags: bool = False  #: whether rows with unknown lags were left out of the fit

    @property
    def training_means(self) -> Vector | None:
        """What stands for an unknown lag. Only a model that was saved may lack them."""
        return self.x_mean

    @property
    def spectrum(self) -> Spectrum | None:
        return None if self.path is None else self.path._spectrum()

    @property
    def whole_path(self) -> Any:
        """The path of all the targets, or None."""
        return self.path

    @property
    def grid(self) -> Vector:
        return self.whole_path.alphas

    @property
    def sample_counts(self) -> Indices:
        """The rows that each target was fitted to."""
        return np.full(len(self.alpha), self.n_samples)

    def by_part(self, function: Callable[[Any], Any], axis: int = -1) -> Any:
        """`function` of each solution with one set of rows, joined along the targets' `axis`."""
        return function(self)

    def of_target(self, target: int) -> tuple[Any, int]:
        """The solution that has this target's rows, and its place there."""
        return self, target

    @property
    def best(self) -> Indices:
        """The place of each target's alpha among the path's."""
        order = np.argsort(self.grid, kind="stable")
        return order[np.searchsorted(self.grid[order], self.alpha).clip(max=len(order) - 1)]


@record
class LinearSolution(Solution):
    _: KW_ONLY
    coef: Any  # (t, p), and `Lazy` if it is factored or stored
    intercept: Vector  # (t,)
    penalty: Penalty
    path: RidgePath | None = None
    statistics: Statistics | None = None  #: what `partial_fit` continues from
    positive: bool = False  #: whether the coefficients were kept from being negative
    iterated: IteratedPath | None = None  #: in place of `path`, where "cg" chose alpha
    fixed_effects: FixedEffects | None = None  #: None if every factor is penalised

    by_target = axes("alpha", "intercept", "selection", "path", "statistics", "iterated", coef=0)

    @property
    def whole_path(self) -> Any:
        return self.path or self.iterated

    @property
    def training_means(self) -> Vector | None:
        if self.x_mean is not None:
            return self.x_mean
        if (statistics := self.kept_statistics) is not None:
            return statistics.x_mean.value
        source: Any = None if self.path is None else self.path._source
        return None if source is None else source.basis.x_mean.value

    @property
    def is_deferred(self) -> bool:
        """Whether the fit made no decomposition, and the first question that needs one does."""
        return self.path is not None and not isinstance(self.path._source, Decomposition)

    @property
    def undecomposed(self) -> DeferredPrimal | DeferredDual | Withheld | None:
        """What the decomposition would be made from, if it has yet to be made."""
        if self.path is None or isinstance(self.path._source, Decomposition):
            return None
        return None if "_fit" in vars(self.path) else self.path._source

    @property
    def keeps_basis(self) -> bool:
        source = None if self.path is None else self.path._source
        if isinstance(source, DeferredPrimal | Withheld):
            return source.keeps_basis
        return source is not None and source.basis.vectors is not None

    @property
    def kept_statistics(self) -> Statistics | None:
        source = None if self.path is None else self.path._source
        return source.statistics if isinstance(source, DeferredPrimal) else self.statistics

    def decomposition(self, purpose: str) -> Decomposition:
        if self.positive:
            raise ValueError(
                f"{purpose} has no meaning under positive=True, where the fit is not linear in y. "
                "Fit with positive=False."
            )
        if self.path is None:
            refuse_decomposition(purpose, self.solver)
        return self.path._fit

    def left_out(self, targets: slice = slice(None)) -> Mask:
        """For each of these `targets`, the penalised columns that its chosen alpha leaves out.

        The data bounds their prior variance but does not make it 0, so a posterior that takes that
        alpha as known says nothing of these coefficients.
        """
        alpha = self.alpha[targets]
        if self.selection is None or (spectrum := self.spectrum) is None or len(self.grid) == 1:
            return np.zeros((len(alpha), self.features.width), bool)
        is_gone = alpha * _NOTHING_LEFT >= spectrum.singular_values.max(initial=0) ** 2
        is_penalised = self.penalty.factors > 0
        if self.penalty.rotation is not None:  # any column may have a share in the null space
            is_penalised = np.full(len(is_penalised), is_penalised.all())
        return np.outer(is_gone, is_penalised)

    def coef_at(self, alpha: Vector, purpose: str) -> Any:
        """The coefficients with each target at its own alpha, unchecked. Shape (t, p)."""
        fit, path = self.decomposition(purpose), self.path
        assert path is not None
        if path._stored_coef is not None and np.isin(alpha, path.alphas).all():
            at = np.argmax(path.alphas[:, None] == alpha, axis=0)
            return path._stored_coef[at, np.arange(len(alpha))]
        fit.basis.require_vectors(purpose + " off the grid" * (path._stored_coef is not None))
        return fit.own_coef(alpha)

    def path_coef(self, alphas: Vector, target: int, columns: Indices, purpose: str) -> Matrix:
        """Some of one target's coefficients at each alpha, unchecked. Shape (a, columns)."""
        assert self.path is not None
        if self.path._stored_coef is None or not np.isin(alphas, self.path.alphas).all():
            self.path._fit.basis.require_vectors(purpose)
        return np.array([self.path._coef_at(a, np.array([target]))[0, columns] for a in alphas])

    @property
    def estimated(self) -> str:
        """A sentence on what the `iterated` path has only estimated."""
        return "" if self.iterated is None else self.iterated._sums.estimated

    def iterated_trace(self, target: int) -> tuple[Vector, Vector, Matrix, Vector]:
        """The alphas that have coefficients, df and one target's there, and the columns' spread."""
        assert self.iterated is not None
        kept, (alphas, first) = self.iterated._kept(), np.unique(self.grid, return_index=True)
        order = np.argsort(kept.alphas)
        df = self.iterated.df[first][np.isin(alphas, kept.alphas)]
        return kept.alphas[order], df, kept.coef[:, target][order], kept.spread

    def iterated_at_alpha(self) -> dict[str, Vector]:
        """Each target's `df`, `r2` and `noise_variance`, from the `iterated` path."""
        assert self.iterated is not None
        sums, grid = self.iterated._sums, self.grid
        df = np.array([interpolated(grid, sums.df, alpha) for alpha in self.alpha])
        rss = np.array(list(map(partial(interpolated, grid), np.asarray(sums.rss).T, self.alpha)))
        lost = np.divide(rss, sums.y_squares, out=1.0 * (rss > 0), where=sums.y_squares != 0)
        left = self.n_samples - self.penalty.fit_intercept - df
        return {"df": df, "r2": 1 - lost, "noise_variance": rss / np.where(left > 0, left, np.nan)}

    def statistics_behind(self) -> Statistics:
        """Those of the rows that were fitted."""
        if self.kept_statistics is not None:
            return in_memory(self.kept_statistics)
        fit = None if self.path is None else self.path._fit
        if fit is None or fit.basis.vectors is None or not fit.basis.fit_intercept:
            raise ValueError(
                "partial_fit cannot continue from this fit, which kept too little of its rows. "
                f'It was made by solver="{self.solver}". Fit them with solver="gram" or with '
                "partial_fit itself, and if the model is to be saved or pickled, also "
                + advice("with {store_basis}.", store_basis=True)
            )
        basis, spectrum, (rows, targets) = fit.basis, fit.spectrum, fit.factor()
        return Statistics(
            self.n_samples,
            self.n_dropped,
            "float32" if fit.accuracy.noise > 1e-10 else "float64",
            basis.x_mean,
            basis.y_mean,
            Triangle(rows, targets, spectrum.residual),
            self.features,
            self.targets,
            self.notes,
        )


@record
class ClassifierSolution(LinearSolution):
    classes: NDArray[Any]
    multilabel: bool


@record
class ComponentSolution(LinearSolution):
    """Of PCR. Its `alpha` is only where the accuracy was checked; its `path` has the spectrum."""

    n_components: int
    criterion: str = "gcv"  #: what chose that number, if it was not given
