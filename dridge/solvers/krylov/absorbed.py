"""Finds the columns that unpenalised factors absorb, from products with XᵀWX alone.

A random mix of the numeric columns is regressed on the levels. An absorbed column lies in their
span, so it is orthogonal to the residuals, and no other column is likely to be.
"""

import numpy as np

from dridge.core.arrays import Mask, Vector, level_mask
from dridge.linalg.conjugate_gradients import Operator, conjugate_gradients
from dridge.spectral.penalty import Penalty

#: Chance may leave a column nearly orthogonal to one mix, but hardly to two.
_MIXES = 2
_TOL = 1e-10
#: A product below this share of its bound is what the iteration leaves of a 0.
_ZERO = 1e-8


def absorbed_columns(
    multiply: Operator, penalty: Penalty, squares: Vector, about_zero: Vector, max_iter: int
) -> Mask:
    """`squares` is the diagonal of the matrix that `multiply` applies."""
    p = len(squares)
    is_numeric = ~level_mask(penalty.level_spans, p) & (squares > 0)
    is_level = level_mask(penalty.fixed_effects, p) & (squares > 0)
    if not (is_numeric.any() and is_level.any()):
        return np.zeros(p, bool)
    of_numeric = np.divide(1, np.sqrt(squares), out=np.zeros(p), where=is_numeric)[:, None]
    # Divided by the roots of their weights, one factor's levels take a single step.
    of_levels = np.divide(1, np.sqrt(about_zero), out=np.zeros(p), where=is_level)[:, None]
    mixes = of_numeric * np.random.default_rng(0).standard_normal((p, _MIXES))
    products = multiply(mixes)
    sizes = np.sqrt(np.einsum("ij,ij->j", mixes, products))
    fitted, _, _ = conjugate_gradients(
        lambda scaled: of_levels * multiply(of_levels * scaled),
        of_levels * products,
        lambda residuals: residuals,
        _TOL,
        max_iter,
    )
    with_residuals = of_numeric * multiply(mixes - of_levels * fitted)
    return is_numeric & (abs(with_residuals) <= _ZERO * sizes).all(axis=1)
