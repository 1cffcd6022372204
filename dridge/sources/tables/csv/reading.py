"""One reading of a table's files, on threads, into a temporary file of Arrow batches."""

from collections import deque
from collections.abc import Collection, Generator, Hashable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import BinaryIO, NamedTuple

import dask.config
import numpy as np
import pyarrow as pa
from dask.system import CPU_COUNT

from dridge.core.errors import Message, counted, quoted, warn
from dridge.core.options import current_options
from dridge.core.redaction import redacting_errors
from dridge.sources.common.temporary import temporary_file
from dridge.sources.tables.csv.blocks import blocks
from dridge.sources.tables.csv.dialect import LineError
from dridge.sources.tables.csv.layout import FileLayout
from dridge.sources.tables.csv.options import CsvOptions
from dridge.sources.tables.csv.parsing import Parsed, parse
from dridge.sources.tables.csv.traits import Findings, FirstCell, Trait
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
    """What is known of a file once it has been read."""

    path: str
    name: str  #: as messages give it
    sep: str
    names: frozenset[str]
    repeated: tuple[str, ...]
    batches: range
    first_line: int  #: of its first row
    last_lines: list[int]  #: of its last few


class FileBatches:
    """The rows of the files. Each batch has its own types: a column is text or Arrow's numbers.

    The temporary file goes when this does. The copies that workers get do not own it.
    """

    def __init__(
        self, layouts: Sequence[FileLayout], options: CsvOptions, as_text: Collection[Hashable]
    ):
        self.options = options
        self.parts: list[FileRead] = []
        self.findings: dict[str, Findings] = {}  #: by separator
        self.converted: set[str] = set()  #: the columns whose text some batch no longer has
        self.edges = [0]
        self.offsets = [0]  #: where each batch starts, in rows and in bytes
        with temporary_file(self, "rows.arrows") as path, open(path, "wb") as target:
            _Spooling(self, layouts, as_text, target).run()
        self.path = path

    def read(self, index: int) -> pa.RecordBatch:
        """It is mapped, so only the columns that are used are fetched."""
        check_visible(self.path)
        start, stop = self.offsets[index : index + 2]
        mapped = np.memmap(self.path, mode="r", offset=start, shape=stop - start)
        return pa.ipc.open_stream(pa.py_buffer(mapped)).read_next_batch()


def _threads_and_block_length(width: int) -> tuple[int, int]:
    threads = min(dask.config.get("num_workers", None) or CPU_COUNT, _MOST_THREADS)
    length = min(max(_BLOCK, _BLOCK_PER_COLUMN * width), _LONGEST_BLOCK)
    budget = current_options().memory_limit
    if budget:
        length = max(min(length, budget // (_BYTES_PER_BYTE * (threads + 1))), _SHORTEST_BLOCK)
        threads = max(min(threads, budget // (_BYTES_PER_BYTE * length) - 1), 1)
    return threads, length


class _Spooling:
    def __init__(
        self,
        batches: FileBatches,
        layouts: Sequence[FileLayout],
        as_text: Collection[Hashable],
        target: BinaryIO,
    ) -> None:
        self.batches = batches
        self.layouts = layouts
        self.as_text = as_text
        self.target = target
        width = max(len(layout.names) for layout in layouts)
        self.threads, self.length = _threads_and_block_length(width)
        self.pool = ThreadPoolExecutor(self.threads)

    @redacting_errors
    def run(self) -> None:
        left_out = []
        count = self.batches.options.skipfooter
        if count and len(self.layouts) > 1:
            left_out.append(f"the last {counted(count, 'line')} of all {len(self.layouts):,} files")
        with self.pool:
            for layout in self.layouts:
                left_out += self._read(layout)
        pa.default_memory_pool().release_unused()
        pa.system_memory_pool().release_unused()
        if left_out:
            more = f" and {len(left_out) - 3:,} more" if len(left_out) > 3 else ""
            warn(f"The table leaves out {'; '.join(left_out[:3])}{more}.", UserWarning)

    def _read(self, layout: FileLayout) -> list[str]:
        """Gives what was left out of the file."""
        found = self.batches
        file = layout.file
        sep = layout.dialect.sep
        found.findings.setdefault(sep, Findings(sep, found.options, {}))
        first_batch = len(found.edges) - 1
        n_blank = 0
        line = len(layout.preamble.splitlines()) + 1
        first_line = 0
        last_lines = []
        try:
            with closing(self._parsed(layout)) as results:
                for parsed in results:
                    if parsed.rows is not None:
                        self._keep(parsed.rows, parsed, layout, line)
                        first_line = first_line or line + int(parsed.lines[0])
                        last_lines = (line + parsed.lines[-3:]).tolist()
                    line += parsed.n_lines
                    n_blank += parsed.n_lines - len(parsed.lines)
        except LineError as error:
            offset, cause = error.args
            raise file.unreadable(Message(f"Line {line + offset:,} ", cause)) from None
        own = range(first_batch, len(found.edges) - 1)
        if own:
            names = frozenset(layout.names)
            found.parts.append(
                FileRead(
                    file.path, file.name, sep, names, layout.repeated, own, first_line, last_lines
                )
            )
        return _left_out(layout, n_blank, found.findings[sep])

    def _parsed(self, layout: FileLayout) -> Generator[Parsed, None, None]:
        """In order. The next blocks are parsed meanwhile, by what was known when they were cut."""
        waiting: deque[Future[Parsed]] = deque()
        findings = self.batches.findings
        sep = layout.dialect.sep
        with closing(blocks(layout, self.length, self.batches.options.skipfooter)) as texts:
            for text in texts:
                waiting.append(self.pool.submit(parse, text, layout, findings[sep], self.as_text))
                if len(waiting) > self.threads or not findings[sep].cells:
                    yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()

    def _keep(self, rows: pa.RecordBatch, parsed: Parsed, layout: FileLayout, line: int) -> None:
        found = self.batches
        sep = layout.dialect.sep
        known = found.findings[sep]
        cells: dict[str, dict[Trait, FirstCell]] = {}
        for name, trait, row in parsed.traits:
            if trait not in known.of(name):
                place = found.edges[-1] + row, line + int(parsed.lines[row]), layout.file.name
                cells.setdefault(name, {})[trait] = FirstCell(*place, rows[name][row].as_py())
        found.findings[sep] = known.with_cells(cells)
        found.converted.update(set(layout.names).difference(parsed.texts))
        with pa.ipc.new_stream(self.target, rows.schema) as writer:
            writer.write_batch(rows)
        found.edges.append(found.edges[-1] + len(rows))
        found.offsets.append(self.target.tell())


def _left_out(layout: FileLayout, n_blank: int, findings: Findings) -> list[str]:
    found = list(layout.left_out)
    if n_blank:
        found.append(f"{counted(n_blank, 'line')} with no value")
    # Those before the first name are labels of the rows, as pandas and R write them.
    first_named = next((j for j, n in enumerate(layout.names) if n not in layout.unnamed), 0)
    unnamed = [name for name in layout.names[first_named:] if name in layout.unnamed]
    filled = [name for name in unnamed if findings.of(name)]
    if filled:
        found.append(f"the values under no name of their own, in {quoted(filled)}")
    return [f'{each}, in "{layout.file.name}"' for each in found]
