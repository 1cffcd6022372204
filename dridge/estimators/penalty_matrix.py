"""The check of the parameter `penalty_matrix`, and the config that it makes."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse

from dridge.columns.schema import Schema
from dridge.core.arrays import EPS, Array, to_host
from dridge.core.errors import advice
from dridge.core.memory import array_bytes
from dridge.engine import Executor, MemoryEstimate
from dridge.estimators.labelled import check_label_order
from dridge.fit.preparing import LEAST_BUDGET
from dridge.linalg.banded import BandedMatrix
from dridge.solvers.base import order_limit
from dridge.solvers.problem import FitConfig
from dridge.spectral.primal import decomposition_bytes, rotation_bytes
from dridge.spectral.tikhonov import SparsePenalty, as_squares, with_unit_diagonal
from dridge.summaries.sparse import Sparse

#: The values that checking a sparse matrix holds for each of its entries.
_COPIES = 12
#: SciPy's LAPACK counts the entries of a band in 32 bits.
_MOST_IN_BAND = 2**31 - 1


def with_penalty_matrix(config: FitConfig, given: Any, features: Schema) -> FitConfig:
    if given is None:
        return config
    if config.factors is not None:
        raise ValueError(
            "penalty_matrix and penalty_factor are both given, or a formula leaves a term "
            "unpenalised or scales its penalty. Put that into the matrix."
        )
    if config.search.positive:
        raise ValueError("penalty_matrix cannot be used with positive=True. Leave one of them out.")
    if config.solver == "dual":
        raise ValueError(
            'penalty_matrix needs the p × p problem, which solver="dual" avoids. '
            + advice("Use {solver}.", solver="auto")
        )
    matrix = _real_square(given, features)
    p = features.width
    if config.solver == "cg":
        n_entries = matrix.nnz if issparse(matrix) else int(np.count_nonzero(matrix))
        checking = array_bytes(entries=(_COPIES, n_entries))
        if checking > LEAST_BUDGET:
            _memory(p, checking).require()
    else:
        memory = order_limit(p) & _memory(p, decomposition_bytes(p, 1) + rotation_bytes(p))
        memory.require(advice("If it is sparse, {solver} keeps it so.", solver="cg"))
    sparse = _finite(matrix)
    eps = EPS
    if matrix.dtype.kind == "f" and (sparse.data % 1).any():  # whole numbers were not rounded
        eps = max(float(np.finfo(matrix.dtype).eps), EPS)
    diagonal, unit = with_unit_diagonal(sparse, eps)
    if config.solver != "cg":
        factors, rotation = as_squares(diagonal, unit, eps)
        return replace(config, factors=factors, rotation=rotation)
    banded = BandedMatrix.of(unit)
    if banded.bandwidth == 0:
        return replace(config, factors=diagonal)
    if (banded.bandwidth + 1) * p > _MOST_IN_BAND:
        raise ValueError(
            f"In the best order that was found, penalty_matrix ties coefficients that lie "
            f"{banded.bandwidth:,} apart, and a band so wide is too large to factor for {p:,} "
            "coefficients. Use a matrix that ties fewer."
        )
    return replace(config, factors=diagonal, sparse_penalty=SparsePenalty(banded, eps))


def _real_square(given: Any, features: Schema) -> Array:
    """A dense or sparse matrix with a row and a column for each of the `features`."""
    p = features.width
    try:
        matrix = given if issparse(given) else np.asanyarray(to_host(given))
        is_real = matrix.dtype.kind in "biuf" and not np.ma.is_masked(matrix)
    except ValueError:
        is_real = False
    if not is_real:
        raise ValueError("penalty_matrix must be a dense or sparse matrix of real numbers.")
    if matrix.shape != (p, p):
        raise ValueError(
            f"penalty_matrix has shape {matrix.shape}, but there are {p:,} coefficients. Give it a "
            "row and a column for each."
        )
    if hasattr(given, "columns"):
        for labelled in (given.iloc[0], given.iloc[:, 0]):
            check_label_order("penalty_matrix", labelled, features)
    return matrix


def _finite(matrix: Array) -> Sparse:
    sparse = csr_array(matrix.astype(np.float64))
    sparse.sum_duplicates()
    entries = sparse.tocoo()
    is_bad = ~np.isfinite(entries.data)
    if is_bad.any():
        i, j, value = (each[is_bad][0] for each in (entries.row, entries.col, entries.data))
        raise ValueError(f"penalty_matrix must be finite; got {value} at ({i:,}, {j:,}).")
    return sparse


def _memory(p: int, n_bytes: int) -> MemoryEstimate:
    return Executor.start(here=True).estimate(f"A penalty_matrix of {p:,} × {p:,}", n_bytes)
