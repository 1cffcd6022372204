"""A fit for each group of rows: most in stacks, from one reading, and the others one by one."""

import logging
import math
import sys
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from dridge.core.arrays import Array, Indices, Vector, spans
from dridge.core.by_target import arrays_of
from dridge.core.collecting import Placer
from dridge.core.errors import NoRowsError, counted, quoted
from dridge.core.memory import RECORD_BYTES, array_bytes
from dridge.design.data import Data
from dridge.design.groups import Groups
from dridge.design.levels import blaming_levels
from dridge.design.rows import Blocks
from dridge.design.unknown import leaves_out_lags
from dridge.engine import Executor, Step, first_that_fits
from dridge.engine.budget import shrinking
from dridge.engine.threads import on_threads
from dridge.fit.one_by_one import NO_USABLE_ROWS, Mishaps, one_by_one
from dridge.fit.stacks import Served, Solving, fit_stack, may_stack, usable
from dridge.results.grouped import GroupedSolution, Stacked
from dridge.results.members import Fits
from dridge.results.solution import Solution
from dridge.scans.keyed import SummarizeByKey, have_bad_values, weights_in
from dridge.scans.subsets import Subset, SubsetReader, stored_sources
from dridge.selection.choice import count_on_edges
from dridge.selection.folds import SplitTable
from dridge.selection.splitting import splits_by_size
from dridge.solvers.problem import FitConfig
from dridge.summaries.disclosure import recentred
from dridge.summaries.stacked import StatisticsStack, member_bytes

logger = logging.getLogger("dridge")

#: Merging a key's statistics takes about as long as reading and multiplying so many rows.
_ROWS_PER_KEY = 32
#: What the Python objects of a group's own solution take.
_SOLUTION_BYTES = 8 * RECORD_BYTES
_OUT = "Or pass out= to fit, which keeps the groups' results on disk."

#: Some groups, their statistics, and the fits of those that a stack has served.
_Batch = tuple[Indices, StatisticsStack, list[Served]]


def fit_groups(data: Data, groups: Groups, config: FitConfig) -> GroupedSolution:
    count = len(groups.keys)
    if not count:
        raise NoRowsError(
            f"No row of X has a value for {quoted(groups.keys.names)}. Give each one."
        )
    sources = [*data.sources.values(), groups.codes]
    with Executor.start(sources, settings=config.settings) as executor:
        with blaming_levels(data.features):
            fitting = _GroupFitting(executor.holding(groups.nbytes), data, groups, config)
        if len(fitting.candidates):
            fitting.in_stacks()
        own = fitting.one_by_one()
    fits: Fits = fitting.fits.result
    notes = (*data.notes, *fitting.mishaps.tell(count), *_edge_note(config, fits))
    weights = data.sources.get("sample_weight")
    plan = executor.run_log.plan
    return GroupedSolution(
        keys=groups.keys,
        features=data.features,
        targets=data.targets,
        penalty=config.penalty(data.features.width),
        alphas=config.search.alphas,
        criterion=config.search.criterion,
        per_target=config.search.per_target,
        fits=fits,
        stacked=fitting.stacked.result,
        own=own,
        fills=data.fills,
        has_lags=weights is not None and leaves_out_lags(weights),
        sample_dim=groups.sample_dim,
        notes=notes,
        plan=data.whole_plan(replace(plan, passes=groups.passes + plan.passes)),
    )


def _edge_note(config: FitConfig, fits: Fits) -> tuple[str, ...]:
    given = config.search.alphas
    if given is None or config.search.criterion is None:
        return ()
    alpha = np.asarray(fits.alpha)
    low, high = count_on_edges(
        given, alpha if config.search.per_target else np.fmin.reduce(alpha, 1)
    )
    if not low + high:
        return ()
    note = (
        f"The best alpha is the least of those given {counted(low, 'time')}, and the largest "
        f"{counted(high, 'time')}, so better ones may lie beyond. Widen them, or pass alphas=None."
    )
    logger.warning(note)
    return (note,)


@dataclass(frozen=True)
class _GroupKeys:
    """A key for each segment of each group of a batch."""

    place: Indices  #: of each group in the batch, or −1. The last is for rows that have no group
    n_segments: int

    def __call__(self, first: int, blocks: Blocks) -> tuple[Indices, Array, Array, Vector | None]:
        keys = self.place.take(blocks["by"][:, 0])
        if "folds" in blocks:
            keys = keys * self.n_segments + np.where(keys < 0, 0, blocks["folds"][:, 0])
        return keys, blocks["X"], blocks["y"], weights_in(blocks)


class _GroupFitting:
    """Making one plans it, or refuses it. Each step then marks the groups that it is done with."""

    def __init__(self, executor: Executor, data: Data, groups: Groups, config: FitConfig) -> None:
        self.data = data
        self.groups = groups
        self.config = config
        count = len(groups.keys)
        p = data.features.width
        t = data.targets.width
        self.table: SplitTable | None = None
        self.candidates = self._candidates()

        fits = Fits.of_nothing(1, t, config.penalty(p))
        stacked = None
        if len(self.candidates):
            n_alphas = 0 if self.table is None else config.search.longest_grid
            stacked = Stacked.of_nothing(p, t, n_alphas)
        held = array_bytes(vectors=(16 + 2 * t, count))
        if config.scratch is None:
            held += count * sum(array.nbytes for array, _ in arrays_of((fits, stacked)))
        self.executor = executor.holding(held)
        memory = self.executor.estimate(f"Keeping the fits of {count:,} groups", 0)
        if stacked is not None:
            self.step = self._plan_stacks()
            memory &= self.step.memory
        memory.require(_OUT if config.scratch is None else "")

        self.fits = Placer(fits, count, config.scratch)
        self.stacked: Placer[Any] = Placer(stacked, count, config.scratch)
        self.is_done = np.zeros(count, bool)
        self.mishaps = Mishaps("group", groups.keys.named)
        self.reader = SubsetReader(self.executor, data, groups.row_name, spares_empty=True)

    def _candidates(self) -> Indices:
        """The groups that may be fitted in stacks, in the order of their first rows."""
        groups = self.groups
        config = self.config
        is_candidate = may_stack(config, self.data.features.width, groups.sizes)
        is_candidate &= "groups" not in self.data.sources
        if config.splitting is not None and is_candidate.any():
            self.table, self.segments = splits_by_size(config.splitting.cv, groups.sizes)
            is_candidate &= np.isin(groups.sizes, list(self.segments))
        candidates = np.flatnonzero(is_candidate)
        return candidates[np.argsort(groups.first[candidates], kind="stable")]

    @property
    def n_segments(self) -> int:
        return 1 if self.table is None else self.table.n_segments

    def _plan_stacks(self) -> Step[SummarizeByKey]:
        groups = self.groups
        shape = self.data.features.width, self.data.targets.width
        sources = {**stored_sources(self.data), "by": groups.codes}
        X = sources["X"]
        n_splits = 0
        if self.table is not None:
            n_splits = len(self.table.train)
            sources["folds"] = folds = groups.by_place(self.segments)
            self.executor = self.executor.holding(0 if folds.lazy else folds.nbytes)
        self.solving = Solving.of(self.executor, self.config, *shape, n_splits)
        # So many groups have a row on either side of an average row.
        n_open = (groups.last - groups.first + 1).sum() // X.shape[0]
        k = self.n_segments
        tile = 1 if groups.keys.cells is not None else _ROWS_PER_KEY * k * n_open

        def plan(n_groups: int) -> Step[SummarizeByKey]:
            work = SummarizeByKey(sources, shape, k * n_groups, k * min(n_open, n_groups), tile)
            finish = 2 * work.n_keys * member_bytes(*shape) + self.solving.memory(n_groups)
            return self.executor.plan(work, finish)

        def slowness(step: Step[SummarizeByKey]) -> float:
            if not step.memory.fits:
                return math.inf
            n_groups = step.work.n_keys / k
            n_passes = math.ceil(len(self.candidates) / n_groups)
            # A pass reads to the end of its last chunk, and of all the groups that are then open.
            shared = n_open / len(self.candidates) + X.chunk_shape[0] / X.shape[0]
            readings = min(1 + (n_passes - 1) * shared, n_passes) * step.plan.decodes
            merging = min(tile / step.plan.tile, _ROWS_PER_KEY)
            return (readings + merging) / step.plan.concurrency

        steps = [plan(len(self.candidates))]
        if not steps[0].memory.fits or steps[0].memory.fastest > steps[0].plan.memory:
            steps = list(map(plan, shrinking(len(self.candidates))))
        return first_that_fits(sorted(steps, key=slowness))

    def in_stacks(self) -> None:
        groups = self.groups
        k = self.n_segments
        batches = list(spans(len(self.candidates), self.step.work.n_keys // k))
        if len(batches) > 1:
            self.executor.run_log.explain(
                f"The groups are taken {batches[0].stop:,} at a time, to stay within the budget. "
                "Each pass reads from their first row to their last."
            )
        for some in batches:
            batch = self.candidates[some]
            place = np.full(len(groups.keys) + 1, -1)
            place[batch] = np.arange(len(batch))
            rows = slice(int(groups.first[batch].min()), int(groups.last[batch].max()) + 1)
            self._solve_all(batch, self.step.within(rows).run(_GroupKeys(place, k)))

    def _solve_all(self, batch: Indices, segments: StatisticsStack) -> None:
        k = self.n_segments
        pieces = (
            (batch[piece], segments[k * piece.start : k * piece.stop])
            for piece in self.solving.batches(len(batch))
        )
        on_threads(self._solve, pieces, self.solving.threads, self._keep)

    def _solve(self, piece: tuple[Indices, StatisticsStack]) -> _Batch:
        batch, segments = piece
        k = self.n_segments
        each = [segments[i::k] for i in range(k)]
        whole = reduce(add, each)
        splits: Any = () if self.table is None else list(self.table.statistics(each))
        is_usable, _ = usable(whole, self.data)
        return batch, whole.recentred(), list(fit_stack(whole, self.config, is_usable, splits))

    def _keep(self, found: _Batch) -> None:
        batch, whole, solved = found
        for rows in self.groups.positions(batch[have_bad_values(whole, self.data)][:1]):
            self.reader.check(rows)  # to refuse it before the others are fitted

        _, is_empty = usable(whole, self.data)
        if is_empty.any():
            self.is_done[batch[is_empty]] = True
            self.mishaps.add(NoRowsError, batch[is_empty][0], NO_USABLE_ROWS, int(is_empty.sum()))

        shape = self.stacked.result.curves.shape[1:]
        for members, fits, choice in solved:
            steps = np.zeros((len(members), 2)) if choice is None else choice.steps
            curves = np.zeros((len(members), *shape))
            if choice is not None and curves.size:
                curves[..., : choice.curves.shape[2]] = choice.curves
            self.fits.put(batch[members], fits)
            self.stacked.put(batch[members], Stacked(whole[members], steps, curves))
            self.is_done[batch[members]] = True

    def one_by_one(self) -> dict[int, Solution]:
        """Gives the solutions of the groups that were left, as far as there is room for them."""
        groups = self.groups
        left = np.flatnonzero(~self.is_done)
        left = left[np.argsort(groups.first[left], kind="stable")]
        if len(left):
            self.executor.run_log.explain(f"{len(left):,} of the groups are fitted one by one.")
        own = {}
        spare_bytes = self.executor.spare // 4
        self.reader.require_positions(groups.sizes[left].max(initial=0))
        subsets = map(Subset, left.tolist(), groups.positions(left, self.reader.most_rows))
        for group, solution in one_by_one(self.reader, subsets, self.config, self.mishaps):
            self.fits.put(np.array([group]), Fits.of(solution))
            spare_bytes -= sys.getsizeof(solution) + _SOLUTION_BYTES
            if spare_bytes >= 0:
                own[group] = recentred(solution)
        return own
