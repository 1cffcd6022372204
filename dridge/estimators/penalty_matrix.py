"""The check of the parameter `penalty_matrix`, and the config that it makes."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import issparse

from dridge.columns.schema import Schema
from dridge.core.arrays import EPS, to_host
from dridge.core.errors import advice
from dridge.engine import Executor
from dridge.estimators.labelled import check_label_order
from dridge.solvers.base import order_limit
from dridge.solvers.problem import FitConfig
from dridge.spectral.primal import decomposition_bytes, rotation_bytes
from dridge.spectral.tikhonov import as_squares


def with_penalty_matrix(config: FitConfig, given: Any, features: Schema) -> FitConfig:
    if given is None:
        return config
    if config.factors is not None:
        raise ValueError(
            "penalty_matrix and penalty_factor are both given. Put the factors into the matrix."
        )
    if config.search.positive:
        raise ValueError("penalty_matrix cannot be used with positive=True. Leave one of them out.")
    if config.solver in ("dual", "cg"):
        raise ValueError(
            f'penalty_matrix needs the p × p problem, which solver="{config.solver}" avoids. '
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
    (order_limit(p) & Executor.start(here=True).estimate(work, needed)).require()
    eps = max(float(np.finfo(matrix.dtype).eps), EPS) if matrix.dtype.kind == "f" else EPS
    matrix = np.array(matrix.toarray() if issparse(matrix) else matrix, np.float64)
    if not np.isfinite(matrix).all():
        i, j = np.argwhere(~np.isfinite(matrix))[0]
        raise ValueError(f"penalty_matrix must be finite; got {matrix[i, j]} at ({i:,}, {j:,}).")
    factors, rotation = as_squares(matrix, eps)
    return replace(config, factors=factors, rotation=rotation)
