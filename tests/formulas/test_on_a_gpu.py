"""A formula's terms are worked out on the host, and summed on the GPU."""

import pytest
from sklearn.base import clone

import dridge
from tests import internals
from tests.formulas.common import mixed, sales
from tests.truth import assert_close


@pytest.mark.cuda
@pytest.mark.parametrize("large_factor", [10, 1000])
@pytest.mark.parametrize(
    "model",
    [
        mixed("y ~ s(x, k=6) + z * a + re(shop) + re(shop, z) + offset(w / 9)"),
        dridge.GLMRidge(formula="count ~ z * a + shop"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*add 0")
def test_the_same_as_on_the_cpu(model, large_factor, cupy, monkeypatch):
    internals.set_thresholds(monkeypatch, large_factor=large_factor, cost_of_eliminating=0)
    rows = sales()
    new = rows.assign(shop=rows["shop"].replace("s03", "new"))
    with dridge.set_options(device="cuda"):
        fitted = clone(model).fit(rows)
        found = fitted.predict(new, return_std=True), fitted.score(rows)
    expected = clone(model).fit(rows)
    assert_close(found[0], expected.predict(new, return_std=True), 1e-6)
    assert found[1] == pytest.approx(expected.score(rows))
