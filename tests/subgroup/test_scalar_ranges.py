"""An integer that a tile's type cannot hold is refused, and one that it can hold is kept."""

import numpy as np
import pytest
from numba import TypingError, njit

from tilejit import kernels
from tilejit.kernels import subgroup
from tilejit.kernels.subgroup import Result, Right, fill, load

pytestmark = pytest.mark.kernel

SHORTS, ONES = Right(np.int16, 1, 2), np.ones((1, 1), np.int16)
BYTES, WORDS = Result(np.uint8, 1, 2), Result(np.uint64, 1, 2)


@njit
def with_number(use, packed, number):
    """A tile whose last element is `number`, by each way that a number can get into one."""
    zeros = fill(SHORTS)
    if use == 0:
        return fill(SHORTS, number)
    if use == 1:
        return load(SHORTS, ONES, 0, 0, number)
    if use == 2:
        return load(SHORTS, packed, 0, 0, fill=number)
    if use == 3:
        return subgroup.load_row(SHORTS, ONES[0], 0, number)
    if use == 4:
        return subgroup.load_column(SHORTS, ONES[0], 1, number)
    if use == 5:
        return subgroup.where(zeros > 0, zeros, number)
    if use == 6:
        return subgroup.scalar_add(zeros, number)
    return zeros + number if use == 7 else number | zeros


@pytest.mark.parametrize("use", range(9))
def test_numbers_are_checked_when_the_code_runs(use):
    packed = kernels.pack(ONES)
    for number in (-(2**15), 2**15 - 1):
        assert with_number(use, packed, number)[0, 1] == number
    for number in (-(2**15) - 1, 2**15, 2**40):
        with pytest.raises(OverflowError, match="outside the range of int16, -32768 to 32767"):
            with_number(use, packed, number)


@pytest.mark.parametrize(
    ("function", "number"),
    [
        (lambda a: load(BYTES, a, 0, 0, fill=-1), -1),
        (lambda a: subgroup.where(fill(BYTES) > 0, 256, fill(BYTES)), 256),
        (lambda a: fill(BYTES) << 256, 256),
        (lambda a: fill(WORDS, -1), -1),
        (lambda a: fill(Result(np.int64, 1, 2), 2**63), 2**63),
        (lambda a: subgroup.maximum(fill(BYTES), 300), 300),
        (lambda a: subgroup.minimum(-1, fill(BYTES)), -1),
    ],
)
def test_constants_out_of_range_do_not_compile(function, number):
    with pytest.raises(TypingError, match=f"the number {number} is outside the range"):
        njit(function)(np.ones((1, 1), np.uint8))


def test_numbers_that_give_a_true_result_are_accepted():
    @njit
    def results(large, minus_one):
        return (
            fill(WORDS, 2**64 - 1)[0, 0],
            fill(WORDS, large)[0, 0],
            subgroup.minimum(fill(BYTES, 7), large)[0, 0],
            subgroup.maximum(fill(BYTES, 7), minus_one)[0, 0],
            (fill(BYTES, 7) + np.uint8(minus_one))[0, 0],
            (fill(Result(np.float16, 1, 2), 2**-10) * 2**20)[0, 0],
        )

    assert results(2**63, -1) == (2**64 - 1, 2**63, 7, 7, 6, 1024)


def test_the_error_can_be_caught_in_compiled_code():
    @njit
    def first_or_zero(number):
        try:
            return (fill(BYTES, 1) * number)[0, 0]
        except Exception:
            return np.uint8(0)

    assert (first_or_zero(255), first_or_zero(257)) == (255, 0)
