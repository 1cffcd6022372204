"""What the first lines of a file show: its separator, its header, and where its rows start."""

import dataclasses
import math
import re
import unicodedata
from collections import Counter
from contextlib import closing
from itertools import pairwise
from typing import Literal, NamedTuple

from dridge.errors import advice, printable, size, warn
from dridge.sources.tables.csv.dialect import Dialect
from dridge.sources.tables.csv.options import SPACES, CsvOptions
from dridge.sources.tables.csv.spellings import INTEGER, MISSING_NUMBER, is_number, is_plain_number
from dridge.sources.tables.csv.text import TextFile

LONGEST_ROW = 2**24
#: Where two fit as well, the earlier is taken.
_SEPARATORS = ("\t", ";", ",", "|", SPACES, " ")
_HEAD_BYTES = 2**16
_FEWEST_LINES, _MOST_LINES = 8, 400


@dataclasses.dataclass(frozen=True)
class Layout:
    file: TextFile
    dialect: Dialect
    names: tuple[str, ...]  #: one for each cell of a row, all different
    unnamed: tuple[str, ...]  #: those that the header leaves blank
    repeated: tuple[str, ...]  #: those that the header has more than once
    preamble: bytes  #: all that comes before the first row
    titles: tuple[str, ...]  #: the lines above the header that no option has skipped
    #: Which cells are quoted. If it is just the text, a bare NA is missing and "NA" is text.
    quoting: Literal["some", "text", "all"]
    n_numbers: int  #: how many cells of a typical row are numbers


class _Row(NamedTuple):
    start: int  #: among the lines
    stop: int
    cells: list[str]


def find_layout(file: TextFile, options: CsvOptions) -> Layout | None:
    """None for a file that is empty."""
    first, sep = options.skiprows or 0, options.sep
    lines = _head(file, first + _FEWEST_LINES)[: first + _MOST_LINES]
    if declared := re.fullmatch(rb'"?sep=([ -~\t])"?\s*', b"".join(lines[first : first + 1])):
        first, sep = first + 1, sep or declared[1].decode()
    dialect, rows = _split(lines, first, sep, options)
    if not rows:
        return None
    if "\0" in "".join(rows[0].cells):
        raise file.unreadable("It is not text. Save the table as CSV or Parquet.")
    width = _usual_width(rows)
    has_no_titles = options.skiprows is not None or options.header is False or options.names
    at = 0 if has_no_titles else _first_below_titles(rows, width, dialect, lines)
    top, below = rows[at], [row for row in rows[at + 1 :] if len(row.cells) == width]
    cells = _as_header(top, below, width, dialect, lines)
    has_header = options.header
    if has_header is None:
        has_header = _is_header(file, top, cells, below, options, is_below_titles=at > 0)
    if options.names:
        cells = list(options.names)
    elif not has_header:
        cells = [_numbered(j, width) for j in range(width)]
    start = top.stop if has_header else top.start
    header = b"".join(lines[top.start : top.stop])
    numbers = sorted(sum(map(is_number, row.cells)) for row in below[:_FEWEST_LINES] or [top])
    return Layout(
        file,
        dataclasses.replace(dialect, is_padded=f"{dialect.sep} ".encode() in header),
        *_names(cells),
        preamble=b"".join(lines[:start]),
        titles=tuple(lines[row.start].decode().strip() for row in rows[:at]),
        quoting=_quoting(header, b"".join(lines[top.stop : top.stop + 1]), width, dialect),
        n_numbers=numbers[len(numbers) // 2],
    )


def _head(file: TextFile, n_lines: int) -> list[bytes]:
    """Whole lines: at least that many, unless the file is shorter."""
    lines, rest = [], b""
    with closing(file.chunks(_HEAD_BYTES)) as chunks:
        for chunk in chunks:
            *whole, rest = (rest + chunk).splitlines(keepends=True) or [b""]
            lines += whole
            if len(lines) > n_lines and sum(map(len, lines)) > _HEAD_BYTES // 2:
                return lines
            if len(rest) > LONGEST_ROW:
                raise file.unreadable(f"Line {len(lines) + 1:,} is over {size(LONGEST_ROW)} long.")
    return [*lines, rest]


def _split(
    lines: list[bytes], first: int, sep: str | None, options: CsvOptions
) -> tuple[Dialect, list[_Row]]:
    """The separator that leaves the fewest rows of an odd length, and the rows with any value."""
    best, fewest = None, math.inf
    for each in [sep] if sep else _SEPARATORS:
        dialect = Dialect(each, options.quotechar, options.escapechar)
        if dialect.delimiter.encode() not in b"".join(lines[first:]):
            continue
        rows = _rows(dialect, lines, first)
        width = _usual_width(rows)
        usual = [row for row in rows if len(row.cells) == width]
        # Words have spaces between them too, and a few cells of one column may have any mark.
        has_numbers = any(is_number(cell) for row in usual[:_FEWEST_LINES] for cell in row.cells)
        n_odd = sum(len(row.cells) != width for row in rows[:-1])  # the last may be cut short
        if width > 1 and n_odd < fewest and (has_numbers or dialect.delimiter != " "):
            best, fewest = (dialect, rows), n_odd
    one_column = Dialect(sep or ",", options.quotechar, options.escapechar)
    return best or (one_column, _rows(one_column, lines, first))


def _rows(dialect: Dialect, lines: list[bytes], first: int) -> list[_Row]:
    rows, start = [], first
    for count, cells in dialect.rows(lines[first:]):
        if any(cells):
            rows.append(_Row(start, first + count, cells))
        start = first + count
    return rows


def _usual_width(rows: list[_Row]) -> int:
    """The rows are counted from the end, so that titles lose a tie."""
    widths = Counter(len(row.cells) for row in reversed(rows))
    return max(widths, key=widths.__getitem__, default=0)


def _first_below_titles(rows: list[_Row], width: int, dialect: Dialect, lines: list[bytes]) -> int:
    """The first row that has a cell over each column that has values, but for labels of rows."""
    usual = [row for row in rows if len(row.cells) == width][-_FEWEST_LINES:]
    filled = [j for j in range(width) if all(row.cells[j] for row in usual[1:] or usual)]
    for at, row in enumerate(rows):
        cells = _as_header(row, rows[at + 1 :], width, dialect, lines)
        first_named = next(j for j, cell in enumerate(cells) if cell)
        if len(cells) == width and all(cells[j] for j in filled if j > first_named):
            return at
        # A header may leave a few columns unnamed, if the numbers start right below it.
        names_most = len(row.cells) == width and 2 * sum(map(bool, cells)) > width
        if names_most and any(is_number(c) for each in rows[at + 1 : at + 2] for c in each.cells):
            return at
    return 0


def _as_header(
    row: _Row, below: list[_Row], width: int, dialect: Dialect, lines: list[bytes]
) -> list[str]:
    """Its cells, each over the column that it would name."""
    cells = row.cells
    if len(cells) == width - 1 and _have_row_names(below, dialect, lines) and len(cells) > 1:
        return ["", *cells]
    if not any(cells[width:]):
        return cells[:width] + [""] * (width - len(cells))
    return cells


def _have_row_names(rows: list[_Row], dialect: Dialect, lines: list[bytes]) -> bool:
    """Whether they are as R's write.table leaves them, below a header that is one cell short."""
    if not rows or not any(map(is_number, rows[0].cells)) or not any(r.cells[-1] for r in rows):
        return False
    # Between commas, a decimal comma would make a row one cell longer too.
    if dialect.sep == "," and not lines[rows[0].start].startswith(b'"'):
        return False
    labels = {row.cells[0] for row in rows}
    has_fractions = any(is_number(each) and not re.fullmatch(INTEGER, each) for each in labels)
    return len(labels) == len(rows) and not has_fractions


def _is_header(
    file: TextFile,
    top: _Row,
    cells: list[str],
    below: list[_Row],
    options: CsvOptions,
    is_below_titles: bool,
) -> bool:
    columns = list(zip(*(row.cells for row in below[:_FEWEST_LINES]), strict=True))
    numbers = [cell for cell in cells if is_number(cell)]
    has_word_over_numbers = any(
        cell not in MISSING_NUMBER
        and not is_number(cell)
        and 2 * sum(map(is_number, rest)) > len(rest)
        for cell, rest in zip(cells, columns, strict=False)
    )
    if cells == options.names:
        return True
    if has_word_over_numbers and not (numbers and options.names):
        return True
    if not numbers:
        return not options.names
    # pandas numbers its columns from 0, after the blank over its index.
    counts_columns = [cell for cell in cells if cell] == list(map(str, range(len(numbers))))
    has_fractions = any(not re.fullmatch(INTEGER, cell) for each in columns for cell in each)
    if counts_columns and has_fractions and len(cells) > 1:
        if cells == ["0", "1"]:
            remedy = advice("Pass {header} if it is a row.", header=False)
            warn(f'The line 0,1 of "{file.name}" is taken for its header. ' + remedy, UserWarning)
        return True
    shown = f'Line {top.start + 1:,} is "{printable(", ".join(top.cells)[:60])}"'
    if is_below_titles:
        raise file.unreadable(
            f"{shown}, which looks like a row, and no line above it names all of its "
            f"{len(cells):,} cells. "
            + advice("Pass {skiprows} to leave those lines out, ", skiprows=top.start)
            + advice("or the separator, as in {sep} for semicolons.", sep=";")
        )
    if has_word_over_numbers or counts_columns or _could_be_names(numbers):
        raise file.unreadable(
            f"{shown}, which may be a header or a row. "
            + advice("Pass {header} if it is the header, ", header=True)
            + advice("or {header} if it is a row.", header=False)
        )
    return False


def _could_be_names(numbers: list[str]) -> bool:
    """Years, lags and wavelengths rise from each column to the next."""
    if not all(map(is_plain_number, numbers)):
        return False
    steps = [b - a for a, b in pairwise(float(each.replace(",", ".")) for each in numbers)]
    return set(steps) == {1} or (len(steps) >= 5 and min(steps) > 0)


def _numbered(position: int, width: int) -> str:
    return f"column{position:0{len(str(width - 1))}}"


def _names(cells: list[str]) -> tuple[tuple[str, ...], tuple[str, ...], tuple[str, ...]]:
    """A name for each cell, the names that are made up, and those that several cells have."""
    cells = [unicodedata.normalize("NFC", cell) for cell in cells]
    cells[0] = cells[0].removeprefix("# ")  # as NumPy's savetxt writes it
    names: dict[str, None] = {}
    unnamed, repeated, written = [], [], set(cells)
    for j, name in enumerate(cells):
        is_blank = not name or re.fullmatch(r"Unnamed: \d+", name)  # as pandas saves it again
        if name in names:
            repeated.append(name)
        if is_blank or name in names:
            name = _numbered(j, len(cells))
            while name in written:
                name += "_"
            unnamed.append(name)
        names[name] = None
    return tuple(names), tuple(unnamed), tuple(repeated)


def _quoting(
    header: bytes, row: bytes, width: int, dialect: Dialect
) -> Literal["some", "text", "all"]:
    quote = dialect.quote.encode()
    if not quote or not header.startswith(quote) or quote not in row:
        return "some"
    return "all" if row.count(quote) >= 2 * width else "text"
