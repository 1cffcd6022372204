"""The attributes by which the CF conventions say that stored numbers are not the values."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from dask.base import tokenize
from numpy.typing import ArrayLike, DTypeLike

from dridge.backends import Workspace
from dridge.core.arrays import Array
from dridge.core.errors import printable
from dridge.core.memory import array_bytes
from dridge.sources.common.base import Readable, Region, Source

MISSING_CODES = ("_FillValue", "missing_value")
SCALING = ("scale_factor", "add_offset")
PACKING = (*MISSING_CODES, *SCALING, "_Unsigned")


@dataclass(frozen=True)
class Packing:
    """value = stored × `scale` + `offset`, and it is missing where stored is one of `codes`."""

    codes: tuple[float, ...]
    scale: float
    offset: float
    is_unsigned: bool  #: whether integers that are stored with a sign have none

    @classmethod
    def of(
        cls, attributes: Mapping[str, object], dtype: np.dtype[np.generic], name: str
    ) -> "Packing | None":
        """None if the stored numbers are the values."""
        if dtype.kind not in "iuf":
            return None
        codes = np.concatenate([_numbers(attributes, key, [], name) for key in MISSING_CODES])
        if dtype.kind == "f":  # an attribute may have more digits than the data
            with np.errstate(over="ignore"):
                codes = codes.astype(dtype)
        packing = cls(
            tuple(codes[codes == codes].tolist()),
            _number(attributes, "scale_factor", 1, name),
            _number(attributes, "add_offset", 0, name),
            dtype.kind == "i" and "true" in str(attributes.get("_Unsigned")).lower(),
        )
        return None if packing == cls((), 1, 0, False) else packing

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


def _numbers(attributes: Mapping[str, object], key: str, default: ArrayLike, name: str) -> Array:
    given = attributes.get(key)
    try:
        return np.asarray(default if given is None else given, np.float64).ravel()
    except (TypeError, ValueError):
        raise _undecodable(name, key, given) from None


def _number(attributes: Mapping[str, object], key: str, default: float, name: str) -> float:
    found = _numbers(attributes, key, default, name)
    if len(found) != 1:
        raise _undecodable(name, key, found)
    return float(found[0])


def _undecodable(name: str, key: str, given: object) -> ValueError:
    return ValueError(
        f"{name} has the attribute {key} = {printable(given)[:80]}, which is not a number, so its "
        f"values cannot be decoded. Mend the attribute, or decode {name}[...] yourself."
    )


def unpacked(stored: Readable, packing: Packing | None) -> Readable:
    return stored if packing is None else Decoded(stored, packing, np.float64)


class Decoded(Readable):
    """Stored numbers, unpacked and masked a block at a time."""

    def __init__(
        self, stored: Readable, decode: Callable[[Array], Array], dtype: DTypeLike
    ) -> None:
        super().__init__(stored.name, stored.shape[0], stored.schema, dtype, stored.chunk_shape)
        self.stored = stored
        self.decode = decode
        self.remote = stored.remote
        self.lazy = stored.lazy

    def read_bytes(self, n_rows: int, n_columns: int) -> int:
        block = (n_rows, n_columns)
        decoding = array_bytes(self.dtype, last=block, masked=block, scaled=block)
        masks = array_bytes(bool, masks=(2, *block))
        return self.stored.read_bytes(n_rows, n_columns) + decoding + masks

    def read(self, rows: slice, columns: slice, workspace: Workspace) -> Array:
        return self.decode(self.stored.read(rows, columns, workspace))

    def blocks(self, regions: list[Region], workspace: Workspace) -> Iterator[Array]:
        return map(self.decode, self.stored.blocks(regions, workspace))

    def for_cluster(self, axis: int) -> Source:
        self.stored.for_cluster(axis)  # it is read where it lies, unless this refuses
        return self

    def fingerprint(self) -> str:
        return tokenize(self.stored.fingerprint(), self.decode)
