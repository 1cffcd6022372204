"""The check of the parameter `formula`, and what it changes in a fit's config."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from dridge.columns.schema import Schema
from dridge.core.arrays import Input
from dridge.core.errors import quoted
from dridge.design.data import Data
from dridge.estimators.offsets import less_offset
from dridge.formulas.opening import open_formula, table_in
from dridge.formulas.parsing import parse
from dridge.formulas.terms import Formula
from dridge.solvers.problem import FitConfig
from dridge.sources.tables.table import Table

if TYPE_CHECKING:
    from dridge.estimators.base import Estimator


def open_with_formula(model: "Estimator", X: Input, like: Schema | None, **others: Any) -> Data:
    """New rows are read by the formula that was fitted, whatever the parameter is now."""
    rows = table_in(X)
    formula = _checked(model, rows) if like is None else like.formula
    assert formula is not None
    data = open_formula(formula, X, rows, like=like, **others)
    return data if model._has_link else less_offset(data)


def _checked(model: "Estimator", rows: Table) -> Formula:
    formula = parse(model.formula, rows)
    owner = type(model).__name__
    bands = [term.name for term in formula.terms if term.is_band]
    if bands and not hasattr(model, "bands"):
        raise ValueError(
            f"The formula has {quoted(bands)}. Each smooth and random effect needs an alpha of its "
            f"own, which {owner} does not choose. Use BandedRidgeCV, GLMRidgeCV or LogisticRidgeCV."
        )
    given = getattr(model, "bands", None)
    if bands and given is not None and given is not True:
        raise ValueError(f"The formula makes bands of {quoted(bands)}. Leave out bands.")
    if formula.offset is not None and model._labels:
        raise ValueError(
            f"{owner} takes no offset. Take it out of the formula, or fit 0 and 1 with "
            'GLMRidge(family="binomial").'
        )
    factors = getattr(model, "penalty_factor", None)
    spared = [k for k, v in factors.items() if _is_zero(v)] if isinstance(factors, dict) else []
    terms = (replace(t, is_penalised=False) if t.name in spared else t for t in formula.terms)
    is_least_squares = _is_zero(getattr(model, "alpha", None))
    return replace(formula, terms=tuple(terms), is_least_squares=is_least_squares)


def _is_zero(parameter: object) -> bool:
    """The parameter may be anything, since its own check needs the columns and so comes later."""
    return bool(np.all(np.array(parameter, dtype=object) == 0))


def with_formula(config: FitConfig, features: Schema) -> FitConfig:
    formula = features.formula
    if formula is None:
        return config
    is_spared = np.zeros(features.width, bool)
    is_smooth = np.zeros(features.width, bool)
    for term, own in zip(formula.terms, features.term_columns.values(), strict=True):
        is_spared[own] = not term.is_penalised
        is_smooth[own] = term.is_smooth
        if term.is_smooth:  # whose first column is its straight line
            is_spared[own.start] = True
    if is_spared.any():
        factors = np.where(is_spared, 0.0, 1.0 if config.factors is None else config.factors)
        config = replace(config, factors=factors)
    if is_smooth.any():  # whose scales are its penalty
        is_scaled = True if config.standardized is None else config.standardized
        config = replace(config, standardized=is_scaled & ~is_smooth)
    return replace(config, fit_intercept=config.fit_intercept and formula.has_intercept)
