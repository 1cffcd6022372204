"""The decomposition found from the rows' inner products, for when p > n."""

from dataclasses import dataclass

import numpy as np

from dridge.backends import Backend
from dridge.core.arrays import Indices, Matrix, Vector, to_device, to_host
from dridge.core.by_target import axes
from dridge.core.memory import array_bytes
from dridge.core.records import record
from dridge.linalg.complement import Complement
from dridge.linalg.root_svd import null_reach, root_svd
from dridge.linalg.roots import root_of_rows, whiten
from dridge.linalg.rounding import ROUNDING
from dridge.spectral.accuracy import Accuracy
from dridge.spectral.primal import unpenalised_error
from dridge.spectral.removed import with_removed
from dridge.spectral.spectrum import Spectrum
from dridge.spectral.sums import column_squares
from dridge.summaries.mean import Mean

_BY_QR = ROUNDING[False, "float64"]


def dual_bytes(n: int, t: int, *, stable: bool) -> int:
    """The peak memory of a `DualFactor` and its targets, its input included."""
    return array_bytes(matrices=(16 if stable else 6, n, n), targets=(6, n, t))


@record
class RowProducts:
    """Rows, known by their inner products over the penalised columns."""

    #: The unweighted K = ZZᵀ if `squared`, and else, more stably, the R of RᵀR = K. If there is an
    #: intercept, the columns behind it may have been shifted by anything.
    matrix: Matrix
    squared: bool
    covariates: Matrix  # the unpenalised columns, (n, any)
    fit_intercept: bool
    precision: str = "float64"
    n_columns: float = np.inf
    #: So many first rows of R are whole columns of the data, too large to be mixed with the rest.
    n_large: int = 0


class WeightedRows:
    """Some `rows` with positive `weights`, and the directions among them that are not penalised."""

    def __init__(self, products: RowProducts, weights: Vector, rows: Indices | None = None) -> None:
        self.rows = np.arange(len(weights)) if rows is None else rows
        self.weights = weights
        roots = np.sqrt(weights)
        self.root_weights = roots
        self.fit_intercept = products.fit_intercept
        n = len(weights)
        covariates = products.covariates[self.rows]
        self.covariate_mean = Mean.of_nothing(covariates.shape[1])  #: zero without an intercept
        if self.fit_intercept:
            self.covariate_mean = Mean.of_rows(covariates, weights)
        is_indicator = ((covariates == 0) | (covariates == 1)).all(axis=0)
        covariates = self.covariate_mean.centre(covariates) * roots[:, None]
        norms = np.linalg.norm(covariates, axis=0)
        #: The root mean squares of the centred covariates.
        self.covariate_norms = norms / np.linalg.norm(roots)
        live = norms > 0
        self._is_indicator = is_indicator[live]
        self.unpenalised_root = root_of_rows(
            covariates[:, live], norms[live], _BY_QR, n - self.fit_intercept, n
        )
        self.whitener = np.zeros((len(norms), self.unpenalised_root.rank))  # as in `Basis`
        self.whitener[live] = whiten(self.unpenalised_root, norms[live])
        self.covariate_basis = covariates @ self.whitener
        #: Orthonormal: the intercept's direction if any, then the covariates'.
        self.unpenalised_basis = self.covariate_basis
        if self.fit_intercept:
            constant = roots / np.linalg.norm(roots)
            self.unpenalised_basis = np.column_stack([constant, self.covariate_basis])
        self.complement = Complement(self.unpenalised_basis)

    def weighted(self, targets: Matrix) -> tuple[Matrix, Mean]:
        """These rows of `targets`, less their mean if there is an intercept, times √w."""
        y = targets[self.rows]
        mean = Mean.of_rows(y, self.weights)
        y = mean.centre(y) if self.fit_intercept else y
        return y * to_device(self.root_weights[:, None], y), mean.on_host()

    def rotated(self, products: Matrix) -> tuple[Matrix, float]:
        """The weighted products, unpenalised directions first, and the largest row's norm."""
        rows = self.rows[self.complement.order]
        roots = self.root_weights[self.complement.order]
        is_in_order = np.array_equal(rows, np.arange(len(products)))
        matrix = products.copy() if is_in_order else products[np.ix_(rows, rows)]
        if (roots != 1).any():
            matrix *= roots
            matrix *= roots[:, None]
        # What is projected out was rounded too, so it counts towards the size.
        size = np.sqrt(np.diagonal(matrix).max())
        return self.complement.rotate(matrix.T), size

    def unpenalised_error(self, y: Matrix) -> float:
        """The error of the unpenalised coefficients for the weighted targets y."""
        y = to_host(y if len(self.unpenalised_root.order) else y[:, :0])
        along = self.unpenalised_root.project(y, np.zeros(y.shape[1]))
        return unpenalised_error(self.unpenalised_root, along, _BY_QR, False, self._is_indicator)


class DualFactor(WeightedRows):
    """All of a decomposition that X alone decides."""

    d: Vector
    #: U, then the null directions: together they span all that the penalty can shrink. (n, n − m)
    left: Matrix
    #: From a triangle R: the left singular vectors of R's weighted and projected columns.
    right: Matrix

    on_device = ("_projector",)

    def __init__(
        self, products: RowProducts, weights: Vector, backend: Backend, rows: Indices | None = None
    ) -> None:
        super().__init__(products, weights, rows)
        self.squared = products.squared
        self.n_columns = products.n_columns
        self.rounding = ROUNDING[self.squared, products.precision]
        if self.squared:
            self._from_products(products.matrix, backend)
        else:
            r = products.matrix[:, self.rows] * self.root_weights
            #: The large columns, weighted. They go with the first rows of `right`.
            self.large = r[: products.n_large].T.copy()
            self._from_triangle(r, products.n_large, backend)
        self._projector = self.left

    @property
    def vectors(self) -> Matrix:
        """U."""
        return self.left[:, : len(self.d)]

    @property
    def eigenvalues(self) -> Vector:
        """One for each column of `left`: d², and then zeros."""
        return np.pad(self.d**2, (0, self.left.shape[1] - len(self.d)))

    def dual_coef(self, canonical: Matrix) -> Matrix:
        """The a whose Zᵀ√w a has these coefficients along V. Shape (n, any)."""
        return self.vectors @ (canonical / self.d[:, None])

    def _from_products(self, products: Matrix, backend: Backend) -> None:
        matrix, size = self.rotated(products)
        m = self.unpenalised_basis.shape[1]
        matrix = np.asfortranarray(matrix[m:, m:])
        values, left = backend.eigh(matrix.T) if len(matrix) else (np.zeros(0), matrix)
        del matrix
        d = np.sqrt(np.maximum(values[::-1], 0))
        size = d.max(initial=size)
        self.d = d[d > self.rounding.cutoff * size]
        self.left = self.complement.extend(left[:, ::-1])
        # These errors are relative to the largest singular value, which most are far below.
        self.reach = np.full(len(self.d), size)
        self.null_reach = size**2

    def _from_triangle(self, r: Matrix, n_large: int, backend: Backend) -> None:
        """The rows of R stand in for the data's columns, and are decomposed as those would be."""
        sizes = np.linalg.norm(r, axis=1)
        # The rows that came out of a QR share its rounding, whatever their own sizes.
        of_samples = np.linalg.norm(r[n_large:], axis=0).max()
        sizes[n_large:] = sizes[n_large:].max(initial=of_samples)
        live = sizes > 0
        sizes = sizes[live]
        columns = self.complement.restrict(r[live].T)
        n_contrasts = len(columns)
        root = root_of_rows(columns, sizes, _BY_QR, n_contrasts, 100 * r.shape[1])
        del columns
        self.d, vectors, left = root_svd(root, sizes, backend)
        left = root.q[:, : root.rank] @ left
        left = np.hstack([left, Complement(left).extend(np.eye(n_contrasts - root.rank))])
        self.left = self.complement.extend(left)
        self._hidden = root.hidden
        self.right = np.zeros((len(r), root.rank))
        self.right[live] = vectors
        self.reach = np.sqrt(np.einsum("i,ij,ij->j", sizes**2, vectors, vectors))
        self.null_reach = null_reach(root, sizes)

    def project(self, targets: Matrix, tolerance: float) -> "DualDecomposition":
        """The decomposition for `targets`, which have a row for each of the products'.

        They are on the host, unless this has been moved to their GPU. The result is on the host.
        """
        y, y_mean = self.weighted(targets)
        n, n_contrasts = self.left.shape
        rank = len(self.d)
        coordinates = to_host(self._projector.T @ y)
        residual = column_squares(coordinates[rank:])
        spectrum = Spectrum(self.d, coordinates[:rank], residual, n, n - n_contrasts)
        if self.squared:
            leftover = np.sqrt(residual) * (self.rounding.cutoff if self.null_reach else 0)
        else:
            hidden = self._hidden.T @ self.complement.restrict(to_host(y))
            leftover = np.abs(hidden).max(axis=0, initial=0)
        accuracy = Accuracy(
            self.squared,
            self.rounding.noise / (4 if self.squared else 1),
            tolerance,
            self.reach,
            np.sqrt(column_squares(y)),
            leftover,
            self.null_reach if rank < n_contrasts else 0.0,
            self.unpenalised_error(y),
        )
        spectrum = with_removed(spectrum, accuracy, self.n_columns, self.rounding.cutoff)
        along_unpenalised = to_host(to_device(self.covariate_basis.T, y) @ y)
        return DualDecomposition(self, spectrum, accuracy, coordinates, along_unpenalised, y_mean)


@dataclass(frozen=True)
class DualDecomposition:
    factor: DualFactor
    spectrum: Spectrum
    accuracy: Accuracy
    coordinates: Matrix  #: of the weighted targets along the factor's `left`, (n − m, t)
    unpenalised_projections: Matrix  # as in `Basis`
    y_mean: Mean

    by_target = axes("spectrum", "accuracy", "coordinates", "unpenalised_projections", "y_mean")
