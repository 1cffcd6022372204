"""How a pass is cut into tasks on a cluster, where each task's summary crosses the network."""

import pytest
import zarr

from dridge.backends.cpu import CpuBackend
from dridge.engine.layouts import Cost
from dridge.engine.planner import plan_pass
from dridge.engine.resources import Resources
from dridge.sources.zarr.source import ZarrSource


def n_tasks(n, workers, threads):
    X = zarr.create_array({}, shape=(n, 512), chunks=(1000, 512), dtype="f8")
    resources = Resources(threads, 16 * 10**9, 16 * 10**9, object(), workers)
    cost = Cost(line=8 * 512, tile=1000, result=8 * 512**2)
    return plan_pass("gram", [ZarrSource(X, "X")], 0, cost, resources, CpuBackend())[0].n_tasks


def test_a_hundred_times_the_rows_send_no_more_summaries():
    assert {n_tasks(n, workers=2, threads=1) for n in (80_000, 800_000, 8_000_000)} == {16}


@pytest.mark.parametrize("workers", [1, 10, 1000])
def test_the_largest_jobs_have_a_bounded_number_of_tasks_that_fills_the_threads(workers):
    assert 8 * workers <= n_tasks(10**10, workers, threads=8) <= 2**14
