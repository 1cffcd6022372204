"""A fit to the rows before each of many stops, from pieces that neighbouring windows share."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dridge.core.arrays import Array, Indices, Vector, spans
from dridge.core.memory import MB
from dridge.design.data import Data
from dridge.design.levels import blaming_levels
from dridge.design.rows import Blocks
from dridge.engine import Executor, Step, largest_batch
from dridge.engine.threads import on_threads
from dridge.fit.members import Members
from dridge.fit.stacks import Batching, fit_stack, may_stack, usable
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
    window = math.ceil(min(window, _FORGOTTEN * halflife))
    starts = np.maximum(stops - window, 0)
    if halflife < math.inf:  # leave-one-out would read the whole past again at each stop
        config = config.with_search(may_leave_out=False)

    def subset(member: int) -> Subset:
        rows = np.arange(starts[member], stops[member])
        factors = decay(rows[-1] - rows, halflife) if halflife < math.inf else None
        return Subset(member, rows, factors)

    def name(member: int) -> str:
        return f"the one before row {stops[member]:,}"

    with Executor.start(data.sources.values(), settings=config.settings) as executor:
        held = fits_bytes(len(stops), p + 1, data.targets.width)
        with blaming_levels(data.features):
            work = f"Keeping the fits at {len(stops):,} stops"
            executor.estimate(work, held).require("Or take a longer step.")
        executor = executor.holding(held)
        members = Members(SubsetReader(executor, data), config, len(stops), "window", name)
        if may_stack(config, p, window) and config.splitting is None:
            _WindowStacks(data, members, starts, stops, halflife).fit(executor)
        members.one_by_one(map(subset, np.flatnonzero(members.is_left).tolist()), stops - starts)
    fits = members.fits.result
    has_fit = fits.n_samples.max(axis=1) > 0
    members.report(expects_refusals=has_fit[has_fit.argmax() :].all())
    return fits


@dataclass
class _WindowStacks:
    """The windows are taken in runs, each of which reads only the rows that it spans."""

    data: Data
    members: Members
    starts: Indices
    stops: Indices
    halflife: float

    def fit(self, executor: Executor) -> None:
        stops = self.stops
        self.shape = self.data.features.width, self.data.targets.width
        self.batching = batching = Batching(executor, self.members.config, *self.shape, n_splits=0)
        threads = batching.threads
        one = member_bytes(*self.shape)

        def plan(n_windows: int) -> Step[SummarizeByKey]:
            work = self._pass(2 * n_windows)
            solving = batching.size(n_windows) * batching.member_bytes
            # The next run is read, and what runs share is merged, while the threads are at work.
            held = (threads + 1) * _COPIES * work.n_keys * one + threads * solving
            return executor.holding(held).plan(work)

        step_rows = stops[-1] - stops[-2] if len(stops) > 1 else 1
        for_chunks = 4 * self.data.X.chunk_shape[0] // (step_rows + _ROWS_PER_WINDOW)
        wanted = max(_PASS_BYTES // one, for_chunks, math.isqrt(len(stops)) + 1)
        self.step = largest_batch(plan, min(int(wanted), len(stops)))
        length = self.step.work.n_keys // 2
        runs = list(spans(len(stops), length))
        read = (each for some in spans(len(runs), length) for each in self._read(runs[some]))
        on_threads(self._solve, read, threads, self.members.put_empty)

    def _read(self, runs: list[slice]) -> Iterator[tuple[slice, Indices, StatisticsStack]]:
        """Each run, with the edges of its pieces and their statistics.

        The middle of a run, from its last start to its first stop, is a window too. So where those
        are long, one reading serves the middles of all these runs.
        """
        starts = self.starts[[run.stop - 1 for run in runs]]
        stops = self.stops[[run.start for run in runs]]
        is_long = (stops - starts > np.diff(stops).max(initial=0)) & (len(runs) > 1)
        if is_long.any():
            edges = np.union1d(starts[is_long], stops[is_long])
            middles = self._windows(edges, self._pieces(edges), starts[is_long], stops[is_long])
        for i, run in enumerate(runs):
            edges = np.union1d(self.starts[run], self.stops[run])
            if is_long[i]:
                at = np.searchsorted(edges, starts[i])
                pieces = middles.blank(len(edges) - 1)
                pieces[:at] = self._pieces(edges[: at + 1])
                pieces[at] = middles[is_long[:i].sum()]
                pieces[at + 1 :] = self._pieces(edges[at + 1 :])
            else:
                pieces = self._pieces(edges)
            yield run, edges, pieces

    def _pass(self, n_pieces: int) -> SummarizeByKey:
        return SummarizeByKey(stored_sources(self.data), self.shape, n_pieces)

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

    def _solve(self, read: tuple[slice, Indices, StatisticsStack]) -> Indices:
        """Fit a run of windows. It gives those that have no rows."""
        run, edges, pieces = read
        windows = self._windows(edges, pieces, self.starts[run], self.stops[run])
        is_usable, is_empty = usable(windows, self.data)
        for some in spans(len(windows), self.batching.size(len(windows))):
            for served, fits, _ in fit_stack(windows[some], self.members.config, is_usable[some]):
                self.members.put(run.start + some.start + served, fits)
        return run.start + np.flatnonzero(is_empty & is_usable & (windows.weight == 0))
