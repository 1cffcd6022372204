"""Which of a file's first rows names its columns."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from dridge.sources.tables.csv.spellings import (
    BOOLEAN,
    INTEGER,
    MISSING_NUMBER,
    is_number,
    is_plain_number,
    plain_numbers,
)

#: So many rows show what a column is like.
FEW_ROWS = 8
#: No name, or the one that pandas or readr has put in its place.
_BLANK = re.compile(r"|Unnamed: [\d.]+|\.\.\.\d+")


class Row(NamedTuple):
    start: int  #: among the lines of the file
    stop: int
    text: bytes
    cells: list[str]

    @property
    def has_numbers(self) -> bool:
        return any(map(is_number, self.cells))


def first_below_titles(rows: list[Row], width: int, sep: str) -> int:
    """The first row that has a cell over each column that has values, but for labels of rows."""
    last = [row for row in rows[1:] if len(row.cells) == width][-FEW_ROWS:]
    filled = [j for j in range(width) if last and all(row.cells[j] for row in last)]
    for at, row in enumerate(rows):
        cells = over_columns(row, rows[at + 1 :], width, sep)
        first_named = next(j for j, cell in enumerate(cells) if cell)
        if len(cells) == width and all(cells[j] for j in filled if j > first_named):
            return at
        # A header may leave a few columns unnamed, if the numbers start right below it.
        names_most = len(row.cells) == width and 2 * sum(map(bool, cells)) > width
        if names_most and any(each.has_numbers for each in rows[at + 1 : at + 2]):
            return at
    return 0


def over_columns(row: Row, below: list[Row], width: int, sep: str) -> list[str]:
    """Its cells, each over the column that it would name."""
    if len(row.cells) == width - 1 and _have_row_names(row, below, sep):
        return ["", *row.cells]
    if any(row.cells[width:]):
        return row.cells
    return row.cells[:width] + [""] * (width - len(row.cells))


def _have_row_names(header: Row, rows: list[Row], sep: str) -> bool:
    """Whether they are as R's write.table leaves them, below a header that is one cell short."""
    labels = {row.cells[0] for row in rows}
    if len(labels) < len(rows) or not any(row.cells[-1] for row in rows):
        return False
    if header.text.startswith(b'"') and rows[0].text.startswith(b'"'):
        return True
    # A title is short too, and between commas a decimal comma makes a row longer.
    is_data = any(is_number(cell) or cell == "NA" for cell in rows[0].cells)
    return is_data and sep != "," and len(header.cells) > 1 and not any(map(_is_fraction, labels))


def is_header(cells: list[str], below: list[Row], names: Sequence[str] | None) -> bool | None:
    """None if the first row could as well be a header as not. The user may have given `names`."""
    columns = list(zip(*(row.cells for row in below), strict=True))
    pairs = list(zip(cells, columns, strict=False))
    numbers = [cell for cell in cells if is_number(cell)]
    if any(_is_word(cell) and _is_of_numbers(column) for cell, column in pairs):
        return None if numbers and names and cells != list(names) else True
    if names and not numbers:
        return cells == list(names)
    if not numbers:
        return not pairs or not all(_is_like_its_column(*pair) for pair in pairs)
    # pandas numbers its columns from 0, after the blank over its index.
    if numbers == list(map(str, range(len(numbers)))) and numbers[0] in cells[:2]:
        under = (column for cell, column in pairs if is_number(cell))
        has_fractions = any(_is_fraction(cell) for column in under for cell in column)
        if (not cells[0] and all(cells[1:])) or (has_fractions and len(numbers) > 1):
            return True
        if len(numbers) == len(cells):
            return None
    n_unlike = sum(_is_unlike(cell, column) for cell, column in pairs if is_plain_number(cell))
    is_over_index = not cells[0] and bool(columns) and all(columns[0])
    if 2 * n_unlike > len(numbers) or is_over_index or _are_in_steps(numbers):
        return None
    return False


def _is_word(cell: str) -> bool:
    return cell not in MISSING_NUMBER and not is_number(cell)


def _is_fraction(cell: str) -> bool:
    return is_number(cell) and not re.fullmatch(INTEGER, cell)


def _is_of_numbers(column: Sequence[str]) -> bool:
    present = [cell for cell in column if cell not in MISSING_NUMBER][:FEW_ROWS]
    return 2 * sum(map(is_number, present)) > len(present)


def _is_like_its_column(cell: str, column: Sequence[str]) -> bool:
    return cell in column or all(re.fullmatch(BOOLEAN, each) for each in (cell, column[0]))


def _is_unlike(cell: str, column: Sequence[str]) -> bool:
    """Whether a number is whole above fractions, or lies far from those below it."""
    if not _is_fraction(cell) and all(map(_is_fraction, column)):
        return True
    value, *values = plain_numbers([cell, *column])
    if len(values) < FEW_ROWS:
        return False
    span = max(values) - min(values)
    return not min(values) - span <= value <= max(values) + span


def _are_in_steps(numbers: list[str]) -> bool:
    """As years, lags and wavelengths are."""
    if not all(map(is_plain_number, numbers)):
        return False
    steps = [b - a for a, b in pairwise(plain_numbers(numbers))]
    if len(set(steps)) == 1 and steps[0]:
        return len(steps) > 1 or abs(steps[0]) == 1
    return len(steps) >= 5 and min(steps) > 0


class Names(NamedTuple):
    all: tuple[str, ...]  #: one for each cell of a row, all different
    made_up: tuple[str, ...]  #: for a blank in the header, or for a name that it has already
    repeated: tuple[str, ...]


def numbered(position: int, width: int) -> str:
    return f"column{position:0{len(str(width - 1))}}"


def names_of(cells: Sequence[str]) -> Names:
    cells = [unicodedata.normalize("NFC", cell) for cell in cells]
    names: dict[str, None] = {}
    made_up = []
    repeated = []
    written = set(cells)
    for j, name in enumerate(cells):
        is_blank = _BLANK.fullmatch(name)
        if name in names:
            repeated.append(name)
        if is_blank or name in names:
            name = numbered(j, len(cells))
            while name in written:
                name += "_"
            made_up.append(name)
        names[name] = None
    return Names(tuple(names), tuple(made_up), tuple(repeated))
