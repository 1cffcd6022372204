"""The text of a file in blocks of whole rows."""

from collections.abc import Generator
from contextlib import closing
from itertools import chain
from typing import Any

from dridge.core.errors import advice, size
from dridge.sources.tables.csv.layout import LONGEST_ROW, FileLayout

#: A file's first block is short, since its cells may all have to be looked at as text.
_FIRST_BLOCK = 2**15
#: The last block has at least this much of the file, so that a footer lies within it.
_TAIL = 2**16


def blocks(layout: FileLayout, length: int, skipfooter: int) -> Generator[bytes, None, None]:
    """Each has up to `length` bytes, unless one row is longer.

    A row that does not end starts the last block, which `is_whole` tells from the others.
    """
    dialect = layout.dialect
    with closing(layout.file.chunks(length)) as chunks:
        text: Any = bytearray()
        for chunk in chunks:
            text += chunk
            if len(text) >= len(layout.preamble):
                break
        if not text.startswith(layout.preamble):
            raise layout.file.unreadable("It has changed since the table was made. Make it again.")
        del text[: len(layout.preamble)]
        wanted = min(_FIRST_BLOCK, length)
        for chunk in chain([b""], chunks):
            text += chunk
            while len(text) > wanted + _TAIL:
                end = dialect.end_of_rows(text, wanted)
                if end:
                    block = text
                    text = text[end:]
                    del block[end:]
                    yield block
                    wanted = length
                elif wanted < LONGEST_ROW:
                    wanted = min(2 * wanted, LONGEST_ROW)
                else:
                    yield text.rstrip(b"\r\n")
                    return
    yield from _last_blocks(_without_footer(text, layout, skipfooter), layout)


def is_whole(block: bytes) -> bool:
    return block.endswith((b"\n", b"\r"))


def _last_blocks(text: bytes, layout: FileLayout) -> Generator[bytes, None, None]:
    if len(layout.names) > 1:  # in a single column, a blank line is a missing value
        text = text.rstrip(b"\r\n")
    if text and not text.endswith(b"\n"):
        text += b"\n"
    end = layout.dialect.end_of_rows(text, len(text))
    if end:
        yield text[:end]
    if end < len(text):
        yield text[end:].rstrip(b"\r\n")


def _without_footer(text: bytes, layout: FileLayout, count: int) -> bytes:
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
