"""Arrow arrays as NumPy's, with no Python object for each row."""

import dataclasses
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import types

from dridge.columns.fields import (
    LevelIndex,
    Levels,
    as_levels,
    occurring,
    renumbered,
    sorted_distinct,
)
from dridge.core.arrays import Array, Indices, Labels, Matrix, Vector
from dridge.sources.common.refusals import other_length
from dridge.sources.common.tabular import Factorized

_LISTS = (
    pa.ListType,
    pa.LargeListType,
    pa.FixedSizeListType,
    pa.ListViewType,
    pa.LargeListViewType,
)
_IN_TENSORS = {pa.float64(), pa.float32(), pa.int64(), pa.int32(), pa.int16(), pa.int8()}
_HOLDS = {
    types.is_floating: "numbers",
    types.is_integer: "numbers",
    types.is_boolean: "numbers",
    types.is_decimal: "numbers",
    types.is_null: "numbers",
    types.is_dictionary: "categories",
    types.is_duration: "durations",
    types.is_temporal: "dates",
    types.is_nested: "records",
}


def stored_type(kind: pa.DataType) -> pa.DataType:
    """The type behind an extension type."""
    return getattr(kind, "storage_type", kind)


def holds(kind: pa.DataType) -> str:
    """What a column of this type holds, in the words of a message."""
    kind = stored_type(kind)
    if isinstance(kind, _LISTS):
        inner = holds(kind.value_type)
        return "lists" if inner == "numbers" else f"lists of {inner}"
    return next((word for is_such, word in _HOLDS.items() if is_such(kind)), "text")


def type_without_views(kind: pa.DataType) -> pa.DataType:
    """Few of Arrow's functions take the views in which polars holds text."""
    if types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, type_without_views(kind.value_type), kind.ordered)
    if types.is_string_view(kind):
        return pa.large_string()
    return pa.large_binary() if types.is_binary_view(kind) else kind


def value_type(kind: pa.DataType) -> pa.DataType:
    """The type of a column's values, apart from dictionaries and views."""
    return type_without_views(kind.value_type if types.is_dictionary(kind) else kind)


def without_views(array: pa.Array) -> pa.Array:
    kind = type_without_views(array.type)
    return array if kind == array.type else array.cast(kind)


def _stored(array: pa.Array) -> pa.Array:
    return without_views(array.storage if isinstance(array, pa.ExtensionArray) else array)


def to_numpy(array: pa.Array) -> NDArray[Any]:
    """A view where that is possible, and else a copy."""
    return array.to_numpy(zero_copy_only=False)


def numbers(array: pa.Array) -> NDArray[np.number]:
    """The values, with NaN for a null. It may be a view."""
    array = _stored(array)
    if array.null_count or not (types.is_floating(array.type) or types.is_integer(array.type)):
        array = array.cast(pa.float64(), safe=False)
    return to_numpy(array)


def as_matrix(batch: pa.RecordBatch) -> Matrix | None:
    """A batch as float64 by columns, if Arrow can convert it in one call, without the GIL."""
    kinds = set(batch.schema.types)
    # Of a mixture without float64, Arrow may choose a type that rounds some of it.
    is_exact = pa.float64() in kinds or kinds == {pa.float32()}
    if not is_exact or not kinds <= _IN_TENSORS:
        return None
    tensor = batch.to_tensor(null_to_nan=True, row_major=False)
    return tensor.to_numpy().astype(np.float64, copy=False)


def list_lengths(array: pa.Array) -> pa.Array:
    """The length of each row's list, or null."""
    return pc.list_value_length(_stored(array))


def lists(array: pa.Array, length: int, whose: str, first_row: int) -> Array:
    """The lists as rows, with NaN for a null."""
    lengths = list_lengths(array).fill_null(length).to_numpy()
    is_other = lengths != length
    if is_other.any():
        at = is_other.argmax()
        raise other_length(whose, first_row + at, lengths[at], length)
    values = numbers(_stored(array).flatten()).reshape(-1, length)
    if not array.null_count:
        return values
    rows = np.full((len(array), length), np.nan)
    rows[to_numpy(array.is_valid())] = values
    return rows


def _encoded(array: pa.Array) -> tuple[Indices, pa.Array]:
    """Each row's place in a dictionary, which is −1 for a null, and that dictionary."""
    array = _stored(array).dictionary_encode()
    indices = array.indices
    if indices.null_count:
        indices = indices.cast(pa.int64()).fill_null(-1)
    return indices.to_numpy(), array.dictionary


def _occurring(indices: Indices, dictionary: pa.Array) -> tuple[Indices, Labels]:
    """The entries that occur and are not missing, and their values."""
    used = occurring(indices, to_numpy(dictionary.is_null(nan_is_null=True)))
    return used, to_numpy(dictionary.take(used))


def _factorize(array: pa.Array) -> tuple[Indices, Labels]:
    """Each row's place among the values that occur, or −1 if it is missing, and those values."""
    indices, dictionary = _encoded(array)
    used, values = _occurring(indices, dictionary)
    return renumbered(indices, used, len(dictionary)), values


def _is_whole_numbers(array: pa.Array) -> bool:
    """These are sorted and looked up faster than they are hashed."""
    return types.is_signed_integer(array.type) and not array.null_count


def distinct(block: pa.RecordBatch) -> list[Levels]:
    found = []
    for array in block.columns:
        if _is_whole_numbers(array):
            found.append(sorted_distinct(array.to_numpy()))
        else:
            found.append(as_levels(_occurring(*_encoded(array))[1]))
    return found


def factorized(block: pa.RecordBatch) -> list[Factorized]:
    return [(codes, as_levels(values)) for codes, values in map(_factorize, block.columns)]


@dataclasses.dataclass
class Coder:
    """Gives the codes of one column's batches, which often have the same dictionary."""

    index: LevelIndex
    dictionary: pa.Array | None = None  #: that of the batch before
    codes: Vector | None = None  #: of each of its entries, and then of a null

    def __call__(self, array: pa.Array) -> Vector | Indices:
        if _is_whole_numbers(array) and self.index.has_close_numbers:
            return self.index.places(array.to_numpy())
        indices, dictionary = _encoded(array)
        if dictionary != self.dictionary:
            self.dictionary = dictionary
            self.codes = None
            if len(dictionary) > len(array):
                # A dictionary may grow with every batch, so a long one is coded only if it recurs.
                return self.index.codes(*_factorize(array))
        if self.codes is None:
            self.codes = np.append(self.index.codes(*_factorize(dictionary)), np.nan)
        return self.codes.take(indices)


def label_dtype(kind: pa.DataType) -> np.dtype[np.generic]:
    """The dtype that `labels` gives where there is no null."""
    return to_numpy(pa.array([], value_type(stored_type(kind)))).dtype


def labels(array: pa.Array) -> Labels:
    """Classes or groups. Equal text is one object, and a null is None, NaN or NaT."""
    if types.is_primitive(array.type) and not array.null_count:
        return to_numpy(array)
    codes, values = _factorize(array)
    if codes.min() < 0:
        missing = np.array([None], values.dtype if values.dtype.kind in "fmM" else object)
        values = np.append(values, missing)
    return values.take(codes)


def first_word(array: pa.Array) -> int:
    """Where a column of text first has something that is no number, or −1."""
    text = _stored(array).cast(pa.large_binary())
    is_number = pc.match_substring_regex(text, r"^\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*$")
    return pc.index(is_number, False).as_py()
