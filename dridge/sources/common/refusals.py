"""Errors for objects that are no matrix, each with the object's type and a way in."""

from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager

from dridge.core.errors import advice, printable, quoted
from dridge.sources.common.base import is_features

_ANY_WAY = (
    "Pass a NumPy, Dask, zarr or SciPy sparse array, or a dataframe. An object that has a shape "
    "and a dtype, and gives its rows when sliced, can be wrapped with dask.array.from_array."
)
CONVERT = (
    "If it is of numbers, convert it, or give the reader the file's decimal, thousands and "
    "na_values."
)
_WAYS = {
    "anndata.AnnData": "Pass its matrix, {name}.X, or one of its layers.",
    "dask.Bag": "Make it a dataframe with to_dataframe().",
    "dask.Delayed": "Give it a shape with dask.array.from_delayed.",
    "netCDF4.Dataset": "Pass one of its variables.",
    "netCDF4.Variable": "Keep its file open during the call.",
    "pyarrow.ParquetFile": "Give its path to dridge.table.",
    "torch.MaskedTensor": 'Pass {name}.to_tensor(float("nan")).',
    "torch.Tensor": "Pass a dense tensor that holds values, or a SciPy sparse array.",
}
_FLATTENED_BY = {
    "h5py.Dataset": "dridge.select({name}, sample_dim=0)",
    "netCDF4.Variable": "xarray.open_dataset(path)[name]",
    "zarr.Array": "dridge.select({name}, sample_dim=0)",
}


class NotNumbersError(ValueError, TypeError):
    """Bad input is a `ValueError`, and for this kind scikit-learn expects a `TypeError`."""


def type_name(data: object) -> str:
    """Its library and its class, as in "polars.LazyFrame"."""
    library = type(data).__module__.partition(".")[0]
    return printable(f"{library}.{type(data).__name__}".removeprefix("builtins."))


def not_an_array(data: object, name: str, reason: str = "") -> ValueError:
    way = _WAYS.get(type_name(data), _ANY_WAY)
    if isinstance(data, Mapping):
        way = "Only X may be a dict of blocks. If it holds columns, pass pandas.DataFrame({name})."
    elif isinstance(data, Iterator):
        way = "A fit may read its input twice: collect the rows, or give batches to partial_fit."
    elif hasattr(type(data), "matvec"):
        way = "An operator has no rows. Pass its matrix: {name} @ numpy.eye({name}.shape[1])."
    return ValueError(
        f"{name} is of type {type_name(data)}, which cannot be read as an array"
        f"{reason and f' ({reason})'}. {way.format(name=name)}"
    )


@contextmanager
def converting(data: object, name: str) -> Iterator[None]:
    """Another library's refusal to give up the values of `data` becomes our own."""
    try:
        yield
    except (MemoryError, OSError, Warning):
        raise
    except Exception as error:
        raise not_an_array(data, name, printable(error)) from error


def remedy_for(held: str, name: str, column: str | None, numbers: str = CONVERT) -> str:
    """What to do about a `column` of the input `name` that holds something other than numbers."""
    if held == "categories" and not name.startswith("X"):
        return "Only X may have them. Convert the column, or leave it out."
    if held != "text":
        return "Convert the column, or leave it out."
    if not (name.endswith("X") or is_features(name)):
        return numbers
    if column is None:
        return f'If it is of labels, convert it with astype("category"). {numbers}'
    labels = advice(
        "If it is of labels, give the table {categorical}. ", categorical=printable(column)
    )
    return labels + numbers + " Or leave it out."


def cannot_be_levels(name: str, column: Hashable) -> ValueError:
    return ValueError(
        f"The column {quoted([column])} of {name} is named as categorical, but holds lists or "
        "records. Give it one level in each row, or make a column of 0 and 1 for each level."
    )


def other_length(whose: str, row: int, found: int, length: int) -> ValueError:
    return ValueError(
        f"{whose} has a list of {found:,} at row {row:,}, where its first has {length:,}. Give "
        "every row a list of the same length, or a null."
    )


def checked_axis(data: object, shape: tuple[float, ...], name: str, axis: int | None) -> int:
    """The axis of the rows of `data`. Unless that is given, it must be a vector or a matrix."""
    if axis is None and len(shape) > 2:
        way = _FLATTENED_BY.get(type_name(data), "numpy.reshape({name}, (len({name}), -1))")
        raise ValueError(
            f"{name} has {len(shape)} dimensions: it is of type {type_name(data)}, with shape "
            f"{tuple(shape)}. Give it one row for each sample, with {way.format(name=name)}."
        )
    if not shape:
        raise not_an_array(data, name, "it is a single value")
    return axis or 0
