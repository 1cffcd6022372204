"""The passes over panels of columns: one sums the rows' inner products, another maps back."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse

from dridge.backends import Backend
from dridge.core.arrays import Array, Indices, Mask, Matrix, Vector, dense, to_host
from dridge.core.memory import array_bytes, count_within
from dridge.design.data import Data
from dridge.design.reading import PanelPass
from dridge.design.rows import has_missing
from dridge.engine import Cost, Executor, Task
from dridge.engine.layouts import tile_lines
from dridge.engine.passes import Final, Partial
from dridge.linalg.columnwise import quotient
from dridge.solvers.problem import Problem
from dridge.spectral.penalty import Penalty
from dridge.summaries.centring import RowWeights, centre_tile
from dridge.summaries.mean import Mean
from dridge.summaries.ranges import check_range
from dridge.summaries.sparse import shift_full_columns, sparse_variances
from dridge.summaries.statistics import ACCUMULATORS
from dridge.summaries.whole_numbers import exactly_in_float32, look_whole, rounded_to_float32

#: With fewer vectors, centring a panel takes longer than multiplying it, and is faster in cache.
_FEW_VECTORS = 16

_Panel = tuple[slice, Array]
#: A `Gram` or a `Triangle` for each of the `Summed`, and runs of the unpenalised columns.
_PartialSums = tuple[tuple[Any, ...], tuple[Matrix, ...]]
#: Runs of columns, each with its products and its moments; ZZᵀA; and Σw.
_PartialProducts = tuple[tuple[Matrix, ...], Matrix, float]


class Summed(NamedTuple):
    """What `SumRowProducts` gives."""

    matrices: list[Matrix]  #: one for each band under each weighting
    unpenalised: Matrix  #: those columns, whole
    precision: str


class Multiplied(NamedTuple):
    """What `MultiplyColumns` gives."""

    products: Matrix  # Zᵀ√w A
    back: Matrix  # √w ZZᵀ√w A
    x_mean: Mean
    variances: Vector


class FindMissingRows(PanelPass[Mask, Mask]):
    """Its results merge by addition, which for masks is `or`."""

    name = "missing rows"
    takes_sparse = True
    uploads = False

    def cost(self, backend: Backend) -> Cost:
        return Cost(self.n, tile_lines(backend, self.n), result=self.n)

    def start(self, task: Task) -> None:
        self.kept = np.arange(self.n)
        self.total = np.zeros(self.n, bool)

    def add(self, tile: _Panel) -> None:
        self.total |= has_missing(tile[1])


class _OverScaledColumns(PanelPass[Partial, Final]):
    """Works on Z: the columns over the rows that count, centred and divided by their scales."""

    penalty: Penalty

    def scaled(
        self, tile: _Panel, weights: RowWeights, measure: bool
    ) -> tuple[Array, Mean, Vector]:
        """The panel of Z, with the mean and (if `measure`) the variances of its columns."""
        columns, panel = tile
        backend = self.task.backend
        penalty = self.penalty
        if issparse(panel):  # not centred: the intercept's direction is projected out later
            shifted, mean = shift_full_columns(panel, weights.on_host)
            variances = sparse_variances(shifted, mean, weights.on_host)
            inverse = quotient(1, penalty.scale(variances, columns))
            out = (shifted if penalty.fit_intercept else panel).multiply(inverse)
            return out.tocsc(), mean, variances
        out = self.task.workspace.buffer_like("panel", panel, backend.dtype)
        mean = centre_tile(panel, weights, out, backend)
        variances = np.ones(panel.shape[1])
        if measure or penalty.standardize:
            variances = to_host(weights.mean_squares(out, backend)).astype(np.float64)
        if not penalty.fit_intercept:
            out[...] = panel
        scale = penalty.scale(variances, columns)
        if (scale != 1).any():
            out *= backend.xp.asarray(quotient(1, scale).astype(backend.dtype))
        return out, mean, variances


class SumRowProducts(_OverScaledColumns[_PartialSums, Summed]):
    """ZZᵀ, or its triangle if `stable`, for the means and scales of each of `count` weightings.

    Each weighting has a matrix for each band. The pass also gives the unpenalised columns, whole.
    Whole numbers are multiplied in float32 where that is exact, and with `may_round` also where
    scales or filled gaps keep it from being so.
    """

    def __init__(self, problem: Problem, count: int, *, stable: bool, tries_float32: bool) -> None:
        super().__init__(problem.data)
        bands = problem.config.bands
        self.name = "dual tsqr" if stable else "dual kernel"
        self.count = count
        self.band_of = None if bands is None else bands.bands.band_of
        self.n_bands = 1 if bands is None else bands.n_bands
        self.stable = stable
        self.takes_sparse = not stable
        self.tries_float32 = tries_float32

    def cost(self, backend: Backend) -> Cost:
        n = self.n
        one = array_bytes(products=(n, n))
        column = array_bytes(values=n)
        tile = max(tile_lines(backend, n), 512)
        line = column if self.band_of is None else 2 * column
        task = 0 if backend.precision == "float64" else one
        if self.tries_float32:
            line += array_bytes(np.float32, values=n) + array_bytes(np.int8, copies=(2, n))
            task = max(task, array_bytes(np.float32, products=(n, n)))
        if self.sources["X"].sparse:
            task = 2 * one
        if self.stable:
            tile = max(tile, 4 * n)
            line = 2 * column
            task = 3 * one
        return Cost(line, tile, result=self.count * self.n_bands * one, task=task, work=column)

    def start(
        self,
        task: Task,
        kept: Indices,
        penalty: Penalty,
        weightings: list[Vector],
        may_round: bool = False,
    ) -> None:
        self.may_round = may_round
        self.kept = kept
        self.penalty = penalty
        accumulator = ACCUMULATORS["tsqr" if self.stable else "gram"]
        self.weights = [RowWeights(each, len(kept), task.backend) for each in weightings]
        n_sums = len(weightings) * self.n_bands
        self.sums = [accumulator(len(kept), 0, task.backend, task.workspace) for _ in range(n_sums)]
        self.unpenalised: list[Matrix] = []

    def add(self, tile: _Panel) -> None:
        columns, panel = tile
        for i, weights in enumerate(self.weights):
            scaled = self._to_multiply(tile, weights)
            for band, own in self._by_band(scaled, columns):
                no_targets = self.task.backend.xp.zeros((own.shape[1], 0))
                self.sums[i * self.n_bands + band].add(own.T, no_targets)
        unpenalised = np.flatnonzero(self.penalty.factors[columns] == 0)
        if len(unpenalised):
            self.unpenalised.append(dense(panel[:, unpenalised]).astype(np.float64))

    def _to_multiply(self, tile: _Panel, weights: RowWeights) -> Array:
        """The panel of Z, in float32 if it may be. With an intercept, it need not be centred."""
        columns, panel = tile
        task = self.task
        penalty = self.penalty
        if not self.tries_float32 or issparse(panel) or not look_whole(panel):
            return self.scaled(tile, weights, False)[0]
        if not penalty.standardize and (penalty.factors[columns] == 1).all():
            shares = weights.shares if penalty.fit_intercept else None
            exact = exactly_in_float32(panel, shares, task.workspace)
            if exact is not None:
                task.counts["exact"] += 1
                return exact
        scaled = self.scaled(tile, weights, False)[0]
        rounded = rounded_to_float32(scaled, task.workspace) if self.may_round else None
        if rounded is None:
            return scaled
        task.counts["rounded"] += 1
        return rounded

    def _by_band(self, scaled: Array, columns: slice) -> Iterator[tuple[int, Array]]:
        if self.band_of is None:
            yield 0, scaled
            return
        band_of = self.band_of[columns]
        for band in np.unique(band_of[band_of >= 0]).tolist():
            own = np.flatnonzero(band_of == band)
            yield band, scaled if len(own) == len(band_of) else scaled[:, own]

    def result(self) -> _PartialSums:
        none = np.zeros((len(self.kept), 0))
        return tuple(total.result() for total in self.sums), (np.hstack([none, *self.unpenalised]),)

    def is_finite(self, result: _PartialSums) -> bool:
        return all(np.isfinite(each.x_squares).all() for each in result[0])

    @staticmethod
    def merge(a: _PartialSums, b: _PartialSums) -> _PartialSums:
        with np.errstate(over="ignore", invalid="ignore"):
            return tuple(x.joined(y) for x, y in zip(a[0], b[0], strict=True)), a[1] + b[1]

    def finish(self, total: _PartialSums, counts: dict[str, int], executor: Executor) -> Summed:
        with np.errstate(over="ignore", invalid="ignore"):
            if not all(each.x_squares.sum() < 1e290 for each in total[0]):
                raise ValueError("The squares of X overflow. Divide it by a large constant.")
        precision = executor.backend.precision
        if counts.get("rounded"):
            precision = "float32"
        elif counts.get("exact"):
            executor.run_log.explain("Small whole numbers are multiplied in float32, exactly.")
        matrices = [each.r if self.stable else each.xx for each in total[0]]
        return Summed(matrices, np.hstack(total[1]), precision)


class MultiplyColumns(_OverScaledColumns[_PartialProducts, Multiplied]):
    """Gives the `Multiplied` of a matrix A, whose `back` is empty unless `and_back`.

    The products have `count` columns. `with_z` puts Zᵀ itself first among them.
    """

    name = "dual coefficients"
    takes_sparse = True

    def __init__(
        self, data: Data, count: int, *, with_z: bool = False, and_back: bool = False
    ) -> None:
        super().__init__(data)
        self.count = count
        self.and_back = and_back
        self.with_z = with_z

    def cost(self, backend: Backend) -> Cost:
        products = array_bytes(products=(self.p, self.count), moments=(3, self.p))
        vectors = array_bytes(vectors=(self.n, self.count))
        tile = max(tile_lines(backend, self.n), 512)
        if self.count < _FEW_VECTORS:
            tile = max(count_within(backend.tile_bytes, column=self.n), 256)
        return Cost(
            array_bytes(column=self.n, products=self.count),
            tile,
            result=vectors,
            task=2 * vectors,
            shared=vectors + products,
            finish=3 * products + vectors,
        )

    def start(
        self, task: Task, kept: Indices, penalty: Penalty, weights: Vector, A: Matrix
    ) -> None:
        self.kept = kept
        self.penalty = penalty
        xp = task.backend.xp
        self.weights = RowWeights(weights, len(weights), task.backend)
        self.roots = np.sqrt(weights)[:, None]
        self.vectors = xp.asarray((self.roots * A).astype(task.backend.dtype, copy=False))
        self.back = xp.zeros(A.shape if self.and_back else (len(A), 0))
        self.pieces: list[Matrix] = []  # [ZᵀA, origin, offset, variance], a row for each column

    def add(self, tile: _Panel) -> None:
        scaled, mean, variances = self.scaled(tile, self.weights, True)
        product = scaled.T.dot(self.vectors)
        mean = mean.on_host()
        if self.and_back:
            self.back += scaled.dot(product)
        parts = [dense(scaled).T] if self.with_z else []
        parts += [to_host(product), mean.origin, mean.offset, variances]
        self.pieces.append(np.column_stack(parts))

    def result(self) -> _PartialProducts:
        back = to_host(self.back)
        back *= self.roots
        return tuple(self.pieces), back, self.weights.total

    def is_finite(self, result: _PartialProducts) -> bool:
        return all(np.isfinite(piece[:, -1]).all() for piece in result[0])

    @staticmethod
    def merge(a: _PartialProducts, b: _PartialProducts) -> _PartialProducts:
        return a[0] + b[0], a[1] + b[1], a[2]

    def finish(
        self, total: _PartialProducts, counts: dict[str, int], executor: Executor
    ) -> Multiplied:
        pieces, back, weight = total
        products = np.concatenate([piece[:, :-3] for piece in pieces])
        origin, offset, variances = np.concatenate([piece[:, -3:] for piece in pieces]).T.copy()
        mean = Mean(weight, origin, offset)
        schema = self.sources["X"].schema
        check_range("X", schema, variances * weight, mean, executor.backend.precision)
        return Multiplied(products, back, mean, variances)
