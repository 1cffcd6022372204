"""What is chosen among the candidates: the best that was tried, or the optimiser's."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dridge.scans.fused import naming_targets
from dridge.selection.band_alphas import Optimum, optimise
from dridge.selection.choice import Choice, check_rows, given_choices, mean_error
from dridge.selection.refining import best_points
from dridge.solvers.direct import Chosen, DirectSolver, Part
from dridge.solvers.factorization import Projected
from dridge.solvers.problem import Candidate, FitConfig
from dridge.spectral.bands import BandSystem


class BestCandidate:
    """Is shown each candidate's choices in turn. The first of equals wins, and NaN loses.

    Targets share one candidate, except that each can have its own bands' alphas.
    """

    def __init__(self, config: FitConfig) -> None:
        self._config = config
        self._errors: list[float] = []
        self._best: list[Chosen] = []

    def add(self, choices: list[Choice], fits: Sequence[Projected]) -> None:
        """Each has an item for each part."""
        config = self._config
        number = len(self._errors)
        self._errors.append(mean_error(config.search, choices))
        new = []
        for place, choice in enumerate(choices):
            candidate_of = np.full(len(choice.alpha), number)
            if config.has_bands:
                new.append(Chosen(replace(choice, selection=None), config.candidates, candidate_of))
            else:
                new.append(Chosen(choice, config.candidates, candidate_of, fits[place]))
        if self._best and config.search.per_target and config.has_bands:
            self._best = list(map(_better_for_each_target, self._best, new))
        elif best_points(np.array(self._errors)) == number:
            self._best = new

    def chosen(self) -> list[Chosen]:
        return [replace(each, candidate_errors=np.array(self._errors)) for each in self._best]


def _better_for_each_target(old: Chosen, new: Chosen) -> Chosen:
    wins = best_points(np.array([old.choice.errors, new.choice.errors])) == 1
    choice = replace(
        old.choice,
        alpha=np.where(wins, new.choice.alpha, old.choice.alpha),
        errors=np.where(wins, new.choice.errors, old.choice.errors),
        rounding=np.where(wins, new.choice.rounding, old.choice.rounding),
    )
    candidate_of = np.where(wins, new.candidate_of, old.candidate_of)
    return replace(old, choice=choice, candidate_of=candidate_of)


def at_given_alphas(
    parts: Sequence[Part], candidate: Candidate, fits: Sequence[Projected]
) -> list[Chosen]:
    searches = [part.config.search for part in parts]
    choices = given_choices(searches, [fit.spectrum for fit in fits])
    return [
        Chosen(choice, [candidate], np.zeros(len(choice.alpha), np.intp), fit)
        for choice, fit in zip(choices, fits, strict=True)
    ]


def optimised_bands(solver: DirectSolver, parts: Sequence[Part]) -> list[Chosen] | None:
    """The optimum of all the targets, or of each. None if candidates are to be tried instead.

    That is so under cv="auto" if the optimiser fails, as it may where rows repeat: a summary does
    not show removed directions.
    """
    config = solver.config
    systems = []
    for part in parts:
        with naming_targets(part.subset):
            system = part.band_system()
            check_rows(system.n_samples, system.n_samples - system.n_contrasts)
        systems.append(system)

    def optimum(some: list[BandSystem]) -> list[Optimum]:
        return optimise(some, config.search, config.tol, config.max_iter)

    by_part = []
    if config.search.per_target:
        for system in systems:
            each_alone = map(system.of_target, range(len(system.y_squares)))
            by_part.append([optimum([one])[0] for one in each_alone])
    else:
        by_part = [[own] for own in optimum(systems)]

    has_failed = any(each.failure for own in by_part for each in own)
    if has_failed and config.search.is_auto and solver.decomposing.fits:
        solver.executor.run_log.explain(
            "REML's optimiser did not converge, so candidates are tried."
        )
        return None
    return [_at_optima(own, part.targets.width) for own, part in zip(by_part, parts, strict=True)]


def _at_optima(optima: list[Optimum], t: int) -> Chosen:
    """The optimiser's alphas are the factors of a candidate whose alpha is 1."""
    candidate_of = np.arange(t) % len(optima)
    errors = np.array([each.error for each in optima])[candidate_of]
    choice = Choice(np.ones(1), np.ones(t), 1.0, errors=errors, rounding=np.zeros(t))
    candidates = [Candidate(band_factors=each.alphas) for each in optima]
    return Chosen(choice, candidates, candidate_of, optima=optima)
