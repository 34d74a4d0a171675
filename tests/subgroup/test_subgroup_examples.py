"""The three examples against NumPy, on shapes that no tile divides."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from numba.core.dispatcher import Dispatcher

pytestmark = pytest.mark.kernel

EXAMPLES = Path(__file__).parents[2] / "examples"
RANDOM = np.random.default_rng(0)


@pytest.fixture
def example(monkeypatch):
    """Runs an example as a script, leaving no cache in the checkout, and gives its names."""
    monkeypatch.setattr(Dispatcher, "enable_caching", lambda self: None)

    def run(name):
        path = EXAMPLES / f"{name}.py"
        assert len(path.read_text().splitlines()) < 60
        return runpy.run_path(str(path), run_name="__main__")

    return run


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def test_convolution(example):
    layer = example("convolution")["layer"]
    for channels, count, padding, stride in [(3, 70, 2, 2), (40, 9, 1, 1)]:
        x, filters, (bias, slope) = normal(2, 9, 7, channels), normal(3, 2, channels, count), normal(2, count)
        padded = np.pad(x, [(0, 0), (padding, padding), (padding, padding), (0, 0)])
        windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 2), axis=(1, 2))[:, ::stride, ::stride]
        sums = np.einsum("nyxcij,ijcf->nyxf", windows, filters) + bias
        result = layer((9, 7), filters, bias, slope, padding, stride)(x)
        np.testing.assert_allclose(result, np.where(sums < 0, sums * slope, sums), atol=1e-4)
