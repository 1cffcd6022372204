"""The `dridge` command, as a job script uses it."""

import json
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import dask
import numpy as np
import pandas as pd
import pytest
import zarr
from sklearn.linear_model import Ridge

import dridge
from dridge.cli import main, predictions
from tests import internals
from tests.saved.samples import LABELS, rows
from tests.stores import write

X, y = rows(60, 4)
W, GROUPS = 1 + X[:, 0] ** 2, np.arange(60) % 6
NAMES = ["a", "b,c", "d", "e"]
ZARR = "data.zarr/X data.zarr/y"
COMMAND = str(Path(sys.executable).with_name("dridge"))


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    root = tmp_path_factory.mktemp("originals")
    for name, array in {"X": X, "y": y, "w": W, "g": GROUPS}.items():
        write(root / "data.zarr" / name, array, (7, 4)[: array.ndim])
    table = pd.DataFrame(X, columns=NAMES).assign(y=y, w=W)
    (root / "table").mkdir()
    table[:41].to_parquet(root / "table/part.0.parquet")
    table[41:].to_parquet(root / "table/part.1.parquet")
    return root


@pytest.fixture(autouse=True)
def files(originals, tmp_path, monkeypatch):
    """Each test works in a directory with its own copy of the data."""
    shutil.copytree(originals, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def reject(constant):
    raise AssertionError(f"{constant} is not JSON")


@pytest.fixture
def run(capsys):
    """Runs a command that must succeed, and gives its stdout: parsed if it is JSON."""

    def succeed(line):
        status = main(shlex.split(line))
        out, err = capsys.readouterr()
        assert status == 0, err
        return json.loads(out, parse_constant=reject) if "--json" in line else out

    return succeed


@pytest.fixture
def refused(capsys):
    """Runs a command that must fail and change no file, and gives its one line of error."""

    def fail(line, status=1):
        before = {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}
        assert main(shlex.split(line)) == status
        out, err = capsys.readouterr()
        assert (out, err.count("\n")) == ("", 1)
        assert err.startswith("dridge: error: ")
        assert "DRIDGE_TRACEBACK" not in err
        assert {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")} == before
        return err

    return fail


def read(path):
    return zarr.open_array(path, mode="r")[:]


@pytest.mark.parametrize(
    "data",
    [
        f"{ZARR} --weights data.zarr/w",
        "table --target y --weights w",
        "'table/*.parquet' --target y --weights w --features a --features b,c --features d,e",
    ],
)
def test_fit_and_predict_give_scikit_learns_numbers(data, run):
    truth = Ridge(3.0).fit(X, y, W)
    facts = run(f"fit {data} --alpha 3 -o model.zarr --json")
    np.testing.assert_allclose(np.ravel(facts["coef"]), truth.coef_, rtol=1e-11)
    assert facts["output"] == "model.zarr"
    new = shlex.quote(shlex.split(data)[0])
    assert run(f"predict model.zarr {new} -o p.zarr --std s.zarr --json")["shape"] == [60]
    np.testing.assert_allclose(read("p.zarr"), truth.predict(X), rtol=1e-10)
    std = dridge.Ridge(3.0).fit(X, y, W).predict(X, return_std=True)[1]
    np.testing.assert_allclose(read("s.zarr"), std, rtol=1e-10)


@pytest.mark.parametrize(
    ("flags", "model"),
    [
        ("", dridge.RidgeCV()),
        ("--cv loo --alphas 0.1,1,10", dridge.RidgeCV([0.1, 1.0, 10.0], cv="loo")),
        ("--cv 3 --groups data.zarr/g", dridge.RidgeCV(cv=3)),
        (
            "--alpha-per-target --solver tsqr --missing drop --no-store-basis",
            dridge.RidgeCV(alpha_per_target=True, solver="tsqr", missing="drop", store_basis=False),
        ),
        (
            "--alpha 0 --no-fit-intercept --standardize --penalty-factor 0,1,2,3",
            dridge.Ridge(0.0, fit_intercept=False, standardize=True, penalty_factor=[0, 1, 2, 3]),
        ),
        (
            "--alpha 2 --solver cg --tol 1e-12 --max-iter 50",
            dridge.Ridge(2.0, solver="cg", tol=1e-12, max_iter=50),
        ),
    ],
)
def test_flags_become_parameters(flags, model, run):
    run(f"fit {ZARR} {flags} -o model.zarr")
    saved = dridge.load("model.zarr")
    assert (type(saved), saved.get_params()) == (type(model), model.get_params())
    model.fit(X, y, **({"groups": GROUPS} if "groups" in flags else {}))
    np.testing.assert_allclose(saved.coef_, model.coef_, rtol=1e-6)


def test_options_hold_for_the_command_only(run):
    run(f"summarize {ZARR} -o s.zarr --precision float32")
    run(f"fit {ZARR} -o m.zarr --memory-limit 300MB --checkpoint c --device cpu --no-progress")
    assert dridge.load("s.zarr").precision == "float32"
    assert dridge.load("m.zarr").plan_.passes[0].budget == 300e6
    assert dridge.summarize(X, y).precision == "float64"


def test_summaries_are_merged_and_fitted_from(run, refused):
    for day in (0, 1):
        run(f"summarize table/part.{day}.parquet --target y,w -o {day}.zarr --solver tsqr")
    assert run("merge 0.zarr 1.zarr -o all.zip --json")["n_samples"] == 60
    facts = run("fit all.zip --alpha 1,5 --json")
    expected = Ridge(np.array([1, 5])).fit(X, np.c_[y, W])
    np.testing.assert_allclose(facts["coef"], expected.coef_, rtol=1e-10)
    run("summarize table --target y,w --features a,d -o other.zarr")
    assert '"other.zarr" cannot be merged' in refused("merge 0.zarr other.zarr -o x")
    assert "twice" in refused("merge 0.zarr ./0.zarr/ -o x")
    assert "keeps no rows" in refused("fit all.zip --cv 5")
    assert "keeps no rows" in refused("fit all.zip --weights w", 2)
    assert "is a summary" in refused("predict all.zip table -o x")
    assert "overlaps" in refused("merge 0.zarr 1.zarr -o 0.zarr --overwrite")


def test_show_prints_the_report_and_draws_the_plots(run, refused):
    fitted = run("fit table --target y --weights w -o model.zarr")
    report = str(dridge.report(dridge.load("model.zarr")))
    assert run("show model.zarr") == report + "\n"
    assert fitted.startswith(report)
    assert run("show model.zarr --plot out/m.png --json")["plot"] == "out/m.png"
    assert Path("out/m.png").read_bytes().startswith(b"\x89PNG")
    assert "--overwrite" in refused("show model.zarr --plot out/m.png")
    assert ".svg" in refused("show model.zarr --plot table/part.0.parquet --overwrite")


def test_models_made_in_python_predict_and_show(run, refused):
    classifier = dridge.RidgeClassifierCV().fit(X[:30], LABELS)
    kernel = dridge.KernelRidge(kernel="rbf").fit(X, np.c_[y, W])
    for model in (kernel, dridge.PCR().fit(X, y), classifier):
        dridge.save(model, "model.zarr", overwrite=True)
        run("predict model.zarr data.zarr/X -o p.zarr --overwrite")
        if model is classifier:
            assert read("p.zarr").tolist() == model.predict(X).tolist()
        else:
            np.testing.assert_allclose(read("p.zarr"), model.predict(X), rtol=1e-10)
        assert type(model).__name__ in run("show model.zarr --json").values()
    assert "--std" in refused("predict model.zarr data.zarr/X -o a --std b")


def test_json_has_the_keys_that_the_manual_promises(run):
    manual = (Path(__file__).parents[2] / "docs" / "command-line.md").read_text("utf-8")
    lines = manual.partition("| Of | Main keys |")[2].splitlines()[2:8]
    *of_fit, of_predict = (set(re.findall(r"`(\w+)`", line.split("|")[2])) for line in lines)
    assert of_fit.pop(2) - {"alpha"} <= set(run(f"fit {ZARR} --bands --json"))
    assert set().union(*of_fit) <= set(run(f"fit {ZARR} -o m.zarr --json"))
    assert of_fit[0] <= set(run(f"summarize {ZARR} -o s.zarr --json"))
    assert of_predict == set(run("predict m.zarr data.zarr/X -o p.zarr --json"))


def test_json_is_strict_where_results_are_not_finite(run):
    write("few/X", X[:5], (5, 4))
    write("few/y", y[:5], (5,))
    assert np.ravel(run("fit few/X few/y --alpha 0 --json")["noise_variance"]).tolist() == [None]


def test_names_are_shown_and_not_obeyed(run, refused):
    pd.DataFrame({"\x1b[2Jx\n\x9b": X[:, 0], "y": y}).to_parquet("odd.parquet")
    texts = [run("fit odd.parquet --target y -o '\x1b[1m'"), refused("fit odd.parquet --target z")]
    for text in texts:
        assert r"\x1b[2Jx" in text
        assert all(line.isprintable() for line in text.split("\n"))


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("fit nowhere/X data.zarr/y", 1, "nowhere/X"),
        ("fit nowhere.parquet --target y", 1, "nothing at"),
        ("fit nowhere.zarr", 1, "nothing at"),
        ("fit data.zarr/X", 2, "what y is"),
        ("fit table", 2, "--target"),
        (f"fit {ZARR} --target y", 2, "either"),
        ("fit table --target yy", 1, 'nearest it has: "y"'),
        ("fit table --target y --features a,y", 1, "both"),
        ("fit table --target y --features a,a", 1, "more than once"),
        ("fit data.zarr/X/zarr.json --target y", 1, "Parquet"),
        (f"fit {ZARR} --alpha 1 --cv 5", 2, "--cv is for choosing"),
        (f"fit {ZARR} --alpha one", 2, "takes numbers"),
        (f"fit {ZARR} --alpha -1", 1, "negative"),
        (f"fit {ZARR} --cv 1", 2, "--cv takes"),
        (f"fit {ZARR} --solver cg --cv loo", 1, "--cv auto"),
        (f"fit {ZARR} --solver magic", 2, "magic"),
        (f"fit {ZARR} --memory-limit lots", 1, "8GB"),
        (f"fit {ZARR} --workers 0", 2, "--workers"),
        (f"fit {ZARR} --no-such-flag", 2, "--no-such-flag"),
        (f"summarize {ZARR}", 2, "--output"),
        ("show data.zarr", 1, "not a dridge file"),
        ("frobnicate", 2, "frobnicate"),
    ],
)
def test_a_mistake_is_one_line(line, status, message, refused):
    assert message in refused(line, status)


@pytest.mark.parametrize(
    "command",
    ["fit data.zarr/X nowhere", "summarize data.zarr/X nowhere", "predict no data.zarr/X"],
)
@pytest.mark.parametrize(
    ("output", "message"),
    [
        ("data.zarr/X", "overlaps"),
        ("data.zarr", "overlaps"),
        ("link/inside", "overlaps"),
        ("data.zarr/w", "never replaced"),
        ("table", "never replaced"),
        ("table/part.0.parquet/model", "cannot be written"),
        ("''", "empty"),
    ],
)
def test_outputs_are_checked_before_inputs_are_opened(command, output, message, refused):
    os.symlink("data.zarr/X", "link")
    assert message in refused(f"{command} -o {output} --overwrite")


def test_results_are_replaced_only_on_request_and_only_by_complete_ones(run, refused):
    run(f"fit {ZARR} -o model.zarr")
    run("predict model.zarr data.zarr/X -o data.zarr/predicted")
    assert "--overwrite" in refused(f"fit {ZARR} -o model.zarr")
    assert "--overwrite" in refused("predict model.zarr data.zarr/X -o data.zarr/predicted")
    assert "overlaps" in refused("predict model.zarr data.zarr/X -o same --std same")
    write("gap", np.where(np.arange(60)[:, None] == 58, np.nan, X), (7, 4))
    again = "predict model.zarr gap -o data.zarr/predicted --overwrite"
    assert "row 58" in refused(again)
    run(f"{again} --missing drop")
    assert np.flatnonzero(np.isnan(read("data.zarr/predicted"))).tolist() == [58]


def test_uneven_chunks_are_written_in_rounds_with_progress_on_stderr(capsys, monkeypatch):
    internals.set_thresholds(monkeypatch, prediction_progress_delay=0)
    values = np.arange(200.0)
    lazy = predictions.da.from_array(values, chunks=((1, 3) * 50,))
    with dridge.set_options(progress=True):
        predictions.write_predictions({"p.zarr": lazy}, overwrite=False)
    np.testing.assert_array_equal(read("p.zarr"), values)
    out, err = capsys.readouterr()
    assert out == ""
    assert "200/200" in err


def test_warnings_are_lines_on_stderr(capsys):
    assert main(shlex.split(f"fit {ZARR} --alphas 1e5,1e6 --json")) == 0
    out, err = capsys.readouterr()
    assert json.loads(out)["output"] is None
    assert err.startswith("dridge: warning: The best alpha is on the edge")


def test_local_workers_from_the_installed_command():
    line = [COMMAND, *shlex.split("fit table --target y --alpha 3 --workers 1 -o m.zarr")]
    ascii_log = {**os.environ, "PYTHONIOENCODING": "ascii"}
    done = subprocess.run(line, capture_output=True, text=True, env=ascii_log, timeout=140)
    assert done.returncode == 0, done.stderr
    model = dridge.load("m.zarr")
    assert "1 worker " in repr(model.plan_)
    np.testing.assert_allclose(model.coef_, Ridge(3.0).fit(np.c_[X, W], y).coef_, rtol=1e-10)


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
@pytest.mark.usefixtures("ctrl_c")
def test_a_stopped_command_leaves_no_part_of_its_output(stop, status, run, monkeypatch):
    run(f"fit {ZARR} -o model.zarr")
    before = sorted(os.listdir())
    internals.replace(monkeypatch, "store predictions", lambda *_: signal.raise_signal(stop))
    with pytest.raises(SystemExit, match=str(status)):
        sys.exit(main(shlex.split("predict model.zarr data.zarr/X -o p.zarr")))
    assert sorted(os.listdir()) == before


def test_a_scheduler_that_does_not_answer_is_one_line(refused):
    with socket.socket() as closed, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        assert address in refused(f"fit {ZARR} --scheduler {address}")


def test_help_imports_nothing_heavy():
    script = """
import sys
from dridge.cli import main
for command in ["", "fit", "summarize", "merge", "predict", "show"]:
    assert main([*command.split(), "--help"]) == 0
assert main(["--version"]) == 0
assert not {"numpy", "dask", "sklearn", "zarr", "scipy", "fsspec", "tqdm"} & set(sys.modules)
"""
    assert "--scheduler ADDRESS" in subprocess.check_output(
        [sys.executable, "-c", script], text=True
    )
