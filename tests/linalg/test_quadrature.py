import numpy as np
import pytest

from dridge.linalg.quadrature import logarithm_and_inverse_root
from tests.truth import assert_close


@pytest.mark.parametrize("least", [1.0, 0.1, 1e-5])
def test_against_the_eigendecomposition(least):
    rng = np.random.default_rng(0)
    vectors = np.linalg.qr(rng.normal(size=(80, 80)))[0]
    values = np.geomspace(least, 1, 80)
    probes = rng.choice([-1.0, 1.0], (80, 5))
    matrix = vectors * values @ vectors.T
    logarithms, roots = logarithm_and_inverse_root(matrix.__matmul__, probes, 2000)
    along = vectors.T @ probes
    assert logarithms == pytest.approx(np.log(values) @ along**2, rel=1e-8, abs=1e-8)
    assert_close(roots, vectors @ (along / np.sqrt(values)[:, None]), 1e-6)
