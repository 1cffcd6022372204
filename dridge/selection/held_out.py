"""The error on a test set along the whole path, without its rows."""

from dataclasses import dataclass

import numpy as np

from dridge.backends import Backend
from dridge.core.arrays import (
    Indices,
    Matrix,
    Vector,
    module_of,
    to_device,
    to_host,
)
from dridge.selection.all_alphas import Pairs
from dridge.selection.folds import Split, tested_rows
from dridge.selection.unestimable import check_test_rows
from dridge.spectral.accuracy import Accuracy
from dridge.spectral.basis import Basis
from dridge.spectral.decomposition import Decomposition
from dridge.spectral.dual import DualFactor, RowProducts
from dridge.spectral.spectrum import Spectrum
from dridge.spectral.sums import column_dots, column_squares
from dridge.summaries.gram import Gram
from dridge.summaries.statistics import Statistics
from dridge.summaries.triangle import Triangle

#: Splitting an r × r matrix by its pairs takes about as long as multiplying it by so many columns.
_PASSES = 200


@dataclass
class HeldColumns:
    """The test rows along V, or their cross-products if `squared`. It serves any targets."""

    matrix: Matrix
    d: Vector  #: the training rows' singular values
    squared: bool = False
    _pairs: Pairs | None = None

    on_device = ("matrix",)

    def prepare(self, alphas: Vector) -> None:
        """Do once what many tiles of targets would each repeat."""
        self.pairs(alphas, 10 * _PASSES + len(self.d))

    def pairs(self, alphas: Vector, t: int) -> Pairs | None:
        """What makes all alphas cost as one, or None where each by itself takes fewer products."""
        if self._pairs is None or not np.array_equal(self._pairs.alphas, alphas):
            m, r = self.matrix.shape
            making = r * (_PASSES if self.squared else _PASSES + m / 2)
            if len(alphas) * m * max(t, _PASSES / 10) <= making + (r + m + 2 * len(alphas)) * t:
                return None
            products = self.matrix if self.squared else self.matrix.T @ self.matrix
            self._pairs = Pairs(products, self.d, alphas)
        return self._pairs


@dataclass(frozen=True)
class HeldOut:
    """A `TestSet`: a training set's spectrum, and the test rows in its coordinates."""

    spectrum: Spectrum
    accuracy: Accuracy
    n_samples: int
    columns: HeldColumns
    #: What the unpenalised fit leaves of the test rows' y, or its products with `squared` columns.
    y: Matrix
    squares: Vector  #: those that `y` does not show: all of them, if it holds products

    def squared_errors(self, alphas: Vector) -> Matrix:
        """Σ w e² over the test rows. Shape (a, t)."""
        pairs = self.columns.pairs(alphas, len(self.squares))
        if pairs is None:
            return self._one_by_one(alphas, slice(None))
        cross = self.y
        squares = self.squares
        if not self.columns.squared:
            squares = squares + column_squares(cross)
            cross = self.columns.matrix.T @ cross
        errors, cancelled = pairs.squared_errors(self.spectrum.projections, cross, squares)
        if len(cancelled):
            errors[:, cancelled] = self._one_by_one(alphas, cancelled)
        return errors

    def _one_by_one(self, alphas: Vector, targets: slice | Indices) -> Matrix:
        y = self.y[:, targets]
        d = to_device(self.columns.d[:, None], y)
        z = to_device(self.spectrum.projections[:, targets], y)
        errors = np.tile(self.squares[targets], (len(alphas), 1))
        for own, alpha in zip(errors, alphas, strict=True):
            coef = z * (d / (d**2 + alpha))
            gaps = self.columns.matrix @ coef - y
            own += column_dots(coef, gaps - y) if self.columns.squared else column_squares(gaps)
        return np.maximum(errors, 0, out=errors)

    def residuals(self, alpha: float) -> Matrix:
        """√w e of each test row, where the columns hold the rows themselves."""
        coef = to_device(self.spectrum.canonical_coef(alpha), self.y)
        return to_host(self.y - self.columns.matrix @ coef)

    def rounding(self, alphas: Vector) -> Vector:
        # It falls as alpha grows, so a harmless one at the least alpha bounds the others.
        worst = self.accuracy.worst_at(self.spectrum, alphas.min())
        if worst <= self.accuracy.tolerance:
            return np.full(len(alphas), worst)
        return self.accuracy.worst(self.spectrum, alphas)


class SummaryTest:
    """Test rows known by their statistics, beside a training set. It serves any targets."""

    on_device = ("directions", "unpenalised", "columns")

    def __init__(self, train: Decomposition, test: Statistics) -> None:
        rows = _about_training(train.basis, test)
        self.directions = train.basis.directions
        if isinstance(rows, Gram):
            matrix = rows.xx
            along = self.directions.T @ matrix @ self.directions
        else:
            matrix = rows.r
            along = matrix @ to_host(self.directions)
        self.unpenalised = matrix[:, train.basis.unpenalised]
        self.columns = HeldColumns(along, train.spectrum.singular_values, isinstance(rows, Gram))

    def hold_out(self, train: Decomposition, test: Statistics) -> HeldOut:
        basis = train.basis
        rows = _about_training(basis, test)
        fixed = basis.unpenalised_coef
        if isinstance(rows, Triangle):
            y = rows.qty - self.unpenalised @ fixed
            squares = rows.rss
        else:
            xy = rows.xy
            squares = rows.yy
            if len(fixed):
                xy = xy - self.unpenalised @ to_device(fixed, xy)
                squares = squares - column_dots(fixed, to_host((rows.xy + xy)[basis.unpenalised]))
            y = self.directions.T @ xy
        return HeldOut(train.spectrum, train.accuracy, test.n_samples, self.columns, y, squares)


def _about_training(basis: Basis, test: Statistics) -> Gram | Triangle:
    """The scatter of the test rows about the point that the fit passes through."""
    root = np.sqrt(test.x_mean.weight)
    return test.to_device(basis.vectors).dense_scatter.with_row(
        root * test.x_mean.minus(basis.x_origin), root * test.y_mean.minus(basis.y_origin)
    )


class RowTest:
    """One split of rows that are known by their `products`. It serves any targets."""

    on_device = ("factor", "unpenalised", "roots", "columns")

    def __init__(
        self, products: RowProducts, weights: Vector, split: Split, backend: Backend
    ) -> None:
        # A row that is trained on twice has twice the weight, but one tested twice counts twice.
        train = np.flatnonzero(split[0])
        test = tested_rows(split)
        factor = DualFactor(products, (weights * split[0])[train], backend, train)
        check_test_rows(factor, products.covariates[test], weights[test])
        self.factor = factor
        self.rows = test
        self.roots = np.sqrt(weights[test])[:, None]
        self.unpenalised = factor.covariate_mean.centre(products.covariates[test]) @ factor.whitener

        # Each test row, less what the unpenalised columns predict of it, along V.
        roots = factor.root_weights
        unpenalised = self.unpenalised
        if products.fit_intercept:
            unpenalised = np.insert(unpenalised, 0, 1 / np.linalg.norm(roots), axis=1)
        weighted = factor.unpenalised_basis * roots[:, None]
        of_train = products.matrix[:, train]
        if products.squared:
            along = of_train[test] - unpenalised @ (weighted.T @ of_train[train])
            along = (along * roots) @ factor.vectors / factor.d
        else:
            along = products.matrix[:, test] - of_train @ weighted @ unpenalised.T
            along = along.T @ factor.right
        self.columns = HeldColumns(along * self.roots, factor.d)

    def hold_out(self, targets: Matrix, tolerance: float) -> HeldOut:
        """`targets` have a row for each of the products'."""
        fit = self.factor.project(targets, tolerance)
        y = targets[self.rows]
        if self.factor.fit_intercept:
            y = fit.y_mean.on(module_of(y)).centre(y)
        y = (y - self.unpenalised @ to_device(fit.unpenalised_projections, y)) * self.roots
        return HeldOut(fit.spectrum, fit.accuracy, len(y), self.columns, y, np.zeros(y.shape[1]))
