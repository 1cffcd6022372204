"""Draws a mix of features from a seed: data, a way to give it, an estimator and a way to fit."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import scipy.sparse

import dridge
from tests.formulas.common import cells
from tests.glm import truth as glm_truth
from tests.mixes import dense
from tests.stores import write

RIDGES = ["Ridge", "RidgeCV"]
GLMS = ["GLMRidge", "GLMRidgeCV", "LogisticRidge", "LogisticRidgeCV"]
EVERY = [*RIDGES, *RIDGES, "BandedRidgeCV", "BandedRidgeCV", "RidgeClassifier", *GLMS]

#: The estimators that are tried on each way to fit.
ROUTES = {
    "fit": EVERY,
    "out": EVERY,
    "save": EVERY,
    "partial_fit": [*RIDGES, "BandedRidgeCV", "RidgeClassifier"],
    "fit_summary": [*RIDGES, "BandedRidgeCV"],
    "Grouped": RIDGES,
    "cross_predict": [*RIDGES, "GLMRidge"],
    "rolling": RIDGES,
}


class Mix:
    """`X` and `y` are what the user gives. `terms`, `targets` and `counted` are what they mean."""

    alphas = np.array([0.1, 3.0, 100.0])

    def __init__(self, seed, folder):
        self.rng = np.random.default_rng(seed)
        self.folder = folder
        self.route = self.pick(*ROUTES)
        self.name = self.pick(*ROUTES[self.route])
        self.is_summed = self.route in ("partial_fit", "fit_summary")
        self.has_formula = not self.is_summed and self.pick(True, False)
        self.is_banded = self.name == "BandedRidgeCV"
        if self.name in ("GLMRidgeCV", "LogisticRidgeCV"):
            self.is_banded = self.pick(True, False)
        self.eliminates = self.pick(True, False)
        self._draw_rows()
        self._draw_targets()
        self._draw_parameters()
        self.fixed = None  #: each row's level of the unpenalised factor, if there is one
        if self.has_formula:
            self._draw_formula()
        else:
            self._draw_columns()

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def __repr__(self):
        return (
            f"{self.route} of {self.name}(**{self.parameters}) from {self.container}, "
            f"eliminates={self.eliminates}, weighted={self.weights is not None}"
        )

    def _draw_rows(self):
        rng = self.rng
        self.n = n = int(rng.integers(160, 200))
        self.rows = pd.DataFrame({"x": rng.uniform(0.5, 5, n), "z": rng.normal(3, 2, n)})
        self.rows["v"] = rng.normal(size=n)
        self.rows["town"] = np.resize(["Bern", "Chur", "Sion"], n)
        self.rows["shop"] = rng.permutation(np.resize([f"s{j:02}" for j in range(10)], n))
        self.rows["region"] = rng.integers(2, size=n)
        self.rows["e"] = rng.normal(0, 0.3, n)
        self.weights = self.pick(None, rng.uniform(0.5, 2, n) * (rng.random(n) > 0.05))
        self.counted = np.ones(n) if self.weights is None else self.weights.copy()
        # A row that counts has each end of x, so that the range of a smooth is that of all rows.
        self.rows.loc[np.flatnonzero(self.counted)[:2], "x"] = [0.4, 5.1]

    def _draw_targets(self):
        rng = self.rng
        rows = self.rows
        self.family = None
        if "GLM" in self.name:
            self.family = self.pick(*glm_truth.FAMILIES)
        elif "Logistic" in self.name:
            self.family = "binomial"
        t = self.pick(1, 1, 2) if self.name in RIDGES else 1
        eta = np.sin(rows["x"]) + 0.2 * rows["z"] * (rows["town"] == "Bern") + 0.3 * rows["v"]
        eta = eta.to_numpy()[:, None] + cells(rows, "shop") @ rng.normal(0, 0.5, (10, t))
        if self.family is not None:
            given = glm_truth.draw(self.family, 0.7 * eta, rng)
        elif self.name == "RidgeClassifier":
            given = 1.0 * (eta + rng.normal(size=eta.shape) > 0)
        else:
            given = eta + rng.normal(size=eta.shape)

        self.missing = self.pick("raise", "drop", "drop" if self.is_summed else "per_target")
        if self.missing != "raise":
            given[rng.integers(20, self.n, 4), rng.integers(t, size=4)] = np.nan
        self.target_names = ["y", "y2"][:t]
        rows[self.target_names] = given
        self.targets = 2 * given - 1 if self.name == "RidgeClassifier" else given
        self.has_target = ~np.isnan(given)
        if self.missing == "drop":
            self.has_target &= self.has_target.all(axis=1, keepdims=True)

    def _draw_parameters(self):
        self.fit_intercept = self.is_banded or self.pick(True, True, False)
        self.standardize = self.pick(True, False)
        self.cv = None
        self.parameters = {"standardize": self.standardize, "missing": self.missing}
        self.parameters["store_basis"] = True
        solvers = ["auto", "auto", "auto", "gram", "tsqr"]
        if "GLM" in self.name:
            self.parameters["family"] = self.family
        if self.name == "RidgeCV":
            self.cv = self.pick("gcv", "reml", *([] if self.is_summed else ["loo", 3]))
            self.parameters |= {"cv": self.cv, "alphas": self.alphas}
            self.parameters["alpha_per_target"] = self.pick(True, False)
        elif self.name == "BandedRidgeCV":
            self.parameters["cv"] = "reml"
        elif not self.name.endswith("CV"):
            self.parameters["alpha"] = self.pick(0.3, 20.0)
            solvers += [] if self.is_summed else ["cg"]
        self.parameters["solver"] = self.pick(*solvers)

    def _factor(self, name, is_fixed, band=None):
        matrix = cells(self.rows, name)
        if not is_fixed:
            return dense.levels(name, matrix, band=band)
        if self.fixed is None:
            self.fixed = self.rows[name].to_numpy()
        return dense.levels(name, matrix[:, int(self.fit_intercept) :], factor=0)

    def _which_is_fixed(self):
        """A shop has too few rows to be unpenalised in a GLM, or in the folds of a few rows."""
        if self.family is not None or self.cv in (3, "loo"):
            return self.pick(None, "town")
        return self.pick(None, "town", "shop")

    def _draw_formula(self):
        rows = self.rows
        x, z, v = rows[["x", "z", "v"]].to_numpy().T
        after_the_bar = ""
        if self.is_banded:
            slopes = cells(rows, "shop", times=v)
            choices = {
                "s(x, k=7)": dense.smooth("s(x, k=7)", x, 7),
                "re(shop, v)": [dense.Term("slopes", lambda w: slopes, 1, False, "re(shop, v)")],
                "town": [self._factor("town", True)],
            }
            names = ["z", "re(shop)"]
            self.terms = [dense.numbers("z", z, factor=0), self._factor("shop", False, "re(shop)")]
        else:
            fixed = self._which_is_fixed()
            choices = {
                "log(x)": [dense.numbers("log(x)", np.log(x))],
                "I(x * z)": [dense.numbers("I(x * z)", x * z)],
                "poly(v, 2)": [dense.polynomials("poly(v, 2)", v, 2)],
                "town:shop": [dense.levels("town:shop", cells(rows, "town", "shop"))],
                "x:shop": [dense.levels("x:shop", cells(rows, "shop", times=x))],
            }
            names = ["z"]
            self.terms = [dense.numbers("z", z)]
            for name in ("town", "shop"):
                if name == fixed:
                    after_the_bar = f" | {name}"
                    self.terms.append(self._factor(name, True))
                else:
                    choices[name] = [self._factor(name, False)]
        for name, terms in choices.items():
            if self.pick(True, False):
                names.append(name)
                self.terms += terms

        self.offset = np.zeros(self.n)
        if "Logistic" not in self.name and "Classifier" not in self.name and self.pick(True, False):
            names.append("offset(e)")
            self.offset = rows["e"].to_numpy()
        right = " + ".join(names) + ("" if self.fit_intercept else " - 1") + after_the_bar
        self.parameters["formula"] = f"{' + '.join(self.target_names)} ~ {right}"
        self.X = self._contained(rows)
        self.y = None

    def _draw_columns(self):
        rows = self.rows
        self.offset = np.zeros(self.n)
        if "GLM" in self.name and self.route != "cross_predict" and self.pick(True, False):
            self.offset = rows["e"].to_numpy()
        fixed = None if self.is_banded else self._which_is_fixed()
        factors = {"z": 0} if self.is_banded else {"z": self.pick(0, 1, 2.5)}
        self.terms = [dense.numbers("z", rows["z"], factor=factors["z"])]
        for name in ("town", "shop"):
            self.terms.append(self._factor(name, name == fixed, band=name))
            factors[name] = 0 if name == fixed else 1
        self.parameters |= {"penalty_factor": factors, "fit_intercept": self.fit_intercept}
        if self.is_banded and self.family is not None:
            self.parameters["bands"] = True

        self.y = rows[self.target_names].squeeze().to_numpy()
        key = ["region"] if self.route == "Grouped" else []
        self.X = self._contained(rows[["z", "town", "shop", *key]])
        if not self.is_banded and self.pick(True, False):
            self.X = {"table": self.X, "more": self._block()}
            if key:
                self.X["table"] = self._contained(rows[["z", "town", "shop"]])
                self.X["region"] = rows["region"].to_numpy()

    def _block(self):
        """Further numeric columns, which may make the data wide."""
        can_be_wide = self.family is None and not self.is_summed
        width = self.pick(2, 4, self.n if can_be_wide else 4)
        values = self.rng.normal(size=(self.n, width))
        kind = self.pick("zarr", "dask", "sparse", "lags")
        if kind == "zarr":
            block = write(self.folder / "more.zarr", values, (37, 50))
        elif kind == "dask":
            block = da.from_array(values, (41, 60))
        elif kind == "sparse":
            values = values * (self.rng.random(values.shape) < 0.5)
            block = scipy.sparse.csr_array(values)
        else:
            block = dridge.lagged(values, [0, 1], fill=0)
            values = np.c_[values, np.r_[np.zeros((1, width)), values[:-1]]]
        self.terms.append(dense.numbers("more", values))
        self.container += f" beside {width} columns of {kind}"
        return block

    def _contained(self, rows):
        self.container = self.pick("pandas", "dask", "parquet", "csv")
        path = self.folder / f"rows-{rows.shape[1]}.{self.container}"
        source = path
        if self.container == "pandas":
            source = rows
        elif self.container == "dask":
            source = dd.from_pandas(rows, npartitions=3)
        elif self.container == "parquet":
            rows.to_parquet(path, row_group_size=45)
        else:
            rows.to_csv(path, index=False)
        return dridge.table(source, categorical=["town", "shop"])

    def estimator(self):
        return getattr(dridge, self.name)(**self.parameters)
