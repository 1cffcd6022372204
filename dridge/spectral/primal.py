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
from dridge.spectral.sums import column_squares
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
    """The `scatter` of the penalised columns, with the others projected out of them.

    It is their Gram matrix if `squared`, and else rows that have that Gram matrix. Its user deletes
    it when it has served.
    """

    def __init__(
        self, statistics: Statistics, penalty: Penalty, *, keeps_constants: bool = False
    ) -> None:
        """A column of zeros gets a coefficient of 0, and is left out unless `keeps_constants`."""
        scatter = statistics.dense_scatter
        mean = statistics.x_mean
        self.squared = isinstance(scatter, Gram)
        self.penalty = penalty
        self.rounding = ROUNDING[self.squared, statistics.precision]
        self.n_samples = statistics.n_samples
        squares = scatter.x_squares
        self.variances = squares / mean.weight
        self.scale = penalty.scale(self.variances)
        self.is_indicator = _are_indicators(mean.value, self.variances)

        x = scatter.xx if isinstance(scatter, Gram) else scatter.r
        if not penalty.fit_intercept:  # the mean comes back in, as one more row
            self.row = np.sqrt(mean.weight) * mean.value
            # Householder QR keeps small rows accurate only if the large ones come first.
            self.at = 0 if (self.row**2).max() > squares.max() else len(x)
            squares = squares + self.row**2
            x = self._with_row(x, self.row)
        self.rotation = penalty.to_columns(self.variances)
        of_unpenalised = self.rounding
        if self.rotation is not None:
            T = to_device(self.rotation, x)
            x = x @ T
            if self.squared:
                x = T.T @ x
            # A rotated column is as rounded as its terms are large, however far they cancel.
            squares = squares @ self.rotation**2
            of_unpenalised = _of_null_space(penalty.factors, self.rounding)

        self.norms = np.sqrt(squares)
        is_fitted = squares > 0
        is_fitted[penalty.references(mean.value)] = False
        unpenalised = np.flatnonzero(is_fitted & (self.scale == 0))
        self.unpenalised = unpenalised
        self.penalised = np.flatnonzero((is_fitted | keeps_constants) & (self.scale > 0))
        #: The scales of the penalised columns, and their norms once they are scaled.
        self.own_scale = self.scale[self.penalised]
        self.sizes = self.norms[self.penalised] / self.own_scale

        #: The rows, less what is fitted without a penalty.
        self.n_contrasts = self.n_samples - penalty.fit_intercept
        root = self._root(self._columns(x, unpenalised), self.norms[unpenalised], of_unpenalised)
        self.unpenalised_root = root
        self.n_contrasts -= root.rank
        self.whitener = np.zeros((len(squares), root.rank))
        self.whitener[unpenalised] = whiten(root, self.norms[unpenalised])
        self.scatter = self._columns(x, self.penalised)
        self.coupling = np.zeros((0, len(self.penalised)))
        if root.rank:
            self._project_out(x)

    def _project_out(self, x: Array) -> None:
        """Take Q = X · whitener out of the `scatter`, and set `coupling` to QᵀX of it."""
        if self.squared:
            whitener = to_device(self.whitener[self.unpenalised], x)
            coupling = whitener.T @ x[np.ix_(self.unpenalised, self.penalised)]
            self.coupling = to_host(coupling)
            self.scatter -= coupling.T @ coupling
        else:
            q = x @ self.whitener
            self.coupling = q.T @ self.scatter
            self.complement = scipy.linalg.qr(q, check_finite=False)[0][:, q.shape[1] :]
            self.scatter = self.complement.T @ self.scatter

    def are_of_like_sizes(self) -> bool:
        """Whether the diagonal of their Gram matrix leaves hope for `eigh`."""
        diagonal = to_host(self.scatter.diagonal()) / self.own_scale**2
        return diagonal.max() <= EIGH_RATIO * diagonal.min()

    def targets(self, statistics: Statistics, side: object = None) -> PenalisedTargets:
        """Those of `statistics`, which has the same X. Their products go to this `side`."""
        scatter = statistics.dense_scatter
        cross = scatter.xy if isinstance(scatter, Gram) else scatter.qty
        squares = scatter.y_squares
        if not self.penalty.fit_intercept:
            row = np.sqrt(statistics.y_mean.weight) * statistics.y_mean.value
            squares = squares + row**2
            cross = self._with_row(cross, row)
        norms = np.sqrt(squares)
        root = self.unpenalised_root
        if not isinstance(scatter, Gram):
            rest = self.complement.T @ cross if root.rank else cross
            return PenalisedTargets(rest, scatter.rss, root.project(cross, scatter.rss), norms)

        if self.rotation is not None:
            cross = to_device(self.rotation.T, cross) @ cross
        unpenalised = root.project(cross[self.unpenalised], squares)
        cross = self._own_rows(to_device(cross, side))
        if root.rank:
            cross = cross - to_device(self.coupling.T, side) @ to_device(unpenalised.values, side)
        return PenalisedTargets(cross, unpenalised.residual, unpenalised, norms)

    def spectrum(self, d: Vector, z: Matrix, residual: Vector) -> Spectrum:
        if len(d) == self.n_contrasts:
            residual = np.zeros_like(residual)
        return Spectrum(d, z, residual, self.n_samples, self.n_samples - self.n_contrasts)

    def basis(
        self, vectors: Matrix | None, statistics: Statistics, targets: PenalisedTargets
    ) -> Basis:
        coupling = np.zeros(self.whitener.T.shape)
        coupling[:, self.penalised] = self.coupling / self.own_scale
        return Basis(
            vectors,
            self.scale,
            self.variances,
            self.whitener[self.scale == 0],
            coupling,
            targets.unpenalised.values,
            statistics.x_mean,
            statistics.y_mean,
            self.penalty.fit_intercept,
            fixed_effects=self.penalty.fixed_effects,
        )

    def unpenalised_error(self, targets: PenalisedTargets) -> float:
        root = self.unpenalised_root
        if self.rotation is not None:
            return self.rounding.noise * root.condition ** (2 if self.squared else 1)
        is_indicator = self.is_indicator[self.unpenalised]
        return unpenalised_error(
            root, targets.unpenalised, self.rounding, self.squared, is_indicator
        )

    def tie_indicators(self, null_vectors: Matrix) -> bool:
        """Whether these null vectors, of the penalised columns at norm 1, involve only 0 and 1."""
        along_unpenalised = self.coupling / self.norms[self.penalised] @ null_vectors
        null = -self.norms[:, None] * self.whitener @ along_unpenalised
        null[self.penalised] = null_vectors
        return _lie_on_indicators(null, self.is_indicator)

    def _own_rows(self, matrix: Array) -> Array:
        """Those of the penalised columns, with no copy if they are all."""
        return matrix if len(self.penalised) == len(matrix) else matrix[self.penalised]

    def _with_row(self, matrix: Array, row: Vector) -> Array:
        """A part of the scatter, after the row of X's mean is added with these values."""
        if self.squared:
            return matrix + outer(self.row, row, matrix)
        return np.insert(matrix, self.at, row, axis=0)

    def _columns(self, x: Matrix, columns: Indices) -> Matrix:
        if len(columns) == x.shape[1]:
            return x
        return x[np.ix_(columns, columns)] if self.squared else x[:, columns]

    def _root(self, x: Matrix, norms: Vector, rounding: Rounding) -> Root:
        if self.squared:
            return root_of_gram(x, norms, rounding, self.n_contrasts)
        return root_of_rows(x, norms, rounding, self.n_contrasts, self.n_samples)


class PrimalFactor(PenalisedColumns):
    """All of a decomposition that X alone decides. It serves any targets on the same rows.

    V is on the side where the statistics are. So is the work, unless the columns are nearly
    dependent or of very different sizes: the routines for those are LAPACK's alone.
    """

    on_device = ("vectors",)
    _reach: Vector | None = None  # as in `Accuracy`

    def __init__(
        self, statistics: Statistics, penalty: Penalty, backend: Backend, *, is_graded: bool = False
    ) -> None:
        """`is_graded` says that the eigenvalues are known to span too much for `eigh`."""
        super().__init__(statistics, penalty)
        xp = module_of(self.scatter)
        found = self._by_eigh(backend, is_graded=is_graded)
        del self.scatter
        self.left = None
        if found is None:
            self.d, right, self.left = root_svd(self.root, self.sizes, backend)
        else:
            self.d, right = found
        rank = self.root.rank
        self.vectors = xp.zeros((len(self.scale), rank))
        self.vectors[self.penalised] = xp.asarray(right)
        self.null_reach = null_reach(self.root, self.sizes) if rank < self.n_contrasts else 0.0
        is_tied = self.squared and self.null_reach > 0 and self.rotation is None
        self.is_one_hot = is_tied and self.tie_indicators(_null_vectors(self.root))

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
        spectrum = with_removed(spectrum, accuracy, len(self.penalised), self.rounding.cutoff)
        if self.rotation is not None:
            basis = RotatedBasis.of(basis, self.rotation)
        return Decomposition(spectrum, basis, accuracy)

    def _by_eigh(self, backend: Backend, *, is_graded: bool) -> tuple[Vector, Array] | None:
        """Sets `root`. Gives d and V as the eigenvectors of a Gram matrix, where that is safe."""
        x = self.scatter
        norms = self.norms[self.penalised]
        rounding = self.rounding
        values = vectors = root = None
        is_large = self.squared and min(len(norms), self.n_contrasts) >= _EIGH_COLUMNS
        if is_large and not is_graded and self.are_of_like_sizes():
            values, vectors = backend.eigh(scaled(x, self.own_scale))
            if len(norms) <= self.n_contrasts and 0 < values[-1] <= EIGH_RATIO * values[0]:
                root = regular_root(x, norms, rounding, self.sizes.max() / np.sqrt(values[0]))
        if not self.squared and self.unpenalised_root.rank:
            rounding = Rounding(_AFTER_PROJECTION * rounding.noise, rounding.cutoff)
        self.root = root or self._root(x, norms, rounding)
        rank = self.root.rank
        if not self.squared or rank < _EIGH_COLUMNS:
            return None
        if values is not None and vectors is not None and values[-1] <= EIGH_RATIO * values[-rank]:
            return np.sqrt(values[::-1][:rank]), vectors[:, ::-1][:, :rank]
        del vectors
        return graded_eigh(to_host(scaled(x, self.own_scale)), self.root)

    def _along_vectors(self, cross: Matrix, squares: Vector) -> Projection:
        """Uᵀy, from the last two fields of the penalised columns' scatter."""
        if self.left is not None:
            along, residual, leftover = self.root.project(cross, squares)
            return Projection(self.left.T @ along, residual, leftover)
        d = self.d
        divided = cross / to_device(self.own_scale[:, None], cross)
        z = to_host(self._own_rows(self.vectors).T @ divided)
        z /= d[:, None]
        residual = squares - column_squares(z)
        # The triangle gives more digits of a residual, which matters only if it has lost many.
        is_clear = (residual * (d[-1] / d[0]) ** 2 >= _CLEAR_RESIDUAL * squares).all()
        if is_clear and len(d) == len(cross):
            return Projection(z, residual, np.zeros_like(residual))
        return Projection(z, *self.root.project(cross, squares)[1:])


def reach_of(basis: Basis, norms: Vector) -> Vector:
    """The size of each of V's directions, with each coefficient times its column's norm."""
    directions = basis.directions
    directions *= to_device(norms[:, None], directions)
    return np.sqrt(column_squares(directions))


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
        y_norms = np.sqrt(targets.residual + column_squares(targets.values))
        is_rounding = (targets.leftover <= LONG_SUMS * y_norms).all()
        if not (is_rounding and _lie_on_indicators(_null_vectors(root), is_indicator)):
            return np.inf
    return rounding.noise * root.condition ** (2 if squared else 1)
