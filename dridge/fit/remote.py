"""On a cluster, has a worker make a large direct fit, so that the client holds only the model."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from dridge.core.errors import printable
from dridge.core.memory import array_bytes
from dridge.engine import Executor
from dridge.engine.delegation import as_on_worker, delegate
from dridge.engine.shared_paths import workers_can_write
from dridge.fit.planning import first_solver
from dridge.solvers.base import IterativeSolver
from dridge.solvers.problem import Problem
from dridge.solvers.tilings import MANY_TARGETS

#: A smaller matrix takes the client under 30 MB to decompose.
_LEAST_ORDER = 512

T = TypeVar("T")


def solve_somewhere(
    executor: Executor, problem: Problem, solve: Callable[[Executor, Problem], T]
) -> T:
    """`solve` on a worker if that spares the client a large decomposition or many targets."""
    n, p = problem.data.X.shape
    t = problem.data.targets.width
    config = problem.config
    order = min(n, p) if config.kernel is None else n
    order = config.kernel.n_components if config.kernel and config.solver == "nystrom" else order
    client = executor.resources.client
    streams_targets = config.scratch is not None and t >= MANY_TARGETS
    if client is None or (order < _LEAST_ORDER and not streams_targets):
        return solve(executor, problem)
    solver = first_solver(as_on_worker(executor), problem)
    # The model holds two square matrices at most, or the dual's basis. It arrives as a copy.
    basis = p * order if config.store_basis is True or solver.takes_tiles else 0
    results = solver.results or array_bytes(coef=(t, p), projections=(order, t))
    model = 2 * (array_bytes(squares=(2, order, order), basis=basis) + results)
    if not solver.memory.fits or isinstance(solver, IterativeSolver) or model > executor.spare:
        return solve(executor, problem)
    for directory in filter(None, (executor.options.checkpoint, config.scratch)):
        if not workers_can_write(client, directory):
            executor.run_log.explain(
                f'The client solves, since not every worker can write to "{printable(directory)}".'
            )
            return solve(executor, problem)
    # Planning has sent to the workers whatever only this process held.
    sources = executor.run_log.sent_arrays.reachable(problem.data.sources, 0)
    config = replace(config, splitting=None)
    problem = replace(problem, data=problem.data.with_sources(**sources), config=config)
    executor.run_log.explain("A worker solves, and sends only the model to the client.")
    return delegate(executor, sources.values(), lambda there: solve(there, problem))
