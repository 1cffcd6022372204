"""What the solvers for many targets share: the sweeps over them, and how the fit is finished."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dridge.arrays import Vector
from dridge.engine.course import Course
from dridge.results.path import RidgePath
from dridge.results.solution import LinearSolution
from dridge.selection.choice import Choice, Curve, choosing
from dridge.selection.search import FORMULAS, Search
from dridge.solvers.base import Accept
from dridge.solvers.problem import Problem
from dridge.solvers.targets.collecting import Collector
from dridge.solvers.targets.projections import Projections
from dridge.spectral.accuracy import Accuracy
from dridge.spectral.decomposition import Decomposition
from dridge.spectral.spectrum import Spectrum


class Asked(NamedTuple):
    """What one sweep is to find of each tile."""

    projections: bool
    alphas: Vector | None  #: the criterion is evaluated at these


#: A tile's projections and its curve, or None for what was not asked.
Found = tuple[Projections | None, Any]
#: Makes a sweep, and hands what it finds of each tile in turn to a function.
Sweep = Callable[[Asked, Callable[[Found], None]], None]


def first_target(problem: Problem) -> Problem:
    """The problem for one target, which decides all that concerns X and the rows."""
    search = problem.request.search
    if search.criterion is None and search.alphas is not None:
        search = replace(search, alphas=search.alphas[:1])
    request = replace(problem.request, search=search)
    rows = problem.rows and replace(problem.rows, targets=problem.rows.targets[:, :1])
    return replace(problem, data=problem.data.with_targets(slice(0, 1)), request=request, rows=rows)


def reason(problem: Problem) -> str:
    return f"X is factored once, and the {problem.data.targets.width:,} targets follow in tiles."


def alternative(problem: Problem) -> str:
    offer = "Or pass out= to fit, which keeps the targets' results on disk."
    return offer * (problem.request.scratch is None)


def reads_rows(search: Search) -> bool:
    """Whether the criterion needs more of a target than its projections."""
    return search.criterion not in (None, *FORMULAS)


def curve_bytes(problem: Problem) -> int:
    """Those of one target's criterion, if a sweep finds it."""
    search = problem.request.search
    return 8 * search.grid_length * (1 + problem.n_splits) * reads_rows(search)


def result_bytes(problem: Problem, each: int) -> int:
    """The memory of the results, with `each` bytes for a target beside its criterion."""
    search, t = problem.request.search, problem.data.targets.width
    curves = 8 * search.grid_length * (1 + problem.n_splits) * (1 + (search.alphas is None))
    # What is worked out from them takes a few tiles' room.
    return t * (200 + (each + curves) * (problem.request.scratch is None)) + min(
        8 * t * (each + curves), 2**24 + 512 * (each + curves)
    )


def swept(problem: Problem, sweep: Sweep, asked: Asked) -> tuple[Any, Any]:
    """The projections of all the targets, and their curve, as far as they are asked for."""
    collector, roundings = Collector(problem.data.targets.width, problem.request.scratch), []

    def take(found: Found) -> None:
        # A checkpoint gives a curve back as a plain tuple.
        errors, rounding, folds = found[1] or (None, 0.0, None)
        collector.add((found[0], errors, folds))
        roundings.append(rounding)

    sweep(asked, take)
    projections, errors, folds = collector.result()
    return projections, Curve(errors, np.max(roundings, axis=0), folds)


def projected_and_chosen(
    problem: Problem,
    sweep: Sweep,
    like: tuple[Spectrum, Accuracy],
    accept: Accept,
    least: Callable[[Projections], float] = lambda _: 0.0,
) -> Course[tuple[Projections, Choice] | None]:
    """Given alphas take one sweep. The automatic grid must wait for the projections.

    It then leaves out the alphas below `least` of them.
    """
    search = problem.request.search
    given = search.alphas if reads_rows(search) else None
    projections, curve = swept(problem, sweep, Asked(True, given))
    spectrum, accuracy = projections.spectrum(like[0]), projections.accuracy(like[1])
    if not accept(search.early_doubt(spectrum, accuracy)):
        return None

    def criterion(alphas: Vector) -> Curve:
        return curve if given is not None else swept(problem, sweep, Asked(False, alphas))[1]

    choice = yield from choosing(search, spectrum, criterion, least(projections))
    return (projections, choice) if accept(choice.doubt(spectrum, accuracy)) else None


def for_all_targets(
    problem: Problem, first: LinearSolution, projections: Projections, choice: Choice
) -> LinearSolution:
    """`first` is the solution for one target, with its basis."""
    like, targets = first.decomposition("A fit"), problem.data.targets
    fit = Decomposition(
        projections.spectrum(like.spectrum),
        projections.basis(like.basis),
        projections.accuracy(like.accuracy),
    )
    coef, intercept = fit.own_coef(choice.alpha), fit.own_intercept(choice.alpha)
    if problem.request.store_basis is False:
        fit = replace(fit, basis=replace(fit.basis, vectors=None))
    return replace(
        first,
        alpha=choice.alpha,
        coef=coef,
        intercept=intercept,
        targets=targets,
        path=RidgePath(choice.grid, fit, targets.ndim),
        selection=choice.selection,
    )
