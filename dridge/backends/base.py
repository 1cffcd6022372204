"""What a backend provides."""

import math
import mmap
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import DTypeLike

from dridge.core.arrays import Array, Indices, Matrix, Vector, lies_by_columns, module_of

#: Moves the arrays of one tile to the device; None stays None. The results are valid until the
#: next call, and must not be written to: on the CPU they are the user's own data.
Uploader = Callable[..., Any]


class Workspace(threading.local):
    """Buffers that each thread reuses from tile to tile and from task to task.

    Touching fresh memory costs more than the algebra does at a few hundred columns.
    """

    def __init__(self) -> None:
        self.notes: dict[Hashable, Any] = {}  #: anything else worth keeping for the next task
        self._buffers: dict[Hashable, Array] = {}

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Workspace, ()

    def buffer(
        self, key: Hashable, shape: tuple[int, ...], dtype: DTypeLike, xp: ModuleType = np
    ) -> Array:
        """An uninitialised C-ordered array that is valid until `key` is asked for again."""
        dtype = np.dtype(dtype)
        key = (key, dtype)
        count = math.prod(shape)
        if key not in self._buffers or self._buffers[key].size < count:
            self._buffers.pop(key, None)
            self._buffers[key] = (_host_buffer if xp is np else xp.empty)(count, dtype)
        return self._buffers[key][:count].reshape(shape)

    def buffer_like(
        self, key: Hashable, tile: Array, dtype: DTypeLike, n_rows: int | None = None
    ) -> Array:
        """A `buffer` that lies as `tile` does, since transposing takes longer than most uses.

        It has the tile's shape, unless it is given other `n_rows`.
        """
        shape = (len(tile) if n_rows is None else n_rows, *tile.shape[1:])
        if tile.ndim > 1 and lies_by_columns(tile):
            return self.buffer(key, shape[::-1], dtype).T
        return self.buffer(key, shape, dtype, module_of(tile))


def _host_buffer(count: int, dtype: np.dtype) -> Array:
    """Memory that goes back to the system when it is dropped.

    The allocator would keep what a pass's threads had freed, and the solve could not use it.
    """
    if count * dtype.itemsize < 2**18 or dtype.hasobject:
        return np.empty(count, dtype)
    pages = mmap.mmap(-1, count * dtype.itemsize, access=mmap.ACCESS_COPY)
    with suppress(AttributeError, OSError):  # only some kernels have huge pages
        pages.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(pages, dtype)


@dataclass(frozen=True)
class Backend(ABC):
    """Arithmetic on one device at one precision. Everything else is written once, against `xp`."""

    device: ClassVar[str]
    tile_bytes: ClassVar[int]  #: the size of tile that the device works on best
    #: X and Y with fewer columns than this are best multiplied as one matrix.
    joint_width: ClassVar[int] = 0

    precision: str = "float64"

    @property
    def dtype(self) -> np.dtype:
        """That of tiles. Accumulators are always float64."""
        return np.dtype(self.precision)

    @property
    def xp(self) -> Any:
        """The array module: NumPy or CuPy."""
        return np

    def with_precision(self, precision: str) -> Self:
        """The same device at another precision."""
        return replace(self, precision=precision)

    def free_memory(self) -> int | None:
        """Bytes that may be used on the device, or None where it is the host's memory."""
        return None

    def has_room_to_solve(self, p: int, t: int, copies: int = 0) -> bool:
        """Whether a Gram summary is best solved on a GPU, with so many `copies` of it there."""
        return False

    @abstractmethod
    def running(self) -> AbstractContextManager[object]:
        """Entered around each task, in the task's thread."""

    @abstractmethod
    def uploader(self, workspace: Workspace) -> Uploader:
        """A function that streams tiles to the device."""

    @abstractmethod
    def shift(self, tile: Array, origin: Array | None, roots: Array | None, out: Array) -> None:
        """Write (tile − origin) · roots to `out`, rounding to its precision after the subtraction.

        `origin` is a row and `roots` a column. None stands for 0 and for 1.
        """

    @abstractmethod
    def add_gram(self, total: Array, tile: Array) -> None:
        """Add tileᵀ tile to the lower triangle of `total`, which is float64 and C-ordered.

        `tile` is C- or Fortran-contiguous. The upper triangle of `total` is left undefined.
        Up to `joint_width` columns, `total` may be a block of a larger matrix, as in `add_product`.
        """

    @abstractmethod
    def add_product(self, total: Array, left: Array, right: Array) -> None:
        """Add leftᵀ right to `total`, which is float64 and C-ordered. All three are contiguous."""

    @abstractmethod
    def add_by_class(self, total: Array, tile: Array, codes: Indices, weights: Vector) -> None:
        """Add each row of `tile`, times its weight, to the row of `total` that its code names.

        Both are float64, and `tile` may be destroyed. The codes and weights are on the host.
        """

    @abstractmethod
    def triangularize(self, X: Array, Y: Array) -> tuple[Array, Array, Array]:
        """QR-factor X, of shape (m, p), destroying it and Y. Both are Fortran-ordered float64.

        Returns R and the top of QᵀY, each with min(m, p) rows, and the column sums of squares
        of the rest of QᵀY.
        """

    @abstractmethod
    def eigh(self, matrix: Matrix) -> tuple[Vector, Matrix]:
        """Ascending eigenvalues on the host, and vectors beside `matrix`, which may be lost."""

    @abstractmethod
    def svd(self, matrix: Matrix) -> tuple[Matrix, Vector, Matrix]:
        """The thin U, d and Vᵀ of a host matrix."""
