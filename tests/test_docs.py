"""The code samples of the README and the manual run as they are written."""

import io
import os
import re
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import distributed
import pytest

import dridge
from tests.processes import in_new_process

ROOT = Path(__file__).parents[1]
SAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
OUTPUT = re.compile(r"^```text\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def printed_by(code, directory):
    os.chdir(directory)
    os.environ["MPLBACKEND"] = "agg"
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as errors:
        exec(code, {"__name__": "__main__"})
    return out.getvalue(), errors.getvalue()


@pytest.mark.parametrize(
    "page", [page for page in PAGES if SAMPLE.search(page.read_text())], ids=lambda page: page.name
)
def test_samples_run_without_warnings(page, tmp_path):
    runs = 2 if page.name in ("README.md", "index.md") else 1  # the second meets the first's files
    code = "\n".join(SAMPLE.findall(page.read_text()) * runs)
    out, errors = in_new_process(printed_by, code, tmp_path)
    assert "AccuracyWarning" not in errors
    if page.parent.name == "guides":  # their figures are what their code prints
        assert out == "".join(OUTPUT.findall(page.read_text()))


def printed_on_workers(code, directory, address):
    with distributed.Client(address):
        return printed_by(code, directory)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if page.parent.name == "guides"], ids=lambda page: page.name
)
def test_the_guides_print_the_same_on_a_cluster(page, tmp_path, cluster):
    code = "\n".join(SAMPLE.findall(page.read_text()))
    out, _ = in_new_process(printed_on_workers, code, tmp_path, cluster.scheduler_address)
    assert out == "".join(OUTPUT.findall(page.read_text()))


def test_the_reference_lists_every_public_name():
    listed = re.findall(r"::: dridge\.(\w+)", (ROOT / "docs" / "api.md").read_text())
    assert set(listed) == {*dridge.__all__, "plots"}


def test_the_navigation_lists_every_page():
    listed = re.findall(r"- (\S+\.md)$", (ROOT / "mkdocs.yml").read_text(), re.MULTILINE)
    assert sorted(ROOT / "docs" / each for each in listed) == PAGES[1:]
