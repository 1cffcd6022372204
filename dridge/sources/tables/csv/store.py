"""The columns of CSV files in the forms that are asked for."""

from collections.abc import Container, Iterator, Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from dridge.backends import Workspace
from dridge.core.arrays import spans
from dridge.core.edges import overlaps
from dridge.core.errors import advice, quoted
from dridge.core.memory import array_bytes
from dridge.sources.tables.csv import spellings
from dridge.sources.tables.csv.reading import FileBatches, FileRead
from dridge.sources.tables.csv.traits import Findings, Trait, among
from dridge.sources.tables.origin import Form
from dridge.sources.tables.partitions import Keys
from dridge.sources.tables.store import Store, lacks_column

NUMBERS = {pa.int64(), pa.float64()}
_BATCH_BYTES = 2**23


def type_in(rows: FileBatches, name: str, form: Form) -> pa.DataType:
    """The type of a column over all of the files."""
    findings = rows.findings.values()
    has_codes = any(Trait.CODE in each.of(name) for each in findings)
    if form in ("levels", "typed") or (form == "values" and has_codes):
        return pa.string()
    kinds = {each.type_of(name) for each in findings} - {pa.null()}
    if len(kinds) == 1:
        return kinds.pop()
    return pa.float64() if kinds <= NUMBERS else pa.string()


def checked_type(rows: FileBatches, name: str, form: Form, keys: Keys) -> pa.DataType:
    """A column's type. It is refused if some file lacks it, or it can be read in two ways."""
    own_keys = keys.get(name, {})
    for part in rows.parts:
        if name in part.repeated:
            raise ValueError(
                f'Several columns of "{part.name}" are called {quoted([name])}. Rename them '
                + advice("there, or name every column, as in {names}", names=["a", "b"])
            )
        if name not in part.names and part.path not in own_keys:
            raise lacks_column(part.name, name)
    if own_keys and not any(name in part.names for part in rows.parts):
        return next(iter(own_keys.values())).type
    kind = type_in(rows, name, form)
    for findings in rows.findings.values():
        if kind == pa.float64():
            findings.decimal_of(name)
        elif kind == pa.string() and form in ("levels", "values") and not findings.marks(name):
            findings.refuse_missing_or_text(name)
    return kind


class CsvStore(Store):
    def __init__(self, rows: FileBatches, forms: Mapping[str, Form], keys: Keys) -> None:
        self.rows = rows
        self.forms = forms
        self.keys = keys
        self.names = tuple(forms)
        self.edges = rows.edges
        self._types = {name: checked_type(rows, name, form, keys) for name, form in forms.items()}
        self._part_of_batch = [part for part in rows.parts for _ in part.batches]
        self._codes = rows.options.missing_codes

    def type_of(self, name: str) -> pa.DataType:
        return self._types[name]

    def first_word(self, name: str) -> tuple[str, str]:
        cells = [f.first_word(name) for f in self.rows.findings.values() if not f.marks(name)]
        if not cells:
            return super().first_word(name)
        cell = min(cells)
        remedy = advice(
            "If it is of numbers, mend that cell, or pass {na_values} if it is a missing one.",
            na_values=self.rows.options.na_values_with(cell.text),
        )
        if cell.row == 0 and cell.line > 1:
            remedy += advice(
                " If that line is the header, pass {skiprows}.", skiprows=int(cell.line) - 1
            )
        return str(cell), remedy

    def buffer_bytes(self, names: Sequence[str]) -> int:
        """A batch. Its true size follows the budget, so a refusal's advice cannot go by that."""
        return min(array_bytes(stored_and_converted=(2, self.edges[-1], len(names))), _BATCH_BYTES)

    def batches(
        self,
        names: Sequence[str],
        rows: slice,
        height: int,
        workspace: Workspace,
        repetitive: Container[str] = (),
    ) -> Iterator[pa.RecordBatch]:
        schema = pa.schema((name, self._types[name]) for name in names)
        for index, own, _ in overlaps(self.edges, rows):
            part = self._part_of_batch[index]
            batch = self.rows.read(index).select([n for n in names if n in part.names])[own]
            if self._codes or batch.schema != schema:
                columns = [self._column(batch, part, name, name in repetitive) for name in names]
                batch = pa.record_batch(columns, names)
            yield from (batch[span] for span in spans(len(batch), height))

    def _column(
        self, batch: pa.RecordBatch, part: FileRead, name: str, is_repetitive: bool
    ) -> pa.Array:
        kind = self._types[name]
        if name not in part.names:
            return pa.repeat(self.keys[name][part.path].cast(kind), len(batch))
        cells = batch[name]
        if not pa.types.is_dictionary(cells.type):
            return self._without_codes(cells.cast(kind, safe=False))
        values = cells.dictionary
        if self.forms[name] != "typed":
            values = _from_text(values, kind, self.rows.findings[part.sep], name)
        if is_repetitive and kind == pa.string():
            return pa.DictionaryArray.from_arrays(cells.indices, values, safe=False)
        return self._without_codes(values).take(cells.indices)

    def _without_codes(self, cells: pa.Array) -> pa.Array:
        """A number among the `na_values` is missing however it is spelled."""
        if self._codes and cells.type in NUMBERS:
            is_code = pc.is_in(cells.cast(pa.float64(), safe=False), pa.array(self._codes))
            return pc.if_else(is_code, None, cells)
        return cells


def _from_text(cells: pa.Array, kind: pa.DataType, findings: Findings, name: str) -> pa.Array:
    options = findings.options
    cells = pc.utf8_trim_whitespace(cells)
    missing = options.missing_texts
    if kind != pa.string() or findings.type_of(name) in NUMBERS:
        missing += options.missing_numbers
    cells = pc.if_else(among(cells, missing), None, cells)
    if kind == pa.bool_():
        return pc.match_substring_regex(cells, f"^{spellings.TRUE}$")
    # As text, the level 2,5 is the level 2.5.
    if kind in NUMBERS or len(findings.marks(name)) == 1:
        decimal = findings.decimal_of(name)
        thousands = spellings.thousands_marks(decimal, options.thousands)
        digits = pc.replace_substring_regex(cells, thousands, "")
        cells = pc.replace_substring(pc.replace_substring(digits, "−", "-"), decimal, ".")
    return pc.utf8_ltrim(cells, "+").cast(kind) if kind in NUMBERS else cells
