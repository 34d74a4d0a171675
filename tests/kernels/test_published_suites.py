"""ONNX's node tests and NumPy's own matmul tests, taken from the installed packages."""

import importlib
import warnings
from collections import Counter
from functools import partial

import numpy as np
import pytest

from tilejit import kernels

with warnings.catch_warnings(action="ignore", category=pytest.PytestUnknownMarkWarning):
    core = "core" if np.__version__.startswith("1.") else "_core"
    numpys = importlib.import_module(f"numpy.{core}.tests.test_multiarray")


def onnx_gemm(a, b, c=None, *, alpha=1.0, beta=1.0, transA=0, transB=0):
    a, b = a.swapaxes(-1, -2) if transA and a.ndim > 1 else a, b.T if transB else b
    return kernels.gemm(a, b, alpha=alpha, bias=None if c is None else beta * c)


def onnx_matmul_integer(a, b, a_zero_point=0, b_zero_point=0):
    return kernels.qgemm(a, b, a_zero_point=a_zero_point, b_zero_point=b_zero_point)


def onnx_qlinear_matmul(a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero):
    scale = a_scale.astype(np.float32) * b_scale / y_scale
    points = {"a_zero_point": a_zero, "b_zero_point": b_zero, "out_zero_point": y_zero}
    return kernels.qgemm(a, b, scale=scale, dtype=y_zero.dtype, **points)


def onnx_norm(function, x, *vectors, axis=-1, epsilon=1e-5):
    """ONNX normalizes over all the axes from `axis` on, which are one axis after a reshape."""
    return function(x.reshape(*x.shape[:axis], -1), *map(np.ravel, vectors), epsilon).reshape(x.shape)


def onnx_conv(x, w, bias=None, *, kernel_shape, pads=(0,) * 4, strides=1, auto_pad=None):
    padding = np.reshape(pads, (2, 2)).T
    if auto_pad:
        assert auto_pad == b"SAME_LOWER"
        sizes = np.array(x.shape[2:])
        missing = np.maximum((sizes - 1) // strides * strides + kernel_shape - sizes, 0)
        padding = np.column_stack([missing - missing // 2, missing // 2])
    return kernels.conv2d(x.transpose(0, 2, 3, 1), w, bias=bias, stride=strides, padding=padding).transpose(0, 3, 1, 2)


# Each operator's function, and how many cases ONNX 1.23 has for it.
OPERATORS = {
    "PRelu": (kernels.prelu, 2),
    "Gemm": (onnx_gemm, 11),
    "MatMul": (kernels.gemm, 7),
    "MatMulInteger": (onnx_matmul_integer, 1),
    "QLinearMatMul": (onnx_qlinear_matmul, 8),
    "Conv": (onnx_conv, 6),
    "Softmax": (kernels.softmax, 7),
    "LayerNormalization": (partial(onnx_norm, kernels.layer_norm), 19),
    "RMSNormalization": (partial(onnx_norm, kernels.rms_norm), 19),
}


@pytest.mark.parametrize("operator", OPERATORS)
def test_onnx_node_cases(operator):
    onnx = pytest.importorskip("onnx", "1.23")  # older ones have fewer cases, and one that wraps
    # Importing an operator's module registers its cases. The public loader builds every operator's, which is slow.
    importlib.import_module(f"onnx.backend.test.case.node.{operator.lower()}")
    registered = importlib.import_module("onnx.backend.test.case.node")._NodeTestCases
    cases = [case for case in registered if [node.op_type for node in case.model.graph.node] == [operator]]
    function, least_count = OPERATORS[operator]
    assert len(cases) >= least_count
    for case in cases:
        attributes = {each.name: onnx.helper.get_attribute_value(each) for each in case.model.graph.node[0].attribute}
        for inputs, (expected, *_) in case.data_sets:  # we give no means and deviations beside a norm
            result = function(*inputs, **attributes)
            rtol = case.rtol if expected.dtype.kind == "f" else 0
            assert (result.shape, result.dtype) == (expected.shape, expected.dtype), case.name
            np.testing.assert_allclose(result, expected, rtol, case.atol, err_msg=case.name)


calls = Counter()
_resolve_dtypes = np.matmul.resolve_dtypes


def matmul(a, b, out=None):
    calls["matmul"] += 1
    a, b = np.asarray(a), np.asarray(b)
    return kernels.gemm(a, b, out=out, dtype=_resolve_dtypes((a.dtype, b.dtype, None))[2] if out is None else None)


matmul.resolve_dtypes = _resolve_dtypes


@pytest.fixture
def in_place_of_numpys(monkeypatch):
    """Some of NumPy's tests call `np.matmul` by name, and would otherwise test NumPy alone."""
    monkeypatch.setattr(np, "matmul", matmul)
    calls.clear()
    yield
    assert calls["matmul"]


@pytest.mark.usefixtures("in_place_of_numpys")
class TestNumpysMatmul(numpys.TestMatmul):
    matmul = staticmethod(matmul)
    types = "?bhilqBHILQefdFD"

    # These need object arrays, or NumPy's own wording of an error.
    test_matmul_object = test_matmul_object_type_scalar = test_matmul_empty = None
    test_matmul_exception_multiply = test_matmul_exception_add = test_out_arg = test_empty_out = None

    def test_result_types(self):
        self.types = [np.dtype(code).name for code in self.types]  # C's long and long long both come back as int64
        super().test_result_types()

    @pytest.mark.skipif(
        not hasattr(numpys.TestMatmul, "test_dot_equivalent_matrix_matrix_blastypes"), reason="needs a newer NumPy"
    )
    @pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64, np.complex128])
    def test_dot_equivalent_matrix_matrix_blastypes(self, dtype):
        super().test_dot_equivalent_matrix_matrix_blastypes(dtype)
