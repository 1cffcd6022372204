"""What import-linter cannot hold of the package's structure."""

import ast
import re
from collections import defaultdict
from pathlib import Path

import pytest

import dridge

PACKAGE = Path(dridge.__file__).parent


@pytest.fixture(scope="module")
def trees():
    paths = PACKAGE.rglob("*.py")
    return {path.relative_to(PACKAGE): ast.parse(path.read_text("utf-8")) for path in paths}


def test_no_room_reads_the_underscored_names_of_another_or_of_a_library(trees):
    defined, read = defaultdict(set), defaultdict(set)
    for path, tree in trees.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                defined[path.parts[0]].add(node.name)
            elif isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name):
                defined[path.parts[0]].add(node.target.id)
            elif isinstance(node, ast.Attribute) and re.match("_[a-z]", node.attr):
                if isinstance(node.ctx, ast.Store):
                    defined[path.parts[0]].add(node.attr)
                elif not path.stem.endswith("_internals"):
                    read[path.parts[0]].add(node.attr)
    assert read
    assert not [(room, name) for room in read for name in read[room] - defined[room]]


def test_no_choice_is_steered_by_catching_a_refusal(trees):
    handlers = [
        n for tree in trees.values() for n in ast.walk(tree) if isinstance(n, ast.ExceptHandler)
    ]
    assert handlers
    for each in [
        each for each in handlers if each.type and "BudgetError" in ast.unparse(each.type)
    ]:
        # One may add to the message, but the refusal must stand.
        assert isinstance(each.body[-1], ast.Raise)
        assert not any(isinstance(n, ast.Return | ast.Continue | ast.Break) for n in ast.walk(each))
