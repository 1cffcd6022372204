"""What a fit is asked for, and the problem that this poses on some data."""

import dataclasses
from typing import Any

import numpy as np

from dridge.arrays import Indices, Mask, Matrix, Vector
from dridge.design.data import Data
from dridge.scans.gather import Rows
from dridge.selection.bands import BandSearch
from dridge.selection.folds import Folds
from dridge.selection.search import Search
from dridge.selection.splitting import Splitting
from dridge.solvers.kernel.functions import Kernel
from dridge.spectral.penalty import Penalty, Spans, level_mask

#: The defaults of conjugate gradients.
TOL, MAX_ITER = 1e-10, 1000


@dataclasses.dataclass(frozen=True)
class KernelOptions:
    candidates: tuple[Kernel, ...]  #: they differ in gamma
    signal_variance: float | None
    n_components: int
    seed: int


@dataclasses.dataclass(frozen=True)
class Request:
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
    #: A directory for the results of many targets, which then stay out of memory.
    scratch: str | None = None
    standardized: Mask | None = None  #: as in `Penalty`
    level_spans: Spans = ()

    @classmethod
    def of_penalty(cls, search: Search, penalty: Penalty, store_basis: bool) -> "Request":
        """The request of an earlier fit, for other alphas."""
        return cls(
            search,
            penalty.fit_intercept,
            standardize=penalty.standardize,
            factors=penalty.factors if penalty.given_factors is None else penalty.given_factors,
            store_basis=store_basis,
            rotation=penalty.rotation,
            standardized=penalty.standardized,
            level_spans=penalty.level_spans,
        )

    @property
    def settings(self) -> object:
        """What a checkpoint is tied to. Splits and seeds are tied to each pass that uses them."""
        kernel = self.kernel and dataclasses.replace(self.kernel, seed=0)
        return dataclasses.replace(self, splitting=None, kernel=kernel, scratch=None)

    def penalty(self, p: int) -> Penalty:
        """It takes memory for each of p columns, so a plan does not ask for it."""
        factors = np.ones(p) if self.factors is None else self.factors
        given_factors = None
        if self._frees_levels:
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
        )

    @property
    def _frees_levels(self) -> bool:
        """Whether it is least squares, in which every factor is unpenalised."""
        alphas = self.search.alphas
        if self.search.criterion is not None or alphas is None or self.rotation is not None:
            return False
        return bool(self.level_spans) and not alphas.any()

    def count_unpenalised(self, p: int) -> int:
        if self.factors is None and not self._frees_levels:
            return 0
        return p - int(np.count_nonzero(self.penalty(p).factors))


@dataclasses.dataclass(frozen=True)
class Problem:
    """Numeric data of a known size, and what to do with it."""

    data: Data
    request: Request
    folds: Folds | None = None
    rows: Rows | None = None  #: those that count, where they have been loaded already
    #: Where targets differ in their gaps, the number of each one's pattern; −1 if it has no rows.
    patterns: Indices | None = None
    #: Under cv="auto", what to do where leave-one-out is refused or exceeds the budget.
    fallback: Request | None = None

    @property
    def n_splits(self) -> int:
        return 0 if self.folds is None else self.folds.n_splits

    @property
    def by_group(self) -> bool:
        return self.folds is not None and self.folds.groups is not None

    @property
    def curve_bytes(self) -> int:
        search, t = self.request.search, self.data.targets.width
        n_bytes = search.curve_bytes(t, self.n_splits)
        if search.scoring is None:
            return n_bytes
        return n_bytes + 4 * search.scoring.tally_bytes(self.data.X.shape[0], search.grid_length, t)
