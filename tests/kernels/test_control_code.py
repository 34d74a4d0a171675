"""Control code means what it means in Python, within 64 bits."""

import ctypes
import itertools

import pytest

from tilejit.kernels.jit.native import export, native
from tilejit.kernels.jit.primitives import on_stack
from tilejit.kernels.jit.records import Record, record


@record
class Pair(Record):
    first: int
    second: int


@native
def is_odd(x: int) -> bool:
    return x & 1


@native
def arithmetic(x: int, y: int) -> int:
    x, y, shift = y, x, abs(x) & 7
    return (x // y * 3 + x % y if y else -x) + (x >> shift) - (~y << shift) + min(x, y, 2) * max(x, y) + (not x)


@native
def control(x: int, y: int) -> int:
    pair, total = on_stack(Pair), x or y
    pair.first, pair.second = (x and y, x < y <= 5) if x else (y, 3)
    for index in range(x, y, 2 if is_odd(y) else -3):
        if index == 3:
            continue
        for inner in range(index):
            total += inner
        if total > 60:
            break
    while total > 7:
        total -= 5
    return total * 100 + pair.first * 2 + pair.second


@pytest.mark.parametrize("function", [arithmetic, control])
def test_the_same_results_as_python(function):
    compiled = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 3)(export(function))
    for x, y in itertools.product(range(-9, 10), repeat=2):
        assert compiled(x, y) == function(x, y), (x, y)


def test_what_is_not_control_code_is_refused_with_its_line():
    @native
    def halved(x: int) -> int:
        return x / 2

    @native
    def confused(pair: Pair) -> int:
        return is_odd(pair)

    for function in (halved, confused):
        with pytest.raises(NotImplementedError, match=f"line {function.__code__.co_firstlineno + 2} "):
            export(function)
