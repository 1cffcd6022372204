"""The examples run, and do what they say."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import zarr
from sklearn.linear_model import Ridge

import dridge

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_the_demo_fits_a_store_larger_than_its_budget():
    command = [sys.executable, EXAMPLES / "demo.py", "--rows", "70000", "--budget", "60MB"]
    said = subprocess.check_output(command, encoding="utf-8")
    assert "(72 MB)" in said
    # The noise alone gives 10 / √rows, which is 3.8%.
    assert float(re.search(r"error: +([\d.]+)%", said)[1]) < 5


def test_daily_summaries_give_the_fit_to_all_rows():
    names = runpy.run_path(str(EXAMPLES / "daily_summaries.py"))
    model = names["model"]
    truth = Ridge(model.alpha_).fit(names["X"], names["y"])
    np.testing.assert_allclose(model.coef_, truth.coef_, rtol=1e-10)


@pytest.mark.skipif(shutil.which("bash") is None, reason="needs bash")
def test_the_cluster_job_fits_and_predicts_on_its_workers(tmp_path):
    job = tmp_path / "job"
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    command = ["bash", EXAMPLES / "cluster_job.sh", job]
    subprocess.run(command, env={**os.environ, "PATH": path}, check=True, timeout=300)
    model = dridge.load(job / "model.zarr")
    assert "2 workers" in repr(model.plan_)
    X, y, predictions = (
        zarr.open_array(job / name, mode="r")[:]
        for name in ("data.zarr/X", "data.zarr/y", "predictions.zarr")
    )
    np.testing.assert_allclose(predictions, Ridge(model.alpha_).fit(X, y).predict(X), atol=1e-10)
