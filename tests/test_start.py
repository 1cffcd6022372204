"""A fresh process imports only what its calls need, and still follows Dask's settings."""

import json
import os
import subprocess
import sys

import pytest
from distributed.system import MEMORY_LIMIT

from tests.processes import ROOT

SLOW = {"dask.array", "distributed", "fsspec", "numcodecs", "sklearn.metrics", "tqdm", "zarr"}
START = """
import json, sys
import numpy as np
import dridge
X = np.random.default_rng(0).normal(size=(500, 20))
y = X.sum(axis=1)
"""


def printed_by(script, **variables):
    """What a fresh process prints as JSON."""
    command = [sys.executable, "-c", START + script]
    return json.loads(subprocess.check_output(command, cwd=ROOT, env={**os.environ, **variables}))


def test_small_fits_import_no_slow_library_and_may_use_half_of_the_memory():
    script = """
for model in dridge.Ridge(), dridge.RidgeCV():
    model.fit(X, y).predict(X)
    model.score(X, y)
print(json.dumps([list(sys.modules), model.plan_.passes[0].budget]))
"""
    modules, budget = printed_by(script)
    assert "dridge.fit.fit" in modules
    assert not SLOW & set(modules)
    assert budget == MEMORY_LIMIT // 2


@pytest.mark.parametrize(
    ("variables", "threads"),
    [({}, "3 threads"), ({"DASK_SCHEDULER": "synchronous"}, "1 thread")],
)
def test_a_first_fit_follows_the_files_and_variables_of_dask(tmp_path, variables, threads):
    (tmp_path / "dask.yaml").write_text("num_workers: 3\ndridge: {memory_limit: 123MB}")
    script = """
plan = dridge.Ridge().fit(X, y).plan_
print(json.dumps([repr(plan), plan.passes[0].budget]))
"""
    plan, budget = printed_by(script, DASK_CONFIG=str(tmp_path), **variables)
    assert threads in plan
    assert budget == 123_000_000


def test_a_client_that_starts_after_a_first_fit_is_used():
    script = """
before = dridge.Ridge().fit(X, y)
import distributed
from tests.clusters import local_cluster
with local_cluster(processes=False, protocol="tcp") as cluster, distributed.Client(cluster):
    after = dridge.Ridge().fit(X, y)
print(json.dumps([repr(before.plan_), repr(after.plan_)]))
"""
    before, after = printed_by(script)
    assert "worker" not in before
    assert "2 workers" in after
