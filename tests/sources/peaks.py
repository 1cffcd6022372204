"""The peak memory of a fit to a table, in a process of its own. It needs Linux."""

import sys

import pytest

from ci.benchmarks import peak
from tests import processes
from tests.tables import fit_all

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="peak memory is read from /proc")


def coef_and_peak(path, memory_limit):
    coef, used, _ = processes.in_new_process(peak._measure, fit_all, [path], memory_limit)
    return coef, used
