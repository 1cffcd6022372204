"""The bytes of a file as UTF-8 text."""

import codecs
import dataclasses
import re
from collections.abc import Generator, Iterator
from contextlib import closing
from importlib.util import find_spec
from itertools import chain

import pyarrow as pa
from fsspec import AbstractFileSystem

from dridge.core.errors import Message, advice, naming_denial, printable
from dridge.sources.tables.formats import compression_of, refuse_other_format
from dridge.sources.tables.listing import location_of, opened

if find_spec("chardet") is None:
    raise ImportError('CSV files need dridge\'s extra "csv". Install that.')

#: Other code pages cannot be told from cp1252 by a few names in a table.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
#: So much stays in cache while it is checked and copied.
_CHUNK = 2**18
#: A word of another script, or a letter in UTF-8.
_NOT_CP1252 = re.compile(rb"[\x80-\xff]{4}|[\xc2\xc3][\x80-\xbf]")


@dataclasses.dataclass(frozen=True)
class TextFile:
    filesystem: AbstractFileSystem
    path: str
    encoding: str | None

    @property
    def name(self) -> str:
        """As messages give it."""
        return printable(location_of(self.filesystem, self.path))

    def unreadable(self, cause: str) -> ValueError:
        return ValueError(Message(f'"{self.name}" cannot be read as CSV. ', cause))

    def chunks(self, size: int) -> Generator[bytes, None, None]:
        """The text, in short pieces. A remote file is fetched `size` bytes at a time."""
        encoding = self.encoding
        decoder = encoding and codecs.getincrementaldecoder(encoding)()
        position = 0
        with closing(self._bytes(size)) as stored:
            for chunk in chain(stored, [b""]):  # which tells the decoder that the file ends
                if not position:
                    refuse_other_format(self.name, chunk)
                if not encoding and not _is_ascii(chunk):
                    chunk += next(stored, b"")  # so that its first letter is whole
                    encoding = _encoding_of(chunk)
                    decoder = codecs.getincrementaldecoder(encoding)()
                odd = encoding == "cp1252" and not self.encoding and _NOT_CP1252.search(chunk)
                if odd:
                    raise self._undecodable(position + odd.start(), "UTF-8 or cp1252")
                try:
                    text = decoder.decode(chunk, final=not chunk).encode() if decoder else chunk
                except UnicodeError as error:
                    at = position + getattr(error, "start", 0)
                    raise self._undecodable(at, encoding) from None
                yield text if position else text.removeprefix(codecs.BOM_UTF8)
                position += len(chunk)

    def _bytes(self, size: int) -> Generator[bytes, None, None]:
        with naming_denial(self.name), opened(self.filesystem, self.path, size) as file:
            compression = compression_of(self.path)
            stream = pa.input_stream(file, compression) if compression else file
            try:
                yield from iter(lambda: stream.read(min(size, _CHUNK)), b"")
            except PermissionError:
                raise
            except OSError as error:
                raise OSError(f'"{self.name}" cannot be read to its end: {error}') from None

    def _undecodable(self, position: int, encoding: str | None) -> ValueError:
        return self.unreadable(
            f"Its text is not all {encoding}: see byte {position:,}. "
            + advice(
                "Name its encoding, as {encoding} does for Cyrillic, or save it as UTF-8.",
                encoding="cp1251",
            )
        )


def fill(text: bytearray, chunks: Iterator[bytes], length: int) -> bool:
    """Add chunks to `text` until it is longer than `length`. False if they end first."""
    while len(text) <= length:
        chunk = next(chunks, None)
        if chunk is None:
            return False
        text += chunk
    return True


def _is_ascii(chunk: bytes) -> bool:
    """In UTF-16, every other byte of such text is 0."""
    return chunk.isascii() and b"\0" not in chunk[:2]


def _encoding_of(chunk: bytes) -> str:
    import chardet  # here, since ASCII does without it and its import is slow

    found = chardet.detect(chunk, max_bytes=len(chunk), include_encodings=_ENCODINGS)
    return codecs.lookup(found["encoding"] or "utf-8").name
