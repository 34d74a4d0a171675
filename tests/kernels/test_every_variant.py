"""Each row of the registry, forced, on ragged sizes between inaccessible pages. A new row arrives tested."""

import itertools

import numpy as np
import pytest
from harness import reference
from harness.arrays import BFLOAT16, BYTES, is_float, placed, random_values, take_result
from harness.plans import variant_of

from tilejit import hwinfo, kernels

pytestmark = pytest.mark.kernel


def sum_type(arithmetic):
    if arithmetic.left.is_complex:
        return arithmetic.left.dtype
    return np.dtype(np.int64) if arithmetic.splits_right else arithmetic.accumulator.dtype


def rows_of(operation, keep=lambda variant: True):
    cannot_run = pytest.mark.skip(reason="the variant needs another CPU")
    return [
        pytest.param(variant, id=variant.name, marks=() if variant.runs_on(hwinfo.target_features()) else cannot_run)
        for variant in kernels.variants(operation, runnable=False)
        if keep(variant)
    ]


@pytest.mark.parametrize("variant", rows_of("gemm"))
def test_gemm_on_whole_tiles_and_every_edge(variant):
    rng, arithmetic = np.random.default_rng(0), variant.arithmetic
    result_type = sum_type(arithmetic)
    for depth, at_end, tiles, extra in ((37, True, 2, variant.lanes - 1), (37, False, 1, 1), (38, True, 3, 1)):
        rows, columns = tiles * variant.row_tile + 1, tiles * variant.channel_tile + extra
        a = placed(random_values(rng, (rows, depth), arithmetic.left.dtype), at_end=at_end)
        b = placed(random_values(rng, (depth, columns), arithmetic.right.dtype), at_end=at_end)
        bias = placed(random_values(rng, columns, result_type), at_end=at_end)
        out = placed(np.full((rows, columns), np.nan if is_float(result_type) else -1, result_type), "padded", at_end)
        assert variant_of("gemm", a, b, bias=bias, out=out, variant=variant) == variant
        kernels.gemm(a, b, bias=bias, out=out, variant=variant.name)
        reference.check_gemm(take_result(out), a, b, bias=bias)


@pytest.mark.parametrize("variant", rows_of("gemm", lambda row: row.isa.endswith("bf16") and row.vectors == 1))
def test_bfloat16_instructions_round_as_documented(variant):
    a, b = np.zeros((2, 8), BFLOAT16), np.zeros((8, 2), BFLOAT16)
    a[0, :2] = b[:2, 0] = 1, 2.0**-15
    a[1, 2], b[2, 1] = 2.0**-130, 2.0**100
    rounded = 1 + 2.0**-23 if variant.features.neon else 1
    assert kernels.gemm(a, b, variant=variant).tolist() == [[rounded, 0], [0, 0]]


def extremes(dtype, lines, depth):
    """Lines of the least value, of the greatest, and of the two in turn."""
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    patterns = np.array([[low, low], [high, high], [low, high], [high, low]], dtype)
    return np.tile(patterns, (lines // 4 + 1, depth // 2))[:lines]


@pytest.mark.parametrize("variant", rows_of("gemm", lambda variant: variant.arithmetic.left.kind in "iu"))
def test_integers_are_exact_at_their_extremes(variant):
    own = variant.arithmetic.left.dtype
    pairs = list(itertools.product(BYTES, BYTES)) if own.itemsize == 1 else [(own, own), tuple(BYTES[::-1])]
    for a_type, b_type in pairs:
        a, b = extremes(a_type, 4 * variant.row_tile, 64), extremes(b_type, 4 * variant.channel_tile, 64).T.copy()
        options = {"variant": variant, "dtype": None if a_type.itemsize == 1 else sum_type(variant.arithmetic)}
        assert variant_of("gemm", a, b, **options) == variant
        reference.check_gemm(kernels.gemm(a, b, **options), a, b)


@pytest.mark.parametrize("variant", rows_of("qgemm"))
def test_zero_points_are_exact_at_their_extremes(variant):
    rows, columns = 4 * variant.row_tile, 4 * variant.channel_tile
    a, b = extremes(np.uint8, rows, 64), extremes(np.int8, columns, 64).T.copy()
    points = {"a_zero_point": placed(255 - a[:, 0]), "b_zero_point": placed(~b[0])}
    result = kernels.qgemm(placed(a), placed(b), variant=variant, **points)
    assert variant_of("qgemm", a, b, variant=variant, **points) == variant
    assert result.min() == -65025 * 64
    reference.assert_same(result, reference.qgemm(a, b, np.dtype(np.int32), **points))


@pytest.mark.parametrize("variant", rows_of("prelu"))
def test_prelu_at_every_length_up_to_two_tiles(variant):
    rng, dtype = np.random.default_rng(0), variant.arithmetic.left.dtype
    lengths = [*range(2, 2 * variant.channel_tile + 2), 5 * variant.channel_tile + 3]
    for length, rows, at_end in itertools.product(lengths, (3, 9), (True, False)):
        values = random_values(rng, (rows, length), dtype)
        values[0, :2], values[1, :2], values[2, 0] = (np.inf, -np.inf), (-0.0, 0.0), np.nan
        x = placed(values, at_end=at_end)
        slope = placed(random_values(rng, (length,) if length % 3 or rows == 9 else (rows, 1), dtype), at_end=at_end)
        out = placed(np.zeros_like(values), "padded" if rows == 3 else "rows", at_end)
        kernels.prelu(x, slope, out=out, variant=variant)
        reference.assert_same(take_result(out), reference.prelu(x, slope))
    assert variant_of("prelu", x, slope, variant=variant) == variant


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "int8", "uint8", "int16", "uint16", "uint32", "uint64", bool])
def test_the_variants_listed_for_a_type_are_right_for_it(dtype):
    rng, listed = np.random.default_rng(0), kernels.variants("gemm", dtype)
    assert listed
    for variant in {variant.arithmetic: variant for variant in listed}.values():
        a = random_values(rng, (variant.row_tile, 70), dtype)
        b = random_values(rng, (70, variant.channel_tile), dtype)
        reference.check_gemm(kernels.gemm(a, b, variant=variant), a, b)
        if not is_float(dtype):
            a, b = np.ones_like(a), np.ones_like(b)  # a scan then finds that narrower sums would do
            reference.check_gemm(kernels.gemm(a, b, variant=variant), a, b)
