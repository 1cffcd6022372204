"""Parameters that carry labels. They are taken by position, so another order is refused."""

from collections import defaultdict
from collections.abc import Hashable
from itertools import pairwise
from typing import Any

import numpy as np

from dridge.columns.schema import Schema, first_difference
from dridge.core.arrays import Labels
from dridge.core.errors import printable

_LabelSets = dict[str, Labels]  #: a label for each column, by the name of what they are


def check_label_order(name: str, values: Any, columns: Schema) -> None:
    """Refuse a Series or a DataArray that has the labels of the `columns` in another order."""
    given = _labels_of(values) if np.ndim(values) == 1 and len(values) == columns.width else {}
    known = _labels_in(columns) if given else {}
    pairs = [(key, key) for key in given if key and key in known]
    for ours, theirs in pairs or [(ours, theirs) for ours in known for theirs in given]:
        a = known[ours]
        b = given[theirs]
        at = first_difference(a, b)
        if at is not None and _are_same_labels(a, b):
            what = f'"{printable(ours)}"' if ours else "its label"
            raise ValueError(
                f"{name} names the columns in another order than the data has them: at position "
                f"{at:,} {what} is {printable(b[at])}, where the data has {printable(a[at])}. "
                f"Reorder it, as in {name}[frame.columns] or {name}.reindex_like(array)."
            )


def input_columns(columns: Schema) -> dict[Hashable, list[slice]]:
    """By the name of each of the user's columns, where in the matrix those of that name lie."""
    found: dict[Hashable, list[slice]] = defaultdict(list)
    spans = columns.block_columns or {"": slice(0, columns.width)}
    for span, own in zip(spans.values(), columns.by_block.values() or [columns], strict=True):
        names = own.input_names or _labels_in(own).get("columns", np.zeros(0)).tolist()
        edges = pairwise([span.start, *(span.start + np.cumsum(own.input_widths)).tolist()])
        for name, ends in zip(names, edges, strict=False):
            found[name].append(slice(*ends))
    return dict(found)


def _are_same_labels(a: Labels, b: Labels) -> bool:
    """Whatever their order. Labels of different kinds are compared as text."""
    kinds = {a.dtype.kind, b.dtype.kind}
    if len(kinds) > 1 and not kinds <= set("biuf"):
        return sorted(a.astype(str)) == sorted(b.astype(str))
    return first_difference(np.sort(a), np.sort(b)) is None


def _labels_of(values: Any) -> _LabelSets:
    if hasattr(values, "coords"):
        found = {key: each.values for key, each in values.coords.items() if each.ndim == 1}
    elif hasattr(values, "iloc"):
        index = values.index
        if type(index).__name__ == "RangeIndex" and index.step == 1 and index.name is None:
            return {}  # pandas numbers what has no labels
        levels = {name or "": index.get_level_values(i) for i, name in enumerate(index.names)}
        found = {key: each.to_numpy() for key, each in {**levels, "": index}.items()}
    else:
        return {}
    return {
        str(key): np.array(list(map(str, each))) if each.dtype.kind in "OT" else each
        for key, each in found.items()
    }


def _labels_in(columns: Schema) -> _LabelSets:
    found = {} if columns.names is None else {"": np.array(columns.names)}
    return {**found, **columns.flat_coordinates()}
