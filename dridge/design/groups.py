"""Which group each row is in, where columns of labels say so. A number for each row is held."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, count
from typing import Protocol

import numpy as np

from dridge.backends import Backend
from dridge.columns.fields import Levels, as_levels
from dridge.columns.keys import Keys
from dridge.core.arrays import Array, Indices, Input, spans, to_host
from dridge.core.errors import advice, printable, quoted
from dridge.core.memory import array_bytes
from dridge.design.before_planning import executor_before_planning
from dridge.design.labels import LABEL_BYTES, factorize, factorize_pairs
from dridge.design.pending_views import PendingSelection, column_names, is_blocks
from dridge.engine import Cost, Pass
from dridge.engine.plan import PassPlan
from dridge.sources import Source, open_source
from dridge.sources.common.refusals import type_name
from dridge.sources.tables.table import Table, as_table

#: So many rows are worked on at a time.
_ROWS = 2**17
#: What a key takes in the dictionary that numbers it.
_KEY_BYTES = 300


class Groups(Protocol):
    """How the rows fall into groups, which are numbered in the order of their `keys`."""

    keys: Keys
    codes: Source  #: the group of each row; −1 if it has none
    sizes: Indices
    first: Indices  #: the first row of each group
    last: Indices
    passes: tuple[PassPlan, ...]
    nbytes: int
    sample_dim: str | None  #: of a grid

    def positions(self, groups: Indices, at_once: int = 1) -> Iterator[Indices]:
        """The rows of each of these groups. About so many are listed `at_once`."""

    def by_place(self, of_size: Mapping[int, Array]) -> Source:
        """A byte for each row: the one at its place in its group, of those for a group's size.

        Where that size has none, it may be any of the others.
        """

    def row_name(self, row: int) -> str: ...


def split_off(X: Input, by: Sequence[str]) -> tuple[Input, list[Input]]:
    """X without the columns or blocks that are named, and each of those."""
    X = as_table(X)
    if isinstance(X, PendingSelection) and X.columns is None:
        rest, keys = split_off(X.data, by)
        return X.of(rest), list(map(X.of, keys))
    known = list(X) if is_blocks(X) else column_names(X)
    absent = [name for name in by if name not in known]
    if absent and known:
        raise ValueError(
            f"by names {quoted(absent)}, which is no column or block of X. X has {quoted(known)}."
        )
    if absent:
        raise ValueError(
            "by needs an X that is a table, a dict or a DataArray, and this is of type "
            f'{type_name(X)}. Put the labels beside it, as in {{"{printable(absent[0])}": labels, '
            '"X": X}. Of a DataArray, take parts with isel and lags with shift.'
        )
    keys = [X[name] for name in by]
    if is_blocks(X):
        return {name: block for name, block in X.items() if name not in by}, keys
    return X.drop(by) if isinstance(X, Table) else X.drop(columns=list(by)), keys


#: Of one tile: its distinct keys, a column for each name, and each row's place among them or −1.
_TileKeys = tuple[tuple[Levels, ...], Indices]


class _FindKeys(Pass[tuple[_TileKeys, ...], None]):
    name = "find groups"
    total: tuple[_TileKeys, ...] = ()

    def cost(self, backend: Backend) -> Cost:
        line = LABEL_BYTES * len(self.sources)
        return Cost(line, _ROWS, output=array_bytes(np.int32, code=1), streamed=True)

    def add(self, tile: tuple[int, dict[str, Array]]) -> None:
        columns = (factorize(to_host(block)[:, 0]) for block in tile[1].values())
        distinct, codes = next(columns)
        keys = [distinct]
        for distinct, own in columns:
            pairs, codes = factorize_pairs(codes, own, len(distinct))
            of_earlier, of_own = np.divmod(pairs.astype(np.intp), len(distinct))
            keys = [*(column[of_earlier] for column in keys), distinct[of_own]]
        self.total += ((tuple(map(as_levels, keys)), _narrow(codes)),)


def _narrow(codes: Indices) -> Indices:
    return codes.astype(np.min_scalar_type(-1 - int(codes.max(initial=0))))


class LabelledGroups:
    """The `Groups` of columns of labels. A row that lacks a label is refused, or is in none."""

    sample_dim: str | None = None

    def __init__(self, names: Sequence[str], labels: list[Source], *, drop_missing: bool) -> None:
        for source in labels:
            if source.shape[1] != 1:
                raise ValueError(
                    f"{source.name} has shape {source.shape}. It needs one label for each row of X."
                )
        columns, tiles, self.passes = _numbered(labels)
        self.keys, group_of_number = Keys.of(names, columns)
        group_of_number = _narrow(np.append(group_of_number, -1))
        self.row_codes = np.concatenate([group_of_number[tile] for tile in tiles])
        self.codes = open_source(self.row_codes, "by", numeric=False)
        self.nbytes = self.row_codes.nbytes + _KEY_BYTES * len(self.keys)

        # The last of each is for the rows that have no group.
        sizes = np.zeros(len(self.keys) + 1, np.intp)
        first = np.full_like(sizes, len(self.row_codes))
        last = np.zeros_like(sizes)
        for some in spans(len(self.row_codes), _ROWS):
            codes = self.row_codes[some].astype(np.intp)
            rows = np.arange(some.start, some.stop)
            np.add.at(sizes, codes, 1)
            np.minimum.at(first, codes, rows)
            np.maximum.at(last, codes, rows)
        if sizes[-1] and not drop_missing:
            raise ValueError(
                f"X has no value for {quoted(names)} at row {first[-1]:,}, so that row is in no "
                + advice("group. Give it one, or pass {missing}.", missing="drop")
            )
        self.sizes = sizes[:-1]
        self.first = first[:-1]
        self.last = last[:-1]

    def positions(self, groups: Indices, at_once: int = 1) -> Iterator[Indices]:
        batch_of = np.cumsum(self.sizes[groups]) // at_once
        for batch in np.split(groups, np.unique(batch_of, return_index=True)[1])[1:]:
            place = np.full(len(self.keys) + 1, -1, np.int32)
            place[batch] = np.arange(len(batch))
            starts = range(self.first[batch].min(), self.last[batch].max() + 1, _ROWS)
            rows = np.concatenate(
                [at + np.flatnonzero(place[self.row_codes[at : at + _ROWS]] >= 0) for at in starts]
            )
            rows = rows[np.argsort(place[self.row_codes[rows]], kind="stable")]
            yield from np.split(rows, np.cumsum(self.sizes[batch])[:-1])

    def by_place(self, of_size: Mapping[int, Array]) -> Source:
        table = np.concatenate(list(of_size.values())).astype(np.uint8)
        start_of = dict(zip(of_size, accumulate(of_size, initial=0), strict=False))
        next_in_table = np.array([start_of.get(size, 0) for size in (*self.sizes.tolist(), 0)])
        values = np.empty(len(self.row_codes), np.uint8)
        for some in spans(len(values), _ROWS):
            order = np.argsort(self.row_codes[some], kind="stable")
            codes = self.row_codes[some][order]
            earlier = np.arange(len(codes)) - np.searchsorted(codes, codes)
            values[some][order] = table.take(next_in_table[codes] + earlier, mode="clip")
            np.add.at(next_in_table, codes, 1)
        return open_source(values, "folds")

    def row_name(self, row: int) -> str:
        return f"row {row:,}"


class _KeyNumbers:
    """Gives each new key the next number."""

    def __init__(self) -> None:
        self._numbers: dict[object, int] = defaultdict(count().__next__)

    def __len__(self) -> int:
        return len(self._numbers)

    def of(self, keys: tuple[Levels, ...]) -> Indices:
        listed = [column.tolist() for column in keys]
        each_key = listed[0] if len(keys) == 1 else zip(*listed, strict=True)
        return np.fromiter(map(self._numbers.__getitem__, each_key), np.intp)


class _IntegerNumbers:
    """The same for one column of integers, which are found faster by bisection than as objects."""

    def __init__(self) -> None:
        self._sorted = np.zeros(0, np.int64)
        self._numbers = np.zeros(0, np.intp)

    def __len__(self) -> int:
        return len(self._sorted)

    def of(self, keys: tuple[Levels, ...]) -> Indices:
        """The keys rise, as `factorize` gives integers."""
        (values,) = keys
        at = np.searchsorted(self._sorted, values)
        new = np.arange(len(values))
        if len(self):
            new = np.flatnonzero(self._sorted.take(at, mode="clip") != values)
        self._numbers = np.insert(self._numbers, at[new], len(self) + np.arange(len(new)))
        self._sorted = np.insert(self._sorted, at[new], values[new])
        # Each has moved up by the new keys before it.
        return self._numbers[at + np.searchsorted(values[new], values)]


def _numbered(labels: list[Source]) -> tuple[list[Levels], list[Indices], tuple[PassPlan, ...]]:
    """The distinct keys in the order that they come in, and the rows' numbers among them."""
    are_integers = len(labels) == 1 and labels[0].dtype.kind == "i" and not labels[0].may_hold_nan
    numbers = _IntegerNumbers() if are_integers else _KeyNumbers()
    new_keys: list[list[Levels]] = []
    tiles: list[Indices] = []
    executor = executor_before_planning(max(labels, key=lambda source: source.lazy))
    n_rows = labels[0].shape[0]

    def take(found: _TileKeys) -> None:
        keys, codes = found
        n_known = len(numbers)
        own = numbers.of(keys)
        new_keys.append([column[own >= n_known] for column in keys])
        tiles.append(_narrow(np.append(own, -1))[codes])
        n_bytes = 2 * tiles[-1].itemsize * n_rows + _KEY_BYTES * len(numbers)
        executor.estimate(f"Numbering the groups of {n_rows:,} rows", n_bytes).require()

    with executor:
        executor.plan(_FindKeys({source.name: source for source in labels})).stream(take)
    runs = [keys for keys in new_keys if len(keys[0])] or new_keys
    columns = [as_levels(np.concatenate(column)) for column in zip(*runs, strict=True)]
    return columns, tiles, tuple(executor.run_log.passes)
