"""Answers what the courses of several patterns ask for, sharing all that they have in common."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from dridge.arrays import Indices, Vector
from dridge.design.reading import PanelPass, RowPass
from dridge.engine import Runner, Step
from dridge.engine.course import Course, Reading
from dridge.errors import NoRowsError
from dridge.selection.choice import Choosing, Curve, choose_together
from dridge.solvers.dual.passes import FindMissingRows, SumRowProducts
from dridge.solvers.gaps.sharing import SharedPanels, SharedRows
from dridge.sources import Source

#: A function for each request in turn, which gives its answer.
_Answers = Iterator[Callable[[], Any]]


class Together:
    """`columns` are each pattern's among those of `y`."""

    def __init__(self, runner: Runner, y: Source, columns: list[Indices]) -> None:
        self.runner, self.y, self.columns = runner, y, columns

    def complete(self, courses: dict[int, Course[Any]]) -> dict[int, Any]:
        """The result for each pattern that has rows. It stops at the first that is None."""
        waiting: dict[int, Any] = dict.fromkeys(courses)
        results: dict[int, Any] = {}
        numbers, answers = list(courses), iter([lambda: None] * len(courses))
        while True:
            for number, answer in zip(numbers, answers, strict=True):
                is_started = waiting.pop(number) is not None
                try:
                    waiting[number] = courses[number].send([answer()] if is_started else None)  # type: ignore[arg-type]
                except StopIteration as end:
                    results[number] = end.value
                    if end.value is None:
                        return results
                except NoRowsError:
                    if not (waiting or results):
                        raise
                except ValueError as error:
                    where = self.y.schema.column(int(self.columns[number][0]))
                    error.args = (error.args[0] + f" This concerns the rows that have y {where}.",)
                    raise
            if not waiting:
                return results
            # A choice waits until every course has come to it.
            reads = {n: each for n, each in waiting.items() if isinstance(each, Reading)}
            kind = next((type(each.step.work) for each in reads.values()), None)
            numbers = sorted([n for n in reads if type(reads[n].step.work) is kind] or waiting)
            answers = (self._read if reads else self._choose)({n: waiting[n] for n in numbers})

    def _choose(self, requests: dict[int, Choosing]) -> _Answers:
        def curves(alphas: Vector) -> list[Curve]:
            return list(map(self.complete(_curves(requests, alphas)).get, requests))  # type: ignore[arg-type]

        search, spectra = (
            next(iter(requests.values())).search,
            [each[1] for each in requests.values()],
        )
        return iter([partial(_same, each) for each in choose_together(search, spectra, curves)])

    def _read(self, requests: dict[int, Reading]) -> _Answers:
        readings = list(requests.values())
        first, work = readings[0], readings[0].step.work
        if isinstance(work, FindMissingRows):
            yield from [partial(_same, first.alone())] * len(readings)
        elif isinstance(work, SumRowProducts) and not (
            work.stable or first.arguments[1].standardize
        ):
            yield from _of_all_rows(readings)
        else:
            while requests:
                count, step = self._shared_step(requests)
                some = [requests.pop(number) for number in list(islice(requests, count))]
                if step is None:
                    yield some[0].alone
                    continue
                found = step.run(*(each.arguments for each in some))
                for each in some:
                    yield partial(_finished, each.step, *found.pop(0))

    def _shared_step(self, requests: dict[int, Reading]) -> tuple[int, Step | None]:
        """How many of the first requests one pass takes, and that pass unless it is just one."""
        passes: list[Any] = [each.step.work for each in requests.values()]
        columns, first = (
            [self.columns[number] for number in requests],
            next(iter(requests.values())),
        )
        runner, count = self.runner.with_precision(first.step.runner.backend.precision), len(passes)
        is_rows = isinstance(passes[0], RowPass) and all(
            each.sources["y"].shape[1] == len(own)
            for each, own in zip(passes, columns, strict=True)
        )
        while count > 1 and (is_rows or isinstance(passes[0], PanelPass)):
            some = passes[:count]
            step = runner.plan(
                SharedRows(some, self.y, columns[:count]) if is_rows else SharedPanels(some)
            )
            if step.need.is_met:
                return count, step
            count = count * 2 // 3
        return 1, None


def _same(value: Any) -> Any:
    return value


def _finished(step: Step, total: Any, counts: dict[str, int]) -> Any:
    return step.work.finish(total, counts, step.runner)


def _curves(requests: dict[int, Choosing], alphas: Vector) -> dict[int, Course[Curve]]:
    def course(request: Choosing) -> Course[Curve]:
        assert request.criterion is not None
        found = request.criterion(alphas)
        return found if isinstance(found, Curve) else (yield from found)

    return {number: course(request) for number, request in requests.items()}


def _of_all_rows(readings: list[Reading]) -> _Answers:
    """Products that no pattern's own scales enter are summed once, and each takes its rows."""
    rows, weights = (
        np.concatenate(each)
        for each in zip(*((r.arguments[0], r.arguments[2][0]) for r in readings), strict=True)
    )
    kept, firsts = np.unique(rows, return_index=True)
    (matrix,), free = readings[0].step.run(kept, readings[0].arguments[1], [weights[firsts]])

    def of_rows(own: Indices) -> Any:
        return [matrix if len(own) == len(kept) else matrix[np.ix_(own, own)]], free[own]

    return (partial(of_rows, np.searchsorted(kept, each.arguments[0])) for each in readings)
