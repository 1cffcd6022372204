"""The inputs of one call, opened and aligned."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from dridge.columns.fields import LevelsMet
from dridge.columns.schema import Coordinate, Schema
from dridge.core.arrays import Vector
from dridge.design.columns import column_range
from dridge.design.matching import Match
from dridge.engine.plan import PassPlan, Plan
from dridge.sources import Source, aligned

if TYPE_CHECKING:
    from dridge.design.reading import Tile
    from dridge.engine import Task
    from dridge.summaries.counted import CodedColumns

NO_ROWS = "X has no rows. At least one is needed."


class Reweighting(ABC):
    """Gives each tile of rows other targets and weights, which may depend on its X.

    Views would do that too, but each would read X again.
    """

    line_bytes: int  #: its working memory for each row

    @abstractmethod
    def start(self, task: "Task", coded: "CodedColumns | None") -> Callable[["Tile"], "Tile"]:
        """For the tiles of one task, whose X may have `coded` columns. Rows may be left out."""


@dataclasses.dataclass(frozen=True)
class Data:
    #: By role: "X", then any of "y", "sample_weight", "groups" and "offset". A `reweighting`
    #: may have its predictions from X as "linear".
    sources: dict[str, Source]
    drop_missing: bool
    notes: tuple[str, ...] = ()  #: on what in the inputs may mislead
    #: By role, the labels of a frame's columns where they are numbers, which are no names.
    numbered: dict[str, Any] = dataclasses.field(default_factory=dict)
    passes: tuple[PassPlan, ...] = ()  #: those that found the levels of X
    #: Whether a NaN in y takes its row from that target alone. It implies `drop_missing`.
    per_target: bool = False
    same_gaps: bool = False  #: whether all targets are known to be missing in the same rows
    match: Match | None = None  #: if rows were moved or left out to match genotypes by id
    x_mean: Vector | None = None  #: of a model's training rows, which stands for unknown lags
    levels_met: tuple[LevelsMet, ...] = ()  #: of new rows, for each categorical column
    fills: bool = False  #: whether a NaN in X stands for its column's mean
    reweighting: Reweighting | None = None  #: which every pass over the rows applies

    @property
    def X(self) -> Source:
        return self.sources["X"]

    @property
    def features(self) -> Schema:
        return self.X.schema

    @property
    def targets(self) -> Schema:
        return self.sources["y"].schema if "y" in self.sources else Schema(0)

    @property
    def may_leave_out_rows(self) -> bool:
        return self.drop_missing or "sample_weight" in self.sources or self.reweighting is not None

    @property
    def keeps_gaps(self) -> bool:
        """Whether a row with a NaN may count all the same, for some targets or filled in."""
        return self.fills or (self.per_target and self.targets.width > 1)

    def labelled(self, role: str) -> Schema:
        """The columns of an input with all the labels that they have, to hold a parameter's to."""
        schema = self.sources[role].schema
        if role not in self.numbered:
            return schema
        labels = Coordinate("columns", ("columns",), np.asarray(self.numbered[role]))
        return dataclasses.replace(
            schema, dims=labels.dims, sizes=(schema.width,), coordinates=(labels,)
        )

    def wrap(self, result: Any, columns: Schema) -> Any:
        """`result`, which has these rows, with the rows and the form of the user's X."""
        if self.match is None or self.match.kept.all():
            return self.X.wrap(result, columns)
        return self.match.for_every_sample(result)

    def whole_plan(self, plan: Plan) -> Plan:
        """`plan` after the passes that opening the inputs took."""
        return dataclasses.replace(plan, passes=self.passes + plan.passes)

    def only(self, *roles: str) -> "Data":
        """A `reweighting` keeps what it needs beside X."""
        if self.reweighting is not None:
            roles += tuple(self.sources.keys() - {"X"})
        kept = {role: source for role, source in self.sources.items() if role in roles}
        return dataclasses.replace(self, sources=kept)

    def with_sources(self, **sources: Source) -> "Data":
        return dataclasses.replace(self, sources={**self.sources, **sources})

    def with_targets(self, columns: slice) -> "Data":
        """The same rows with only some columns of y."""
        y = column_range(
            self.sources["y"], columns, spread_nan=self.drop_missing and not self.same_gaps
        )
        return self.with_sources(y=y)

    def with_row_count(self) -> "Data":
        """The same inputs with known lengths, which may take a pass."""
        if self.X.counted:
            return self
        counted = {role: source.with_row_count() for role, source in self.sources.items()}
        if counted["X"].shape[0] == 0:
            raise ValueError(NO_ROWS)
        return dataclasses.replace(self, sources=aligned(counted))
