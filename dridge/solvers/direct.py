"""What a direct solver gives the loops of a fit: the parts that it reads, and their solutions."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Generic, Protocol, TypeVar

from dridge.columns.schema import Schema
from dridge.core.arrays import Indices, Matrix, Vector
from dridge.engine import Executor, MemoryEstimate
from dridge.results.solution import Solution
from dridge.scans.fused import TargetSubset, naming_targets
from dridge.selection.band_alphas import Optimum
from dridge.selection.choice import Choice, Curve
from dridge.selection.grid import automatic_grid
from dridge.solvers.base import Review, Solver
from dridge.solvers.factorization import Factorization, Projected, Targets, Training
from dridge.solvers.problem import Candidate, FitConfig, Problem
from dridge.solvers.tiles import TargetTiles
from dridge.solvers.tilings import Tiling, may_be_tiled
from dridge.spectral.bands import BandSystem
from dridge.spectral.one_alpha import Attempt

#: A reading of y costs little beside the work for so many candidates.
_MOST_CANDIDATES = 8


@dataclass(eq=False)
class Part(ABC):
    """X, reduced over the rows that some targets share."""

    config: FitConfig
    targets: Schema
    n_splits: int
    subset: TargetSubset | None
    tolerance: float
    _: KW_ONLY
    #: All of its targets, unless they are so many that it has `tiles`.
    held_targets: Any = None
    tiles: TargetTiles | None = None

    keeps_tests = False  #: whether there is room to keep the test sets, to refine alpha on
    tests_at_once = 1  #: so many splits' test sets are best made before any is scored

    @property
    def columns(self) -> Sequence[Indices]:
        """Which of all the targets each of its solutions is for. Empty if it is the whole fit."""
        return [] if self.subset is None else [self.subset.columns]

    def first_targets(self) -> Targets:
        """Some of its targets or all of them, whose splits can be factorized."""
        return self.held_targets if self.tiles is None else self.tiles.first()

    def whole_of_some(self) -> Any:
        """The `whole` of one or more of its targets."""
        return self.held_targets.whole if self.tiles is None else self.tiles.one_target

    @abstractmethod
    def factorize(self, candidate: Candidate) -> Factorization: ...

    def fit(self, candidate: Candidate) -> Projected:
        """The fit of targets that are all in memory, whose factorization is then dropped."""
        return self.factorize(candidate).project(self.whole_of_some(), self.tolerance)

    def factorize_split(self, candidate: Candidate, split: Any, grid: Vector | None) -> Training:
        """For a split of `first_targets`. Without a `grid`, the result must serve any alphas."""
        raise NotImplementedError

    def whole_of_all(self) -> Any:
        """The `whole` of all its targets. With tiles, that may lie in files."""
        return self.held_targets.whole if self.tiles is None else self.tiles.whole_of_all()

    def check_early(self, fit: Any, review: Review) -> None:
        """Review the rounding error that is known before a criterion is spent on the fit."""
        review.check(self.config.search.early_error(fit.spectrum, fit.accuracy))

    def automatic_grid(self, fit: Any) -> Vector:
        return automatic_grid(fit.spectrum, self.config.search.dispersion)

    def least_alpha(self, fit: Any) -> float:
        """Where the automatic grid must end, for the sake of rounding."""
        return 0.0

    def band_system(self) -> BandSystem:
        """What the bands' alphas are optimised on."""
        raise NotImplementedError


@dataclass(frozen=True)
class Chosen:
    """What was chosen for the targets of one part."""

    choice: Choice
    candidates: Sequence[Candidate]
    candidate_of: Indices  #: the place of each target's among them
    fit: Any = None  #: `Projected` under the one candidate of all targets, unless there are bands
    candidate_errors: Vector | None = None  #: the least mean error of each
    optima: Sequence[Optimum] = ()  #: one for each candidate, if an optimiser proposed them


class PartPlan(Protocol):
    """The plan for one part. It serves the others of its `_kind` too."""

    memory: MemoryEstimate
    #: of the decomposition, where `memory` counts on doing without it
    decomposing: MemoryEstimate = MemoryEstimate()
    resident: int  #: the bytes that the part holds while other parts are worked on
    results: int = 0  #: with tiles, the bytes of the targets' results that stay in memory
    batch_size: int = 1  #: how many candidates are factorized together


PartType = TypeVar("PartType", bound=Part)
PlanType = TypeVar("PlanType", bound=PartPlan)


class DirectSolver(Solver, ABC, Generic[PartType, PlanType]):
    """The plan of a fit that decomposes a square matrix."""

    n_parts = 1
    batch_size = 1
    #: of the decomposition, where `memory` counts on doing without it
    decomposing = MemoryEstimate()

    config: FitConfig
    problem: Problem
    tiling: Tiling | None = None  #: the way that it takes many targets in tiles, if it does

    def plan_parts(self, executor: Executor, problem: Problem) -> None:
        """Plan each part, and set what follows from those plans."""
        self.executor = executor
        self.problem = problem
        self.config = problem.config
        problems = problem.parts()
        self.n_parts = len(problems)
        one_of_each_kind = {_kind(each): each for each in problems}
        plans = {kind: self.plan_part(executor, each) for kind, each in one_of_each_kind.items()}
        #: What all the parts hold while they wait for a pass that they share.
        self.waiting = executor.held
        if self.n_parts > 1:
            # All wait with what they hold while one works. Half of what is then to spare is for
            # the shared passes, and each is planned again with its share of the other half.
            resident = sum(plans[_kind(each)].resident for each in problems)
            working = max(plan.memory.least - plan.resident for plan in plans.values())
            spare = int(max(executor.resources.local_budget - resident - working, 0))
            self.waiting += resident + spare // 2
            for kind, each in one_of_each_kind.items():
                its_own = plans[kind].resident + spare // (2 * self.n_parts)
                plans[kind] = self.plan_part(executor.holding(resident + spare - its_own), each)
        self.plans = [(each, plans[_kind(each)]) for each in problems]
        self.results = sum(plan.results for _, plan in self.plans)
        self.batch_size = min(plan.batch_size for plan in plans.values())
        self.memory = MemoryEstimate()
        for plan in plans.values():
            self.memory = plan.memory & self.memory
            self.decomposing &= plan.decomposing

    def plan_part(self, executor: Executor, problem: Problem) -> PlanType:
        raise NotImplementedError

    @property
    def takes_tiles(self) -> bool:  # type: ignore[override]
        return self.tiling is not None

    def is_tiled(self, problem: Problem) -> bool:
        return self.takes_tiles and may_be_tiled(problem.data.targets.width)

    def most_candidates(self, *, rereads_x: bool = False) -> int:
        """How many candidates are worth factorizing together, for one sweep of the tiles."""
        config = self.config
        if not config.search.reads_rows:
            return 1
        return config.n_candidates if rereads_x else min(config.n_candidates, _MOST_CANDIDATES)

    @abstractmethod
    def read(self) -> Sequence[PartType]:
        """Reduce X, in one reading for all the parts. A part that has no rows is left out."""

    @abstractmethod
    def solve_by_cholesky(
        self, parts: Sequence[PartType], review: Review
    ) -> Sequence[Solution] | None:
        """At a given alpha, with no decomposition. None if one is needed after all."""

    @abstractmethod
    def solve(
        self, parts: Sequence[PartType], chosen: list[Chosen], review: Review
    ) -> Sequence[Solution]:
        """The coefficients of each part at what was chosen for it."""

    def joined(self, parts: Sequence[Part], solutions: Sequence[Solution]) -> Solution:
        columns = [own for part in parts for own in part.columns]
        return self.problem.joined(columns, solutions) if columns else solutions[0]

    def leave_one_out(
        self, parts: Sequence[PartType], fits: list[list[Any]], grids: list[Vector]
    ) -> list[list[Curve]]:
        """For each part, whose targets are all in memory, the curve of each of its fits."""
        curves = []
        for part, own in zip(parts, fits, strict=True):
            with naming_targets(part.subset):
                curves.append(part.held_targets.leave_one_out(own, grids))
        return curves

    def layout_reasons(self) -> list[str]:
        """Sentences on the parts and the tiles, for the plan."""
        reasons = []
        if self.n_parts > 1:
            reasons.append(
                f"The targets have {self.n_parts:,} patterns of gaps, each with its own factor."
            )
        if self.takes_tiles:
            t = self.problem.data.targets.width
            reasons.append(f"X is factored first, and the {t:,} targets follow in tiles.")
        return reasons

    def accepted(self, attempt: Attempt, review: Review) -> Matrix | None:
        """What Cholesky has found, or None if a decomposition is to do better."""
        found, error_estimate = attempt
        if error_estimate.error <= self.tolerance:
            return found
        if self.decomposing.fits:
            return None
        self.remedy = "A decomposition might mend that. " + self.decomposing.refusal
        review.check(error_estimate)
        if found is None:
            self.decomposing.require("The columns are dependent; a larger alpha would spare that.")
        return found


def _kind(problem: Problem) -> tuple[int, bool]:
    """Parts that agree in this share a plan."""
    return problem.data.targets.width, problem.config.search.one_alpha is None
