"""A pytest plugin that runs pairs of features, and not every combination of them.

A test with three or more parameters runs just often enough that each pair of their values meets
once. A slow test with the mark `each_once` runs just often enough that each value is used:
a parameter that has run out of new values stays at its first. With the mark `in_turn` it goes
through its values again instead.
`--all-combinations` runs every case, and so does naming one case by its id.
"""

from collections import defaultdict
from itertools import combinations

import pytest


def pytest_addoption(parser):
    parser.addoption(
        "--all-combinations",
        action="store_true",
        help="run every combination of a test's parameters, and not just each pair",
    )


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "each_once: uses each value of each parameter, not each pair"
    )
    config.addinivalue_line("markers", "in_turn: each_once, with the values used equally often")


@pytest.hookimpl(trylast=True)  # after -k and -m, so that what they choose is still covered
def pytest_collection_modifyitems(config, items):
    if config.getoption("all_combinations"):
        return
    cases_of_test = defaultdict(list)
    for item in items:
        cases_of_test[item.nodeid.partition("[")[0]].append(item)
    kept = {case for cases in cases_of_test.values() for case in covering(cases)}
    config.hook.pytest_deselected(items=[item for item in items if item not in kept])
    items[:] = [item for item in items if item in kept]


def covering(cases):
    """Few of one test's cases that between them have all of its pairs, chosen greedily."""
    if len(cases) == 1:
        return cases
    if cases[0].get_closest_marker("in_turn"):
        return in_turn(cases)
    size = 1 if cases[0].get_closest_marker("each_once") else 2
    if len(values_of(cases[0])) <= size:
        return cases
    uncovered = {case: set(combinations(values_of(case), size)) for case in cases}
    chosen = []
    while any(uncovered.values()):
        best = max(uncovered, key=lambda case: len(uncovered[case]))
        covered = uncovered.pop(best)
        for pairs in uncovered.values():
            pairs -= covered
        chosen.append(best)
    return chosen


def in_turn(cases):
    """Few cases that between them have every value, each of which is used about equally often."""
    uses = {value: 0 for case in cases for value in values_of(case)}

    def wear(case):
        counts = [uses[value] for value in values_of(case)]
        return -counts.count(0), sum(counts)

    chosen = []
    while 0 in uses.values():
        best = min(cases, key=wear)
        for value in values_of(best):
            uses[value] += 1
        chosen.append(best)
    return chosen


def values_of(case):
    """Which value each `parametrize` has given this case."""
    return list(enumerate(case.callspec._idlist))
