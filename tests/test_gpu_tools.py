"""The GPU benchmark and ci/gpu, as far as they can be run without a GPU, and the notebook."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest

from ci.benchmarks import gpu, harness
from tests import devices

ROOT = Path(__file__).parents[1]


def test_the_benchmark_prints_its_tables(double, capsys, monkeypatch):
    monkeypatch.setattr(harness, "most_repeats", 1)
    gpu.run(0.002)
    lines = capsys.readouterr().out.splitlines()
    assert sum(line.endswith(("| yes |", "| no |")) for line in lines) == 16
    assert sum(line.startswith("###") for line in lines) == 5
    folds = lines[next(i for i, line in enumerate(lines) if "errors differ by" in line) + 2]
    assert float(folds.split("|")[-2]) < 1e-8


@pytest.mark.parametrize(
    ("project", "message"),
    [
        ((ROOT / "pyproject.toml").read_text(), "needs a real GPU, and ran nothing"),
        ('project.dependencies = ["tqdm>=99"]', "dridge needs tqdm>=99, and this Python has"),
    ],
    ids=["no GPU", "an old dependency"],
)
def test_the_gpu_run_says_what_it_lacks(tmp_path, project, message):
    # From a copy, since the checkout may hold wheels for another Python.
    (tmp_path / "ci").mkdir()
    script = shutil.copy(ROOT / "ci" / "gpu", tmp_path / "ci")
    (tmp_path / "dridge").symlink_to(ROOT / "dridge")
    (tmp_path / "pyproject.toml").write_text(project)
    environment = {**os.environ, "PYTHON": sys.executable, "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run([script], env=environment, capture_output=True, text=True)
    assert done.returncode == 1
    assert message in done.stderr


def test_the_gpu_run_finds_its_tests():
    assert {"test_gpu", "test_float32", *devices.ON_BOTH} <= {path.stem for path in devices.files()}


@pytest.mark.parametrize("chosen", ["cpu", "cuda"])
def test_the_notebook_runs(chosen, tmp_path):
    notebook = nbformat.read(ROOT / "examples" / "notebook.ipynb", as_version=4)
    setup = "import sys; sys.modules['cupy'] = None"
    if chosen == "cuda":
        setup = f"import sys; sys.path.insert(0, {str(ROOT)!r})\n"
        setup += "from tests import cupy_double; cupy_double.install()"
    notebook.cells.insert(0, nbformat.v4.new_code_cell(setup))
    nbclient.execute(notebook, cwd=str(tmp_path), timeout=120)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert f"({chosen}, float64)" in "".join(output.get("text", "") for output in outputs)
    assert any("image/png" in output.get("data", ()) for output in outputs)
    assert not [output.text for output in outputs if "Warning" in output.get("text", "")]
    assert not list(tmp_path.iterdir())
