"""From the `cv` parameter to folds that a pass can look each row up in."""

import numbers
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from dridge.core.arrays import Indices, Input, Labels, to_host
from dridge.core.errors import advice, counted
from dridge.core.limits import check_limit, length_of
from dridge.design.classes import ClassTargets
from dridge.design.data import Data
from dridge.design.labels import is_absent, storable
from dridge.engine import Executor, MemoryEstimate
from dridge.scans.counting import count_labels
from dridge.scans.gather import Gather, gathered_bytes, plan_gathering
from dridge.selection.folds import MOST_SEGMENTS, Folds, Split, SplitTable, Uses, tabulate
from dridge.selection.stratified import stratified_folds
from dridge.sources import Source

#: The splitters that ask for nothing but the number of rows, and cut them into a few segments.
_BY_POSITION = ("KFold", "TimeSeriesSplit")


@dataclass(frozen=True)
class Splitting:
    """A number of folds, a splitter or a list of splits, and the inputs as the user gave them."""

    cv: Any
    X: Input
    y: Input
    groups: Input

    @property
    def by_group(self) -> bool:
        return isinstance(self.cv, numbers.Integral) and self.groups is not None

    @property
    def usual_count(self) -> int:
        """The number of splits, as far as that is known without listing them."""
        cv = self.cv
        count = len(cv) if isinstance(cv, list | tuple) else getattr(cv, "n_splits", cv)
        return max(int(count), 2) if isinstance(count, numbers.Integral) else 5

    @property
    def is_unshuffled_k_fold(self) -> bool:
        return type(self.cv).__name__ == "KFold" and not getattr(self.cv, "shuffle", True)


def criterion_of(cv: Any, has_groups: bool = False) -> str:
    """Which kind of criterion `cv` names: "auto", "gcv", "reml", "loo" or "folds"."""
    name = "loo" if cv is None else cv
    is_count = isinstance(cv, numbers.Integral) and not isinstance(cv, bool)
    is_splitter = hasattr(cv, "split") and not isinstance(cv, str | bytes)
    if isinstance(name, str):
        valid = name in ("auto", "gcv", "loo", "reml")
    else:
        valid = (is_count and cv >= 2) or is_splitter or isinstance(cv, Iterable)
    if not valid:
        raise ValueError(
            'cv must be "auto", "gcv", "loo", "reml", a number of folds of at least 2, a splitter '
            f"or a list of splits; got {cv!r}."
        )
    check_limit("cv", cv if is_count else length_of(cv), "splits")
    if has_groups and not (is_count or is_splitter):
        named = f'cv="{name}"' if isinstance(name, str) else "a list of splits"
        raise ValueError(
            f"groups has no meaning beside {named}. "
            + advice("Use a number of folds, as in {cv}, to keep each group whole.", cv=5)
        )
    return name if isinstance(name, str) else "folds"


def find_folds(
    executor: Executor,
    data: Data,
    splitting: Splitting,
    coding: ClassTargets | None,
    require: Callable[[MemoryEstimate], None],
) -> Folds:
    """The folds of rows whose number is known, unless they go by group.

    y holds the labels of the classes in `coding`, or else numbers. `require` refuses a need that
    is not met.
    """
    cv = splitting.cv
    n = data.X.shape[0]
    if splitting.by_group:
        groups = count_labels(executor, Data({"groups": data.sources["groups"]}, False), require)
        return _by_group(groups.values, groups.counts[:, 0], int(cv))
    if isinstance(cv, numbers.Integral):
        k = int(cv)
        if k > n:
            raise ValueError(f"cv={k} needs {k} rows, but X has {counted(n, 'sample')}.")
        if coding is not None and not coding.multilabel:
            return stratified_folds(executor, data.sources["y"], coding.classes, k, require)
        return Folds(k, edges=contiguous_edges(n, k))
    if data.match is not None and (not hasattr(cv, "split") or hasattr(cv, "test_fold")):
        raise ValueError(
            "cv gives rows by position, but rows were moved or left out to match the genotypes by "
            "id. Give cv a number of folds and labelled groups, or put the genotypes in the order "
            "of the other inputs with dridge.select(genotypes, rows=ids)."
        )
    check_limit("cv", splitting.usual_count, "splits")
    narrow = [s for s in data.only("y", "groups").sources.values() if s.shape[1] == 1]
    listing = (64 + splitting.usual_count) * n + 2 * sum(map(gathered_bytes, narrow))
    require(executor.estimate(f"Listing the splits of {n:,} rows (cv=k lists none)", listing))
    if hasattr(cv, "split"):
        # What the user gave has other rows than the fit, if they were matched by id.
        given = vars(splitting) if data.match is None else {}
        X, y, groups = (
            _as_seen_by_splitter(executor, data.sources.get(role), given.get(role), role)
            for role in ("X", "y", "groups")
        )
        y = _labels(executor, data.sources["y"]) if coding is not None else y
        if type(cv).__module__.startswith("sklearn."):  # others may count theirs by making them
            check_limit("cv", cv.get_n_splits(X, y, groups), "splits")
        cv = cv.split(X, y) if groups is None else cv.split(X, y, groups)
    tables = tabulate(_counted(cv, n))
    if not tables:
        raise ValueError("cv gave no splits. If it is a generator it may be used up: pass a list.")
    return Folds(sum(len(table.train) for table in tables), tables)


def contiguous_edges(n: int, k: int) -> Indices:
    """Where each fold of `KFold(k)` after the first starts."""
    return _fold_sizes(n, k).cumsum()[:-1]


def _fold_sizes(n: int, k: int) -> Indices:
    sizes = np.full(k, n // k)
    sizes[: n % k] += 1
    return sizes


def splits_by_size(cv: Any, sizes: Indices) -> tuple[SplitTable | None, dict[int, Uses]]:
    """The splits that sets of rows of these sizes share, and for each size its rows' segments.

    Sizes that are split otherwise are left out, and so are all if `cv` may look at the values.
    """
    if isinstance(cv, numbers.Integral):
        k = int(cv)
        if k > MOST_SEGMENTS:
            return None, {}
        folds = np.arange(k, dtype=np.uint8)
        distinct = np.unique(sizes[sizes >= k]).tolist()
        return next(Folds(k).tables()), {n: folds.repeat(_fold_sizes(n, k)) for n in distinct}
    if not (type(cv).__module__.startswith("sklearn.") and type(cv).__name__ in _BY_POSITION):
        return None, {}
    shared = None
    segments = {}
    for n in np.unique(sizes)[::-1].tolist():
        with suppress(ValueError):  # too few rows, as the fit of each such set will say
            table, *others = tabulate(_counted(cv.split(np.empty((n, 0))), n))
            shared = shared or table
            is_alike = np.array_equal([table.train, table.test], [shared.train, shared.test])
            if is_alike and not others:
                segments[n] = table.segments(slice(None))
    return shared, segments


def _by_group(groups: Labels, sizes: Indices, k: int) -> Folds:
    """As `GroupKFold` does: the largest group first, each to the fold with the fewest rows."""
    if k > len(groups):
        raise ValueError(f"cv={k} needs {k} groups, but there are {len(groups)}. Use fewer folds.")
    fold_of_group = np.empty(len(groups), np.intp)
    rows = np.zeros(k, np.int64)
    for group in np.argsort(sizes, kind="stable")[::-1]:
        fold = fold_of_group[group] = rows.argmin()
        rows[fold] += sizes[group]
    return Folds(k, (), groups, fold_of_group)


def _counted(splits: Iterable[Iterable[object]], n: int) -> Iterator[Split]:
    for number, split in enumerate(splits):
        check_limit("cv", number + 1, "splits or more")
        try:
            train, test = (_uses(part, n) for part in split)
        except (IndexError, TypeError, ValueError) as error:
            raise ValueError(
                f"Split {number} of cv is not a pair of training and test positions among the "
                f"{n:,} rows of X: {error}"
            ) from None
        yield train, test


def _uses(part: object, n: int) -> Uses:
    """How often positions or a mask pick each of n rows. Marking them is faster than counting."""
    index = to_host(part)
    if index.ndim != 1:
        raise ValueError(f"it has a part of shape {index.shape}")
    marks = np.zeros(n, np.uint8)
    if index.size:
        marks[index] = 1
    if index.dtype == bool or np.count_nonzero(marks) == len(index):
        return marks
    return np.bincount(np.arange(n)[index], minlength=n)


def _gather(executor: Executor, source: Source) -> Labels:
    return plan_gathering(executor, Gather(source)).run()


def _labels(executor: Executor, source: Source) -> Labels:
    labels = _gather(executor, source)
    absent = is_absent(labels)
    if absent.any():  # such rows are dropped, whichever fold has them
        labels = storable(np.where(absent, labels[~absent][0], labels))
    return labels[:, 0] if labels.shape[1] == 1 else labels


def _as_seen_by_splitter(
    executor: Executor, source: Source | None, given: object, role: str
) -> Any:
    if source is None:
        return None
    # A splitter knows these kinds as they are. Of others it would lose a mask, or not read them.
    is_known = type(given) in (np.ndarray, list, tuple) or hasattr(type(given), "loc")
    if (is_known or (role == "X" and hasattr(given, "shape"))) and not (
        source.lazy or source.on_gpu
    ):
        return given
    return _Unread(source, _refuse_to_load if role == "X" else partial(_gather, executor, source))


def _refuse_to_load() -> NoReturn:
    raise ValueError(
        "The splitter looks at the values of X, which is not in memory. Pass cv a list of splits."
    )


class _Unread:
    """An input of which a splitter usually wants only the length. It is read if more is asked."""

    def __init__(self, source: Source, read: Callable[[], Labels]) -> None:
        self.shape = source.shape[: source.schema.ndim]
        self._read = cache(read)

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Labels:
        return np.array(self._read().reshape(self.shape), dtype)

    def __getitem__(self, index: Indices | slice) -> Labels:
        return self._read().reshape(self.shape)[index]
