"""Two measures of the memory that some work takes."""

import sys
import tracemalloc

import pytest

from ci.benchmarks import peak
from tests.processes import forking

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="peak memory is read from /proc")


def peak_of(function):
    """The most that Python and NumPy held at once of what `function()` allocated."""
    peak.import_libraries()
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def resident_peak(work, *arguments, memory_limit):
    """The result of `work(*arguments)` in a new process, and the most that this grew by."""
    result, used, _ = peak.measured_in(forking(), work, *arguments, memory_limit=memory_limit)
    return result, used
