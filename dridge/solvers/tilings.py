"""When the targets are taken in tiles, and when all at once."""

from enum import Enum, auto

import numpy as np

from dridge.solvers.problem import Problem

#: From this many targets on, tiles are worth their planning.
MANY_TARGETS = 512
#: Up to this many are never cut into tiles.
FEW_TARGETS = 64


class Tiling(Enum):
    COLUMNS = auto()  #: tasks take whole columns of y to an X, or a factor of it, in memory
    BATCHES = auto()  #: X is read again for each batch of targets


def may_be_tiled(n_targets: int) -> bool:
    return n_targets > FEW_TARGETS


def primal_tilings(problem: Problem) -> list[Tiling | None]:
    """The ways that the primal solver may take the targets, the best first. None is all at once."""
    config = problem.config
    can_hold_x = (
        problem.data.X.counted and config.solver != "tsqr" and config.search.criterion != "loo"
    )
    if not can_hold_x:
        return _in_order(problem, [Tiling.BATCHES], first_is_faster=False)
    return _in_order(
        problem, [Tiling.COLUMNS, Tiling.BATCHES], first_is_faster=problem.folds is not None
    )


def dual_tilings(problem: Problem) -> list[Tiling | None]:
    """The same for the dual solver, with a kernel or without."""
    config = problem.config
    if config.kernel is not None and config.kernel.candidates[0].may_be_indefinite:
        return [None]
    # One alpha needs no decomposition, which only more targets than rows repay.
    n = problem.data.X.shape[0]
    enough = n // 2 if config.search.one_alpha is None else n
    is_faster = _widest_part(problem) >= enough and config.store_basis is not False
    return _in_order(problem, [Tiling.COLUMNS], first_is_faster=is_faster)


def _in_order(
    problem: Problem, tilings: list[Tiling], *, first_is_faster: bool
) -> list[Tiling | None]:
    config = problem.config
    t = _widest_part(problem)
    # A scorer sees all the targets together, and stored results are as large as y many times over.
    if not may_be_tiled(t) or not config.search.is_smooth:
        return [None]
    if t >= MANY_TARGETS and config.scratch is not None:  # memory must not grow with the targets
        return [*tilings, None]
    # Tiles would hold many candidates' factors, and would spell out classes as columns.
    if t >= MANY_TARGETS and first_is_faster and config.bands is None and not config.labels:
        return [tilings[0], None, *tilings[1:]]
    return [None, *tilings]


def _widest_part(problem: Problem) -> int:
    if problem.patterns is None:
        return problem.data.targets.width
    return int(np.bincount(problem.patterns[problem.patterns >= 0]).max())
