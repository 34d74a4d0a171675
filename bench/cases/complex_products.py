"""Products of complex matrices: small, stacked, skinny and large ones in equal numbers."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import prod
from typing import ClassVar

import numpy as np

from .case import F32, F64, Case, Shape
from .family import Draw, Family
from .operands import Operands, make_operands
from .reference import TOLERANCE, checked_error, sampled_product

C64, C128 = np.dtype(np.complex64), np.dtype(np.complex128)


@dataclass(frozen=True)
class ComplexCase(Case):
    """The layout's letter H is a conjugate transpose, which each library takes in its own way, within the timing."""

    folder: ClassVar[str] = "complex_products"

    @property
    def work(self) -> int:
        return super().work * prod(2 if dtype.kind == "c" else 1 for dtype in self.types[:2])

    @property
    def arithmetic(self) -> np.dtype:
        return F64 if self.types[2] == C128 else F32

    @property
    def conjugates(self) -> tuple[bool, bool]:
        """Whether the product is of the conjugate of `a`, and of `b`."""
        return self.layout[0] == "H", self.layout[1] == "H"

    def operands(self) -> Operands:
        operands = make_operands(replace(self, layout=self.layout.replace("H", "T")))
        return replace(operands, case=self)

    def reference(self, operands: Operands) -> "ComplexReference":  # type: ignore[override]
        return ComplexReference(operands)


class ComplexReference:
    def __init__(self, operands: Operands) -> None:
        self.case = operands.case
        a, b = (x.conj() if flag else x for x, flag in zip((operands.a, operands.b), self.case.conjugates, strict=True))
        self.positions, self.expected = sampled_product(Operands(self.case, a, b))

    def error(self, result: np.ndarray) -> float:
        difference = abs(np.asarray(result).reshape(-1)[self.positions] - self.expected)
        return checked_error(difference, self.expected, TOLERANCE[self.case.arithmetic] * (1 + abs(self.expected)))


def _case(a: Shape, b: Shape, dtype: np.dtype, real: str = "", **options: object) -> ComplexCase:
    """`real` names the operand that is, if any."""
    part = np.finfo(dtype).dtype
    return ComplexCase(
        "product", a, b, (part if real == "a" else dtype, part if real == "b" else dtype, dtype), **options
    )


def _product(m: int, k: int, n: int, dtype: np.dtype, stack: Shape = (), **options: object) -> ComplexCase:
    return _case((*stack, m, k), (*stack, k, n), dtype, **options)


def _type(draw: Draw) -> np.dtype:
    return draw.choice([C64, C128])


def _layout(draw: Draw) -> str:
    return draw.choice(["CC", "CC", "CT", "TC", "CH", "HC"])


def _small(draw: Draw) -> Iterator[ComplexCase]:
    for band in (2, 6), (7, 24), (25, 80):
        square, ragged = draw.mixed([C64, C128])
        allocate = draw.random() < 0.5
        yield _product(*[draw.size(*band)] * 3, square, allocate=allocate)
        yield _product(*draw.sizes(*band), ragged, layout=_layout(draw), allocate=not allocate)
    yield _case((size := draw.size(3, 100), size), (size,), _type(draw))
    yield _product(*draw.sizes(2, 80), _type(draw), layout=_layout(draw))


def _stacks(draw: Draw) -> Iterator[ComplexCase]:
    def count(matrix_size: int) -> tuple[int]:
        return (max(4, draw.size(10_000, 1_000_000) // matrix_size),)

    for size, model in (2, "Jones matrices"), (3, "SU(3) links"), (draw.size(4, 8), ""), (draw.size(9, 64), ""):
        yield _product(size, size, size, _type(draw), count(size * size), model=model)
    for band in (2, 12), (12, 64):
        m, k, n = draw.sizes(*band)
        yield _product(m, k, n, _type(draw), count(k * max(m, n)), layout=_layout(draw))
    size = draw.size(2, 32)
    yield _product(size, size, 1, _type(draw), count(size * size))
    size = draw.size(2, 16)
    yield _case(*draw.mixed([(size, size), (*count(size * size), size, size)]), _type(draw))


def _skinny(draw: Draw) -> Iterator[ComplexCase]:
    def wide() -> int:
        return draw.size(150, 2000)

    def few() -> int:
        return draw.size(2, 16)

    def long() -> int:
        return draw.size(3000, 60_000)

    rows, depth = wide(), wide()
    yield _case(*draw.choice([((rows, depth), (depth,)), ((depth,), (depth, rows))]), _type(draw))
    yield _product(few(), wide(), wide(), _type(draw))
    yield _product(wide(), wide(), few(), _type(draw))
    yield _product(wide(), few(), wide(), _type(draw))
    yield _product(few(), long(), few(), _type(draw), layout=draw.choice(["CC", "CH"]))
    yield _product(draw.size(8, 64), long(), few(), _type(draw), layout="HC", model="projection")
    yield _product(long(), size := draw.choice([2, 4, 8]), size, _type(draw), layout="CT", model="gate")
    yield _product(few(), wide(), wide(), _type(draw), real=draw.choice("ab"))


def _large(draw: Draw) -> Iterator[ComplexCase]:
    for dtype in C64, C128:
        yield _product(*[draw.size(200, 400)] * 3, dtype)
        yield _product(*draw.sizes(200, 600), dtype, layout=_layout(draw))
        yield _product(*[draw.choice([512, 768, 1024])] * 3, dtype)
        yield _product(*draw.sizes(600, 1300), dtype, layout=_layout(draw))


def _cases(draw: Draw) -> Iterator[ComplexCase]:
    for group in _small, _stacks, _skinny, _large:
        yield from group(draw)


FAMILY = Family("complex", "Complex products", 2.2, _cases, in_overall_mean=False)
