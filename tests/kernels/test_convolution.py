"""`conv2d` and `pack_filters`. The differential test adds every type, layout and epilogue."""

import pickle
import tracemalloc
from pathlib import Path

import numba
import numpy as np
import pytest
from harness import convolutions, reference
from harness.arrays import BFLOAT16, placed, random_values, take_result
from numba.core.errors import TypingError
from threadpoolctl import threadpool_limits

from tilejit import kernels
from tilejit.kernels.matmul.planning.heat import all_cold

pytestmark = pytest.mark.kernel

RANDOM = np.random.default_rng(0)
# Written when the format was at version 1. Users have such files, so it is never written again.
VERSION_1 = Path(__file__).parent / "data" / "filters_version_1.pickle"
# Groups, and the channels and filters of each.
FORMS = {
    "dense": (1, 7, 19),
    "one channel": (1, 1, 19),
    "grouped": (3, 2, 19),
    "colours": (1, 3, 10),
    "depthwise": (35, 1, 1),
    "pairs": (9, 2, 2),
}


def normal(*shape, dtype=np.float32):
    return random_values(RANDOM, shape, dtype)


def random_layers(form, count, largest=20, dtype=np.float32):
    groups, channels, columns = FORMS[form]
    for seed in range(count):
        size, taps, geometry = convolutions.random_geometry(np.random.default_rng(seed), largest)
        x = normal(1 + seed % 3, *size, groups * channels, dtype=dtype)
        yield x, normal(groups * columns, channels, *taps, dtype=dtype), groups, geometry


@pytest.mark.parametrize("form", FORMS)
def test_random_geometries_between_inaccessible_pages(form):
    for index, (x, w, groups, geometry) in enumerate(random_layers(form, 100)):
        x, w = placed(x, at_end=index % 2), placed(w, at_end=index % 2)
        with all_cold():
            cold = kernels.conv2d(x, w, groups=groups, **geometry)
        convolutions.check(cold, x, w, groups, **geometry)
        out, filters = placed(cold * np.nan, at_end=index % 2), kernels.pack_filters(w, groups)
        reference.assert_same(take_result(kernels.conv2d(x, filters, out=out, **geometry)), cold)


@pytest.mark.parametrize(
    ("form", "order"), [*((form, (0, 1, 2, 3)) for form in FORMS), ("depthwise", (0, 3, 1, 2))], ids=[*FORMS, "planar"]
)
def test_hot_shapes_keep_their_bits(form, order):
    for index, (x, w, groups, geometry) in enumerate(random_layers(form, 25, 50)):
        x = placed(x.transpose(order), at_end=index % 2).transpose(np.argsort(order))
        filters = kernels.pack_filters(w, groups)
        with all_cold():
            cold = kernels.conv2d(x, filters, **geometry)
        out = placed(cold * np.nan, at_end=index % 2)
        kernels.explain("conv2d", x, filters, out=out, **geometry)
        reference.assert_same(take_result(kernels.conv2d(x, filters, out=out, **geometry)), cold)


@pytest.mark.parametrize("form", ["colours", "one channel", "depthwise"])
def test_hot_shapes_read_pixels_that_are_not_back_to_back(form):
    groups, channels, columns = FORMS[form]
    depth, w = groups * channels, normal(groups * columns, channels, 3, 3)
    for x in (
        normal(1, 30, 30, depth + 1)[..., :-1],
        normal(1, 30, 30, depth)[:, :, ::-1],
        normal(1, 30, 60, depth)[:, :, ::2],
    ):
        kernels.explain("conv2d", x, w, groups=groups, padding=1)
        convolutions.check(kernels.conv2d(x, w, groups=groups, padding=1), x, w, groups, padding=1)


@pytest.mark.parametrize("channels", [12, 27])
def test_hot_planar_float64_channels_stay_apart(channels):
    x, w = normal(1, channels, 20, 20, dtype=float).transpose(0, 2, 3, 1), normal(channels, 1, 3, 3, dtype=float)
    kernels.explain("conv2d", x, w, groups=channels)
    convolutions.check(kernels.conv2d(x, w, groups=channels), x, w, channels)


def test_a_hot_depthwise_filter_may_be_wide_and_take_long_strides():
    x, w = np.ones((1, 1, 323, 128), np.float32), np.ones((128, 1, 1, 24), np.float32)
    kernels.explain("conv2d", x, w, groups=128, stride=(1, 23))
    assert (kernels.conv2d(x, w, groups=128, stride=(1, 23)) == 24).all()


@pytest.mark.parametrize("form", FORMS)
def test_random_geometries_agree_with_pytorch_in_float64(form, request):
    torch = pytest.importorskip("torch")
    request.addfinalizer(threadpool_limits(1, "openmp").restore_original_limits)  # its threads crawl on a busy machine
    for x, w, groups, geometry in random_layers(form, 60, dtype=np.float64):
        bias, (down, across) = normal(len(w), dtype=np.float64), geometry["padding"]
        padded = torch.from_numpy(np.pad(x, [(0, 0), down, across, (0, 0)])).permute(0, 3, 1, 2)
        expected = torch.conv2d(
            padded, *map(torch.from_numpy, (w, bias)), geometry["stride"], 0, geometry["dilation"], groups
        )
        result = kernels.conv2d(x, w, bias=bias, groups=groups, **geometry)
        np.testing.assert_allclose(result, expected.permute(0, 2, 3, 1), rtol=0, atol=1e-12)


@pytest.mark.parametrize(
    ("x", "w", "groups"),
    [
        ((2, 9, 8, 300), (192, 300, 3, 3), 1),  # several blocks of the depth, which end within a tap
        ((2, 5, 4, 512), (64, 512, 3, 3), 1),  # or keep to a row of the filter
        ((1, 5, 5, 400), (128, 200, 3, 3), 2),
        ((3, 31, 30, 4), (64, 4, 3, 3), 1),  # several boxes of pixels
        ((1, 1, 2500, 2), (64, 2, 1, 31), 1),
        ((1, 4, 4, 100), (1920, 100, 1, 1), 1),  # several blocks of columns
        ((1, 38, 38, 32), (32, 1, 35, 35), 32),
        ((2, 30, 30, 32), (32, 1, 3, 3), 32),
        ((1, 20, 20, 40), (40, 8, 3, 5), 5),
    ],
)
def test_large_layers_give_the_same_bits_hot_or_cold_packed_or_not_on_any_threads(x, w, groups):
    x, w = normal(*x), normal(*w)
    with all_cold():
        cold = kernels.conv2d(x, w, padding=1, groups=groups, threads=1)
    convolutions.check(cold, x, w, groups, padding=1)
    for filters in w, kernels.pack_filters(w, groups):
        kernels.explain("conv2d", x, filters, padding=1, groups=groups)
        for threads in 1, 2, 3:
            reference.assert_same(kernels.conv2d(x, filters, padding=1, groups=groups, threads=threads), cold)


@pytest.mark.parametrize(
    ("x_type", "w_type"), [(np.float64, np.float32), (np.float16, np.float16), (np.uint8, np.float32)]
)
def test_few_filters_of_many_channels_in_mixed_types(x_type, w_type):
    x, w = normal(1, 4, 4, 300, dtype=x_type), normal(24, 300, 3, 3, dtype=w_type)
    with all_cold():
        result = kernels.conv2d(x, w)
        reference.assert_same(kernels.conv2d(x, kernels.pack_filters(w)), result)
    convolutions.check(result, x, w)


def test_pointwise_filters_are_a_product():
    x, w, residual = normal(3, 9, 7, 64), normal(64, 64, 1, 1), normal(3, 9, 8, 64)
    for term in residual[:, :, :7], residual[:, :, :7].copy():
        convolutions.check(kernels.conv2d(x, w, residual=term), x, w, residual=term)


def test_channels_first_goes_in_and_out_as_transposed_views():
    planes, w, out = normal(2, 6, 9, 7), normal(5, 6, 3, 3), np.empty((2, 5, 9, 7), np.float32)
    x = planes.transpose(0, 2, 3, 1)
    kernels.conv2d(x, w, padding=1, out=out.transpose(0, 2, 3, 1))
    reference.assert_same(out.transpose(0, 2, 3, 1), kernels.conv2d(x.copy(), w, padding=1))


@pytest.mark.parametrize("channels", [3, 4])
def test_narrow_types_are_summed_in_float32(channels):
    x, w = np.ones((1, 20, 20, channels), BFLOAT16), np.ones((1, channels, 19, 19), BFLOAT16)
    for image in x, x.astype(np.uint8), x.astype(np.float64):
        with all_cold():
            assert (kernels.conv2d(image, kernels.pack_filters(w), dtype=np.float32) == 361 * channels).all()


@pytest.mark.parametrize("groups", [1, 32])
def test_nan_and_infinity_reach_only_what_depends_on_them(groups):
    x, w = np.ones((1, 20, 20, 32), np.float32), np.ones((32, 32 // groups, 3, 3), np.float32)
    x[0, 5, 5, 0], w[1, 0, 0, 0] = np.nan, np.inf
    kernels.explain("conv2d", x, w, padding=1, groups=groups)
    spoiled = np.zeros(x.shape, bool)
    spoiled[0, 4:7, 4:7, : 32 // groups] = spoiled[0, 1:, 1:, 1] = True
    np.testing.assert_array_equal(~np.isfinite(kernels.conv2d(x, w, padding=1, groups=groups)), spoiled)


def test_out_may_overlap_any_input():
    x, w = normal(1, 30, 30, 64), normal(64, 64, 3, 3)
    expected = kernels.conv2d(x, w, padding=1, residual=x)
    reference.assert_same(kernels.conv2d(x, w, padding=1, residual=x, out=x), expected)


def test_empty_operands():
    for x, w in [
        ((0, 4, 4, 2), (3, 2, 3, 3)),
        ((1, 4, 4, 2), (0, 2, 3, 3)),
        ((1, 4, 4, 0), (3, 0, 3, 3)),
        ((1, 0, 4, 2), (3, 2, 2, 3)),
    ]:
        for filters in normal(*w), pickle.loads(pickle.dumps(kernels.pack_filters(normal(*w)))):
            result = kernels.conv2d(normal(*x), filters, padding=1, bias=np.float32(7))
            assert result.shape == (x[0], x[1] + 3 - w[2], 4, w[0]) and (result == 7).all()


def test_the_image_is_not_copied():
    x, w, out = normal(1, 200, 200, 64), normal(64, 64, 3, 3), np.empty((1, 200, 200, 64), np.float32)
    kernels.conv2d(x, w, padding=1, out=out, threads=1)
    tracemalloc.start()
    kernels.conv2d(x, w, padding=1, out=out, threads=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10_000


X, W = np.ones((1, 4, 5, 6), np.float32), np.ones((4, 6, 3, 3), np.float32)


@pytest.mark.parametrize(
    ("x", "w", "options", "kind", "message"),
    [
        (X[0], W, {}, ValueError, r"x must be \(batch, height, width, channels\); it has shape \(4, 5, 6\)"),
        (X, W[0], {}, ValueError, "filters must be"),
        (X.transpose(0, 3, 1, 2), W, {}, ValueError, "channels first goes in as"),
        (X, W[:, :2], {"groups": 3}, ValueError, "groups must divide"),
        (X, kernels.pack_filters(W[:, :3], 2), {"groups": 3}, ValueError, "packed for another number of groups"),
        (X, kernels.pack_filters(W[:, :2], 2), {}, ValueError, r"filters \(4, 2, 3, 3\) and groups is 2"),
        (X, W[:, :, :0], {}, ValueError, "at least 1 high and wide"),
        (X, W, {"dilation": (2, 1)}, ValueError, r"reach further.*dilation \(2, 1\)"),
        (X, W, {"stride": 0}, ValueError, "stride must be from 1"),
        (X, W, {"padding": -1}, ValueError, "padding must be from 0"),
        (X, W, {"padding": "same"}, TypeError, "padding must be a whole number"),
        (X, W, {"bias": np.ones(3)}, ValueError, "bias does not broadcast"),
        (X, W.astype(int), {}, TypeError, "filters are int64, but must be floats"),
        (X, W.astype(complex), {}, TypeError, "only real numbers"),
        (X, kernels.pack(W[0, 0]), {}, TypeError, "filters must be an array, not a PackedMatrix"),
        (X, W, {"padding": 1}, ValueError, "out must have the result's shape"),
    ],
)
def test_refusals_write_nothing(x, w, options, kind, message):
    out = np.full((1, 2, 3, 4), 7, np.float32)
    with pytest.raises(kind, match=message):
        kernels.conv2d(x, w, out=out, **options)
    assert (out == 7).all()


def test_other_refusals():
    with pytest.raises((MemoryError, ValueError), match=r"allocate|too big"):
        kernels.conv2d(X, W, padding=1 << 27)
    with pytest.raises(TypeError, match="b must be an array, not PackedFilters"):
        kernels.gemm(X, kernels.pack_filters(W))
    with pytest.raises(TypingError, match="b must be an array, not PackedFilters"):
        numba.njit(lambda x, w: kernels.gemm(x, w))(X, kernels.pack_filters(W))
    with pytest.raises(OverflowError, match="w has values outside the range of float16"):
        kernels.pack_filters(W * 1e6, dtype=np.float16)
    with pytest.raises(ValueError, match="groups must divide"):
        kernels.pack_filters(W, 3)


def test_inside_njit():
    @numba.njit
    def block(x, first, second, slope):
        y = kernels.conv2d(x, first, padding=((1, 0), (2, 1)), stride=(1, 2), activation=kernels.PReLU(slope))
        return kernels.conv2d(y, second, groups=2, padding=1, residual=y, out=y), first

    x, first, second, slope = (
        normal(2, 6, 7, 6),
        kernels.pack_filters(normal(4, 3, 3, 3), 2),
        normal(4, 2, 3, 3),
        normal(4),
    )
    result, returned = block(x, first, second, slope)
    reference.assert_same(result, block.py_func(x, first, second, slope)[0])
    assert returned is first
    with pytest.raises(ValueError, match=r"x has shape \(2, 6, 7, 4\), filters \(4, 3, 3, 3\)"):
        block(x[..., :4].copy(), first, second, slope)


def test_a_users_activation_raises_its_own_exception():
    @numba.njit
    def positive(x):
        if x < 0:
            raise ArithmeticError("below zero")
        return x

    assert (kernels.conv2d(X, W, activation=positive) == 54).all()
    with pytest.raises(ArithmeticError, match="below zero"):
        kernels.conv2d(X, -W, activation=positive)


def test_explain_and_compare():
    x, w = normal(1, 9, 9, 32), kernels.pack_filters(normal(32, 1, 3, 3), 32)
    found = kernels.compare("conv2d", x, w, stride=2, padding=(1, 0), bias=normal(32))
    assert (
        found.explanation.call == "conv2d(float32[1x9x9x32], packed float32[32x1x3x3], bias, stride=2, padding=(1, 0))"
    )
    assert found.explanation.form == "depthwise" and found.explanation.assembly()
    assert 0 < found.error < 1e-6 and found.numpy_error < 1e-6


def known_filters():
    w = np.arange(6 * 2 * 3 * 2).reshape(6, 2, 3, 2) - 30
    return [(w.astype(np.float32), 1), (w.astype(BFLOAT16), 3), (w[:, :1].astype(np.float16), 6)]


def test_pickles_of_version_1_load():
    for filters, (w, groups) in zip(pickle.loads(VERSION_1.read_bytes()), known_filters(), strict=True):
        np.testing.assert_array_equal(filters.unpack(), w, strict=True)
        assert filters.fast == (groups == 1)
        x = normal(1, 3, 2, groups * w.shape[1])
        convolutions.check(kernels.conv2d(x, filters), x, w, groups)


def test_damaged_and_later_pickles_are_refused():
    filters = kernels.pack_filters(W, 2)
    for change, message in (
        ({"groups": 4}, "damaged"),
        ({"values": None}, "damaged"),
        ({"fast": True}, "damaged"),
        ({"version": 2}, "upgrade tilejit"),
    ):
        with pytest.raises(ValueError, match=message):
            filters.__setstate__(filters.__getstate__() | change)
