"""Refuses a split whose test rows need an unpenalised coefficient that its training rows lack.

The error of such rows is that of the missing coefficient, which no alpha changes. It would drown
the differences between alphas, and it depends on which level happens to be the reference.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from dridge.columns.schema import Schema
from dridge.core.arrays import Matrix, Vector, to_host
from dridge.core.errors import advice, quoted
from dridge.spectral.basis import RotatedBasis
from dridge.spectral.covariance import (
    is_identified,
    null_projector,
    unidentified,
    unpenalised_norms,
)
from dridge.spectral.decomposition import Decomposition
from dridge.spectral.dual import WeightedRows
from dridge.spectral.sums import column_dots
from dridge.summaries.statistics import Statistics

#: Test rows with a smaller share of their squares in the training rows' null space have none.
_ROUNDING = 1e-8
#: The same, where the null space of a penalty matrix decides which directions are unpenalised.
_ROUNDING_OF_ROTATION = 1e-5


class UnestimableError(ValueError):
    """Its argument is the place, among the unpenalised columns, of one that has no estimate."""


def check_summary(train: Decomposition, test: Statistics) -> None:
    basis = train.basis.inner
    if is_identified(basis):
        return
    rounding = max(_ROUNDING, train.accuracy.tolerance)
    products = to_host(test.scatter.as_gram().xx)
    mean = test.x_mean
    gap = mean.minus(train.basis.x_origin)
    about_zero = products.diagonal() + mean.weight * mean.value**2
    if isinstance(train.basis, RotatedBasis):
        columns = train.basis.rotation[:, basis.unpenalised]
        products = columns.T @ products @ columns
        gap = gap @ columns
        about_zero = about_zero @ columns**2
        rounding = max(rounding, _ROUNDING_OF_ROTATION)
    else:
        own = basis.unpenalised
        products = products[np.ix_(own, own)]
        gap = gap[own]
        about_zero = about_zero[own]
    products += mean.weight * np.outer(gap, gap)
    null_vectors = unidentified(basis) / unpenalised_norms(basis)[:, None]
    _check(null_vectors, products, about_zero, rounding)


def check_test_rows(train: WeightedRows, covariates: Matrix, weights: Vector) -> None:
    """`covariates` are the unpenalised columns of the test rows."""
    count, rank = train.whitener.shape
    if rank == count:
        return
    norms = np.where(train.covariate_norms > 0, train.covariate_norms, 1.0)
    null_vectors = null_projector(train.whitener, norms) / norms[:, None]
    centred = train.covariate_mean.centre(covariates)
    products = (centred.T * weights) @ centred
    _check(null_vectors, products, weights @ covariates**2, _ROUNDING)


def _check(null_vectors: Matrix, products: Matrix, about_zero: Vector, rounding: float) -> None:
    """The test rows have these `products` about the training means, and squares `about_zero`."""
    along = column_dots(null_vectors, products @ null_vectors)
    if along.sum() > rounding * (about_zero @ null_vectors**2).sum():
        raise UnestimableError(int(along.argmax()))


@contextmanager
def naming_unestimable(features: Schema, factors: Vector | None) -> Iterator[None]:
    """Word the refusal. `factors` are those of the penalty."""
    try:
        yield
    except UnestimableError as error:
        assert factors is not None
        column = int(np.flatnonzero(factors == 0)[error.args[0]])
        place = f"an unpenalised level, such as {features.column(column)} of X"
        for name, start, stop in features.level_spans:
            if start <= column < stop:
                place = f"a level of the unpenalised factor {quoted([name])}"
        raise ValueError(
            f"The test rows of a split hold every row of {place}, so its training rows cannot "
            "estimate it and the test error says nothing about alpha. Use splits that keep some "
            "rows of each level in training, or penalise those columns, or "
            + advice("use {cv}, without groups or scoring.", cv="auto")
        ) from None
