"""The double's array, which NumPy cannot convert and which takes no NumPy operand."""

import inspect
import operator
from types import SimpleNamespace

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from tests.cupy_double import gpu

#: The functions of the top-level namespace, by name. NumPy's dispatch looks them up here.
FUNCTIONS = {}


def launch(function, *operands, **options):
    """Call a NumPy function as a kernel: on device arrays and scalars only, and with no warning."""
    memories = []
    operands = _bare(operands, memories)
    options = {name: _bare(value, memories) for name, value in options.items()}
    gpu.current_stream()._launch(memories)
    with np.errstate(all="ignore"):
        result = function(*operands, **options)
    touched = {id(each): each.nbytes for each in _arrays([operands, [*options.values()], result])}
    with gpu.lock:
        gpu.state.crossed += sum(touched.values())
    return _dressed(result, memories)


def _arrays(value):
    if isinstance(value, list | tuple):
        return [array for each in value for array in _arrays(each)]
    return [value] if isinstance(value, np.ndarray) else []


def _bare(value, memories):
    if isinstance(value, ndarray):
        memories.append(value._memory)
        return value._values
    if isinstance(value, list | tuple):
        return type(value)(_bare(each, memories) for each in value)
    if hasattr(value, "__array__") and not isinstance(value, np.generic | type):
        raise TypeError(f"Unsupported type {type(value)}")
    return value


def _dressed(value, memories):
    if isinstance(value, tuple):
        return tuple(_dressed(each, memories) for each in value)
    if value is None:
        return None
    value = np.asarray(value)
    owner = value.base if isinstance(value.base, np.ndarray) else value
    shared = next((memory for memory in memories if memory.owner is owner), None)
    return ndarray(value, shared or gpu.Memory(owner))


def require_arrays(*operands):
    for operand in operands:
        if not isinstance(operand, ndarray):
            raise TypeError(f"Expected a cupy.ndarray, got {type(operand)}")


def upload(values):
    if values.dtype.kind not in "biufc" or values.dtype.char in "gG":
        raise ValueError(f"Unsupported dtype {values.dtype}")
    result = launch(lambda: values.astype(values.dtype.newbyteorder("=")))
    gpu.note_upload(values, gpu.current_stream())
    return result


def _method(name, parameters):
    """NumPy's method of this name, with only the parameters that CuPy's has."""
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    signature = inspect.Signature([inspect.Parameter(each, kind) for each in parameters.split()])

    def method(self, *args, **kwargs):
        given = signature.bind_partial(*args, **kwargs).arguments
        return launch(getattr(np.ndarray, name), self, **given)

    return method


class ndarray(NDArrayOperatorsMixin):
    __module__ = "cupy"  # by which Dask and distributed pick how to treat it
    __array_priority__ = 100

    def __init__(self, values, memory):
        self._values, self._memory = values, memory

    shape, ndim, size, dtype, itemsize, nbytes, strides, flags = (
        property(operator.attrgetter(f"_values.{name}"))
        for name in ("shape", "ndim", "size", "dtype", "itemsize", "nbytes", "strides", "flags")
    )
    sum, mean = (_method(name, "axis dtype out keepdims") for name in ("sum", "mean"))
    max, min, any, all = (_method(n, "axis out keepdims") for n in ("max", "min", "any", "all"))
    argmax, argmin = (_method(name, "axis out") for name in ("argmax", "argmin"))
    copy, astype = _method("copy", "order"), _method("astype", "dtype order copy")

    def _viewed(self, function):
        """A view queues no work, so it may be taken while a copy is on its way."""
        values = function(self._values)
        if isinstance(values, np.ndarray) and values.base is self._memory.owner:
            return ndarray(values, self._memory)
        return launch(function, self)

    @property
    def data(self):
        return SimpleNamespace(ptr=self._values.ctypes.data)

    @property
    def T(self):
        return self.transpose()

    def transpose(self, *axes):
        return self._viewed(lambda values: values.transpose(*axes))

    def reshape(self, *shape, order="C"):
        return self._viewed(lambda values: values.reshape(*shape, order=order))

    def ravel(self, order="C"):
        return self._viewed(lambda values: values.ravel(order))

    def diagonal(self, offset=0):
        return self._viewed(lambda values: values.diagonal(offset))

    def squeeze(self, axis=None):
        return self._viewed(lambda values: values.squeeze(axis))

    def view(self, dtype=None):
        return self._viewed(lambda values: values.view(dtype or values.dtype))

    def dot(self, b, out=None):
        return FUNCTIONS["dot"](self, b, out)

    def fill(self, value):
        launch(np.ndarray.fill, self, value)

    def __getitem__(self, index):
        index = _index(index)
        if _arrays(index):
            return launch(operator.itemgetter(index), self)
        return self._viewed(operator.itemgetter(index))

    def __setitem__(self, index, value):
        if isinstance(value, list | tuple):
            raise ValueError("non-scalar numpy.ndarray cannot be used for fill")
        index = _index(index)
        if _arrays(index):
            launch(lambda values, new: values.__setitem__(index, new), self, value)
        else:  # only that part is touched
            view = self._viewed(operator.itemgetter(index if ... in index else (*index, ...)))
            launch(lambda values, new: values.__setitem__(..., new), view, value)

    def get(self, stream=None, order="C"):
        stream = stream or gpu.current_stream()
        gpu.state.operations += not self.flags.forc  # it is first made contiguous
        stream._launch([self._memory])
        stream.synchronize()
        with gpu.lock:
            gpu.state.downloaded += self.nbytes
        return self._values.copy(order)

    def set(self, arr, stream=None):
        if not isinstance(arr, np.ndarray) or arr.dtype != self.dtype:
            raise TypeError("Only a numpy.ndarray of the same dtype can be set")
        if arr.shape != self.shape:
            raise ValueError("Shape mismatch")
        if not self.flags.forc:
            raise RuntimeError("Cannot set to non-contiguous array")
        stream = stream or gpu.current_stream()
        stream._launch([self._memory])
        self._values[...] = arr
        gpu.note_upload(np.asarray(arr, order="C" if self.flags.c_contiguous else "F"), stream)

    def item(self):
        return self.get().item()

    def __bool__(self):
        return bool(self.get())

    def __float__(self):
        return float(self.get())

    def __int__(self):
        return int(self.get())

    def __len__(self):
        return len(self._values)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __reduce__(self):
        return upload, (self.get(order="A"),)

    @property
    def __cuda_array_interface__(self):
        return {**self._values.__array_interface__, "version": 3}

    def __dlpack__(self, *, stream=None):
        return self

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        if method != "__call__" or ufunc.__name__ not in FUNCTIONS:
            return NotImplemented
        if "out" in options:
            (options["out"],) = options["out"]
        return FUNCTIONS[ufunc.__name__](*inputs, **options)

    def __array_function__(self, function, types, args, kwargs):
        if function.__module__ != "numpy" or function.__name__ not in FUNCTIONS:
            return NotImplemented
        if not all(issubclass(each, ndarray | np.ndarray) for each in types):
            return NotImplemented
        return FUNCTIONS[function.__name__](*args, **kwargs)


def _index(index):
    """CuPy takes index arrays from either side, and uploads those of the host."""
    parts = index if isinstance(index, tuple) else (index,)
    parts = [
        upload(np.array(each)) if isinstance(each, np.ndarray | list) else each for each in parts
    ]
    return tuple(part._values if isinstance(part, ndarray) else part for part in parts)
