"""The iteration itself, on matrices that are small enough to solve directly."""

import numpy as np
import pytest

from dridge.linalg.conjugate_gradients import conjugate_gradients, shortfall


def system(condition, n=40):
    rng = np.random.default_rng(0)
    q = np.linalg.qr(rng.normal(size=(n, n)))[0]
    return (q * np.geomspace(1, condition, n)) @ q.T, rng.normal(size=(n, 4))


def test_each_column_is_solved_on_its_own_scale_and_with_its_own_matrix():
    matrix, rhs = system(1e3)
    rhs *= [1e-30, 0, 1, 1e30]
    shifts = np.array([0, 1, 10, 1e4])
    x, _, residuals = conjugate_gradients(
        lambda v: matrix @ v + shifts * v, rhs, lambda v: v, 1e-12, 500
    )
    assert (residuals <= 1e-12).all()
    for j, shift in enumerate(shifts):
        expected = np.linalg.solve(matrix + shift * np.eye(40), rhs[:, j])
        assert np.linalg.norm(x[:, j] - expected) <= 1e-9 * np.linalg.norm(expected)


def test_an_exact_preconditioner_needs_one_step_and_one_check():
    matrix, rhs = system(1e3)
    inverse = np.linalg.inv(matrix)
    assert conjugate_gradients(matrix.dot, rhs, inverse.dot, 1e-10, 100)[1] == 2


@pytest.mark.parametrize(("max_iter", "advice"), [(5, "max_iter"), (100_000, "Rounding")])
def test_the_true_residual_is_reported_when_tol_is_not_met(max_iter, advice):
    matrix, rhs = system(1e10)
    x, n_iter, residuals = conjugate_gradients(matrix.dot, rhs, lambda v: v, 1e-14, max_iter)
    true = np.linalg.norm(rhs - matrix @ x, axis=0) / np.linalg.norm(rhs, axis=0)
    assert (residuals > true / 5).all()
    assert n_iter <= min(max_iter, 20_000)
    assert advice in shortfall(residuals, n_iter, 1e-14, max_iter)


@pytest.mark.parametrize("seed", range(10))
def test_a_singular_system_keeps_its_best_iterate(seed):
    rng = np.random.default_rng(seed)
    rows = np.c_[rng.normal(size=(80, 3)), np.eye(8)[np.arange(80) % 8]]
    rows -= rows.mean(axis=0)
    matrix, rhs = rows.T @ rows, rows.T @ rng.normal(size=(80, 2))
    x, _, residuals = conjugate_gradients(matrix.dot, rhs, lambda v: v, 1e-17, 200)
    assert residuals.max() < 1e-12
    np.testing.assert_allclose(matrix @ x, rhs, atol=1e-10)
