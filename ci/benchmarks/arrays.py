"""Views against matrices prepared by hand: genomic prediction, and a bank of lags."""

import numpy as np
import scipy.linalg
import zarr

import dridge
from ci.benchmarks import peak
from ci.benchmarks.harness import best_times, scratch, table
from tests import genetics

ALPHAS = np.geomspace(1e2, 1e7, 50)
PANEL, N_TRAITS = 1000, 15


def cohort(path, scale):
    """Genotypes in both formats, the samples to fit, their covariates and their traits."""
    n, p = max(int(1800 * scale**0.5), 60), max(int(50_000 * scale), 200)
    counts, rng = genetics.calls(n, p, gaps=0.01), np.random.default_rng(1)
    bed = genetics.write_bed(path / "cohort.bed", counts)
    vcz = genetics.write_vcz(bed, variants_chunk_size=PANEL)
    rows = np.sort(rng.permutation(n)[: n * 5 // 6])
    C = rng.normal(size=(len(rows), 3))
    genetic = np.nan_to_num(counts[rows], nan=1) @ rng.normal(size=(p, N_TRAITS)).astype("f4")
    Y = genetic / genetic.std(axis=0) + C[:, :1] + rng.normal(size=genetic.shape)
    return {"VCF Zarr": vcz, ".bed": bed}, rows, C, Y


def gblup(path, rows, C, y):
    X = {"covariates": C, "snps": dridge.select(dridge.genotypes(path), rows=rows)}
    model = dridge.RidgeCV(
        ALPHAS, cv="reml", alpha_per_target=True, missing="mean", penalty_factor={"covariates": 0}
    )
    return model.fit(X, y).coef_[..., C.shape[1] :]


def panels(path, rows):
    """The centred counts, with 0 for a missing call."""
    if path.suffix == ".bed":
        import bed_reader

        bed = bed_reader.open_bed(path)
        blocks = (
            bed.read((rows, slice(j, j + PANEL)), "f8") for j in range(0, bed.shape[1], PANEL)
        )
    else:
        calls = zarr.open_array(path / "call_genotype", mode="r")
        alleles = (calls[j : j + PANEL].take(rows, axis=1) for j in range(0, calls.shape[0], PANEL))
        pairs = ((each[..., 0], each[..., 1]) for each in alleles)
        blocks = (np.where((a | b) < 0, np.nan, a + b).T for a, b in pairs)
    for block in blocks:
        absent = np.isnan(block)
        block[absent] = 0
        block -= block.sum(axis=0) / (len(block) - absent.sum(axis=0))
        block[absent] = 0
        yield block


def by_hand(path, rows, C, y):
    """Sum the relationship matrix, choose alpha by REML, and map back to the variants."""
    K = sum(Z @ Z.T for Z in panels(path, rows))
    Q = np.linalg.qr(np.c_[np.ones(len(y)), C])[0]
    K -= Q @ (Q.T @ K)
    K -= (K @ Q) @ Q.T
    values, U = scipy.linalg.eigh(K, driver="evd")
    values, U = values[Q.shape[1] :], U[:, Q.shape[1] :]
    z, shifted = U.T @ y, values + ALPHAS[:, None]
    reml = len(z) * np.log((z**2 / shifted).sum(axis=1)) + np.log(shifted).sum(axis=1)
    dual = U @ (z / shifted[reml.argmin()])
    return np.concatenate([dual @ Z for Z in panels(path, rows)])


def one_trait(name, *given):
    found = {}
    contenders = {f: lambda f=f: found.update({f: f(*given)}) for f in (gblup, by_hand)}
    ours, theirs = best_times(contenders, 2).values()
    used = peak.measured(gblup, *given, memory_limit="500MB")[1]
    difference = np.linalg.norm(found[gblup] - found[by_hand]) / np.linalg.norm(found[by_hand])
    return name, ours, theirs, ours / theirs, used // 10**6, f"{difference:.0e}"


def with_gaps(Y):
    return np.where(np.random.default_rng(2).random(Y.shape) < 0.15, np.nan, Y)


def many_traits(path, rows, C, Y):
    contenders = {
        "together": lambda: gblup(path, rows, C, Y),
        "loop": lambda: [gblup(path, rows, C, y) for y in Y.T],
    }
    together, loop = best_times(contenders, 1).values()
    return together, loop, loop / together


def recording(scale):
    rng, n = np.random.default_rng(0), max(int(76_800 * scale), 2000)
    X = rng.normal(size=(n, 16))
    return X, X @ rng.normal(size=(16, 128)) + 9 * rng.normal(size=(n, 128)), np.arange(65)


def stored_lags(X, lags):
    """The rows that have all their lags."""
    return np.hstack([X[lags.max() - lag : len(X) - lag] for lag in lags])


def fit_lags(X, Y, lags):
    return dridge.RidgeCV().fit(dridge.lagged(X, lags), Y).coef_


def lag_bank(X, Y, lags):
    matrix = stored_lags(X, lags)
    contenders = {
        "view": lambda: fit_lags(X, Y, lags),
        "held": lambda: dridge.RidgeCV().fit(matrix, Y[lags.max() :]),
    }
    ours, held = best_times(contenders).values()
    used = peak.measured(fit_lags, X, Y, lags, memory_limit="120MB")[1]
    return ours, held, ours / held, used // 10**6, matrix.nbytes // 10**6


def run(scale):
    with scratch() as path:
        paths, rows, C, Y = cohort(path, scale)
        table(
            f"GBLUP by REML on {len(rows):,} samples, with 1% missing calls and covariates",
            ["", "dridge, s", "NumPy, s", "ratio (target: 1.25)", "peak, MB (500)", "difference"],
            (one_trait(name, each, rows, C, Y[:, 0]) for name, each in paths.items()),
        )
        table(
            f"{N_TRAITS} traits, each with its own 15% of gaps",
            ["one fit, s", "a loop of fits, s", "times as fast (target: 2)"],
            [many_traits(paths["VCF Zarr"], rows, C, with_gaps(Y))],
        )
    X, Y, lags = recording(scale)
    table(
        f"{len(X):,} × 16 at 65 lags, with 128 targets",
        ["view, s", "held matrix, s", "ratio (target: 1)", "peak, MB (a tenth)", "matrix, MB"],
        [lag_bank(X, Y, lags)],
    )
