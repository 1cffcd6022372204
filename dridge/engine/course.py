"""Work that is written as a generator, which yields each pass that it needs and is sent its result.

Such a course can be completed by itself, or beside others whose passes it then shares.
"""

from collections.abc import Generator
from typing import Any, NamedTuple, TypeAlias, TypeVar

from dridge.engine.runner import Step

T = TypeVar("T")
#: It yields requests that have a method `alone`, and is sent a list that holds each one's answer.
Course: TypeAlias = Generator[Any, list[Any], T]


class Reading(NamedTuple):
    step: Step
    arguments: tuple[Any, ...]

    def alone(self) -> Any:
        return self.step.run(*self.arguments)


def asking(request: Any) -> Course[Any]:
    # The list is emptied, so that the sender does not keep a large answer alive.
    return (yield request).pop()


def reading(step: Step, *arguments: Any) -> Course[Any]:
    """`step.run(*arguments)`."""
    return asking(Reading(step, arguments))


def complete(course: Course[T]) -> T:
    """Run a course by itself."""
    try:
        request = next(course)
        while True:
            answer, request = [request.alone()], None
            request = course.send(answer)
    except StopIteration as end:
        return end.value
