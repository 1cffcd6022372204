"""Newton's method for several generalised linear models that share their passes.

Each step is a weighted ridge fit to the `Working` rows, with a part for each model. The pass of
that fit also tells whether the step before it lowered the objective. If not, that one is halved.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dridge.core.arrays import Mask, Matrix, Vector
from dridge.core.errors import counted
from dridge.core.families import Binomial, Family
from dridge.design.data import Data
from dridge.engine import Executor
from dridge.glm.separation import suspected_separation
from dridge.glm.weighted_fit import weighted_fit
from dridge.glm.working import Judgements, Working
from dridge.results.solution import Solution
from dridge.selection.fold_errors import refuse_empty_training
from dridge.selection.search import Search
from dridge.selection.split_rows import SplitRows
from dridge.selection.unestimable import UnestimableError, naming_unestimable
from dridge.solvers.problem import FitConfig
from dridge.summaries.triangle import Triangle

#: Penalties that differ by less than this share are the same, for the purpose of converging.
_SAME_PENALTY = 1e-4
#: The first step is made at most so many times as long.
_MOST_STRETCH = 2


class Newton:
    """A model is a target on a training set. A point is its coefficients and then its intercept."""

    solution: Solution  #: of the last step that was taken
    warnings: list[tuple[str, type[Warning]]]  #: those of that step
    judgements: Judgements  #: of the points that the step started from
    is_near: bool  #: whether the step before the last was short
    is_still: bool  #: whether that step was negligible

    def __init__(
        self,
        executor: Executor,
        data: Data,
        config: FitConfig,
        family: Family,
        start: Matrix,
        max_iter: int,
    ) -> None:
        """Making it takes the first step, from the points at the `start`."""
        self.executor = executor
        self.data = data
        self.family = family
        self.max_iter = max_iter
        self.n_steps = 0
        self.sets: Sequence[SplitRows | None] = [None]  #: None is all the rows

        #: The last step: where it started, and where it led at each of its alphas.
        self._origins = start
        self._origin_deviances = np.full(len(start), np.inf)
        self._paths = start[:, None]  # (models, alphas, p + 1)
        self._alphas = np.zeros((len(start), 1))
        self._config = config  #: which has its penalty
        self._is_newtons = False  #: whether it was a whole step, by the true curvature
        self._suspicion = ""  #: on the last step that looked like separation
        self.turn_to(0)

        self.step(config, expected=True)
        stretch = _stretch(self.solution) if isinstance(family, Binomial) else 1.0
        self._rescale(slice(None), stretch)

    def converge(self, config: FitConfig) -> None:
        """To the minimum under given alphas."""
        while not self.has_converged:
            self.step(config)

    def spread_over(self, sets: Sequence[SplitRows | None]) -> None:
        """Go on with these training sets, each from the fit to all the rows."""
        models = np.tile(np.arange(self.data.targets.width), len(sets))
        self._origins = self._origins[models]
        self._origin_deviances = np.full(len(models), np.inf)
        self._paths = self._paths[models, self._place][:, None]
        self._alphas = self._alphas[models, self._place][:, None]
        self._is_newtons &= len(sets) == 1
        self.sets = sets
        self.turn_to(0)

    def turn_to(self, place: int) -> None:
        """Go on from another of the last step's alphas."""
        self._place = place  #: of the alpha that the next step starts from
        self._steps_left = self.max_iter  #: for the alpha at hand
        self.has_converged = False

    def step(self, config: FitConfig, *, expected: bool = False) -> bool:
        """Take a step, or else halve the last one and return False.

        With several sets, each model is solved at all the config's alphas, and goes on from the
        middle one.
        """
        # Under separation the weights drift apart until no solver can go on.
        if self._steps_left == 0:
            raise ValueError(
                self._suspicion
                or f"The fit has not converged in {counted(self.max_iter, 'step')}. Raise "
                "max_iter, or use a larger alpha."
            )
        models = self._models(expected)
        solution, counts, warnings = weighted_fit(self.executor, self.data, config, models)
        found = Judgements.of(counts, *self._alphas.shape)
        self.n_steps += 1
        self._steps_left -= 1

        self._check_folds(found)
        self._suspicion = suspected_separation(self.data, models, found) or self._suspicion
        has_risen = self._has_risen(found)
        if has_risen.any():
            self._rescale(has_risen, 1 / 2)
            return False
        if isinstance(solution, ValueError):
            raise ValueError(self._suspicion) if self._suspicion else solution
        self.solution = solution
        self.warnings = warnings
        self.judgements = found
        self._advance(given_config(config, solution), self.family.is_canonical or not expected)
        return True

    @property
    def _points(self) -> Matrix:
        return self._paths[:, self._place]

    def _models(self, expected: bool) -> list[Working]:
        moves = self._points - self._origins
        is_penalised = self._alphas[:, self._place] > 0
        penalty = self._config.penalty(self.data.features.width)
        moves[is_penalised, :-1] = penalty.unpenalised_part(moves[is_penalised, :-1])
        models = []
        for number, path in enumerate(self._paths):
            lacking = [self._lacking(number)] if len(self.sets) > 1 else []
            points = np.vstack([path, *lacking, self._origins[number], moves[number]])
            rows = self.sets[number // self.data.targets.width]
            models.append(
                Working(number, self.family, points, self._place, rows, self.n_steps, expected)
            )
        return models

    def _lacking(self, model: int) -> Vector:
        """A point that is 1 for each unpenalised level of which the model has seen no row."""
        point = np.zeros(self._origins.shape[1])
        parts = self.solution.each_part
        effects = parts[model % len(parts)].fixed_effects
        if effects is not None:
            point[effects.empty] = 1
        return point

    def _check_folds(self, found: Judgements) -> None:
        """Refuse a training set that has no rows, or lacks a level that its test rows have."""
        t = self.data.targets.width
        if not found.n_rows[t:].all():
            refuse_empty_training(int(found.n_rows[t:].argmin()) // t)
        if found.n_unestimable.any():
            model = int(found.n_unestimable.argmax())
            lacking = self._lacking(model) - self._lacking(model % t)
            factors = self.solution.penalty.factors
            with naming_unestimable(self.data.features, factors):
                raise UnestimableError(int(lacking[:-1][factors == 0].argmax()))

    def _has_risen(self, found: Judgements) -> Mask:
        """For each model, whether the last step raised its objective. A short one cannot."""
        is_far = found.n_far > 0
        if not is_far.any():
            return is_far
        now = found.deviance + self._penalty(self._points)
        before = self._origin_deviances + self._penalty(self._origins)
        return is_far & (now > before * (1 + 1e-12))

    def _rescale(self, models: Mask | slice, factor: float) -> None:
        """Change the length of their last step, which then says nothing of convergence."""
        origins = self._origins[models, None]
        self._paths[models] = origins + factor * (self._paths[models] - origins)
        self._is_newtons = False
        self.is_near = False
        self.is_still = False

    def _advance(self, config: FitConfig, is_newtons: bool) -> None:
        """Make the step that `solution` holds the last one."""
        earlier = self._strengths()
        self._origins = self._points.copy()
        self._origin_deviances = self.judgements.deviance
        solved = np.column_stack([self.solution.coef, self.solution.intercept])
        alphas = np.resize(np.asarray(config.search.alphas), len(solved))
        self._alphas = alphas.reshape(len(self._paths), -1)
        self._paths = solved.reshape(*self._alphas.shape, -1)
        self._place = self._alphas.shape[1] // 2
        self._config = config

        self.is_near = not self.judgements.n_far.any()
        self.is_still = not self.judgements.n_moved.any()
        has_same_aim = np.allclose(earlier, self._strengths(), rtol=_SAME_PENALTY, atol=0)
        self.has_converged = self.is_still and has_same_aim and self._is_newtons and is_newtons
        self._is_newtons = is_newtons

    def _strengths(self) -> Matrix:
        """Each model's alpha times each column's factor, in the last step."""
        factors = self._config.factors
        return self._alphas[:, [self._place]] * (1.0 if factors is None else factors)

    def _penalty(self, points: Matrix) -> Vector:
        """The penalty of a point for each model, at the last step's alpha."""
        return self._alphas[:, self._place] * self._config.penalty_of(points[:, :-1])


def _stretch(solution: Solution) -> float:
    """About how many times too short the first step of a logistic fit is, if its sums tell.

    That step is least squares on the classes. Over 1 − R², it is Fisher's linear discriminant,
    which is the logistic fit itself where each class is normal.
    """
    statistics = solution.statistics or getattr(solution.undecomposed, "statistics", None)
    if statistics is None or isinstance(statistics.scatter, Triangle):
        return 1.0
    explained = float(solution.coef[0] @ statistics.scatter.xy[:, 0])
    total = float(statistics.scatter.y_squares[0])
    return total / max(total - explained, total / _MOST_STRETCH) if 0 < explained < total else 1.0


def given_config(config: FitConfig, solution: Solution) -> FitConfig:
    """The config that gives the same `solution` with no choice. Bands become penalty factors."""
    if config.search.criterion is None:
        return config
    if solution.bands is None:
        return replace(config, search=Search(solution.alpha[:1]))
    fit = solution.bands
    of_bands = fit.factors[fit.candidate_of[0]] * solution.alpha[0]
    factors = solution.penalty.factors * fit.bands.of_columns(of_bands)
    return replace(config, search=Search(np.ones(1)), factors=factors, bands=None)
