"""A whole fit of a generalised linear model, from the data to its solution."""

from dataclasses import replace

import numpy as np

from dridge.core.arrays import Matrix
from dridge.core.errors import advice, quoted, warn
from dridge.core.families import Family
from dridge.design.classes import ClassTargets, as_shares
from dridge.design.columns import with_shared_gaps
from dridge.design.data import Data
from dridge.design.levels import blaming_levels
from dridge.engine import Executor, Step
from dridge.fit.preparing import LEAST_BUDGET, prepare
from dridge.fit.remarks import warn_of_flaws, with_account, with_note
from dridge.glm.deviance import Deviances, SumDeviances
from dridge.glm.newton import Newton
from dridge.glm.tuning import by_folds, by_reml, memory_of_steps
from dridge.results.glm import GLMFit
from dridge.results.solution import Solution
from dridge.scans.gather import plan_gathering
from dridge.selection.choice import edge_note, is_on_edge
from dridge.selection.search import Search
from dridge.solvers.krylov.moments import MeasureColumns
from dridge.solvers.problem import MAX_ITER, FitConfig, Problem
from dridge.sources import open_source


def fit_glm(family: Family, data: Data, config: FitConfig) -> Solution:
    """Minimise the deviance plus the penalty. `max_iter` of the config bounds Newton's steps."""
    with Executor.start(data.sources.values(), settings=(config.settings, family.name)) as executor:
        problem, classes = prepare(executor, data, config)
        executor.run_log.tie_to(problem.folds)
        rows = _rows_to_fit(problem, classes)
        solution, glm = _fit_rows(executor, family, replace(problem, data=rows))
    if classes is not None:
        glm = replace(glm, class_weights=classes.weights)
    parts = tuple(replace(part, glm=glm, selection=None) for part in solution.parts)
    solution = replace(solution, glm=glm, selection=None, parts=parts)
    solution = with_account(solution, data, executor, classes)
    warn_of_flaws(solution)
    alphas = config.search.alphas
    if glm.tuning is None or alphas is None or not is_on_edge(config.search, solution.alpha):
        return solution
    return with_note(solution, edge_note(alphas, solution.alpha, per_target=False))


def _fit_rows(executor: Executor, family: Family, problem: Problem) -> tuple[Solution, GLMFit]:
    """The last weighted fit, and what else is known of the model."""
    data = problem.data
    folds = problem.folds
    search = problem.config.search
    if search.criterion is not None:  # folds start from REML's choice
        search = Search(search.alphas, "reml", dispersion=family.dispersion)
    max_steps = problem.config.max_iter  # that of each weighted fit bounds conjugate gradients
    config = replace(
        problem.config, search=search, splitting=None, max_iter=max(max_steps, MAX_ITER)
    )
    measuring = _plan_scales(executor, problem) if config.standardize else None
    memory = memory_of_steps(executor, data, config, family, folds)
    with blaming_levels(data.features):
        (memory if measuring is None else memory & measuring.memory).require()

    null = _null_model(executor, replace(data, per_target=problem.patterns is not None), family)
    if measuring is not None:
        moments, _ = measuring.run()
        config = replace(config, variances=moments.sets[0].x.variances)
    newton = Newton(executor, data, config, family, _start(data, config, family, null), max_steps)

    tuning = None
    if search.criterion is not None:
        config, tuning = by_reml(newton, config, roughly=folds is not None)
        if folds is not None:
            config, tuning = by_folds(newton, config, tuning, folds, search.alphas)
    newton.converge(config)
    if not family.is_canonical or newton.solution.bands is not None:
        newton.step(config, expected=True)  # the uncertainty is that of this last fit

    for warning in newton.warnings:
        warn(*warning)
    deviance = newton.judgements.deviance
    has_offset = "offset" in data.sources
    glm = GLMFit(family.name, deviance, null.of_mean, null.has_lone_row, has_offset, tuning)
    return replace(newton.solution, n_iter=newton.n_steps), glm


def _rows_to_fit(problem: Problem, classes: ClassTargets | None) -> Data:
    """Classes become 0 and 1. Each target is a part, so one's gap must be marked in the others."""
    data = problem.data
    y = data.sources["y"]
    if classes is not None:
        if len(classes.classes) > 2 and not classes.multilabel:
            raise ValueError(
                f"Only binary classification is supported. y has {len(classes.classes):,} classes: "
                f"{quoted(classes.classes.tolist(), 5)}. For the probabilities of more, use "
                "RidgeClassifierCV(calibrate=True)."
            )
        y = as_shares(y)
    if data.drop_missing and problem.patterns is None:
        y = with_shared_gaps(y)
    return replace(data.with_sources(y=y), per_target=False, same_gaps=True)


def _null_model(executor: Executor, data: Data, family: Family) -> Deviances:
    """The sums that need no X, which is read only for the rows that it drops."""
    if not (data.drop_missing and data.X.may_hold_nan):
        data = data.only("y", "sample_weight", "offset")
    null = plan_gathering(executor.with_at_least(LEAST_BUDGET), SumDeviances(data, family)).run()
    if not null.weight.all():
        empty = data.targets.column(int(null.weight.argmin()))
        raise ValueError(f"y {empty} has no rows. Leave it out.")
    return null


def _start(data: Data, config: FitConfig, family: Family, null: Deviances) -> Matrix:
    """For each target, coefficients of 0 and the intercept that gives about its mean."""
    points = np.zeros((data.targets.width, data.features.width + 1))
    if not config.fit_intercept:
        return points
    is_constant = abs(family.link(null.mean)) > 700
    if is_constant.any():
        j = int(is_constant.argmax())
        whose = "y" if data.targets.width == 1 else f"y {data.targets.column(j)}"
        raise ValueError(
            f"{whose} is {null.mean[j]:g} in every row that counts, so there is no finite "
            "intercept. Add rows with other values, "
            + advice("or pass {fit_intercept}.", fit_intercept=False)
        )
    points[:, -1] = family.link(null.mean) - null.linear / null.weight
    return points


def _plan_scales(executor: Executor, problem: Problem) -> Step[MeasureColumns]:
    """Columns are standardised by the rows' own weights, not by those of each step."""
    data = problem.data
    if problem.patterns is not None:  # the targets share the scales of all the rows
        data = data.with_sources(y=open_source(np.broadcast_to(0.0, data.X.shape[0]), "y"))
    return executor.with_precision("float64").plan(MeasureColumns(data))
