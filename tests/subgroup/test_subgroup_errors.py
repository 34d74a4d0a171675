"""A mistake in a kernel is a compile error that names both sides."""

import re

import numpy as np
import pytest
from numba import TypingError, njit, prange

from tilejit import ckw, kernels
from tilejit.kernels import subgroup
from tilejit.kernels.subgroup import Left, Result, Right, fill

LEFT, RIGHT, SUMS = Left(np.float32, 2, 4), Right(np.float32, 4, 8), Result(np.float32, 2, 8)
SAMPLER, CONSTANT = ckw.TensorSampler("Dim0_Dim1_Dim2"), np.zeros((2, 2), np.float32)


def assigns_to_a_slice(a):
    a[:2, :8] = fill(SUMS)


def assigns_to_an_element(a):
    fill(SUMS)[0, 0] = 1


def starts_as_a_number(a):
    total = 0.0
    for _ in a:
        total += fill(SUMS)
    return total


MISTAKES = [
    (assigns_to_a_slice, "or subgroup.store"),
    (assigns_to_an_element, "use subgroup.where"),
    (starts_as_a_number, "start it as a tile"),
    (lambda a: 1 if fill(SUMS) > 0 else 2, "use subgroup.any_of"),
    (lambda a: fill(SUMS) * 1j, "tiles are real"),
    (lambda a: fill(LEFT) + subgroup.as_result(fill(LEFT)), "as_left, as_right and as_result"),
    (lambda a: fill(SUMS) + a[0], "subgroup.load, load_row"),
    (lambda a: max(fill(SUMS), 0), "use subgroup.maximum"),
    (lambda a: np.exp(fill(SUMS)), "use subgroup.exp"),
    (lambda a: np.tanh(fill(SUMS)), "np.tanh does not take a tile"),
    (lambda a: fill(SUMS).sum(axis=1), "use subgroup.row_sum"),
    (lambda a: fill(SUMS) ** 0.5, "use sqrt"),
    (lambda a: subgroup.where(fill(SUMS) > 0, 1.0, 0.0), "where needs a tile among its values"),
    (lambda a: kernels.einsum("ij", a, optimize=True), "its options are out, dtype"),
    (
        lambda a: fill(LEFT) @ fill(Right(np.float32, 3, 8)),
        "Left(float32, 2, 4) has 4 columns, but Right(float32, 3, 8)",
    ),
    (lambda a: fill(LEFT) @ fill(Right(np.int8, 4, 8)), "Left(float32, 2, 4) times Right(int8, 4, 8) cannot"),
    (lambda a: fill(SUMS) @ fill(RIGHT), "not Result(float32, 2, 8) and Right(float32, 4, 8)"),
    (lambda a: subgroup.multiply(fill(LEFT), fill(RIGHT), np.float16), "cannot be summed in float16"),
    (
        lambda a: subgroup.multiply_accumulate(fill(LEFT), fill(RIGHT), fill(Result(np.float32, 8, 2))),
        "is a Result(float32, 2, 8), not a Result(float32, 8, 2)",
    ),
    (lambda a: fill(SUMS) + fill(Result(np.float32, 2, 4)), "Result(float32, 2, 8) and Result(float32, 2, 4) do not"),
    (lambda a: fill(SUMS) + fill(Result(np.int32, 2, 8)), "not Result(float32, 2, 8) and Result(int32, 2, 8)"),
    (lambda a: fill(Result(np.int32, 2, 8)) * 0.5, "Result(int32, 2, 8) would truncate a float64"),
    (lambda a: subgroup.exp(fill(Result(np.int32, 2, 8))), "exp does not take Result(int32, 2, 8)"),
    (lambda a: subgroup.where(fill(SUMS), fill(SUMS), 0), "expected a mask"),
    (lambda a: subgroup.load(LEFT, a, 0, 0), "Left(float32, 2, 4) does not match array(uint16, 2d, C)"),
    (lambda a: subgroup.load(Left(np.float16, 2, 2), kernels.as_bfloat16(a), 0, 0), "does not match as_bfloat16("),
    (lambda a: subgroup.load(LEFT, a[0], 0, 0), "expected a 2-D array"),
    (lambda a: subgroup.load(LEFT, CONSTANT, 0.5, 0), "row must be an integer, not float64"),
    (lambda a: subgroup.load(LEFT, CONSTANT), "load: missing a required argument: 'row'"),
    (lambda a: subgroup.store(fill(SUMS), CONSTANT, 0, 0), "cannot store Result(float32, 2, 8) in a readonly array"),
    (lambda a: subgroup.store(SUMS, a, 0, 0), "expected a tile"),
    (lambda a: subgroup.load_flat(LEFT, CONSTANT[0], 0, a.size > 1, 4), "column_major must be a constant"),
    (lambda a: subgroup.load_indirect(LEFT, SAMPLER, CONSTANT, 0, fill(SUMS)), "needs a column of 2 integer indices"),
    (lambda a: fill(Result(np.float32, len(a), 2)), "rows must be a constant"),
    (lambda a: fill(Result(np.float32, 200, 200)), "at most 4096 elements"),
    (lambda a: fill(SUMS)[2:], "picks nothing of Result(float32, 2, 8)"),
    (lambda a: fill(SUMS)[: len(a)], "slices whose bounds are constants"),
    (lambda a: subgroup.popcount(fill(SUMS)), "popcount does not take Result(float32, 2, 8)"),
    (lambda a: subgroup.small_gemm((2, 2, len(a)), a, a, a), "three constants from 1 to 32"),
    (lambda a: subgroup.small_gemm((2, 2, 2), a, a, a), "takes arrays of float32, float64, int32 or int64"),
    (lambda a: kernels.gemm(a, a, a), "pass the rest by name, as in out="),
    (lambda a: kernels.gemm(a, a, activation="rleu"), "'relu'"),
    (lambda a: kernels.gemm(a, a, activation=kernels.Clamp(a, 1)), "must be single numbers"),
    (lambda a: kernels.as_float16(CONSTANT), "as_float16 takes a uint16 array"),
]


@pytest.mark.parametrize(("function", "message"), MISTAKES, ids=[message for _, message in MISTAKES])
def test_mistakes_do_not_compile(function, message):
    with pytest.raises(TypingError, match=re.escape(message)) as refusal:
        njit(function)(np.zeros((2, 2), np.uint16))
    assert len([line for line in str(refusal.value).splitlines() if line]) <= 12, refusal.value


def test_a_packed_matrix_gives_only_right_tiles_of_its_type():
    with pytest.raises(TypingError, match=re.escape("of float64 gives Right tiles of that type, not Right(float32")):
        njit(lambda packed: subgroup.load(RIGHT, packed, 0, 0))(kernels.pack(np.eye(2)))


def test_a_tile_cannot_be_a_prange_reduction():
    @njit(parallel=True)
    def total(a):
        sums = fill(SUMS)
        for row in prange(len(a)):
            sums += subgroup.load(SUMS, a, row, 0)
        return sums[0, 0]

    with pytest.raises(TypingError, match="a tile cannot be a reduction variable of prange"):
        total(np.ones((4, 8), np.float32))


def test_mistakes_in_python():
    with pytest.raises(TypeError, match="inside an @njit function"):
        fill(SUMS, 0)
    with pytest.raises(ValueError, match="not 0 rows and 4 columns"):
        Left(np.float32, 0, 4)
    with pytest.raises(TypeError, match="complex64"):
        Left(np.complex64, 1, 4)
    with pytest.raises(TypeError, match="float32 times int8 cannot be summed"):
        subgroup.fastest(np.float32, np.int8)
    with pytest.raises(TypeError, match="takes an @njit function"):
        subgroup.info(len)
    with pytest.raises(ValueError, match="not compiled yet"):
        subgroup.info(njit(lambda: 0))
