"""The views that turn class labels into targets and weights."""

import dataclasses

import numpy as np

from dridge.backends import Workspace
from dridge.columns.schema import Schema
from dridge.core.arrays import Array, Indices, Labels, Vector, to_host
from dridge.core.memory import array_bytes
from dridge.design.columns import ColumnRange
from dridge.design.data import Data
from dridge.design.labels import ABSENT, LABEL_BYTES, positions
from dridge.design.transformed import Transform, Transformed
from dridge.sources import Source


def _lookup_bytes(classes: Labels) -> int:
    """The memory for finding one label among the `classes`."""
    return LABEL_BYTES + array_bytes(classes.dtype, copies_of_label=3)


@dataclasses.dataclass
class ClassTargets(Transform):
    """A target for each class, +1 for its rows and −1 for the others. Two classes need only one."""

    classes: Labels  #: sorted
    multilabel: bool  #: whether y has a column of 0 and 1 for each class already
    weights: Vector | None = None  #: of each class, which multiplies those of its rows

    def __post_init__(self) -> None:
        count = len(self.classes)
        self.schema = Schema(count if count > 2 or self.multilabel else 1)
        self.line_bytes = _lookup_bytes(self.classes) + array_bytes(targets=(2, self.schema.width))

    def apply(self, blocks: list[Array], columns: slice, workspace: Workspace) -> Array:
        labels = to_host(blocks[0])
        if self.multilabel:
            given = labels[:, columns].astype(np.float64)
            return np.where(given == -1, given, 2 * given - 1)
        at = positions(self.classes, labels[:, 0])
        if len(self.classes) == 2:
            # ABSENT and UNKNOWN are negative, and so take the last two.
            return np.array([-1.0, 1.0, np.nan, 0.0])[at, None]
        targets = np.where(at[:, None] == np.arange(columns.start, columns.stop), 1.0, -1.0)
        targets[at == ABSENT] = np.nan
        return targets

    def in_terms_of(self, fewer: "ClassTargets") -> tuple[Indices, Vector]:
        """Each target as one of `fewer`'s, times a sign that is 0 for a class which that lacks."""
        at = positions(fewer.classes, self.classes[-self.schema.width :])
        if len(fewer.classes) == 2:
            return np.zeros_like(at), np.array([-1.0, 1.0, 0.0])[at]
        return at.clip(0), np.where(at >= 0, 1.0, 0.0)


@dataclasses.dataclass
class _ByClass(Transform):
    """A value for each row's class, times the row's own if there is a second input."""

    classes: Labels
    values: Vector  #: for each class, and then for a missing label and for an unknown one
    schema = Schema(1, 1)

    def __post_init__(self) -> None:
        self.line_bytes = _lookup_bytes(self.classes)

    def apply(self, blocks: list[Array], columns: slice, workspace: Workspace) -> Array:
        labels, *given = map(to_host, blocks)
        values = self.values[positions(self.classes, labels[:, 0]), None]
        return values * given[0] if given else values


def numbered(labels: Source, classes: Labels) -> Source:
    """The place of each row's label among the `classes`, their number for another, NaN for none."""
    count = len(classes)
    return Transformed("y", [labels], _ByClass(classes, np.r_[:count, np.nan, count]))


def numbers_behind(y: Source) -> Source | None:
    """The rows' class numbers, if y is nothing but the targets of some of three classes or more."""
    columns = slice(None)
    if isinstance(y, Transformed) and isinstance(y.transform, ColumnRange):
        first = y.transform.first_column
        columns = slice(first, first + y.shape[1])
        y = y.inputs[0]
    coding = y.transform if isinstance(y, Transformed) else None
    if not isinstance(coding, ClassTargets) or coding.multilabel or len(coding.classes) < 3:
        return None
    return numbered(y.inputs[0], coding.classes[columns])


@dataclasses.dataclass
class _Shares(Transform):
    schema: Schema

    def apply(self, blocks: list[Array], columns: slice, workspace: Workspace) -> Array:
        return (blocks[0][:, columns] + 1) / 2


def as_shares(targets: Source) -> Source:
    """Targets of −1 and +1 as 0 and 1."""
    return Transformed("y", [targets], _Shares(targets.schema))


def coded(data: Data, targets: ClassTargets) -> Data:
    """`data` with its labels as targets, and its weights multiplied by those of the classes."""
    labels = data.sources["y"]
    data = data.with_sources(y=Transformed("y", [labels], targets))
    if targets.weights is None:
        return data
    inputs = [labels, *data.only("sample_weight").sources.values()]
    weigh = _ByClass(targets.classes, np.append(targets.weights, [1.0, 1.0]))
    return data.with_sources(sample_weight=Transformed("sample_weight", inputs, weigh))
