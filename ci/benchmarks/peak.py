"""Peak memory, measured in a fresh process. It needs Linux."""

import re
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import dridge


def _status(field):
    return 1024 * int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def _measure(work, arguments, memory_limit):
    dridge.RidgeCV  # noqa: B018 (the imports are not the fit's)
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    before, start = _status("VmRSS"), time.perf_counter()
    with dridge.set_options(memory_limit=memory_limit):
        result = work(*arguments)
    return result, _status("VmHWM") - before, time.perf_counter() - start


def measured(work, *arguments, memory_limit=None):
    """The result of `work(*arguments)`, its peak bytes above the imports, and its seconds."""
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(_measure, work, arguments, memory_limit).result()


def fit(settings, X, y):
    """The plan and the coefficients of a `RidgeCV`."""
    model = dridge.RidgeCV(**settings).fit(X, y)
    return model.plan_, model.coef_


def plan(settings, X, y):
    """The plan of a `RidgeCV`, whose coefficients are not asked for."""
    return dridge.RidgeCV(**settings).fit(X, y).plan_
