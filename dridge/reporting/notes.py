"""What a reader of the numbers should know before trusting them."""

from collections.abc import Iterator, Sequence

import numpy as np

from dridge.core.arrays import Indices, level_mask
from dridge.core.errors import counted, quoted
from dridge.estimators.inspection import shortened
from dridge.fit.fixed_effects import absorbed_note, effects_of
from dridge.reporting.facts import Facts, refusal
from dridge.results.solution import Solution
from dridge.selection.choice import edge_note
from dridge.spectral.basis import Basis
from dridge.summaries.statistics import Statistics

#: Columns whose spreads differ by this factor feel penalties that differ by its square.
_FAR_APART = 100


def notes_on(record: Solution | Statistics, facts: Facts) -> list[str]:
    notes = [*record.notes, *_on_data(facts)]
    if isinstance(record, Solution):
        notes += _on_model(record, facts)
    return list(filter(None, notes))


def _on_model(solution: Solution, facts: Facts) -> Iterator[str]:
    """A note that does not apply may be empty."""
    yield from _on_alpha(solution)
    largest = solution.largest_part
    if solution.kernel is not None:
        yield _on_removed(largest, facts)
        if solution.solver == "nystrom":
            yield f"The kernel is approximated from {facts['n_kernel_rows']:,} landmark rows."
        yield "A kernel model needs its training rows or landmarks: a file or pickle shows them."
        return
    if "edited" in facts:
        yield "coef_ or intercept_ has been changed since the fit. These figures are the fit's."
    yield from _on_levels(solution, facts)
    if "rank" in facts:  # so it has been decomposed
        yield _on_removed(largest, facts)
        yield from _on_columns(largest, largest.decomposition("report").basis, facts)
    if solution.glm is not None:
        link = "logit" if solution.glm.family == "binomial" else "logarithm"
        yield (
            f"Coefficients are on the scale of the mean's {link}. The figures on X weigh each row "
            "by its variance under the fit."
        )
    elif solution.classes is not None:
        has_own = "scoring" in facts or "criterion" not in facts
        what = "R² measures" if has_own else "R² and the criterion measure"
        yield f"{what} squared error on classes coded as ±1, not accuracy."
    yield largest.estimated
    if largest.eliminated is not None and not largest.estimated:
        yield largest.figures().estimated
    yield from _on_absent_figures(largest, facts)
    if "coef_std_sampling" in facts:
        yield from _on_standard_errors(largest, facts)


def _columns(facts: Facts, which: Sequence[int] | Indices, most: int = 5) -> str:
    names = facts["feature_names"]
    shown = ", ".join(
        f"x{j}" if names is None else f'"{shortened(names[j], 40)}"' for j in which[:most]
    )
    return shown if len(which) <= most else f"{shown} and {len(which) - most:,} more"


def _on_data(facts: Facts) -> Iterator[str]:
    if "target_samples" in facts:
        empty = np.count_nonzero(facts["target_samples"] == 0)
        yield (
            "Each target is fitted to the rows that have it. The figures on X are for the one with "
            "the most."
            + (f" {empty:,} of the targets have no rows, and so no fit." if empty else "")
        )
    elif facts["n_dropped"]:
        yield f'missing="drop" left out {facts["n_dropped"]:,} of the rows.'
    constant = np.flatnonzero(facts.get("column_std") == 0)
    if len(constant):
        effect = " Beside an intercept, a constant gets a coefficient of 0."
        yield (
            f"Constant column{'s' if len(constant) > 1 else ''}: {_columns(facts, constant)}."
            + (effect if facts.get("fit_intercept") else "")
        )


def _on_removed(part: Solution, facts: Facts) -> str:
    removed = None if part.spectrum is None else part.spectrum.removed
    if removed is None:
        return ""
    count = removed.targets.sum()
    whose = "y" if count == facts["n_targets"] else f"{count:,} of the targets"
    counting = "GCV and REML" if part.kernel else "GCV, REML and the noise variance"
    is_loo = facts.get("criterion") == "loo"
    caution = " Leave-one-out does not, and is too hopeful." if is_loo else ""
    return (
        f"Among the rows, both X and {whose} lack {counted(removed.count, 'direction')}, as after "
        f"removing a trend or seasonal means. {counting} count each absent direction as an "
        f"unpenalised column.{caution}"
    )


def _on_alpha(solution: Solution) -> Iterator[str]:
    if solution.bands is not None:
        yield solution.bands.notice
    if solution.selection is None:
        return
    grid = solution.grid
    alpha = solution.alpha
    if solution.selection.on_edge:
        yield edge_note(grid, alpha, solution.selection.per_target)
        return
    edges = [
        ("upper", grid.max(), "the criterion finds nothing that the penalised columns predict"),
        ("lower", grid.min(), "the penalty has next to no effect"),
    ]
    for edge, end, meaning in edges:
        count = np.count_nonzero(alpha == end)
        if count and end > 0 and np.ptp(grid) > 0:
            whose = f" for {count:,} of the targets" if len(alpha) > 1 else ""
            yield f"The best alpha is on the {edge} edge of the grid{whose}, where {meaning}."


def _on_levels(solution: Solution, facts: Facts) -> Iterator[str]:
    """Where targets have their own rows, it lists what holds for any of them."""
    yield absorbed_note(solution)
    effects = list(filter(None, effects_of(solution)))
    references = sorted({j for each in effects for j in each.references})
    if references:
        yield (
            "The levels of an unpenalised factor are measured against a reference, which is held "
            f"at 0: {_columns(facts, references)}."
        )
    empty = sorted({j for each in effects for j in each.empty})
    if empty:
        yield (
            "An unpenalised level with no fitted rows has no estimate and no prediction: "
            f"{_columns(facts, empty)}."
        )


def _on_columns(part: Solution, basis: Basis, facts: Facts) -> Iterator[str]:
    if basis.inner is not basis:  # a penalty matrix has no scale for each column
        return
    spread = facts["column_std"]
    spans = part.features.spans
    # A rare level has a small spread, and is meant to be shrunk more.
    live = np.flatnonzero((spread > 0) & (basis.scale > 0) & ~level_mask(spans, len(spread)))
    scaled = part.penalty.standardized
    is_standardized = part.penalty.standardize if scaled is None else scaled[live].all()
    sizes = spread[live] / basis.scale[live]
    is_shrunk = np.any(facts.get("alpha", 1))
    if is_shrunk and not is_standardized and len(live) and sizes.max() > _FAR_APART * sizes.min():
        small = live[sizes.argmin()]
        large = live[sizes.argmax()]
        yield (
            f"Column scales are far apart: the standard deviation of {_columns(facts, [large])} is "
            f"{spread[large]:.3g}, and that of {_columns(facts, [small])} is {spread[small]:.3g}. "
            "Small columns are shrunk far more than large ones; standardize=True treats them alike."
        )
    # The levels of each categorical column sum to 1, which is no surprise to anyone.
    expected = 0
    if np.all(facts.get("alpha", 1)) or part.fixed_effects:
        n_sums = sum(spread[start:stop].any() for start, stop in spans)
        expected = n_sums if basis.fit_intercept else max(n_sums - 1, 0)
    count = np.count_nonzero(basis.mean_squares > 0)
    if facts["rank"] + expected < count:
        yield (
            f"The {count:,} columns{' that vary' if count < len(spread) else ''} have rank "
            f"{facts['rank']:,}, so the data alone does not settle every coefficient."
        )


def _on_absent_figures(part: Solution, facts: Facts) -> Iterator[str]:
    if part.positive:
        yield (
            f"positive=True holds {np.count_nonzero(facts['coef'] == 0):,} of the coefficients at "
            "0. Degrees of freedom and standard errors have no meaning under it."
        )
    elif "band_names" in facts:
        off = np.flatnonzero(np.isinf(facts["band_alpha"]).all(axis=0))
        if len(off):
            names = quoted([shortened(facts["band_names"][g], 40) for g in off], 5)
            yield (
                f"The criterion is best without {names}: an infinite alpha leaves a band out. Its "
                "coefficients are 0, and have no standard errors."
            )
        yield "coef_table() gives standard errors and intervals, which take the alphas as known."
    elif part.eliminated is not None:
        yield "A large factor was eliminated, so there are no condition numbers or VIFs."
    elif refusal(part):
        yield f"There are no degrees of freedom or standard errors. {refusal(part)}"
    elif "rank" not in facts:
        yield (
            f'solver="{part.solver}" makes no decomposition, so there are no condition numbers or '
            "standard errors."
        )
    elif "vif" not in facts:
        remedy = "" if part.components else " store_basis=True keeps it."
        yield f"Standard errors and VIFs need the basis, which this model did not keep.{remedy}"


def _on_standard_errors(part: Solution, facts: Facts) -> Iterator[str]:
    noise = facts.get("noise_variance", facts.get("dispersion"))  # None if a family fixes it
    if np.isnan(facts["coef_std_sampling"]).any() and (noise is None or np.isfinite(noise).all()):
        yield (
            "The criterion is best with the penalised coefficients at 0. It does not show that "
            "they are 0, so they have no standard errors."
        )
    if noise is not None:
        removed = part.decomposition("report").spectrum.removed
        n_rows = facts.get("target_samples", part.n_samples)
        n_left = np.nanmin(n_rows - facts["df"]) - part.penalty.fit_intercept
        if (np.isnan(noise) & ~np.isnan(facts["df"])).any():
            yield "The fit passes through every row, so nothing is left to estimate the noise from."
        elif n_left < 1 + (removed.count if removed else 0):
            yield (
                "The fit leaves less than one degree of freedom for the noise, so its variance and "
                "the standard errors may be far too small."
            )
    if "criterion" in facts:
        tuned = "the number of components" if part.components else "alpha"
        yield f"Standard errors take {tuned} as known: intervals from them ignore the tuning."
    if part.components:
        yield "Sampling errors ignore the bias that comes of leaving components out."
    elif np.any(facts.get("alpha", 1)):
        yield (
            "Sampling errors ignore the bias that the penalty causes. Posterior errors allow for "
            "it, if the penalty is a fair prior."
        )
