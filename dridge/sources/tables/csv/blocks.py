"""The text of a file in blocks of whole rows."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

from dridge.core.errors import advice, size
from dridge.sources.tables.csv.layout import LONGEST_ROW, FileLayout
from dridge.sources.tables.csv.text import fill

#: A file's first block is short, since its cells may all have to be looked at as text.
_FIRST_BLOCK = 2**15
#: The last block has at least this much of the file, so that a footer lies within it.
_TAIL = 2**16


def blocks(layout: FileLayout, length: int, skipfooter: int) -> Iterator[bytes]:
    """Each has up to `length` bytes, unless one row is longer.

    A row that does not end starts the last block, which then has no line end.
    """
    with closing(layout.file.chunks(length)) as chunks:
        text: Any = bytearray()
        fill(text, chunks, len(layout.preamble))
        if not text.startswith(layout.preamble):
            raise layout.file.unreadable("It has changed since the table was made. Make it again.")
        del text[: len(layout.preamble)]
        wanted = _FIRST_BLOCK
        while fill(text, chunks, wanted + _TAIL):
            end = layout.dialect.end_of_rows(text, wanted)
            if end:
                block = text
                text = text[end:]
                del block[end:]  # which copies less than a slice would
                yield block
                wanted = length
            elif wanted < LONGEST_ROW:
                wanted = min(2 * wanted, LONGEST_ROW)
            else:
                yield text.rstrip(b"\r\n")
                return

    if skipfooter:
        text = _without_footer(text, layout, skipfooter)
    if len(layout.names) > 1:  # in a single column, a blank line is a missing value
        text = text.rstrip(b"\r\n")
    if text and not text.endswith(b"\n"):
        text += b"\n"
    end = layout.dialect.end_of_rows(text, len(text))
    yield from filter(None, [text[:end], text[end:].rstrip(b"\r\n")])


def _without_footer(text: bytes, layout: FileLayout, count: int) -> bytes:
    lines = text.splitlines(keepends=True)
    blank = f"{layout.dialect.delimiter} \t\r\n".encode()
    filled = [i for i, line in enumerate(lines) if line.strip(blank)]
    if len(filled) < count:
        raise layout.file.unreadable(
            advice("{skipfooter} is more lines than its last ", skipfooter=count)
            + f"{size(len(text))} have, and a footer must lie within those."
        )
    return b"".join(lines[: filled[-count]])
