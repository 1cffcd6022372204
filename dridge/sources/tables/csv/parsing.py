"""Blocks of whole rows, and their cells as Arrow's reader gives them.

Arrow converts the columns that are known to be plain numbers. The others stay text, and their
traits are noted, since only the whole column can tell how they are to be read.
"""

from collections.abc import Container, Generator, Sequence
from contextlib import closing
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from dridge.arrays import Indices, Mask
from dridge.errors import Message, advice, counted, printable, quoted, size
from dridge.sources.tables.csv import spellings
from dridge.sources.tables.csv.layout import LONGEST_ROW, Layout
from dridge.sources.tables.csv.options import CsvOptions
from dridge.sources.tables.csv.traits import Findings, Trait, first_cells

#: A file's first block is short, since its cells may all have to be looked at as text.
_FIRST_BLOCK = 2**15
#: The last block has at least this much of the file, so that a footer lies within it.
_TAIL = 2**16


class LineError(Exception):
    """Its arguments are a line, counted from 0 in its block, and what is wrong with it."""


def blocks(layout: Layout, length: int, skipfooter: int) -> Generator[bytes, None, None]:
    """The rows of a file in blocks of up to `length` bytes, unless one row is longer.

    A row that does not end starts the last block, which `parse` refuses.
    """
    with closing(layout.file.chunks(length)) as chunks:
        text: Any = bytearray()
        while len(text) < len(layout.preamble) and (chunk := next(chunks, None)) is not None:
            text += chunk
        if not text.startswith(layout.preamble):
            raise layout.file.unreadable("It has changed since the table was made. Make it again.")
        del text[: len(layout.preamble)]
        wanted = min(_FIRST_BLOCK, length)
        for chunk in chain([b""], chunks):
            text += chunk
            while len(text) > wanted + _TAIL:
                if end := layout.dialect.end_of_rows(text, wanted):
                    block, text = text, text[end:]
                    del block[end:]
                    yield block
                    wanted = length
                elif wanted < LONGEST_ROW:
                    wanted = min(2 * wanted, LONGEST_ROW)
                else:
                    yield text
                    return
    if text := _without_footer(text, layout, skipfooter).rstrip(b"\r\n"):
        end = layout.dialect.end_of_rows(text + b"\n", len(text) + 1)
        yield from filter(None, [(text + b"\n")[:end], text[end:]])


_NO_QUOTES = advice("Mend it, or pass {quotechar} if quotes are plain text here.", quotechar="")
_ENDLESS = f"has a quote that is not closed, or a row of over {size(LONGEST_ROW)}. " + _NO_QUOTES


def _without_footer(text: bytes, layout: Layout, count: int) -> bytes:
    if not count:
        return text
    lines = text.splitlines(keepends=True)
    blank = f"{layout.dialect.delimiter} \t\r\n".encode()
    filled = [i for i, line in enumerate(lines) if line.strip(blank)]
    if len(filled) < count:
        raise layout.file.unreadable(
            advice("{skipfooter} is more lines than its last ", skipfooter=count)
            + f"{size(len(text))} have, and a footer must lie within those."
        )
    return b"".join(lines[: filled[-count]])


class Parsed(NamedTuple):
    rows: Any  #: a record batch
    lines: Indices  #: that of each row, counted from 0 in the block
    n_lines: int
    texts: list[str]  #: the columns that are still text
    traits: list[tuple[str, Trait, int]]  #: a column, a trait, and its first text with that


def parse(text: bytes, layout: Layout, known: Findings, as_text: Container[str]) -> Parsed:
    if len(text) > LONGEST_ROW + _TAIL or not text.endswith((b"\n", b"\r")):
        raise LineError(0, _ENDLESS)
    reader = _Reader(layout.dialect.plain(text), layout, known)
    settled = {name: kinds for name, kinds in known.settled.items() if name not in as_text}
    table = reader.read([name for name in layout.names if name not in settled])
    kinds = dict(zip(layout.names, table.schema.types, strict=True))
    # A fraction among integers may have been 1.200, which only its text can tell.
    odd = [n for n, kind in kinds.items() if kind not in settled.get(n, ()) and kind != pa.string()]
    if odd:
        table = reader.read([n for n, kind in kinds.items() if kind == pa.string()] + odd)
    n_lines = len(table) + len(reader.skipped)
    lines = np.delete(np.arange(n_lines), reader.skipped)
    if len(layout.names) > 1 and _is_blank(table).any():
        # A word for a missing value is no blank.
        is_kept = ~_is_blank(reader.read(layout.names, with_nulls=False))
        table, lines = table.filter(is_kept), lines[is_kept]
    if not len(table):
        return Parsed(None, lines, n_lines, [], [])
    texts = [name for name, kind in kinds.items() if kind == pa.string()] + odd
    rows = _encoded(table.combine_chunks().to_batches()[0], texts)
    columns = [rows[name] for name in texts]
    if known.options.sep is None and layout.dialect.quote.encode() in text:
        _refuse_swallowed_rows(columns, lines, layout)
    traits = [(texts[j], trait, at) for j, trait, at in first_cells(columns, known.options)]
    if _tells_missing_from_text(layout, known.options):
        traits = [each for each in traits if each[1] != Trait.MISSING_OR_TEXT]
    return Parsed(rows, lines, n_lines, texts, traits)


def _encoded(rows: Any, texts: Sequence[str]) -> Any:
    """As dictionaries, so that each distinct text is looked at and converted once."""
    if not texts:
        return rows
    columns = dict(zip(rows.schema.names, rows.columns, strict=True))
    for name in texts:
        columns[name] = columns[name].dictionary_encode()
    return pa.record_batch(columns)


class _Reader:
    def __init__(self, text: bytes, layout: Layout, known: Findings) -> None:
        self.text, self.layout, self.known = text, layout, known
        self.skipped: list[int] = []  #: lines of spaces, or of too few or too many separators
        self.uneven: Any = None

    def read(self, as_text: Sequence[str], with_nulls: bool = True) -> Any:
        dialect, self.skipped = self.layout.dialect, []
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
            **(_nulls(self.layout, self.known.options) if with_nulls else {}),
        )
        try:
            # Arrow's own allocator holds on to several times the memory that is in use.
            pool = pa.system_memory_pool()
            return pa.csv.read_csv(pa.py_buffer(self.text), read, parse, convert, pool)
        except pa.ArrowInvalid as error:
            if self.uneven is None:
                raise LineError(0, f"or a later one is faulty: {printable(error)}") from None
            raise LineError(self.uneven.number - 1, _uneven(self.uneven)) from None

    def _on_uneven_row(self, row: Any) -> str:
        if row.text.replace(self.layout.dialect.delimiter, "").strip():
            self.uneven = row
            return "error"
        self.skipped.append(row.number - 1)
        return "skip"


def _uneven(row: Any) -> Message:
    cause = f"has {counted(row.actual_columns, 'cell')}, not {row.expected_columns:,}: "
    cause += f"{quoted([row.text[:60]])}. Mend it, or "
    if '\\"' in row.text:
        return cause + advice("pass {escapechar} if that comes before quotes.", escapechar="\\")
    return cause + advice("pass {skipfooter} if it is the file's last line.", skipfooter=1)


def _tells_missing_from_text(layout: Layout, options: CsvOptions) -> bool:
    return options.na_values is not None or layout.quoting == "text"


def _nulls(layout: Layout, options: CsvOptions) -> dict[str, Any]:
    """Arrow has one list of words for numbers and text. Those it misses are found later."""
    words = spellings.MISSING_NUMBER if options.na_values is None else ("", *options.na_values)
    return {
        "null_values": list(words),
        "strings_can_be_null": _tells_missing_from_text(layout, options),
        "quoted_strings_can_be_null": layout.quoting == "all",
    }


def _is_blank(table: Any) -> Mask:
    is_blank = np.ones(len(table), bool)
    for j in range(table.num_columns):
        column = table.column(j)
        if column.type == pa.string():
            is_blank &= pc.equal(pc.utf8_trim_whitespace(column), "").fill_null(True).to_numpy()
        else:
            is_blank &= column.is_null().to_numpy()
        if not is_blank.any():
            break
    return is_blank


def _refuse_swallowed_rows(columns: Sequence[Any], lines: Indices, layout: Layout) -> None:
    """Two stray quotes make one cell of the rows between them, with all of their separators."""
    delimiter, width = layout.dialect.delimiter, len(layout.names)
    for column in columns if layout.n_numbers else ():
        breaks = pc.count_substring(column.dictionary, "\n").to_numpy()
        if not breaks.any():
            continue
        separators = pc.count_substring(column.dictionary, delimiter).to_numpy()
        for at in np.flatnonzero((breaks > 0) & (separators == breaks * (width - 1))):
            text = column.dictionary[at].as_py()
            within = text.replace("\n", delimiter).split(delimiter)[1 : width + 1]
            if sum(spellings.is_number(cell.strip()) for cell in within) >= layout.n_numbers:
                taken = counted(breaks[at], "line")
                raise LineError(
                    lines[pc.index(column.indices, at).as_py()],
                    f"has a quote that takes in the next {taken}, as if by mistake. "
                    + _NO_QUOTES
                    + advice(" With {sep} they are one cell.", sep=printable(layout.dialect.sep)),
                )
