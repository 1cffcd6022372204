"""A fit from one summary, whose alpha is the best on the rows of another."""

from dridge.arrays import Vector
from dridge.engine import Runner
from dridge.results.solution import LinearSolution
from dridge.selection.choice import Curve, choose
from dridge.selection.scored import scored_summary
from dridge.solvers.base import Accept
from dridge.solvers.primal.solver import StatisticsSolver
from dridge.solvers.problem import Request
from dridge.summaries.levels import as_test_rows
from dridge.summaries.statistics import Statistics, statistics_bytes


class ValidatingSolver(StatisticsSolver):
    def __init__(
        self, runner: Runner, statistics: Statistics, request: Request, validation: Statistics
    ) -> None:
        statistics.check_validation(validation)
        if (scoring := request.search.scoring) is not None and not scoring.is_smooth:
            raise ValueError(
                "validation keeps no rows, which store_cv_results and this scoring need. Use "
                'scoring="neg_mean_squared_error", "r2" or "correlation".'
            )
        if scoring is not None and not scoring.is_defined(validation.n_samples):
            raise ValueError(f'scoring="{scoring.name}" needs two rows, but validation has one.')
        # The test rows: as given, about the training means, and along the basis.
        held = 4 * statistics_bytes(statistics.n_features, statistics.n_targets)
        super().__init__(runner.holding(held), statistics, request)
        self.validation = validation

    def run(self, accept: Accept) -> LinearSolution | None:
        self.statistics.check_range()
        self.validation.check_range()
        fit, search = self._decompose(self.statistics), self.request.search
        accept(search.early_doubt(fit.spectrum, fit.accuracy))
        rows = as_test_rows(self.validation, self.statistics, fit.basis.fixed_effects)
        test = scored_summary(search.scoring, fit, rows)

        def criterion(alphas: Vector) -> Curve:
            return Curve(test.squared_errors(alphas) / test.n_samples, test.rounding(alphas))

        return self._finish(self.statistics, fit, choose(search, fit.spectrum, criterion), accept)
