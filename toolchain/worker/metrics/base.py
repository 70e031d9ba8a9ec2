"""What a metric is: it observes each sample's answer, and gives a result over all of them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy

from toolchain.worker.core.calls import Inputs
from toolchain.worker.core.errors import InputError
from toolchain.worker.core.trees import leaves, named_tensors
from toolchain.worker.metrics import intervals
from toolchain.worker.models.task import Task

Seen: TypeAlias = numpy.ndarray  # what was observed, with a row for each sample


class Answer(NamedTuple):
    """Of one form of the model, to one sample."""

    result: Any  # the driver's, or the outputs by name
    label: Any
    by_float: Any  # the float model's result
    task: Task
    inputs: Inputs = ()


class Unfit(Exception):
    """Labels of another task, such as ImageNet's for a model of ten classes, measure nothing."""


class Metric(ABC):
    @abstractmethod
    def observe(self, answer: Answer) -> Any:
        """A JSON value, or None where the sample says nothing of this metric."""

    @abstractmethod
    def result(self, seen: Seen) -> float: ...

    def gathered(self, observed: list[Any]) -> Seen:
        return numpy.fromiter(observed, object)

    def interval(self, seen: Seen) -> list[float] | None:
        return intervals.by_resampling(lambda rows: self.result(seen[rows]), len(seen))

    def interval_of_the_gap(self, one: Seen, other: Seen) -> list[float] | None:
        """Of the first result less the second, on the same samples."""
        return intervals.by_resampling(
            lambda rows: self.result(one[rows]) - self.result(other[rows]), len(one)
        )


class Ratio(Metric):
    """It observes a sum and a count."""

    def gathered(self, observed: list[Any]) -> Seen:
        return numpy.array(observed, numpy.float64)

    def result(self, seen: Seen) -> float:
        total, count = seen.sum(0)
        return float(total / max(count, 1))


class OfTheUser(Ratio):
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def observe(self, answer: Answer) -> Any:
        outputs = named_tensors(result := answer.result)
        holds_only_tensors = outputs and len(outputs) == len(list(leaves(result)))
        given = tuple(outputs.values()) if holds_only_tensors else result
        if not math.isfinite(value := float(self._function(given, answer.label))):
            raise InputError(f"`data.metric` returned {value}; it has to return a finite number")
        return [value, 1]
