"""The backend for an NVIDIA GPU, through CuPy.

CuPy is imported only where the GPU is used, since the client of a cluster may have neither.
All threads compute on the default stream. One tile fills a GPU, and that stream is already in
order with the work that made the user's arrays and Dask's chunks.
"""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np

from dridge.backends.base import Backend, Uploader, Workspace
from dridge.backends.batched import products_of_runs
from dridge.backends.cpu import CpuBackend
from dridge.backends.transfer import DoubleBuffer, Staging
from dridge.core.arrays import Array, Indices, Matrix, Vector, is_on_gpu, spans, to_device, to_host
from dridge.core.errors import size
from dridge.core.memory import array_bytes

logger = logging.getLogger("dridge")

#: cuSOLVER's QR and SVD count a matrix's entries in 32-bit integers.
MOST_ENTRIES = 2**31 - 1
#: Below this order a decomposition is mostly kernel launches, and LAPACK does it instead.
SMALLEST_ORDER = 512
#: A GPU adds a product's terms one after another, so its rounding grows with their number.
#: The error bound for float32 holds for sums of this many.
FLOAT32_TERMS = 1024
#: cuBLAS gives each block of 128 × 128 results to one multiprocessor, however long the sums are.
#: A float64 product with fewer blocks than this is cut into runs of rows, to make up the number.
_BLOCKS = 512
_BLOCK_SIDE = 128
_SHORTEST_RUN = 1024
#: Up to this many classes are summed by a product, since atomic additions would queue for them.
_FEW_CLASSES = 16
#: The share of free memory that a plan may count on. CuPy's QR, einsum and indexing copy their
#: operands, which can double what a pass holds, and cuBLAS has a workspace for each thread.
_PLANNED_SHARE = 0.4
#: The matrices of a summary's size that solving it holds at once, cuSOLVER's workspace included.
_SOLVING_COPIES = 14


def require_gpu() -> ModuleType:
    """CuPy, or an error that says why it cannot be used here."""
    try:
        import cupy
    except ImportError as error:
        raise ValueError(
            f'device="cuda" needs CuPy, which cannot be imported ({error}). Install dridge with '
            "its cuda12 or cuda13 extra, to match the CUDA version that nvidia-smi shows, or use "
            'device="cpu".'
        ) from error
    try:
        cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise ValueError(
            f'device="cuda" needs an NVIDIA GPU, and CuPy finds none that it can use ({error}). '
            'Install or update the NVIDIA driver, check CUDA_VISIBLE_DEVICES, or use device="cpu".'
        ) from error
    try:
        import cupy.cublas
    except ImportError as error:
        raise ValueError(
            f'device="cuda" needs cuBLAS, which CuPy cannot load ({error}). Install the CUDA '
            'Toolkit of the version that CuPy was built for, or use device="cpu".'
        ) from error
    return cupy


def has_gpu() -> bool:
    try:
        require_gpu()
    except ValueError:
        return False
    return True


@dataclass(frozen=True)
class CudaBackend(Backend):
    """Works on the GPU that was current when it was made, or after pickling on a worker's own."""

    device = "cuda"
    tile_bytes = 2**27
    joint_width = 256

    gpu: int | None = field(default=None, kw_only=True)

    @classmethod
    def here(cls, precision: str = "float64") -> "CudaBackend":
        """The backend for this thread's current GPU."""
        cupy = require_gpu()
        # The inputs may be unfinished on a stream of the caller's, which tasks do not follow.
        cupy.cuda.get_current_stream().synchronize()
        return cls(precision, gpu=cupy.cuda.Device().id)

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "gpu": None}

    @property
    def xp(self) -> ModuleType:
        import cupy

        return cupy

    def free_memory(self) -> int | None:
        return max(int(_PLANNED_SHARE * self._unused_bytes()), 1)

    def has_room_to_solve(self, p: int, t: int, copies: int = 0) -> bool:
        needed = array_bytes(cross_products=(_SOLVING_COPIES + copies, p, p + t))
        return p * (p + t) >= SMALLEST_ORDER**2 and needed <= self._unused_bytes()

    def _unused_bytes(self) -> int:
        pool = self.xp.get_default_memory_pool()
        unused = self.xp.cuda.runtime.memGetInfo()[0] + pool.free_bytes()
        return min(unused, pool.get_limit() - pool.used_bytes()) if pool.get_limit() else unused

    @contextmanager
    def running(self) -> Iterator[None]:
        cupy = require_gpu()
        # As on the CPU, NaN and overflow in the host's share of the work are reported afterwards.
        with cupy.cuda.Device(self.gpu), np.errstate(invalid="ignore", over="ignore"):
            try:
                yield
            finally:
                # Results may be used on any stream, and pinned buffers may now be dropped.
                cupy.cuda.get_current_stream().synchronize()

    def uploader(self, workspace: Workspace) -> Uploader:
        if Staging not in workspace.notes:
            workspace.notes[Staging] = Staging(self.xp)
        return DoubleBuffer(self.xp, workspace.notes[Staging])

    def shift(self, tile: Array, origin: Array | None, roots: Array | None, out: Array) -> None:
        if out.size:
            kernel = _shift_kernel(self.xp, origin is not None, roots is not None)
            kernel(tile, 0.0 if origin is None else origin, 1.0 if roots is None else roots, out)

    def add_gram(self, total: Array, tile: Array) -> None:
        if tile.size == 0:
            return
        if tile.dtype == np.float64 and not self._run(total, tile) and total.flags.c_contiguous:
            self._syrk(tile, total, 1.0)
        elif tile.dtype == np.float64 or len(total) < 2 * FLOAT32_TERMS:
            self.add_product(total, tile, tile)  # cuBLAS has no batched syrk
        else:  # each run fills the GPU, for far longer than a launch takes
            part = self.xp.zeros(total.shape, tile.dtype)
            for rows in spans(len(tile), FLOAT32_TERMS):
                self._syrk(tile[rows], part, 0.0)
                total += part

    def _syrk(self, tile: Array, out: Array, beta: float) -> None:
        # CuPy copies an operand that is not in the order of `out`.
        trans, operand = ("N", tile.T) if tile.flags.f_contiguous else ("T", tile)
        self.xp.cublas.syrk(trans, operand, out=out, beta=beta, lower=True)

    def add_product(self, total: Array, left: Array, right: Array) -> None:
        if left.size == 0 or right.size == 0:
            return
        run = self._run(total, left)
        if not run:
            if left.dtype == np.float64 and total.flags.c_contiguous:
                self.xp.cublas.gemm("T", "N", left, right, out=total, beta=1.0)
            else:
                total += self.xp.cublas.gemm("T", "N", left, right)
            return
        # The products of one batch of runs are no larger than the operands.
        operands = left.size + (0 if right is left else right.size)
        batch = max(operands // total.size, 1) * run
        for rows in spans(len(left), batch):
            products = products_of_runs(left[rows], right[rows], run)
            total += products[0] if len(products) == 1 else products.sum(axis=0, dtype=np.float64)

    def add_by_class(self, total: Array, tile: Array, codes: Indices, weights: Vector) -> None:
        xp = self.xp
        sent = xp.asarray(codes)
        column = xp.asarray(weights)[:, None]
        if len(total) <= _FEW_CLASSES:
            is_member = sent[:, None] == xp.arange(len(total))
            self.add_product(total, xp.where(is_member, column, 0.0), tile)
        else:
            xp.add.at(total, sent, xp.multiply(tile, column, out=tile))

    @staticmethod
    def _run(total: Array, tile: Array) -> int:
        """How many rows to multiply at a time, or 0 for all of them."""
        if tile.dtype != np.float64:
            return FLOAT32_TERMS if len(tile) > FLOAT32_TERMS else 0
        blocks = math.prod(math.ceil(side / _BLOCK_SIDE) for side in total.shape)
        runs = min(_BLOCKS // blocks, len(tile) // _SHORTEST_RUN)
        # Whole products in runs are twice the work of a syrk, so a few runs would gain nothing.
        return math.ceil(len(tile) / runs) if runs >= 16 else 0

    def triangularize(self, X: Array, Y: Array) -> tuple[Array, Array, Array]:
        xp = self.xp
        m, p = X.shape
        t = Y.shape[1]
        if m * p > MOST_ENTRIES:
            return self._triangularize_in_parts(X, Y)
        with checked():
            if t == 0:
                return xp.linalg.qr(X, mode="r"), xp.zeros((min(m, p), 0)), xp.zeros(0)
            # CuPy cannot apply reflectors. Factoring [X Y] instead of forming Q would take
            # time in t², and could give each batch of targets another Q.
            q, r = xp.linalg.qr(X, mode="reduced")
        top = xp.dot(q.T, Y)
        if m <= p:
            return r, top, xp.zeros(t)
        Y -= xp.dot(q, top)
        Y *= Y
        return r, top, Y.sum(axis=0)

    def _triangularize_in_parts(self, X: Array, Y: Array) -> tuple[Array, Array, Array]:
        xp = self.xp
        p = X.shape[1]
        rows = MOST_ENTRIES // p
        if rows <= p:
            raise ValueError(
                f"A QR factorisation of {p:,} columns is beyond cuSOLVER's 32-bit sizes. "
                'Use solver="gram", or device="cpu".'
            )
        r, top, first = self.triangularize(X[:rows], Y[:rows])
        r, top, rest = self.triangularize(xp.vstack([r, X[rows:]]), xp.vstack([top, Y[rows:]]))
        return r, top, first + rest

    def eigh(self, matrix: Matrix) -> tuple[Vector, Matrix]:
        if not (len(matrix) >= SMALLEST_ORDER if is_on_gpu(matrix) else self._takes(matrix)):
            values, vectors = CpuBackend().eigh(to_host(matrix))
            return values, to_device(vectors, matrix)
        with checked():
            values, vectors = self.xp.linalg.eigh(self.xp.asarray(matrix), UPLO="U")
        return values.get(), vectors if is_on_gpu(matrix) else vectors.get(order="A")

    def svd(self, matrix: Matrix) -> tuple[Matrix, Vector, Matrix]:
        if not self._takes(matrix):
            return CpuBackend().svd(matrix)
        with checked():
            left, d, right = self.xp.linalg.svd(self.xp.asarray(matrix), full_matrices=False)
        return left.get(order="A"), d.get(), right.get(order="A")

    def _takes(self, matrix: Matrix) -> bool:
        """Whether the GPU is the place to decompose `matrix`."""
        if min(matrix.shape) < SMALLEST_ORDER:
            return False
        # The matrix, CuPy's copy of it, and the other factor or cuSOLVER's workspace.
        needed = 6 * matrix.nbytes
        if matrix.size <= MOST_ENTRIES and needed <= self._unused_bytes():
            return True
        logger.warning(
            "A %s × %s matrix is too large to decompose on the GPU (it takes %s), so the CPU "
            "decomposes it.",
            *(f"{length:,}" for length in matrix.shape),
            size(needed),
        )
        return False


@dataclass(frozen=True)
class WorkersCudaBackend(CudaBackend):
    """The GPUs of a cluster, as its client sees them. The client needs none of its own."""

    least_free: int | None = None  #: the `free_memory` of the worker that has least

    def free_memory(self) -> int | None:
        return self.least_free

    def has_room_to_solve(self, p: int, t: int, copies: int = 0) -> bool:
        return has_gpu() and super().has_room_to_solve(p, t, copies)

    def _takes(self, matrix: Matrix) -> bool:
        return min(matrix.shape) >= SMALLEST_ORDER and has_gpu() and super()._takes(matrix)


@cache
def _shift_kernel(cupy: ModuleType, has_origin: bool, has_roots: bool) -> Any:
    # CuPy infers a type only from an array, so that of a scalar is spelled out.
    origin = "C" if has_origin else "float64"
    root = "R" if has_roots else "float64"
    inputs = f"T x, {origin} origin, {root} root"
    return cupy.ElementwiseKernel(inputs, "Z z", "z = (double(x) - origin) * root", "dridge_shift")


def checked() -> Any:
    """Without this, cuSOLVER's failures go unreported."""
    import cupyx

    return cupyx.errstate(linalg="raise")
