"""What a fit is asked for, and the problem that this poses on some data."""

import dataclasses
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from dridge.core.arrays import Indices, Mask, Matrix, Spans, Vector, level_mask
from dridge.core.memory import array_bytes
from dridge.design.data import Data, Reweighting
from dridge.results.scattering import columns_of
from dridge.results.solution import Solution, joined
from dridge.scans.fused import TargetSubset, only_columns
from dridge.scans.gather import Rows
from dridge.selection.bands import BandSearch
from dridge.selection.folds import Folds
from dridge.selection.scoring import totals_bytes
from dridge.selection.search import Search
from dridge.selection.splitting import Splitting
from dridge.spectral.kernels import Kernel
from dridge.spectral.penalty import Penalty
from dridge.spectral.sums import column_dots
from dridge.spectral.tikhonov import SparsePenalty

#: The defaults of conjugate gradients.
TOL = 1e-10
MAX_ITER = 1000


@dataclasses.dataclass(frozen=True)
class KernelOptions:
    candidates: tuple[Kernel, ...]  #: they differ in gamma
    signal_variance: float | None
    n_components: int
    seed: int


@dataclasses.dataclass(frozen=True, eq=False)
class Candidate:
    """One penalty, up to its alpha. Plain ridge regression has one candidate, with no fields."""

    band_factors: Vector | None = None
    kernel: Kernel | None = None


@dataclasses.dataclass(frozen=True)
class FitConfig:
    """The parameters of any estimator, checked."""

    search: Search
    fit_intercept: bool
    solver: str = "auto"
    standardize: bool = False
    factors: Vector | None = None  #: None is 1 for every column
    store_basis: bool | str = "auto"
    tol: float = TOL
    max_iter: int = MAX_ITER
    splitting: Splitting | None = None
    kernel: KernelOptions | None = None
    labels: bool = False  #: whether y holds classes
    class_weight: Any = None
    bands: BandSearch | None = None
    rotation: Matrix | None = None  #: of a penalty matrix, as in `Penalty`
    #: In its place under solver="cg". The `factors` are then the matrix's diagonal.
    sparse_penalty: SparsePenalty | None = None
    #: A directory for the results of many targets, which then stay out of memory.
    scratch: str | None = None
    standardized: Mask | None = None  #: as in `Penalty`
    level_spans: Spans = ()
    slope_spans: Spans = ()
    variances: Vector | None = None  #: as in `Penalty`

    @classmethod
    def of_penalty(cls, search: Search, penalty: Penalty, store_basis: bool) -> "FitConfig":
        """The config of an earlier fit, for other alphas."""
        return cls(
            search,
            penalty.fit_intercept,
            standardize=penalty.standardize,
            factors=penalty.factors if penalty.given_factors is None else penalty.given_factors,
            store_basis=store_basis,
            rotation=penalty.rotation,
            standardized=penalty.standardized,
            level_spans=penalty.level_spans,
            slope_spans=penalty.slope_spans,
        )

    def with_search(self, **changes: Any) -> "FitConfig":
        """With these fields of its `search` replaced."""
        return dataclasses.replace(self, search=dataclasses.replace(self.search, **changes))

    @property
    def settings(self) -> object:
        """What a checkpoint is tied to. Splits and seeds are tied to each pass that uses them."""
        kernel = self.kernel and dataclasses.replace(self.kernel, seed=0)
        return dataclasses.replace(self, splitting=None, kernel=kernel, scratch=None)

    @cached_property
    def candidates(self) -> list[Candidate]:
        """Those to try. Where the bands' alphas are optimised, they serve if that fails."""
        if self.kernel is not None:
            return [Candidate(kernel=each) for each in self.kernel.candidates]
        if self.bands is None:
            return [Candidate()]
        return [Candidate(band_factors=factors) for factors in self.bands.table]

    @property
    def has_bands(self) -> bool:
        """Then no one curve over the alphas says much, so the model keeps no path."""
        return self.bands is not None

    @property
    def n_candidates(self) -> int:
        """Those of the bands that are planned for."""
        return 1 if self.bands is None else self.bands.count

    @property
    def optimises_bands(self) -> bool:
        """Whether the bands' alphas are found by an optimiser, and not among candidates."""
        return self.bands is not None and self.bands.candidates is None

    @property
    def keeps_fold_errors(self) -> bool:
        return not self.has_bands and self.search.criterion == "folds"

    def penalty(self, p: int, candidate: Candidate | None = None) -> Penalty:
        """It takes memory for each of p columns, so a plan does not ask for it."""
        factors = np.ones(p) if self.factors is None else self.factors
        if self.bands is not None and candidate is not None:
            factors = factors * self.bands.bands.of_columns(candidate.band_factors)
        given_factors = None
        if self.frees_levels:
            given_factors = factors
            factors = np.where(level_mask(self.level_spans, p), 0.0, factors)
        return Penalty(
            self.fit_intercept,
            self.standardize,
            factors,
            self.rotation,
            self.standardized,
            self.level_spans,
            given_factors,
            self.variances,
            self.slope_spans,
        )

    def penalty_of(self, coef: Matrix) -> Vector:
        """The penalty of each row of `coef` at an alpha of 1. Any `variances` must be fixed."""
        penalty = self.penalty(coef.shape[1])
        scaled = penalty.rotated(coef) * penalty.scale(np.ones(coef.shape[1]))
        tied = scaled if self.sparse_penalty is None else scaled @ self.sparse_penalty.unit.matrix
        return column_dots(scaled.T, tied.T)

    @property
    def has_penalty_matrix(self) -> bool:
        return self.rotation is not None or self.sparse_penalty is not None

    @property
    def frees_levels(self) -> bool:
        """Whether it is least squares, in which every factor is unpenalised."""
        alphas = self.search.alphas
        if self.search.criterion is not None or alphas is None or self.has_penalty_matrix:
            return False
        return bool(self.level_spans) and not alphas.any()

    @property
    def penalises_levels(self) -> bool:
        if self.frees_levels:
            return False
        factors = self.factors
        return factors is None or any(factors[slice(*span)].any() for span in self.level_spans)

    def curve_bytes(self, t: int, n_splits: int) -> int:
        """The memory of the curves of t targets. Held-out errors are found for all candidates."""
        if self.bands is None:
            return self.search.curve_bytes(t, n_splits)
        n_curves = self.bands.count if self.search.reads_rows else 0
        of_candidates = array_bytes(curves=(n_curves, self.search.grid_length, t))
        return self.search.curve_bytes(t) + of_candidates

    def count_unpenalised(self, p: int) -> int:
        if self.factors is None and not self.frees_levels:
            return 0
        return p - int(np.count_nonzero(self.penalty(p).factors))


@dataclasses.dataclass(frozen=True)
class Problem:
    """Numeric data of a known size, and what to do with it."""

    data: Data
    config: FitConfig
    folds: Folds | None = None
    rows: Rows | None = None  #: those that count, with some targets, if they have been loaded
    #: Where targets differ in their gaps, the number of each one's pattern; −1 if it has no rows.
    patterns: Indices | None = None
    #: Under cv="auto", what to do where leave-one-out is refused or exceeds the budget.
    fallback: FitConfig | None = None
    #: In the problem of one part, which of all the targets it has.
    subset: TargetSubset | None = None
    #: If the parts differ in their weights, the `reweighting` of each one's data.
    reweightings: Sequence[Reweighting] = ()

    def parts(self) -> list["Problem"]:
        """The problem of each pattern of gaps."""
        if self.patterns is None:
            return [self]
        return [self.part(columns) for columns in columns_of(self.patterns)]

    def part(self, columns: Indices) -> "Problem":
        """The problem of these targets."""
        y = self.data.sources["y"]
        data = self.data.with_sources(y=only_columns(y, columns))
        if self.reweightings and self.patterns is not None:
            own = self.reweightings[self.patterns[columns[0]]]
            data = dataclasses.replace(data, reweighting=own)
        return Problem(data, self._config_for(columns), self.folds, subset=TargetSubset(columns, y))

    def joined(self, columns: Sequence[Indices], solutions: Sequence[Solution]) -> Solution:
        """One solution from those of the parts that had rows, which have these targets."""
        part_of = np.full(self.data.targets.width, -1)
        for number, own in enumerate(columns):
            part_of[own] = number
        search = self.config.search
        given = search.alphas if search.criterion is None else None
        return joined(list(solutions), part_of, self.data.targets, given)

    def with_targets(self, targets: slice) -> "Problem":
        """The problem of a run of its targets."""
        rows = self.rows
        if rows is not None:
            rows = dataclasses.replace(rows, targets=rows.targets[:, targets])
        data = self.data.with_targets(targets)
        return dataclasses.replace(self, data=data, config=self._config_for(targets), rows=rows)

    def _config_for(self, targets: slice | Indices) -> FitConfig:
        """Each target may have been given its own alpha."""
        search = self.config.search
        if search.criterion is not None or search.alphas is None or len(search.alphas) == 1:
            return self.config
        return self.config.with_search(alphas=search.alphas[targets])

    @property
    def whole_rows(self) -> Rows | None:
        """Its `rows`, if they have all of its targets."""
        if self.rows is None or self.rows.targets.shape[1] < self.data.targets.width:
            return None
        return self.rows

    @property
    def n_splits(self) -> int:
        return 0 if self.folds is None else self.folds.n_splits

    @property
    def by_group(self) -> bool:
        return self.folds is not None and self.folds.groups is not None

    @property
    def curve_bytes(self) -> int:
        """The memory of the criterion, if all the targets are taken at once."""
        search = self.config.search
        t = self.data.targets.width
        scores = totals_bytes(search.totals_kind, self.data.X.shape[0], search.grid_length, t)
        return self.config.curve_bytes(t, self.n_splits) + 4 * scores
