"""One Newton step of several models, as one ordinary fit that has a part for each."""

from dataclasses import replace

import numpy as np

from dridge.core.arrays import to_host
from dridge.core.errors import BudgetError, collected_warnings
from dridge.core.memory import array_bytes
from dridge.design.data import Data
from dridge.engine import Executor, MemoryEstimate
from dridge.fit.fit import plan_and_fit
from dridge.fit.planning import least_memory
from dridge.fit.remote import solve_somewhere
from dridge.glm.working import Working
from dridge.results.solution import Solution
from dridge.scans.fused import only_columns
from dridge.scans.predict import Prediction, predict
from dridge.scans.rowwise import MapRows
from dridge.selection.search import Search
from dridge.solvers.problem import FitConfig, Problem
from dridge.sources import open_source


def weighted_fit(
    executor: Executor, data: Data, config: FitConfig, models: list[Working]
) -> tuple[Solution | ValueError, dict[str, float], list[tuple[str, type[Warning]]]]:
    """The solution of one step, the `counts` of its pass, and its warnings.

    A step that overshot may leave weights that cannot be solved with, so the error of that is given
    back. If some models have a training set, each is solved at all of the config's alphas.
    """
    executor, problem = _as_problem(executor, data, config, models)
    with collected_warnings() as warnings:
        solution, counts = solve_somewhere(executor, problem, _solved_and_counted)
    return solution, counts, warnings


def memory_of_fit(
    executor: Executor, data: Data, config: FitConfig, models: list[Working]
) -> MemoryEstimate:
    """The models must be ones that have taken no step."""
    executor, problem = _as_problem(executor, data, config, models)
    memory = least_memory(executor, problem)
    if "linear" not in problem.data.sources:
        return memory
    points = np.broadcast_to(0.0, (problem.data.sources["linear"].shape[1], data.features.width))
    prediction = Prediction(points, points[:, 0])
    return memory & executor.plan(MapRows(_to_predict(data), prediction)).memory


def _as_problem(
    executor: Executor, data: Data, config: FitConfig, models: list[Working]
) -> tuple[Executor, Problem]:
    held = 6 * sum(model.points.nbytes for model in models)
    if _may_read_y_apart(data, config):
        data = _with_linear(data, models)
        held += 2 * array_bytes(linear=data.sources["linear"].shape)
    executor = executor.holding(held)
    if len(models) == 1:
        return executor, Problem(replace(data, reweighting=models[0]), config)

    model_of = np.arange(len(models))
    if models[-1].training_set is not None:  # each model's target is repeated for each alpha
        alphas = np.asarray(config.search.alphas)
        model_of = model_of.repeat(len(alphas))
        data = data.with_sources(y=only_columns(data.sources["y"], model_of % data.targets.width))
        config = replace(config, search=Search(np.tile(alphas, len(models))))
    return executor, Problem(data, config, patterns=model_of, reweightings=models)


def _may_read_y_apart(data: Data, config: FitConfig) -> bool:
    """Whether the solver may be the dual, or the iteration on a sparse matrix in memory."""
    X = data.X
    if config.solver == "dual" or (X.counted and X.shape[1] > X.shape[0]):
        return True
    return X.sparse and not X.lazy and not data.features.spans


def _with_linear(data: Data, models: list[Working]) -> Data:
    """The data, with each row's η at every point of every model, as an input of its own."""
    points = np.vstack([model.points for model in models])
    if models[0].n_steps == 0:  # which leaves it to the fit to name a bad value of X
        linear = np.broadcast_to(points[:, -1], (data.X.shape[0], len(points)))
    else:
        linear = to_host(predict(_to_predict(data), points[:, :-1], points[:, -1]))
    return data.with_sources(linear=open_source(linear, "The prediction from X"))


def _to_predict(data: Data) -> Data:
    """The rows that do not count may have any η."""
    unused = np.zeros(data.features.width)
    return replace(data.only("X", "sample_weight"), drop_missing=True, x_mean=unused)


def _solved_and_counted(
    executor: Executor, problem: Problem
) -> tuple[Solution | ValueError, dict[str, float]]:
    counts = executor.run_log.counts
    counts.clear()
    try:
        return plan_and_fit(executor, problem), dict(counts)
    except ValueError as error:
        if isinstance(error, BudgetError) or not counts:
            raise
        return error, dict(counts)
