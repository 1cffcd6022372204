"""`dridge.table`. It imports none of the libraries whose tables it stands for."""

import dataclasses
import difflib
import os
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from dridge.columns.schema import Schema
from dridge.core.arrays import Input, is_instance
from dridge.core.errors import quoted
from dridge.core.redaction import redacting_errors
from dridge.sources.common.refusals import type_name
from dridge.sources.tables.origin import ColumnChoice, FrameOrigin, Origin

if TYPE_CHECKING:
    import pandas as pd


class Table:
    """Named columns that have not been read. Made by `dridge.table`."""

    def __init__(self, origin: Origin, choice: ColumnChoice) -> None:
        self._origin = origin
        self._choice = choice

    @property
    def columns(self) -> list[Any]:
        return list(self._choice.names)

    def __getitem__(self, names: object) -> "Table":
        """One column as a vector, or a list of them as a table."""
        listed = self._known(names)
        repeated = [name for name, count in Counter(listed).items() if count > 1]
        if repeated:
            raise ValueError(f"{quoted(repeated)} is picked more than once. Name each column once.")
        return self._with(names=listed, ndim=1 if _is_one(names) else 2)

    def drop(self, names: object) -> "Table":
        """The table without this column, or these."""
        dropped = set(self._known(names))
        return self._with(names=tuple(n for n in self._choice.names if n not in dropped), ndim=2)

    __iter__ = None  # or Python would take it for a sequence, and ask for a column 0

    def __array__(
        self, dtype: DTypeLike | None = None, copy: bool | None = None
    ) -> NDArray[np.generic]:
        values = np.array(self._origin.load(self._choice), dtype)
        return values[:, 0] if self._choice.ndim == 1 else values

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._origin.reader(self._choice).__arrow_c_stream__(requested_schema)

    def __repr__(self) -> str:
        return f"<dridge table of {quoted(self.columns) or 'no columns'}>"

    def _with(self, **changes: Any) -> "Table":
        return Table(self._origin, dataclasses.replace(self._choice, **changes))

    def _known(self, names: Any) -> tuple[Hashable, ...]:
        listed = (names,) if _is_one(names) else tuple(names)
        known = pickable(self)
        absent = [n for n in listed if not isinstance(n, Hashable) or n not in known]
        if absent:
            raise NoColumnError(no_column(self, absent))
        return listed

    def _opened(self, name: str, numeric: bool) -> Input:
        """A source, or else a frame, for the argument `name`."""
        return self._origin.open(self._choice, name, numeric)


class NoColumnError(ValueError, KeyError):
    """Bad input is a `ValueError`, and users of dataframes expect a `KeyError` for this kind."""

    __str__ = ValueError.__str__


def pickable(table: Table) -> set[Hashable]:
    return {*table._choice.names, *table._origin.unlisted}


def no_column(table: Table, absent: Sequence[Hashable], asker: str = "") -> str:
    texts = [str(name) for name in table.columns]
    by_lower = {text.lower(): text for text in texts}
    near = [by_lower[each] for each in difflib.get_close_matches(str(absent[0]).lower(), by_lower)]
    has = f"The nearest it has: {quoted(near)}." if near else f"It has {quoted(texts) or 'none'}."
    asked = asker and f", which {asker} names"
    return f"The table has no column {quoted(absent)}{asked}. {has}" + table._origin.hint


def as_typed(table: Table, names: Sequence[Hashable]) -> Table:
    """A table that gives these columns of a CSV file back as they are typed."""
    return table._with(text=table._choice.text.union(names))


def with_categorical(table: Table, names: Iterable[Hashable]) -> Table:
    """A table in which these columns are named as categorical, and no others."""
    return table._with(categorical=frozenset(names))


def contents(table: Table, as_text: Iterable[Hashable]) -> dict[Hashable, str]:
    """What each column holds, such as "numbers", "text" or "categories".

    A CSV file is parsed for that, and keeps the spelling of the columns to be wanted `as_text`.
    """
    choice = table._choice
    names = tuple(name for name in choice.names if name not in choice.categorical)
    asked = dataclasses.replace(choice, names=names, text=choice.text.union(as_text))
    found = table._origin.holds(asked) if names else []
    return dict.fromkeys(choice.names, "categories") | dict(zip(names, found, strict=True))


def as_pandas(table: Table, names: Sequence[Hashable]) -> "pd.DataFrame":
    """These columns of the rows of a table, whichever it has picked."""
    return table._origin.load(dataclasses.replace(table._choice, names=tuple(names)))


def _whole(origin: Origin, is_bare: bool = False) -> Table:
    names = tuple(name for name in origin.names if name not in origin.unlisted)
    return Table(origin, ColumnChoice(names, categorical=origin.categorical, is_bare=is_bare))


def _is_one(names: object) -> bool:
    return isinstance(names, str | bytes) or not isinstance(names, Iterable)


@redacting_errors
def table(
    source: Any, *, categorical: Hashable | Iterable[Hashable] = (), **reader_options: object
) -> Table:
    """A lazy table, whose columns can be X, y, weights or groups.

    It has `columns`. `t[name]` picks one as a vector, and `t[names]` and `t.drop(names)` pick
    several. Filters and joins are the source's job. `numpy.asarray` and `pyarrow.table` give its
    values back, in the order of its predictions.

    Parameters
    ----------
    source : path, URL, dataframe, query or Arrow object
        A Parquet or CSV file, directory or pattern; a pandas, Dask or polars frame, lazy too; a
        DuckDB relation; an Arrow table, dataset or stream.
    categorical : name or list of names
        Columns that stand for a column of 0 and 1 for each of their levels, as those of a
        categorical dtype do anyway.
    **reader_options
        For files: `storage_options` goes to fsspec. The others go to `pyarrow.dataset.dataset`
        for Parquet. CSV files take `encoding`, `sep`, `quotechar`, `escapechar`, `skiprows`,
        `skipfooter`, `header`, `names`, `decimal`, `thousands`, `na_values`, `keep_default_na`
        and `check_totals`, and need one only where a message asks for it.
    """
    if isinstance(source, str | os.PathLike):
        _require_arrow()
        from dridge.sources.tables.files import open_files

        whole = _whole(open_files(os.fspath(source), reader_options))
    elif reader_options:
        raise ValueError(
            f"{quoted(list(reader_options))} is for reading files, but the source is of type "
            f"{type_name(source)}. Leave it out."
        )
    elif _is_frame(source):
        whole = _whole(FrameOrigin(source))
    else:
        whole = as_table(source)
    if not isinstance(whole, Table):
        raise ValueError(
            f"A table cannot be made from an object of type {type_name(source)}. Pass the path of "
            "Parquet or CSV files, a dataframe, a DuckDB relation, or an Arrow table or stream."
        )
    named = whole._choice.categorical.union(whole._known(categorical))
    return whole._with(categorical=named, is_bare=False)


def _require_arrow() -> None:
    if find_spec("pyarrow") is None:
        raise ImportError('Tables need dridge\'s extra "dataframe". Install that.')


def _is_frame(data: object) -> bool:
    return any(is_instance(data, library, "DataFrame") for library in ("pandas", "dask.dataframe"))


def has_columns(data: Any) -> bool:
    """Whether it is a table or a frame, whose `columns` can be had without reading it."""
    return isinstance(data, Table) or (hasattr(type(data), "iloc") and data.ndim == 2)


def as_table(data: object) -> Any:
    """`data` as a table if it is read through Arrow, and else as it is."""
    if isinstance(data, Table):
        return data
    # Series, pandas frames and labelled or chunked arrays can be streams too.
    is_array = any(hasattr(type(data), name) for name in ("ndim", "dtype", "dims", "num_chunks"))
    is_stream = hasattr(type(data), "__arrow_c_stream__") and not is_array
    if not (
        is_stream
        or is_instance(data, "polars", "LazyFrame")
        or is_instance(data, "pyarrow.dataset", "Dataset", "Scanner")
    ):
        return data
    _require_arrow()
    from dridge.sources.tables.objects import open_object

    return _whole(open_object(data), is_bare=True)


def with_categories_of(fitted: Schema, X: Input) -> Input:
    """X with the columns that are categorical in `fitted` marked so, whatever their dtypes."""
    X = table(X) if _is_frame(X) else as_table(X)
    if not isinstance(X, Table) or len(X.columns) != fitted.n_inputs:
        return X
    choice = X._choice
    names = [choice.names[j] for j in fitted.categorical]
    if fitted.input_names is not None:  # so that columns in another order get the error for that
        fitted_names = {fitted.input_names[j] for j in fitted.categorical}
        names = [name for name in choice.names if str(name) in fitted_names] or names
    return X._with(categorical=choice.categorical.union(names))


def refuse_unrelated_queries(tables: Mapping[str, Table], names: Sequence[str]) -> None:
    """Refuse to pair the rows of a query with those of anything else among the inputs `names`."""
    origins = {name: each._origin for name, each in tables.items()}
    for name, origin in origins.items():
        others = [other for other in names if origins.get(other) is not origin]
        if origin.is_query and others:
            raise ValueError(
                f"{name} is a query, and {others[0]} does not come from the same run of it. Rows "
                "are paired by position, and a query that joins, groups or samples gives them in "
                "no fixed order. Pick both as columns t[names] of one t = dridge.table(query), "
                "or convert both with numpy.asarray(t[names]); or if its order is fixed, "
                "pass its result, as collect() gives it in polars and df() in DuckDB."
            )


def refuse_bare_query(table: Table, name: str) -> None:
    """Refuse to give a result for each row of a run of a query that the user cannot see."""
    if table._origin.is_query and table._choice.is_bare:
        raise ValueError(
            f"{name} is a query, which may give its rows in another order at each run, so a result "
            "for each could not be put beside them. Make t = dridge.table(query), which runs it "
            "once, and pass t[columns]. numpy.asarray(t[name]) gives any other column in the same "
            "order."
        )
