"""The attributes by which the CF conventions say that stored numbers are not the values."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from dask.base import tokenize
from numpy.typing import ArrayLike, DTypeLike

from dridge.backends import Workspace
from dridge.core.arrays import Array
from dridge.core.errors import printable
from dridge.core.memory import array_bytes
from dridge.sources.common.base import Readable, Region, Source
from dridge.sources.common.derived import Derived

MISSING_CODES = ("_FillValue", "missing_value")
SCALING = ("scale_factor", "add_offset")
PACKING = (*MISSING_CODES, *SCALING, "_Unsigned")


@dataclass(frozen=True)
class Packing:
    """value = stored × `scale` + `offset`, and it is missing where stored is one of `codes`."""

    codes: tuple[float, ...] = ()
    scale: float = 1
    offset: float = 0
    is_unsigned: bool = False  #: whether integers that are stored with a sign have none

    @classmethod
    def of(cls, attributes: Mapping[str, Any], dtype: np.dtype[np.generic], name: str) -> "Packing":
        if dtype.kind not in "iuf":
            return cls()
        numbers = {}
        for key in (*MISSING_CODES, *SCALING):
            if attributes.get(key) is not None:
                numbers[key] = _numbers(attributes[key], key, name)
        codes = np.concatenate([numbers.get(key, []) for key in MISSING_CODES])
        if dtype.kind == "f":  # an attribute may have more digits than the data
            with np.errstate(over="ignore"):
                codes = codes.astype(dtype)
        return cls(
            tuple(codes[codes == codes].tolist()),
            numbers.get("scale_factor", 1),
            numbers.get("add_offset", 0),
            dtype.kind == "i" and "true" in str(attributes.get("_Unsigned")).lower(),
        )

    @property
    def scales(self) -> bool:
        return self.scale != 1 or self.offset != 0

    def __call__(self, stored: Array) -> Array:
        is_missing = np.isin(stored, self.codes)
        if self.is_unsigned:
            stored = stored.astype(f"u{stored.itemsize}")
            is_missing |= np.isin(stored, self.codes)
        values = stored.astype(np.float64)
        values[is_missing] = np.nan
        values *= self.scale
        values += self.offset
        return values


#: The stored numbers are the values.
UNPACKED = Packing()


def _numbers(given: ArrayLike, key: str, name: str) -> Array:
    """An attribute as one number if it is of the `SCALING`, and else as a vector."""
    try:
        numbers = np.asarray(given, np.float64)
        return numbers.item() if key in SCALING else numbers.ravel()
    except (TypeError, ValueError):
        raise ValueError(
            f"{name} has the attribute {key} = {printable(given)[:80]}, which is not a number, so "
            f"its values cannot be decoded. Mend the attribute, or decode {name}[...] yourself."
        ) from None


def decoded(stored: Readable, packing: Packing) -> Readable:
    return stored if packing == UNPACKED else Decoded(stored, packing, np.float64)


class Decoded(Derived):
    """Stored numbers, unpacked and masked a block at a time."""

    def __init__(
        self, stored: Readable, decode: Callable[[Array], Array], dtype: DTypeLike
    ) -> None:
        super().__init__(stored, stored.shape[0], stored.schema, dtype, stored.chunk_shape)
        self.decode = decode

    def read_bytes(self, n_rows: int, n_columns: int) -> int:
        block = (n_rows, n_columns)
        decoding = array_bytes(self.dtype, last=block, masked=block, scaled=block)
        masks = array_bytes(bool, masks=(2, *block))
        return self.stored.read_bytes(n_rows, n_columns) + decoding + masks

    def derive(self, stored: Array, region: Region, workspace: Workspace) -> Array:
        return self.decode(stored)

    def for_cluster(self, axis: int) -> Source:
        self.stored.for_cluster(axis)  # it is read where it lies, unless this refuses
        return self

    def fingerprint(self) -> str:
        return tokenize(self.stored.fingerprint(), self.decode)
