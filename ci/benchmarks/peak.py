"""Peak memory, measured in a fresh process. It needs Linux."""

import ctypes
import importlib
import mmap
import os
import re
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np

import dridge

#: How `measured` starts its processes. A fork server saves each one the seconds of its imports.
context = get_context("spawn")

#: These bring in the libraries that dridge imports only when a call needs them.
IMPORTS = [
    "dridge.estimators.ridge",
    "dridge.estimators.saving",
    "dridge.engine.predictions",
    "dridge.sources.arrays.watched",
    "dridge.sources.stored",
    "sklearn.model_selection",
    "tqdm",
]


def import_libraries():
    """Make the imports now, since their memory is not that of the work."""
    for name in IMPORTS:
        importlib.import_module(name)


def _status(field):
    return 1024 * int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def _touch_parents_libraries():
    """Make resident the pages of shared libraries that are so in the parent.

    A fork does not inherit those, so the code that the imports ran would count as the work's.
    """
    libraries = re.findall(r"^(\w+)-(\w+) r.* /.*\.so", Path("/proc/self/maps").read_text(), re.M)
    with open(f"/proc/{os.getppid()}/pagemap", "rb", buffering=0) as pagemap:
        for start, end in libraries:
            first = int(start, 16) // mmap.PAGESIZE
            count = int(end, 16) // mmap.PAGESIZE - first
            # Each page has an entry of 8 bytes, whose top bit says that it is resident.
            entries = np.frombuffer(os.pread(pagemap.fileno(), 8 * count, 8 * first), np.uint64)
            for page in (first + np.flatnonzero(entries >> 63)).tolist():
                ctypes.string_at(page * mmap.PAGESIZE, 1)


def _measure(work, arguments, memory_limit, is_forked):
    import_libraries()
    if is_forked:
        _touch_parents_libraries()
    with dridge.set_options(memory_limit=memory_limit):
        return measured_here(work, *arguments)


def measured_here(work, *arguments):
    """As `measured`, above what this process holds now."""
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    before, start = _status("VmRSS"), time.perf_counter()
    result = work(*arguments)
    return result, _status("VmHWM") - before, time.perf_counter() - start


def measured(work, *arguments, memory_limit=None):
    """The result of `work(*arguments)`, its peak bytes above the imports, and its seconds."""
    return measured_in(context, work, *arguments, memory_limit=memory_limit)


def measured_in(context, work, *arguments, memory_limit=None):
    """`measured`, in a process of this `multiprocessing` context."""
    is_forked = context.get_start_method() == "forkserver"
    with ProcessPoolExecutor(1, context) as process:
        return process.submit(_measure, work, arguments, memory_limit, is_forked).result()


def fit(settings, X, y):
    """The plan and the coefficients of a `RidgeCV`."""
    model = dridge.RidgeCV(**settings).fit(X, y)
    return model.plan_, model.coef_


def plan(settings, X, y):
    """The plan of a `RidgeCV`, whose coefficients are not asked for."""
    return dridge.RidgeCV(**settings).fit(X, y).plan_
