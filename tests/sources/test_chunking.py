"""Any chunking, order, layout or solver gives the same answer."""

import tempfile
from itertools import pairwise
from pathlib import Path

import dask.array as da
import numcodecs
import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from zarr.codecs import BloscCodec, GzipCodec, ZstdCodec

import dridge
from dridge.backends import Workspace
from dridge.sources.zarr.source import ZarrSource
from tests import truth
from tests.stores import write
from tests.truth import assert_close

SOLVERS = st.sampled_from(["auto", "gram", "tsqr", "dual"])
DTYPES = st.sampled_from(["f8", "f4", "f2", "i8", "i2", "u1", "?"])


def lengths(total):
    """Lengths that add up to `total`, zeros among them."""
    cuts = st.lists(st.integers(0, total), max_size=5)
    return cuts.map(lambda inner: tuple(np.diff([0, *sorted(inner), total]).tolist()))


@st.composite
def layouts(draw, shape):
    """Chunks and options for a zarr array, all of which the direct reader knows."""
    chunks = tuple(draw(st.integers(max(n // 6, 1), n + 2)) for n in shape)
    if draw(st.booleans()):
        codec = draw(st.sampled_from([None, numcodecs.Zstd(), numcodecs.Blosc()]))
        return chunks, {"zarr_format": 2, "compressors": codec}
    codecs = [None, ZstdCodec(), ZstdCodec(checksum=True), BloscCodec()]
    shards = tuple(c * draw(st.integers(1, 3)) for c in chunks) if draw(st.booleans()) else None
    return chunks, {"compressors": draw(st.sampled_from(codecs)), "shards": shards}


@settings(max_examples=15)
@given(
    st.data(), st.integers(8, 40), st.integers(1, 12), SOLVERS, st.sampled_from(["gcv", "loo", 2])
)
def test_dask_chunks_and_row_order(data, n, p, solver, cv):
    X, y = truth.regression(n, p, 2, seed=n)
    w = truth.weights(n, zeros=0)
    expected = dridge.RidgeCV([0.5, 9.0], cv=cv, solver="tsqr").fit(X, y, w)
    order = np.arange(n) if cv == 2 else np.array(data.draw(st.permutations(range(n))))
    lazy = [
        da.from_array(a[order], tuple(data.draw(lengths(size)) for size in a.shape))
        for a in (X, y, w)
    ]
    model = dridge.RidgeCV([0.5, 9.0], cv=cv, solver=solver).fit(*lazy)
    assert_close(model.cv_errors_, expected.cv_errors_)
    assert_close(model.coef_, truth.ridge(X, y, model.alpha_, w)[0])
    assert_close(model.predict(lazy[0]).compute(), expected.predict(X[order]))
    assert_close(model.score(*lazy), expected.score(X, y, w))


@settings(max_examples=15)
@given(st.data(), st.integers(5, 30), st.integers(1, 10), SOLVERS, DTYPES)
def test_zarr_layouts_and_dtypes(data, n, p, solver, dtype):
    X, y = truth.regression(n, p, seed=p)
    X = X.mean(axis=0) < X if dtype == "?" else np.abs(8 * X).astype(dtype)
    w = truth.weights(n, zeros=0)
    with tempfile.TemporaryDirectory() as path:
        paths = []
        for name, array in {"X": X, "y": y, "w": w}.items():
            chunks, options = data.draw(layouts(array.shape))
            paths.append(write(Path(path, name), array, chunks, **options))
        model = dridge.Ridge(3.0, solver=solver).fit(*paths)
        coef, intercept = truth.ridge(X, y, 3.0, w)
        assert_close(model.coef_, coef)
        assert_close(model.predict(zarr.open_array(paths[0])).compute(), X @ coef + intercept)


@given(st.data(), st.integers(1, 30), st.integers(1, 12), DTYPES, st.sampled_from([0, 1]))
def test_the_direct_reader_equals_zarr(data, n, p, dtype, fill):
    values = np.random.default_rng(n).integers(0, 100, (n, p)).astype(dtype)
    values[: data.draw(st.integers(0, n))] = fill  # chunks that are never written
    chunks, options = data.draw(layouts((n, p)))
    with tempfile.TemporaryDirectory() as path:
        array = zarr.open_array(write(path, values, chunks, fill_value=fill, **options), mode="r")
        with dridge.set_options(absent_chunks="fill"):
            reader, workspace = ZarrSource(array, "X").direct, Workspace()
        for _ in range(4):
            top, left = (data.draw(st.integers(0, size - 1)) for size in (n, p))
            rows = slice(top, data.draw(st.integers(top + 1, n)))
            columns = slice(left, data.draw(st.integers(left + 1, p)))
            block = reader.read((rows, columns), workspace, "X")
            np.testing.assert_array_equal(block, array[rows, columns], strict=True)


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("f8", {"compressors": GzipCodec()}),
        ("f8", {"zarr_format": 2, "order": "F"}),
        (">f8", {"zarr_format": 2}),
        ("f8", {"filters": [zarr.codecs.TransposeCodec(order=(1, 0))]}),
        ("f8", {"serializer": zarr.codecs.BytesCodec(endian="big")}),
    ],
)
def test_other_layouts_go_through_zarr(tmp_path, dtype, options):
    X, y = truth.regression(30, 5)
    model = dridge.Ridge().fit(write(tmp_path, X.astype(dtype), (7, 3), **options), y)
    assert_close(model.coef_, truth.ridge(X, y, 1.0)[0])


@settings(max_examples=15)
@given(lengths(40), st.lists(st.sampled_from(["gram", "tsqr"]), min_size=6), st.randoms())
def test_merging_summaries_equals_one_fit(sizes, solvers, random):
    X, y = truth.regression(40, 6, 2, offset=1e6)
    w = truth.weights(40, zeros=0)
    parts = [slice(a, b) for a, b in pairwise(np.cumsum([0, *sizes])) if b > a]
    random.shuffle(parts)
    summaries = [
        dridge.summarize(X[part], y[part], w[part], solver=solver)
        for part, solver in zip(parts, solvers, strict=False)
    ]
    growing = dridge.RidgeCV([0.1, 2.0], standardize=True)
    for part in parts:
        growing.partial_fit(X[part], y[part], w[part])
    merged = dridge.RidgeCV([0.1, 2.0], standardize=True).fit_summary(sum(summaries))
    for model in (growing, merged):
        assert_close(
            model.path_.coef(2.0), truth.ridge(X - X[0], y - y[0], 2.0, w, standardize=True)[0]
        )
        assert model.n_samples_ == 40


def test_the_same_plan_gives_the_same_bits():
    X, y = truth.regression(60_000, 64)
    first, second = (dridge.RidgeCV().fit(X, y) for _ in range(2))
    assert first.plan_.passes[0].n_tasks > 1
    np.testing.assert_array_equal(first.coef_, second.coef_)
