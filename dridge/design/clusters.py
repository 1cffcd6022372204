"""The clusters of the rows, for clustered standard errors. A number for each row is held."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dridge.core.arrays import Indices, Input
from dridge.core.memory import array_bytes
from dridge.design.columns import column_range
from dridge.design.data import Data
from dridge.design.groups import LabelledGroups
from dridge.design.labels import factorize_pairs
from dridge.design.pending_views import column_names
from dridge.engine import Executor
from dridge.sources import aligned, open_source
from dridge.sources.tables.table import Table

_ONE_OR_TWO = "cluster takes a vector with a label for each row, or two such vectors."


class Clusters(NamedTuple):
    """The rows of a cell are in one cluster of each clustering."""

    of_cells: list[Indices]  #: for each clustering, the cluster of each cell
    nbytes: int

    @property
    def n_cells(self) -> int:
        return len(self.of_cells[0])


def cluster_inputs(cluster: Any, X: Any) -> dict[str, Input]:
    """By role: one input, or the two of a pair or of a table's columns. A name is a column of X."""
    names = column_names(X)

    def column_or_itself(item: object) -> Input:
        return X[item] if isinstance(item, str) and item in names else item

    if len(column_names(cluster)) > 1:
        cluster = [cluster[name] for name in cluster.columns]
    if isinstance(cluster, list | tuple) and cluster and _is_vector(column_or_itself(cluster[0])):
        if len(cluster) > 2:
            raise ValueError(f"{_ONE_OR_TWO} It has {len(cluster):,}.")
        return {f"cluster[{place}]": column_or_itself(each) for place, each in enumerate(cluster)}
    return {} if cluster is None else {"cluster": column_or_itself(cluster)}


def _is_vector(item: object) -> bool:
    """As against one label."""
    if isinstance(item, str | bytes | np.generic):
        return False
    return isinstance(item, Table) or hasattr(item, "__len__") or hasattr(item, "shape")


def with_clusters(data: Data, roles: list[str]) -> tuple[Data, Clusters]:
    """The data with each row's cell as its "groups". That is −1 if the row lacks a label."""
    data = data.with_row_count()
    sources = [data.sources[role] for role in roles]
    n_columns = sum(source.shape[1] for source in sources)
    if n_columns > 2:
        raise ValueError(f"{_ONE_OR_TWO} It has {n_columns:,}.")
    if sources[0].shape[1] == 2:
        sources = [column_range(sources[0], slice(j, j + 1)) for j in range(2)]
    found = [LabelledGroups([each.name], [each], drop_missing=True) for each in sources]
    cells = found[0].row_codes
    of_cells = [np.arange(len(found[0].keys))]
    if len(found) == 2:
        n_bytes = array_bytes(pairs_and_sorting=(5, len(cells)))
        Executor.start(here=True).estimate(
            f"Pairing the clusters of {len(cells):,} rows", n_bytes
        ).require()
        width = max(len(found[1].keys), 1)
        pairs, cells = factorize_pairs(cells, found[1].row_codes, width)
        of_cells = list(np.divmod(pairs.astype(np.intp), width))
    groups = open_source(cells, "cluster", numeric=False)
    rest = {role: source for role, source in data.sources.items() if role not in roles}
    data = replace(data, sources=aligned({**rest, "groups": groups}))
    return data, Clusters(of_cells, cells.nbytes + sum(each.nbytes for each in of_cells))
