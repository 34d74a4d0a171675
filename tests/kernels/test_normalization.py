"""`softmax`, `layer_norm` and `rms_norm`: every form of kernel, hard rows, threads, refusals and the tools."""

import itertools
import signal
import threading
import time

import ml_dtypes
import numba
import numpy as np
import pytest
from harness import reference
from harness.arrays import BFLOAT16, FLOATS, LAYOUTS, placed, random_values, take_result
from harness.processes import run
from harness.teams import by_a_team, many_cpus

from tilejit import hwinfo, kernels
from tilejit.kernels.runtime.builtin import dry_run

pytestmark = pytest.mark.kernel

NAMES = ("softmax", "layer_norm", "rms_norm")
each_operation = pytest.mark.parametrize("name", NAMES)
each_type = pytest.mark.parametrize("dtype", FLOATS, ids=str)

# A shape and a layout for each form of kernel, with the form's name and whether it splits its rows.
FORMS = {
    "transposed": ((83, 10), "rows", "ACROSS", False),
    "several rows": ((7, 37), "rows", "SEVERAL_ROWS", False),
    "one row": ((5, 1101), "rows", "ONE_ROW", False),
    "columns": ((83, 150), "columns", "ACROSS", False),
    "split": ((5, 140_001), "rows", "ONE_ROW", True),
    "split columns": ((67, 8300), "columns", "ACROSS", True),
}
each_form = pytest.mark.parametrize("form", FORMS)


def vectors(name, length, dtype, layout="rows"):
    rng, names = np.random.default_rng(1), ("weight", "bias")[: {"softmax": 0, "rms_norm": 1, "layer_norm": 2}[name]]
    return {each: placed(random_values(rng, length, dtype), layout) for each in names}


def normal(shape, dtype=np.float32):
    return random_values(np.random.default_rng(0), shape, dtype)


def check(name, values, layout="rows", at_end=True, in_place=False, **options):
    x = placed(values, layout, at_end)
    out = x if in_place else placed(np.zeros_like(values), layout, at_end)
    assert getattr(kernels, name)(x, **options, out=out) is out
    result = take_result(out)
    reference.check_normalization(name, result, values, **options)
    return result


@each_operation
@each_form
def test_each_form_is_reached_and_is_the_same_in_place(name, form):
    shape, layout, expected, is_split = FORMS[form]
    values, options = normal(shape), vectors(name, shape[-1], np.float32)
    kernel = dry_run(name, placed(values, layout), **options).kernel
    assert (kernel.form.name, kernel.is_split) == (expected, is_split)
    apart = check(name, values, layout, **options)
    reference.assert_same(check(name, values, layout, at_end=False, in_place=True, **options), apart)


@each_operation
@each_type
def test_every_short_length_stays_within_its_operands(name, dtype):
    for length in (*range(1, 36), 47, 48, 49, 63, 64, 65, 255, 256, 257, 511, 512, 513, 1023, 1024, 1089):
        for rows, at_end in (1, True), (5, False), (65, True):
            check(name, normal((rows, length), dtype), at_end=at_end, **vectors(name, length, dtype))


@each_operation
@pytest.mark.parametrize("layout", LAYOUTS[1:-1])
def test_every_layout(name, layout):
    for shape in (2, 35, 9), (3, 2, 40), (2, 600):
        check(name, normal(shape), layout, **vectors(name, shape[-1], np.float64, layout))


@pytest.mark.parametrize(("x_layout", "out_layout"), [*itertools.permutations(["rows", "columns", "strided"], 2)])
def test_x_and_out_in_different_layouts(x_layout, out_layout):
    for name, shape in itertools.product(NAMES[:2], [(83, 3), (83, 10), (83, 40), (7, 600), (2, 131_100)]):
        x, out = placed(normal(shape), x_layout), placed(np.zeros(shape, np.float32), out_layout)
        result = take_result(getattr(kernels, name)(x, out=out))
        reference.check_normalization(name, result, x)
        reference.assert_same(result, getattr(kernels, name)(x))


@each_type
def test_weights_and_biases_of_every_type(dtype):
    for weight, bias in (FLOATS[:2], FLOATS[2:]):
        for length in 10, 40:
            check("layer_norm", normal((5, length), dtype), weight=normal(length, weight), bias=normal(length, bias))


@pytest.mark.parametrize("shape", [(3, 20, 5, 70), (40, 3, 3), (2, 300, 2), (17, 1, 1)], ids=str)
def test_softmax_along_every_axis(shape):
    for axis in range(-len(shape), len(shape)):
        check("softmax", normal(shape), axis=axis)


def test_rows_of_ten_and_outer_axes_fill_whole_vectors():
    for x, axis in (normal((100, 10)), -1), (normal((300, 100)), 0):
        plan = kernels.explain("softmax", x, axis)
        assert plan.form == "one row to each lane" and plan.tile[0] >= 8 and "one by one" not in str(plan)


@each_operation
def test_a_rows_bits_do_not_depend_on_its_neighbours(name):
    for length in 10, 40, 600:
        x = normal((70, length))
        x[3] *= 1e30
        together = getattr(kernels, name)(x)
        reference.assert_same(np.stack([getattr(kernels, name)(row) for row in x]), together)


def hard_rows(shape, dtype):
    """Far from zero, constant or nearly, huge, tiny, and with one outlier, among ordinary rows."""
    info, noise = ml_dtypes.finfo(dtype), normal(shape, np.float64)
    largest, least, unit = float(info.max), float(info.smallest_subnormal), float(info.eps)
    first = np.arange(shape[-1]) == 0
    kinds = [
        *(noise, noise + 0.3 / unit, noise * 30 - 0.01 / unit, noise + first / unit**0.5),
        *(0 * noise + level for level in (0.1, 0, largest, -largest / 3, least)),
        *(level * (1 - unit * first) + 0 * noise for level in (1.0, largest)),
        *(np.tanh(noise) * size for size in (largest, largest**0.5, least**0.5, least / unit, least * 9)),
    ]
    for start in range(0, len(kinds), shape[0]):
        yield np.stack([kinds[(start + row) % len(kinds)][row] for row in range(shape[0])]).astype(dtype)


@each_operation
@each_type
@each_form
def test_rows_far_from_zero_and_of_any_magnitude(name, dtype, form):
    shape, layout, _, is_split = FORMS[form]
    if is_split and dtype.itemsize == 2:
        shape = (shape[0] // 16 + 4, shape[1])
    for values in hard_rows(shape, dtype):
        for options in [{}] if name == "softmax" else [{"eps": 0}, {"eps": 1e-300}, {}][: 1 if is_split else 3]:
            check(name, values, layout, **options)


@each_operation
@each_form
def test_nan_and_infinity_spoil_only_their_rows(name, form):
    shape, layout, _, _ = FORMS[form]
    clean = normal(shape)
    expected = check(name, clean, layout)
    for column in 0, shape[1] // 2, -1:
        values = clean.copy()
        values[1:4, column] = np.nan, np.inf, -np.inf
        result = check(name, values, layout)
        assert np.isnan(result[1]).all()
        reference.assert_same(np.delete(result, [1, 2, 3], 0), np.delete(expected, [1, 2, 3], 0))


@each_form
def test_minus_infinity_masks_in_softmax(form):
    shape, layout, _, _ = FORMS[form]
    values = normal(shape)
    values[0, :-1] = values[1, 1:] = values[2] = values[3, : shape[1] // 2] = -np.inf
    result = check("softmax", values, layout)
    assert result[0, -1] == result[1, 0] == 1 and np.isnan(result[2]).all()
    assert np.count_nonzero(result[[0, 1]]) == 2 and not result[3, : shape[1] // 2].any()


@pytest.mark.parametrize(("dtype", "lowest"), [(np.float32, -150), (np.float64, -800), (BFLOAT16, -150)])
def test_softmax_keeps_its_relative_accuracy_down_to_subnormals(dtype, lowest):
    check("softmax", np.stack([np.linspace(lowest, 0, 20_001).astype(dtype), np.zeros(20_001, dtype)], 1))


@each_operation
@pytest.mark.parametrize(
    ("shape", "order"),
    [
        ((30_000, 10), "C"),
        ((999, 333), "C"),
        ((700, 700), "F"),
        ((1, 600_011), "C"),
        ((5, 70_000), "F"),
        ((40, 131_100), "C"),
    ],
    ids=str,
)
def test_threads_share_the_work_and_give_the_same_bits(name, shape, order):
    x, options = np.asarray(normal(shape), order=order), vectors(name, shape[-1], np.float32)
    alone = getattr(kernels, name)(x, **options, threads=1)
    with many_cpus():
        for threads in 2, 3, 7:
            assert dry_run(name, x, **options, threads=threads).threads > 1
            reference.assert_same(by_a_team(name, x, **options, threads=threads), alone)
        reference.assert_same(getattr(kernels, name)(x, **options, out=x, threads=3), alone)


@pytest.mark.parametrize(("name", "length"), [("rms_norm", 1101), ("layer_norm", 1101), ("softmax", 200_001)])
@pytest.mark.parametrize("dtype", FLOATS[1:3], ids=str)
def test_results_that_bypass_the_caches(name, length, dtype):
    if (size := hwinfo.cache_params().last_level_cache_size) > 1 << 27:
        pytest.skip("the cache is too large to overflow quickly")
    row = normal(length, dtype)
    x = np.broadcast_to(row, (max(size, 1 << 20) // 2 // row.nbytes + 1, length))
    out = placed(np.zeros(x.shape, dtype), "padded")
    assert "past the caches" in str(kernels.explain(name, x, out=out, threads=1))
    expected = np.broadcast_to(getattr(kernels, name)(row), x.shape)
    reference.assert_same(take_result(getattr(kernels, name)(x, out=out, threads=1)), expected)


def test_operands_that_overlap_out_are_read_first():
    memory = normal((9, 50))
    expected = kernels.layer_norm(memory[:-1], memory[1], memory[2])
    reference.assert_same(kernels.layer_norm(memory[:-1], memory[1], memory[2], out=memory[1:]), expected)


@each_operation
def test_empty_results_and_the_order_of_new_ones(name):
    for shape in (0,), (3, 0), (0, 3):
        assert getattr(kernels, name)(np.ones(shape, np.float16)).shape == shape
    assert getattr(kernels, name)(normal((20, 30)).T).flags.f_contiguous


ROW = np.ones(3, np.float32)
REFUSALS = [
    ("softmax", {"x": np.ones((2, 3), int)}, TypeError, "x is int64, but softmax takes float16"),
    ("softmax", {"axis": 2}, ValueError, "axis is out of range; it is 2"),
    ("softmax", {"axis": -3}, ValueError, "axis is out of range"),
    ("softmax", {"axis": None}, TypeError, "axis must be a whole number"),
    ("softmax", {"x": np.float32(1)}, ValueError, "x must have at least one axis"),
    ("softmax", {"x": np.ones((2, 3))}, TypeError, "out holds float32, but the result has x's type, float64"),
    ("rms_norm", {"x": np.ones((3, 2), np.float32)}, ValueError, "out must have the result's shape"),
    ("rms_norm", {"weight": ROW[:2]}, ValueError, r"weight must be 1-D and as long as x's last axis.*\(2,\)"),
    ("rms_norm", {"weight": 2.0}, ValueError, "weight must be 1-D"),
    ("layer_norm", {"bias": ROW[None]}, ValueError, "bias must be 1-D"),
    ("layer_norm", {"bias": [1, 2, 3]}, TypeError, "bias is int64, but layer_norm takes"),
    ("layer_norm", {"eps": ROW}, TypeError, "eps must be a single number"),
    ("layer_norm", {"eps": None}, TypeError, "eps must be"),
    *(("rms_norm", {"eps": eps}, ValueError, "eps must be finite") for eps in (-1, -1e-9, np.nan, np.inf)),
]


@pytest.mark.parametrize(("name", "arguments", "error", "message"), REFUSALS)
def test_bad_arguments_are_refused_with_nothing_written(name, arguments, error, message):
    out = np.full((2, 3), 7, np.float32)
    with pytest.raises(error, match=message):
        getattr(kernels, name)(**{"x": np.ones((2, 3), np.float32)} | arguments, out=out)
    assert (out == 7).all()


def test_a_result_too_large_to_allocate_is_refused():
    with pytest.raises(MemoryError):
        kernels.softmax(np.broadcast_to(ROW, (1 << 50, 3)))


def test_inside_njit_and_prange():
    @numba.njit(parallel=True)
    def block(x, weight, out):
        for at in numba.prange(len(x)):
            kernels.rms_norm(kernels.layer_norm(x[at], weight, None, 1), eps=np.float32(0.5), out=out[at])
        return kernels.softmax(out, axis=1)

    x, weight = normal((4, 20, 30)), normal(30, np.float64)
    expected = kernels.softmax(kernels.rms_norm(kernels.layer_norm(x, weight, eps=1.0), eps=0.5), 1)
    reference.assert_same(block(x, weight, np.empty_like(x)), expected)
    with pytest.raises(ValueError, match="weight must be 1-D"):
        numba.njit(lambda x: kernels.rms_norm(x, x))(x)


@each_operation
def test_compare_and_warmup_know_them(name):
    for x in normal(50), normal((3, 4, 50)), normal((0, 50)):
        found = kernels.compare(name, x, **vectors(name, 50, np.float32))
        assert found.error < 1e-6 and found.numpy_error < 1e-6
    assert kernels.warmup(name, normal((5, 50)), progress=False).calls == 1


def interrupt_endless_rows():
    """Overlapping windows make an endless `out` of little memory."""
    windows = np.lib.stride_tricks.sliding_window_view
    x, out = np.zeros(1 << 24, np.float32), np.zeros(1 << 24, np.float32)
    for length in 1 << 12, 1 << 23:
        for threads in 1, 2:
            rows, targets = windows(x, length), windows(out, length, writeable=True)
            kernels.softmax(rows[:1], out=targets[:1], threads=threads)
            dry_run("softmax", rows, out=targets)
            # The timer's thread can only send the signal if the call lets go of the GIL.
            timer, start = threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]), time.thread_time()
            with pytest.raises(KeyboardInterrupt):
                timer.start()
                kernels.softmax(rows, out=targets, threads=threads)
            assert time.thread_time() - start < 0.05 + 0.2


def test_ctrl_c_stops_a_long_call():
    run(interrupt_endless_rows)


def check_every_form(level):
    assert hwinfo.target_features().names == hwinfo.CpuFeatures.from_isa(level).names
    for number, (name, (shape, layout, _, _)) in enumerate(itertools.product(NAMES, FORMS.values())):
        dtype = FLOATS[number % 4]
        for values in hard_rows(shape, dtype):
            check(name, values, layout, in_place=number % 3 == 0, **vectors(name, shape[1], dtype))
    for length in range(1, 18):
        check("softmax", normal((35, length)))
        x, out = normal((8, 20), np.float64), np.full((8, 20), 7.0)
        kernels.softmax(x[:, 1 : 1 + length], out=out[:, 1 : 1 + length])
        assert (out[:, 0] == 7).all() and (out[:, 1 + length :] == 7).all()
    test_softmax_keeps_its_relative_accuracy_down_to_subnormals(np.float32, -150)


@pytest.mark.parametrize("level", ["portable", "sse2", "avx", "avx2"])
def test_narrower_instruction_sets(level):
    if not hwinfo.CpuFeatures.from_isa(level).names <= hwinfo.features().names:
        pytest.skip(f"this CPU lacks {level}")
    run(check_every_form, level, TILEJIT_ISA=level)


def test_the_bits_do_not_depend_on_the_layout_of_out():
    x = normal((100, 3, 3)).transpose(0, 2, 1)
    reference.assert_same(kernels.softmax(x, axis=0, out=np.empty(x.shape, x.dtype)), kernels.softmax(x, axis=0))


def test_eps_may_be_an_int_beyond_int64():
    reference.assert_same(kernels.rms_norm(normal((3,)), eps=2**63), kernels.rms_norm(normal((3,)), eps=2.0**63))
