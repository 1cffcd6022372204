"""Arrow arrays as NumPy's, with no Python object for each row."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dridge.columns.fields import LevelIndex, Levels, as_levels, sorted_distinct
from dridge.core.arrays import Array, Indices, Labels, Mask, Matrix, Vector
from dridge.sources.common.refusals import other_length
from dridge.sources.common.tabular import Factorized, code_table

_is = pa.types
_LISTS = [_is.is_list, _is.is_large_list, _is.is_fixed_size_list]
_LISTS += [_is.is_list_view, _is.is_large_list_view]
_IN_TENSORS = {pa.float64(), pa.float32(), pa.int64(), pa.int32(), pa.int16(), pa.int8()}
_HOLDS = {
    "numbers": (_is.is_floating, _is.is_integer, _is.is_boolean, _is.is_decimal, _is.is_null),
    "categories": (_is.is_dictionary,),
    "durations": (_is.is_duration,),
    "dates": (_is.is_temporal,),
    "records": (_is.is_nested,),
}


def stored_type(kind: pa.DataType) -> pa.DataType:
    return getattr(kind, "storage_type", kind)


def holds(kind: pa.DataType) -> str:
    """What a column of this type holds, in the words of a message."""
    kind = stored_type(kind)
    if any(is_a(kind) for is_a in _LISTS):
        inner = holds(kind.value_type)
        return "lists" if inner == "numbers" else f"lists of {inner}"
    return next((word for word, tests in _HOLDS.items() if any(t(kind) for t in tests)), "text")


def type_without_views(kind: pa.DataType) -> pa.DataType:
    """Few of Arrow's functions take the views in which polars holds text."""
    if _is.is_dictionary(kind):
        return pa.dictionary(kind.index_type, type_without_views(kind.value_type), kind.ordered)
    if _is.is_string_view(kind):
        return pa.large_string()
    return pa.large_binary() if _is.is_binary_view(kind) else kind


def without_views(array: pa.Array) -> pa.Array:
    kind = type_without_views(array.type)
    return array if kind == array.type else array.cast(kind)


def _stored(array: pa.Array) -> pa.Array:
    return without_views(array.storage if isinstance(array, pa.ExtensionArray) else array)


def numbers(array: pa.Array) -> NDArray[np.number]:
    """The values, with NaN for a null. It may be a view."""
    array = _stored(array)
    if array.null_count or not (_is.is_floating(array.type) or _is.is_integer(array.type)):
        array = array.cast(pa.float64(), safe=False)
    return array.to_numpy(zero_copy_only=False)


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
    """Of each row's list, or null."""
    return pc.list_value_length(_stored(array))


def lists(array: pa.Array, length: int, whose: str, first_row: int) -> Array:
    """The lists as rows, with NaN for a null."""
    lengths = list_lengths(array).fill_null(length).to_numpy()
    other = lengths != length
    if other.any():
        at = int(np.argmax(other))
        raise other_length(whose, first_row + at, int(lengths[at]), length)
    values = numbers(_stored(array).flatten()).reshape(-1, length)
    if not array.null_count:
        return values
    rows = np.full((len(array), length), np.nan)
    rows[array.is_valid().to_numpy(zero_copy_only=False)] = values
    return rows


def _encoded(array: pa.Array) -> tuple[Indices, pa.Array]:
    """Each row's place in a dictionary, which is one past its end for a null, and that."""
    array = _stored(array)
    array = array if _is.is_dictionary(array.type) else array.dictionary_encode()
    indices = array.indices
    if indices.null_count:
        indices = indices.cast(pa.int64()).fill_null(len(array.dictionary))
    return indices.to_numpy(), array.dictionary


def _values(dictionary: pa.Array) -> tuple[Labels, Mask]:
    """Its values, and which of them are missing. Integers beside a null are not rounded."""
    absent = dictionary.is_null(nan_is_null=True).to_numpy(zero_copy_only=False)
    if not absent.any():
        return dictionary.to_numpy(zero_copy_only=False), absent
    present = dictionary.filter(~absent).to_numpy(zero_copy_only=False)
    values = np.zeros(len(absent), present.dtype)
    values[~absent] = present
    return values, absent


def _is_whole_numbers(array: pa.Array) -> bool:
    """These are sorted and looked up faster than they are hashed."""
    return bool(_is.is_signed_integer(array.type) and not array.null_count and len(array))


def _occurring(indices: Indices, dictionary: pa.Array) -> tuple[Indices, Levels]:
    """The places in a dictionary of the values that occur and are not missing, and those."""
    occurs = np.zeros(len(dictionary) + 1, bool)
    occurs[indices] = True
    occurs = occurs[:-1]
    values, absent = _values(dictionary if occurs.all() else dictionary.filter(occurs))
    return np.flatnonzero(occurs)[~absent], as_levels(values[~absent])


def distinct(block: pa.RecordBatch) -> list[Levels]:
    found = []
    for array in block.columns:
        if _is_whole_numbers(array):
            found.append(sorted_distinct(array.to_numpy()))
        else:
            found.append(_occurring(*_encoded(array))[1])
    return found


def factorized(block: pa.RecordBatch) -> list[Factorized]:
    found = []
    for indices, dictionary in map(_encoded, block.columns):
        codes = indices.astype(np.intp)
        used, levels = _occurring(codes, dictionary)
        if len(used) < len(dictionary) or codes.max(initial=0) == len(dictionary):
            places = np.full(len(dictionary) + 1, -1)
            places[used] = np.arange(len(used))
            codes = places.take(codes)
        found.append((codes, levels))
    return found


class Coder:
    """Gives the codes of one column's batches, which often have the same dictionary."""

    def __init__(self, index: LevelIndex) -> None:
        self._index = index
        self._dictionary: pa.Array | None = None
        self._codes: Vector | None = None

    def __call__(self, array: pa.Array) -> Vector:
        if _is_whole_numbers(array) and self._index.has_close_numbers:
            return self._index.places(array.to_numpy()).astype(np.float64)
        indices, dictionary = _encoded(array)
        if self._dictionary is None or not dictionary.equals(self._dictionary):
            self._dictionary = dictionary
            self._codes = None
            if len(dictionary) > len(array):
                # A dictionary may grow with every batch, so a long one is coded only if it recurs.
                indices, dictionary = _encoded(_stored(array).dictionary_decode())
                return code_table(self._index, *_values(dictionary)).take(indices)
        if self._codes is None:
            self._codes = code_table(self._index, *_values(dictionary))
        return self._codes.take(indices)


def label_dtype(kind: pa.DataType) -> np.dtype[np.generic]:
    """That of `labels` where there is no null."""
    kind = kind.value_type if _is.is_dictionary(kind) else stored_type(kind)
    return pa.array([], type_without_views(kind)).to_numpy(zero_copy_only=False).dtype


def labels(array: pa.Array) -> Labels:
    """Classes or groups. Equal text is one object, and a null is None, NaN or NaT."""
    dtype = label_dtype(array.type)
    is_plain = dtype.kind != "O" and not _is.is_dictionary(array.type)
    if is_plain and (dtype.kind in "fmM" or not array.null_count):
        return _stored(array).to_numpy(zero_copy_only=False)
    indices, dictionary = _encoded(array)
    values, absent = _values(dictionary)
    if not (array.null_count or absent.any()):
        return values.take(indices)
    found = np.full(len(values) + 1, None, dtype if dtype.kind in "fmM" else object)
    found[:-1][~absent] = values[~absent]
    return found.take(indices)


def first_word(array: pa.Array) -> int | None:
    """Where a column of text first has something that is no number."""
    text = _stored(array).cast(pa.large_binary())
    is_number = pc.match_substring_regex(text, r"^\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*$")
    at = pc.index(is_number, False).as_py()
    return None if at < 0 else at
