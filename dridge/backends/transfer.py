"""Streams host tiles to a GPU while it works on the tile before.

Three things overlap: the thread decodes and stages the next piece, the copy stream sends the last
piece, and the current stream computes. Events keep each from overwriting what another still needs.
"""

from types import ModuleType
from typing import Any

import numpy as np

from dridge.core.arrays import Array, is_on_gpu

#: Long enough for a copy to reach full speed. Pinning is slow, so a whole tile is not pinned.
PIECE_BYTES = 2**23


def pinned_bytes(tile_bytes: int) -> int:
    """The most host memory that one thread pins, to send tiles of this size.

    CuPy's pool rounds up to a power of two, and keeps the buffers that were outgrown.
    """
    return 4 * _rounded(min(tile_bytes, PIECE_BYTES)) if tile_bytes else 0


def _rounded(n_bytes: int) -> int:
    return 1 << (n_bytes - 1).bit_length()


class Staging:
    """Two pinned host buffers that one thread fills in turn, and the stream that empties them.

    It must outlive its copies: a pinned buffer that is dropped goes straight to another thread.
    """

    def __init__(self, cupy: ModuleType) -> None:
        from cupyx import empty_pinned

        self.stream = cupy.cuda.Stream(non_blocking=True)
        self._allocate = empty_pinned
        self._buffers = [np.empty(0, np.uint8)] * 2
        # A blocking event lets the thread sleep, and leaves its core to those that decode.
        self._emptied = [cupy.cuda.Event(block=True, disable_timing=True) for _ in range(2)]
        self._turn = 0

    def send(self, source: np.ndarray, target: Array) -> None:
        """Start to copy `source` to the C-ordered `target`. `source` is free on return."""
        step = PIECE_BYTES * len(target) // target.nbytes
        if not step:
            for row, its_target in zip(source, target, strict=True):
                self.send(row, its_target)
            return
        for start in range(0, len(target), step):
            piece = target[start : start + step]
            turn = self._turn
            self._turn = 1 - turn
            self._emptied[turn].synchronize()
            if len(self._buffers[turn]) < piece.nbytes:
                self._buffers[turn] = self._allocate(_rounded(piece.nbytes), np.uint8)
            staged = self._buffers[turn][: piece.nbytes].view(piece.dtype).reshape(piece.shape)
            staged[...] = source[start : start + step]
            piece.set(staged, stream=self.stream)
            self._emptied[turn].record(self.stream)


class DoubleBuffer:
    """An `Uploader` with room for two tiles on the device: one in use, and one arriving."""

    def __init__(self, cupy: ModuleType, staging: Staging) -> None:
        self._cupy = cupy
        self._staging = staging
        self._buffers: list[dict[int, Array]] = [{}, {}]
        #: For each side, an event that follows the last work on its buffers.
        self._released: list[Any] = [None, None]
        self._turn = 0

    def __call__(self, *arrays: Array | None) -> tuple[Array | None, ...]:
        if all(array is None or is_on_gpu(array) for array in arrays):
            return arrays
        compute = self._cupy.cuda.get_current_stream()
        copy = self._staging.stream
        self._released[self._turn] = compute.record()
        self._turn = 1 - self._turn
        try:
            return tuple(
                array if array is None or is_on_gpu(array) else self._upload(i, array, compute)
                for i, array in enumerate(arrays)
            )
        finally:
            compute.wait_event(copy.record())

    def _upload(self, position: int, array: np.ndarray, compute: Any) -> Array:
        if array.ndim == 2 and abs(array.strides[0]) < abs(array.strides[1]) and len(array) > 1:
            # Data stored by columns, as a data frame's is, would be slow to transpose on the host.
            return self._upload(position, array.T, compute).T
        # A GPU has neither long doubles nor the other byte order.
        dtype = np.dtype("f8") if array.itemsize > 8 else array.dtype.newbyteorder("=")
        if array.size == 0:
            return self._cupy.empty(array.shape, dtype)
        buffers = self._buffers[self._turn]
        n_bytes = array.size * dtype.itemsize
        if position not in buffers or len(buffers[position]) < n_bytes:
            buffers.pop(position, None)
            buffers[position] = self._cupy.empty(n_bytes, np.uint8)
            # CuPy's pool hands out memory that kernels in the queue may still be using.
            self._released[self._turn] = compute.record()
        self._staging.stream.wait_event(self._released[self._turn])
        target = buffers[position][:n_bytes].view(dtype).reshape(array.shape)
        self._staging.send(array, target)
        return target
