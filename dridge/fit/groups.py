"""A fit for each group of rows: most in stacks, from one reading, and the others one by one."""

import logging
import math
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from dridge.core.arrays import Array, Indices, Mask, Vector, spans
from dridge.core.by_target import arrays_of
from dridge.core.collecting import Placer
from dridge.core.errors import NoRowsError, counted, quoted
from dridge.core.memory import array_bytes
from dridge.design.data import Data
from dridge.design.groups import Groups
from dridge.design.levels import blaming_levels
from dridge.design.rows import Blocks
from dridge.engine import Executor, Step, first_that_fits
from dridge.engine.budget import shrinking
from dridge.engine.threads import on_threads
from dridge.fit.members import Members, blank_fits
from dridge.fit.remarks import has_lags
from dridge.fit.stacks import Batching, fit_stack, may_stack, usable
from dridge.results.grouped import GroupedSolution, Stacked
from dridge.results.members import Fits
from dridge.scans.keyed import SummarizeByKey, have_bad_values, weights_in
from dridge.scans.subsets import Subset, SubsetReader, stored_sources
from dridge.selection.choice import count_on_edges
from dridge.selection.folds import SplitTable
from dridge.selection.search import Search
from dridge.selection.splitting import splits_by_size
from dridge.selection.stacked import StackChoice
from dridge.solvers.problem import FitConfig
from dridge.summaries.stacked import StatisticsStack, member_bytes

logger = logging.getLogger("dridge")

#: Merging a key's statistics takes about as long as reading and multiplying so many rows.
_ROWS_PER_KEY = 32


def fit_groups(data: Data, groups: Groups, config: FitConfig) -> GroupedSolution:
    count = len(groups.keys)
    if not count:
        raise NoRowsError(
            f"No row of X has a value for {quoted(groups.keys.names)}. Give each one."
        )
    sources = [*data.sources.values(), groups.codes]
    with Executor.start(sources, settings=config.settings) as executor:
        with blaming_levels(data.features):
            stacks = _GroupStacks(executor.holding(groups.nbytes), data, groups, config)
        members = stacks.members
        if len(stacks.candidates):
            stacks.fit()
        left = _in_order_of_rows(groups, members.is_left)
        if len(left):
            executor.run_log.explain(f"{len(left):,} of the groups are fitted one by one.")
        subsets = map(Subset, left.tolist(), groups.positions(left, members.reader.most_rows))
        own = members.one_by_one(subsets, groups.sizes, stacks.executor.spare // 4)
    fits = members.fits.result
    notes = (*data.notes, *members.report(), *_edge_note(config.search, fits))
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
        stacked=stacks.stacked.result,
        own=own,
        fills=data.fills,
        has_lags=has_lags(data),
        sample_dim=groups.sample_dim,
        notes=notes,
        plan=data.whole_plan(replace(plan, passes=groups.passes + plan.passes)),
    )


def _in_order_of_rows(groups: Groups, is_wanted: Mask) -> Indices:
    wanted = np.flatnonzero(is_wanted)
    return wanted[np.argsort(groups.first[wanted], kind="stable")]


def _edge_note(search: Search, fits: Fits) -> tuple[str, ...]:
    if search.alphas is None or search.criterion is None:
        return ()
    alpha = np.asarray(fits.alpha)
    low, high = count_on_edges(
        search.alphas, alpha if search.per_target else np.fmin.reduce(alpha, 1)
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


class _GroupStacks:
    """The groups that may be fitted in stacks. Making it plans the whole call, or refuses that."""

    def __init__(self, executor: Executor, data: Data, groups: Groups, config: FitConfig) -> None:
        self.data = data
        self.groups = groups
        self.config = config
        count = len(groups.keys)
        self.shape = p, t = data.features.width, data.targets.width
        self.table: SplitTable | None = None
        self.n_segments = 1
        is_candidate = may_stack(config, p, groups.sizes) & ("groups" not in data.sources)
        if config.splitting is not None and is_candidate.any():
            self.table, self.segments = splits_by_size(config.splitting.cv, groups.sizes)
            is_candidate &= np.isin(groups.sizes, list(self.segments))
        self.candidates = _in_order_of_rows(groups, is_candidate)

        stacked = None
        if is_candidate.any():
            n_alphas = 0 if self.table is None else config.search.longest_grid
            stacked = Stacked.of_nothing(p, t, n_alphas)
        held = array_bytes(vectors=(16 + 2 * t, count))
        offer = ""
        if config.scratch is None:
            results = arrays_of((blank_fits(data, config), stacked))
            held += count * sum(array.nbytes for array, _ in results)
            offer = "Or pass out= to fit, which keeps the groups' results on disk."
        self.executor = executor.holding(held)
        memory = self.executor.estimate(f"Keeping the fits of {count:,} groups", 0)
        if stacked is not None:
            self.step = self._plan()
            memory &= self.step.memory
        memory.require(offer)

        self.stacked: Placer[Any] = Placer(stacked, count, config.scratch)
        reader = SubsetReader(self.executor, data, groups.row_name, spares_empty=True)
        self.members = Members(reader, config, count, "group", groups.keys.named)

    def _plan(self) -> Step[SummarizeByKey]:
        """The pass for as many groups at a time as is fastest within the budget."""
        groups = self.groups
        count = len(self.candidates)
        sources = {**stored_sources(self.data), "by": groups.codes}
        X = sources["X"]
        n_splits = 0
        if self.table is not None:
            n_splits, self.n_segments = self.table.train.shape
            sources["folds"] = folds = groups.by_place(self.segments)
            self.executor = self.executor.holding(0 if folds.lazy else folds.nbytes)
        self.batching = batching = Batching(self.executor, self.config, *self.shape, n_splits)
        # So many groups have a row on either side of an average row.
        n_open = (groups.last - groups.first + 1).sum() // X.shape[0]
        k = self.n_segments
        tile = 1 if groups.keys.cells is not None else _ROWS_PER_KEY * k * n_open

        def plan(n_groups: int) -> Step[SummarizeByKey]:
            work = SummarizeByKey(
                sources, self.shape, k * n_groups, k * min(n_open, n_groups), tile
            )
            at_once = min(batching.threads * batching.size(n_groups), n_groups)
            finish = 2 * work.n_keys * member_bytes(*self.shape) + at_once * batching.member_bytes
            return self.executor.plan(work, finish)

        def slowness(step: Step[SummarizeByKey]) -> float:
            if not step.memory.fits:
                return math.inf
            n_passes = math.ceil(count * k / step.work.n_keys)
            # A pass reads to the end of its last chunk, and of all the groups that are then open.
            shared = n_open / count + X.chunk_shape[0] / X.shape[0]
            readings = min(1 + (n_passes - 1) * shared, n_passes) * step.plan.decodes
            merging = min(tile / step.plan.tile, _ROWS_PER_KEY)
            return (readings + merging) / step.plan.concurrency

        step = plan(count)
        if step.memory.fits and step.memory.fastest <= step.plan.memory:
            return step
        return first_that_fits(sorted(map(plan, shrinking(count)), key=slowness))

    def fit(self) -> None:
        size = self.step.work.n_keys // self.n_segments
        if size < len(self.candidates):
            self.executor.run_log.explain(
                f"The groups are taken {size:,} at a time, to stay within the budget. "
                "Each pass reads from their first row to their last."
            )
        for some in spans(len(self.candidates), size):
            self._fit_batch(self.candidates[some])

    def _fit_batch(self, batch: Indices) -> None:
        groups = self.groups
        k = self.n_segments
        place = np.full(len(groups.keys) + 1, -1)
        place[batch] = np.arange(len(batch))
        rows = slice(int(groups.first[batch].min()), int(groups.last[batch].max()) + 1)
        segments = self.step.within(rows).run(_GroupKeys(place, k))

        def solve(some: slice) -> tuple[Indices, Indices]:
            """Gives the groups that have a bad value, and those that have no rows."""
            own = batch[some]
            each = [segments[k * some.start + i : k * some.stop : k] for i in range(k)]
            whole = reduce(add, each)
            splits: Any = () if self.table is None else list(self.table.statistics(each))
            is_usable, is_empty = usable(whole, self.data)
            for served, fits, choice in fit_stack(whole, self.config, is_usable, splits):
                self.members.put(own[served], fits)
                self.stacked.put(own[served], self._kept(whole[served], choice))
            return own[have_bad_values(whole, self.data)], own[is_empty]

        def check(found: tuple[Indices, Indices]) -> None:
            bad, empty = found
            for rows in groups.positions(bad[:1]):
                self.members.reader.check(rows)  # to refuse it before the others are fitted
            self.members.put_empty(empty)

        pieces = spans(len(batch), self.batching.size(len(batch)))
        on_threads(solve, pieces, self.batching.threads, check)

    def _kept(self, statistics: StatisticsStack, choice: StackChoice | None) -> Stacked:
        count = len(statistics)
        steps = np.zeros((count, 2)) if choice is None else choice.steps
        curves = np.zeros((count, *self.stacked.result.curves.shape[1:]))
        if choice is not None and curves.size:
            curves[..., : choice.curves.shape[2]] = choice.curves
        return Stacked(statistics.recentred(), steps, curves)
