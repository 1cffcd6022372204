"""Fitting from summaries: one that the user gives, or one that grows with each `partial_fit`."""

from typing import Any, Self

from dridge.columns.schema import Schema
from dridge.core.arrays import Input
from dridge.core.errors import advice
from dridge.estimators.base import Estimator, column_attributes
from dridge.fit.fit import fit_statistics
from dridge.fit.stream import Stream, with_rows
from dridge.fit.summarize import refuse_means
from dridge.results.summary import Summary, statistics_of
from dridge.solvers.problem import FitConfig
from dridge.summaries.statistics import Statistics


class Streamed(Estimator):
    """Takes rows in batches, and solves for them when a result is first asked for."""

    solver: str
    _pending: tuple[Stream, FitConfig]

    def _add_rows(self, X: Input, y: Input, sample_weight: Input, classes: object = None) -> Self:
        self._refuse_formula("partial_fit")
        earlier = None
        if "_pending" in vars(self):
            earlier = self._pending[0]
        elif "_solution" in vars(self):
            earlier = Stream.of(self._solution)
        like = None if earlier is None else earlier.statistics.features
        data = self._open(X, y=y, sample_weight=sample_weight, like=like, new_levels=True)
        if earlier is not None:
            is_coded = earlier.coding is not None and not earlier.coding.multilabel
            targets = Schema(1) if is_coded else earlier.statistics.targets
            targets.check_matches(data.targets, "y", type(self).__name__)
        config = self._summary_config("partial_fit", data.labelled("X"), data.labelled("y"))
        if data.per_target and data.targets.width > 1:
            raise ValueError(
                f'partial_fit keeps one summary for all targets, so missing="{self.missing}" '
                "cannot give each its own rows. Call fit, or keep a model for each target."
            )
        stream = with_rows(earlier, data, config, classes)
        self._forget()
        self._pending = stream, config
        self.__dict__.update(column_attributes(stream.statistics.features))
        if stream.coding is not None:
            self.classes_ = stream.coding.classes
        return self

    def _refuse_formula(self, method: str) -> None:
        if self.formula is not None:
            raise ValueError(
                f"{method} takes no formula, whose terms learn from all of the rows at once. Call "
                "fit on a table, which need not fit in memory."
            )

    def _summary_config(self, method: str, features: Schema, targets: Schema) -> FitConfig:
        refuse_means(self.missing, method)
        config = self._config(features, targets)
        if config.search.reads_rows:
            raise ValueError(
                f"{method} keeps no rows to hold out, which folds, leave-one-out, scoring and "
                "store_cv_results need. "
                + advice("Use {cv} without those, or call fit on all of the data.", cv="auto")
            )
        _check_solver(method, config)
        return config

    def __getattr__(self, name: str) -> Any:
        pending = vars(self).get("_pending")
        is_result = name == "_solution" or (name.endswith("_") and not name.startswith("_"))
        if pending is not None and is_result and name != "feature_names_in_":
            stream, config = pending
            stream = stream.flushed()
            self._pending = (stream, config)  # so that a solve which fails does not sum them again
            assigned = {key: value for key, value in vars(self).items() if key.endswith("_")}
            self._adopt(stream.solve(config)).__dict__.update(assigned)
        return super().__getattr__(name)


class Incremental(Streamed):
    def fit_summary(self, summary: Summary, *, validation: Summary | None = None) -> Self:
        """Fit from a summary made by `dridge.summarize`. No data is read.

        Given another as `validation`, `RidgeCV` takes the alpha with the least squared error on
        its rows, whatever `cv` is. Those rows are not fitted to.
        """
        self._refuse_formula("fit_summary")
        statistics = self._statistics_of("fit_summary", summary)
        if validation is None:
            config = self._summary_config("fit_summary", statistics.features, statistics.targets)
            return self._adopt(fit_statistics(statistics, config))
        config = self._validating_config(statistics.features, statistics.targets)
        if config.search.criterion is None:
            raise ValueError(
                f"validation chooses alpha, which {type(self).__name__} is given. Use RidgeCV."
            )
        _check_solver("fit_summary", config)
        held_out = self._statistics_of("validation", validation)
        return self._adopt(fit_statistics(statistics, config, held_out))

    def _validating_config(self, features: Schema, targets: Schema) -> FitConfig:
        return self._config(features, targets)

    def _statistics_of(self, taker: str, summary: Summary) -> Statistics:
        if not isinstance(summary, Summary):
            raise ValueError(
                f"{taker} takes the result of dridge.summarize; got {type(summary).__name__}."
            )
        if self.solver == "tsqr" and summary.solver == "gram":
            raise ValueError(
                advice(
                    "{solver} cannot use a Gram summary. Summarise with {solver}, ", solver="tsqr"
                )
                + advice("or fit with {solver}.", solver="auto")
            )
        return statistics_of(summary)

    def partial_fit(self, X: Input, y: Input, sample_weight: Input = None) -> Self:
        """Add rows to those of the last `fit` or `partial_fit`.

        The result is that of one fit to all of them. It is solved for when it is first asked for.
        Small batches are copied to a buffer, so they take no longer than large ones.
        """
        return self._add_rows(X, y, sample_weight)


def _check_solver(method: str, config: FitConfig) -> None:
    if config.solver not in ("auto", "gram", "tsqr"):
        raise ValueError(
            f'{method} works from a summary, which solver="{config.solver}" cannot use. '
            'Use solver="auto", "gram" or "tsqr".'
        )
