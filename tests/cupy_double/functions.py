"""The functions of CuPy's top level that the double has, each with CuPy's own restrictions."""

import threading

import numpy as np

from tests.cupy_double import gpu
from tests.cupy_double.array import FUNCTIONS, launch, ndarray, require_arrays, upload

UFUNCS = """
    absolute add bitwise_and bitwise_or cos divide equal exp expm1 greater greater_equal invert
    isfinite isinf isnan less less_equal log log1p logical_and logical_not logical_or maximum
    minimum multiply negative not_equal power reciprocal rint sign sin sqrt square subtract tanh
""".split()  # noqa: SIM905


def _provided(function):
    FUNCTIONS[function.__name__] = function
    return function


def _ufunc(name):
    def call(*operands, out=None, dtype=None, casting="same_kind"):  # CuPy's have no `where`
        if any(isinstance(operand, list | tuple) for operand in operands):
            raise TypeError("Unsupported type <class 'list'>")
        options = {} if out is None else {"out": out}
        result = launch(getattr(np, name), *operands, dtype=dtype, casting=casting, **options)
        return result if out is None else out

    return call


FUNCTIONS.update({name: _ufunc(name) for name in UFUNCS})
FUNCTIONS["add"].at = lambda a, indices, b: launch(np.add.at, a, asarray(indices), b)
FUNCTIONS["abs"] = FUNCTIONS["absolute"]
for _name in ("sum", "mean", "max", "min", "any", "all", "argmax", "argmin"):
    FUNCTIONS[_name] = getattr(ndarray, _name)


@_provided
def asarray(a, dtype=None, order=None):
    if isinstance(a, ndarray):
        return launch(np.asarray, a, dtype, order)
    return upload(np.asarray(a, dtype, order))


@_provided
def from_dlpack(x, /):
    """The double's capsule is the array itself."""
    array = x.__dlpack__(stream=1)
    require_arrays(array)
    return array


@_provided
def asnumpy(a):
    return a.get() if isinstance(a, ndarray) else np.asarray(a)


@_provided
def ascontiguousarray(a, dtype=None):
    require_arrays(a)
    return launch(np.ascontiguousarray, a, dtype)


@_provided
def empty(shape, dtype=float, order="C"):
    """Full of NaN, so that a value that was never written spoils the result."""
    values = np.full(shape, {"f": np.nan, "u": 255}.get(np.dtype(dtype).kind, -1), dtype, order)
    return ndarray(values, gpu.Memory(values))


@_provided
def zeros(shape, dtype=float, order="C"):
    return full(shape, 0, dtype, order)


@_provided
def ones(shape, dtype=float, order="C"):
    return full(shape, 1, dtype, order)


@_provided
def full(shape, fill_value, dtype=None, order="C"):
    return launch(np.full, shape, fill_value, dtype, order)


@_provided
def empty_like(prototype, dtype=None, order="K", subok=None, shape=None):
    return empty(prototype.shape if shape is None else shape, dtype or prototype.dtype)


@_provided
def arange(start, stop=None, step=1, dtype=None):
    return launch(np.arange, start, stop, step, dtype=dtype)


@_provided
def tile(A, reps):
    require_arrays(A)
    return launch(np.tile, A, reps)


@_provided
def take(a, indices, axis=None):
    require_arrays(a)
    return launch(np.take, a, asarray(indices), axis)


@_provided
def flatnonzero(a):
    require_arrays(a)
    gpu.current_stream().synchronize()  # for the length of the result
    return launch(np.flatnonzero, a)


@_provided
def bincount(x, weights=None, minlength=None):
    require_arrays(x)
    gpu.current_stream().synchronize()  # for the length of the result
    return launch(np.bincount, x, weights, minlength=minlength or 0)


@_provided
def nonzero(a):
    require_arrays(a)
    gpu.current_stream().synchronize()  # for the length of the result
    return launch(np.nonzero, a)


@_provided
def tril(m, k=0):
    require_arrays(m)
    return launch(np.tril, m, k)


@_provided
def fill_diagonal(a, val):
    require_arrays(a)
    launch(np.fill_diagonal, a, val)


@_provided
def searchsorted(a, v, side="left"):
    require_arrays(a, v)
    return launch(np.searchsorted, a, v, side)


@_provided
def ElementwiseKernel(in_params, out_params, operation, name):
    """For one statement that reads the same in Python, with one output, which must be given."""
    types, names = zip(*map(str.split, f"{in_params},{out_params}".split(",")), strict=True)
    target, expression = operation.split(" = ")
    assert target == names[-1]

    def kernel(*operands):
        given = list(zip(types, operands, strict=True))
        known = {kind: each.dtype for kind, each in given if isinstance(each, np.ndarray)}
        for kind, each in given:  # a placeholder's type comes only from arrays, which must agree
            dtype = known[kind] if len(kind) == 1 else np.dtype(kind)
            if isinstance(each, np.ndarray) and each.dtype != dtype:
                raise TypeError("Type is mismatched.")
        values = dict(zip(names, operands, strict=True), double=np.float64)
        operands[-1][...] = eval(expression, values)

    return lambda *operands: launch(kernel, *operands)


@_provided
def concatenate(tup, axis=0):
    require_arrays(*tup)
    return launch(np.concatenate, tup, axis)


@_provided
def hstack(tup):
    return concatenate(tup, 0 if tup[0].ndim == 1 else 1)


@_provided
def column_stack(tup):
    require_arrays(*tup)
    return launch(np.column_stack, tup)


@_provided
def vstack(tup):
    require_arrays(*tup)
    return launch(np.vstack, tup)


@_provided
def where(condition, x, y):
    require_arrays(condition)
    return launch(np.where, condition, x, y)


@_provided
def einsum(subscripts, *operands, dtype=None):  # CuPy's has no `out`
    require_arrays(*operands)
    return launch(np.einsum, subscripts, *operands, dtype=dtype)


def note_sum(dtype, terms):
    if dtype == np.float32:
        gpu.state.longest_float32_sum = max(gpu.state.longest_float32_sum, terms)


@_provided
def dot(a, b, out=None):
    require_arrays(a, b)
    dtype = np.result_type(a.dtype, b.dtype)
    if out is not None and (out.dtype != dtype or not out.flags.c_contiguous):
        raise ValueError("The output must be C-contiguous, and of the operands' dtype")
    gpu.state.handles.add(threading.current_thread())
    if a.ndim == 2:
        note_sum(dtype, a.shape[1])
    return launch(np.dot, a, b, out)


@_provided
def tensordot(a, b, axes=2):
    require_arrays(a, b)
    return launch(np.tensordot, a, b, axes)


@_provided
def matmul(a, b, out=None):
    require_arrays(a, b)
    note_sum(np.result_type(a.dtype, b.dtype), a.shape[-1])
    if max(a.ndim, b.ndim) > 2:  # a batch is multiplied only in C order
        gpu.state.calls["copy for matmul"] += sum(not each.flags.c_contiguous for each in (a, b))
        a, b = (each if each.flags.c_contiguous else each.copy("C") for each in (a, b))
    return launch(np.matmul, a, b, out=out)
