"""Ridge regression with an alpha for each band of columns."""

import numbers
from collections.abc import Collection, Hashable, Iterable
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from dridge.columns.schema import Schema
from dridge.core.arrays import Floats, Input, Location, Matrix, Vector
from dridge.core.errors import quoted, warn
from dridge.core.limits import MOST_CHOICES, check_limit, length_of
from dridge.core.memory import array_bytes
from dridge.engine import Executor
from dridge.estimators import parameters
from dridge.estimators.base import each_or_shared, like_y, only_init
from dridge.estimators.incremental import Incremental
from dridge.estimators.labelled import check_label_order
from dridge.estimators.parameters import (
    CrossValidation,
    PenaltyFactor,
    Scorer,
    Seed,
    Standardize,
    Widths,
)
from dridge.estimators.posterior import Posterior
from dridge.estimators.shares import UNPENALISED
from dridge.results.solution import Solution
from dridge.selection.bands import N_CANDIDATES, Bands, BandSearch, random_candidates
from dridge.solvers.problem import FitConfig

_SOLVERS = ("auto", "gram", "tsqr", "dual")
#: Optimising so many targets one by one takes about as long as trying the usual candidates.
_MOST_OPTIMISED = 32


@only_init
@dataclass(eq=False, repr=False)
class BandedRidgeCV(Posterior, Incremental):
    """Ridge regression with an alpha for each band of columns, all chosen from the data.

    It minimises Σ wᵢ (yᵢ − b₀ − xᵢ·b)² + Σ_g α_g Σ_{j in g} fⱼ (sⱼ bⱼ)². With categorical columns
    and REML, that is a linear mixed model with a random intercept for each of them. It takes the
    parameters of `Ridge` from `fit_intercept` to `store_basis`, but for the solver "cg".

    Parameters
    ----------
    bands : list of shape (n_features,), optional
        A label for each input column. By default each block of a dict is a band; else each
        categorical or list column is one, and the others make the band "other". Columns with a
        `penalty_factor` of 0 are in none.
    alphas : array of shape (n_alphas,), optional
        They are tried with each of the `candidates`. By default, a grid that spans its spectrum.
    candidates : int or array of shape (n_candidates, n_bands), optional
        Positive penalty factors for the bands, or how many sets of them to draw. By default, the
        alphas are optimised freely by GCV or REML. Under other criteria 50 are drawn, and so they
        are for `alpha_per_target` with `alphas` or with over 32 targets.
    cv : {"auto", "reml", "gcv", "loo"}, None, int, splitter or list of splits
        The criterion, as for `RidgeCV`, except that "auto" starts from REML.
    scoring : str or callable, optional
        As for `RidgeCV`. It takes leave-one-out, unless `cv` gives folds.
    alpha_per_target : bool
        Whether each target takes its own candidate and alpha.
    random_state : int, RandomState, Generator or None
        The seed of the candidates that are drawn.
    tol : float
        The optimiser stops when the derivative by each log α is below this times the band's df.
    max_iter : int
        The most steps of the optimiser. It warns if they do not suffice.

    Attributes
    ----------
    band_names_ : ndarray of shape (n_bands,)
        In order of appearance.
    alpha_ : ndarray of shape (n_bands,), or (n_targets, n_bands) with `alpha_per_target`
        The optimiser gives infinity to a band that is best left out.
    variances_ : ndarray of shape (n_bands,) or (n_targets, n_bands)
        `noise_variance_` / `alpha_`: the prior variance of each band's scaled coefficients.
    variances_std_ : ndarray, shaped like `variances_`
        Their standard errors, from REML's average information. They are NaN unless REML was
        optimised freely, and for a band that was left out.
    criterion_ : str, or ndarray of shape (n_targets,) with `alpha_per_target`
        As for `RidgeCV`.
    best_score_ : float, or ndarray of shape (n_targets,) with `alpha_per_target`
        Minus the criterion at `alpha_`.
    n_iter_ : int
        The steps of the optimiser; 1 with candidates.
    coef_, intercept_, df_, noise_variance_, n_samples_, n_dropped_, solver_, plan_
        As for `Ridge`.
    """

    bands: Collection[Hashable] | None = None
    _: KW_ONLY
    alphas: ArrayLike | None = None
    candidates: ArrayLike | None = None
    cv: CrossValidation = "auto"
    scoring: Scorer = None
    alpha_per_target: bool = False
    random_state: Seed = 0
    fit_intercept: bool = True
    standardize: Standardize = False
    penalty_factor: PenaltyFactor = None
    solver: str = "auto"
    missing: str = "raise"
    formula: str | None = None
    store_basis: bool | str = "auto"
    tol: float = 1e-7
    max_iter: int | None = 200

    def fit(
        self,
        X: Input,
        y: Input = None,
        sample_weight: Input = None,
        *,
        groups: Input = None,
        out: Location | None = None,
    ) -> Self:
        """Fit to X and y, and choose the alphas. Folds keep each of the `groups` whole.

        `out` is as for `Ridge.fit`.
        """
        return self._fit(X, y, sample_weight, groups, out)

    def _config(self, features: Schema, targets: Schema, validates: bool = False) -> FitConfig:
        search = parameters.alpha_search(self, first="reml")
        config = parameters.linear_config(self, search, features, _SOLVERS)
        bands = bands_of(self.bands, features, config.factors)
        has_grid = search.alphas is not None
        given = self.candidates
        if given is None:
            is_slow = search.per_target and (has_grid or targets.width > _MOST_OPTIMISED)
            if search.criterion in ("gcv", "reml") and not (validates or is_slow):
                if has_grid:
                    warn(
                        "alphas is not used, since the bands' alphas are optimised freely. Leave "
                        "it out, or give candidates to try it with.",
                        UserWarning,
                    )
                return replace(config, bands=BandSearch(bands, None))
            given = N_CANDIDATES
        if isinstance(given, numbers.Number):
            count = parameters.whole_number("candidates", given)
            check_limit("The search", count, "candidates")
            given = random_candidates(count, len(bands.names), parameters.seed(self.random_state))
        return replace(config, bands=BandSearch(bands, _checked_candidates(given, bands)))

    def _validating_config(self, features: Schema, targets: Schema) -> FitConfig:
        return self._config(features, targets, validates=True)

    def _attributes(self, solution: Solution) -> dict[str, object]:
        fit = solution.bands
        assert fit is not None
        first = np.argmax(solution.sample_counts > 0)
        of_targets = partial(like_y, targets=solution.targets, axis=0)

        def of_choice(values: Floats) -> object:
            return of_targets(values) if fit.per_target else values[first]

        criteria = np.full(solution.targets.width, fit.criterion)
        variances = fit.variances(solution.alpha)
        errors = np.nan if fit.variance_errors is None else fit.variance_errors
        return {
            **super()._attributes(solution),
            "band_names_": np.fromiter(fit.bands.names, object),
            "alpha_": of_choice(fit.alphas(solution.alpha)),
            "variances_": of_targets(variances),
            "variances_std_": of_targets(variances * errors),
            "noise_variance_": of_targets(fit.noise_variance),
            "df_": fit.df if solution.parts else of_choice(fit.df),
            "criterion_": each_or_shared(solution.targets, fit.per_target, criteria),
            "best_score_": of_choice(-fit.errors),
        }


def bands_of(given: object, features: Schema, factors: Vector | None) -> Bands:
    """The parameter `bands`, checked. Columns whose penalty factor is 0 are in no band."""
    # This comes before the plan, so a small limit is left for the plan to refuse with all its need.
    executor = Executor.start(here=True).with_at_least(10**9)
    p = features.width
    work = f"Sorting {p:,} columns into bands"
    executor.estimate(work, array_bytes(labels_and_numbers=(5, p))).require()
    check_limit("bands", length_of(given), "labels", max(MOST_CHOICES, p))
    is_penalised = np.ones(p, bool) if factors is None else factors > 0
    if not is_penalised.any():
        raise ValueError("penalty_factor is 0 for every column, so there is no band. Use Ridge.")
    if given is None or given is True:
        labels, widths = _default_labels(features)
    else:
        labels, widths = _given_labels(given, features)
    penalised = np.fromiter(labels, object).repeat(widths)[is_penalised]
    places = {label: place for place, label in enumerate(dict.fromkeys(penalised))}
    if UNPENALISED in places and not is_penalised.all():
        raise ValueError(
            f'A band is called "{UNPENALISED}", as the columns in none are. Rename it.'
        )
    band_of = np.full(p, -1)
    band_of[is_penalised] = list(map(places.get, penalised))
    return Bands(tuple(places), band_of)


def _default_labels(features: Schema) -> tuple[Iterable[Hashable], Widths]:
    """Labels, and how many columns of the matrix each is for."""
    if features.blocks:
        return features.by_block, [each.width for each in features.by_block.values()]
    own = {j: f.name or f"x{j}" for j, f in enumerate(features.fields) if f.holds != "numbers"}
    other = "other"
    while other in own.values():
        other += "_"
    return [own.get(j, other) for j in range(features.n_inputs)], features.input_widths


def _given_labels(given: Any, features: Schema) -> tuple[Iterable[Hashable], Widths]:
    is_list = hasattr(given, "__len__") and not isinstance(given, str | dict | set)
    if not is_list or len(given) not in (features.n_inputs, features.width):
        got = f"it has {len(given):,}" if is_list else f"got {given!r}"
        raise ValueError(
            f"bands needs a list of a label for each of the {features.n_inputs:,} "
            f"{'terms' if features.formula else 'columns of X'}; {got}."
        )
    labels = [each.item() if isinstance(each, np.generic) else each for each in given]
    for j, label in enumerate(labels):
        if not isinstance(label, Hashable) or label != label:
            raise ValueError(f"bands has {label!r} at position {j:,}. Give text or a number.")
    if len(labels) != features.n_inputs:
        return labels, 1
    check_label_order("bands", given, Schema(len(labels), 2, features.input_names))
    return labels, features.input_widths


def _checked_candidates(given: object, bands: Bands) -> Matrix:
    check_limit("The search", length_of(given), "candidates")
    found = parameters.floats(given, "candidates must be a count or an array of numbers")
    if found.shape[1:] != (len(bands.names),) or not len(found):
        raise ValueError(
            f"candidates has shape {found.shape}. Give a row for each candidate, with a factor for "
            f"each of the {len(bands.names):,} bands: {quoted(bands.names)}."
        )
    is_bad = ~(np.isfinite(found) & (found > 0))
    if is_bad.any():
        i, j = np.argwhere(is_bad)[0]
        raise ValueError(
            f"candidates must be finite and above 0; row {i:,} has {found[i, j]} for the band "
            f"{quoted([bands.names[j]])}. A large factor all but leaves a band out."
        )
    return found
