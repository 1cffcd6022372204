"""The peak memory of a fit to a table, in a process of its own. It needs Linux."""

import sys
from concurrent.futures import ProcessPoolExecutor

import pytest

from ci.benchmarks import peak
from tests import processes
from tests.tables import fit_all

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="peak memory is read from /proc")


def coef_and_peak(path, memory_limit):
    with ProcessPoolExecutor(1, processes.context) as process:
        coef, used, _ = process.submit(peak._measure, fit_all, [path], memory_limit).result()
    return coef, used
