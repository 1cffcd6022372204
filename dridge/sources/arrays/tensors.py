"""CUDA tensors of torch and JAX, which CuPy reads where they lie by DLPack."""

from typing import Any

from dridge.backends import Workspace
from dridge.backends.cuda import has_gpu, require_gpu
from dridge.core.arrays import Array, is_instance
from dridge.sources.arrays.memory import ArraySource, InMemory
from dridge.sources.common.base import Source, matrix_shape
from dridge.sources.common.plain import is_narrow_dtype, is_narrow_tensor
from dridge.sources.common.refusals import converting


def gpu_of(data: Any) -> int | None:
    """The one NVIDIA GPU that a tensor lies on, if CuPy is there to read it."""
    gpu = None
    if is_instance(data, "torch", "Tensor") and data.is_cuda:
        gpu = data.device.index
    elif is_instance(data, "jax", "Array") and len(data.devices()) == 1:
        (device,) = data.devices()
        gpu = device.local_hardware_id if device.platform == "gpu" else None
    return gpu if gpu is not None and has_gpu() else None


def open_tensor(tensor: Any, name: str) -> Source:
    """Open a vector or a matrix that has a `gpu_of`."""
    gpu = gpu_of(tensor)
    current = require_gpu().cuda.Device().id
    if gpu != current:
        raise ValueError(
            f"{name} is on GPU {gpu}, but the work would be done on GPU {current}. Move it there, "
            f"or make the call inside `with cupy.cuda.Device({gpu}):`."
        )
    is_torch = is_instance(tensor, "torch", "Tensor")
    source: Source
    with converting(tensor, name):
        tensor = tensor.detach() if is_torch else tensor
        is_narrow = is_narrow_tensor(tensor) if is_torch else is_narrow_dtype(tensor.dtype)
        # Either way CuPy's stream now waits for the work that makes the tensor.
        if is_narrow:
            source = _NarrowTensor(tensor, name)
        else:
            source = ArraySource(require_gpu().from_dlpack(tensor), name)
    source.library = "torch" if is_torch else "jax.numpy"
    return source


class _NarrowTensor(InMemory):
    """Floats that CuPy lacks, such as bfloat16, which are widened a block at a time."""

    on_gpu = True

    def __init__(self, tensor: Any, name: str) -> None:
        self.tensor = tensor
        schema = matrix_shape(tuple(tensor.shape), name)
        super().__init__(name, tensor.shape[0], schema, _widened(tensor[:1]).dtype, (1, 1))

    def read_bytes(self, n_rows: int, n_columns: int) -> int:
        return 0

    def read(self, rows: slice, columns: slice, workspace: Workspace) -> Array:
        wide = _widened(self.tensor[rows] if self.tensor.ndim == 1 else self.tensor[rows, columns])
        # The library would reuse the block's memory while CuPy's kernels may still be reading it.
        block = wide.copy().reshape(len(wide), -1)
        require_gpu().cuda.get_current_stream().synchronize()
        return block


def _widened(block: Any) -> Array:
    wide = block.float() if is_instance(block, "torch", "Tensor") else block.astype("float32")
    return require_gpu().from_dlpack(wide)
