"""`compare` measures both sides against the right values, and the pictures show what was measured."""

import numpy as np
import pytest

from tilejit import ckw, kernels
from tilejit.kernels.measuring.comparison import compare_workload
from tilejit.kernels.measuring.workloads import Workload, own_call, random_array
from tilejit.kernels.runtime.operation import OPERATIONS
from tilejit.kernels.tuning.results import Trial, TunedCall, Tuning

A, B, ROW = (random_array(shape, np.float32) for shape in ((6, 8), (8, 16), (16,)))
A8, B8 = (random_array(shape, np.int8) for shape in ((6, 8), (8, 16)))

CALLS = {
    "stack": ("gemm", (np.stack([A, -A]), B), {}),
    "vector by matrix": ("gemm", (A[0], kernels.pack(B)), {}),
    "matrix by vector": ("gemm", (A, A[0]), {}),
    "two vectors": ("gemm", (A[0], A[1]), {}),
    "empty": ("gemm", (A[:0], B), {}),
    "epilogue": ("gemm", (A, B), {"alpha": 0.5, "beta": 2, "out": A @ B, "bias": ROW, "residual": A[:, :1]}),
    "gate": ("gemm", (A, B), {"activation": "silu", "gate": A @ B}),
    "slopes by row": ("gemm", (A, B), {"activation": kernels.PReLU(A[:, 0], axis=0)}),
    "clamp": ("gemm", (A, B), {"activation": kernels.Clamp(0, 0.1)}),
    "integers": ("gemm", (A8, B8), {}),
    "booleans": ("gemm", (A > 0, B > 0), {}),
    "qgemm": ("qgemm", (A8, B8), {"a_zero_point": A8[:, 0], "b_zero_point": 3, "scale": ROW}),
    "prelu": ("prelu", (B, ROW), {}),
}


@pytest.mark.parametrize("name", CALLS)
def test_both_sides_agree_with_the_exact_values(name):
    found = compare_workload(own_call(*CALLS[name]), 0)
    assert found.error < 1e-6 and found.numpy_error < 1e-6


def test_gelu_is_held_to_its_exact_form():
    found = compare_workload(Workload("gemm", {"a": A * 8, "b": B, "activation": "gelu"}), 0)
    assert found.error < 1e-6 < found.numpy_error < 1e-3


@pytest.mark.parametrize("longdouble", [np.longdouble, np.float64])
def test_errors_do_not_depend_on_the_width_of_longdouble(longdouble, monkeypatch):
    monkeypatch.setattr(np, "longdouble", longdouble)
    near_one = 1 + 2.0**-40  # float64 drops the last term of its square, which is all that is left here
    arguments = {"a": np.array([near_one, -1]), "b": np.array([near_one, 1 + 2.0**-39])}
    assert OPERATIONS["gemm"].reference(arguments, np.zeros(())).exactly_at(()) == 2.0**-80

    large = np.array([[2**61 + 1, -(2**61)], [3, 2**55 + 1]])
    for a, b in ((large, np.ones((2, 2), int)), (large[0], np.ones(2, int))):
        found = compare_workload(own_call("gemm", (a, b), {"bias": 3, "activation": "relu"}), 0)
        assert found.error == found.numpy_error == 0

    found = compare_workload(own_call("gemm", (A.astype(float) * 8, B.astype(float)), {"activation": "gelu"}), 0)
    assert found.error < 1e-14 and found.numpy_error > 1e-6  # so NumPy's side was not the slow, exact form


def test_rounding_shows_as_error_and_out_is_not_written():
    out = np.zeros((6, 16), np.float16)
    found = kernels.compare("gemm", A, B, out=out)
    assert 1e-5 < found.error < 1e-3 and not out.any()
    assert found.operations == 2 * 6 * 8 * 16 and f"{found.speedup:.2f}x" in str(found)


def test_the_tile_map_shows_each_tiles_best_time():
    first, second = kernels.variants("gemm", "float32")[-2:]
    trials = Trial(first, 8, 4.0), Trial(first, 16, 2.0), Trial(second, 8, 1.0)
    picture = kernels.plots.tiles(Tuning((TunedCall("$call$", trials, trials[0], trials[2]), TunedCall("none")), None))
    assert [text.get_text() for text in picture.axes[0].texts] == ["50", "100"]
    assert picture._repr_png_().startswith(b"\x89PNG")
    with pytest.raises(ValueError, match="nothing to draw"):
        kernels.plots.tiles(Tuning((TunedCall("none"),), None))


def test_the_roofline_places_a_call_by_its_work_and_traffic():
    found = compare_workload(Workload("gemm", {"a": A, "b": B}), 0)
    (ours,) = (line for line in kernels.plots.roofline(found).axes[0].lines if line.get_label() == "tilejit")
    assert ours.get_xydata().tolist() == [[1536 / (4 * (48 + 128 + 96)), 1536 / found.seconds / 1e9]]


def test_the_sampler_picture_marks_unchecked_reads():
    picture = kernels.plots.sampler(ckw.TensorSampler("Dim0_Dim1_Dim2", "None", "SkipLessThanZero"), (3, 2), (2, 2))
    cells = [[text.get_text() for text in axes.texts] for axes in picture.axes]
    assert cells == [["0", "1", "2", "3"], ["", "", "0", "1"], ["4", "5", "", ""], ["3", "!", "5", "!"]]
