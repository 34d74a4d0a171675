"""NumPy's scalars, subclasses and other libraries' arrays, and a `PackedMatrix` among them."""

import sys

import numpy as np
import pytest

from tilejit import kernels

A, BYTES = np.arange(9, dtype=np.float32).reshape(3, 3) - 4, np.arange(9, dtype=np.uint8).reshape(3, 3)


def without_python(operation, *operands, **options):
    """The result of a repeated call, which must agree with the first and run no Python."""
    first, frames = operation(*operands, **options).copy(), []
    sys.setprofile(lambda frame, event, _: event == "call" and frames.append(frame.f_code.co_name))
    try:
        second = operation(*operands, **options)
    finally:
        sys.setprofile(None)
    assert not frames and first.dtype == second.dtype and (first == second).all()
    return second


@pytest.mark.parametrize(
    "number", [np.float32(0.1), np.float64(-0.1), np.int8(-3), np.uint8(200), np.uint32(2**32 - 1), np.int64(-(2**40))]
)
def test_numpy_scalars_as_factors_and_terms(number):
    a = A.astype(np.float64)
    assert (without_python(kernels.gemm, a, a, alpha=number) == a @ a * float(number)).all()
    assert (without_python(kernels.gemm, a, a, bias=number) == a @ a + float(number)).all()


def test_numpy_scalars_as_options():
    out = np.full((3, 3), np.nan, np.float32)
    assert (without_python(kernels.gemm, A, A, beta=np.float32(0), out=out, threads=np.int32(1)) == A @ A).all()
    assert without_python(kernels.prelu, A, A[2], axis=np.int64(-2))[0].tolist() == [-8, -6, -4]
    assert without_python(kernels.qgemm, BYTES, BYTES, a_zero_point=np.uint8(1), scale=np.float32(0.5))[0, 0] == 3
    assert kernels.gemm(np.uint64([1]), np.uint64([1]), alpha=np.uint64(2**63 + 1)) == 2**63 + 1
    for options, error in (({"threads": np.int32(0)}, ValueError), ({"threads": np.float32(1)}, TypeError)):
        with pytest.raises(error, match="threads"):
            kernels.gemm(A, A, **options)
    with pytest.raises(TypeError, match="out must be"):
        kernels.gemm(A[0], A[0], out=np.float32(0))


def test_memmaps_and_other_subclasses(tmp_path):
    mapped = np.memmap(tmp_path / "a", np.float32, "w+", shape=(3, 3))
    assert without_python(kernels.gemm, A, A, out=mapped) is mapped
    assert type(without_python(kernels.prelu, mapped, 1.0)) is np.ndarray and (mapped == A @ A).all()
    for _ in range(2):
        with pytest.raises(TypeError, match="masked"):
            kernels.gemm(np.ma.array(A), A)


class OnlyDLPack:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


def test_dlpack():
    assert (kernels.gemm(OnlyDLPack(A.T), OnlyDLPack(A)) == A.T @ A).all()
    with pytest.raises(TypeError, match="b cannot be read through DLPack"):
        kernels.gemm(A, OnlyDLPack(A.astype(">f4")))


def test_numpys_matmul_takes_packed_weights_and_nothing_unpacks_them():
    packed, out = kernels.pack(A), np.zeros_like(A)
    assert np.matmul(A, packed, out=out) is out and (out == A @ A).all() and (np.matmul(A, packed) == out).all()
    for refused in (lambda: np.dot(A, packed), lambda: np.asarray(packed)):
        with pytest.raises(TypeError, match="unpack"):
            refused()
    with pytest.raises(TypeError, match="right operand"):
        np.matmul(packed, A)
    with pytest.raises(TypeError):
        A + packed
