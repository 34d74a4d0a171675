"""Minimal filtering, which `conv2d` takes with `fast=True`."""

import pickle

import numba
import numpy as np
import pytest
from harness.arrays import placed, random_values, take_result
from harness.processes import run
from harness.teams import by_a_team, many_cpus
from numba import njit
from numpy.testing import assert_array_equal

from tilejit import kernels

pytestmark = pytest.mark.kernel
FORM = "minimal filtering"


def layer(size=(2, 23, 18), channels=70, count=61, dtype=np.float32):
    rng = np.random.default_rng(0)
    return random_values(rng, (*size, channels), dtype), random_values(rng, (count, channels, 3, 3), dtype)


def precisely(x, w, padding=0):
    padded = np.pad(x.astype(np.float64), ((0, 0), *np.broadcast_to(padding, (2, 2)), (0, 0)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))
    return np.tensordot(windows, w.astype(np.float64), ([3, 4, 5], [1, 2, 3]))


def form_of(x, filters, **options):
    return kernels.explain("conv2d", x, filters, **options).form


def assert_close(result, exact):
    """In norm, and at every pixel, so that no edge can hide."""
    tolerance = 1e-5 if result.dtype == np.float32 else 1e-13
    assert np.linalg.norm(result - exact) < tolerance * np.linalg.norm(exact)
    assert abs(result - exact).max() < 3 * tolerance * abs(exact).max()


@pytest.mark.parametrize("padding", [0, 1, ((0, 7), (2, 1))])
def test_every_edge_between_inaccessible_pages(padding):
    for index in range(4):
        x, w = layer((1 + index % 2, 20 + index, 23 - index))
        x, w, exact = placed(x, at_end=index % 2), placed(w, at_end=index % 2), precisely(x, w, padding)
        out, filters = placed(np.zeros_like(exact, np.float32), at_end=index % 2), kernels.pack_filters(w, fast=True)
        assert form_of(x, filters, padding=padding) == form_of(x, w, padding=padding, fast=True) == FORM
        result = take_result(kernels.conv2d(x, filters, padding=padding, out=out))
        assert_close(result, exact)
        assert_array_equal(kernels.conv2d(x, w, padding=padding, fast=True), result)


@pytest.mark.parametrize(("size", "side"), [((1, 13, 14), 4), ((1, 6, 7), 2)])
def test_the_error_on_all_kinds_of_data(size, side):
    channels = 520
    rng, (x, w) = np.random.default_rng(1), layer(size, channels, 128)
    scales = 10 ** rng.uniform(-6, 6, channels).astype(np.float32)
    for one, other in (
        (x, w),
        (abs(x), abs(w)),
        (x * rng.lognormal(0, 2, x.shape).astype(np.float32), w),
        (x * (rng.random(x.shape) < 0.05), w * (rng.random(w.shape) < 0.1)),
        (x * scales, w / scales[:, None, None]),
    ):
        filters = kernels.pack_filters(other, fast=True)
        assert f"for {side} x {side} pixels" in kernels.explain("conv2d", one, filters, padding=1).decisions[1][2]
        assert_close(kernels.conv2d(one, filters, padding=1), precisely(one, other, 1))


@pytest.mark.parametrize("size", [(2, 23, 18), (1, 14, 14)], ids=["by tiles", "by filters"])
def test_the_bits_do_not_depend_on_the_threads(size):
    x, w = layer(size, count=253)
    filters = kernels.pack_filters(w, fast=True)
    with many_cpus():
        results = [by_a_team("conv2d", x, filters, padding=1, threads=threads) for threads in (1, 2, 5)]
    assert form_of(x, filters, padding=1) == FORM
    assert_array_equal(results[0], results[1])
    assert_array_equal(results[0], results[2])


@pytest.mark.parametrize("value", [np.nan, -np.inf, 3e37])
def test_irregular_values_get_the_direct_result(value):
    for side, place in (0, (0, 0, 0, 0)), (0, (-1, -1, -1, -1)), (1, (-1, -1, 2, 2)):
        x, w = pair = layer()
        pair[side][place] = value
        expected = kernels.conv2d(x, w, padding=1)
        assert_array_equal(kernels.conv2d(x, w, padding=1, fast=True), expected)
        assert_array_equal(kernels.conv2d(x, kernels.pack_filters(w, fast=True), padding=1), expected)


def test_other_types_and_layouts_with_an_epilogue_in_place():
    x, w = layer((2, 23, 18), 70, 253, np.float64)
    x, bias, slopes = x.astype(np.float16), np.arange(253.0), np.linspace(0, 1, 253)
    old = random_values(np.random.default_rng(1), (2, 23, 18, 253), np.float64)
    sums = precisely(x, w, 1) + bias + old
    out, x = placed(old, "columns"), placed(x, "strided")
    options = {"bias": bias, "residual": out, "activation": kernels.PReLU(slopes), "padding": 1, "out": out}
    assert form_of(x, placed(w, "reversed"), fast=True, **options) == FORM
    kernels.conv2d(x, placed(w, "reversed"), fast=True, **options)
    assert_close(take_result(out), np.where(sums < 0, sums * slopes, sums))


def test_a_users_activation_meets_a_ragged_last_vector():
    (x, w), shifted = layer((2, 23, 18), 70, 61), numba.njit(lambda x: x + 1)
    assert form_of(x, w, padding=1, fast=True, activation=shifted) == FORM
    assert_close(kernels.conv2d(x, w, padding=1, fast=True, activation=shifted), precisely(x, w, 1) + 1)


def test_subnormal_values_keep_their_digits():
    x, w = layer()
    for one, other in (x * np.float32(1e-42), w * np.float32(1e10)), (x * np.float32(1e10), w * np.float32(1e-41)):
        assert_close(kernels.conv2d(one, other, padding=1, fast=True), precisely(one, other, 1))


def test_what_it_does_not_serve_takes_the_default_path_with_a_reason():
    x, w = layer()
    for one, filters, options, reason in (
        (x, w, {"stride": 2}, "a stride and a dilation of one"),
        (x, w[:, :, :2], {}, "3x3 filters"),
        (x, w[:60, :35], {"groups": 2}, "one group"),
        (x[..., :3], w[:, :3], {}, "channels"),
        (x[:1, :3, :3], w, {}, "at these sizes"),
        (x, w, {"dtype": np.float16}, "could overflow"),
        (*layer((1, 3, 3), 1200, 256), {}, "would not fit"),
        (x, kernels.pack_filters(w), {}, "not packed with fast=True"),
    ):
        assert reason in " ".join(
            each[2] for each in kernels.explain("conv2d", one, filters, fast=True, **options).decisions
        )
        assert_array_equal(kernels.conv2d(one, filters, fast=True, **options), kernels.conv2d(one, filters, **options))
    assert not kernels.conv2d(x[:, :0], w, padding=9, fast=True).any()


def test_stored_filters_stay_fast_and_njit_takes_the_option(tmp_path):
    x, w = layer()
    filters = kernels.pack_filters(w, fast=True)
    result = kernels.conv2d(x, filters)
    kernels.save(tmp_path / "weights", {"w": filters})
    for copy in pickle.loads(pickle.dumps(filters)), kernels.load(tmp_path / "weights")["w"]:
        assert copy.fast
        assert_array_equal(copy.unpack(), w)
        assert_array_equal(kernels.conv2d(x, copy), result)
    assert_array_equal(njit(lambda x, w: kernels.conv2d(x, w, fast=True))(x, w), result)
    assert kernels.compare("conv2d", x, w, fast=True).error < 1e-4


def check_level():
    x, w = layer()
    assert form_of(x, w, padding=1, fast=True) == FORM
    assert_close(kernels.conv2d(placed(x), placed(w), padding=1, fast=True), precisely(x, w, 1))


def test_portable_code():
    run(check_level, TILEJIT_ISA="portable")
