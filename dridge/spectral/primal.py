"""From the statistics of the rows to their decomposition: X's factor first, then y along it."""

from typing import NamedTuple

import numpy as np
import scipy.linalg

from dridge.backends import Backend
from dridge.core.arrays import (
    EPS,
    Array,
    Indices,
    Mask,
    Matrix,
    Vector,
    module_of,
    to_device,
    to_host,
    with_on_device,
)
from dridge.core.memory import array_bytes
from dridge.linalg.graded import graded_eigh
from dridge.linalg.root_svd import null_reach, root_svd
from dridge.linalg.roots import (
    Projection,
    Root,
    regular_root,
    root_of_gram,
    root_of_rows,
    scaled,
    whiten,
)
from dridge.linalg.rounding import ROUNDING, Rounding
from dridge.spectral.accuracy import Accuracy
from dridge.spectral.basis import Basis, RotatedBasis
from dridge.spectral.decomposition import Decomposition
from dridge.spectral.penalty import Penalty
from dridge.spectral.removed import with_removed
from dridge.spectral.spectrum import Spectrum
from dridge.summaries.gram import Gram, outer
from dridge.summaries.statistics import Statistics

#: `eigh` is used from this many columns, where its speed matters. Up to this ratio of eigenvalues
#: it keeps ten digits, and beyond that its result is checked.
_EIGH_COLUMNS = 128
EIGH_RATIO = 1e6
#: The relative rounding that sums over any number of rows stay below.
LONG_SUMS = 1e-11
#: A residual keeps twelve digits if its share of y, over the ratio of eigenvalues, is above this.
_CLEAR_RESIDUAL = 1e-3
#: What is left of a column that the unpenalised ones absorb is up to this many times the noise.
_AFTER_PROJECTION = 30


def decomposition_bytes(p: int, t: int) -> int:
    """The peak memory of decomposing and solving, the summary included."""
    return array_bytes(matrices=(12, p, p), targets=(6, p, t))


def rotation_bytes(p: int) -> int:
    """What a penalty matrix adds to that: Q, T, and the rotated matrix on its way."""
    return array_bytes(matrices=(4, p, p))


def decompose(
    statistics: Statistics, penalty: Penalty, backend: Backend, tolerance: float
) -> Decomposition:
    return PrimalFactor(statistics, penalty, backend).project(statistics, tolerance)


class PenalisedTargets(NamedTuple):
    """What the unpenalised columns leave of some targets, as the last two fields of a scatter."""

    cross: Matrix
    squares: Vector
    unpenalised: Projection  #: what those columns take
    norms: Vector  #: of the targets, before that


class PenalisedColumns:
    """The scatter of the penalised columns, with the others projected out of them."""

    def __init__(self, statistics: Statistics, penalty: Penalty) -> None:
        scatter = statistics.dense_scatter
        mean = statistics.x_mean
        p = statistics.n_features
        self.squared = isinstance(scatter, Gram)
        self.fit_intercept = penalty.fit_intercept
        self.rounding = ROUNDING[self.squared, statistics.precision]
        self.n_samples = statistics.n_samples
        squares = scatter.x_squares
        self.variances = squares / mean.weight
        self.scale = scale = penalty.scale(self.variances)
        x = scatter.xx if isinstance(scatter, Gram) else scatter.r
        if not self.fit_intercept:  # the mean comes back in, as one more row
            self.row = np.sqrt(mean.weight) * mean.value
            # Householder QR keeps small rows accurate only if the large ones come first.
            self.at = 0 if (self.row**2).max() > squares.max() else len(x)
            squares = squares + self.row**2
            x = x + outer(self.row, self.row, x) if self.squared else self._stacked(x, self.row)
        self.rotation = penalty.to_columns(self.variances)
        if self.rotation is not None:
            T = to_device(self.rotation, x)
            x = x @ T
            # A rotated column is as rounded as its terms are large, however far they cancel.
            x = T.T @ x if self.squared else x
            squares = squares @ self.rotation**2
        norms = np.sqrt(squares)
        # A column of zeros keeps a coefficient of 0, and so does a reference level.
        is_fitted = norms > 0
        is_fitted[penalty.references(mean.value)] = False
        unpenalised = np.flatnonzero(is_fitted & (scale == 0))
        self.unpenalised = unpenalised
        self.penalised = np.flatnonzero(is_fitted & (scale > 0))
        self.fixed_effects = penalty.fixed_effects
        self.is_indicator = _are_indicators(mean.value, self.variances)
        #: The rows, less what is fitted without a penalty.
        self.n_contrasts = self.n_samples - self.fit_intercept
        coarse = None if self.rotation is None else _of_null_space(penalty.factors, self.rounding)
        self.unpenalised_root = self._root(
            self._columns(x, unpenalised), norms[unpenalised], coarse
        )
        self.whitener = np.zeros((p, self.unpenalised_root.rank))
        self.whitener[unpenalised] = whiten(self.unpenalised_root, norms[unpenalised])
        self.n_contrasts -= self.unpenalised_root.rank
        self.norms = norms
        self._scatter = self._without_unpenalised(x)

    def take_scatter(self) -> Matrix:
        """Their Gram matrix or their rows. It is given once, so that it can be dropped."""
        return vars(self).pop("_scatter")

    def are_of_like_sizes(self) -> bool:
        """Whether the diagonal of their Gram matrix leaves hope for `eigh`."""
        diagonal = to_host(self._scatter.diagonal()) / self.scale[self.penalised] ** 2
        return bool(diagonal.max() <= EIGH_RATIO * diagonal.min())

    def targets(self, statistics: Statistics, side: object = None) -> PenalisedTargets:
        """Those of `statistics`, which has the same X. Their products go to this `side`."""
        scatter = statistics.dense_scatter
        y_mean = statistics.y_mean
        cross, squares = (
            (scatter.xy, scatter.yy) if isinstance(scatter, Gram) else (scatter.qty, scatter.rss)
        )
        y_squares = scatter.y_squares
        if not self.fit_intercept:
            row = np.sqrt(y_mean.weight) * y_mean.value
            y_squares = y_squares + row**2
            if self.squared:
                cross = cross + outer(self.row, row, cross)
                squares = y_squares
            else:
                cross = self._stacked(cross, row)
        if self.squared and self.rotation is not None:
            cross = to_device(self.rotation.T, cross) @ cross
        unpenalised = self.unpenalised_root.project(
            cross[self.unpenalised] if self.squared else cross, squares
        )
        if self.squared:
            cross = to_device(cross, side)[self._of_penalised]
            squares = unpenalised.residual
            if self.unpenalised_root.rank:
                cross = cross - to_device(self.coupling.T, cross) @ to_device(
                    unpenalised.values, cross
                )
        elif self.complement is not None:
            cross = self.complement.T @ cross
        return PenalisedTargets(cross, squares, unpenalised, np.sqrt(y_squares))

    def spectrum(self, d: Vector, z: Matrix, residual: Vector) -> Spectrum:
        if len(d) == self.n_contrasts:
            residual = np.zeros_like(residual)
        return Spectrum(d, z, residual, self.n_samples, self.n_samples - self.n_contrasts)

    def basis(
        self, vectors: Matrix | None, statistics: Statistics, targets: PenalisedTargets
    ) -> Basis:
        coupling = np.zeros((self.unpenalised_root.rank, len(self.scale)))
        coupling[:, self.penalised] = self.coupling / self.scale[self.penalised]
        return Basis(
            vectors,
            self.scale,
            self.variances,
            self.whitener[self.scale == 0],
            coupling,
            targets.unpenalised.values,
            statistics.x_mean,
            statistics.y_mean,
            self.fit_intercept,
            fixed_effects=self.fixed_effects,
        )

    def unpenalised_error(self, targets: PenalisedTargets) -> float:
        root = self.unpenalised_root
        if self.rotation is not None:
            return self.rounding.noise * root.condition ** (1 + self.squared)
        is_indicator = self.is_indicator[self.unpenalised]
        return unpenalised_error(
            root, targets.unpenalised, self.rounding, self.squared, is_indicator
        )

    def tie_indicators(self, null_vectors: Matrix) -> bool:
        """Whether these null vectors, of the penalised columns at norm 1, involve only 0 and 1."""
        null = np.zeros((len(self.scale), null_vectors.shape[1]))
        null[self.penalised] = null_vectors
        along_unpenalised = self.coupling / self.norms[self.penalised] @ null_vectors
        null -= self.norms[:, None] * self.whitener @ along_unpenalised
        return _lie_on_indicators(null, self.is_indicator)

    @property
    def _of_penalised(self) -> slice | Indices:
        """What takes those rows of a matrix, with no copy if they are all."""
        return slice(None) if len(self.penalised) == len(self.scale) else self.penalised

    def _stacked(self, rows: Matrix, row: Vector) -> Matrix:
        return np.insert(rows, self.at, row, axis=0)

    def _columns(self, x: Matrix, columns: Indices) -> Matrix:
        if len(columns) == x.shape[1]:
            return x
        return x[np.ix_(columns, columns)] if self.squared else x[:, columns]

    def _root(self, x: Matrix, norms: Vector, rounding: Rounding | None = None) -> Root:
        if self.squared:
            return root_of_gram(x, norms, rounding or self.rounding, self.n_contrasts)
        return root_of_rows(x, norms, rounding or self.rounding, self.n_contrasts, self.n_samples)

    def _without_unpenalised(self, x: Matrix) -> Matrix:
        """What Q = X · whitener leaves of the penalised columns. Sets `coupling` to QᵀX of them."""
        rest = self._columns(x, self.penalised)
        self.complement = None
        if self.unpenalised_root.rank == 0:
            self.coupling = np.zeros((0, len(self.penalised)))
            return rest
        if self.squared:
            coupling = (to_device(self.whitener.T, x) @ x)[:, self.penalised]
            self.coupling = to_host(coupling)
            return rest - coupling.T @ coupling
        q = x @ self.whitener
        self.coupling = q.T @ rest
        self.complement = scipy.linalg.qr(q, check_finite=False)[0][:, q.shape[1] :]
        return self.complement.T @ rest


class PrimalFactor(PenalisedColumns):
    """All of a decomposition that X alone decides. It serves any targets on the same rows.

    V is on the side where the statistics are. So is the work, unless the columns are nearly
    dependent or of very different sizes: the routines for those are LAPACK's alone.
    """

    _reach: Vector | None = None  # as in `Accuracy`

    def __init__(
        self, statistics: Statistics, penalty: Penalty, backend: Backend, *, is_graded: bool = False
    ) -> None:
        """`is_graded` says that the eigenvalues are known to span too much for `eigh`."""
        super().__init__(statistics, penalty)
        penalised = self.penalised
        is_large = self.squared and min(len(penalised), self.n_contrasts) >= _EIGH_COLUMNS
        may_be_even = is_large and not is_graded and self.are_of_like_sizes()
        x = self.take_scatter()
        xp = module_of(x)
        found = self._by_eigh(x, backend, may_be_even=may_be_even)
        del x
        sizes = self.norms[penalised] / self.scale[penalised]
        self.left: Matrix | None
        self.d, right, self.left = found or root_svd(self.root, sizes, backend)
        rank = self.root.rank
        self.vectors = xp.zeros((len(self.scale), rank))
        self.vectors[penalised] = xp.asarray(right)
        self.null_reach = null_reach(self.root, sizes) if rank < self.n_contrasts else 0.0
        is_tied = self.squared and self.null_reach > 0 and self.rotation is None
        self.is_one_hot = is_tied and self.tie_indicators(_null_vectors(self.root))

    def to_device(self, other: object) -> "PrimalFactor":
        """A copy that projects on the side where `other` is."""
        return with_on_device(self, other, "vectors")

    def project(self, statistics: Statistics, tolerance: float) -> Decomposition:
        """The decomposition for the targets of `statistics`, whose X is the one factored."""
        targets = self.targets(statistics, self.vectors)
        z, residual, leftover = self._along_vectors(targets.cross, targets.squares)
        is_exact = self.is_one_hot and (leftover <= LONG_SUMS * targets.norms).all()
        spectrum = self.spectrum(self.d, z, residual)
        basis = self.basis(self.vectors, statistics, targets)
        if self._reach is None:
            self._reach = reach_of(basis, self.norms)
        accuracy = Accuracy(
            self.squared,
            self.rounding.noise,
            tolerance,
            self._reach,
            targets.norms,
            np.zeros_like(leftover) if is_exact else leftover,
            0.0 if is_exact else self.null_reach,
            self.unpenalised_error(targets),
        )
        resolution = self.rounding.cutoff * accuracy.condition(spectrum)
        spectrum = with_removed(spectrum, len(self.penalised), resolution)
        basis = basis if self.rotation is None else RotatedBasis.of(basis, self.rotation)
        return Decomposition(spectrum, basis, accuracy)

    def _by_eigh(
        self, x: Array, backend: Backend, *, may_be_even: bool
    ) -> tuple[Vector, Array, Matrix | None] | None:
        """Sets `root`. Gives d and V as the eigenvectors of a Gram matrix, where that is safe."""
        norms = self.norms[self.penalised]
        scale = self.scale[self.penalised]
        values = vectors = root = None
        if may_be_even:
            values, vectors = backend.eigh(scaled(x, scale))
            if len(norms) <= self.n_contrasts and 0 < values[-1] <= EIGH_RATIO * values[0]:
                condition = (norms / scale).max() / np.sqrt(values[0])
                root = regular_root(x, norms, self.rounding, condition)
        rounding = self.rounding
        if not self.squared and self.unpenalised_root.rank:
            rounding = Rounding(_AFTER_PROJECTION * rounding.noise, rounding.cutoff)
        self.root = root or self._root(x, norms, rounding)
        if not self.squared or (rank := self.root.rank) < _EIGH_COLUMNS:
            return None
        if values is not None and vectors is not None and values[-1] <= EIGH_RATIO * values[-rank]:
            return np.sqrt(values[::-1][:rank]), vectors[:, ::-1][:, :rank], None
        del vectors
        found = graded_eigh(to_host(scaled(x, scale)), self.root)
        return None if found is None else (*found, None)

    def _along_vectors(self, cross: Matrix, squares: Vector) -> Projection:
        """Uᵀy, from the last two fields of the penalised columns' scatter."""
        if self.left is not None:
            along, residual, leftover = self.root.project(cross, squares)
            return Projection(self.left.T @ along, residual, leftover)
        scale = self.scale[self.penalised, None]
        d = self.d
        divided = cross if (scale == 1).all() else cross / to_device(scale, cross)
        z = to_host(self.vectors[self._of_penalised].T @ divided)
        z /= d[:, None]
        residual = squares - np.einsum("ij,ij->j", z, z)
        # The triangle gives more digits of a residual, which matters only if it has lost many.
        is_clear = (residual * (d[-1] / d[0]) ** 2 >= _CLEAR_RESIDUAL * squares).all()
        if is_clear and len(d) == len(scale):
            return Projection(z, residual, np.zeros_like(residual))
        return Projection(z, *self.root.project(cross, squares)[1:])


def reach_of(basis: Basis, norms: Vector) -> Vector:
    """The size of each of V's directions, with each coefficient times its column's norm."""
    directions = basis.to_data_units(basis.require_vectors("A fit"))
    directions *= to_device(norms[:, None], directions)
    return np.sqrt(to_host(np.einsum("ij,ij->j", directions, directions)))


def _of_null_space(factors: Vector, rounding: Rounding) -> Rounding:
    """A penalty matrix's null space is known only as well as its least eigenvalue sets it apart.

    A direction in it that X all but lacks is taken to be lacking: the sum of a spline's columns,
    say, which the intercept has already.
    """
    blur = EPS * factors.max() / factors[factors > 0].min(initial=np.inf)
    cutoff = max(rounding.cutoff, float(np.clip(10 * blur, 1e-6, 1e-3)))
    return Rounding(rounding.noise, cutoff)


def _are_indicators(means: Vector, variances: Vector) -> Mask:
    """Which columns hold only 0 and 1, as far as their moments tell."""
    return np.abs(variances - means * (1 - means)) <= LONG_SUMS / 10 * variances


def _null_vectors(root: Root) -> Matrix:
    null = np.zeros((len(root.order), root.dependence.shape[1]))
    null[root.order] = np.vstack([-root.dependence, np.eye(null.shape[1])])
    return null


def _lie_on_indicators(null: Matrix, is_indicator: Mask) -> bool:
    """Such columns are dependent exactly or not at all, so no tiny direction hides among them."""
    return bool((np.abs(null[~is_indicator]) < 100 * LONG_SUMS * np.abs(null).max(axis=0)).all())


def unpenalised_error(
    root: Root, targets: Projection, rounding: Rounding, squared: bool, is_indicator: Mask
) -> float:
    """The error of coefficients that are fitted by plain least squares."""
    if targets.leftover.any() or (squared and root.rank < len(root.order)):
        y_norms = np.sqrt(targets.residual + to_host((targets.values**2).sum(axis=0)))
        is_rounding = (targets.leftover <= LONG_SUMS * y_norms).all()
        if not (is_rounding and _lie_on_indicators(_null_vectors(root), is_indicator)):
            return np.inf
    return rounding.noise * root.condition ** (2 if squared else 1)
