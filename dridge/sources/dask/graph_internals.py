"""All that dridge knows of Dask beyond its public interface, so that a release breaks one file.

`dask.dataframe` is optional. It is imported only where a frame, or a graph of one, is at hand.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

from dask._task_spec import convert_legacy_graph
from dask.highlevelgraph import MaterializedLayer
from dask.task_spec import GraphNode, Task
from dask.typing import Key
from dask.utils import M

from dridge.core.on_demand import da
from dridge.sources.common.base import Graph

if TYPE_CHECKING:
    import dask.dataframe as dd
    import pandas as pd
    import partd
    from dask.dataframe.dask_expr._expr import Expr
    from dask.dataframe.shuffle import maybe_buffered_partd

Frame: TypeAlias = "dd.DataFrame | dd.Series"

#: The column that tells a shuffle which partition each row goes to.
TARGET_COLUMN = "_partitions"
#: How the names begin of the tasks that put a partition together after a shuffle.
_SHUFFLES = ("simpleshuffle-", "taskshuffle-", "p2pshuffle-", "hashjoinp2p-", "broadcastjoin-")
#: Operations on a frame that leave each row its place and its label.
_KEEP_LABELS = (
    "ArrowStringConversion",
    "Assign",
    "AsType",
    "Binop",
    "Categorize",
    "Drop",
    "Fillna",
    "GetDummies",
    "Projection",
    "RenameFrame",
    "ToFrame",
    "Unaryop",
)
#: Operations that may send a row to another partition, before they are lowered to shuffles.
_MOVE_ROWS = (
    "BaseSetIndexSortValues",
    "GroupByBase",
    "JoinRecursive",
    "Merge",
    "ShuffleBase",
    "Unique",
)


def reading_task(key: Hashable, *call: object, reads: bool) -> Task:
    """A task that, if it `reads` data, a cluster holds back until a worker is free for it."""
    return Task(key, *call, _data_producer=reads)


def meta_of(collection: da.Array | dd.DataFrame | dd.Series) -> Any:
    """The empty array, frame or series that stands for a chunk of a Dask collection."""
    return collection._meta


def _is(expression: Expr, *classes: str) -> bool:
    """`isinstance` by name, since Dask moves its expressions from one private module to another."""
    return any(each.__name__ in classes for each in type(expression).__mro__)


def share_partitions(frame: Frame, other: Frame) -> bool:
    """Whether two frames are worked out partition by partition from the same rows."""
    from dask.dataframe.dask_expr._expr import are_co_aligned

    return (
        frame.npartitions == other.npartitions
        and are_co_aligned(frame.expr, other.expr)
        and _draws(frame.expr).keys() == _draws(other.expr).keys()
    )


def readers(frame: dd.Series) -> list[Frame]:
    """The frames that `frame` starts from."""
    return [_collection(each) for each in frame.expr.walk() if _is(each, "IO")]


def moves(frame: dd.Series) -> set[str]:
    """The names of the shuffles, sorts, merges and groupings behind a frame."""
    return {each._name for each in frame.expr.walk() if _is(each, *_MOVE_ROWS)}


def partition_counts(joined: dd.Series) -> set[int]:
    """The numbers of partitions of the frames that `map_partitions` was given."""
    return {each.npartitions for each in joined.expr.dependencies()}


def with_own_draws(frames: Mapping[str, Frame]) -> dict[str, Frame]:
    """`frames`, with each `sample` and `random_split` in them as Dask would compute it alone.

    They draw by partition, and so their rows depend on which files the optimiser joins. A split
    without a seed draws afresh whenever it is rewritten, so the frames share one rewriting.
    """
    expressions = {name: frame.expr for name, frame in frames.items()}
    draws = {key: draw for each in expressions.values() for key, draw in _draws(each).items()}
    for draw in draws.values():
        own = draw.optimize(fuse=False)
        expressions = {name: each.substitute(draw, own) for name, each in expressions.items()}
    return {name: _collection(each) for name, each in expressions.items()}


def _draws(expression: Expr) -> dict[str, Expr]:
    """The last random draws on each path to `expression`, by name."""
    found = {}
    seen = set()
    stack = [expression]
    while stack:
        each = stack.pop()
        if each._name in seen:
            continue
        seen.add(each._name)
        if _is(each, "Sample", "Split"):
            found[each._name] = each
        else:
            stack.extend(each.dependencies())
    return found


def stated_lengths(frame: Frame) -> tuple[int, ...]:
    """The rows of each partition if metadata has them, as Parquet's does, and else nothing."""
    from dask.dataframe.dask_expr._expr import Lengths, Literal

    try:
        lengths = Lengths(frame.expr).simplify()
    except Exception:  # the optimiser fails on some frames that can be computed without it
        return ()
    return tuple(lengths.value) if isinstance(lengths, Literal) else ()


def before_dummies(frame: Frame) -> Frame:
    """A frame with partitions as long as this one's, taken ahead of `get_dummies` if it can be."""
    *_, earliest = [frame.expr, *(e.frame for e in _lineage(frame.expr) if _is(e, "GetDummies"))]
    return _collection(earliest)


def held_index(frame: Frame) -> pd.Index | None:
    """The index of a frame that has the rows of a pandas frame as they stand, and else None."""
    *_, first = _lineage(frame.expr)
    if _is(first, "FromPandas") and first.operand("_partitions") is None:
        return first.frame.index
    return None


def _lineage(expression: Expr) -> Iterator[Expr]:
    """`expression` and its forerunners, for as long as they have the same rows."""
    from dask.dataframe.dask_expr._expr import are_co_aligned

    yield expression
    inputs = [each for each in expression.dependencies() if each.ndim]
    if _is(expression, "Concat") and expression.axis == 1 and are_co_aligned(*inputs):
        lineages = [list(_lineage(each)) for each in inputs]
        if len({each[-1]._name for each in lineages}) == 1:
            yield from max(lineages, key=lambda each: sum(_is(e, "GetDummies") for e in each))
    elif _is(expression, "Binop"):
        # With two frames, pandas would join the indexes.
        if len(inputs) == 1:
            yield from _lineage(inputs[0])
    elif _is(expression, *_KEEP_LABELS):
        yield from _lineage(inputs[0])


def _collection(expression: Expr) -> dd.DataFrame | dd.Index | dd.Series:
    from dask.dataframe.dask_expr import new_collection

    return new_collection(expression)


def _task_roles() -> dict[Callable[..., object], str]:
    """The functions that decide the order of a frame's rows, and what each does."""
    from dask.dataframe import methods, multi, shuffle
    from dask.dataframe.dask_expr import _expr, _shuffle

    return {
        methods.sample: "draw",
        _expr.pd_split: "draw",
        shuffle.set_partitions_pre: "divide",
        _shuffle.SortValuesBlockwise.operation: "sort values",
        M.sort_index: "sort index",
        multi.merge_chunk: "merge",
        _shuffle.DiskShuffle._shuffle_group: "spill",
        shuffle.collect: "collect",
    }


def frame_tasks(array: da.Array) -> Iterator[tuple[str, Key, Task]]:
    """The role, key and task of each step behind a Dask array that bears on the order of rows."""
    if "dask.dataframe" not in sys.modules:
        return
    roles = {id(function): role for function, role in _task_roles().items()}
    # A frame leaves its tasks written out, so the symbolic layers of arrays need no unrolling.
    for layer in array.dask.layers.values():
        for key, task in _unfused(layer if isinstance(layer, MaterializedLayer) else {}):
            function = task[0] if type(task) is tuple and task else getattr(task, "func", None)
            name = str(key[0]) if isinstance(key, tuple) and len(key) == 2 else ""
            if id(function) in roles:
                yield roles[id(function)], key, task
            elif type(function).__name__ == "maybe_buffered_partd":
                yield "open store", key, task
            elif name.startswith("diskshuffle-"):  # one that has been put in order already
                yield "collected", key, task
            elif name.startswith(_SHUFFLES):
                yield "gather", key, task
            elif name.startswith("inter-broadcastjoin-"):
                yield "join", key, task
            elif name.startswith(("read_parquet", "readparquet")) and ("-fused-" in name or key[1]):
                yield "read files", key, task


def is_barrier(key: Hashable) -> bool:
    """Whether this is the middle of a peer-to-peer shuffle, which a cluster knows by its name."""
    return isinstance(key, str) and key.startswith("shuffle-barrier-")


def unbuffered_store(factory: maybe_buffered_partd, folder: str) -> partd.core.Interface:
    """The store that `factory` makes, in `folder`, without its 2 GB buffer in memory."""
    return type(factory)(factory.encode_cls, buffer=False, tempdir=folder)()


def store_settings(factory: maybe_buffered_partd) -> tuple[str | None, bool]:
    """Where `factory` puts its store, and whether it is still in the process that made it."""
    return factory.tempdir, factory.buffer  # pickling switches the buffer off


def _unfused(graph: Mapping[Key, object]) -> Iterator[tuple[Key, Task]]:
    for key, task in graph.items():
        if isinstance(task, Task) and task.has_subgraph():
            yield from _unfused(task.args[0])
        else:
            yield key, task


def with_tasks_replaced(
    graph: Mapping[Key, object], replace: Callable[[Hashable, Task], Task]
) -> Graph:
    """`graph` with `replace` applied to each task, those that are fused into others included."""

    def visit(key: Hashable, task: GraphNode) -> GraphNode:
        if not isinstance(task, Task):
            return task
        if not task.has_subgraph():
            return replace(key, task)
        inner = {name: visit(name, each) for name, each in task.args[0].items()}
        if all(each is task.args[0][name] for name, each in inner.items()):
            return task
        return Task(key, task.func, inner, *task.args[1:], _data_producer=task.data_producer)

    return {key: visit(key, task) for key, task in convert_legacy_graph(dict(graph)).items()}


def computed(frame: dd.Index) -> pd.Index:
    """A frame, a series or an index in pandas, with the rows that a fit draws from it."""
    return with_own_draws({"frame": frame})["frame"].compute()
