"""Sizes far above any real use. They are refused before time or memory is spent on them."""

from collections.abc import Sized

#: Of one input or view.
MOST_ROWS = 10**11
MOST_COLUMNS = 10**10
#: Of lags, alphas, gammas, candidates, folds and splits.
MOST_CHOICES = 10**6
#: The coefficients of a difference penalty, and its order.
MOST_IN_PENALTY = 10**7
MOST_DIFFERENCES = 100
#: Of a Python `range` that is given as data.
MOST_IN_RANGE = 10**8
#: SciPy's LAPACK has 32-bit integers, and its workspace sizes go wrong soon after this order.
LARGEST_ORDER = 26_000


def check_limit(name: str, count: int, what: str, limit: int = MOST_CHOICES) -> None:
    if count > limit:
        raise ValueError(
            f"{name} has {count:,} {what}, and dridge takes at most {limit:,}. Check that number, "
            "or use fewer."
        )


def length_of(given: object) -> int:
    """That of a sequence, which is not made into an array to tell. Anything else counts as 1."""
    if isinstance(given, range):  # whose `len` overflows
        return max(-((given.start - given.stop) // given.step), 0)
    if hasattr(given, "shape"):  # Dask's may be unknown
        length = next(iter(given.shape), None)
        return length if isinstance(length, int) else 1
    return len(given) if isinstance(given, Sized) else 1
