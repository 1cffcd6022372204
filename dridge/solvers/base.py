"""The interface of a solver, and the review of its rounding errors."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

from dridge.core.errors import advice, warn
from dridge.core.limits import LARGEST_ORDER
from dridge.engine import Executor, MemoryEstimate
from dridge.results.solution import Solution
from dridge.spectral.accuracy import TOLERANCE, ErrorEstimate, describe


class Method(NamedTuple):
    stable: bool  #: by QR, not from cross-products
    precision: str

    def __str__(self) -> str:
        return f"{'by QR' if self.stable else 'from cross-products'} in {self.precision}"

    def more_accurate(self) -> "Method | None":
        return None if self.stable else Method(self.precision == "float64", "float64")


class Solver:
    """The plan of a whole fit. Making one reads nothing; run it only if its `memory` fits."""

    executor: Executor
    memory: MemoryEstimate
    method = Method(False, "float64")
    is_dual = False
    takes_tiles = False  #: of targets
    results = 0  #: with tiles, the bytes of the targets' results that stay in memory
    alternative = ""  #: what a refusal offers besides more memory
    remedy = ""  #: what a warning offers where nothing is `more_accurate`

    @property
    def tolerance(self) -> float:
        return TOLERANCE[self.executor.options.precision]

    @property
    def way(self) -> str:
        return str(self.method)

    def prepared(self) -> "Solver":
        """The solver to run: this one, or one for which it has first read something."""
        return self

    def more_accurate(self) -> "Solver | None":
        return None

    def reason(self, refused: list["Solver"]) -> str:
        """Why it was chosen, after those that did not fit."""
        return ""


class IterativeSolver(Solver, ABC):
    """It makes no decomposition, and finds its own curves and coefficients."""

    way = "by conjugate gradients"

    @abstractmethod
    def run(self) -> Solution: ...


def report_unconverged(problem: str, solver: str) -> None:
    """Refuse the result of an iteration that the user did not ask for. Of any other, warn."""
    if solver != "auto":
        warn(problem)
        return
    raise ValueError(
        problem
        + ' solver="auto" iterates because no direct solver fits, so a larger memory_limit may '
        + advice("spare that. To take the result as it is, pass {solver}.", solver="cg")
    )


def order_limit(order: int) -> MemoryEstimate:
    """An estimate that no budget fits, if a matrix of this order is too large to decompose."""
    if order <= LARGEST_ORDER:
        return MemoryEstimate()
    return MemoryEstimate.impossible(
        f"The fit needs the decomposition of a {order:,} × {order:,} matrix, and SciPy's "
        f"LAPACK is safe only up to order {LARGEST_ORDER:,}."
    )


class Restart(Exception):
    """A fit is to start again with this more accurate solver."""

    def __init__(self, solver: Solver) -> None:
        self.solver = solver


@dataclass
class Review:
    """Is told of each estimated error of one run, as soon as that is known."""

    solver: Solver
    remedy: str = ""
    worst: ErrorEstimate | None = None  #: of those beyond the tolerance

    def check(self, error_estimate: ErrorEstimate) -> None:
        """At the first error that matters, restart the fit if a more accurate solver fits."""
        solver = self.solver
        if error_estimate.error <= solver.tolerance:
            return
        better = solver.more_accurate() if self.worst is None else None
        if better is not None and better.memory.fits:
            solver.executor.run_log.explain(
                f"Solved {solver.way}, the result might be {describe(error_estimate.error)}, so "
                f"it is solved again {better.way}."
            )
            raise Restart(better)
        if better is not None:
            self.remedy = f"Solving it {better.way} would mend that. " + better.memory.refusal
        self.worst = max(error_estimate, self.worst or error_estimate)
