"""The rows that count, as the pass that finds levels sees them for a formula.

To that pass the cells of crossed factors are the levels of one more column. It also adds up a
histogram of each variable that is to be measured.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from urllib.parse import unquote

import numpy as np

from dridge.backends import Workspace
from dridge.columns.fields import NO_LEVELS, Field, LevelIndex, Levels, sorted_distinct, spelled
from dridge.columns.schema import Schema
from dridge.columns.spelling import standard
from dridge.core.arrays import Array, Mask, dense
from dridge.core.memory import array_bytes
from dridge.design.labels import is_absent
from dridge.design.rows import has_missing
from dridge.design.transformed import Transform, Transformed
from dridge.formulas.bases import N_BINS, Histogram
from dridge.formulas.terms import Expression, Formula, evaluate
from dridge.formulas.view import grid_positions, number_columns
from dridge.sources import Source
from dridge.sources.common.tabular import Factorized, Tabular

#: Of one tile: the levels or cells of each crossing, and the histograms.
_TileLevels = tuple[list[Levels], tuple[Histogram, ...]]


class CountedRows(Transformed, Tabular):
    def __init__(
        self,
        formula: Formula,
        inputs: Mapping[str, Source | None],
        missing: str,
        measured: Sequence[Expression] = (),
    ) -> None:
        """The `inputs` are "levels", "numbers" and the other roles. Any of them may be None."""
        wanted = {"levels", "sample_weight"} if missing == "raise" else set(inputs)
        if measured:
            wanted.add("numbers")
        sources = {role: each for role, each in inputs.items() if each and role in wanted}
        learning = _Learning(formula, list(sources), measured, missing)
        table = inputs["levels"]
        if isinstance(table, Tabular):
            sources["levels"] = table.categories()
            learning.factorized = table.factorized
        super().__init__("X", list(sources.values()), learning)
        self.measure_bytes = array_bytes(bins=(4, N_BINS, len(measured)))

    def categories(self) -> Source:
        return self

    @staticmethod
    def distinct(block: _TileLevels) -> list[Levels]:
        return block[0]

    @staticmethod
    def measure(block: _TileLevels) -> tuple[Histogram, ...]:
        return block[1]


class _Learning(Transform):
    keeps_sparse = True  # since a block of categories is no matrix
    factorized: Callable[[Array], list[Factorized]]  #: that of the table of levels, if there is one

    def __init__(
        self, formula: Formula, roles: list[str], measured: Sequence[Expression], missing: str
    ) -> None:
        self.crossings = formula.crossings
        self.names = formula.factor_columns
        self.numbers = formula.numbers
        crossed = {name for crossing in self.crossings if len(crossing) > 1 for name in crossing}
        self.fitted = {
            field.name: LevelIndex(field.levels)
            for field in formula.levels
            if field.name in crossed and field.levels is not None
        }
        self.roles = roles
        self.measured = measured
        self.missing = missing
        fields = tuple(Field(":".join(each), levels=NO_LEVELS) for each in self.crossings)
        self.schema = Schema(max(len(fields), 1), fields=fields, formula=Formula(()))
        self.line_bytes = array_bytes(codes=(4, len(fields)), vectors=8)

    def apply(self, blocks: list[Array], columns: slice, workspace: Workspace) -> _TileLevels:
        by_role = dict(zip(self.roles, blocks, strict=True))
        factors = self.factorized(by_role.pop("levels")) if self.names else []
        n_rows = len(factors[0][0]) if factors else blocks[0].shape[0]
        weights = np.broadcast_to(1.0, n_rows)
        counts = np.ones(n_rows, bool)
        if "sample_weight" in by_role:
            weights = dense(by_role["sample_weight"])[:, 0].astype(np.float64)
            counts = np.isfinite(weights) & (weights > 0)
        if self.missing != "raise":
            for is_dropped in self._dropped(by_role, factors):
                counts &= ~is_dropped
        by_name = dict(zip(self.names, factors, strict=True))
        levels = [self._cells(each, by_name, counts) for each in self.crossings]

        histograms = []
        for expression in self.measured:
            with np.errstate(all="ignore"):
                x = evaluate(expression, number_columns(self.numbers, by_role["numbers"]))[:, 0]
            is_used = counts & np.isfinite(x)  # the fit itself names a bad value
            histograms.append(Histogram.of(x[is_used], weights[is_used]))
        return levels, tuple(histograms)

    def _dropped(self, blocks: dict[str, Array], factors: list[Factorized]) -> Iterator[Mask]:
        if self.missing != "mean":
            yield from (codes < 0 for codes, _ in factors)
        for role, block in blocks.items():
            if role == "y" and self.missing != "drop":
                yield np.all(is_absent(dense(block)), axis=1)
            elif role != "numbers" or self.missing != "mean":
                yield has_missing(block)

    def _cells(
        self, crossing: tuple[str, ...], by_name: dict[str, Factorized], counts: Mask
    ) -> Levels:
        """The levels of one factor in the rows that count, or the cells of several as text."""
        codes, levels = zip(*(by_name[name] for name in crossing), strict=True)
        if len(crossing) == 1 and counts.all():
            return levels[0]
        for own in codes:
            counts = counts & (own >= 0)
        if not counts.any():
            return NO_LEVELS
        shape = list(map(len, levels))
        occurring = sorted_distinct(grid_positions(codes, shape)[counts])
        if len(crossing) == 1:
            return levels[0][occurring]
        texts = map(self._texts, crossing, levels)
        parts = map(np.take, texts, np.unravel_index(occurring, shape))
        return np.array([f"({', '.join(cell)})" for cell in zip(*parts, strict=True)], object)

    def _texts(self, name: str, levels: Levels) -> Levels:
        """As a cell holds them. A fitted level keeps its spelling, so that 7 may be 007."""
        texts = np.array(spelled(levels), object)
        if name in self.fitted:
            index = self.fitted[name]
            places = index.places(levels)
            texts[places >= 0] = spelled(index.levels[places[places >= 0]])
        escaped = (standard(text).replace("%", "%25").replace(",", "%2C") for text in texts)
        return np.fromiter(escaped, object)


def levels_in(cells: Levels) -> list[Levels]:
    """For each factor, its level in each of these cells, as text."""
    parts = zip(*(cell[1:-1].split(", ") for cell in cells), strict=True)
    return [np.array(list(map(unquote, texts)), object) for texts in parts]
