"""Kernels written on `kernels.subgroup`, on one thread: a ten-line GEMM, and the examples against their peers.

Each `prepare` checks our result, and gives the case's name, our call, the peer's name and the peer's set-ups.
"""

import sys
from time import perf_counter

import numpy as np
import torch
from numba import njit
from threadpoolctl import threadpool_limits

from tilejit import kernels
from tilejit.kernels import subgroup

from ..tables import duration, table, times
from ..timing.stopwatch import best_time
from ..timing.worker import ROOT

# Numba's cache records a function's module, so the examples need the bare names that they have beside their scripts.
sys.path.insert(0, str(ROOT / "examples"))

import convolution

ROUNDS, TURN_SECONDS = 5, 0.02
LEFT, RIGHT, SUMS = subgroup.fastest(np.float32)
RANDOM = np.random.default_rng(0)


@njit
def ten_line_gemm(a, b, out):
    for j in range(0, out.shape[1], SUMS.columns):
        for i in range(0, out.shape[0], SUMS.rows):
            sums = subgroup.fill(SUMS, 0)
            for k in range(0, a.shape[1], LEFT.columns):
                sums = subgroup.multiply_accumulate(subgroup.load(LEFT, a, i, k), subgroup.load(RIGHT, b, k, j), sums)
            subgroup.store(sums, out, i, j)


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def product(size):
    a, b, out = normal(3, size, size)
    ten_line_gemm(a, b, out)
    np.testing.assert_allclose(out, a @ b, atol=1e-3)
    peer = [lambda: kernels.gemm(a, b, out=out, threads=1)]
    return f"GEMM, {size} cubed", lambda: ten_line_gemm(a, b, out), "gemm", peer


def convolution_layer(side, channels, count):
    x, filters, bias, slope = normal(1, side, side, channels), normal(3, 3, channels, count), *normal(2, count)
    layer = convolution.layer((side, side), filters, bias, slope)

    def with_torch(order):
        images = torch.from_numpy(x).permute(0, 3, 1, 2).contiguous(memory_format=order)
        weights = torch.from_numpy(filters).permute(3, 2, 0, 1).contiguous(memory_format=order)
        offsets, slopes = torch.from_numpy(bias), torch.from_numpy(slope)
        return lambda: torch.nn.functional.prelu(
            torch.nn.functional.conv2d(images, weights, offsets, padding=1), slopes
        )

    peer = [with_torch(torch.channels_last), with_torch(torch.contiguous_format)]
    np.testing.assert_allclose(layer(x), peer[0]().permute(0, 2, 3, 1).numpy(), atol=5e-3)
    return f"3x3 convolution, {side}x{side}, {channels} to {count}", lambda: layer(x), "PyTorch", peer


CONTESTS = [
    *((product, (size,)) for size in (64, 100, 128, 192, 200, 256)),
    *(
        (convolution_layer, shape)
        for shape in ((56, 64, 64), (28, 128, 128), (14, 256, 256), (112, 32, 32), (112, 3, 64))
    ),
]


def compile_time():
    fresh, (a, b, out) = njit(ten_line_gemm.py_func), normal(3, 8, 8)
    start = perf_counter()
    fresh(a, b, out)
    seconds = perf_counter() - start
    np.testing.assert_allclose(out, a @ b, atol=1e-4)
    return {"case": "GEMM, compiling", "ours": duration(seconds)}


def contest(case, call, peer, setups):
    for each in setups:
        each()
    rounds = [[best_time(each, TURN_SECONDS) for each in (call, *setups)] for _ in range(ROUNDS)]
    ours, *others = map(min, zip(*rounds, strict=True))
    best = min(others)
    return {"case": case, "ours": duration(ours), "peer": peer, "theirs": duration(best), "ratio": times(best / ours)}


def main():
    torch.set_num_threads(1)
    with threadpool_limits(1), torch.inference_mode():
        print(table([compile_time(), *(contest(*prepare(*shape)) for prepare, shape in CONTESTS)]))


if __name__ == "__main__":
    main()
