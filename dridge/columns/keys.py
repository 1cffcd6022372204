"""The keys of groups: for each, a level of each of the columns or dimensions that make them."""

from collections.abc import Sequence
from functools import cached_property
from itertools import repeat

import numpy as np

from dridge.columns.fields import NO_LEVELS, LevelIndex, Levels, as_levels, places, spelled, union
from dridge.columns.schema import Schema
from dridge.core.arrays import Indices, Labels
from dridge.core.errors import printable
from dridge.core.records import record


@record
class Keys:
    """The key of each group. Keys are distinct, and sorted."""

    names: tuple[str, ...]
    levels: tuple[Levels, ...]
    places: Indices  #: of each key's levels among those, shape (groups, names)
    #: Where the groups are the cells of a grid: its dimensions, and the group of each cell.
    cells: Schema | None = None
    group_of_cell: Indices | None = None

    @classmethod
    def of(cls, names: Sequence[str], columns: Sequence[Levels]) -> tuple["Keys", Indices]:
        """From keys in any order, a column for each name. Also gives the group of each."""
        levels = tuple(map(union, names, repeat(NO_LEVELS), columns))
        codes = np.column_stack(list(map(places, levels, columns)))
        distinct, groups = np.unique(codes, axis=0, return_inverse=True)
        return cls(tuple(names), levels, distinct), groups.ravel()

    def __len__(self) -> int:
        return len(self.places)

    @property
    def columns(self) -> list[Levels]:
        return [levels[own] for levels, own in zip(self.levels, self.places.T, strict=True)]

    @property
    def values(self) -> Labels:
        """A vector, with a field for each name if there are several."""
        if len(self.names) == 1:
            return self.columns[0]
        fields = [(name, own.dtype) for name, own in zip(self.names, self.levels, strict=True)]
        return np.asarray(np.rec.fromarrays(self.columns, fields))

    @cached_property
    def _indexes(self) -> tuple[list[LevelIndex], dict[tuple[int, ...], int]]:
        groups = {tuple(own): group for group, own in enumerate(self.places.tolist())}
        return list(map(LevelIndex, self.levels)), groups

    def find(self, columns: Sequence[Labels]) -> Indices:
        """The group of each of some keys, or −1."""
        indexes, groups = self._indexes
        codes = [index.places(as_levels(own)) for index, own in zip(indexes, columns, strict=True)]
        return np.array([groups.get(key, -1) for key in zip(*codes, strict=True)], np.intp)

    def check_cells(self, new: "Keys") -> None:
        """Refuse a grid whose cells can be told only by position, and which has other sizes."""
        if self.cells is None or new.cells is None:
            return
        labelled = [{c.name for c in each.coordinates} for each in (self.cells, new.cells)]
        for name, ours, theirs in zip(self.names, self.cells.sizes, new.cells.sizes, strict=True):
            has_labels = [name in each for each in labelled]
            if not all(has_labels) and (ours != theirs or any(has_labels)):
                raise ValueError(
                    f'The cells of X along "{printable(name)}" cannot be matched with the fitted '
                    "ones. Give that dimension a coordinate both in the fit and here."
                )

    def named(self, group: int) -> str:
        """A group as messages name it."""
        own = zip(self.names, self.levels, self.places[group], strict=True)
        return printable(
            ", ".join(f"{name}={spelled(levels[[at]])[0]}" for name, levels, at in own)
        )
