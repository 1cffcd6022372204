"""Rows that come in batches: the statistics of those so far, and small batches that wait.

Merging a summary takes time in p², whatever its rows. So small batches are checked and copied, and
are summarised together once they fill a buffer.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import scipy.sparse

from dridge.backends import Workspace
from dridge.columns.schema import Schema
from dridge.core.arrays import Array, Labels, Vector, dense, is_on_gpu, to_host
from dridge.design.classes import ClassTargets, coded
from dridge.design.data import Data
from dridge.design.labels import factorize
from dridge.design.reading import rows_of
from dridge.design.rows import RowRule
from dridge.engine import Executor, MemoryEstimate, Plan
from dridge.fit import classes
from dridge.fit.fit import fit_statistics
from dridge.fit.summarize import summarize_data
from dridge.results.solution import Solution
from dridge.scans.counting import checked_classes
from dridge.scans.summarize import SummaryPlan
from dridge.solvers.problem import FitConfig
from dridge.sources import open_source
from dridge.summaries.classes import recoded
from dridge.summaries.levels import merged
from dridge.summaries.statistics import Statistics, statistics_bytes

#: The buffer holds up to this many times the bytes of a summary, or the least if that is more.
_SUMMARIES = 8
_LEAST_BYTES = 2**23
#: What a pass over the buffer takes beside its summaries.
_PASS_BYTES = 2**25
_MOST_BATCHES = 4096
#: The weighted squares of values of these sizes stay far within float64's range.
_TAME = 1e-60, 1e60


class _BufferedRows(NamedTuple):
    """Copies of the rows that count."""

    X: Array
    y: Labels
    weights: Vector
    n_dropped: int

    @property
    def kind(self) -> tuple[bool, bool]:
        return scipy.sparse.issparse(self.X), is_on_gpu(self.X)


@dataclass(frozen=True)
class Stream:
    """The rows so far. A stream never changes, so a batch that fails leaves no trace."""

    statistics: Statistics
    plan: Plan
    #: Of a classifier: the classes that the statistics have targets for, and all that are known.
    summed: ClassTargets | None = None
    coding: ClassTargets | None = None
    waiting: tuple[_BufferedRows, ...] = ()
    spare_bytes: int = 0  #: the bytes that the buffer may still take

    @classmethod
    def of(cls, solution: Solution) -> "Stream":
        coding = None
        if solution.classes is not None:
            coding = ClassTargets(solution.classes.labels, solution.classes.multilabel)
        return cls(solution.statistics_behind(), solution.plan, coding, coding)

    def flushed(self) -> "Stream":
        """The same rows with none waiting."""
        if not self.waiting:
            return self
        X, y, weights, dropped = zip(*self.waiting, strict=True)
        earlier = self._recoded(self.coding)
        earlier = replace(earlier, n_dropped=earlier.n_dropped + sum(dropped))
        if not any(map(len, y)):
            return _with_buffer(earlier, self.plan, self.coding)
        stack = scipy.sparse.vstack if self.waiting[0].kind[0] else np.vstack
        arrays = {"X": stack(X), "y": np.vstack(y)}
        joined = np.concatenate(weights)
        if (joined != 1).any():
            arrays["sample_weight"] = joined
        data = Data(
            {role: open_source(a, role, numeric=False) for role, a in arrays.items()}, False
        )
        data = data if self.coding is None else coded(data, self.coding)
        # They may have come under other options than today's, and float64 serves them all.
        executor = Executor.start(data.sources.values(), here=True).with_precision("float64")
        with executor.with_at_least(_memory(earlier)) as executor:
            found = SummaryPlan(executor, data, earlier.solver, 0, allow_empty=True).run()
        found = replace(found, features=earlier.features, targets=earlier.targets)
        return _with_buffer(earlier + found, executor.run_log.plan, self.coding)

    def solve(self, config: FitConfig) -> Solution:
        stream = self.flushed()
        coding = self.coding
        if coding is not None:
            classes.check_count(coding, config.search)
            classes.warn_of_spare_weights(config.class_weight, coding.classes)
        solution = replace(fit_statistics(stream.statistics, config), plan=stream.plan)
        return classes.with_classes(solution, coding)

    def _recoded(self, coding: ClassTargets | None) -> Statistics:
        """The statistics, with targets for the classes of `coding`."""
        if coding is None or self.summed is None or len(coding.classes) == len(self.summed.classes):
            return self.statistics
        return recoded(self.statistics, *coding.in_terms_of(self.summed))

    def _holding(self, data: Data, config: FitConfig, declared: object) -> "Stream | None":
        """The stream with these rows in its buffer. None if they do not fit, or need a pass."""
        size = sum(source.nbytes for source in data.sources.values())
        known = self.statistics
        if any(source.lazy or source.computed for source in data.sources.values()):
            return None
        if size > self.spare_bytes or len(self.waiting) >= _MOST_BATCHES:
            return None
        if _adds_to(known.features, data.features) or (
            self.coding is None and _adds_to(known.targets, data.targets)
        ):
            return None
        batch = _copied(data, config.labels)
        if batch is None:
            return None
        coding = self.coding
        if coding is not None:
            distinct, codes = factorize(batch.y.ravel())
            if codes.min(initial=0) < 0:
                return None
            distinct = checked_classes(distinct)
            coding = classes.extended(coding, distinct, batch.y.shape[1], declared)
            y = distinct[codes].reshape(batch.y.shape)
            of_classes = classes.given_weights(config.class_weight, distinct)
            weights = batch.weights if of_classes is None else batch.weights * of_classes[codes]
            batch = _BufferedRows(batch.X, y, weights, batch.n_dropped)
        is_unlike = self.waiting and self.waiting[0].kind != batch.kind
        if is_unlike or not _is_tame(batch.weights[:, None]):
            return None
        return replace(
            self, coding=coding, waiting=(*self.waiting, batch), spare_bytes=self.spare_bytes - size
        )


def with_rows(
    stream: Stream | None, data: Data, config: FitConfig, declared: object = None
) -> Stream:
    """`stream` and the rows of `data`. A classifier's user may have `declared` its classes."""
    if stream is not None:
        held = stream._holding(data, config, declared)
        if held is not None:
            return held
        if stream.waiting:
            return with_rows(stream.flushed(), data, config, declared)
    coding = None
    is_first = stream is None
    if config.labels:
        with Executor.start(data.sources.values()) as executor:
            found = classes.count_classes(
                executor, data, MemoryEstimate.require, allow_empty=not is_first
            )
        known = None if stream is None else stream.coding
        coding = classes.extended(known, found.values, data.targets.width, declared)
        weights = classes.given_weights(config.class_weight, coding.classes)
        data = coded(data, replace(coding, weights=weights))
    earlier = None if stream is None else stream._recoded(coding)
    stable = config.solver == "tsqr" or (earlier is not None and earlier.solver == "tsqr")
    summary, plan = summarize_data(data, "tsqr" if stable else "gram", allow_empty=not is_first)
    return _with_buffer(summary if earlier is None else merged(earlier, summary), plan, coding)


def _memory(statistics: Statistics) -> int:
    return 12 * statistics_bytes(statistics.n_features, statistics.n_targets) + _PASS_BYTES


def _with_buffer(statistics: Statistics, plan: Plan, coding: ClassTargets | None) -> Stream:
    wanted = _SUMMARIES * statistics_bytes(statistics.n_features, statistics.n_targets)
    # The batches are joined before they are summarised, and may widen to float64 on the way.
    spare = (Executor.start(here=True).spare - _memory(statistics)) // 10
    return Stream(statistics, plan, coding, coding, (), min(max(wanted, _LEAST_BYTES), spare))


def _adds_to(known: Schema, new: Schema) -> bool:
    """Whether a batch has levels or labels that the summary has yet to be given."""
    is_plain = new.names in (None, known.names) and new.dims in ((), known.dims)
    return not is_plain or new.width != known.width or new.ndim > known.ndim


def _copied(data: Data, has_labels: bool) -> _BufferedRows | None:
    """None if any value is bad or extreme. A pass then says what is wrong, if anything is."""
    n = data.X.shape[0]
    workspace = Workspace()
    windows = {role: source.whole() for role, source in data.sources.items()}
    blocks = {}
    for role, window in windows.items():
        cursor = window.cursor(0, n, workspace)
        if cursor.ready(0) < n:
            return None
        block = cursor.lines(0, n)
        if role != "X":
            block = dense(block)
        blocks[role] = block.tocsr() if scipy.sparse.issparse(block) else block
    weights, counted, n_dropped = RowRule(data).judge(windows, 0, blocks)
    kept = slice(None) if counted is None else np.flatnonzero(to_host(counted))
    X, y = (rows_of(blocks[role], kept).copy() for role in ("X", "y"))
    if not (_is_tame(X) and (has_labels or _is_tame(y))):
        return None
    return _BufferedRows(X, y, np.ones(len(y)) if weights is None else weights[kept], n_dropped)


def _is_tame(block: Array) -> bool:
    if block.dtype.kind != "f" or block.size == 0:
        return True
    if block.dtype.itemsize <= 4:  # all that it can hold is tame
        return bool(np.isfinite(block.data if scipy.sparse.issparse(block) else block).all())
    sizes = abs(block.data) if scipy.sparse.issparse(block) else to_host(abs(block).max(axis=0))
    sizes = sizes[sizes != 0].astype(np.float64)
    return bool(((_TAME[0] < sizes) & (sizes < _TAME[1])).all())
