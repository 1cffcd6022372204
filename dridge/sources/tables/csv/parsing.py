"""The cells of a block, as Arrow's reader gives them.

Arrow converts the columns that are known to be plain numbers. The others stay text, and their
traits are noted, since only the whole column can tell how they are to be read.
"""

from collections.abc import Container, Hashable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from dridge.core.arrays import Indices, Mask
from dridge.core.errors import Message, advice, counted, printable, quoted, size
from dridge.sources.tables.csv.dialect import NO_QUOTES, LineError
from dridge.sources.tables.csv.layout import LONGEST_ROW, FileLayout
from dridge.sources.tables.csv.quotes import refuse_backslashes, refuse_swallowed_rows
from dridge.sources.tables.csv.spellings import CODE, MISSING_OR_TEXT
from dridge.sources.tables.csv.traits import Findings, Trait, among, first_rows


class Parsed(NamedTuple):
    rows: pa.RecordBatch
    lines: Indices  #: that of each row, counted from 0 in the block
    n_lines: int
    converted: set[str]  #: the columns that are no longer text
    traits: list[tuple[str, Trait, int]]  #: a column, a new trait of it, and its first such row


def parse(text: bytes, layout: FileLayout, known: Findings, as_text: Container[Hashable]) -> Parsed:
    if not text.endswith((b"\n", b"\r")):
        cause = f"has a quote that is not closed, or a row of over {size(LONGEST_ROW)}. "
        raise LineError(0, cause + NO_QUOTES)
    options = known.options
    block = _TextBlock(text, layout, known)
    if block.has_quotes and options.escapechar is None:
        refuse_backslashes(text, layout.dialect)
    table = block.read_typed(as_text)
    n_lines = len(table) + len(block.skipped)
    lines = np.delete(np.arange(n_lines), block.skipped)
    if len(layout.names) > 1 and _is_blank(table).any():
        block.filled = ~_is_blank(block.read(layout.names, ()))  # in which NA is no blank
        table = table.filter(block.filled)
        lines = lines[block.filled]

    columns = dict(zip(layout.names, map(_in_one_piece, table.columns), strict=True))
    # As dictionaries, each distinct text is looked at and converted once.
    texts = {name: columns[name].dictionary_encode() for name in block.texts}
    if block.has_quotes and options.quotechar is None:
        for cells in texts.values():
            refuse_swallowed_rows(cells, lines, layout)
    traits = list(first_rows(texts, known))
    is_like_r = layout.quoting == "text" and options.keep_default_na
    for name, cells in texts.items():
        is_bare = _has_word(cells, MISSING_OR_TEXT)
        if not is_bare.any():
            continue
        if block.has_quotes and layout.quoting != "all":
            is_bare &= ~among(block.without_bare_words[name], MISSING_OR_TEXT)[block.filled]
        is_missing = is_bare if is_like_r else is_bare & _has_word(cells, options.na_values)
        is_open = is_bare & ~is_missing
        if options.keep_default_na and is_open.any():
            traits.append((name, Trait.MISSING_OR_TEXT, int(is_open.argmax())))
        texts[name] = cells.take(pa.array(np.arange(len(cells)), mask=is_missing))
    return Parsed(pa.record_batch(columns | texts), lines, n_lines, columns.keys() - texts, traits)


class _TextBlock:
    """Text that Arrow may have to read in more than one way."""

    texts: list[str]  #: the columns that `read_typed` has left as text
    filled: Mask | slice = slice(None)  #: which of the rows that Arrow gives have a value
    _uneven: pa.csv.InvalidRow | None = None

    def __init__(self, text: bytes, layout: FileLayout, known: Findings) -> None:
        self.dialect = layout.dialect
        self.names = layout.names
        self.known = known
        self.text = self.dialect.plain(text)
        self.has_quotes = self.dialect.has_quotes(text)

    def read_typed(self, as_text: Container[Hashable]) -> pa.Table:
        """With numbers in the columns where Arrow cannot be wrong about them."""
        nulls = self.known.options.missing_numbers
        settled = {name: kinds for name, kinds in self.known.settled.items() if name not in as_text}
        fractions = {name: kinds for name, kinds in settled.items() if pa.float64() in kinds}
        if len(fractions) < len(settled) and self._may_have_codes():  # Arrow would give 1 for 01
            settled = fractions
        table = self.read([name for name in self.names if name not in settled], nulls)
        others = [field for field in table.schema if field.type not in settled.get(field.name, ())]
        self.texts = [field.name for field in others]
        if any(field.type != pa.string() for field in others):
            # A fraction among integers may have been 1.200, which only its text can tell.
            return self.read(self.texts, nulls)
        return table

    def _may_have_codes(self) -> bool:
        """Whether any cell may be a code such as 007."""
        marks = f"{self.dialect.delimiter}{self.dialect.quote} \t\r\n"
        edge = "[" + "".join(f"\\x{ord(mark):02x}" for mark in marks) + "]"
        return pc.match_substring_regex(bytes(self.text), f"(^|{edge})({CODE}){edge}").as_py()

    @cached_property
    def without_bare_words(self) -> pa.Table:
        """The columns of text, with a null for each word such as NA that is not in quotes."""
        return self.read(self.texts, MISSING_OR_TEXT, only_bare_text=True)

    def read(
        self, as_text: Sequence[str], nulls: Sequence[str], only_bare_text: bool = False
    ) -> pa.Table:
        """The `nulls` are those of the numbers, or else those of the text that has no quotes."""
        self.skipped: list[int] = []  #: lines of spaces, or of too few or too many separators
        read = pa.csv.ReadOptions(
            use_threads=False, block_size=len(self.text) + 1, column_names=self.names
        )
        parse = pa.csv.ParseOptions(
            delimiter=self.dialect.delimiter,
            quote_char=self.dialect.quote or False,
            escape_char=self.dialect.escape or False,
            ignore_empty_lines=False,
            invalid_row_handler=self._on_uneven_row,
        )
        convert = pa.csv.ConvertOptions(
            check_utf8=False,
            column_types=dict.fromkeys(as_text, pa.string()),
            decimal_point=self.known.decimal or ".",
            null_values=nulls,
            include_columns=as_text if only_bare_text else [],
            strings_can_be_null=only_bare_text,
            quoted_strings_can_be_null=not only_bare_text,
        )
        # Arrow's own allocator holds on to several times the memory that is in use.
        pool = pa.system_memory_pool()
        try:
            return pa.csv.read_csv(pa.py_buffer(self.text), read, parse, convert, pool)
        except pa.ArrowInvalid as error:
            if self._uneven is None:
                raise LineError(0, f"or a later one is faulty: {printable(error)}") from None
            raise LineError(self._uneven.number - 1, _uneven(self._uneven)) from None

    def _on_uneven_row(self, row: pa.csv.InvalidRow) -> str:
        if row.text.replace(self.dialect.delimiter, "").strip():
            self._uneven = row
            return "error"
        self.skipped.append(row.number - 1)
        return "skip"


def _uneven(row: pa.csv.InvalidRow) -> Message:
    remedy = advice("pass {skipfooter} if each file ends in such a line.", skipfooter=1)
    if row.actual_columns > row.expected_columns:
        if '\\"' in row.text:
            remedy = advice("pass {escapechar} if that makes a quote text.", escapechar="\\")
        elif row.text.count("'") > 1:
            remedy = advice("pass {quotechar} if apostrophes quote its cells.", quotechar="'")
    return (
        f"has {counted(row.actual_columns, 'cell')}, not {row.expected_columns:,}: "
        f"{quoted([row.text[:60]])}. Mend it, or " + remedy
    )


def _in_one_piece(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _has_word(cells: pa.DictionaryArray, words: Sequence[str]) -> Mask:
    return among(pc.utf8_trim_whitespace(cells.dictionary), words)[cells.indices.to_numpy()]


def _is_blank(table: pa.Table) -> Mask:
    is_blank = np.ones(len(table), bool)
    for column in table.itercolumns():
        if column.type == pa.string():
            is_blank &= among(pc.utf8_trim_whitespace(column), [""])
        else:
            is_blank &= column.is_null().to_numpy()
        if not is_blank.any():
            break
    return is_blank
