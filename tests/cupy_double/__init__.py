"""A stand-in for CuPy that computes with NumPy, for machines without a GPU.

It accepts no more than CuPy 14.2 does, as read from CuPy's source, and is stricter in one way:
it refuses the host operands that a few CuPy functions would quietly upload. It also fails where a
real GPU would race. It shows nothing about cuBLAS's rounding, or about speed.
"""

import ctypes
import sys
from types import ModuleType, SimpleNamespace

import numpy as np

from tests.cupy_double import array, functions, gpu, libraries


def _module(name, members):
    module = ModuleType(name)
    vars(module).update(members)
    return module


def _absent(name):
    raise AttributeError(f"The CuPy double has no {name}. Check CuPy's source, then add it.")


def modules():
    """The entries of `sys.modules` that put the double in CuPy's place."""
    cublas = _module("cupy.cublas", {"syrk": libraries.syrk, "gemm": libraries.gemm})
    runtime = SimpleNamespace(
        CUDARuntimeError=gpu.CUDARuntimeError,
        getDeviceCount=gpu.device_count,
        getDeviceProperties=lambda _: {"name": b"the CuPy double"},
        memGetInfo=lambda: (gpu.state.capacity - gpu.state.used, gpu.state.capacity),
    )
    cuda = SimpleNamespace(
        cublas=SimpleNamespace(
            CUBLAS_OP_N=0,
            CUBLAS_OP_T=1,
            sgemmStridedBatched=libraries.strided_batched(ctypes.c_float),
            dgemmStridedBatched=libraries.strided_batched(ctypes.c_double),
        ),
        Device=gpu.Device,
        Event=gpu.Event,
        Stream=gpu.Stream,
        get_current_stream=gpu.current_stream,
        runtime=runtime,
    )
    cupy = {
        **functions.FUNCTIONS,
        **{name: getattr(np, name) for name in ("float32", "float64", "inf", "nan", "pi")},
        "__getattr__": _absent,
        "__version__": "14.2.0",
        "ndarray": array.ndarray,
        "cublas": cublas,
        "cuda": cuda,
        "get_default_memory_pool": lambda: gpu.state,
        "linalg": SimpleNamespace(
            **{n: getattr(libraries, n) for n in ("cholesky", "eigh", "qr", "svd")}
        ),
    }
    cupyx = {"empty_pinned": gpu.empty_pinned, "errstate": libraries.errstate}
    members = {"cupy": cupy, "cupyx": cupyx, "cupyx.scipy": {}}
    members["cupyx.scipy.linalg"] = {"solve_triangular": libraries.solve_triangular}
    return {"cupy.cublas": cublas, **{name: _module(name, each) for name, each in members.items()}}


def install():
    """Stand in for CuPy for the rest of this process's life, as on a worker."""
    sys.modules.update(modules())
