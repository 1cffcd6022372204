"""Factors a sparse penalty matrix before the fit is planned, since its null space takes memory."""

from collections.abc import Callable
from dataclasses import replace

from dridge.core.memory import array_bytes
from dridge.engine import Executor, MemoryEstimate
from dridge.solvers.problem import FitConfig

#: The search for the null space starts with so many vectors.
_FIRST_COUNT = 8


def with_factored_penalty(
    executor: Executor, config: FitConfig, require: Callable[[MemoryEstimate], None]
) -> FitConfig:
    """`require` refuses a need that is not met."""
    penalty = config.sparse_penalty
    if penalty is None:
        return config
    p = len(penalty.unit.order)
    work = f"A penalty_matrix of {p:,} × {p:,}"
    factoring = penalty.unit.factor_bytes + penalty.unit.working_bytes
    require(executor.estimate(work, factoring))
    penalty = penalty.with_shift()
    count = _FIRST_COUNT
    while config.search.criterion is not None and penalty.null_space is None:
        require(executor.estimate(work, factoring + array_bytes(vectors=(5, p, count))))
        penalty = penalty.with_null_space(count)
        count *= 2
    return replace(config, sparse_penalty=penalty)
