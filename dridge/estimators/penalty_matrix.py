"""The check of the parameter `penalty_matrix`, and the request that it makes."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import issparse

from dridge.arrays import EPS, to_host
from dridge.engine import Runner
from dridge.errors import advice
from dridge.estimators.labelled import check_label_order
from dridge.schema import Schema
from dridge.solvers.base import order_need
from dridge.solvers.problem import Request
from dridge.spectral.primal import decomposition_bytes, rotation_bytes
from dridge.spectral.tikhonov import as_squares


def with_penalty_matrix(request: Request, given: Any, features: Schema) -> Request:
    if given is None:
        return request
    if request.factors is not None:
        raise ValueError(
            "penalty_matrix and penalty_factor are both given. Put the factors into the matrix."
        )
    if request.search.positive:
        raise ValueError("penalty_matrix cannot be used with positive=True. Leave one of them out.")
    if request.solver in ("dual", "cg"):
        raise ValueError(
            f'penalty_matrix needs the p × p problem, which solver="{request.solver}" avoids. '
            + advice("Use {solver}.", solver="auto")
        )
    p = features.width
    try:
        matrix: Any = given if issparse(given) else np.asanyarray(to_host(given))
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
    work = f"A penalty_matrix of {p:,} × {p:,}"
    needed = decomposition_bytes(p, 1) + rotation_bytes(p)
    (order_need(p) & Runner.start(here=True).need(work, needed)).require()
    eps = max(float(np.finfo(matrix.dtype).eps), EPS) if matrix.dtype.kind == "f" else EPS
    matrix = np.array(matrix.toarray() if issparse(matrix) else matrix, np.float64)
    if not np.isfinite(matrix).all():
        i, j = np.argwhere(~np.isfinite(matrix))[0]
        raise ValueError(f"penalty_matrix must be finite; got {matrix[i, j]} at ({i:,}, {j:,}).")
    factors, rotation = as_squares(matrix, eps)
    return replace(request, factors=factors, rotation=rotation)
