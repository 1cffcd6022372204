"""The whole system A = XᵀWX + diag(ridge), solved in two layers.

The levels are absorbed first. That leaves a small dense matrix of the k columns of numbers. With V
its inverse root, carried back through the levels, A⁻¹ = (K + ridge)⁻¹ + VVᵀ.
"""

import weakref
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.sparse import csc_array, csr_array

from dridge.core.arrays import Indices, Matrix, Spans, Vector, level_mask, sizes_of
from dridge.core.memory import array_bytes
from dridge.elimination import dependence
from dridge.elimination.counts import LevelCounts
from dridge.elimination.dependence import Dependence, holding
from dridge.elimination.levels import LevelSystem
from dridge.elimination.schur import FEW_OTHERS, MOST_FACTORED, N_PROBES, factored_bytes
from dridge.linalg.roots import root_of_gram
from dridge.spectral.accuracy import TOLERANCE, gram_error, judged_against, ratio
from dridge.spectral.fixed_effects import FixedEffects, are_absorbed
from dridge.spectral.penalty import Penalty
from dridge.spectral.sums import column_squares
from dridge.summaries.sparse_gram import pairs_bytes
from dridge.summaries.statistics import Statistics

#: Where a penalty decides among least-squares fits, it outweighs the columns' sizes by this much.
_OUTWEIGHS = 1e30
#: y has more than rounding along a null vector from this correlation on.
_LEFTOVER = 1e-9


def elimination_bytes(p: int, factors: Spans, t: int, n_pairs: float) -> int:
    """The least memory of the algebra, beside the summary."""
    sizes = sizes_of(factors)
    k = p - sum(sizes)  # the columns of numbers
    m = sum(sizes) - max(sizes)  # the levels beside the largest factor
    dense = array_bytes(of_columns=(6, p, k + t), vectors=(16, p), squares=(6, k, k))
    return dense + array_bytes(probes=(8, m, N_PROBES + k + t)) + 3 * pairs_bytes(n_pairs + p)


class SolvedTargets(NamedTuple):
    """Some targets at one ridge, as users see them."""

    coef: Matrix  # (targets, p)
    intercept: Vector
    error: float  #: the estimate of the largest relative error
    has_lost_digits: bool  #: whether that of the numbers is as large as all the coefficients


class Absorbed:
    """The columns of numbers, less what a system of levels explains of them."""

    def __init__(self, levels: LevelSystem, xx: Matrix, xy: Matrix, numbers: Indices) -> None:
        self.levels = levels
        explained, fit = np.hsplit(levels.solve(np.hstack([xx, xy])), [len(numbers)])
        self.fit = fit  #: of the targets in `xy` to the levels alone
        self.matrix = xx[numbers] - xx.T @ explained
        if not levels.is_exact:  # this leaves only the square of the iteration's error
            ridge = np.nan_to_num(levels.ridge, posinf=0)[:, None]
            self.matrix -= explained.T @ (xx - levels.counts.times(explained) - ridge * explained)
        #: How all the coefficients move with each number's. Shape (p + 1, k).
        self.directions = np.negative(explained, out=explained)
        self.directions[numbers] = np.eye(len(numbers))


class Elimination:
    """What serves every ridge that leaves the same columns unpenalised as the `penalty` does.

    Each factor is penalised in all of its levels or in none. It may take `spare_bytes` for speed.
    """

    def __init__(self, statistics: Statistics, penalty: Penalty, spare_bytes: int) -> None:
        gram = statistics.sparse_gram
        mean = statistics.x_mean
        self.statistics = statistics
        self.penalty = penalty
        self.counts = counts = LevelCounts(gram)
        self.numbers = numbers = gram.numbers
        self.tolerance = TOLERANCE[statistics.precision]
        self.rounding = dependence.rounding_of(statistics.precision)
        self.allow(spare_bytes)

        x_squares = gram.x_squares
        self.squares = np.append(x_squares, 0)
        #: The ridge at an alpha of 1.
        self.unit = np.append(penalty.scale(x_squares / mean.weight) ** 2, 0)
        self.xx, self.xy = (np.pad(each, ((0, 1), (0, 0))) for each in (gram.xx, gram.xy))
        self.yy = gram.yy
        if not penalty.fit_intercept:
            sums = mean.weight * mean.value
            y_mean = statistics.y_mean.value
            self.xx[:-1] += np.outer(sums, mean.value[numbers])
            self.xy[:-1] += np.outer(sums, y_mean)
            self.yy = gram.yy + mean.weight * y_mean**2
            self.squares[:-1] += sums * mean.value

        #: Those of the numbers, with 1 for a column of zeros.
        self.norms = np.sqrt(np.where(self.squares[numbers] > 0, self.squares[numbers], 1.0))
        self.is_penalised = self.unit > 0
        self.penalises_levels = any(self.is_penalised[each.start] for each in counts.factors)
        self.has_whole_rank = True  #: whether every dependence among the levels has been found
        of_levels = self._dependent_levels()
        self._fixed = Absorbed(
            self._levels(self._fixed_ridge(of_levels.held)), self.xx, self.xy, numbers
        )
        #: The numbers of which the unpenalised levels leave more than rounding.
        self.is_live = (
            np.diagonal(self._fixed.matrix) > self.rounding.cutoff**2 * self.squares[numbers]
        )
        #: As `squares`, but of a penalised number only what the unpenalised columns leave.
        self.left_squares = self.squares.copy()
        unpenalised, penalised = self._dependent_numbers()
        self.dependence = Dependence.of([of_levels, unpenalised])
        self.dependence_at_zero = Dependence.of([self.dependence, penalised])
        #: The rank of the unpenalised columns, not counting the intercept.
        self.fixed_df = int((~self.is_penalised[:-1]).sum()) - len(self.dependence.held)
        self._last: Factorized | None = None

    def allow(self, spare_bytes: int) -> None:
        m = len(self.counts.others)
        self.may_factor = m <= MOST_FACTORED and factored_bytes(m) <= max(spare_bytes, 2**20)
        self.spare_bytes = spare_bytes - factored_bytes(m) if self.may_factor else spare_bytes

    def iterates(self, *, for_inverse: bool) -> bool:
        return not self.may_factor or (len(self.counts.others) > FEW_OTHERS and not for_inverse)

    def _levels(self, ridge: Vector, *, for_inverse: bool = False) -> LevelSystem:
        return LevelSystem(self.counts, ridge, iterates=self.iterates(for_inverse=for_inverse))

    def _fixed_ridge(self, held: Indices) -> Vector:
        """The ridge of the fit to the unpenalised columns alone."""
        ridge = np.where(self.is_penalised, np.inf, 0.0)
        if not self.penalty.fit_intercept:
            ridge[-1] = np.inf
        return holding(ridge, held)

    def _dependent_levels(self) -> Dependence:
        counts = self.counts
        ridge = self._fixed_ridge(np.arange(0))
        found = dependence.of_pairs(counts, [f for f in counts.factors if ridge[f.start] == 0])
        has_slopes = any(not self.is_penalised[slope.start] for slope in counts.slopes)
        if len(self.penalty.fixed_effects) < 3 and not has_slopes:
            return found
        found = Dependence.of([found, dependence.of_slopes(counts, holding(ridge, found.held))])
        ridge = holding(ridge, found.held)
        if not len(dependence.by_probing(counts, ridge, 1).held):
            return found
        if self.may_factor:
            return Dependence.of([found, dependence.by_factoring(counts, ridge)])
        probed = dependence.by_more_probing(counts, ridge)
        self.has_whole_rank = len(probed.held) < dependence.MOST_PROBED
        return Dependence.of([found, probed])

    def _dependent_numbers(self) -> list[Dependence]:
        """The dependences among the unpenalised columns, and the further ones among all."""
        numbers = self.numbers
        is_penalised = self.is_penalised[numbers]
        norms = self.norms
        left = np.eye(len(numbers))  # each column, less what those of the earlier stage explain
        found = []
        for own in map(np.flatnonzero, (~is_penalised, is_penalised)):
            products = left[:, own].T @ self._fixed.matrix @ left
            squares = np.diagonal(products[:, own])
            is_left = squares > (self.rounding.cutoff * norms[own]) ** 2
            self.left_squares[numbers[own]] = np.where(is_left, squares, 0.0)
            root = root_of_gram(products[:, own], norms[own], self.rounding, len(own))
            vectors = self._fixed.directions @ (left[:, own] @ dependence.null_vectors(root))
            found.append(Dependence(numbers[own[root.order[root.rank :]]], csc_array(vectors)))
            kept = root.order[: root.rank]
            left = left - left[:, own[kept]] @ np.linalg.solve(
                products[np.ix_(kept, own[kept])], products[kept]
            )
        return found

    @property
    def centring(self) -> csr_array:
        """Added to a row of X, it gives that row as the system has it: centred, and with a 1."""
        row = np.zeros((1, len(self.unit)))
        if self.penalty.fit_intercept:
            row[0, self.numbers] = -self.statistics.x_mean.value[self.numbers]
            row[0, -1] = 1
        return csr_array(row)

    def fixed_effects(self) -> FixedEffects | None:
        if not self.penalty.unpenalised_spans:
            return None
        is_absorbed = np.zeros(len(self.unit) - 1, bool)
        left = np.diagonal(self._fixed.matrix)
        is_absorbed[self.numbers] = are_absorbed(left, self.squares[self.numbers], self.tolerance)
        return FixedEffects.of(
            self.penalty, self.statistics.x_mean.value, self.squares[:-1], is_absorbed
        )

    @cached_property
    def fixed_log_determinant(self) -> float:
        """log det of the unpenalised columns, less their levels' share if none is penalised."""
        ridge = self._fixed_ridge(self.dependence.held)
        own = np.isfinite(ridge[self.numbers])
        of_numbers = np.linalg.slogdet(self._fixed.matrix[np.ix_(own, own)])[1]
        if not self.penalises_levels:
            return of_numbers
        return of_numbers + self._levels(ridge, for_inverse=True).log_determinant()

    def at(self, ridge: Vector, *, for_inverse: bool = False) -> "Factorized":
        """`ridge` is `unit` times each column's alpha. Only numbers may have an alpha of 0."""
        iterates = self.iterates(for_inverse=for_inverse)
        last = self._last
        if last is not None and last.iterates <= iterates and np.array_equal(last.ridge, ridge):
            return last
        del last  # it is freed before the next is made
        self._last = None
        absorbed = self._fixed
        if self.penalises_levels or not (iterates or absorbed.levels.is_exact):
            is_held = np.isinf(absorbed.levels.ridge) & ~self.is_penalised
            levels = self._levels(np.where(is_held, np.inf, ridge), for_inverse=for_inverse)
            absorbed = Absorbed(levels, self.xx, self.xy[:, :0], self.numbers)
        self._last = Factorized(self, ridge, absorbed, iterates)
        return self._last

    def solve(self, ridge: Vector, targets: Indices) -> SolvedTargets | None:
        """None if rounding finds A singular."""
        try:
            return self.at(ridge).solved(targets)
        except np.linalg.LinAlgError:
            return None

    def forget(self) -> None:
        """Free what served a fit, and is quickly made again."""
        self._fixed.levels.schur.forget()
        self.counts.ungroup()
        self._last = None


class Factorized:
    """A at one ridge. Making it, or using it, raises `LinAlgError` if rounding finds A singular."""

    def __init__(
        self,
        elimination: Elimination,
        ridge: Vector,
        absorbed: Absorbed,
        iterates: bool,
    ) -> None:
        self.elimination = weakref.proxy(elimination)  # which keeps its last
        self.ridge = ridge
        self.levels = absorbed.levels
        self.iterates = iterates
        self._to_levels = absorbed.fit
        self.is_at_zero = bool((elimination.is_penalised & (ridge == 0)).any())
        self.dependence = (
            elimination.dependence_at_zero if self.is_at_zero else elimination.dependence
        )
        is_kept = ~np.isin(elimination.numbers, self.dependence.held)
        self.kept = elimination.numbers[is_kept]
        self._is_live = is_live = elimination.is_live[is_kept]
        matrix = absorbed.matrix[np.ix_(is_kept, is_kept)] * np.outer(is_live, is_live)
        lower = cholesky(matrix + np.diag(ridge[self.kept]), lower=True)
        self._pivots = np.diagonal(lower)
        self._directions = absorbed.directions
        self._root = np.zeros((len(is_kept), len(lower)))
        self._root[is_kept] = solve_triangular(lower, np.eye(len(lower)), lower=True).T

    @cached_property
    def vectors(self) -> Matrix:
        """V."""
        return self._directions @ self._root

    def _of_numbers(self, right: Matrix, root: Matrix) -> Matrix:
        """VVᵀ times `right`, without V."""
        return self._directions @ (root @ (root.T @ (self._directions.T @ right)))

    def solve(self, right: Matrix) -> Matrix:
        return self.levels.solve(right) + self._of_numbers(right, self._root)

    def fit(self, targets: Indices) -> Matrix:
        """Their coefficients, shape (p + 1, targets), with those that are held at 0."""
        xy = self.elimination.xy[:, targets]
        found = self._to_levels[:, targets] if self._to_levels.size else self.levels.solve(xy)
        return found + self._of_numbers(xy, self._root[:, self._is_live])

    def total(self, fit: Matrix, targets: Indices) -> Vector:
        """The RSS plus the penalty."""
        elimination = self.elimination
        products = np.multiply(fit.T, elimination.xy.T[targets], order="C")  # summed pairwise
        return elimination.yy[targets] - products.sum(axis=1)

    def log_determinant(self) -> float:
        """log det(I + ZᵀZ / α), for the penalised columns Z less what the others explain."""
        if self.is_at_zero:
            return np.inf
        elimination = self.elimination
        ridge = self.ridge[self.kept]
        found = 2 * np.log(self._pivots).sum() - np.log(ridge[ridge > 0]).sum()
        if elimination.penalises_levels:
            found += self.levels.log_determinant()
        return found - elimination.fixed_log_determinant

    def df_of_numbers(self) -> Vector:
        """What the numbers add to the df of each column, beyond that of the `levels` alone."""
        if self.elimination.penalises_levels:
            terms = -self.ridge * column_squares(self.vectors.T)
        else:
            terms = -self.ridge
            terms[self.elimination.numbers] *= column_squares(self._root.T)
        terms[self.kept] += 1
        return terms

    def solved(self, targets: Indices) -> SolvedTargets:
        elimination = self.elimination
        statistics = elimination.statistics
        means = statistics.x_mean.value
        fit = self.fit(targets)
        errors = self._errors(fit, targets)
        if len(self.dependence.held):
            references = elimination.penalty.references(means)
            fit = dependence.normalised(fit, self.dependence.vectors, references, self._sizes())
        coef = np.ascontiguousarray(fit[:-1].T)
        intercept = np.zeros(len(coef))
        if elimination.penalty.fit_intercept:
            intercept = statistics.y_mean.value[targets] - coef @ means
        return SolvedTargets(coef, intercept, *errors)

    def _sizes(self) -> Vector:
        """What a dense fit weighs each coefficient's square by, to choose among equal fits."""
        elimination = self.elimination
        sizes = np.where(elimination.squares > 0, elimination.squares, 1.0)
        if self.is_at_zero:
            weight = _OUTWEIGHS * sizes.max() / elimination.unit[elimination.is_penalised].min()
            sizes = np.where(elimination.is_penalised, weight * elimination.unit, sizes)
        sizes[-1] = 0
        return sizes

    def _errors(self, fit: Matrix, targets: Indices) -> tuple[float, bool]:
        """The `error` and `has_lost_digits` of `SolvedTargets`, as for any Gram matrix."""
        elimination = self.elimination
        counts = elimination.counts
        squares = elimination.squares
        noise = elimination.rounding.noise
        y_norms = np.sqrt(elimination.yy[targets])
        # A Gram matrix cannot tell a null direction from a tiny one, unless y has a part along it.
        held = self.dependence.held
        is_number = np.isin(held, elimination.numbers)
        is_slope = np.isin(held, np.r_[counts.eliminated][counts.places[0].stop :])
        is_judged = is_number | is_slope
        vectors = self.dependence.vectors[:, is_judged]
        # A slope has only its own level's share of y.
        shares = np.maximum(np.where(is_number[is_judged], _LEFTOVER, 0), 100 * noise)
        least = np.outer(shares * np.sqrt(squares @ vectors**2), y_norms)
        if (abs(vectors.T @ elimination.xy[:, targets]) > least).any():
            return np.inf, True

        norms = np.sqrt(squares @ fit**2)

        def error_of_coef(inverse: float) -> float:
            error = gram_error(noise, elimination.tolerance, len(squares), inverse, norms + y_norms)
            return ratio(error, judged_against(norms, y_norms, inverse)).max()

        # The shares in the norm of A⁻¹. The mean of a penalised factor rests on its ridge alone.
        along = self._root[np.ix_(elimination.is_live, self._is_live)]
        along *= elimination.norms[elimination.is_live, None]
        of_numbers = max(float(np.linalg.norm(along @ along.T)), 1.0)
        of_levels = self.levels.inflation
        for factor in counts.factors:
            if elimination.is_penalised[factor.start]:
                of_levels += counts.weights[factor].sum() / self.ridge[factor].sum()
        rss = np.maximum(self.total(fit, targets) - self.ridge @ fit**2, 0)
        of_rss = ratio(noise * (norms + y_norms) ** 2, rss).max()
        return max(error_of_coef(of_numbers + of_levels), of_rss), error_of_coef(of_numbers) >= 1

    @cached_property
    def null_vector(self) -> tuple[Vector, Vector]:
        """A random one, and the usual size of each column's values."""
        elimination = self.elimination
        is_level = np.append(
            level_mask(elimination.penalty.indicator_spans, len(self.ridge) - 1), True
        )
        spreads = np.sqrt(elimination.squares / elimination.counts.weights[-1])
        sizes = np.where(is_level | (spreads == 0), 1.0, spreads)
        return dependence.random_null_vector(self.dependence.vectors, sizes), sizes
