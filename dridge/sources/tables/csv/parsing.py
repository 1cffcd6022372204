"""The cells of a block, as Arrow's reader gives them.

Arrow converts the columns that are known to be plain numbers. The others stay text, and their
traits are noted, since only the whole column can tell how they are to be read.
"""

from collections.abc import Container, Hashable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from dridge.core.arrays import Indices, Mask
from dridge.core.errors import Message, advice, counted, printable, quoted, size
from dridge.sources.tables.csv.blocks import is_whole
from dridge.sources.tables.csv.dialect import NO_QUOTES, LineError
from dridge.sources.tables.csv.layout import LONGEST_ROW, FileLayout
from dridge.sources.tables.csv.missing import DOUBTFUL
from dridge.sources.tables.csv.quotes import refuse_backslashes, refuse_swallowed_rows
from dridge.sources.tables.csv.spellings import CODE
from dridge.sources.tables.csv.traits import Findings, Trait, among, first_rows


class Parsed(NamedTuple):
    rows: pa.RecordBatch | None  #: None if no line has a value
    lines: Indices  #: that of each row, counted from 0 in the block
    n_lines: int
    texts: list[str]  #: the columns that are still text
    traits: list[tuple[str, Trait, int]]  #: a column, a new trait of it, and its first such row


def parse(text: bytes, layout: FileLayout, known: Findings, as_text: Container[Hashable]) -> Parsed:
    if not is_whole(text):
        cause = f"has a quote that is not closed, or a row of over {size(LONGEST_ROW)}. "
        raise LineError(0, cause + NO_QUOTES)
    block = _BlockReader(text, layout, known)
    options = known.options
    if block.has_quotes and options.escapechar is None:
        refuse_backslashes(text, layout.dialect)
    columns, texts = block.columns(as_text)
    if not len(block.lines):
        return Parsed(None, block.lines, block.n_lines, [], [])
    # As dictionaries, each distinct text is looked at and converted once.
    encoded = {name: columns[name].dictionary_encode() for name in texts}
    if block.has_quotes and options.quotechar is None:
        refuse_swallowed_rows([*encoded.values()], block.lines, layout.dialect, len(columns))
    traits = list(first_rows(encoded, known))
    for name, is_bare in block.bare_words(encoded).items():
        words = options.missing.if_bare(layout.quoting == "text")
        is_missing = is_bare & _has_word(encoded[name], words)
        is_open = is_bare & ~is_missing
        if options.keep_default_na and is_open.any():
            traits.append((name, Trait.MISSING_OR_TEXT, int(np.argmax(is_open))))
        encoded[name] = encoded[name].take(pa.array(np.arange(len(is_bare)), mask=is_missing))
    return Parsed(pa.record_batch(columns | encoded), block.lines, block.n_lines, texts, traits)


class _BlockReader:
    lines: Indices  #: those that have a value
    n_lines: int

    def __init__(self, text: bytes, layout: FileLayout, known: Findings) -> None:
        self.text = layout.dialect.plain(text)
        self.layout = layout
        self.known = known
        self.has_quotes = bool(layout.dialect.quote) and layout.dialect.quote.encode() in text
        self._skipped: list[int] = []  #: lines of spaces, or of too few or too many separators
        self._uneven: pa.csv.InvalidRow | None = None
        self._is_filled: Mask | None = None  #: of the other lines, if any of them is blank

    def columns(self, as_text: Container[Hashable]) -> tuple[dict[str, pa.Array], list[str]]:
        """Its arrays by name, and which of them are text."""
        names = self.layout.names
        nulls = self.known.options.missing.among_numbers
        settled = {name: kinds for name, kinds in self.known.settled.items() if name not in as_text}
        integers = [name for name, kinds in settled.items() if pa.float64() not in kinds]
        if integers and self._may_have_codes():  # Arrow would give 1 for 01
            for name in integers:
                del settled[name]
        table = self._read([name for name in names if name not in settled], nulls)
        kinds = dict(zip(names, table.schema.types, strict=True))
        texts = [name for name, kind in kinds.items() if kind not in settled.get(name, ())]
        if any(kinds[name] != pa.string() for name in texts):
            # A fraction among integers may have been 1.200, which only its text can tell.
            table = self._read(texts, nulls)
        self.n_lines = len(table) + len(self._skipped)
        self.lines = np.delete(np.arange(self.n_lines), self._skipped)
        if len(names) > 1 and _is_blank(table).any():
            self._is_filled = ~_is_blank(self._read(names, ()))  # in which NA is no blank
            table = table.filter(self._is_filled)
            self.lines = self.lines[self._is_filled]
        return dict(zip(names, map(_in_one_piece, table.columns), strict=True)), texts

    def _may_have_codes(self) -> bool:
        """Whether any cell may be a code such as 007."""
        dialect = self.layout.dialect
        marks = f"{dialect.delimiter}{dialect.quote} \t\r\n"
        edge = "[" + "".join(f"\\x{ord(mark):02x}" for mark in marks) + "]"
        text = pa.scalar(bytes(self.text), pa.binary())
        return pc.match_substring_regex(text, f"(^|{edge})({CODE}){edge}").as_py()

    def bare_words(self, encoded: dict[str, pa.Array]) -> dict[str, Mask]:
        """For each of these columns that has doubtful words, which of them are not in quotes."""
        names = [name for name in encoded if _among_texts(encoded[name], DOUBTFUL).any()]
        found = {name: _has_word(encoded[name], DOUBTFUL) for name in names}
        if names and self.has_quotes and self.layout.quoting != "all":
            table = self._read(names, DOUBTFUL, only_bare_text=True)
            if self._is_filled is not None:
                table = table.filter(self._is_filled)
            for name in names:
                found[name] &= ~among(table[name], DOUBTFUL)
        return found

    def _read(
        self, as_text: Sequence[str], nulls: Sequence[str], only_bare_text: bool = False
    ) -> pa.Table:
        """The `nulls` are those of the numbers, or else those of the text that has no quotes."""
        dialect = self.layout.dialect
        self._skipped = []
        read = pa.csv.ReadOptions(
            use_threads=False, block_size=len(self.text) + 1, column_names=self.layout.names
        )
        parse = pa.csv.ParseOptions(
            delimiter=dialect.delimiter,
            quote_char=dialect.quote or False,
            escape_char=dialect.escape or False,
            ignore_empty_lines=False,
            invalid_row_handler=self._on_uneven_row,
        )
        convert = pa.csv.ConvertOptions(
            check_utf8=False,
            column_types=dict.fromkeys(as_text, pa.string()),
            decimal_point=self.known.decimal or ".",
            null_values=list(nulls),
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
        if row.text.replace(self.layout.dialect.delimiter, "").strip():
            self._uneven = row
            return "error"
        self._skipped.append(row.number - 1)
        return "skip"


def _uneven(row: pa.csv.InvalidRow) -> Message:
    cause = f"has {counted(row.actual_columns, 'cell')}, not {row.expected_columns:,}: "
    cause += f"{quoted([row.text[:60]])}. Mend it, or "
    if row.actual_columns > row.expected_columns and '\\"' in row.text:
        return cause + advice("pass {escapechar} if that makes a quote text.", escapechar="\\")
    if row.actual_columns > row.expected_columns and row.text.count("'") > 1:
        return cause + advice("pass {quotechar} if apostrophes quote its cells.", quotechar="'")
    return cause + advice("pass {skipfooter} if each file ends in such a line.", skipfooter=1)


def _in_one_piece(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _among_texts(encoded: pa.Array, words: Sequence[str]) -> Mask:
    return among(pc.utf8_trim_whitespace(encoded.dictionary), words)


def _has_word(encoded: pa.Array, words: Sequence[str]) -> Mask:
    """For each row."""
    return _among_texts(encoded, words)[encoded.indices.to_numpy()]


def _is_blank(table: pa.Table) -> Mask:
    is_blank = np.ones(len(table), bool)
    for j in range(table.num_columns):
        column = table.column(j)
        if column.type == pa.string():
            is_blank &= among(pc.utf8_trim_whitespace(column), [""])
        else:
            is_blank &= column.is_null().to_numpy()
        if not is_blank.any():
            break
    return is_blank
