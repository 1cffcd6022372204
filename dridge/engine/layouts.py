"""The ways that a pass could be cut into tiles, blocks and tasks, and the memory of each."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from dridge.backends import Backend
from dridge.backends.transfer import pinned_bytes
from dridge.core.memory import MB, array_bytes, count_within
from dridge.engine.budget import shrinking
from dridge.engine.resources import Resources
from dridge.sources import Source

FAN_IN = 4
#: Sparse tiles of this many lines are worth the fixed time that each takes to cut.
LONG_TILE = 1024
#: What a running task costs whatever its data: a stack, BLAS's buffers, the allocator's slack.
_TASK_OVERHEAD = 4 * MB
#: A chunk that is being stored is held as computed, as copied and as compressed, beside the next.
_WRITTEN_COPIES = 4
_WRITER_OVERHEAD = MB


@dataclass(frozen=True)
class Cost:
    """The memory that a pass needs beyond reading, in bytes. A line is a row or a column."""

    line: int  #: working space for each line of a tile
    tile: int  #: the number of lines in a tile that is fastest
    result: int = 0  #: one task's result
    task: int = 0  #: anything else that a running task holds
    shared: int = 0  #: held once in each process throughout
    finish: int = 0  #: needed by the caller to use the result
    output: int = 0  #: for each line, where a task returns a value for each
    work: int = 0  #: the bytes that could be read in the time one line takes, if that is more
    lazy: bool = False  #: whether the output goes on to tasks that are not ours, such as a store's
    streamed: bool = False  #: whether the caller takes the results as they come, unmerged


def tile_lines(backend: Backend, width: int) -> int:
    """The lines in a tile of this width: few enough for the cache, enough for BLAS's full speed."""
    for_blas = min(1024, count_within(32 * MB, line=width))
    return max(count_within(backend.tile_bytes, line=width), for_blas)


@dataclass(frozen=True)
class Layout:
    tile: int
    blocks: tuple[int, ...]
    task_length: int
    decodes: int
    concurrency: int
    in_rounds: bool
    per_task: int
    memory: int
    device_memory: int
    reading: tuple[int, ...]  #: the memory that each input takes in one task

    @property
    def slowness(self) -> float:
        """Rough relative time, by which layouts that fit are ranked."""
        each = (1 + self.decodes) * (1 + 64 / self.tile) * (1.2 if self.in_rounds else 1)
        return each / self.concurrency


def round_up(value: int, step: int) -> int:
    return -(-value // step) * step


@dataclass(frozen=True)
class LayoutSearch:
    """Lists the layouts of one pass: every size of block, at every concurrency."""

    sources: Sequence[Source]
    axis: int
    cost: Cost
    resources: Resources
    backend: Backend
    repeatable: bool

    @property
    def length(self) -> int:
        return self.sources[0].shape[self.axis]

    def line_bytes(self, source: Source) -> int:
        return max(source.nbytes // source.shape[self.axis], 1)

    def dense_line_bytes(self, source: Source) -> int:
        return array_bytes(source.dtype, line=source.shape[1 - self.axis])

    def layouts(self, spare_bytes: float = 0) -> list[Layout]:
        """All of them, or just the fastest if that is one task within `spare_bytes`."""
        lead = self.sources[0]
        cost = self.cost
        line = max(cost.line, self.dense_line_bytes(lead), 1)
        tile_bytes = min(cost.tile, self.length) * line
        chunk = math.prod(lead.chunk_shape) * lead.nbytes // math.prod(lead.shape)
        if lead.remote:  # where a block that is shorter than a chunk means fetching that again
            chunk = max(chunk, lead.chunk_shape[self.axis] * self.line_bytes(lead))
        largest = max(64 * MB, lead.nbytes // 2, chunk, tile_bytes)
        smallest = max(min(16 * line, 16 * MB, tile_bytes), line)
        cuts = (
            self.cut(max(min(tile_bytes, cap) // line, 1), cap)
            for cap in shrinking(largest, smallest)
        )
        fastest = next(cuts)
        whole = self.layout(*fastest, 1, False)
        is_one_task = whole.task_length >= self.length and whole.decodes == 1
        if is_one_task and whole.memory < spare_bytes and self.backend.device == "cpu":
            return [whole]
        threads = self.resources.threads
        counts = sorted({max(threads * k // 8, 1) for k in range(9)}, reverse=True)
        return [
            self.layout(*cut, count, in_rounds)
            for cut in dict.fromkeys([fastest, *cuts])
            for count in counts
            for in_rounds in (False, True)
        ]

    def cut(self, tile: int, cap: int) -> tuple[int, tuple[int, ...], int]:
        """The lines in a tile, in each input's blocks of at most `cap` bytes, and in a task."""
        lead = self.sources[0]
        if not lead.counted:
            return tile, (tile,) * len(self.sources), lead.chunk_shape[0]
        if not lead.computed:
            wanted = max(tile, LONG_TILE) if lead.sparse else tile
        elif self.resources.client is None or lead.chunk_shape[self.axis] == 1:
            wanted = max(tile, max(8 * MB, 4 * self.cost.result) // self.line_bytes(lead))
        else:
            wanted = 1  # a task for each chunk, so that the chunk need not move
        first = self.block(lead, wanted, cap)
        task = first if lead.computed else first * self.blocks_in_task(first)
        # What other tasks compute, or this one returns, is held for the whole task.
        whole = [self.line_bytes(source) for source in self.sources[1:] if source.computed]
        for line in filter(None, [*whole, self.cost.output]):
            most = min(cap, (4 if self.cost.streamed else 64) * MB)
            task = min(task, max(most // line // first, 1) * first)
        others = [self.block(other, first, cap) for other in self.sources[1:]]
        return tile, (first, *others), task

    def block(self, source: Source, wanted: int, cap: int) -> int:
        """Whole chunks if `cap` allows one, and else an equal share of one."""
        chunk = min(source.chunk_shape[self.axis], self.length)
        most = max(cap // self.line_bytes(source), 1)
        if chunk > most:
            return math.ceil(chunk / math.ceil(chunk / most))
        return min(round_up(wanted, chunk), most // chunk * chunk, self.length)

    @property
    def work_bytes(self) -> int:
        return self.length * max(sum(map(self.line_bytes, self.sources)), self.cost.work)

    def blocks_in_task(self, block: int) -> int:
        n_blocks = math.ceil(self.length / block)
        shortest = math.ceil(n_blocks / self.n_tasks())
        if self.resources.client is not None or self.repeatable or self.cost.output:
            return shortest
        threads = self.resources.threads

        def busiest(length: int) -> int:
            """The most blocks that one thread gets."""
            whole, rest = divmod(n_blocks, length * threads)
            return whole * length + min(rest, length)

        # A task takes some milliseconds to start and to merge, and no other process waits for
        # work. So there are two waves or more, and no more than it takes to end together.
        fewest = max(self.work_bytes // (128 * MB * threads), 2)
        for waves in range(fewest, fewest + 4):
            length = math.ceil(n_blocks / (waves * threads))
            if length > shortest and busiest(length) <= 1.03 * busiest(shortest):
                return length
        return shortest

    def n_tasks(self) -> int:
        """Enough to keep every thread busy to the end, and few enough that merging is cheap."""
        resources = self.resources
        cost = self.cost
        total = self.work_bytes
        threads = 1 if self.repeatable else resources.threads * max(resources.workers, 1)
        if resources.client is None and self.backend.device == "cuda" and not self.repeatable:
            # Each result is copied to the host, and threads help only to read and stage tiles.
            wanted = 1 if self.sources[0].on_gpu else threads
        elif resources.client is None:
            wanted = max(64, 8 * threads, total // (256 * MB))
        else:
            # Each result crosses the network, so only tasks that would run long are cut finer.
            wanted = max(64 if self.repeatable else 16, 8 * threads, total // (2048 * MB))
            # Whole waves of tasks, and no more than the scheduler deals out in about half a minute.
            wanted = min(wanted, max(2**14 // threads, 2) * threads)
        # Each task waits once for its first block, which is long from a remote store.
        least = (128 if self.sources[0].remote else 16) * MB
        worthwhile = total // max(least, 8 * cost.result)
        count = min(wanted, max(worthwhile, min(threads, total // max(8 * MB, cost.result)), 1))
        return count if count > 64 else 2 ** int(math.log2(count))

    def layout(
        self, tile: int, blocks: tuple[int, ...], task_length: int, threads: int, in_rounds: bool
    ) -> Layout:
        lead = self.sources[0]
        cost = self.cost
        axis = self.axis
        n_tasks = math.ceil(self.length / task_length)
        concurrency = min(threads, n_tasks)
        chunk = min(lead.chunk_shape[axis], self.length)
        decodes = math.ceil(chunk / blocks[0]) if lead.counted else 1
        # Left to itself, Dask would cut up each chunk once and keep all the pieces.
        in_rounds = (
            in_rounds or cost.streamed or (lead.computed and decodes > 1)
        ) and n_tasks > concurrency

        reading = []
        for source, block in zip(self.sources, blocks, strict=True):
            shape = (task_length if source.computed else block, source.shape[1 - axis])
            made_dense = 2 * tile * self.dense_line_bytes(source) if source.sparse else 0
            reading.append(source.read_bytes(*(shape[::-1] if axis else shape)) + made_dense)
        working = tile * cost.line + cost.task + cost.result
        per_task = _TASK_OVERHEAD + sum(reading) + task_length * cost.output
        device_memory = 0
        if self.backend.device == "cpu":
            per_task += working
        else:
            # Two tiles are on the device, and reach it in pieces through pinned buffers.
            staged = 2 * tile * sum(self.dense_line_bytes(s) for s in self.sources if not s.on_gpu)
            per_task += pinned_bytes(staged // 2) + cost.result
            device_memory = concurrency * (working + staged + cost.shared)

        # Results wait for their siblings at each level of the tree, and a merge makes two more.
        leaves = concurrency if in_rounds else n_tasks
        levels = math.ceil(math.log(leaves, FAN_IN))
        waiting = min((FAN_IN - 1) * levels, leaves - concurrency)
        if in_rounds:
            waiting += 1
        if n_tasks > 1:
            waiting += 2
        memory = cost.shared + concurrency * per_task + waiting * cost.result
        if cost.lazy:
            # Every thread of the scheduler may be writing a result, whatever the plan allows ours.
            writers = min(self.resources.threads, n_tasks)
            memory += writers * (_WRITER_OVERHEAD + _WRITTEN_COPIES * task_length * cost.output)
        return Layout(
            tile,
            blocks,
            task_length,
            decodes,
            concurrency,
            in_rounds,
            per_task + cost.result,
            memory,
            device_memory,
            tuple(reading),
        )
