"""The folds of scikit-learn's `StratifiedKFold`, in a few bytes for each row."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from dridge.backends import Backend
from dridge.core.arrays import Array, Labels, spans, to_host
from dridge.core.memory import array_bytes
from dridge.design.classes import numbered
from dridge.engine import Cost, Executor, MemoryEstimate
from dridge.scans.gather import Gather, plan_gathering
from dridge.selection.folds import Folds
from dridge.sources import Source

#: So many rows are dealt out at a time.
_RUN = 2**16


class _GatherClasses(Gather):
    """Each row's class as a small number. Rows that have none of the classes make one more."""

    def __init__(self, labels: Source, classes: Labels) -> None:
        super().__init__(numbered(labels, classes))
        self.n_classes = len(classes)
        self.dtype = np.min_scalar_type(self.n_classes)

    def cost(self, backend: Backend) -> Cost:
        n = self.sources["y"].shape[0]
        finish = array_bytes(self.dtype, classes=(2, n))
        finish += array_bytes(np.uint8, folds_and_segments=(3, n))
        finish += array_bytes(work_on_a_run=(8, min(n, _RUN)))
        return replace(
            super().cost(backend),
            line=array_bytes(numbers=2),
            output=array_bytes(self.dtype, number=1),
            finish=finish,
        )

    def add(self, tile: tuple[int, dict[str, Array]]) -> None:
        numbers = to_host(tile[1]["y"])[:, 0]
        self.blocks.append(np.nan_to_num(numbers, nan=self.n_classes).astype(self.dtype))


def stratified_folds(
    executor: Executor,
    labels: Source,
    classes: Labels,
    k: int,
    require: Callable[[MemoryEstimate], None],
) -> Folds:
    """`require` refuses a need that is not met."""
    step = plan_gathering(executor, _GatherClasses(labels, classes))
    require(step.memory)
    return Folds.of_rows(_dealt(step.run(), len(classes) + 1, k), k)


def _dealt(
    class_of_row: NDArray[np.unsignedinteger], n_classes: int, k: int
) -> NDArray[np.unsignedinteger]:
    """The fold of each row. Each class's rows are cut into k runs, one for each fold in turn."""
    n = len(class_of_row)
    sizes = np.zeros(n_classes, np.int64)
    first_rows = np.full(n_classes, n)
    for run in spans(n, _RUN):
        np.add.at(sizes, class_of_row[run], 1)
        np.minimum.at(first_rows, class_of_row[run], np.arange(run.start, run.stop))

    # Put the rows in a line, class after class as they first appear. Dealing that line out to the
    # folds in turn decides how many rows of each class a fold gets.
    order = np.argsort(first_rows, kind="stable")
    bounds = np.append(0, np.cumsum(sizes[order]))
    dealt_before = (bounds[:, None] - np.arange(k) + k - 1) // k
    run_ends = np.cumsum(np.diff(dealt_before, axis=0))

    next_place = np.empty(n_classes, np.int64)
    next_place[order] = bounds[:-1]
    folds = np.empty(n, np.min_scalar_type(k))
    for run in spans(n, _RUN):
        by_class = np.argsort(class_of_row[run], kind="stable")
        own = class_of_row[run][by_class]
        places = next_place[own] + np.arange(len(own)) - np.searchsorted(own, own)
        folds[run][by_class] = np.searchsorted(run_ends, places, side="right") % k
        next_place += np.bincount(own, minlength=n_classes)
    return folds
