"""Packed matrices of one number type are one Numba type, whatever their shapes, values and quantization."""

import numba
import numpy as np
import pytest
from numba import njit
from numba.typed import List
from tile_tools import BFLOAT16, bits, sample, window

from tilejit import kernels
from tilejit.kernels import subgroup

pytestmark = pytest.mark.kernel

WIDTHS = (3, 24, 48, 80, 130)  # they get panels of several widths, and not all are powers of two


def float_forms(dtype, shape):
    matrix = sample(shape, dtype)
    quantized = [kernels.quantize(matrix, *each) for each in ((8, None), (8, 64), (4, 16))]
    return [kernels.pack(matrix), *quantized]


def integer_forms(dtype, shape):
    """One for each range of values that may be stored in a narrower type."""
    ranges = [np.iinfo(each) for each in (np.int8, np.uint8, np.int16, np.int32, dtype)]
    own, random = np.iinfo(dtype), np.random.default_rng(0)
    limits = {(max(each.min, own.min), min(each.max, own.max)) for each in ranges}
    return [kernels.pack(random.integers(*each, shape, dtype, endpoint=True)) for each in sorted(limits)]


def forms(dtype, shape):
    return (integer_forms if np.dtype(dtype).kind in "iu" else float_forms)(dtype, shape)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "uint64", "float16", "float32", "float64"])
def test_one_type_for_each_number_type(dtype):
    matrices = [kernels.pack(np.ones((5, width), dtype)) for width in WIDTHS]
    matrices += [] if dtype == "bool" else forms(dtype, (40, 20))
    (only,) = {numba.typeof(matrix) for matrix in matrices}
    assert only != numba.typeof(kernels.pack(np.ones((5, 3), np.int8)))


@njit
def network(x, layers):
    for weights in layers:
        x = kernels.gemm(x, weights, activation="relu")
    last = layers[0]
    for weights in layers:
        last = weights if weights.shape[0] == x.shape[1] else last
    return x @ last


@pytest.mark.parametrize("container", [tuple, List])
def test_layers_can_be_looped_over(container):
    shapes = (50, 130), (130, 24), (24, 24)
    layers = [float_forms(np.float32, shape)[form] for shape, form in zip(shapes, (0, 3, 1), strict=True)]
    x = sample((4, 50), np.float32)
    assert (network(x, container(layers)) == network.py_func(x, layers)).all()


def test_integer_layers_of_any_range_go_through_qgemm():
    @njit
    def totals(a, layers):
        return [kernels.qgemm(a, weights, a_zero_point=3, b_zero_point=7).sum() for weights in layers]

    a, layers = sample((5, 40), np.uint8), (*integer_forms(np.uint8, (40, 3)), *integer_forms(np.uint8, (40, 80)))
    assert totals(a, layers) == [((a.astype(int) - 3) @ (each.unpack().astype(int) - 7)).sum() for each in layers]


def test_quantized_weights_refuse_integer_rows_when_the_call_runs():
    product, a = njit(lambda a, weights: a @ weights), sample((2, 32), np.int8)
    plain, quantized, *_ = float_forms(np.float32, (32, 8))
    assert (product(a, plain) == a @ plain.unpack()).all()
    with pytest.raises(TypeError, match="quantized weights take float rows"):
        product(a, quantized)


@njit
def tiled_product(kinds, a, b, out):
    for j in range(0, out.shape[1], kinds.result.columns):
        for i in range(0, out.shape[0], kinds.result.rows):
            sums = subgroup.fill(kinds.result, 0)
            for k in range(0, a.shape[1], kinds.left.columns):
                left, right = subgroup.load(kinds.left, a, i, k), subgroup.load(kinds.right, b, k, j)
                sums = subgroup.multiply_accumulate(left, right, sums)
            subgroup.store(sums, out, i, j)


@pytest.mark.parametrize(
    ("dtype", "result", "depth"),
    [
        (np.float32, None, None),
        (BFLOAT16, None, 4),
        (np.uint8, None, 8),
        (np.int16, np.int32, 8),
        (np.uint16, np.int32, 2),
        (np.int64, None, 4),
    ],
    ids=str,
)
def test_one_tile_kernel_multiplies_by_every_layout(dtype, result, depth):
    kinds, compiled = subgroup.fastest(dtype, result=result, depth=depth), len(tiled_product.signatures)
    for shape in [*((37, width) for width in WIDTHS), (2101, 20)]:
        a = sample((3, shape[0]), dtype)
        for packed in forms(dtype, shape):
            out = np.empty((3, shape[1]), kinds.result.dtype)
            tiled_product(kinds, bits(a), packed, out)
            expected = a.astype(out.dtype) @ packed.unpack().astype(out.dtype)
            assert np.allclose(out, expected, atol=0.02) if out.dtype.kind == "f" else (out == expected).all()
    assert len(tiled_product.signatures) == compiled + 1


@pytest.mark.parametrize(("dtype", "fill"), [(np.float64, 0.5), (np.int32, 100_000)])
def test_one_load_reads_every_layout_at_any_corner(dtype, fill):
    kind = subgroup.Right(dtype, 4, 40)
    load = njit(lambda packed, row, column: subgroup.load(kind, packed, row, column, fill))
    for packed in [each for shape in ((0, 9), (9, 0), (70, 80), (70, 240)) for each in forms(dtype, shape)]:
        for corner in (-1, -17), (0, 0), (4, 32), (64, 64), (33, 47), (68, 208):
            assert (load(packed, *corner) == window(packed.unpack(), kind.shape, *corner, fill)).all(), corner
