"""What a mix should give, by dense NumPy that shares no code with dridge."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import null_space

from tests import truth
from tests.formulas.common import b_splines
from tests.glm import truth as glm_truth


@dataclass
class Term:
    """Some columns of the matrix. `columns` makes them from the weights of the rows that count."""

    name: str
    columns: Callable[[np.ndarray], np.ndarray]
    factor: float = 1.0
    is_scaled: bool = True  #: by `standardize`, which leaves levels alone
    band: str | None = None


def numbers(name, values, **options):
    return Term(name, lambda w: np.reshape(np.asarray(values, float), (len(w), -1)), **options)


def levels(name, matrix, **options):
    return Term(name, lambda w: matrix, is_scaled=False, **options)


def polynomials(name, x, degree):
    def columns(w):
        powers = np.vander(x - x.mean(), degree + 1, increasing=True)
        triangle = np.linalg.qr(np.sqrt(w / w.sum())[:, None] * powers, mode="r")
        return (powers @ np.linalg.inv(triangle))[:, 1:]

    return Term(name, columns)


def smooth(name, x, k):
    """Its straight line, and the rest in a basis where the penalty is a plain ridge."""
    splines, penalty = b_splines(x, k)
    values, vectors = np.linalg.eigh(penalty)
    curved = splines @ vectors[:, 2:] / np.sqrt(values[2:])
    return [numbers("line", x, factor=0), levels(name, curved, band=name)]


class DenseModel:
    """One target's model on any set of rows, which is given as weights that are 0 elsewhere."""

    def __init__(self, mix, y, learned_from):
        self.mix = mix
        self.y = np.nan_to_num(y, nan=1.0)
        blocks = [term.columns(learned_from) for term in mix.terms]
        self.X = np.hstack(blocks)
        self.terms = np.repeat(mix.terms, [block.shape[1] for block in blocks])

    def penalty(self, alpha, w):
        """Each column's own. `alpha` is a number, or a dict of the bands' alphas."""
        scale = truth.column_scale(self.X, w, self.mix.standardize, None)
        found = np.zeros(len(self.terms))
        for j, term in enumerate(self.terms):
            if term.factor > 0:
                own = alpha[term.band] if isinstance(alpha, dict) else alpha
                found[j] = own * term.factor * (scale[j] ** 2 if term.is_scaled else 1)
        return found

    def predictor(self, alpha, w):
        """The linear predictor of every row. It is NaN for a fixed effect that has no rows."""
        mix = self.mix
        penalty = self.penalty(alpha, w)
        X = self.X[:, np.isfinite(penalty)]
        penalty = penalty[np.isfinite(penalty)]
        options = {"fit_intercept": mix.fit_intercept, "penalty_factor": penalty}
        if mix.family is None:
            coef, intercept = truth.ridge(X, self.y - mix.offset, 1.0, w, **options)
        else:
            coef, intercept = glm_truth.fit(mix.family, X, self.y, 1.0, w, mix.offset, **options)
        eta = X @ coef + intercept + mix.offset
        if mix.fixed is not None:
            eta[~np.isin(mix.fixed, mix.fixed[w > 0])] = np.nan
        return eta

    def _reduced(self, alpha, w):
        """I − H on the directions that no unpenalised column has, with y and a basis of them."""
        penalty = self.penalty(alpha, w)
        roots = np.sqrt(w[w > 0])[:, None]
        X = roots * self.X[w > 0]
        unpenalised = np.c_[roots * self.mix.fit_intercept, X[:, penalty == 0]]
        basis = null_space(unpenalised.T, 1e-10)
        Z = basis.T @ X[:, penalty > 0] / np.sqrt(penalty[penalty > 0])
        y = basis.T @ (roots[:, 0] * (self.y - self.mix.offset)[w > 0])
        return np.linalg.inv(np.eye(len(Z)) + Z @ Z.T), y, basis

    def criterion(self, name, alpha, w):
        left, y, basis = self._reduced(alpha, w)
        residuals = left @ y
        if name == "gcv":
            return len(basis) * (residuals @ residuals) / np.trace(left) ** 2
        if name == "loo":
            return np.mean((basis @ residuals / np.diag(basis @ left @ basis.T)) ** 2)
        variance = y @ residuals / len(y)
        return (len(y) * (1 + np.log(2 * np.pi * variance)) - np.linalg.slogdet(left)[1]) / 2

    def fold_error(self, alpha, w, rows):
        """Of three runs of `rows`, by refitting."""
        total = 0.0
        for test in np.array_split(rows, 3):
            training = w.copy()
            training[test] = 0
            test = test[w[test] > 0]
            total += w[test] @ (self.y - self.predictor(alpha, training))[test] ** 2
        return total / np.count_nonzero(w)

    def curve(self, w, rows):
        """The mix's criterion at each of its alphas."""
        if self.mix.cv == 3:
            return np.array([self.fold_error(alpha, w, rows) for alpha in self.mix.alphas])
        return np.array([self.criterion(self.mix.cv, alpha, w) for alpha in self.mix.alphas])

    def errors(self, alpha, w, clusters):
        """The posterior error of each prediction, and by term the clustered error of its first."""
        penalty = self.penalty(alpha, w)
        X = np.c_[self.X, np.full(len(w), float(self.mix.fit_intercept))]
        gram = X.T * w @ X
        inverse = np.linalg.inv(gram + np.diag([*penalty, not self.mix.fit_intercept]))
        residuals = self.y - self.predictor(alpha, w)
        n = np.count_nonzero(w)
        spare = n - np.trace(inverse @ gram)
        posterior = np.sqrt(w @ residuals**2 / spare * np.sum(X @ inverse * X, axis=1))

        scores = (w * residuals)[:, None] * X @ inverse
        sums = np.array([scores[clusters == each].sum(0) for each in np.unique(clusters[w > 0])])
        variances = (sums**2).sum(0) * len(sums) * (n - 1) / ((len(sums) - 1) * spare)
        names = [term.name for term in self.terms]
        return posterior, {name: np.sqrt(variances[names.index(name)]) for name in names}
