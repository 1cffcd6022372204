"""On a cluster, has a worker make a large direct fit, so that the client holds only the model."""

from collections.abc import Callable
from dataclasses import replace

from dridge.engine import Runner
from dridge.engine.delegation import as_on_worker, delegate
from dridge.engine.shared_paths import workers_can_write
from dridge.errors import printable
from dridge.fit.planning import first_solver
from dridge.results.solution import Solution
from dridge.solvers.base import IterativeSolver
from dridge.solvers.problem import Problem
from dridge.solvers.tilings import MANY_TARGETS

#: A smaller matrix takes the client under 30 MB to decompose.
_LEAST_ORDER = 512


def solve_somewhere(
    runner: Runner, problem: Problem, solve: Callable[[Runner, Problem], Solution]
) -> Solution:
    """`solve` on a worker if that spares the client a large decomposition or many targets."""
    n, p = problem.data.X.shape
    t = problem.data.targets.width
    request = problem.request
    order = min(n, p) if request.kernel is None else n
    order = request.kernel.n_components if request.kernel and request.solver == "nystrom" else order
    client = runner.resources.client
    streams_targets = request.scratch is not None and t >= MANY_TARGETS
    if client is None or (order < _LEAST_ORDER and not streams_targets):
        return solve(runner, problem)
    solver = first_solver(as_on_worker(runner), problem)
    # The model holds two square matrices at most, or the dual's basis. It arrives as a copy.
    basis = p * order if request.store_basis is True or solver.takes_tiles else 0
    model = 2 * (8 * (2 * order**2 + basis) + (solver.results or 8 * (p + order) * t))
    if not solver.need.is_met or isinstance(solver, IterativeSolver) or model > runner.spare:
        return solve(runner, problem)
    for directory in filter(None, (runner.options.checkpoint, request.scratch)):
        if not workers_can_write(client, directory):
            runner.journal.explain(
                f'The client solves, since not every worker can write to "{printable(directory)}".'
            )
            return solve(runner, problem)
    # Planning has sent to the workers whatever only this process held.
    sources = runner.journal.shipments.reachable(problem.data.sources, 0)
    request = replace(request, splitting=None)
    problem = replace(problem, data=problem.data.with_sources(**sources), request=request)
    runner.journal.explain("A worker solves, and sends only the model to the client.")
    return delegate(runner, sources.values(), lambda there: solve(there, problem))
