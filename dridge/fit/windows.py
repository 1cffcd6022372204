"""A fit to the rows before each of many stops, from pieces that neighbouring windows share."""

import math
from dataclasses import dataclass, replace

import numpy as np

from dridge.core.arrays import Array, Indices, Vector, spans
from dridge.core.collecting import Placer
from dridge.core.errors import NoRowsError
from dridge.core.memory import MB
from dridge.design.data import Data
from dridge.design.levels import blaming_levels
from dridge.design.rows import Blocks
from dridge.engine import Executor, Step, largest_batch
from dridge.engine.threads import on_threads
from dridge.fit.one_by_one import NO_USABLE_ROWS, Mishaps, one_by_one
from dridge.fit.stacks import Served, Solving, fit_stack, may_stack, usable
from dridge.results.members import Fits, fits_bytes
from dridge.scans.keyed import SummarizeByKey, weights_in
from dridge.scans.subsets import Subset, SubsetReader, stored_sources
from dridge.solvers.problem import FitConfig
from dridge.summaries.stacked import StatisticsStack, member_bytes
from dridge.summaries.windows import decay, of_windows, within

#: After so many halflives a weight is 0 in float64, and its row no longer counts.
_FORGOTTEN = 1075
#: A run of windows takes about this much, unless it would then read only a part of a chunk.
_PASS_BYTES = 4 * MB
#: Merging and solving a window take about as long as multiplying so many rows.
_ROWS_PER_WINDOW = 256
#: The copies of each piece that merging them into windows makes.
_COPIES = 6
#: No merge overflows, if the pieces' values are below this.
_LARGEST = 1e100


@dataclass(frozen=True)
class _PieceKeys:
    """A key for the rows between each two `edges`, with their weights as they are at the second."""

    edges: Indices
    halflife: float

    def __call__(self, first: int, blocks: Blocks) -> tuple[Indices, Array, Array, Vector | None]:
        rows = first + np.arange(len(blocks["X"]))
        keys = np.searchsorted(self.edges, rows, "right") - 1
        weights = weights_in(blocks)
        if self.halflife < math.inf:
            factors = decay(self.edges[keys + 1] - 1 - rows, self.halflife)
            weights = factors if weights is None else factors * weights
        return keys, blocks["X"], blocks["y"], weights


def fit_windows(
    data: Data, stops: Indices, window: int, halflife: float, config: FitConfig
) -> Fits:
    """A member for each stop. Its window is as many rows as there are, up to `window`."""
    p = data.features.width
    t = data.targets.width
    window = math.ceil(min(window, _FORGOTTEN * halflife))
    if halflife < math.inf:  # leave-one-out would read the whole past again at each stop
        config = replace(config, search=replace(config.search, may_leave_out=False))
    with Executor.start(data.sources.values(), settings=config.settings) as executor:
        held = fits_bytes(len(stops), p + 1, t)
        with blaming_levels(data.features):
            work = f"Keeping the fits at {len(stops):,} stops"
            executor.estimate(work, held).require("Or take a longer step.")
        fitting = _WindowFitting(executor.holding(held), data, stops, window, halflife, config)
        if may_stack(config, p, window) and config.splitting is None:
            fitting.in_stacks()
        fitting.one_by_one()
    fits = fitting.fits.result
    has_fit = fits.n_samples.max(axis=1) > 0
    fitting.mishaps.tell(len(stops), expects_refusals=bool(has_fit[has_fit.argmax() :].all()))
    return fits


class _WindowFitting:
    def __init__(
        self,
        executor: Executor,
        data: Data,
        stops: Indices,
        window: int,
        halflife: float,
        config: FitConfig,
    ) -> None:
        self.executor = executor
        self.data = data
        self.stops = stops
        self.starts = np.maximum(stops - window, 0)
        self.halflife = halflife
        self.config = config
        self.shape = p, t = data.features.width, data.targets.width
        self.fits = Placer(Fits.of_nothing(1, t, config.penalty(p)), len(stops), None)
        self.is_done = np.zeros(len(stops), bool)
        self.mishaps = Mishaps("window", lambda member: f"the one before row {stops[member]:,}")
        self.reader = SubsetReader(executor, data)

    def in_stacks(self) -> None:
        """The windows are taken in runs, each of which reads only the rows that it spans."""
        stops = self.stops
        self.solving = Solving.of(self.executor, self.config, *self.shape, n_splits=0)
        threads = self.solving.threads
        one = member_bytes(*self.shape)

        def plan(n_windows: int) -> Step[SummarizeByKey]:
            work = self._pass(2 * n_windows)
            solving = self.solving.batches(n_windows)[0].stop * self.solving.member_bytes
            # The next run is read, and what runs share is merged, while the threads are at work.
            held = (threads + 1) * _COPIES * work.n_keys * one + threads * solving
            return self.executor.holding(held).plan(work)

        step_rows = stops[-1] - stops[-2] if len(stops) > 1 else 1
        for_chunks = 4 * self.data.X.chunk_shape[0] // (step_rows + _ROWS_PER_WINDOW)
        wanted = max(_PASS_BYTES // one, for_chunks, math.isqrt(len(stops)) + 1)
        self.step = largest_batch(plan, min(int(wanted), len(stops)))
        self.step.memory.require()
        length = self.step.work.n_keys // 2
        runs = list(spans(len(stops), length))
        shared = (each for some in spans(len(runs), length) for each in self._shared(runs[some]))
        on_threads(self._solve, map(self._read, runs, shared), threads, self._keep)

    def _shared(self, runs: list[slice]) -> list[StatisticsStack | None]:
        """For each run, the rows from its last start to its first stop, if they are many.

        Those are windows too, so one reading serves all of these runs.
        """
        starts = self.starts[[run.stop - 1 for run in runs]]
        stops = self.stops[[run.start for run in runs]]
        is_long = stops - starts > np.diff(stops).max(initial=0)
        shared: list[StatisticsStack | None] = [None] * len(runs)
        if len(runs) > 1 and is_long.any():
            edges = np.union1d(starts[is_long], stops[is_long])
            stack = self._windows(edges, self._pieces(edges), starts[is_long], stops[is_long])
            for i, run in enumerate(np.flatnonzero(is_long)):
                shared[run] = stack[i : i + 1]
        return shared

    def _keep(self, found: tuple[list[Served], Indices]) -> None:
        solved, empty = found
        for members, fits, _ in solved:
            self.fits.put(members, fits)
            self.is_done[members] = True
        self.is_done[empty] = True
        if len(empty):
            self.mishaps.add(NoRowsError, empty[0], NO_USABLE_ROWS, len(empty))

    def _read(
        self, run: slice, shared: StatisticsStack | None
    ) -> tuple[slice, Indices, StatisticsStack]:
        edges = np.union1d(self.starts[run], self.stops[run])
        if shared is None:
            return run, edges, self._pieces(edges)
        middle = int(np.searchsorted(edges, self.starts[run.stop - 1]))
        pieces = shared.blank(len(edges) - 1)
        pieces[:middle] = self._pieces(edges[: middle + 1])
        pieces[middle : middle + 1] = shared
        pieces[middle + 1 :] = self._pieces(edges[middle + 1 :])
        return run, edges, pieces

    def _pieces(self, edges: Indices) -> StatisticsStack:
        """The statistics of the rows between each two."""
        if len(edges) == 1:
            return StatisticsStack.of_nothing(0, *self.shape)
        step = self.step.within(slice(int(edges[0]), int(edges[-1])))
        return step.of(self._pass(len(edges) - 1)).run(_PieceKeys(edges, self.halflife))

    def _windows(
        self, edges: Indices, pieces: StatisticsStack, starts: Indices, stops: Indices
    ) -> StatisticsStack:
        """A window has an infinite weight if it has a value that would spoil the merging."""
        with np.errstate(all="ignore"):
            sizes = np.hstack([abs(pieces.mean), np.sqrt(pieces.x_squares), np.sqrt(pieces.yy)])
        is_wild = ~((sizes < _LARGEST).all(axis=1) & (pieces.weight < _LARGEST))
        pieces[is_wild] = pieces.blank(1)
        windows = of_windows(pieces, edges, starts, stops, self.halflife)
        windows.weight[within(is_wild, *np.searchsorted(edges, [starts, stops])) > 0] = np.inf
        return windows

    def _pass(self, n_pieces: int) -> SummarizeByKey:
        return SummarizeByKey(stored_sources(self.data), self.shape, n_pieces)

    def _solve(self, read: tuple[slice, Indices, StatisticsStack]) -> tuple[list[Served], Indices]:
        """The fits of a run of windows, and the windows that have no rows."""
        run, edges, pieces = read
        windows = self._windows(edges, pieces, self.starts[run], self.stops[run])
        is_usable, is_empty = usable(windows, self.data)
        solved = [
            Served(run.start + some.start + members, fits)
            for some in self.solving.batches(len(windows))
            for members, fits, _ in fit_stack(windows[some], self.config, is_usable[some])
        ]
        return solved, run.start + np.flatnonzero(is_empty & is_usable & (windows.weight == 0))

    def one_by_one(self) -> None:
        self.reader.require_positions((self.stops - self.starts)[~self.is_done].max(initial=0))
        subsets = map(self._subset, np.flatnonzero(~self.is_done).tolist())
        for member, solution in one_by_one(self.reader, subsets, self.config, self.mishaps):
            self.fits.put(np.array([member]), Fits.of(solution))

    def _subset(self, member: int) -> Subset:
        rows = np.arange(self.starts[member], self.stops[member])
        if self.halflife == math.inf:
            return Subset(member, rows)
        return Subset(member, rows, decay(rows[-1] - rows, self.halflife))
