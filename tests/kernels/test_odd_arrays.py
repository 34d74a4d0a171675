"""Any array that NumPy accepts works. Most of these inputs have broken another library."""

import numpy as np
import pytest
from harness import reference
from harness.arrays import ALL_TYPES, FLOATS, placed, random_values, take_result
from numpy.testing import assert_array_equal

from tilejit import kernels

pytestmark = pytest.mark.kernel


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8", "int64"])
@pytest.mark.parametrize(("rows", "columns"), [(2, 3), (40, 70)])
def test_a_sum_of_no_terms_is_zero(dtype, rows, columns):
    a, b = np.ones((rows, 0), dtype), np.ones((0, columns), dtype)
    for operand in (b, kernels.pack(b)):
        out = np.full((rows, columns), np.nan, np.float32)
        assert_array_equal(kernels.gemm(a, operand, out=out), np.zeros((rows, columns)))
    assert_array_equal(kernels.gemm(a, b, bias=3), np.full((rows, columns), 3))


def test_quantized_sums_of_no_terms():
    a, b = np.ones((2, 0), np.uint8), np.ones((0, 3), np.int8)
    assert kernels.qgemm(a, b, a_zero_point=9, b_zero_point=-3, bias=5).tolist() == [[5] * 3] * 2
    for bits in (4, 8):
        assert kernels.gemm(a.astype("f4"), kernels.quantize(b.astype("f4"), bits), bias=5).tolist() == [[5] * 3] * 2


@pytest.mark.parametrize(
    ("a", "b"),
    [((0, 2), (2, 3)), ((2, 3), (3, 0)), ((0, 2, 3), (3, 4)), ((0, 2, 3), (1, 3, 4)), ((0,), (0,)), ((0, 0), (0,))],
)
def test_empty_results_have_numpys_shape(a, b):
    assert_array_equal(kernels.gemm(np.ones(a), np.ones(b)), np.ones(a) @ np.ones(b), strict=True)
    assert_array_equal(kernels.prelu(np.ones(a), 0.5), np.ones(a), strict=True)


def test_two_vectors_give_a_scalar():
    result = kernels.gemm(np.float32([1, 2]), np.float32([3, 4]))
    assert type(result) is np.float32 and result == 11
    out = np.zeros((), np.float32)
    assert kernels.gemm(np.float32([1, 2]), np.float32([3, 4]), out=out) is out and out == 11


def test_as_many_axes_as_numpy_has():
    a = np.arange(24.0).reshape(2, *[1] * (getattr(np, "MAXDIMS", 64) - 4), 2, 2, 3)  # NumPy 1 has 32
    assert_array_equal(kernels.gemm(a, a.swapaxes(-1, -2), bias=a[..., :1]), a @ a.swapaxes(-1, -2) + a[..., :1])
    assert_array_equal(kernels.gemm(a, np.ones(3)), a.sum(axis=-1))
    assert_array_equal(kernels.prelu(-a, a), -a * a)


def test_reversed_operands_into_a_reversed_view():
    a, buffer = np.array([[1.0, 2], [3, 4]])[::-1, ::-1], np.full((4, 4), -1.0)
    kernels.gemm(a, a, out=buffer[::-2, ::-2])
    assert buffer[::-2, ::-2].tolist() == [[22, 15], [10, 7]]
    assert (buffer == -1).sum() == 12


@pytest.mark.parametrize("rows", [1, 4, 50])
def test_a_row_stride_of_zero(rows):
    a = np.lib.stride_tricks.as_strided(np.ones(8, np.int8), (rows, 8), (0, 1))
    assert (kernels.gemm(a, np.ones((8, 3), np.int8), out=np.full((rows, 3), -1, np.int32)) == 8).all()


def test_operands_that_are_one_broadcast_number():
    a, b = np.broadcast_to(np.float32(2), (70, 1100)), np.broadcast_to(np.float32(3), (1100, 1300))
    assert (kernels.gemm(a, b) == 6600).all()


def test_sliding_windows():
    signal = np.arange(300.0)
    windows = np.lib.stride_tricks.sliding_window_view(signal, 40)
    assert_array_equal(kernels.gemm(windows, windows.T), windows @ windows.T)


VIEWS = {
    "itself": lambda x: x[:-1, :-1],
    "transposed": lambda x: x[:-1, :-1].T,
    "shifted": lambda x: x[1:, 1:],
    "reversed": lambda x: x[-2::-1, :-1],
}


@pytest.mark.parametrize("size", [2, 301])
@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_out_overlaps_every_input(size, view):
    values = random_values(np.random.default_rng(0), (size + 1, size + 1), np.int8, 3).astype(np.float32)
    values[:2, :2] = [[1, 2], [3, 4]]
    old = values[:-1, :-1].copy()

    def fresh():
        buffer = values.copy()
        return buffer[:-1, :-1], view(buffer)

    a, out = fresh()
    assert_array_equal(kernels.gemm(a, a, out=out), [[7, 10], [15, 22]] if size == 2 else old @ old)
    a, out = fresh()
    sums = old @ old + out + old[0] + old
    kernels.gemm(old, a, beta=1, bias=a[0], residual=a, activation=kernels.PReLU(a[:, :1]), out=out)
    assert_array_equal(out, np.where(sums < 0, sums * old[:, :1], sums))
    a, out = fresh()
    assert_array_equal(kernels.prelu(a, a[0], out=out), np.where(old < 0, old * old[0], old))


def test_out_overlaps_bytes_of_another_type():
    out = np.zeros((40, 40), np.int32)
    a = out.view(np.int8)[:, 3:43]
    a[...] = random_values(np.random.default_rng(0), a.shape, np.int8)
    expected = reference.qgemm(a, a, out.dtype, a_zero_point=a[:, 0])
    assert_array_equal(kernels.qgemm(a, a, a_zero_point=a[:, 0], out=out), expected)


def test_random_views_of_one_buffer():
    rng = np.random.default_rng(0)
    for _ in range(2000):
        buffer = rng.integers(-9, 9, 400).astype(np.float32)

        def view(buffer=buffer):
            pitch, step, start = rng.choice([10, 12, 20]), rng.choice([1, 2]), rng.integers(60)
            part = buffer[start:][: 4 * pitch].reshape(4, pitch)[:, : 4 * step : step]
            return part[:: rng.choice([1, -1])].transpose(rng.permutation(2))

        a, b, out = view(), view(), view()
        expected = a @ b
        assert_array_equal(kernels.gemm(a, b, out=out), expected)


@pytest.mark.parametrize("offset", [1, 2, 3])
def test_unaligned_mapped_weights(offset, tmp_path):
    (tmp_path / "weights").write_bytes(bytes(offset) + np.ones(768 * 64, np.float32).tobytes())
    weights = np.memmap(tmp_path / "weights", np.float32, "r", offset, (768, 64))
    for rows in (1, 2):
        for operand in (weights, kernels.pack(weights)):
            result = kernels.gemm(np.ones((rows, 768), np.float32), operand)
            assert type(result) is np.ndarray and (result == 768).all()


@pytest.mark.parametrize("code", ["f2", "f4", "f8", "i2", "u4", "i8"])
def test_byte_swapped_arrays(code):
    swapped = np.dtype(code).newbyteorder()
    a, b = np.array([[1.5, 2.5]]).astype(swapped), np.array([[2], [4]], swapped)
    for operand in (b, kernels.pack(b)):
        result = kernels.gemm(a, operand)
        assert result.dtype.isnative and result.tolist() == [[13 if code[0] == "f" else 10]]
    assert kernels.gemm(b, b.T, bias=b, beta=1, out=np.ones((2, 2), swapped)).tolist() == [[7, 11], [13, 21]]


def test_read_only_inputs_work_and_a_read_only_out_is_refused(tmp_path):
    np.ones(4).tofile(tmp_path / "ones")
    mapped = np.memmap(tmp_path / "ones", float, "r", shape=(2, 2))
    for x in (mapped, np.frombuffer(np.ones(4).tobytes()).reshape(2, 2), np.broadcast_to(1.0, (2, 2))):
        assert (kernels.gemm(x, x, bias=x) == 3).all() and (kernels.prelu(x, x) == 1).all()
        for operation in (kernels.gemm, kernels.prelu):
            with pytest.raises(ValueError, match="out is read-only"):
                operation(-np.ones((2, 2)), np.ones((2, 2)), out=x)
        assert (x == 1).all()


def test_a_mapped_out_is_written_and_returned(tmp_path):
    out = np.memmap(tmp_path / "out", float, "w+", shape=(2, 2))
    assert kernels.gemm([[1, 2], [3, 4]], ((1.0, 0), (0, 1)), out=out) is out
    assert np.fromfile(tmp_path / "out").tolist() == [1, 2, 3, 4]


def test_booleans_that_are_not_zero_or_one():
    a = np.array([[2, 0, 128, 255] * 9] * 20, np.uint8).view(bool)
    assert (kernels.gemm(a, a.T).view(np.uint8) == 1).all()
    for operand in (a.T, kernels.pack(a.T)):
        assert (kernels.gemm(a, operand, dtype=np.int32) == 27).all()


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_with_beta_zero_the_old_out_is_not_read(dtype):
    for beta in (0, 0.0, -0.0, np.float32(0)):
        out = placed(np.full((17, 33), np.nan, dtype), "padded")
        kernels.gemm(np.ones((17, 3), dtype), np.ones((3, 33), dtype), beta=beta, out=out)
        assert (take_result(out) == 3).all()


@pytest.mark.parametrize("a_type", ALL_TYPES, ids=str)
def test_every_pair_of_types(a_type):
    rng = np.random.default_rng(0)
    for b_type in ALL_TYPES:
        a, b = random_values(rng, (2, 5), a_type), random_values(rng, (5, 4), b_type)
        result = kernels.gemm(a, b)
        assert result.dtype == reference.result_type(a_type, b_type), b_type
        reference.check_gemm(result, a, b)


def test_cpu_tensors():
    torch = pytest.importorskip("torch")
    for dtype in (torch.float32, torch.bfloat16, torch.float16, torch.int8):
        a = torch.arange(6).reshape(2, 3).to(dtype)
        assert kernels.gemm(a, a.T).tolist() == kernels.gemm(a, kernels.pack(a.T)).tolist() == [[5, 14], [14, 50]]
    weights, out = torch.ones(3, 2, requires_grad=True), torch.zeros(2, 2)
    assert kernels.gemm(a.float(), weights, out=out) is out and out.tolist() == [[3, 3], [12, 12]]
    x, slope = torch.linspace(-2, 2, 54).reshape(2, 3, 3, 3), torch.tensor([0.5, 2, 3])
    assert_array_equal(kernels.prelu(x, slope, axis=1), torch.prelu(x, slope))
    with pytest.raises(TypeError, match="sparse"):
        kernels.gemm(out.to_sparse(), out)
    with pytest.raises(TypeError, match="meta"):
        kernels.gemm(out.to("meta"), out)
    with pytest.raises(ValueError, match="gradients"):
        kernels.gemm(weights, out, out=weights)
