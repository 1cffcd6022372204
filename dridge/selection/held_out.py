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
    with_on_device,
)
from dridge.selection.all_alphas import Pairs
from dridge.selection.folds import Split
from dridge.selection.unestimable import check_rows, check_summary
from dridge.spectral.accuracy import Accuracy
from dridge.spectral.decomposition import Decomposition
from dridge.spectral.dual import DualFactor, RowProducts
from dridge.spectral.spectrum import Spectrum
from dridge.summaries.gram import Gram
from dridge.summaries.statistics import Statistics
from dridge.summaries.triangle import Triangle

#: Splitting an r × r matrix by its pairs takes about as long as multiplying it by so many columns.
_PASSES = 200


class HeldColumns:
    """The test rows along V, or their cross-products if `squared`. It serves any targets."""

    def __init__(self, matrix: Matrix, squared: bool) -> None:
        self.matrix = matrix
        self.squared = squared
        self._pairs: Pairs | None = None

    def to_device(self, other: object) -> "HeldColumns":
        return HeldColumns(to_device(self.matrix, other), self.squared)

    def prepare(self, d: Vector, alphas: Vector) -> None:
        """Do once what many tiles of targets would each repeat."""
        pairs = self.pairs(d, alphas, 10 * _PASSES + len(d))
        if pairs is not None:
            pairs.rounding(alphas)

    def pairs(self, d: Vector, alphas: Vector, t: int) -> Pairs | None:
        """What makes all alphas cost as one, or None where each by itself takes fewer products."""
        m, r = self.matrix.shape
        least = float(alphas.min())
        known = self._pairs is not None and self._pairs.least <= least
        squaring = 0 if self.squared else m / 2
        making = 0 if known else r * (_PASSES + squaring)
        if len(alphas) * m * max(t, _PASSES / 10) <= making + (r + m + 2 * len(alphas)) * t:
            return None
        if not known:
            products = self.matrix if self.squared else self.matrix.T @ self.matrix
            self._pairs = Pairs(products, d, least)
        return self._pairs


@dataclass(frozen=True)
class HeldOut:
    """A training set's spectrum, and a test set in its coordinates."""

    spectrum: Spectrum
    accuracy: Accuracy
    #: The test rows along V, against what the unpenalised fit leaves of their y.
    test: Gram | Triangle
    n_samples: int
    columns: HeldColumns  #: those of `test`

    def squared_errors(self, alphas: Vector) -> Matrix:
        """Σ w e² over the test rows. Shape (a, t)."""
        spectrum = self.spectrum
        test = self.test
        pairs = self.columns.pairs(spectrum.singular_values, alphas, len(spectrum.residual))
        if pairs is None:
            return self._one_by_one(alphas, slice(None))
        along = test.xy if isinstance(test, Gram) else test.r.T @ test.qty
        errors, doubtful = pairs.squared_errors(spectrum.projections, along, test.y_squares, alphas)
        if len(doubtful):
            errors[:, doubtful] = self._one_by_one(alphas, doubtful)
        return errors

    def _one_by_one(self, alphas: Vector, targets: slice | Indices) -> Matrix:
        test = self.test
        y = (test.xy if isinstance(test, Gram) else test.qty)[:, targets]
        d = to_device(self.spectrum.singular_values[:, None], y)
        z = to_device(self.spectrum.projections[:, targets], y)
        errors = np.empty((len(alphas), z.shape[1]))
        for i, alpha in enumerate(alphas):
            coef = z * (d / (d**2 + alpha))
            if isinstance(test, Gram):
                change = np.einsum("ij,ij->j", coef, test.xx @ coef - 2 * y)
                errors[i] = test.yy[targets] + to_host(change)
            else:
                residuals = y - test.r @ coef
                errors[i] = test.rss[targets] + to_host(np.einsum("ij,ij->j", residuals, residuals))
        return np.maximum(errors, 0, out=errors)

    def residuals(self, alpha: float) -> Matrix:
        """√w e of each test row, where `test` holds the rows themselves."""
        assert isinstance(self.test, Triangle)
        coef = to_device(self.spectrum.canonical_coef(alpha), self.test.r)
        return to_host(self.test.qty - self.test.r @ coef)

    def rounding(self, alphas: Vector) -> Vector:
        # It falls as alpha grows, so a harmless one at the least alpha bounds the others.
        worst = self.accuracy.worst(self.spectrum, alphas.min(keepdims=True))
        if worst[0] <= self.accuracy.tolerance:
            return np.repeat(worst, len(alphas))
        return self.accuracy.worst(self.spectrum, alphas)


class SummaryTest:
    """Test rows known by their statistics, beside a training set. It serves any targets."""

    def __init__(self, train: Decomposition, test: Statistics) -> None:
        check_summary(train, test)
        basis = train.basis
        rows = _about_training(train, test)
        self.directions = basis.to_data_units(basis.require_vectors("Cross-validation"))
        if isinstance(rows, Gram):
            self.unpenalised = rows.xx[:, basis.unpenalised]
            self.columns = HeldColumns(self.directions.T @ rows.xx @ self.directions, True)
        else:
            self.unpenalised = rows.r[:, basis.unpenalised]
            self.columns = HeldColumns(rows.r @ to_host(self.directions), False)

    def to_device(self, other: object) -> "SummaryTest":
        moved = with_on_device(self, other, "directions", "unpenalised")
        moved.columns = self.columns.to_device(other)
        return moved

    def hold_out(self, train: Decomposition, test: Statistics) -> HeldOut:
        basis = train.basis
        rows = _about_training(train, test)
        along = self.columns.matrix
        fixed = basis.whitener @ basis.unpenalised_projections
        projected: Gram | Triangle
        if isinstance(rows, Gram):
            xy = rows.xy
            yy = rows.yy
            if len(fixed):
                xy = xy - self.unpenalised @ to_device(fixed, xy)
                both = to_host(rows.xy[basis.unpenalised] + xy[basis.unpenalised])
                yy = yy - np.einsum("ij,ij->j", fixed, both)
            projected = Gram(along, self.directions.T @ xy, yy)
        else:
            projected = Triangle(along, rows.qty - self.unpenalised @ fixed, rows.rss)
        return HeldOut(train.spectrum, train.accuracy, projected, test.n_samples, self.columns)


def _about_training(train: Decomposition, test: Statistics) -> Gram | Triangle:
    """The scatter of the test rows about the point that the fit passes through."""
    basis = train.basis
    if basis.fit_intercept:
        gaps = test.x_mean.minus(basis.x_mean), test.y_mean.minus(basis.y_mean)
    else:
        gaps = test.x_mean.value, test.y_mean.value
    root_weight = np.sqrt(test.x_mean.weight)
    return test.to_device(basis.vectors).dense_scatter.with_row(
        root_weight * gaps[0], root_weight * gaps[1]
    )


def hold_out(train: Decomposition, test: Statistics) -> HeldOut:
    return SummaryTest(train, test).hold_out(train, test)


class RowTest:
    """One split of rows that are known by their `products`. It serves any targets."""

    def __init__(
        self, products: RowProducts, weights: Vector, split: Split, backend: Backend
    ) -> None:
        # A row that is trained on twice has twice the weight, but one tested twice counts twice.
        train = np.flatnonzero(split[0])
        test = np.repeat(np.arange(len(weights)), split[1])
        self.factor = factor = DualFactor(products, (weights * split[0])[train], backend, train)
        check_rows(factor, products.covariates[test], weights[test])
        self.rows = test
        roots = factor.root_weights
        matrix = products.matrix
        self.unpenalised = unpenalised = (
            factor.covariate_mean.centre(products.covariates[test]) @ factor.whitener
        )
        if products.fit_intercept:
            unpenalised = np.column_stack(
                [np.full(len(test), 1 / np.linalg.norm(roots)), unpenalised]
            )
        # Each test row, less what the unpenalised columns predict of it, along V.
        weighted = factor.unpenalised_basis * roots[:, None]
        if products.squared:
            against_train = matrix[:, train]
            along = against_train[test] - unpenalised @ (weighted.T @ against_train[train])
            along = (along * roots) @ factor.vectors / factor.d
        else:
            along = (
                matrix[:, test] - (matrix[:, train] @ weighted) @ unpenalised.T
            ).T @ factor.right
        self.split = split
        self.scale = np.sqrt(weights[test])[:, None]
        self.columns = HeldColumns(along * self.scale, False)

    def to_device(self, other: object) -> "RowTest":
        moved = with_on_device(self, other, "unpenalised", "scale")
        moved.factor = self.factor.to_device(other)
        moved.columns = self.columns.to_device(other)
        return moved

    def hold_out(self, targets: Matrix, tolerance: float) -> HeldOut:
        """`targets` have a row for each of the products'."""
        fit = self.factor.project(targets, tolerance)
        y = targets[self.rows]
        y = fit.y_mean.on(module_of(y)).centre(y) if self.factor.fit_intercept else y
        y = (y - self.unpenalised @ to_device(fit.unpenalised_projections, y)) * self.scale
        rows = Triangle(self.columns.matrix, y, np.zeros(y.shape[1]))
        return HeldOut(fit.spectrum, fit.accuracy, rows, len(self.rows), self.columns)
