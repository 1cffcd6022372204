"""`dridge.select` and `dridge.lagged`: what users ask for. Each becomes a view when opened."""

import copy
import dataclasses
import numbers
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, Self, TypeGuard

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse

from dridge.columns.schema import Schema
from dridge.core.arrays import Indices, Input, Labels, is_instance
from dridge.core.errors import warn
from dridge.core.limits import check_limit, length_of
from dridge.design.lags import Lagged, LaggedTable
from dridge.design.positions import as_indices, check_mask, positions_of
from dridge.design.runs import find_runs, interleaving
from dridge.design.selected import Selected, selected_columns, with_labels_of
from dridge.design.selected_table import selected_rows
from dridge.sources import Source
from dridge.sources.alignment import checked_and_aligned
from dridge.sources.along import along, axis_of
from dridge.sources.common.refusals import type_name
from dridge.sources.opening import is_dask_frame
from dridge.sources.tables.table import Table, as_table, has_columns, with_categories_of

#: What has to be opened for some inputs, by name: the data, and whether it must be numbers.
Leaves = dict[str, tuple[Input, bool]]
#: Makes a source from the leaves, once they are open.
Build = Callable[[Mapping[str, Source]], Source]


def is_blocks(X: Input) -> TypeGuard[dict[str, Input]]:
    """SciPy's DOK format is a dict too."""
    return isinstance(X, dict) and not issparse(X)


def column_names(data: Any) -> list[Any]:
    """Those of a table or a frame. Anything else has none."""
    return list(data.columns) if has_columns(data) else []


class PendingView(ABC):
    """An input that stands for a view of another."""

    data: Input
    kind: str  #: as its repr names it

    @abstractmethod
    def unfold(self, name: str, numeric: bool, leaves: Leaves) -> Build:
        """Add to `leaves` what it is made from, so that all of a call's data is opened together."""

    def of(self, data: Input) -> Self:
        """The same view of other data."""
        other = copy.copy(self)
        other.data = data
        return other

    def __repr__(self) -> str:
        inner = repr(self.data) if isinstance(self.data, PendingView) else type_name(self.data)
        return f"<dridge {self.kind} of {inner}>"


def unfold(data: object, name: str, numeric: bool, leaves: Leaves) -> Build:
    if isinstance(data, PendingView):
        return data.unfold(name, numeric, leaves)
    leaves[name] = data, numeric
    return lambda opened: opened[name]


def names_its_rows(data: object) -> bool:
    """Whether the user has said which dimension gives them."""
    if not isinstance(data, PendingView):
        return False
    return getattr(data, "sample_dim", None) is not None or names_its_rows(data.data)


def with_categories(fitted: Schema, data: Input) -> Input:
    """`data` with the columns that are categorical in `fitted` marked so, whatever their dtypes."""
    if not fitted.categorical:
        return data
    if not isinstance(data, PendingView):
        return with_categories_of(fitted, data)
    if isinstance(data, PendingLags):  # whose columns were named after their lags
        first = fitted.fields[: len(fitted.fields) // len(data.lags)]
        fitted = Schema.of_table([dataclasses.replace(field, name=None) for field in first])
    return data.of(with_categories(fitted, data.data))


def select(
    X: Input,
    *,
    rows: object = None,
    columns: object = None,
    sample_dim: str | int | None = None,
    missing_value: ArrayLike | None = None,
) -> PendingView | dict[str, Any]:
    """A lazy view of some rows and columns of an input, to pass as X, y, weights or groups.

    Chunks that hold none of them are not read.

    Parameters
    ----------
    X : any input
        Of a dict of blocks, the same rows are taken from each block.
    rows, columns : slice, boolean mask, positions or text labels, optional
        Positions and labels are taken in the order given. A mask of columns may have the shape of
        the dimensions that are flattened. A mask with labels must have them in X's order. Whole
        numbers are positions, unless they are an index of the same name as X's, or sample ids.
    sample_dim : name or axis, optional
        The dimension that gives the rows; by default the first. The others are flattened in C
        order, before `columns` applies.
    missing_value : scalar, optional
        A code that means NaN.
    """
    if missing_value is not None and np.ndim(missing_value):
        raise ValueError(
            f"missing_value must be one value; got {missing_value!r}. For several, select again."
        )
    if is_blocks(X):
        if columns is not None:
            raise ValueError("X is a dict of blocks. Select the columns of each block by itself.")
        return {
            key: select(each, rows=rows, sample_dim=sample_dim, missing_value=missing_value)
            for key, each in X.items()
        }
    X = as_table(X)
    if columns is not None and sample_dim in (None, 0) and has_columns(X):
        X, columns = _narrowed(X, columns)
    is_nan = missing_value != missing_value
    return PendingSelection(X, rows, columns, sample_dim, None if is_nan else missing_value)


@dataclasses.dataclass(eq=False, repr=False)
class PendingSelection(PendingView):
    data: Input
    rows: object
    columns: object
    sample_dim: str | int | None
    code: object  #: the value that means NaN, if any does
    kind = "selection"

    @property
    def only_names_rows(self) -> bool:
        return self.rows is None and self.columns is None and self.code is None

    def unfold(self, name: str, numeric: bool, leaves: Leaves) -> Build:
        is_nested = isinstance(self.data, PendingView)
        data = self.data if is_nested else along(self.data, name, numeric, self.sample_dim)
        build = unfold(data, name, numeric, leaves)

        def view(opened: Mapping[str, Source]) -> Source:
            source = build(opened)
            if is_nested and axis_of(self.sample_dim, name, (source.row_dim, None)):
                raise ValueError(
                    f"{name} is a view already, whose rows are settled. Give sample_dim to the "
                    "innermost select."
                )
            return source if self.only_names_rows else self._of(source.with_row_count())

        return view

    def _of(self, source: Source) -> Source:
        n, p = source.shape
        name = source.name
        schema = source.schema
        kinds = "biufO" if isinstance(self.code, numbers.Number) else "MmSTUO"
        if self.code is not None and source.dtype.kind not in kinds:
            raise ValueError(
                f"missing_value is {self.code!r}, which {name}, of dtype {source.dtype}, cannot "
                "hold. Give a value of the same kind."
            )
        rows = positions_of(self.rows, n, source.row_ids, "rows", name)
        if schema.categorical:
            if self.columns is not None or self.code is not None:
                raise ValueError(
                    f"{name} has categorical columns, so select can only take rows, or columns of "
                    "the table itself, once each. Replace missing codes in the table."
                )
            return selected_rows(source, rows)
        across = positions_of(
            _flat(self.columns, schema, name), p, _column_labels(schema), "columns", name
        )
        view = Selected(source, rows, across, selected_columns(schema, across), self.code)
        return with_labels_of(source, rows, view)


def _narrowed(data: Any, columns: object) -> tuple[Input, object]:
    """The table or frame to select from, and the columns that are still to be selected.

    Distinct columns are picked at once, so that the others need not be numbers.
    """
    names = list(data.columns)
    labels = np.array(list(map(str, names))) if isinstance(data, Table) else data.columns
    at = as_indices(positions_of(columns, len(names), labels, "columns", "X"))
    if not len(at) or len(set(at)) < len(at):
        return data, columns
    if isinstance(data, Table) or is_dask_frame(data):
        return data[[names[j] for j in at]], None
    return data.iloc[:, at], None


def _flat(columns: Any, schema: Schema, name: str) -> object:
    """A mask over the flattened dimensions as a vector."""
    if is_instance(columns, "xarray", "DataArray") and {*columns.dims} == {*schema.dims}:
        columns = columns.transpose(*schema.dims)
        from dridge.sources.xarray.labels import schema_of

        if columns.dtype == bool:
            theirs = schema_of(columns.variable, schema.dims, columns.coords.variables)
            schema.check_matches(theirs, "the mask of columns", "the array")
    else:
        check_mask(columns, _stacked_labels(schema), "columns", name)
    if len(schema.sizes) > 1 and np.shape(columns) == schema.sizes:
        return np.ravel(columns)
    return columns


def _stacked_labels(schema: Schema) -> dict[str, Labels] | None:
    """Where columns have several labels, as flattened or stacked dimensions give them: each."""
    coordinates = schema.flat_coordinates()
    levels = [each.name for each in schema.coordinates if each.is_level]
    found = {key: coordinates[key] for key in (*schema.dims, *levels) if key in coordinates}
    return found if len(found) > 1 else None


def _column_labels(schema: Schema) -> Labels | None:
    if schema.names is not None:
        return np.array(schema.names)
    return next((c.values for c in schema.coordinates if (c.name,) == schema.dims), None)


def lagged(
    X: Input, lags: object, *, groups: Input = None, fill: float | None = None
) -> PendingView:
    """A lazy view of all the columns of X at the first lag, then at the second, and so on.

    At a lag, row i holds row i − lag of X. No lag is stored. Where there is no such row the
    lag is unknown: fits and scores leave row i out, and predictions take the training means for
    those columns.

    Parameters
    ----------
    X : any input but a dict
        A vector is one column.
    lags : int or list of ints
        In rows. A negative lag looks ahead.
    groups : any input, optional
        A label for each row. A lag does not reach beyond the run of rows with the same label,
        so a panel must be sorted by group and then by time.
    fill : float, optional
        The value of X outside the data and outside each run, such as 0 for a stimulus that was
        off. Every row is then fitted. A categorical column has no level there.
    """
    if is_blocks(X):
        raise ValueError(
            "X is a dict of blocks. Lag each by itself: "
            "{name: dridge.lagged(block, lags) for name, block in X.items()}."
        )
    check_limit("lagged", length_of(lags), "lags")
    values = np.atleast_1d(np.asarray(lags))
    if values.ndim != 1 or not values.size or values.dtype.kind not in "iu":
        raise ValueError(f"lags must be a list of whole numbers of rows; got {lags!r}.")
    if fill is not None and not (isinstance(fill, numbers.Real) and np.isfinite(float(fill))):
        raise ValueError(
            f"fill must be a finite number, or None to leave out rows with unknown lags; got "
            f"{fill!r}."
        )
    fill = None if fill is None else float(fill)
    return PendingLags(as_table(X), values.astype(np.intp), groups, fill)


@dataclasses.dataclass(eq=False, repr=False)
class PendingLags(PendingView):
    data: Input
    lags: Indices
    groups: Input
    fill: float | None
    kind = "lags"

    def unfold(self, name: str, numeric: bool, leaves: Leaves) -> Build:
        builds = [unfold(self.data, name, True, leaves)]
        if self.groups is not None:
            own = f"the groups of {name}"
            while own in leaves:
                own = f"the outer {own.removeprefix('the ')}"
            builds.append(unfold(self.groups, own, False, leaves))
        return lambda opened: self._of(*(build(opened).with_row_count() for build in builds))

    def _of(self, source: Source, groups: Source | None = None) -> Source:
        """It reads the `groups`, and nothing else."""
        if 0 in source.shape:
            return source  # which is refused as any empty input is
        n = source.shape[0]
        runs = np.array([0, n]) if groups is None else self._runs(source, groups)
        kind = LaggedTable if source.schema.categorical else Lagged
        view = with_labels_of(source, range(n), kind(source, self.lags, runs, self.fill))
        if groups and view.row_ids is None:  # so that they are held against the other inputs
            view.row_ids = groups.row_ids
        return view

    def _runs(self, source: Source, groups: Source) -> Indices:
        checked_and_aligned({source.name: source, groups.name: groups})
        if groups.shape[1] != 1:
            raise ValueError(
                f"The groups of lagged have shape {groups.shape}. They need one value for each "
                f"row of {source.name}."
            )
        runs, labels = find_runs(groups)
        problem = interleaving(runs, labels, self.lags, source.name)
        if problem and self.fill is None:
            raise ValueError(problem)
        if problem:
            warn(problem, UserWarning)
        return runs
