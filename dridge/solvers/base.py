"""The interface of a solver, and the repeating of a fit that rounding may have spoiled."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

from dridge.engine import Need, Runner
from dridge.engine.course import Course
from dridge.errors import advice, warn
from dridge.results.parted import PartedSolution
from dridge.results.path import has_lost_digits
from dridge.results.solution import LinearSolution, Solution
from dridge.spectral.accuracy import NO_DIGITS, TOLERANCE, Doubt, describe

#: Told of each estimated error as soon as it is known. False asks the solver to give up.
Accept = Callable[[Doubt], bool]

#: SciPy's LAPACK has 32-bit integers, and its workspace sizes go wrong soon after this order.
LARGEST_ORDER = 26_000


class Method(NamedTuple):
    stable: bool  #: by QR, not from cross-products
    precision: str

    def __str__(self) -> str:
        return f"{'by QR' if self.stable else 'from cross-products'} in {self.precision}"

    def more_accurate(self) -> "Method | None":
        return None if self.stable else Method(self.precision == "float64", "float64")


class Solver(ABC):
    """The plan of a whole fit. Making one reads nothing; `run` it only if its `need` is met."""

    runner: Runner
    need: Need
    method = Method(False, "float64")
    iterates = False
    takes_tiles = False  #: of targets
    results = 0  #: with tiles, the bytes of the targets' results that stay in memory
    alternative = ""  #: what a refusal offers besides more memory
    remedy = ""  #: what a warning offers where nothing is `more_accurate`

    @property
    def tolerance(self) -> float:
        return TOLERANCE[self.runner.options.precision]

    @abstractmethod
    def run(self, accept: Accept) -> Any:
        """The `Solution`, or None if it was asked to give up."""

    def course(self, accept: Accept) -> Course[Any]:
        """`run`, yielding those of its passes and choices that others may share."""
        yield from ()
        return self.run(accept)

    @property
    def resident(self) -> int:
        """The memory that its course holds while it waits for a pass or a choice."""
        return int(min(self.need.least, 2**62)) - self.runner.held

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


def order_need(order: int) -> Need:
    """The need of a decomposition, as far as no memory can meet it."""
    if order <= LARGEST_ORDER:
        return Need()
    return Need.impossible(
        f"The fit needs the decomposition of a {order:,} × {order:,} matrix, and SciPy's "
        f"LAPACK is safe only up to order {LARGEST_ORDER:,}."
    )


def solve(solver: Solver, name: str) -> Solution:
    """The result of `solver`, or of a more accurate one that fits. It warns if that is in doubt.

    Where the `name` of the solver was left to "auto", a result with no right digit is refused.
    """
    while True:
        review = _Review(solver := solver.prepared())
        if (solution := solver.run(review.accept)) is not None:
            break
        assert review.better is not None
        solver = review.better
    if review.worst is None:
        return solution
    remedy = review.remedy or solver.remedy or "More regularisation makes it more stable."
    problem = f"The result may be {describe(review.worst.error)}: {review.worst.cause}. " + remedy
    if name == "auto" and review.worst.error >= NO_DIGITS and _has_lost_digits(solution):
        raise ValueError(problem)
    warn(problem)
    return solution


def _has_lost_digits(solution: Solution) -> bool:
    if isinstance(solution, PartedSolution):
        return any(map(_has_lost_digits, solution.parts))
    if not isinstance(solution, LinearSolution) or solution.path is None or solution.positive:
        return False
    return has_lost_digits(solution.decomposition("A fit"), solution.alpha.min())


class _Review:
    """Hears the doubts of one run. At the first that matters it looks for a better solver."""

    def __init__(self, solver: Solver) -> None:
        self.solver, self.remedy = solver, ""
        self.better: Solver | None = None
        self.worst: Doubt | None = None

    def accept(self, doubt: Doubt) -> bool:
        solver = self.solver
        if doubt.error <= solver.tolerance:
            return True
        if self.worst is None and (better := solver.more_accurate()) is not None:
            if better.need.is_met:
                solver.runner.journal.explain(
                    f"Solved {solver.way}, the result might be {describe(doubt.error)}, so it "
                    f"is solved again {better.way}."
                )
                self.better = better
                return False
            self.remedy = f"Solving it {better.way} would mend that. " + better.need.refusal
        self.worst = max(doubt, self.worst or doubt)
        return True
