"""Blocks of any library in the forms that the passes work on: NumPy, CuPy or SciPy sparse."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from dridge.core.arrays import Array, is_instance, is_on_gpu, module_of

if TYPE_CHECKING:
    import jax
    import torch


def is_plain(block: object) -> bool:
    if type(block) is np.ndarray:
        return not is_narrow_dtype(block.dtype)
    return is_on_gpu(block) or scipy.sparse.issparse(block)


def plain_block(block: Any, numeric: bool = True) -> Array:
    """`block` as a plain array, with NaN, NaT or None where it was masked.

    Labels are not `numeric`: whole numbers among them stay exact.
    """
    if is_plain(block):
        return block
    # The `__array__` of these two drops the mask of what they hold.
    if is_instance(block, "xarray", "DataArray", "Variable"):
        return plain_block(block.data, numeric)
    if is_instance(block, "dask.array", "Array"):
        return plain_block(block.compute(), numeric)
    if is_instance(block, "torch", "Tensor"):
        return _from_torch(block)
    if is_instance(block, "sparse", "SparseArray"):
        is_matrix = block.ndim == 2 and block.fill_value == 0
        return block.asformat("coo").tocsr() if is_matrix else block.todense()
    block = np.asanyarray(block)  # `asarray` would drop a mask that `__array__` gives
    if is_narrow_dtype(block.dtype):
        block = block.astype(np.float32)
    return _filled(block, numeric) if np.ma.is_masked(block) else np.asarray(block)


def filled_dtype(dtype: np.dtype[np.generic], numeric: bool) -> np.dtype[np.generic]:
    """What values of `dtype` become beside a masked one."""
    if dtype.kind in "biu":
        return np.dtype(np.float64 if numeric else object)
    return np.dtype(object) if dtype.kind in "UST" else dtype


def _filled(block: NDArray[np.generic], numeric: bool) -> Array:
    values = np.array(np.ma.getdata(block), filled_dtype(block.dtype, numeric))
    if values.dtype.kind != "V":  # records are refused later
        absent = {"M": "NaT", "m": "NaT", "O": None}.get(values.dtype.kind, np.nan)
        values[np.ma.getmaskarray(block)] = absent
    return values


def is_narrow_dtype(dtype: np.dtype[np.generic]) -> bool:
    """Whether it is one that another library adds to NumPy, such as bfloat16, and float32 holds."""
    return dtype.isbuiltin == 2 and np.can_cast(dtype, np.float32)


def is_narrow_tensor(data: Any) -> bool:
    """Whether it is a torch tensor of floats, such as bfloat16, that NumPy cannot view."""
    return is_instance(data, "torch", "Tensor") and data.is_floating_point() and data.itemsize < 4


def _from_torch(tensor: "torch.Tensor") -> Array:
    tensor = tensor.detach()
    return (tensor.float() if is_narrow_tensor(tensor) else tensor).numpy(force=True)


def as_tensor(array: Array, library: str) -> "torch.Tensor | jax.Array":
    """A CuPy array as one of this `library`. JAX takes only those that lie without gaps."""
    return import_module(library).from_dlpack(module_of(array).ascontiguousarray(array))
