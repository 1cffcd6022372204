"""The outcome of a fit: all that a fitted model is made from."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, replace
from functools import cached_property
from typing import Any

import numpy as np

from dridge.columns.schema import Schema
from dridge.core.arrays import Floats, Indices, Labels, Mask, Matrix, Vector
from dridge.core.by_target import axes, in_memory, take
from dridge.core.errors import advice
from dridge.core.families import FAMILIES, Family
from dridge.core.records import record
from dridge.engine import Plan
from dridge.results.banded import BandFit
from dridge.results.deferred import Deferred, DeferredPrimal, DeferredSparse
from dridge.results.eliminated import DeferredLevels, Eliminated, EliminatedPath
from dridge.results.figures import Figures, component_figures, ridge_figures
from dridge.results.glm import GLMFit
from dridge.results.iterated import IteratedPath, refuse_decomposition
from dridge.results.kernel import KernelFit
from dridge.results.parts import PathOfParts, refuse_several_parts
from dridge.results.path import KernelPath, RidgePath
from dridge.results.scattering import columns_of, scattered
from dridge.selection.choice import Selection
from dridge.selection.truncation import Components
from dridge.spectral.accuracy import TOLERANCE
from dridge.spectral.decomposition import Decomposition
from dridge.spectral.fixed_effects import FixedEffects
from dridge.spectral.penalty import Penalty
from dridge.spectral.spectrum import Spectrum
from dridge.summaries.statistics import Statistics
from dridge.summaries.triangle import Triangle

#: A fit that keeps at most this share of each direction has left its columns out.
_NOTHING_LEFT = 1e-3


@record
class Classes:
    """What the targets of a classifier stand for."""

    labels: Labels
    multilabel: bool
    #: The scores over this are the logits of the classes, if the model is calibrated.
    temperature: float | None = None


@record
class Solution:
    """The one record of every fit. What only some fits have is None, or empty, in the others."""

    _: KW_ONLY
    alpha: Vector  # (t,)
    solver: str
    n_samples: int
    n_dropped: int
    features: Schema
    targets: Schema
    penalty: Penalty  #: of a kernel fit, it says only whether there is an intercept
    coef: Any = None  # (t, p), and `Lazy` if it is factored or stored
    intercept: Any = None  # (t,)
    plan: Plan = Plan()
    path: RidgePath | KernelPath | None = None  #: None from a solver that makes no decomposition
    iterated: IteratedPath | None = None  #: in place of `path`, where "cg" chose alpha
    selection: Selection | None = None
    statistics: Statistics | None = None  #: what `partial_fit` continues from
    n_iter: int = 1  #: the passes of an iterative solver; a direct one counts as 1
    notes: tuple[str, ...] = ()  #: on the stored data
    #: Under `missing="mean"`: what stands for NaN in each column; NaN if it was never present.
    means: Vector | None = None
    #: The weighted means of the columns over the rows that were fitted, if no basis holds them.
    #: Empty where they were withheld.
    x_mean: Vector | None = None
    has_lags: bool = False  #: whether rows with unknown lags were left out of the fit
    heaviest: float = 0.0  #: as in `Statistics`, of a part that has given those up
    positive: bool = False  #: whether the coefficients were kept from being negative
    fixed_effects: FixedEffects | None = None  #: None if every factor is penalised

    classes: Classes | None = None
    #: Of PCR, whose `alpha` is only where the accuracy was checked.
    components: Components | None = None
    bands: BandFit | None = None
    kernel: KernelFit | None = None  #: in place of `coef` and `intercept`
    eliminated: Eliminated | None = None
    glm: GLMFit | None = None  #: all else is then of the last of its weighted fits
    #: The `smooth_covariances`, if the sums that they follow from have been left out.
    smooths: tuple[Floats, ...] = ()

    #: Where targets have their own gaps, the solution for each set of rows. This one's arrays are
    #: then theirs, put together, and what needs a factorization only they have.
    parts: tuple["Solution", ...] = ()
    part_of: Indices | None = None  #: for each target; −1 if it has no rows

    by_target = axes(
        "alpha",
        "intercept",
        "selection",
        "path",
        "statistics",
        "iterated",
        "kernel",
        "eliminated",
        coef=0,
    )

    @property
    def each_part(self) -> tuple["Solution", ...]:
        """The solutions that have one set of rows: its parts, or else itself."""
        return self.parts or (self,)

    def of_parts(self, function: Callable[["Solution"], Any], axis: int = -1) -> Any:
        """`function` of `each_part`, joined along the targets' `axis`."""
        if self.part_of is None:
            return function(self)
        return scattered([function(part) for part in self.parts], self.part_of, axis)

    def of_target(self, target: int) -> tuple["Solution", int]:
        """The solution that has this target's rows, and its place there."""
        if self.part_of is None:
            return self, target
        target %= len(self.part_of)
        number = self.part_of[target]
        if number < 0:
            raise ValueError(f"Target {target:,} has no rows, so it has no fit. Pick another.")
        return self.parts[number], int((self.part_of[:target] == number).sum())

    @property
    def has_noise(self) -> bool:
        """Whether it has standard errors. The misfit of classes coded as ±1 is no noise."""
        return self.classes is None or self.glm is not None

    @property
    def family(self) -> Family:
        assert self.glm is not None
        return FAMILIES[self.glm.family]

    @property
    def dispersion(self) -> float | None:
        """The noise variance of a row of weight 1, if a family fixes that."""
        return None if self.glm is None else self.family.dispersion

    @property
    def ridge_path(self) -> RidgePath | None:
        return self.path if isinstance(self.path, RidgePath) else None

    @property
    def whole_path(self) -> Any:
        """The path of all the targets, or None."""
        if self.part_of is None or self.parts[0].whole_path is None:
            return self.path or self.iterated
        paths = [part.whole_path for part in self.parts]
        return PathOfParts(paths, self.part_of, self.features.width)

    @property
    def _source(self) -> Decomposition | Deferred | None:
        return None if self.ridge_path is None else self.ridge_path._source

    @property
    def spectrum(self) -> Spectrum | None:
        return None if self.path is None else self.path._spectrum()

    @property
    def grid(self) -> Vector:
        return self.whole_path.alphas

    @property
    def best(self) -> Indices:
        """The place of each target's alpha among the path's."""
        order = np.argsort(self.grid, kind="stable")
        return order[np.searchsorted(self.grid[order], self.alpha).clip(max=len(order) - 1)]

    @property
    def sample_counts(self) -> Indices:
        """The rows that each target was fitted to."""
        if self.part_of is None:
            return np.full(len(self.alpha), self.n_samples)
        return np.array([*(part.n_samples for part in self.parts), 0])[self.part_of]

    @property
    def largest_part(self) -> "Solution":
        return max(self.each_part, key=lambda part: part.n_samples)

    @property
    def training_means(self) -> Vector | None:
        """What stands for an unknown lag. Only a model that was saved may lack them."""
        if self.x_mean is not None:
            return self.x_mean
        if self.parts:
            return self.largest_part.training_means
        if self.kernel is not None:  # a file of format 1 or 2 has only these to take them from
            return self.kernel.expansion.rows.mean(axis=0)
        statistics = self.kept_statistics()
        if statistics is not None:
            return statistics.x_mean.value
        source: Any = self._source
        return None if source is None else source.basis.x_mean.value

    @property
    def undecomposed(self) -> Deferred | None:
        """What the decomposition would be made from, if it has yet to be made."""
        source = self._source
        if source is None or isinstance(source, Decomposition) or "_fit" in vars(self.path):
            return None
        return source

    @property
    def sparse_rows(self) -> DeferredSparse | None:
        source = self._source
        return source if isinstance(source, DeferredSparse) else None

    @property
    def keeps_basis(self) -> bool:
        return self._source is not None and self._source.keeps_basis

    def kept_statistics(self) -> Statistics | None:
        """The statistics, if it has any. Tall sparse rows are summed now, within the budget."""
        source = self._source
        if isinstance(source, DeferredSparse) and not source.is_wide:
            source = source.summarized(self.features, self.targets, self.n_dropped)
        return source.statistics if isinstance(source, DeferredPrimal) else self.statistics

    def decomposition(self, purpose: str) -> Decomposition:
        """It gives the criteria and the coefficients at any alpha. V is in its `with_vectors`."""
        if self.bands is not None:
            raise ValueError(
                f"{purpose} follows one alpha, and a BandedRidgeCV has one for each band. Fit "
                "RidgeCV with a penalty_factor."
            )
        if self.parts:
            refuse_several_parts(purpose)
        if self.positive:
            raise ValueError(
                f"{purpose} has no meaning under positive=True, where the fit is not linear in y. "
                "Fit with positive=False."
            )
        if self.ridge_path is None:
            refuse_decomposition(purpose, self.solver)
        return self.ridge_path._fit

    @cached_property
    def plain_fits(self) -> list[tuple["Solution", Indices]]:
        """Fits that each have one set of rows and one decomposition, and their targets."""
        if self.part_of is not None:
            return [
                (plain, columns[own])
                for part, columns in zip(self.parts, columns_of(self.part_of), strict=True)
                for plain, own in part.plain_fits
            ]
        if self.bands is None:
            return [(replace(self), np.arange(len(self.alpha)))]  # itself would make a cycle
        columns = columns_of(self.bands.candidate_of)
        return [
            (self._under_factors(self.bands.bands.of_columns(factors), own), own)
            for factors, own in zip(self.bands.factors, columns, strict=True)
        ]

    def _under_factors(self, factors: Vector, targets: Indices) -> "Solution":
        """The plain fit of the targets that took one candidate. It decomposes when it must."""
        if self.statistics is None:
            raise ValueError(
                "Uncertainty needs the statistics of the rows, which this model did not keep. "
                + advice("Fit it with {store_basis}.", store_basis=True)
            )
        penalty = replace(self.penalty, factors=self.penalty.factors * factors)
        tolerance = TOLERANCE[self.statistics.precision]
        deferred, path = (
            (DeferredLevels, EliminatedPath) if self.eliminated else (DeferredPrimal, RidgePath)
        )
        later = deferred(take(self.statistics, targets), penalty, tolerance, True)
        return replace(
            self,
            alpha=self.alpha[targets],
            coef=self.coef[targets],
            intercept=self.intercept[targets],
            penalty=penalty,
            path=path(np.unique(self.alpha[targets]), later, 2),
            statistics=None,
            bands=None,
        )

    def of_plain_fits(self, function: Callable[["Solution"], Matrix]) -> Matrix:
        """`function` of each of `plain_fits`, joined along a first axis of targets."""
        if not self.parts and self.bands is None:
            return function(self)
        fit_of = np.full(len(self.alpha), -1)
        for number, (_, targets) in enumerate(self.plain_fits):
            fit_of[targets] = number
        return scattered([function(plain) for plain, _ in self.plain_fits], fit_of, axis=0)

    def left_out(self, targets: slice = slice(None)) -> Mask:
        """For each of these `targets`, the penalised columns that its chosen alpha leaves out.

        The data bounds their prior variance but does not make it 0, so a posterior that takes that
        alpha as known says nothing of these coefficients.
        """
        if self.glm is not None and self.glm.tuning is not None:
            return np.tile(self.glm.tuning.left_out, (len(self.alpha[targets]), 1))
        if self.bands is not None:
            return self.bands.columns_off(targets)
        if self.parts:
            return np.asarray(self.of_parts(Solution.left_out, axis=0)[targets] == 1)
        alpha = self.alpha[targets]
        if self.selection is None or self.path is None or len(self.grid) == 1:
            return np.zeros((len(alpha), self.features.width), bool)
        is_gone = alpha * _NOTHING_LEFT >= self.path._largest_square()
        is_penalised = self.penalty.factors > 0
        if self.penalty.rotation is not None:  # any column may have a share in the null space
            is_penalised = np.full(len(is_penalised), is_penalised.all())
        return np.outer(is_gone, is_penalised)

    def coef_at(self, alpha: Vector, purpose: str) -> Any:
        """The coefficients with each target at its own alpha, unchecked. Shape (t, p)."""
        fit = self.decomposition(purpose)
        path = self.ridge_path
        assert path is not None
        if path._stored_coef is not None and np.isin(alpha, path.alphas).all():
            at = np.argmax(path.alphas[:, None] == alpha, axis=0)
            return path._stored_coef[at, np.arange(len(alpha))]
        if not fit.keeps_basis:
            off_grid = f"{purpose} off the grid"
            fit.basis.require_vectors(purpose if path._stored_coef is None else off_grid)
        return fit.own_coef(alpha)

    def trace(self, alphas: Vector, target: int, most: int) -> tuple[Vector, Matrix, Indices]:
        """At each alpha the df, and the effects of the `most` largest columns; and those columns.

        An effect is a coefficient times its column's spread.
        """
        path = self.whole_path
        spread = path._spread()
        largest = np.argsort(-abs(self.coef[target] * spread), kind="stable")[:most]
        df, coef = path._trace(alphas, target, largest)
        return df, coef * spread[largest], largest

    @property
    def estimated(self) -> str:
        """Sentences on what was only estimated in the choice of alpha."""
        if self.eliminated is not None:
            return self.eliminated.estimated
        return "" if self.iterated is None else self.iterated._sums.estimated

    @property
    def has_listed_errors(self) -> bool:
        """Whether it is `eliminated`, and has its standard errors or the sums behind them."""
        if self.eliminated is None:
            return False
        return self.eliminated.errors is not None or self.kept_statistics() is not None

    def figures(self, purpose: str = "This") -> Figures:
        """Those of a fit to one set of rows, or of bands. It decomposes if it must."""
        bands = self.bands
        if bands is not None:
            return Figures(bands.df, bands.rss, bands.y_squares, bands.noise_variance)
        if self.iterated is not None:
            return self.iterated._figures(self.alpha, self.n_samples - self.penalty.fit_intercept)
        if self.eliminated is not None:
            assert isinstance(self.path, EliminatedPath)
            return self.eliminated.figures or self.path.figures(self.alpha)
        fit = self.decomposition(purpose)
        if self.components is not None:
            return component_figures(fit.spectrum, self.components.of(fit.spectrum))
        return ridge_figures(fit, self.alpha)

    def statistics_behind(self) -> Statistics:
        """The statistics of the rows that were fitted: kept, or else made from the basis."""
        if self.parts:
            refuse_several_parts("partial_fit")
        kept = self.kept_statistics()
        if kept is not None:
            return in_memory(kept)
        fit = None if self.ridge_path is None else self.ridge_path._fit.with_vectors
        if fit is None or fit.basis.vectors is None or not fit.basis.fit_intercept:
            raise ValueError(
                "partial_fit cannot continue from this fit, which kept too little of its rows. "
                f'It was made by solver="{self.solver}". Fit them with solver="gram" or with '
                "partial_fit itself, and if the model is to be saved or pickled, also "
                + advice("with {store_basis}.", store_basis=True)
            )
        basis = fit.basis
        spectrum = fit.spectrum
        rows, targets = fit.factor()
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

    def with_parts(self, parts: Sequence["Solution"], alpha: Vector) -> "Solution":
        """This solution, with other fits to the same rows as its parts, at a given alpha."""
        assert self.part_of is not None
        whole = joined(parts, self.part_of, self.targets, alpha)
        return replace(self, **{name: getattr(whole, name) for name in ("parts", *self.by_target)})


def joined(
    parts: Sequence[Solution], part_of: Indices, targets: Schema, given: Vector | None
) -> Solution:
    """The solution with these parts. `given` is alpha, of all targets or each, unless chosen."""
    first = parts[0]

    def of_parts(name: str, axis: int = -1, of: Sequence[Any] = parts) -> Any:
        values = [getattr(each, name) for each in of]
        return None if values[0] is None else scattered(values, part_of, axis)

    alpha = of_parts("alpha") if given is None else np.resize(given, len(part_of))
    selection = None
    if first.selection is not None:
        own: list[Any] = [part.selection for part in parts]
        curves = {name: of_parts(name, of=own) for name in first.selection.by_target}
        selection = replace(first.selection, on_edge=any(each.on_edge for each in own), **curves)
        if not selection.per_target:
            alpha = np.full(len(part_of), first.alpha[0])
    largest = int(np.argmax([part.n_samples for part in parts]))
    bands = [part.bands for part in parts if part.bands is not None]
    kernels = [part.kernel for part in parts if part.kernel is not None]
    components = [part.components for part in parts if part.components is not None]
    return Solution(
        parts=tuple(map(_as_part, parts)),
        part_of=part_of,
        alpha=alpha,
        coef=of_parts("coef", 0),
        intercept=of_parts("intercept"),
        selection=selection,
        bands=BandFit.joined(bands, part_of, largest) if bands else None,
        kernel=KernelFit.joined(kernels, part_of) if kernels else None,
        components=max(components, key=lambda each: each.number, default=None),
        solver=first.solver,
        n_samples=max(part.n_samples for part in parts),
        n_dropped=min(part.n_dropped for part in parts),
        n_iter=max(part.n_iter for part in parts),
        features=first.features,
        targets=targets,
        penalty=first.penalty,
    )


def _as_part(solution: Solution) -> Solution:
    """Only bands need their statistics for anything but `partial_fit`, which takes no parts."""
    if solution.bands is not None or solution.statistics is None:
        return solution
    return replace(solution, statistics=None, heaviest=solution.statistics.heaviest)
