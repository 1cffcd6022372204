"""One Lanczos run solves at every alpha within its own bound, and probes estimate a trace."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dridge.linalg.lanczos import ShiftedLanczos
from dridge.linalg.probes import Probes, count_for, standard_error

ALPHAS = np.array([1e3, 1.0, 1e-2])


@given(st.integers(1, 40), st.integers(1, 40), st.integers(1, 70))
def test_the_sums_are_those_of_the_iterates_and_the_bound_holds(n, p, steps):
    rng = np.random.default_rng(n * p)
    Z = rng.normal(size=(n, p)) * rng.uniform(0.1, 3, p)
    A, rhs = Z.T @ Z, Z.T @ rng.normal(size=(n, 3)) * [1, 0, 1]
    run = ShiftedLanczos(rhs, ALPHAS, 2, 1e-13)
    for _ in range(steps):
        run.step(A @ run.vectors)
    sums, found = run.sums(), run.solutions()
    assert not found[1].any()
    for i, alpha in enumerate(ALPHAS):
        system = A + alpha * np.eye(p)
        exact = np.linalg.solve(system, rhs)
        error, fits = exact[:, 0] - found[0, i], (rhs * exact).sum(axis=0)
        assert error @ system @ error <= sums.error[i, 0] + 1e-20 * fits[0]
        assert (abs(fits - sums.fit[i]) <= sums.error[i] + 1e-10 * fits).all()
        if sums.error[i, 0] < 1e-14 * fits[0]:
            assert sums.norm[i, 0] == pytest.approx(exact[:, 0] @ exact[:, 0], rel=1e-6)


@pytest.mark.parametrize("length", [1, 2, 7, 16, 33])
def test_all_the_probes_give_the_trace(length):
    M, probes = np.random.default_rng(0).normal(size=(length, length)), Probes(length)
    vectors = probes.vectors(slice(None))
    assert set(vectors.ravel()) <= {-1, 1}
    samples = np.einsum("ik,ij,jk->k", vectors, M, vectors)
    assert samples.mean() == pytest.approx(np.trace(M))
    assert standard_error(samples, probes.total) == 0


@pytest.mark.parametrize("count", [8, 48])
def test_the_standard_error_is_the_scatter_over_seeds(count):
    M = np.cov(np.random.default_rng(0).normal(size=(60, 30)))
    draws = (Probes(60, seed).vectors(slice(0, count)) for seed in range(400))
    samples = np.array([((M @ each) * each).sum(axis=0) for each in draws])
    actual = np.sqrt(np.mean((samples.mean(axis=1) - np.trace(M)) ** 2))
    assert np.sqrt(np.mean(standard_error(samples, 64) ** 2)) == pytest.approx(actual, rel=0.1)


def test_halving_the_error_takes_four_times_the_probes_or_all():
    assert (count_for(2, 8, 2**40), count_for(1e9, 8, 64)) == (32, 64)
