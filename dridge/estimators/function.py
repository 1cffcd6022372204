"""Ridge regression as a function, as scikit-learn has it."""

from typing import Any

from numpy.typing import ArrayLike

from dridge.core.arrays import Input
from dridge.estimators.parameters import Seed
from dridge.estimators.ridge import Ridge
from dridge.solvers.problem import TOL


def ridge_regression(
    X: Input,
    y: Input,
    alpha: ArrayLike,
    *,
    sample_weight: Input = None,
    solver: str = "auto",
    max_iter: int | None = None,
    tol: float = TOL,
    verbose: int = 0,
    positive: bool = False,
    random_state: Seed = None,
    return_n_iter: bool = False,
    return_intercept: bool = False,
    check_input: bool = True,
    missing: str = "raise",
) -> Any:
    """The coefficients of `Ridge`, which has an intercept only with `return_intercept`.

    It takes the inputs that `Ridge` takes, and its `missing`. `verbose` and `check_input` have no
    effect.

    Returns
    -------
    coef : ndarray of shape (n_features,) or (n_targets, n_features)
        Alone, or in a tuple with the number of iterations and the intercept, as they are asked for.
    """
    model = Ridge(
        alpha,
        fit_intercept=return_intercept,
        solver=solver,
        store_basis=False,
        tol=tol,
        max_iter=max_iter,
        positive=positive,
        random_state=random_state,
        missing=missing,
    ).fit(X, y, sample_weight)
    others = []
    if return_n_iter:
        others.append(model.n_iter_)
    if return_intercept:
        others.append(model.intercept_)
    return (model.coef_, *others) if others else model.coef_
