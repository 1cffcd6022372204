"""When the targets are taken in tiles."""

from collections.abc import Callable, Iterator

from dridge.engine import Runner
from dridge.solvers.base import Solver
from dridge.solvers.problem import Problem
from dridge.solvers.targets.kernel import KernelTargetSolver
from dridge.solvers.targets.tall import BatchSolver, HeldSolver
from dridge.solvers.targets.wide import WideTargetSolver

#: From this many targets on, tiles are worth their planning.
MANY = 512
#: Up to this many are never cut into tiles.
FEW = 64

Plan = Callable[[Runner, Problem], Solver]


def with_tiles(runner: Runner, problem: Problem, family: str, whole: Plan) -> Iterator[Solver]:
    """The solver of a `family` that takes all targets at once, and those that take tiles.

    The faster come first, and under `out=` those whose memory does not grow with the targets.
    """
    request, X, t = problem.request, problem.data.X, problem.data.targets.width
    search, is_spilled = request.search, request.scratch is not None
    tiled: list[Plan] = []
    ahead = 0
    # A scorer sees all the targets together, and stored results are as large as y many times over.
    is_joint = request.labels or (search.scoring is not None and not search.scoring.is_smooth)
    if t <= FEW or is_joint or search.truncation is not None or search.positive:
        pass
    elif family == "primal":
        is_held = X.counted and request.solver != "tsqr" and search.criterion != "loo"
        tiled = [*[HeldSolver] * is_held, BatchSolver]
        ahead = len(tiled) if is_spilled else int(is_held and problem.folds is not None)
    elif request.kernel is None or not request.kernel.candidates[0].may_be_indefinite:
        tiled = [WideTargetSolver if family == "dual" else KernelTargetSolver]
        # One alpha needs no decomposition, which only more targets than rows repay.
        repays = t >= X.shape[0] // (1 if search.one_alpha is not None else 2)
        ahead = int(is_spilled or (repays and request.store_basis is not False))
    ahead *= t >= MANY
    return (plan(runner, problem) for plan in (*tiled[:ahead], whole, *tiled[ahead:]))
