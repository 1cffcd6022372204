"""Refuses quotes that Arrow's reader would take in silence, and wrongly."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from dridge.core.arrays import Indices
from dridge.core.errors import advice, counted
from dridge.sources.tables.csv.dialect import NO_QUOTES, Dialect, LineError
from dridge.sources.tables.csv.layout import FileLayout
from dridge.sources.tables.csv.spellings import is_number


def refuse_backslashes(text: bytes, dialect: Dialect) -> None:
    """Where quotes are doubled, one that follows a backslash can only end its cell."""
    if b"\\" not in text:
        return
    quote = re.escape(dialect.quote)
    delimiter = re.escape(dialect.delimiter)
    found = re.search(rf"\\{quote}[^{quote}{delimiter}\r\n]".encode(), text)
    if found:
        raise LineError(
            len(text[: found.end()].splitlines()) - 1,
            advice("has a backslash before a quote. Pass {escapechar} if that", escapechar="\\")
            + advice(" makes the quote text, or {escapechar} if it is text itself.", escapechar=""),
        )


def refuse_swallowed_rows(cells: pa.DictionaryArray, lines: Indices, layout: FileLayout) -> None:
    """Two stray quotes make one cell of the rows between them, with all of their separators."""
    dialect = layout.dialect
    texts = cells.dictionary
    for text in texts.filter(pc.match_substring_regex(texts, r"[\r\n]")).to_pylist():
        count = _rows_within(text, dialect.delimiter, len(layout.names))
        if count:
            raise LineError(
                lines[cells.to_pylist().index(text)],
                f"has a quote that takes in the next {counted(count, 'row')}. "
                + NO_QUOTES
                + advice(" With {quotechar} they are one cell.", quotechar=dialect.quote),
            )


def _rows_within(cell: str, delimiter: str, width: int) -> int:
    """Its first line ends one row, and its last starts another."""
    first, *between, last = re.split(r"\r\n|\r|\n", cell)
    rows = [last + first, *filter(str.strip, between)]
    if any(row.count(delimiter) != width - 1 for row in rows) or width == 1:
        return 0
    cells = delimiter.join([first, *between, last]).split(delimiter)[1:-1]
    # A few lines of prose can have such a number of commas by chance.
    is_likely = len(rows) > 3 or any(is_number(each.strip()) for each in cells)
    return len(rows) if is_likely else 0
