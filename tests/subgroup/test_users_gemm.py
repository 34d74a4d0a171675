"""Whole kernels: on the fastest tiles, in `prange`, and where a product must not trust the memory it loaded from."""

import numpy as np
import pytest
from numba import njit, prange
from tile_tools import BFLOAT16, bits, sample

from tilejit import kernels
from tilejit.kernels import subgroup
from tilejit.kernels.subgroup import Left, Result, Right

pytestmark = pytest.mark.kernel

LEFT, RIGHT, SUMS = Left(np.float32, 2, 4), Right(np.float32, 4, 3), Result(np.float32, 2, 3)


def product(kinds, a, b, out):
    left, right, result = kinds
    for block in prange(-(-len(out) // result.rows)):
        for j in range(0, out.shape[1], result.columns):
            i, sums = block * result.rows, subgroup.fill(result, 0)
            for k in range(0, a.shape[1], left.columns):
                sums = subgroup.multiply_accumulate(subgroup.load(left, a, i, k), subgroup.load(right, b, k, j), sums)
            subgroup.store(sums, out, i, j)


serial, parallel = njit(product), njit(parallel=True)(product)


@pytest.mark.parametrize(
    ("left", "right", "prepare", "function"),
    [
        (np.float32, np.float32, bits, parallel),
        (np.float32, np.float32, kernels.pack, parallel),
        (np.float32, np.float32, np.asfortranarray, serial),
        (np.float32, BFLOAT16, kernels.pack, serial),
        (BFLOAT16, BFLOAT16, kernels.pack, serial),
        (np.float64, np.float64, kernels.pack, serial),
        (np.int8, np.int8, bits, serial),
        (np.int8, np.int8, kernels.pack, serial),
        (np.uint8, np.uint8, kernels.pack, serial),
        (np.uint8, np.int8, kernels.pack, serial),
        (np.int16, np.int16, kernels.pack, serial),
    ],
)
def test_gemm_on_the_fastest_tiles(left, right, prepare, function):
    kinds = subgroup.fastest(left, right)
    a, b = sample((13, 2131), left), sample((2131, 75), right, 1)
    out = np.empty((13, 75), kinds.result.dtype)
    function(kinds, prepare(a) if prepare is np.asfortranarray else bits(a), prepare(b), out)
    np.testing.assert_array_equal(out, a.astype(np.float64) @ b.astype(np.float64))


def test_few_columns_get_a_narrow_tile():
    wide, narrow = subgroup.fastest(np.float32, columns=3840), subgroup.fastest(np.float32, columns=4)
    assert narrow.result.columns <= wide.result.columns
    assert narrow.result.columns == min(kinds.result.columns for kinds in subgroup.fast_kinds(np.float32))


def test_a_tile_keeps_its_values_when_its_array_changes():
    @njit
    def overwritten(a, b, out):
        left = subgroup.load(LEFT, a, 0, 0)
        a[0, 0] = 1000
        right = subgroup.load(RIGHT, b, 0, 0)
        subgroup.store(subgroup.fill(RIGHT, 1000), b, 0, 0)
        subgroup.store(left @ right, out, 0, 0)

    a, b, out = sample((2, 4), np.float32), sample((4, 3), np.float32), np.empty((2, 3), np.float32)
    expected = a @ b
    overwritten(a, b, out)
    np.testing.assert_array_equal(out, expected)


def test_a_tile_outlives_its_array():
    @njit
    def of_temporaries(size):
        """They are large, so freeing them unmaps their memory."""
        a, b = np.empty((size, 4), np.float32), np.empty((size, 3), np.float32)
        a[:2], b[:4] = 2, 3
        return (subgroup.load(LEFT, a, 0, 0) @ subgroup.load(RIGHT, b, 0, 0))[1, 2]

    assert of_temporaries(1 << 22) == 24


def test_tiles_pass_between_functions_and_through_lists():
    @njit
    def doubled(tile):
        return tile + tile

    @njit
    def collected():
        tiles = [doubled(subgroup.fill(Result(np.float32, 2, 16), value)) for value in range(5)]
        return tiles[3][1, 15], tiles[0].shape

    assert collected() == (6, (2, 16))


def test_a_tile_from_outside_can_be_read_in_prange():
    @njit(parallel=True)
    def stripes(out):
        twos = subgroup.fill(SUMS, 2)
        for block in prange(3):
            subgroup.store(twos * block, out, block * SUMS.rows, 0)

    stripes(out := np.empty((5, 3), np.float32))
    assert out[:, 2].tolist() == [0, 0, 2, 2, 4]


def test_a_tile_reaches_python_as_an_array(capsys):
    @njit
    def numbers():
        tile = subgroup.column_indices(SUMS)
        print(tile)
        return subgroup.cast(tile, np.float16)

    array = numbers()
    assert (array.dtype, array.tolist()) == (np.float16, [[0, 1, 2]] * 2)
    assert capsys.readouterr().out == "[[0 1 2]\n [0 1 2]]\n"


def test_fastmath_leaves_tiles_exact():
    x = np.array([[-np.inf, np.nan, 0.3], [20.3, -50.1, np.inf]], np.float32)
    result = njit(fastmath=True)(lambda x: subgroup.exp(subgroup.load(SUMS, x, 0, 0)))(x)
    np.testing.assert_allclose(result, np.exp(x), rtol=5e-7)


def test_a_global_packed_matrix():
    weights = kernels.pack(np.eye(4, 3, dtype=np.float32))
    assert njit(lambda: (subgroup.fill(LEFT, 5) @ subgroup.load(RIGHT, weights, 0, 0))[1, 2])() == 5
