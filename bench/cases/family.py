"""What a family is, and what the contest asks of its cases, whatever their operation."""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import exp, log
from typing import Any, Protocol

import numpy as np


class WrongResult(Exception):
    pass


class Checker(Protocol):
    def error(self, result: Any) -> float:
        """The relative root-mean-square error of a result; raises WrongResult where any value is off."""


class AnyCase(Protocol):
    """One problem to time: a frozen dataclass of plain data, which can be sent to a worker."""

    folder: str  # under libraries/, with a `with_LIBRARY.py` for each library that can run it
    operation: str  # names the generator of set-ups in each of those modules
    name: str  # unique in its family
    work: int  # real multiply-adds
    footprint: int  # bytes that must be read or written at least once
    arithmetic: np.dtype  # whose peak it is held against: I8, I16, BF16, F32 or F64

    def operands(self) -> Any:
        """What the set-ups get: the same values in every process."""

    def reference(self, operands: Any) -> Checker:
        """Computed without BLAS, whose threads would go on spinning."""


class Draw(random.Random):
    def size(self, low: int, high: int) -> int:
        return round(exp(self.uniform(log(low), log(high))))

    def sizes(self, low: int, high: int) -> tuple[int, int, int]:
        return self.size(low, high), self.size(low, high), self.size(low, high)

    def layout(self) -> str:
        return self.choice(["CC", "CC", "CC", "CT", "TC"])

    def float_type(self) -> object:
        return self.choice([np.dtype(np.float32), np.dtype(np.float64)])

    def mixed(self, values: Sequence) -> list:
        return self.sample(values, len(values))


@dataclass(frozen=True)
class Family:
    name: str
    title: str
    target: float  # geometric mean of the fastest peer's time over ours
    generate: Callable[[Draw], Iterator[AnyCase]]
    in_overall_mean: bool = True
    shows_error: bool = False  # in the tables, where libraries trade accuracy for speed

    def cases(self, seed: int) -> list[AnyCase]:
        return list(dict.fromkeys(self.generate(Draw(f"{self.name} {seed}"))))
