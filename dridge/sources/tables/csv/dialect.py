"""How a file's text is cut into lines and cells."""

import csv
import dataclasses
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

from dridge.core.errors import advice
from dridge.sources.tables.csv.options import SPACES

#: What lines have that are not yet cells between single spaces.
_PADDING = (b"  ", b"\t", b" \n", b" \r", b"\n ", b"\r ")
#: How far before the end of a block its quotes are followed from, if they can be.
_NEAR = 2**14

NO_QUOTES = advice("Mend it, or pass {quotechar} if quotes are plain text here.", quotechar="")


class LineError(Exception):
    """Its arguments are a line, counted from 0 in its block, and what is wrong with it."""


@dataclasses.dataclass(frozen=True)
class Dialect:
    sep: str
    quote: str
    escape: str
    is_padded: bool = False  #: whether spaces follow each separator

    @property
    def delimiter(self) -> str:
        """The one character between the cells of `plain` text."""
        return " " if self.sep == SPACES else self.sep

    def has_quotes(self, text: bytes) -> bool:
        return bool(self.quote) and self.quote.encode() in text

    def plain(self, text: bytes) -> bytes:
        """The same cells in a form that Arrow's reader takes rightly, and so without padding."""
        if self.escape == "\\":  # MySQL's \N is no escaped letter
            edge = re.escape(self.delimiter) + r"\r\n"
            text = re.sub(rf"\\N(?<![^{edge}]..)(?![^{edge}])".encode(), rb"\\\\N", text)
        if self.sep == SPACES and any(each in text for each in _PADDING):
            return b"".join(b" ".join(line.split()) + b"\n" for line in text.splitlines())
        if self.sep == SPACES:
            return text.strip(b" ")
        if self.is_padded and self.quote and f" {self.quote}".encode() in text:
            padding = f"({self._quoted})|(?<={re.escape(self.sep)}) +"
            return re.sub(padding.encode(), rb"\1", text)
        return text

    def rows(self, lines: list[bytes]) -> Iterator[tuple[int, list[str]]]:
        """The cells of the first few lines of a file, and how many lines each row ends after."""
        reader = csv.reader(
            (self.plain(line).decode() for line in lines),
            delimiter=self.delimiter,
            quotechar=self.quote or None,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            escapechar=self.escape or None,
            skipinitialspace=self.delimiter != " ",
        )
        with suppress(csv.Error):  # a very long cell ends the sample
            for cells in reader:
                yield reader.line_num, [cell.strip() for cell in cells]

    def end_of_rows(self, text: bytes, limit: int) -> int:
        """Where the last row ends that lies whole before `limit`, or 0."""
        while True:
            end = text.rfind(b"\n", 0, limit) + 1 or text.rfind(b"\r", 0, max(limit - 1, 0)) + 1
            limit = self.open_quote(text, end)
            if limit == end:
                return end

    def open_quote(self, text: bytes, end: int) -> int:
        """Where the quoted cell starts that is still open at `end`, or else `end`."""
        if not self.has_quotes(text):
            return end
        outside = self._outside.search(text, max(end - _NEAR, 0), end)
        closed = self._closed.match(text, outside.end() if outside else 0, end)
        return closed.end() if closed else end

    @property
    def _quoted(self) -> str:
        q = re.escape(self.quote)
        e = re.escape(self.escape)
        escaped = f"|{e}[\\s\\S]" if e else ""
        return f"{q}(?:[^{q}{e}]++|{q}{q}{escaped})*+{q}"

    @property
    def _before_cell(self) -> str:
        """The characters after which a quote opens a cell. Elsewhere, as in 5", it is text."""
        padding = r" \t" if self.is_padded or self.sep == SPACES else ""
        return re.escape(self.delimiter) + r"\r\n" + padding

    @cached_property
    def _closed(self) -> re.Pattern[bytes]:
        """Text that leaves no cell open."""
        q = re.escape(self.quote)
        return re.compile(f"(?:[^{q}]++|(?<=[^{self._before_cell}]){q}|{self._quoted})*+".encode())

    @cached_property
    def _outside(self) -> re.Pattern[bytes]:
        """A quote after which no cell is open, whatever came before: it closes one or is text."""
        q = re.escape(self.quote)
        e = re.escape(self.escape)
        return re.compile(f"[^{self._before_cell}{q}{e}]{q}(?=[^{q}])".encode())
