"""Finds the columns that unpenalised factors absorb, from products with XᵀWX alone.

A random mix of the numeric columns is regressed on the levels. An absorbed column lies in their
span, so it is orthogonal to the residuals, and no other column is likely to be.
"""

import numpy as np

from dridge.core.arrays import Mask, level_mask
from dridge.linalg.columnwise import dots, quotient
from dridge.linalg.conjugate_gradients import Operator, conjugate_gradients
from dridge.solvers.krylov.grams import Grams

#: Chance may leave a column nearly orthogonal to one mix, but hardly to two.
_MIXES = 2
_TOL = 1e-10
#: A product below this share of its bound is what the iteration leaves of a 0.
_ZERO = 1e-8


def absorbed_columns(multiply: Operator, grams: Grams, max_iter: int) -> Mask:
    """`multiply` applies XᵀWX of all the rows."""
    squares = grams.x[0].squares
    p = len(squares)
    is_numeric = ~level_mask(grams.penalty.level_spans, p) & (squares > 0)
    is_level = level_mask(grams.penalty.fixed_effects, p) & (squares > 0)
    if not (is_numeric.any() and is_level.any()):
        return np.zeros(p, bool)
    of_numeric = quotient(1, np.sqrt(squares), is_numeric)[:, None]
    # Divided by their weights, one factor's levels take a single step.
    of_levels = quotient(1, grams.whole.x.about_zero().squares, is_level)[:, None]
    mixes = of_numeric * np.random.default_rng(0).standard_normal((p, _MIXES))
    products = multiply(mixes)
    fitted = conjugate_gradients(
        multiply, products, lambda r: of_levels * r, _TOL, max_iter, of_levels
    )
    with_residuals = of_numeric * multiply(mixes - fitted.solution)
    return is_numeric & (abs(with_residuals) <= _ZERO * np.sqrt(dots(mixes, products))).all(axis=1)
