"""The classes that y holds, and the weight of each."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
from scipy.special import chdtrc

from dridge.core.arrays import Indices, Labels, Vector, dense
from dridge.core.errors import advice, quoted, warn
from dridge.design.classes import ClassTargets
from dridge.design.data import Data
from dridge.design.labels import is_absent, positions
from dridge.design.reading import refuse_no_rows
from dridge.engine import Executor, MemoryEstimate
from dridge.results.solution import Classes, Solution
from dridge.scans.counting import Counts, checked_classes, count_labels
from dridge.selection.search import Search
from dridge.selection.splitting import contiguous_edges
from dridge.solvers.problem import FitConfig

#: To see whether rows are sorted by class, more folds than this are taken together.
_MOST_RUNS = 32

ClassWeight: TypeAlias = Mapping[Any, float]  #: by label


def find_classes(
    executor: Executor, data: Data, config: FitConfig, require: Callable[[MemoryEstimate], None]
) -> ClassTargets:
    """From one pass over the labels. `require` refuses work that does not fit."""
    width = data.targets.width
    splitting = config.splitting
    runs = 1
    if splitting is not None and splitting.is_unshuffled_k_fold and width == 1:
        runs = min(splitting.usual_count, _MOST_RUNS)
    found = count_classes(executor, data, require, runs)
    coding = extended(None, found.values, width)
    check_count(coding, config.search)
    if coding.multilabel:
        return coding
    _warn_if_sorted(coding.classes, found.counts)
    if isinstance(config.class_weight, str):
        sizes = found.counts.sum(axis=1)
        return replace(coding, weights=sizes.sum() / (len(sizes) * sizes))
    spare = _spare_weights(config.class_weight, coding.classes)
    if spare:
        raise ValueError(spare)
    return replace(coding, weights=given_weights(config.class_weight, coding.classes))


def count_classes(
    executor: Executor,
    data: Data,
    require: Callable[[MemoryEstimate], None],
    runs: int = 1,
    *,
    allow_empty: bool = False,
) -> Counts:
    # A class may occur only in rows that X drops.
    roles = ["y", "sample_weight"]
    if data.drop_missing and data.X.may_hold_nan:
        roles.append("X")
    edges = contiguous_edges(data.X.shape[0], runs)
    found = count_labels(executor, data.only(*roles), require, edges)
    if len(found.values) or allow_empty:
        return found
    if data.drop_missing:
        raise ValueError(
            advice(
                "{missing} left no rows that have a label and a positive weight.", missing="drop"
            )
        )
    refuse_no_rows(executor, data, 0)


def extended(
    known: ClassTargets | None, labels: Labels, width: int, declared: object = None
) -> ClassTargets:
    """The `known` classes, any that are `declared`, and the distinct `labels` of a y this wide."""
    if width > 1:
        if not any(set(labels.tolist()) <= {absent, 1} for absent in (0, -1)):
            raise ValueError(
                f"y has {width:,} columns, so each must hold only 0 and 1, but it has "
                f"{quoted(labels.tolist())}. For one label in each row, pass a vector."
            )
        return known or ClassTargets(np.arange(width), multilabel=True)
    if declared is not None:
        declared = _checked_declaration(declared)
        earlier = labels[:0] if known is None else known.classes
        for whose, each in (("y has", labels), ("earlier rows had", earlier)):
            others = each[positions(declared, each) < 0]
            if len(others):
                raise ValueError(f"classes lacks {quoted(others.tolist())}, which {whose}.")
        labels = declared
    if known is None:
        return ClassTargets(labels, multilabel=False)
    new = labels[positions(known.classes, labels) < 0]
    return ClassTargets(np.union1d(known.classes, new), multilabel=False) if len(new) else known


def _checked_declaration(declared: object) -> Labels:
    labels = dense(declared)
    if labels.ndim != 1 or not len(labels) or is_absent(labels).any():
        raise ValueError(f"classes must be a list of labels; got {declared!r}.")
    return np.unique(checked_classes(labels))


def check_count(coding: ClassTargets, search: Search) -> None:
    """Refuse too few classes for a classifier, or another number of them than of given alphas."""
    if len(coding.classes) == 1:
        raise ValueError(
            f"The rows that count have only one class, {quoted(coding.classes.tolist())}. "
            "A classifier needs at least two."
        )
    given = 1 if search.criterion is not None or search.alphas is None else len(search.alphas)
    if given not in (1, coding.schema.width):
        raise ValueError(
            f"alpha has {given:,} values, but y has {len(coding.classes):,} classes. Give one "
            "alpha, or with three classes or more one for each; to choose among several, use "
            "RidgeClassifierCV."
        )


def with_classes(solution: Solution, coding: ClassTargets | None) -> Solution:
    if coding is None:
        return solution
    return replace(solution, classes=Classes(coding.classes, coding.multilabel))


def _warn_if_sorted(classes: Labels, counts: Indices) -> None:
    """Warn if a class is bunched in few folds, by far more than chance would bunch it."""
    counts = counts[:, counts.any(axis=0)]
    sizes = counts.sum(axis=1)
    runs = counts.shape[1]
    expected = np.outer(sizes, counts.sum(axis=0) / sizes.sum())
    chi_squared = ((counts - expected) ** 2 / expected).sum(axis=1)
    # This is 0 for a class that is spread evenly, and about 1 for one in half of the folds.
    bunched = chi_squared / sizes
    if bunched.max() > 0.5 and chdtrc((runs - 1) * (len(sizes) - 1), chi_squared.sum()) < 1e-4:
        warn(
            f"The rows seem to be sorted by class: {quoted([classes[bunched.argmax()]])} lies in "
            "few of the folds, which are runs of rows. Each fold then tests other classes than it "
            "trains on, and alpha is chosen badly. "
            + advice("A number of folds, as in {cv}, gives each its share of every class.", cv=5),
            UserWarning,
        )


def given_weights(given: ClassWeight | None, classes: Labels) -> Vector | None:
    if given is None:
        return None
    weights = np.array([given.get(label, 1.0) for label in classes])
    if weights.dtype.kind not in "biuf" or not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError(f"class_weight must hold finite numbers, 0 or more; got {given!r}.")
    return weights.astype(np.float64)


def _spare_weights(given: ClassWeight | None, classes: Labels) -> str:
    """A sentence on the labels that have a weight by mistake, if any seem to."""
    labels = set(classes)
    unknown = [label for label in given or () if label not in labels]
    # A fold may lack a class, so a spare label is a mistake only if some class has no weight.
    if not unknown or all(label in (given or ()) for label in labels):
        return ""
    return (
        f"class_weight has {quoted(unknown)}, which y does not. Its classes are "
        f"{quoted(list(classes))}."
    )


def warn_of_spare_weights(given: ClassWeight | None, classes: Labels) -> None:
    """Where more rows may come, and with them the class."""
    spare = _spare_weights(given, classes)
    if spare:
        warn(spare, UserWarning)
