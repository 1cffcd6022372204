"""What the passes share that predict held-out rows at every alpha."""

from collections.abc import Iterator

import numpy as np

from dridge.backends import Backend
from dridge.core.arrays import Array, Vector, spans
from dridge.core.memory import array_bytes
from dridge.design.reading import RowPass
from dridge.engine import Cost, Task
from dridge.engine.layouts import tile_lines
from dridge.engine.passes import Partial
from dridge.scans.coordinates import Coordinates
from dridge.selection.scoring import totals_bytes
from dridge.solvers.problem import Problem
from dridge.spectral.decomposition import Decomposition
from dridge.summaries.statistics import statistics_bytes

#: Residuals are formed for about this many pairs of alpha and target at a time.
_PAIRS = 256


class PathOnDevice:
    """A fit at some alphas, as a task applies it to its tiles."""

    def __init__(self, fit: Decomposition, alphas: Vector, task: Task) -> None:
        self.xp = task.backend.xp
        self.workspace = task.workspace
        self.coordinates = Coordinates(fit, task.backend, task.workspace)
        self.factors = self.xp.asarray(fit.spectrum.filter_factors(alphas).T.copy())
        self.projections = self.xp.asarray(fit.spectrum.projections)

    def errors(self, u: Array, Y: Array) -> Iterator[tuple[slice, Array]]:
        """For each run of alphas, Y less its fit: (rows, alphas, t), valid until the next.

        `u` is what the `coordinates` gave for these rows.
        """
        y = self.coordinates.unexplained(Y)
        n, t = y.shape
        for some in spans(self.factors.shape[1], max(_PAIRS // t, 1)):
            shrunk = self.factors[:, some, None] * self.projections[:, None]
            rank, count, _ = shrunk.shape
            out = self.workspace.buffer("errors", (n, count * t), np.float64, self.xp)
            errors = self.xp.dot(u, shrunk.reshape(rank, count * t), out=out).reshape(n, count, t)
            yield some, self.xp.subtract(y[:, None], errors, out=errors)


class AlongPath(RowPass[Partial, Partial]):
    """It applies up to `count` fits to the rows, each at up to `n_alphas`."""

    takes_sparse = True

    def __init__(self, problem: Problem, n_alphas: int, count: int = 1) -> None:
        super().__init__(problem.data, groups=problem.by_group)
        folds = problem.folds
        self.kind = problem.config.search.totals_kind
        self.n_alphas = n_alphas
        self.count = count
        #: Listed splits may overlap, and each keeps the results of its own rows.
        self.overlap = count if folds and folds.listed else 1
        self.folds_bytes = folds.nbytes if folds else 0

    def cost(self, backend: Backend) -> Cost:
        n, p = self.sources["X"].shape
        t = self.sources["y"].shape[1]
        a = self.n_alphas
        fixed = totals_bytes(self.kind, 0, a, t)
        of_row = self.overlap * (totals_bytes(self.kind, 1, a, t) - fixed)
        pairs = min(max(_PAIRS, t), a * t)
        line = array_bytes(x=(2, p), y=t, leverages=(2, a), errors=pairs)
        if self.kind:
            line += array_bytes(scored_rows=(p + 2 * t), scoring=(7, pairs)) + 2 * of_row
        of_fit = array_bytes(basis=(2, p, p), targets=(p, t), filters=(2, p, a))
        sums = array_bytes(errors=(a, t))
        return Cost(
            line,
            tile_lines(backend, p + t),
            result=sums + self.count * fixed,
            task=self.count * of_fit + array_bytes(shrunk=(p, pairs)) + 3 * fixed,
            shared=2 * self.count * statistics_bytes(p, t) + self.folds_bytes + n * of_row,
            work=sums,
        )
