"""Finds the columns in which a table of traits or covariates has the ids of genotyped samples."""

from typing import TYPE_CHECKING

from dridge.core.errors import quoted
from dridge.sources.common.row_ids import counts_from_zero
from dridge.sources.genotypes.sample_ids import SampleIds, id_names
from dridge.sources.tables.table import Table, as_pandas, as_typed

if TYPE_CHECKING:
    import pandas as pd

#: Where no name tells, ids are looked for among the values of this many columns.
_SEARCHED = 32


def ids_in(table: Table, samples: SampleIds, name: str) -> "pd.Index":
    """The ids as a pandas index that is named after their columns, or None if there are none.

    Those columns need not be among the columns that `table` has picked.
    """
    names = list(table._origin.names)
    named = id_names(names)
    if named:
        frame = as_pandas(table, named)
        if any(dtype.kind not in "Oiuf" for dtype in frame.dtypes):  # as "F" is taken for false
            frame = as_pandas(as_typed(table, named), named)
        return frame.set_index(named).index
    frame = as_pandas(table, list(dict.fromkeys(names[:_SEARCHED])))
    found = [column for column, values in frame.items() if _holds_ids(values, samples)]
    if not found:
        return None
    ids = frame.set_index(found[0]).index
    is_text = ids.dtype.kind == "O"
    is_in_order = ids.astype(str).tolist() == samples.iid.tolist()
    if len(found) > 1 or not (is_text or is_in_order or samples.are_beyond_rows(ids)):
        raise ValueError(
            f"The table of {name} may have the ids of the genotyped samples in {quoted(found)}. "
            'Call the column that has them "IID", or add one.'
        )
    return ids


def _holds_ids(column: "pd.Series", samples: SampleIds) -> bool:
    """A column of parents has ids too, but few different ones."""
    if column.dtype.kind not in "Oiuf" or counts_from_zero(column):
        return False
    present = column.dropna()
    if not all(isinstance(each, str | int | float) for each in present.head(1).tolist()):
        return False
    labels = present.set_axis(present).index
    return 2 * samples.n_shared(labels) > min(len(samples), len(column))
