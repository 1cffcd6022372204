"""The fit at every alpha."""

import numbers
from collections.abc import Iterator
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dridge.core.arrays import Floats, Indices, Matrix, Vector
from dridge.core.by_target import axes, per_target
from dridge.core.errors import advice, warn
from dridge.core.limits import MOST_CHOICES, check_limit, length_of
from dridge.core.records import record
from dridge.results.deferred import Deferred
from dridge.spectral import rules
from dridge.spectral.accuracy import TOLERANCE, describe
from dridge.spectral.decomposition import Decomposition
from dridge.spectral.risk import Risk, canonical_truth, checked_noise, risk
from dridge.spectral.spectrum import Spectrum
from dridge.summaries.mean import Mean

#: How many times float64's tolerance the estimated error may be at an alpha of the grid.
_SLACK_ON_GRID = 100
#: Coefficients are refused from this estimated error, which is as large as they are themselves.
_LOST = 1.0

#: Some columns of y by their positions, or None for all.
TargetChoice: TypeAlias = ArrayLike | slice | None
#: A value for each target, or one number if y is a vector.
ForEachTarget: TypeAlias = Vector | float


def checked_alphas(values: object, name: str, n_targets: int = 1) -> NDArray[np.float64]:
    """A float64 copy of one alpha or a list of them, each finite and not negative."""
    check_limit(name, length_of(values), "values", max(MOST_CHOICES, n_targets))
    try:
        alphas = np.array(values)
        valid = alphas.dtype.kind in "iuf" and alphas.ndim <= 1 and alphas.size > 0
    except ValueError:
        valid = False
    if not valid:
        raise ValueError(f"{name} must be a number or a list of numbers; got {values!r}.")
    if np.ma.is_masked(values):
        raise ValueError(f"{name} has a masked value. Give a number for each.")
    bad = ~(np.isfinite(alphas) & (alphas >= 0))
    if bad.any():
        raise ValueError(f"{name} must be finite and not negative; got {alphas[bad][0]}.")
    return alphas.astype(np.float64)


def checked_targets(targets: TargetChoice, count: int) -> Indices:
    try:
        chosen = targets if isinstance(targets, slice) else np.array(targets)
        return np.asarray(np.arange(count)[chosen])
    except IndexError:
        raise ValueError(
            f"targets must pick among the {count:,} columns of y by position; got {targets!r}."
        ) from None


def has_lost_digits(fit: Decomposition, alpha: float) -> bool:
    """Whether cross-products give no digit of the coefficients, so that QR would do better."""
    if not fit.accuracy.squared:
        return False
    return bool(fit.accuracy.worst(fit.spectrum, np.array([alpha]), of_rss=False)[0] >= _LOST)


def refuse_lost_digits(fit: Decomposition, alpha: float) -> None:
    if has_lost_digits(fit, alpha):
        raise ValueError(
            f"The coefficients at alpha = {alpha:.3g} may be wrong in every digit, because the "
            "columns are nearly dependent and this model was solved from their cross-products. "
            + advice("Fit the data at that alpha with {solver}, ", solver="auto")
            + advice("or summarise it with {solver}.", solver="tsqr")
        )


def spread_of(variances: Vector, mean: Mean) -> Vector:
    """A constant column stands for an intercept, whose effect is its value's."""
    return np.where(variances > 0, np.sqrt(variances), abs(mean.value))


class Path:
    """What the spectrum alone says of a grid of alphas."""

    alphas: Vector
    _y_ndim: int

    def _spectrum(self) -> Spectrum:
        raise NotImplementedError

    def _largest_square(self) -> float:
        """The largest d², or a bound on it."""
        return float(self._spectrum().singular_values.max(initial=0)) ** 2

    @property
    def df(self) -> Vector:
        """Effective degrees of freedom at each alpha, not counting the intercept."""
        return self._spectrum().df(self.alphas)

    @property
    def rss(self) -> Matrix:
        """The weighted residual sum of squares at each alpha."""
        found = per_target(lambda tile: tile.in_batches(tile.rss, self.alphas), self._spectrum())
        return self._like_y(np.asarray(found), axis=1)

    @property
    def gcv(self) -> Matrix:
        """Generalised cross-validation, n·RSS/(n − k)², at each alpha."""
        return self._like_y(np.asarray(self._spectrum().gcv(self.alphas)), axis=1)

    @property
    def singular_values(self) -> Vector:
        """The non-zero singular values d of the weighted, scaled, penalised columns."""
        return self._spectrum().singular_values.copy()

    @property
    def filter_factors(self) -> Matrix:
        """The share d²/(d² + α) of each direction that survives. Shape (n_alphas, rank)."""
        return self._spectrum().filter_factors(self.alphas)

    def _like_y(self, values: Any, axis: int) -> Any:
        """`values` without its target `axis` if y was a vector."""
        return values.squeeze(axis)[()] if self._y_ndim == 1 else values


@record
class KernelPath(Path):
    """The kernel ridge fit along a grid of alphas, at the chosen gamma.

    The singular values are the square roots of the eigenvalues of the weighted kernel matrix.
    """

    alphas: Vector
    _of: Spectrum
    _y_ndim: int

    by_target = axes("_of")

    def __repr__(self) -> str:
        return f"KernelPath({len(self.alphas)} alphas, rank {self._of.rank})"

    def _spectrum(self) -> Spectrum:
        return self._of


@record
class RidgePath(Path):
    """The ridge fit along a grid of alphas, found from one decomposition. It reads no data.

    With a 2-D y, results that depend on y have a target axis after the alpha axis.

    Attributes
    ----------
    alphas : ndarray of shape (n_alphas,)
    """

    alphas: Vector
    _source: Decomposition | Deferred
    _y_ndim: int
    #: The coefficients at `alphas`, where a dual fit had room for them but not for its basis.
    _stored_coef: NDArray[np.float64] | None = None

    by_target = axes("_source", _stored_coef=1)

    @cached_property
    def _fit(self) -> Decomposition:
        source = self._source
        return source if isinstance(source, Decomposition) else source.decompose()

    def __repr__(self) -> str:
        low = self.alphas.min()
        high = self.alphas.max()
        return f"RidgePath({len(self.alphas)} alphas from {low:.3g} to {high:.3g})"

    @property
    def df(self) -> Vector:
        """Effective degrees of freedom at each alpha, not counting the intercept."""
        return self._fit.df(self.alphas)

    def coef(
        self, alpha: float | None = None, *, targets: ArrayLike | slice | None = None
    ) -> Matrix:
        """Coefficients in the data's units, with axes (alpha, target, column).

        Parameters
        ----------
        alpha : float, optional
            Any one alpha, on the grid or not; the alpha axis is then left out. By default, all
            of `alphas`, which can be a very large result.
        targets : int, slice or list of int, optional
            Only these columns of y. A single int leaves out the target axis.
        """
        chosen = self._targets(targets)
        alphas = self._alphas(alpha)
        coef = np.empty((alphas.size, chosen.size, self._shape[1]))
        for i, (own, _) in enumerate(self._along(alphas.ravel(), chosen.ravel())):
            coef[i] = own
        return coef.reshape(*alphas.shape, *chosen.shape, -1)

    def intercept(
        self, alpha: float | None = None, *, targets: ArrayLike | slice | None = None
    ) -> Floats:
        """The intercepts that go with `coef`, with axes (alpha, target)."""
        chosen = self._targets(targets)
        alphas = self._alphas(alpha)
        found = [own for _, own in self._along(alphas.ravel(), chosen.ravel())]
        return np.reshape(found, (*alphas.shape, *chosen.shape))[()]

    def alpha_for_df(self, df: float) -> float:
        """The alpha with this many effective degrees of freedom, on the grid or not.

        `df` is more than the rank of the unpenalised columns, and at most the rank of all.
        """
        spectrum = self._fit.spectrum
        least = spectrum.n_unpenalised - self._fit.basis.fit_intercept
        if not (isinstance(df, numbers.Real) and least < float(df) <= least + spectrum.rank):
            raise ValueError(
                f"df must be a number above {least:,} (an infinite alpha) and at most "
                f"{least + spectrum.rank:,} (least squares); got {df!r}."
            )
        return rules.alpha_for_df(spectrum, df - least)

    def risk(self, coef: ArrayLike, noise_variance: ArrayLike) -> Risk:
        """The expected squared error of the coefficients at each alpha, if the truth is as given.

        Error is measured on the penalised scale s·√f·b. X must have full column rank.

        Parameters
        ----------
        coef : array of shape (n_features,) or (n_targets, n_features)
            The true coefficients, in the data's units.
        noise_variance : float or array of shape (n_targets,)
            The variance of the noise in a row of weight 1.

        Returns
        -------
        squared_bias, variance, mse : ndarray of shape (n_alphas,) or (n_alphas, n_targets)
            As a named tuple.
        """
        spectrum = self._fit.spectrum
        truth = canonical_truth(self._fit.with_vectors, coef, "risk")
        parts = risk(spectrum, self.alphas, truth, checked_noise(spectrum, noise_variance))
        return Risk(*(self._like_y(part, axis=1) for part in parts))

    def hoerl_kennard_bound(self, coef: ArrayLike, noise_variance: ArrayLike) -> ForEachTarget:
        """An alpha below which every positive one has a lower `risk` than least squares.

        It is 2σ² over the largest squared coefficient along V. It takes what `risk` takes.
        """
        truth = canonical_truth(self._fit.with_vectors, coef, "hoerl_kennard_bound")
        noise = checked_noise(self._fit.spectrum, noise_variance)
        largest = (truth**2).max(axis=0, initial=0)
        unbounded = np.where(noise > 0, np.inf, 0.0)
        return self._like_y(np.divide(2 * noise, largest, out=unbounded, where=largest > 0), 0)

    def hkb_alpha(self) -> ForEachTarget:
        """The alpha of Hoerl, Kennard and Baldwin, (r − 2)·σ²/‖b‖², for each target.

        σ² and the scaled coefficients b are those of least squares, and r is the rank of the
        penalised columns. With `standardize=True` it is `kHKB` of R's `MASS::lm.ridge`.
        """
        spectrum = self._fit.spectrum
        if spectrum.rank < 2 or spectrum.interpolates or spectrum.removed is not None:
            raise ValueError(
                "hkb_alpha needs at least two independent penalised columns, and more rows than "
                f"coefficients; the fit has {spectrum.rank:,} such columns and "
                f"{spectrum.n_samples:,} rows. Let RidgeCV's criterion choose instead."
            )
        zero = np.zeros(1)
        self._check_accuracy(zero)
        noise = spectrum.residual / spectrum.residual_df(zero)
        with np.errstate(divide="ignore", invalid="ignore"):
            alpha = (spectrum.rank - 2) * noise / rules.penalty_sum(spectrum, zero)[0]
        return self._like_y(alpha, axis=0)

    def lcurve_corner(self) -> ForEachTarget:
        """The alpha at which the L-curve bends most sharply, for each target.

        The curve is the norm of the scaled coefficients against that of the residuals, on log
        axes. The search runs from the least d² to the largest, and warns if it finds no corner.
        """
        if self._fit.spectrum.rank == 0:
            raise ValueError("No penalised column varies, so there is no L-curve.")
        alpha, is_corner = rules.lcurve_corners(self._fit.spectrum)
        if not is_corner.all():
            warn(
                f"The L-curve{self._of_target(int(np.argmin(is_corner)))} has no corner, as is "
                "usual where X is well conditioned, so its sharpest bend is a poor guide to alpha.",
                UserWarning,
            )
        return self._like_y(alpha, axis=0)

    def discrepancy_alpha(self, noise_variance: ArrayLike) -> ForEachTarget:
        """The alpha at which RSS = n·`noise_variance`, for each target: Morozov's principle."""
        spectrum = self._fit.spectrum
        found = []
        least = spectrum.residual / spectrum.n_samples
        most = least + (spectrum.projections**2).sum(axis=0) / spectrum.n_samples
        for j, noise in enumerate(checked_noise(spectrum, noise_variance)):
            if not least[j] <= noise < most[j]:
                raise ValueError(
                    f"No alpha leaves a mean squared residual of {noise:.6g}{self._of_target(j)}. "
                    f"noise_variance must be at least {least[j]:.6g} (least squares) and below "
                    f"{most[j]:.6g} (an infinite alpha)."
                )
            found.append(rules.alpha_for_rss(spectrum, j, spectrum.n_samples * noise))
        return self._like_y(np.array(found), axis=0)

    def _of_target(self, index: int) -> str:
        return "" if self._y_ndim == 1 else f" of target {index:,}"

    def _spectrum(self) -> Spectrum:
        return self._fit.spectrum

    def _alphas(self, alpha: float | None) -> NDArray[np.float64]:
        return self.alphas if alpha is None else checked_alphas(alpha, "alpha")

    def _along(self, alphas: Vector, targets: Indices) -> Iterator[tuple[Matrix, Vector]]:
        """The coefficients and the intercepts at each alpha, with one warning for them all."""
        self._check_accuracy(alphas)
        for alpha in alphas:
            yield self._at(alpha, targets)

    def _spread(self) -> Vector:
        """Each column's standard deviation, or the size of one that is constant."""
        return spread_of(self._fit.basis.variances, self._fit.basis.x_mean)

    def _trace(self, alphas: Vector, target: int, columns: Indices) -> tuple[Vector, Matrix]:
        """At each alpha, the df and some of one target's coefficients, unchecked."""
        is_stored = self._stored_coef is not None and np.isin(alphas, self.alphas).all()
        if not (is_stored or self._fit.keeps_basis):
            self._fit.basis.require_vectors("trace")
        coef = [self._at(alpha, np.array([target]))[0][0, columns] for alpha in alphas]
        return self._fit.df(alphas), np.array(coef)

    def _check_accuracy(self, alphas: Vector) -> None:
        refuse_lost_digits(self._fit, alphas.min())
        accuracy = self._fit.accuracy
        errors = accuracy.worst(self._fit.spectrum, alphas, of_rss=False)
        doubtful = errors > self._tolerance_at(alphas, accuracy.tolerance)
        if doubtful.any():
            remedy = 'Fit with that alpha among `alphas` and solver="auto".'
            warn(
                f"The coefficients at alpha ≤ {alphas[doubtful].max():.3g} may be "
                f"{describe(errors.max())}, because the columns are nearly dependent. "
                + (remedy if accuracy.squared else "Use a larger alpha.")
            )

    def _tolerance_at(self, alphas: Vector, tolerance: float) -> Vector:
        """A grid reaches far below any alpha of use, and is swept to be drawn."""
        slack = np.where(np.isin(alphas, self.alphas), _SLACK_ON_GRID, 1)
        return np.maximum(tolerance, slack * TOLERANCE["float64"])

    @property
    def _shape(self) -> tuple[int, ...]:
        """The number of targets, and the number of columns."""
        return len(self._fit.spectrum.residual), len(self._fit.basis.scale)

    def _targets(self, targets: TargetChoice) -> Indices:
        if targets is None:
            return self._like_y(np.arange(self._shape[0]), axis=0)
        return checked_targets(targets, self._shape[0])

    def _at(self, alpha: float, targets: Indices) -> tuple[Matrix, Vector]:
        """The coefficients and the intercepts."""
        if self._stored_coef is not None and alpha in self.alphas:
            coef = self._stored_coef[np.argmax(self.alphas == alpha), targets]
        else:
            coef = self._fit.coef(alpha, targets)
        return coef, self._fit.basis.intercept(coef, targets)
