"""Loads and stores at every position around a matrix, with guard pages beside it."""

from itertools import product

import numpy as np
import pytest
from numba import njit
from tile_tools import BFLOAT16, beside_guard_page, bits, sample, window

from tilejit import kernels
from tilejit.kernels import subgroup
from tilejit.kernels.subgroup import Left, Result, Right

pytestmark = pytest.mark.kernel

FAR = [-(2**63), 2**63 - 1]
LAYOUTS = {"C": lambda a: a, "F": lambda a: a.T, "reversed": lambda a: a[::-1, ::-2], "sliced": lambda a: a[:, 1:]}


@njit
def load(kind, matrix, row, column, fill, out):
    subgroup.store(subgroup.load(kind, matrix, row, column, fill), out, 0, 0)


@njit
def store(kind, tile, matrix, row, column):
    subgroup.store(subgroup.load(kind, tile, 0, 0), matrix, row, column)


def positions(size, extent):
    return [*sorted({-size, 1 - size, -1, 0, 1, extent - size, extent - size + 1, extent - 1, extent}), *FAR]


@pytest.mark.parametrize(
    ("kind", "layouts"),
    [
        (Result(np.float32, 3, 19), "C F reversed sliced"),
        (Right(np.float32, 16, 16), "F"),
        (Left(np.float64, 3, 2), "C reversed sliced"),
        (Left(np.float32, 6, 1), "C"),
        (Left(np.int8, 2, 20), "C F"),
        (Right(BFLOAT16, 2, 5), "C"),
    ],
    ids=str,
)
def test_nothing_outside_the_matrix_is_touched(kind, layouts):
    tile, out = sample(kind.shape, kind.dtype, 1), np.empty(kind.shape, kind.dtype)
    for layout, shape, at_end in product(layouts.split(), [(17, 23), (2, 3), (0, 4)], [False, True]):
        original = sample(shape, kind.dtype)
        memory = beside_guard_page(original, at_end)
        matrix = LAYOUTS[layout](memory)
        for row, column in product(*map(positions, kind.shape, matrix.shape)):
            load(kind, bits(matrix), row, column, 99, bits(out))
            assert (out == window(matrix, kind.shape, row, column, 99)).all(), (layout, shape, row, column)
            store(kind, bits(tile), bits(matrix), row, column)
            expected = original.copy()
            if row not in FAR and column not in FAR:
                target = LAYOUTS[layout](expected)[max(row, 0) :, max(column, 0) :]
                part = tile[max(-row, 0) :, max(-column, 0) :][: target.shape[0], : target.shape[1]]
                target[: part.shape[0], : part.shape[1]] = part
            assert (memory == expected).all(), (layout, shape, row, column)
            memory[...] = original


@pytest.mark.parametrize("at_end", [False, True])
def test_vectors_and_flat_arrays_stay_inside(at_end):
    @njit
    def move(vector, start, row, column, flat):
        kind = Result(np.int32, 3, 5)
        subgroup.store(subgroup.load_row(kind, vector, start, -1), row, 0, 0)
        subgroup.store(subgroup.load_column(kind, vector, start), column, 0, 0)
        subgroup.store(subgroup.load_flat(Result(np.int32, 2, 2), vector, start, False, 3), flat, 0, 0)
        subgroup.store_flat(subgroup.fill(Result(np.int32, 2, 2), 70), vector, start, True, 3)
        subgroup.store_row(subgroup.fill(Result(np.int32, 1, 5), 80), vector, start)
        subgroup.store_column(subgroup.fill(Result(np.int32, 3, 1), 90), vector, start)

    values, (row, column), flat = (
        np.arange(1, 8, dtype=np.int32),
        np.empty((2, 3, 5), np.int32),
        np.empty((2, 2), np.int32),
    )
    for start in range(-6, 9):
        vector = beside_guard_page(values, at_end)
        move(vector, start, row, column, flat)
        assert (row == window(values[None], (1, 5), 0, start, -1)).all()
        assert (column == window(values[:, None], (3, 1), start, 0)).all()
        assert (flat == (np.array([[1, 2], [4, 5]]) + start) * (0 <= start <= 2)).all()
        place = np.arange(7) - start
        assert (vector == np.select([(place < 0) | (place >= 5), place < 3], [values, 90], 80)).all()


def test_half_views_say_what_the_bits_hold():
    @njit
    def convert(source, target):
        tile = subgroup.load(Result(np.float16, 2, 3), kernels.as_float16(source), 0, 0)
        subgroup.store(subgroup.cast(tile, "bfloat16"), kernels.as_bfloat16(target), 0, 0)

    source, target = np.linspace(-3, 3, 6, dtype=np.float16).reshape(2, 3), np.empty((2, 3), np.uint16)
    convert(bits(source), target)
    assert (kernels.as_bfloat16(target) == source.astype(BFLOAT16)).all()


@pytest.mark.parametrize("fill", [None, 100])
@pytest.mark.parametrize(
    ("kind", "make"),
    [
        (Right(np.float32, 2, 20), lambda: kernels.pack(sample((600, 70), np.float32))),
        (Right(np.float64, 1, 16), lambda: kernels.pack(sample((5, 21), np.float64))),
        (Right(BFLOAT16, 3, 16), lambda: kernels.pack(sample((7, 40), BFLOAT16))),
        (Right(np.int8, 8, 16), lambda: kernels.pack(sample((2101, 19), np.int8))),
        (Right(np.int64, 4, 4), lambda: kernels.pack(sample((9, 19), np.int8).astype(np.int64))),
        (Right(np.float32, 3, 16), lambda: kernels.quantize(sample((2101, 19), np.float32))),
        (Right(np.float32, 3, 16), lambda: kernels.quantize(sample((2101, 19), np.float32), bits=4, block=32)),
    ],
    ids=["float32", "float64", "bfloat16", "int8", "narrowed", "8 bits", "4 bits"],
)
def test_packed_matrices_load_like_their_values(kind, make, fill):
    packed, out = make(), np.empty(kind.shape, kind.dtype)
    matrix, padding = packed.unpack(), fill or 0
    depth, columns = matrix.shape
    rows = {*positions(kind.rows, depth), depth // 4 * 4, *range(depth // 2 - 8, depth // 2 + 40, 2)}
    for row, column in product(rows, [*positions(kind.columns, columns), 16, 64]):
        load(kind, packed, row, column, fill, bits(out))
        assert (out == window(matrix, kind.shape, row, column, padding)).all(), (row, column)
