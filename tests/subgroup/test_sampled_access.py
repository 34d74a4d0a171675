"""Tiles through tensor samplers: CKW's behaviour case by case, and every mode against a model."""

from itertools import product

import numpy as np
import pytest
from numba import njit
from tile_tools import beside_guard_page

from tilejit import ckw
from tilejit.ckw import TensorSampler
from tilejit.kernels import subgroup
from tilejit.kernels.subgroup import Left, Result, Right

pytestmark = pytest.mark.kernel

APART, COLLAPSED = "Dim0_Dim1_Dim2", "Dim0_Dim1xDim2_1"
OVERLAP, CLAMP, SKIP = "OverlappingMin", "ClampToBorderMaxOnly", "SkipLessThanZero"
TENSOR = np.fromfunction(lambda b, z, y, x: 1000 * b + 100 * z + 10 * y + x, (2, 2, 3, 5), dtype=np.int32)
_ = -7  # what a tile held before


@njit
def load(kind, sampler, tensor, place, dilation, out):
    x, y, z, batch = place
    subgroup.store(subgroup.load_sampled(subgroup.fill(kind, _), sampler, tensor, x, y, z, batch, dilation), out, 0, 0)


@njit
def every_access(kind, sampler, tensor, x, y, dilation, rows, out):
    before = subgroup.fill(kind, _)
    indices = subgroup.load_column(Result(np.int64, kind.rows, 1), rows, 0)
    subgroup.store(subgroup.load_sampled(before, sampler, tensor, x, y, 1, 1, dilation), out[0], 0, 0)
    subgroup.store(subgroup.load_indirect(kind, sampler, tensor, x, indices, z=1, batch=1), out[1], 0, 0)
    written = subgroup.load(kind, out[2], 0, 0)
    subgroup.store_sampled(written, sampler, tensor, x, y, 1, 1, dilation=dilation)
    subgroup.store(written, out[2], 0, 0)


@pytest.mark.parametrize(
    ("sampler", "place", "dilation", "expected"),
    [
        ((APART,), (1, 1, 1, 1), 1, [[1111, 1112, 1113], [1121, 1122, 1123]]),
        ((COLLAPSED,), (0, 2, 77, 0), 1, [[20, 21, 22], [100, 101, 102]]),
        ((APART, OVERLAP), (0, 0, 0, 0), 1, [[0, 1, _], [10, 11, _]]),
        ((APART, OVERLAP), (2, 0, 0, 0), 1, [[2, 3, 4], [12, 13, 14]]),
        ((APART, "None", CLAMP), (1, 2, 0, 0), 1, [[21, 22, 23], [0, 0, 0]]),
        ((COLLAPSED, "None", CLAMP), (1, 2, 0, 0), 1, [[21, 22, 23], [101, 102, 103]]),
        ((APART, OVERLAP, CLAMP), (0, 2, 0, 0), 1, [[20, 21, _], [0, 0, _]]),
        ((APART, "None", SKIP), (1, -1, 0, 0), 1, [[_, _, _], [1, 2, 3]]),
        ((COLLAPSED,), (0, 1, 0, 0), 2, [[10, 11, 12], [100, 101, 102], [120, 121, 122]]),
        ((APART, "None", OVERLAP), (0, 0, 0, 0), 1, [[0, 1, 2], [_, _, _]]),
        ((APART, "None", OVERLAP), (0, 1, 0, 0), 1, [[10, 11, 12], [20, 21, 22]]),
    ],
)
def test_loads(sampler, place, dilation, expected):
    out = np.empty(np.shape(expected), np.int32)
    load(Result(np.int32, *out.shape), TensorSampler(*sampler), TENSOR, place, dilation, out)
    assert out.tolist() == expected


def test_an_indirect_load():
    sampler = TensorSampler(COLLAPSED, "None", SKIP)

    @njit
    def gather(tensor, rows, out):
        indices = subgroup.load_column(Result(np.int64, 3, 1), rows, 0)
        subgroup.store(
            subgroup.load_indirect(subgroup.fill(Right(np.int32, 3, 3), _), sampler, tensor, 0, indices), out, 0, 0
        )

    out = np.empty((3, 3), np.int32)
    gather(TENSOR, np.array([4, -1, 0]), out)
    assert out.tolist() == [[110, 111, 112], [_, _, _], [0, 1, 2]]


def test_a_store_writes_only_live_elements_and_leaves_its_tile():
    sampler = TensorSampler(APART, OVERLAP, CLAMP)

    @njit
    def store(values, tensor):
        tile = subgroup.load(Result(np.int32, 2, 3), values, 0, 0)
        subgroup.store_sampled(tile, sampler, tensor, 0, 2)
        subgroup.store(tile, values, 0, 0)

    values, tensor, expected = np.array([[1, 2, 3], [4, 5, 6]], np.int32), TENSOR.copy(), TENSOR.copy()
    store(values, tensor)
    expected[0, 0, 2, :2] = 1, 2
    np.testing.assert_array_equal(tensor, expected)
    assert values.tolist() == [[1, 2, 3], [4, 5, 6]]


def test_overlapping_blocks_cover_a_matrix_once():
    sampler = TensorSampler(APART, OVERLAP, OVERLAP)

    @njit
    def add_one(matrix):
        for down in range(-(-matrix.shape[0] // 3)):
            for across in range(-(-matrix.shape[1] // 4)):
                x, y = ckw.block_start(across, 4, matrix.shape[1]), ckw.block_start(down, 3, matrix.shape[0])
                tile = subgroup.load_sampled(Result(np.float32, 3, 4), sampler, matrix, x, y)
                subgroup.store_sampled(tile + 1, sampler, matrix, x, y)

    for shape in [(7, 10), (6, 8), (2, 3)]:
        matrix = np.zeros(shape, np.float32)
        add_one(matrix)
        assert (matrix == 1).all()


def modelled(sampler, tensor, shape, x, ys, values):
    """The tile loaded into one of `_`, and the tensor after `values` is stored."""
    tile, after, extents = np.full(shape, _), tensor.copy(), sampler.extents(tensor.shape)
    width = ckw.block_length(x, shape[1], extents.x) if sampler.address_mode_x.name == OVERLAP else shape[1]
    height = ckw.block_length(ys[0], shape[0], extents.y) if sampler.address_mode_y.name == OVERLAP else shape[0]
    for row, column in np.ndindex(height, width):
        if 0 <= x + column < extents.x and 0 <= ys[row] < extents.y:
            index = sampler.index(tensor.shape, x + column, ys[row], 1, 1)
            tile[row, column], after[index] = tensor[index], values[row, column]
        elif 0 <= x + column < extents.x and sampler.address_mode_y.name == CLAMP:
            tile[row, column] = 0
    return tile, after


@pytest.mark.parametrize(
    ("modes", "is_strided"),
    [
        *((modes, False) for modes in product([APART, COLLAPSED], ["None", OVERLAP], ["None", OVERLAP, CLAMP, SKIP])),
        ((COLLAPSED, OVERLAP, CLAMP), True),
        ((APART, "None", SKIP), True),
    ],
    ids=str,
)
def test_every_mode_against_a_model(modes, is_strided):
    sampler, kind = TensorSampler(*modes), Left(np.int32, 2, 3)
    original = np.arange(1, 2 * 3 * 3 * 10 + 1, dtype=np.int32).reshape(2, 3, 3, 10) if is_strided else TENSOR + 1
    memory, values = beside_guard_page(original, at_end=True), -np.arange(100, 106).reshape(2, 3)
    tensor = memory[:, ::-1, :, 1::2] if is_strided else memory
    height = sampler.extents(tensor.shape).y
    xs = range(3) if modes[1] == "None" else [*range(-4, 7), 2**62]
    for x, dilation, y in product(xs, (1, 2), [*range(-3, 10), -(2**40), 2**40]):
        if modes[2] == "None" and not 0 <= y < height - dilation:
            continue
        ys, out = [y, y + dilation], np.array([values] * 3, np.int32)
        tile, after = modelled(sampler, tensor, kind.shape, x, ys, values)
        every_access(kind, sampler, tensor, x, y, dilation, np.array(ys), out)
        assert out.tolist() == [tile.tolist(), np.where(tile == _, 0, tile).tolist(), values.tolist()], (x, y)
        assert (tensor == after).all(), (x, y)
        memory[...] = original
