"""Many threads making mixed calls at once, each checked bit for bit against what it gave alone."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from tilejit import kernels

from . import reference
from .arrays import BFLOAT16, random_values
from .generated import softsign


def checked_calls():
    """Pairs of a call and its result, which has been compared with the reference."""
    rng, pairs = np.random.default_rng(0), []

    def add_product(a_shape, b_shape, dtype, prepare=np.asarray, **options):
        a, b = random_values(rng, a_shape, dtype, 10), random_values(rng, b_shape, dtype, 10)
        call = partial(kernels.gemm, a, prepare(b), **options)
        slack = (
            reference.quantization_slack(a, b) + abs(a) @ abs(getattr(prepare(b), "unpack", b.copy)() - b)
            if dtype == "f4"
            else 0
        )
        reference.check_gemm(call(), a, b, slack=slack * (prepare is kernels.quantize), **options)
        pairs.append((call, call()))

    add_product((7, 7), (7, 7), "f8")
    add_product((300, 600), (600, 260), "f4", bias=1.5, activation="gelu")
    add_product((64, 96), (96, 128), "f4", np.asfortranarray, activation=softsign)
    add_product((16, 9000), (9000, 16), "f8")
    add_product((5000, 3, 3), (5000, 3, 3), "f4")
    add_product((48, 512), (512, 256), BFLOAT16, kernels.pack)
    add_product((12, 512), (512, 256), "f4", kernels.quantize)
    add_product((96, 200), (200, 128), "i8")

    a, b = random_values(rng, (96, 300), np.uint8), random_values(rng, (300, 128), np.int8)
    options = {"a_zero_point": 128, "scale": 0.001, "out_zero_point": 3}
    pairs.append((partial(kernels.qgemm, a, b, dtype=b.dtype, **options), reference.qgemm(a, b, b.dtype, **options)))
    x = random_values(rng, (30_000, 10), np.float16)
    pairs.append((partial(kernels.prelu, x, x[0]), reference.prelu(x, x[0])))

    square = random_values(rng, (96, 96), np.int8, 3).astype(np.float32)

    def squared_in_place(threads):
        copy = square.copy()
        return kernels.gemm(copy, copy, out=copy, threads=threads)

    def packed_afresh(threads):
        return kernels.gemm(square.tolist(), kernels.pack(square), dtype=np.float32, threads=threads)

    def refused(threads):
        try:
            return kernels.gemm(square, square, bias=square[0, 1:], threads=threads)
        except ValueError:
            return square

    return [*pairs, (squared_in_place, square @ square), (packed_afresh, square @ square), (refused, square)]


def hammer(pairs, callers, *, calls_each=float("inf"), seconds=float("inf")):
    """Returns how many calls were made."""
    end = time.monotonic() + seconds

    def caller(seed):
        rng, count = np.random.default_rng(seed), 0
        while count < calls_each and time.monotonic() < end:
            call, expected = pairs[rng.integers(len(pairs))]
            assert call(threads=int(rng.integers(1, 5))).tobytes() == expected.tobytes(), call
            count += 1
        return count

    with ThreadPoolExecutor(callers) as executor:
        return sum(executor.map(caller, range(callers)))
