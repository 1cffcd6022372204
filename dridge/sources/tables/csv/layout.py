"""What the first lines of a file show: its separator, its header, and where its rows start."""

import dataclasses
import re
from contextlib import closing
from statistics import mode
from typing import Literal

from dridge.core.errors import advice, counted, quoted, size, warn
from dridge.sources.tables.csv import header
from dridge.sources.tables.csv.dialect import NO_QUOTES, Dialect
from dridge.sources.tables.csv.header import FEW_ROWS, Row
from dridge.sources.tables.csv.options import SPACES, CsvOptions
from dridge.sources.tables.csv.text import TextFile, fill

LONGEST_ROW = 2**24
_COMMON_IN_TEXT = ("|", SPACES, " ")
#: Where two fit as well, the earlier is taken.
_SEPARATORS = ("\t", ";", ",", *_COMMON_IN_TEXT)
_HEAD_BYTES = 2**16
_MOST_LINES = 400

#: Which cells of a file are quoted. If it is just the text, a bare NA is missing.
Quoting = Literal["some", "text", "all"]


@dataclasses.dataclass(frozen=True)
class FileLayout:
    file: TextFile
    dialect: Dialect
    names: tuple[str, ...]  #: one for each cell of a row, all different
    unnamed: tuple[str, ...]  #: those that are made up
    repeated: tuple[str, ...]  #: those that the header has more than once
    preamble: bytes  #: all that comes before the first row
    quoting: Quoting
    left_out: tuple[str, ...]  #: in the words of a warning

    @property
    def n_lines_above(self) -> int:
        """The lines before the first row."""
        return len(self.preamble.splitlines())


def find_layout(file: TextFile, options: CsvOptions) -> FileLayout | None:
    """The layout of a file, or None if it is empty."""
    first = options.skiprows or 0
    sep = options.sep
    lines = _head(file, first + FEW_ROWS)[: first + _MOST_LINES]
    declared = re.fullmatch(rb'"?sep=([ -~\t])"?\s*', b"".join(lines[first : first + 1]))
    if declared:
        first += 1
        sep = sep or declared[1].decode()
    dialect, rows = _split(lines, first, sep, options)
    if not rows and max(map(len, lines[first:]), default=0) > _HEAD_BYTES:
        raise file.unreadable("Its first line has a cell of over 131 kB. Give it a header.")
    if not rows:
        return None
    width = _usual_width(rows)
    may_have_titles = options.skiprows is None and options.header is not False and not options.names
    at = header.first_below_titles(rows, width, dialect.sep) if may_have_titles else 0
    top = rows[at]
    below = [row for row in rows[at + 1 :] if len(row.cells) == width]
    _check_top(file, top, dialect)
    cells = header.over_columns(top, below, width, dialect.sep)
    has_header = options.header
    if has_header is None:
        has_header = _has_header(file, top, cells, below, options, is_below_titles=at > 0)
    left_out = []
    if at:
        title = quoted([rows[0].text.decode().strip()[:40]])
        left_out.append(f"the {counted(at, 'line')} above the header, from {title}")
    if cells[1:] == top.cells and not top.text.startswith(b'"'):
        left_out.append("the first cell of each row, for which the header is too short")
    start = top.stop
    if not has_header:
        start = first if width == 1 else top.start  # in one column, a blank line is a value
        cells = [header.numbered(j, width) for j in range(width)]
    is_padded = f"{dialect.sep} ".encode() in top.text
    is_padded |= any(f"{dialect.sep} {dialect.quote}".encode() in row.text for row in below[:1])
    return FileLayout(
        file,
        dataclasses.replace(dialect, is_padded=is_padded),
        *header.names_of(options.names or cells),
        preamble=b"".join(lines[:start]),
        quoting=_quoting(top, below, dialect),
        left_out=tuple(left_out),
    )


def _head(file: TextFile, n_lines: int) -> list[bytes]:
    """Whole lines: at least that many, unless the file is shorter."""
    text = bytearray()
    with closing(file.chunks(_HEAD_BYTES)) as chunks:
        while True:
            has_more = fill(text, chunks, len(text) * 5 // 4)
            lines = bytes(text).splitlines(keepends=True)
            for number, line in enumerate(lines, 1):
                if len(line) > LONGEST_ROW:
                    raise file.unreadable(f"Line {number:,} is over {size(LONGEST_ROW)} long.")
            if not has_more:
                return lines
            if len(lines) > n_lines + 1 and len(text) - len(lines[-1]) > _HEAD_BYTES // 2:
                return lines[:-1]


def _split(
    lines: list[bytes], first: int, sep: str | None, options: CsvOptions
) -> tuple[Dialect, list[Row]]:
    """The separator that leaves the fewest rows of an odd length, and the rows with any value."""
    quote = '"' if options.quotechar is None else options.quotechar
    escape = options.escapechar or ""
    if sep:
        dialect = Dialect(sep, quote, escape)
        return dialect, _rows(dialect, lines, first)
    text = b"".join(lines[first:])
    has_bare_commas = options.decimal == "," and b'"' not in text
    splits = []
    for each in _SEPARATORS:
        dialect = Dialect(each, quote, escape)
        if dialect.delimiter.encode() in text and not (each == "," and has_bare_commas):
            rows = _rows(dialect, lines, first)
            if _is_table(rows, each):
                splits.append((dialect, rows))
    if splits:
        return min(splits, key=lambda split: _n_odd(split[1]))
    return _split(lines, first, ";" if has_bare_commas else ",", options)  # a single column


def _rows(dialect: Dialect, lines: list[bytes], first: int) -> list[Row]:
    rows = []
    start = first
    for count, cells in dialect.rows(lines[first:]):
        if dialect.delimiter == " " and cells[:1] == ["#"]:  # as NumPy's savetxt starts a header
            cells = cells[1:]
        if any(cells):
            rows.append(Row(start, first + count, b"".join(lines[start : first + count]), cells))
        start = first + count
    if len(rows) > 1 and rows[-1].stop > rows[-1].start + 1:
        rows.pop()  # its quote may be closed further on, or never
    return rows


def _usual_width(rows: list[Row]) -> int:
    """The commonest width of the rows with numbers. Counted from the end, titles lose a tie."""
    data = [row for row in rows if row.has_numbers]
    return mode([len(row.cells) for row in reversed(data or rows)] or [0])


def _n_odd(rows: list[Row]) -> int:
    width = _usual_width(rows)
    return sum(len(row.cells) != width for row in rows)


def _is_table(rows: list[Row], sep: str) -> bool:
    """Whether they have several columns, and are not one column of text that holds `sep`."""
    width = _usual_width(rows)
    if width < 2 or sep not in _COMMON_IN_TEXT:
        return width > 1
    at = header.first_below_titles(rows, width, sep)
    has_numbers = any(row.has_numbers for row in rows[at : at + FEW_ROWS])
    if at == 0 and rows[0].text.startswith(b'"'):  # as R writes a header
        return True
    if len(rows[0].cells) == 1 and (at == 0 or rows[at].has_numbers):
        return False
    return has_numbers or (sep == "|" and at == 0)


def _check_top(file: TextFile, top: Row, dialect: Dialect) -> None:
    if b"\0" in top.text:
        raise file.unreadable("It is not text. Save the table as CSV or Parquet.")
    if dialect.open_quote(top.text + b"\n", len(top.text) + 1) < len(top.text):
        raise file.unreadable(
            f"Line {top.start + 1:,} has a quote that is not closed. " + NO_QUOTES
        )


def _has_header(
    file: TextFile,
    top: Row,
    cells: list[str],
    below: list[Row],
    options: CsvOptions,
    is_below_titles: bool,
) -> bool:
    found = header.is_header(cells, below, options.names)
    line = f"Line {top.start + 1:,} is {quoted([top.text.decode().strip()[:60]])}"
    if found is None:
        raise file.unreadable(
            f"{line}, which may be a header or a row. "
            + advice("Pass {header} if it is the header, ", header=True)
            + advice("or {header} if it is a row.", header=False)
        )
    if is_below_titles and not found:
        raise file.unreadable(
            f"{line}, which looks like a row, and no line above it names all of its "
            f"{len(cells):,} cells. "
            + advice("Pass {skiprows} if the file has no header, ", skiprows=top.start)
            + advice("or {sep} if its commas are decimal ones.", sep=";")
        )
    if found and cells == ["0", "1"]:
        remedy = advice("Pass {header} if it is a row.", header=False)
        warn(f'The line 0,1 of "{file.name}" is taken for its header. ' + remedy, UserWarning)
    return found


def _quoting(top: Row, below: list[Row], dialect: Dialect) -> Quoting:
    def is_quoted(row: Row, n_cells: int) -> bool:
        return bool(dialect.quote) and row.text.count(dialect.quote.encode()) >= 2 * n_cells

    if not is_quoted(top, sum(map(bool, top.cells))):
        return "some"
    if all(is_quoted(row, len(row.cells)) for row in below):
        return "all"
    return "text" if 2 * sum(is_quoted(row, 1) for row in below) >= len(below) else "some"
