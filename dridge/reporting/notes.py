"""What a reader of the numbers should know before trusting them."""

from collections.abc import Iterator

import numpy as np

from dridge.core.arrays import Indices
from dridge.core.errors import counted, printable, quoted
from dridge.estimators.inspection import shortened
from dridge.reporting.facts import Facts

#: Columns whose spreads differ by this factor feel penalties that differ by its square.
_FAR_APART = 100


def notes_on(facts: Facts) -> list[str]:
    topics = (
        _on_edits,
        _on_removed,
        _on_alpha,
        _on_rows,
        _on_levels,
        _on_columns,
        _on_absent_figures,
        _on_standard_errors,
    )
    return [*facts["data_notes"], *(note for topic in topics for note in topic(facts))]


def _columns(facts: Facts, which: Indices, most: int = 5) -> str:
    names = facts["feature_names"]
    shown = ", ".join(
        f"x{j}" if names is None else f'"{shortened(printable(names[j]), 40)}"'
        for j in which[:most]
    )
    return shown if len(which) <= most else f"{shown} and {len(which) - most:,} more"


def _on_edits(facts: Facts) -> Iterator[str]:
    if "edited" in facts:
        yield "coef_ or intercept_ has been changed since the fit. These figures are the fit's."


def _on_removed(facts: Facts) -> Iterator[str]:
    if "removed" not in facts:
        return
    count, targets = facts["removed"]
    whose = "y" if targets == facts["n_targets"] else f"{targets:,} of the targets"
    counting = "GCV and REML" if "kernel" in facts else "GCV, REML and the noise variance"
    is_loo = facts.get("criterion") == "loo"
    caution = " Leave-one-out does not, and is too hopeful." if is_loo else ""
    yield (
        f"{counted(count, 'direction')} among the rows {'are' if count != 1 else 'is'} "
        f"absent from both X and {whose}, as after removing a trend or seasonal means. {counting} "
        f"count each as an unpenalised column.{caution}"
    )


def _on_alpha(facts: Facts) -> Iterator[str]:
    if "edge_note" in facts:
        yield facts["edge_note"]
    elif "alpha_range" in facts and "df" in facts:
        low, high = facts["alpha_range"]
        count = np.count_nonzero(facts["alpha"] == high)
        if low < high and count:
            whose = "y" if facts["n_targets"] == 1 else f"{count:,} of the targets"
            yield (
                f"The best alpha is on the upper edge of the grid: the criterion finds nothing of "
                f"{whose} that the penalised columns predict."
            )
        count = np.count_nonzero(facts["alpha"] == low)
        if 0 < low < high and count:
            whose = f" for {count:,} of the targets" if facts["n_targets"] > 1 else ""
            yield (
                f"The best alpha is on the lower edge of the grid{whose}, where the penalty has "
                "next to no effect."
            )


def _on_rows(facts: Facts) -> Iterator[str]:
    if "target_samples" in facts:
        empty = int((facts["target_samples"] == 0).sum())
        yield (
            "Each target is fitted to the rows that have it. The figures on X are for the one with "
            "the most."
            + (f" {empty:,} of the targets have no rows, and so no fit." if empty else "")
        )
    elif facts["n_dropped"]:
        yield f'missing="drop" left out {facts["n_dropped"]:,} of the rows.'
    if facts["solver"] == "nystrom":
        yield f"The kernel is approximated from {facts['n_kernel_rows']:,} landmark rows."
    if "kernel" in facts:
        yield "A kernel model needs its training rows or landmarks: a file or pickle shows them."


def _on_levels(facts: Facts) -> Iterator[str]:
    if len(facts.get("references", ())):
        yield (
            "The levels of an unpenalised factor are measured against a reference, which is held "
            f"at 0: {_columns(facts, facts['references'])}."
        )
    if len(facts.get("empty_levels", ())):
        yield (
            "An unpenalised level with no fitted rows has no estimate and no prediction: "
            f"{_columns(facts, facts['empty_levels'])}."
        )


def _on_columns(facts: Facts) -> Iterator[str]:
    if "column_std" not in facts:
        return
    spread = facts["column_std"]
    constant = np.flatnonzero(spread == 0)
    if len(constant):
        effect = " Beside an intercept, a constant gets a coefficient of 0."
        yield (
            f"Constant column{'s' if len(constant) > 1 else ''}: {_columns(facts, constant)}."
            + (effect if facts.get("fit_intercept") else "")
        )
    if "penalty_scale" not in facts:
        return
    scale = facts["penalty_scale"]
    is_live = (spread > 0) & (scale > 0)
    n_sums = 0
    for _, start, stop in facts["level_spans"]:
        # A rare level has a small spread, and is meant to be shrunk more.
        n_sums += bool((spread[start:stop] > 0).any())
        is_live[start:stop] = False
    live = np.flatnonzero(is_live)
    is_all_standardized = np.broadcast_to(facts["is_standardized"], len(scale))[live].all()
    sizes = spread[live] / scale[live]
    matters = "n_components" in facts or np.any(facts.get("alpha", 1))
    if matters and not is_all_standardized and sizes.max() > _FAR_APART * sizes.min():
        small = live[[sizes.argmin()]]
        large = live[[sizes.argmax()]]
        yield (
            f"Column scales are far apart: the standard deviation of {_columns(facts, large)} is "
            f"{spread[large][0]:.3g}, and that of {_columns(facts, small)} is "
            f"{spread[small][0]:.3g}. Small columns are shrunk far more than large ones; "
            "standardize=True treats them alike."
        )
    # The levels of each categorical column sum to 1, which is no surprise to anyone.
    expected = 0
    if np.all(facts.get("alpha", 1)) or "references" in facts:
        expected = max(n_sums - (not facts["fit_intercept"]), 0)
    count = facts["n_live_columns"]
    if facts["rank"] + expected < count:
        yield (
            f"The {count:,} columns{' that vary' if count < facts['n_features'] else ''} have rank "
            f"{facts['rank']:,}, so the data alone does not settle every coefficient."
        )


def _on_absent_figures(facts: Facts) -> Iterator[str]:
    if "estimated" in facts:
        yield facts["estimated"]
    if "family" in facts:
        link = "logit" if facts["family"] == "binomial" else "logarithm"
        yield (
            f"Coefficients are on the scale of the mean's {link}. The figures on X weigh each row "
            "by its variance under the fit."
        )
    elif "n_classes" in facts:
        has_own = "scoring" in facts or "criterion" not in facts
        what = "R² measures" if has_own else "R² and the criterion measure"
        yield f"{what} squared error on classes coded as ±1, not accuracy."
    if "positive" in facts:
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
    elif "unlisted" in facts:
        yield "A large factor was eliminated, so there are no condition numbers or VIFs."
    elif "refusal" in facts:
        yield f"There are no degrees of freedom or standard errors. {facts['refusal']}"
    elif "estimated" in facts:
        yield 'solver="cg" makes no decomposition, so coefficients have no standard errors.'
    elif "coef" in facts and "rank" not in facts:
        yield (
            f'solver="{facts["solver"]}" makes no decomposition, so there are no degrees of '
            "freedom, condition numbers or standard errors."
        )
    elif facts.get("has_basis") is False:
        remedy = "" if "n_components" in facts else " store_basis=True keeps it."
        yield f"Standard errors and VIFs need the basis, which this model did not keep.{remedy}"


def _on_standard_errors(facts: Facts) -> Iterator[str]:
    if "coef_std_sampling" not in facts:
        return
    noise = facts.get("noise_variance", facts.get("dispersion"))  # None if a family fixes it
    if np.isnan(facts["coef_std_sampling"]).any() and (noise is None or np.isfinite(noise).all()):
        yield (
            "The criterion is best with the penalised coefficients at 0. It does not show that "
            "they are 0, so they have no standard errors."
        )
    n_rows = facts.get("target_samples", facts["n_samples"])
    n_removed = facts["removed"][0] if "removed" in facts else 0
    n_left = np.nanmin(n_rows - facts["df"]) - facts["fit_intercept"]
    if noise is not None and (np.isnan(noise) & ~np.isnan(facts["df"])).any():
        yield "The fit passes through every row, which leaves nothing to estimate the noise from."
    elif noise is not None and n_left < 1 + n_removed:
        yield (
            "The fit leaves less than one degree of freedom for the noise, so its variance and the "
            "standard errors may be far too small."
        )
    if "criterion" in facts:
        tuned = "the number of components" if "n_components" in facts else "alpha"
        yield f"Standard errors take {tuned} as known: intervals from them ignore the tuning."
    if "n_components" in facts:
        yield "Sampling errors ignore the bias that comes of leaving components out."
    elif np.any(facts.get("alpha", 1)):
        yield (
            "Sampling errors ignore the bias that the penalty causes. Posterior errors allow for "
            "it, if the penalty is a fair prior."
        )
