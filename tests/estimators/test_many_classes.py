"""Labels that outgrow the budget are estimated, from the rows that count."""

import dask.array as da
import pytest

import dridge


@pytest.mark.parametrize("first_counts", [True, False])
def test_the_refusal_estimates_the_classes_of_the_rows_that_count(first_counts):
    n = 600_000
    labels = da.arange(n, chunks=10_000)
    counts = (labels < n // 2) == first_counts
    refused = pytest.raises(ValueError, match=r"classes, of which there are about (2[89]|3[0-2])0,")
    with dridge.set_options(memory_limit="20MB"), refused:
        dridge.RidgeClassifier().fit(da.ones((n, 1), chunks=10_000), labels, counts)
