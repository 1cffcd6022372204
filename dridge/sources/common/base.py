"""The interface of a source, and the window of it that one task reads."""

from __future__ import annotations

import copy
import uuid
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, starmap
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from dask.task_spec import DataNode, GraphNode, Task, TaskRef
from numpy.typing import DTypeLike

from dridge.backends import Workspace
from dridge.columns.schema import Schema
from dridge.core.arrays import Array, is_on_gpu
from dridge.core.edges import Edges
from dridge.core.limits import MOST_COLUMNS, MOST_ROWS, check_limit
from dridge.core.on_demand import da
from dridge.sources.common.cursor import Cursor
from dridge.sources.common.plain import as_tensor

if TYPE_CHECKING:
    from dridge.engine import Executor
    from dridge.sources.xarray.labels import RowLabels

Graph = dict[Hashable, GraphNode]
Region = tuple[slice, slice]  #: rows and columns


class Source(ABC):
    """An input seen as a chunked matrix. A vector is a matrix of one column."""

    #: Whether its chunks are computed by other Dask tasks, not read by the task that uses them.
    computed = False
    #: Whether `shape[0]` is the true number of rows. If not, each chunk has a nominal length.
    counted = True
    #: Whether it is larger than memory for all we know, so that results should be lazy too.
    lazy = True
    on_gpu = False
    library: str | None = None  #: the module of the user's GPU tensor, whose kind results take
    #: Whether its blocks are SciPy sparse arrays.
    sparse = False
    #: Whether reading it means waiting for a network.
    remote = False
    #: The memory that reading it takes once in a process, however many tasks read.
    shared_bytes = 0
    #: The coordinates along the rows of an input that has named dimensions.
    row_labels: RowLabels | None = None
    #: The name of the dimension that its rows are along, if it has one.
    row_dim: str | None = None
    #: A label for each row: a pandas index, an xarray variable, an `UnreadIndex` or `SampleIds`.
    row_ids: Any = None
    inputs: Sequence[Source] = ()  #: those that a view is made from
    #: Along each axis, where its chunks start, unless that follows from `chunk_shape`.
    chunk_edges: Sequence[Edges | None] = (None, None)

    def __init__(
        self, name: str, n_rows: int, schema: Schema, dtype: DTypeLike, chunk_shape: tuple[int, int]
    ) -> None:
        check_limit(name, n_rows, "rows", MOST_ROWS)
        check_limit(name, schema.width, "columns", MOST_COLUMNS)
        self.name = name  #: the argument it was passed as, for messages
        self.schema = schema
        self.shape = (int(n_rows), schema.width)
        self.dtype = np.dtype(dtype)  #: of the blocks that it yields
        #: The largest unit of reading; (1, 1) where any part can be read alone.
        self.chunk_shape = chunk_shape
        self.key = f"open-{name}-{uuid.uuid4().hex}"

    def __getstate__(self) -> dict[str, object]:
        # Workers have no use for a label for every row, or for what this process has sent them.
        own = ("row_labels", "row_ids", "_shipped")
        return {name: value for name, value in vars(self).items() if name not in own}

    def for_tasks(self) -> Self:
        """A copy with only what reading takes, since a cluster is sent it for every pass."""
        other = copy.copy(self)
        other.schema = self.schema.for_tasks()
        return other

    def node_in(self, graph: Graph) -> TaskRef:
        if self.key not in graph:
            graph[self.key] = DataNode(self.key, self.for_tasks())
        return TaskRef(self.key)

    @property
    def everything(self) -> Region:
        return slice(0, self.shape[0]), slice(0, self.shape[1])

    @property
    def nbytes(self) -> int:
        # Multiplied here, since even the smallest fit asks for it many times.
        return self.shape[0] * self.shape[1] * self.dtype.itemsize

    @property
    def label_bytes(self) -> int:
        """The memory of the columns' labels, which a view shares with its inputs."""
        return max(self.schema.label_bytes, sum(each.label_bytes for each in self.inputs))

    @property
    def may_hold_nan(self) -> bool:
        # A Dask array of integers does not say whether its chunks are masked.
        return self.dtype.kind == "f" or (self.computed and self.dtype.kind in "biu")

    @property
    def stored_columns(self) -> tuple[Schema, int]:
        """The user's columns, by which a message names a place, and where its own start in them."""
        return self.schema, 0

    def working_bytes(self, axis: int) -> int:
        """The memory for working out each line of a tile, in a pass along this `axis`."""
        return 0

    def prepare(self, executor: Executor, axis: int) -> None:  # noqa: B027
        """Find out whatever it must know before a pass along this `axis` can read it."""

    def edge_before(self, axis: int, position: int) -> int:
        """The last chunk boundary at or before `position`."""
        edges = self.chunk_edges[axis]
        if edges is None:
            return position - position % self.chunk_shape[axis]
        return edges[bisect_right(edges, position) - 1]

    def cuts(self, axis: int, start: int, stop: int, length: int) -> list[int]:
        """Cut a range into pieces of at most `length`, at chunk boundaries where there are any."""
        edges = [start]
        while edges[-1] + length < stop:
            edge = self.edge_before(axis, edges[-1] + length)
            edges.append(edge if edge > edges[-1] else edges[-1] + length)
        return [*edges, stop] if stop > start else edges

    @abstractmethod
    def read_bytes(self, n_rows: int, n_columns: int) -> int:
        """Host memory that a task needs to hold a block of this shape, decoding included."""

    @abstractmethod
    def part(self, rows: slice, columns: slice, graph: Graph) -> Task:
        """A task argument that evaluates to a `Window`. Adds to `graph` what that refers to."""

    @abstractmethod
    def fingerprint(self) -> str:
        """Text that changes when the data does, as far as that can be seen cheaply."""

    def whole(self) -> Window:
        """All of a source that is not `computed`, for a task that runs outside any graph."""
        graph: Graph = {}
        part = self.part(*self.everything, graph)
        return part({key: node() for key, node in graph.items()})

    def collections(self) -> list[da.Array]:
        """The Dask collections whose keys `part` refers to."""
        return []

    def for_cluster(self, axis: int) -> Source:
        """This source in a form that workers in other processes can scan along `axis`."""
        return self

    def with_row_count(self) -> Source:
        """This source with `counted` true, which may take a pass."""
        return self

    def assume_chunk_height(self, height: int) -> None:
        """Set the nominal length of each chunk of a source that is not `counted`."""
        self.shape = (self.shape[0] // self.chunk_shape[0] * height, self.shape[1])
        self.chunk_shape = (height, self.chunk_shape[1])

    def wrap(self, result: Any, columns: Schema) -> Any:
        """Dress `result`, one row for each of this source's, as the user's input was dressed."""
        if self.library is not None and is_on_gpu(result):
            return as_tensor(result, self.library)
        return result if self.row_labels is None else self.row_labels.wrap(result, columns)


class Readable(Source):
    """A source that each task reads for itself."""

    @abstractmethod
    def read(self, rows: slice, columns: slice, workspace: Workspace) -> Array:
        """A 2-D block, not to be written to, and valid until this thread reads the next."""

    def blocks(self, regions: list[Region], workspace: Workspace) -> Iterator[Array]:
        """Read `regions` in order. Sources that can read ahead do so here."""
        return (self.read(rows, columns, workspace) for rows, columns in regions)

    def cursor(self, region: Region, axis: int, length: int, workspace: Workspace) -> Cursor:
        """Reads along `axis`, in blocks at most `length` long and whole in the other direction."""
        return Cursor(self.blocks(self.strips(region, axis, length), workspace), axis)

    def strips(self, region: Region, axis: int, length: int) -> list[Region]:
        """`region` in pieces that are at most `length` long along `axis`."""
        rows, columns = region
        edges = self.cuts(axis, region[axis].start, region[axis].stop, length)
        spans = starmap(slice, pairwise(edges))
        return [(rows, span) if axis else (span, columns) for span in spans]

    def part(self, rows: slice, columns: slice, graph: Graph) -> Task:
        return Task(None, Window, self.node_in(graph), rows, columns, (rows.start, columns.start))

    def whole(self) -> Window:
        return Window(self, *self.everything, (0, 0))


@dataclass(frozen=True)
class Window:
    """The rectangle of a source that belongs to one task."""

    source: Readable
    rows: slice
    columns: slice
    corner: tuple[int, int]  #: where it lies in the user's input
    partition: int | None = None  #: in place of the corner's row, where lengths are unknown
    #: Names a row by its number, where the user knows it by another.
    row_name: Callable[[int], str] | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.stop - self.rows.start, self.columns.stop - self.columns.start

    def cursor(self, axis: int, length: int, workspace: Workspace) -> Cursor:
        """Reads along `axis`, in blocks at most `length` long and whole in the other direction."""
        return self.source.cursor((self.rows, self.columns), axis, length, workspace)

    def row(self, index: int) -> str:
        """One of its rows as error messages name it."""
        if self.row_name is not None:
            return self.row_name(self.corner[0] + index)
        if self.partition is not None:
            return f"row {index:,} of partition {self.partition:,}"
        return f"row {self.corner[0] + index:,}"


def matrix_shape(shape: tuple[float, ...], name: str) -> Schema:
    """The columns of an input of this shape."""
    if len(shape) not in (1, 2):
        raise ValueError(
            f"{name} has {len(shape)} dimensions, shape {shape}. "
            "Pass one row for each sample and one column for each variable."
        )
    return Schema(int(shape[1]) if len(shape) == 2 else 1, len(shape))


def is_features(name: str) -> bool:
    """Whether an input is X or one of its blocks. Only those may have categories."""
    return name == "X" or name.startswith('X["')
