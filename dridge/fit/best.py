"""What is chosen among the candidates: the best that was tried, or the optimiser's."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import zip_longest

import numpy as np

from dridge.scans.fused import naming_targets
from dridge.selection.band_alphas import Optimum, optimise
from dridge.selection.choice import Choice, check_rows, mean_error
from dridge.selection.refining import best_points
from dridge.solvers.direct import Chosen, DirectSolver, Part
from dridge.solvers.factorization import Projected
from dridge.solvers.problem import Candidate, FitConfig
from dridge.spectral.bands import BandSystem


def best_candidates(
    config: FitConfig, trials: Iterable[tuple[list[Choice], list[Projected]]]
) -> list[Chosen]:
    """The best of the `trials`, for each part. The first of equals wins, and NaN loses.

    Targets share one candidate, except that each can have its own bands' alphas.
    """
    errors = []
    best: list[Chosen] = []
    for number, (choices, fits) in enumerate(trials):
        new = []
        for choice, fit in zip_longest(choices, fits):
            if config.has_bands:  # their model keeps no path
                choice = replace(choice, selection=None)
            new.append(Chosen(choice, config.candidates, np.full(len(choice.alpha), number), fit))
        if config.search.criterion is None:
            return new
        errors.append(mean_error(config.search, choices))
        if best and config.search.per_target and config.has_bands:
            best = list(map(_better_for_each_target, best, new))
        elif best_points(np.array(errors)) == number:
            best = new
    return [replace(each, candidate_errors=np.array(errors)) for each in best]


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

    if config.search.per_target:
        by_part = [
            [optimum([system.of_target(j)])[0] for j in range(len(system.y_squares))]
            for system in systems
        ]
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
