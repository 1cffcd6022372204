"""One reading of a table's files, on threads, into a temporary file of Arrow batches."""

from collections import deque
from collections.abc import Container, Generator, Hashable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from itertools import dropwhile
from typing import BinaryIO, NamedTuple

import dask.config
import numpy as np
import pyarrow as pa
from dask.system import CPU_COUNT

from dridge.core.arrays import Indices
from dridge.core.errors import Message, counted, quoted, warn
from dridge.core.options import current_options
from dridge.sources.common.temporary import temporary_file
from dridge.sources.tables.csv.blocks import blocks
from dridge.sources.tables.csv.dialect import LineError
from dridge.sources.tables.csv.layout import FileLayout
from dridge.sources.tables.csv.options import CsvOptions
from dridge.sources.tables.csv.parsing import Parsed, parse
from dridge.sources.tables.csv.traits import Findings, FirstCell
from dridge.sources.tables.spool import check_visible

#: Longer blocks gain little, but a wide table needs some rows in each.
_BLOCK = 2**22
_BLOCK_PER_COLUMN = 2**12
_SHORTEST_BLOCK = 2**16
_LONGEST_BLOCK = 2**24
#: One thread fetches the text and writes the batches, and cannot keep up with more.
_MOST_THREADS = 16
#: What a thread takes for each byte of a block: its text, its cells as they are parsed, and the
#: arrays, which are longest where each number is one digit. One more block waits for each thread.
_BYTES_PER_BYTE = 40


class FileRead(NamedTuple):
    """What is known of a file once it has been read. Unlike its layout, workers can be sent it."""

    path: str
    name: str  #: as messages give it
    sep: str
    names: frozenset[str]
    repeated: tuple[str, ...]
    batches: range
    #: The lines of its last three rows, under −1, −2 and −3, and that of its first, under 0.
    outer_lines: dict[int, int]


class FileBatches:
    """The rows of the files. Each batch has its own types: a column is text or Arrow's numbers.

    The temporary file goes when this does. The copies that workers get do not own it.
    """

    def __init__(
        self, layouts: Sequence[FileLayout], options: CsvOptions, as_text: Container[Hashable]
    ) -> None:
        self.options = options
        self.as_text = as_text  #: the columns that keep their text in any case
        self.parts: list[FileRead] = []
        self.findings: dict[str, Findings] = {}  #: by separator
        self.converted: set[str] = set()  #: the columns whose text some batch no longer has
        self.edges = [0]
        self.offsets = [0]  #: where each batch starts, in rows and in bytes
        left_out = []
        if options.skipfooter and len(layouts) > 1:
            footer = counted(options.skipfooter, "line")
            left_out.append(f"the last {footer} of all {len(layouts):,} files")
        with temporary_file(self, "rows.arrows") as self.path, open(self.path, "wb") as target:
            for layout in layouts:
                n_blank = self._add_file(layout, target)
                left_out += _left_out(layout, n_blank, self.findings[layout.dialect.sep])
        pa.default_memory_pool().release_unused()
        pa.system_memory_pool().release_unused()
        if left_out:
            more = f" and {len(left_out) - 3:,} more" if left_out[3:] else ""
            warn(f"The table leaves out {'; '.join(left_out[:3])}{more}.", UserWarning)

    def read(self, index: int) -> pa.RecordBatch:
        """It is mapped, so only the columns that are used are fetched."""
        check_visible(self.path)
        start, stop = self.offsets[index : index + 2]
        mapped = np.memmap(self.path, mode="r", offset=start, shape=stop - start)
        return pa.ipc.open_stream(pa.py_buffer(mapped)).read_next_batch()

    def _add_file(self, layout: FileLayout, target: BinaryIO) -> int:
        """Gives the number of its lines that have no value."""
        file = layout.file
        sep = layout.dialect.sep
        self.findings.setdefault(sep, Findings(sep, self.options, {}))
        first_batch = len(self.edges) - 1
        first_line = n_blank = 0
        line = layout.n_lines_above + 1
        try:
            with closing(self._parsed(layout)) as results:
                for parsed in results:
                    lines = line + parsed.lines
                    if len(lines):
                        self._add_block(parsed, lines, layout, target)
                        first_line = first_line or lines[0]
                        last_lines = dict(zip((-1, -2, -3), lines[::-1], strict=False))
                    line += parsed.n_lines
                    n_blank += parsed.n_lines - len(lines)
        except LineError as error:
            offset, cause = error.args
            raise file.unreadable(Message(f"Line {line + offset:,} ", cause)) from None
        if first_line:
            batches = range(first_batch, len(self.edges) - 1)
            names = frozenset(layout.names)
            outer = {**last_lines, 0: first_line}
            self.parts.append(
                FileRead(file.path, file.name, sep, names, layout.repeated, batches, outer)
            )
        return n_blank

    def _parsed(self, layout: FileLayout) -> Generator[Parsed, None, None]:
        """In order. The next blocks are parsed meanwhile, by what was known when they were cut."""
        threads, length = _threads_and_block_length(len(layout.names))
        waiting: deque[Future[Parsed]] = deque()
        with ThreadPoolExecutor(threads) as pool:
            for text in blocks(layout, length, self.options.skipfooter):
                known = self.findings[layout.dialect.sep]
                waiting.append(pool.submit(parse, text, layout, known, self.as_text))
                if len(waiting) > threads or not known.cells:
                    yield waiting.popleft().result()
            while waiting:
                yield waiting.popleft().result()

    def _add_block(
        self, parsed: Parsed, lines: Indices, layout: FileLayout, target: BinaryIO
    ) -> None:
        rows = parsed.rows
        sep = layout.dialect.sep
        file = layout.file.name
        cells = [
            (name, trait, FirstCell(self.edges[-1] + at, lines[at], file, rows[name][at].as_py()))
            for name, trait, at in parsed.traits
        ]
        self.findings[sep] = self.findings[sep].extended(cells)
        self.converted.update(parsed.converted)
        with pa.ipc.new_stream(target, rows.schema) as writer:
            writer.write_batch(rows)
        self.edges.append(self.edges[-1] + len(rows))
        self.offsets.append(target.tell())


def _threads_and_block_length(width: int) -> tuple[int, int]:
    threads = min(dask.config.get("num_workers", None) or CPU_COUNT, _MOST_THREADS)
    length = min(max(_BLOCK, _BLOCK_PER_COLUMN * width), _LONGEST_BLOCK)
    budget = current_options().memory_limit
    if budget:
        text_bytes = budget // _BYTES_PER_BYTE
        length = max(min(length, text_bytes // (threads + 1)), _SHORTEST_BLOCK)
        threads = max(min(threads, text_bytes // length - 1), 1)
    return threads, length


def _left_out(layout: FileLayout, n_blank: int, findings: Findings) -> list[str]:
    found = list(layout.left_out)
    if n_blank:
        found.append(f"{counted(n_blank, 'line')} with no value")
    # Those before the first name are labels of the rows, as pandas and R write them.
    after_labels = dropwhile(lambda name: name in layout.unnamed, layout.names)
    filled = [name for name in after_labels if name in layout.unnamed and findings.of(name)]
    if filled:
        found.append(f"the values under no name of their own, in {quoted(filled)}")
    return [f'{each}, in "{layout.file.name}"' for each in found]
