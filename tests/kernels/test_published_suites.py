"""ONNX's node tests and NumPy's own matmul tests, taken from the installed packages."""

import importlib
import warnings
from collections import Counter
from functools import partial

import ml_dtypes
import numpy as np
import pytest

from tilejit import kernels

pytestmark = pytest.mark.kernel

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


def onnx_attention(q, k, v, mask=None, past_k=None, past_v=None, lengths=None, *, is_causal=0, scale=None, **others):
    """Windows become masks. Where ONNX lines up the first query with the first key, the later keys are left out."""
    is_joined, past = q.ndim == 3, 0 if past_k is None else past_k.shape[2]
    if is_joined:
        heads = others["q_num_heads"], others["kv_num_heads"], others["kv_num_heads"]
        q, k, v = (x.reshape(*x.shape[:2], count, -1).swapaxes(1, 2) for x, count in zip((q, k, v), heads, strict=True))
    if past:
        k, v = np.concatenate([past_k, k], axis=2), np.concatenate([past_v, v], axis=2)
    mask, queries = np.ones(k.shape[2], bool) if mask is None else mask, q.shape[2]
    masks, rows = np.broadcast_to(mask, (*q.shape[:3], mask.shape[-1])), []
    for at, mask in enumerate(masks):
        first = past if lengths is None else lengths[at] - queries
        end = min(mask.shape[-1], first + queries if is_causal or lengths is not None else k.shape[2])
        behind = first + np.arange(queries)[:, None] - np.arange(end)
        left, right = (others.get(f"{side}_window_size", -1) for side in ("left", "right"))
        is_near = ((left < 0) | (behind <= left)) & ((right < 0) | (-behind <= right))
        causal = bool(is_causal) and end == first + queries
        is_near &= (behind >= 0) | causal | (not is_causal)
        mask = np.where(is_near, mask[..., :end], mask.dtype.type(False if mask.dtype == bool else -np.inf))
        rows.append(kernels.attention(q[at], k[at, :, :end], v[at, :, :end], mask=mask, causal=causal, scale=scale))
    return np.stack(rows).swapaxes(1, 2).reshape(len(q), queries, -1) if is_joined else np.stack(rows)


# Each operator's function, and the fewest cases that ONNX may have for it. Attention's soft cap is not covered.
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
    "Attention": (onnx_attention, 60),
}


@pytest.mark.parametrize("operator", OPERATORS)
def test_onnx_node_cases(operator):
    onnx = pytest.importorskip("onnx", "1.23")  # older ones have fewer cases, and one that wraps
    # Importing an operator's module registers its cases. The public loader builds every operator's, which is slow.
    importlib.import_module(f"onnx.backend.test.case.node.{operator.lower()}")
    registered = importlib.import_module("onnx.backend.test.case.node")._NodeTestCases
    cases = [case for case in registered if [node.op_type for node in case.model.graph.node] == [operator]]
    function, least_count = OPERATORS[operator]
    cases = [case for case in cases if "softcap" not in {each.name for each in case.model.graph.node[0].attribute}]
    assert len(cases) >= least_count
    for case in cases:
        attributes = {each.name: onnx.helper.get_attribute_value(each) for each in case.model.graph.node[0].attribute}
        for inputs, (expected, *_) in case.data_sets:  # we give no means and deviations beside a norm
            given = iter(inputs)
            result = function(*(next(given) if name else None for name in case.model.graph.node[0].input), **attributes)
            rtol = case.rtol if expected.dtype.kind == "f" else 0
            if operator == "Attention" and expected.itemsize == 2:  # ONNX's answer was rounded to 16 bits at each step
                rtol = 2 * float(ml_dtypes.finfo(expected.dtype).eps)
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
