"""The pass behind robust and clustered standard errors.

A row's score is its weighted residual times A⁻¹x: by how much it moves each coefficient.
"""

import numpy as np
from scipy.sparse import csc_array

from dridge.backends import Backend
from dridge.core.arrays import Indices, Matrix, Spans, Vector, sizes_of, to_host
from dridge.core.families import Family
from dridge.core.memory import array_bytes
from dridge.core.records import record
from dridge.design.clusters import Clusters
from dridge.design.data import Data
from dridge.design.labels import factorize
from dridge.design.reading import RowPass, Tile
from dridge.engine import Cost, Task
from dridge.engine.layouts import tile_lines
from dridge.linalg.columnwise import dots
from dridge.scans.rowwise import RowFunction


@record
class Scores:
    """Of t targets and c coefficients."""

    n_samples: int
    rss: Vector
    y_squares: Vector  #: about 0
    squares: Vector  #: the sum of each score's squares. (t × c,)
    by_cell: Matrix  #: each cell's sums of the scores, and last its rows. (cells, t × c + 1)
    #: For each clustering, the least and minus the largest cluster of the rows of each level.
    extremes: Indices


def level_numbers(factors: Spans, p: int) -> Matrix:
    """The coefficients that give each factor's level as its place among all of theirs, from 1."""
    coef = np.zeros((len(factors), p))
    count = 1
    for row, (start, stop) in zip(coef, factors, strict=True):
        row[start:stop] = count + np.arange(stop - start)
        count += stop - start
    return coef


class SumScores(RowPass[Scores, Scores]):
    """Its `function` gives predictions of the `picked` targets, influences, and `level_numbers`."""

    name = "sandwich"

    def __init__(
        self,
        data: Data,
        picked: Indices,
        function: RowFunction,
        clusters: Clusters | None,
        factors: Spans,
        family: Family | None,
    ) -> None:
        super().__init__(data, groups=True)
        self.family = family
        self.function = function
        self.clusters = clusters
        self.picked = picked
        self.t = len(picked)
        self.c = function.width - self.t - len(factors)
        self.n_scores = self.t * self.c
        self.n_cells = 0 if clusters is None else clusters.n_cells
        self.n_levels = sum(sizes_of(factors))
        self.takes_sparse = function.takes_sparse
        self.long_tiles = self.t * function.width <= 64

    def cost(self, backend: Backend) -> Cost:
        function = self.function
        line = function.line_bytes + array_bytes(values=(2, function.width), others=12)
        line += array_bytes(scores=(4, self.n_scores + 1))
        result = array_bytes(
            sums=(self.n_cells + 1, self.n_scores + 1), extremes=(4, self.n_levels)
        )
        width = max(function.tile_width(self.sources["X"].shape[1]), self.n_scores)
        shared = 0 if self.clusters is None else self.clusters.nbytes
        tile = tile_lines(backend, width)
        return Cost(line, tile, result, function.task_bytes, shared, finish=3 * result + shared)

    def start(self, task: Task) -> None:
        self.apply = self.function.start(task)
        self.rss = np.zeros(self.t)
        self.y_squares = np.zeros(self.t)
        self.squares = np.zeros(self.n_scores)
        self.by_cell = np.zeros((self.n_cells, self.n_scores + 1))
        n_clusterings = 0 if self.clusters is None else len(self.clusters.of_cells)
        self.extremes = np.full((n_clusterings, 2, self.n_levels + 1), self.n_cells + 1)

    def add(self, tile: Tile) -> None:
        t = self.t
        values = to_host(self.apply(tile.X, None, None))
        y = to_host(tile.Y)[:, self.picked].astype(np.float64)
        weights = tile.weights_or_ones
        residuals = y - values[:, :t]
        if self.family is not None:  # whose targets each have a pass
            eta = values[:, :1] + tile.offset_beside(y)[:, None]
            curvatures, residuals = self.family.working(y, eta, expected=True)
            weights = weights * curvatures[:, 0]
            y = eta
        self.rss += weights @ residuals**2
        self.y_squares += weights @ y**2
        residuals *= weights[:, None]
        scores = (residuals[:, :, None] * values[:, None, t : t + self.c]).reshape(len(tile), -1)
        self.squares += dots(scores, scores)
        if self.clusters is not None and np.isfinite(self.rss).all():
            self._add_by_cluster(tile, scores, values[:, t + self.c :])

    def _add_by_cluster(self, tile: Tile, scores: Matrix, levels: Matrix) -> None:
        assert self.clusters is not None
        cells = to_host(tile.groups).astype(np.intp)
        if cells.min() < 0:
            raise ValueError(
                f"cluster has no label at row {tile.rows[cells.argmin()]:,}, which was fitted. "
                "Give it one, or fit without that row."
            )
        distinct, places = factorize(cells)
        n = len(cells)
        members = csc_array((np.ones(n), places, np.arange(n + 1)), (len(distinct), n))
        sums = self.by_cell.take(distinct, axis=0)
        sums[:, :-1] += members @ scores
        sums[:, -1] += np.bincount(places)
        self.by_cell[distinct] = sums
        numbers = np.rint(levels.T).astype(np.intp).clip(0, self.n_levels)
        for (least, negated), of_cells in zip(self.extremes, self.clusters.of_cells, strict=True):
            own = of_cells[cells]
            for each in numbers:
                np.minimum.at(least, each, own)
                np.minimum.at(negated, each, -own)

    def result(self) -> Scores:
        n_samples = self.task.counts["kept"]
        extremes = self.extremes[:, :, 1:]
        return Scores(n_samples, self.rss, self.y_squares, self.squares, self.by_cell, extremes)

    def is_finite(self, result: Scores) -> bool:
        return bool(np.isfinite(result.rss).all())

    @staticmethod
    def merge(a: Scores, b: Scores) -> Scores:
        return Scores(
            a.n_samples + b.n_samples,
            a.rss + b.rss,
            a.y_squares + b.y_squares,
            a.squares + b.squares,
            a.by_cell + b.by_cell,
            np.minimum(a.extremes, b.extremes),
        )
