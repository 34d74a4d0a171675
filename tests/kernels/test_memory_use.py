"""Sizes past 2^31, the working memory's bound, leaks, and running out."""

import contextlib
import gc
import mmap
import re
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from harness.plans import paths_of
from harness.processes import needs_linux, run

from tilejit import hwinfo, kernels

pytestmark = needs_linux
SIDE = 46342  # its square is past 2^31


def status(name):
    """In bytes."""
    return 1024 * int(re.search(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def untouched_zeros(shape, dtype):
    """Pages that are only read take no memory."""
    no_reserve = 0x4000
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE | no_reserve), dtype).reshape(shape)


def test_an_operand_of_over_two_billion_elements():
    a = untouched_zeros((SIDE, SIDE), np.int8)
    a[-1] = 1
    column = np.ones(SIDE, np.int8)
    assert kernels.gemm(a, column).tolist() == [0] * (SIDE - 1) + [SIDE]
    assert (kernels.gemm(column, a) == 1).all()
    assert kernels.gemm(a.ravel(), a.ravel()) == SIDE


def test_an_output_of_over_two_billion_elements():
    out = untouched_zeros((SIDE, SIDE), np.int8)
    column = (np.arange(SIDE) % 100).astype(np.int8)
    kernels.gemm(column[:, None], np.ones((1, SIDE), np.int8), out=out)
    assert (out[:, 0] == column).all() and (out[:, -1] == column).all() and (out[-1] == column[-1]).all()


def test_strides_of_over_four_gigabytes():
    far = untouched_zeros((3, (1 << 30) + 8), np.float32)
    x, out = far[:, :3], far[:, 3:6]
    x[...] = values = np.arange(-4, 5, dtype=np.float32).reshape(3, 3)
    assert (kernels.gemm(x, x.T, bias=x.T, out=out.T) == values @ values.T + values.T).all()
    assert (kernels.prelu(x.T, x[:, 0], out=out) == np.where(values.T < 0, values.T * values[:, 0], values.T)).all()


def test_prelu_on_more_than_the_caches_hold():
    rows = min(hwinfo.cache_params().last_level_cache_size, 1 << 28) // 4 // 1037 + 1
    x, slope = np.tile(np.float32([-2, 3])[np.arange(1037) % 2], (rows, 1)), np.arange(1037, dtype=np.float32)
    buffer = np.full(x.size + 2, 7, np.float32)
    for factor in (slope, np.float32(0.5)):
        result = kernels.prelu(x, factor, out=buffer[1:-1].reshape(x.shape))
        assert (result == np.where(x[0] < 0, x[0] * factor, x[0])).all() and buffer[0] == buffer[-1] == 7


def measure_extra_memory():
    big = np.ones((6000, 6000), np.float16)  # 72 MB, so a copy of any operand or a float32 result would show
    out, wide = np.ones_like(big), np.ones((6000, 12_000), np.int8)
    small = big[:200]
    products = [
        (small, big, out[:200]),
        (big.T, small.T, out[:, :200]),
        (big[:, :600], big[:600], out),
        (big.ravel(), big.ravel(), out[0, 0, ...]),
        (wide[:100], wide[::-1].T, out[:100]),
        (big[:100].view(">i2"), big.view(">i2"), out[:100].view(np.int16)),
    ]
    for a, b, result in products:
        paths_of("gemm", a, b, out=result, residual=result)  # compiles
    before = status("VmRSS")
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    for a, b, result in products:
        kernels.gemm(a, b, out=result, residual=result, threads=2)
    print(status("VmHWM") - before)


def test_extra_memory_is_under_32_megabytes_a_thread():
    assert int(run(measure_extra_memory)) < 2 * 32e6


def test_calls_leak_no_reference_and_no_memory():
    a, packed, activation = np.ones((9, 9)), kernels.pack(np.ones((9, 9))), kernels.PReLU(np.ones(9))
    out = np.ones((9, 9))

    def calls():
        for _ in range(300):
            kernels.gemm(a, packed, activation=activation, dtype=np.float64)
            kernels.gemm(a[0], a[0].tolist())
            kernels.gemm(out, a * 0, out=out)
            kernels.prelu(a, a[0])
            for bad in ({"bias": a[:2]}, {"bias": a[:2], "out": a}, {"activation": "none"}):
                with contextlib.suppress(ValueError):
                    kernels.gemm(a, a, **bad)

    def counts():
        gc.collect()
        return [sys.getrefcount(each) for each in (a, out, packed, activation, activation.slope, a.dtype)]

    calls()
    before = counts()
    tracemalloc.start()
    try:
        calls()
        assert counts() == before
        assert tracemalloc.get_traced_memory()[0] < 8000
    finally:
        tracemalloc.stop()


def run_out_of_memory():
    import resource

    big, out = np.ones((3000, 3000), np.float32), np.ones((300, 300), np.float16)
    a = big[:300, :300].astype(np.float16)
    kernels.gemm(big[:1, :1], big[:1, :1], out=big[:1, :1])
    paths_of("gemm", big, big)  # compiles
    paths_of("gemm", a, a, out=out)
    limits = resource.getrlimit(resource.RLIMIT_AS)

    def leave(megabytes):
        resource.setrlimit(resource.RLIMIT_AS, (status("VmSize") + (megabytes << 20), limits[1]))

    leave(12)
    for options in ({}, {"out": big}):  # no room for the result, and none for the copy of an operand
        with pytest.raises(MemoryError):
            kernels.gemm(big, big, **options)
    with pytest.raises(MemoryError):  # none for the working memory
        kernels.gemm(a, a, out=out, threads=1)
    assert (big[:, 0] == 1).all() and (out == 1).all()
    leave(40)  # enough for one thread, which then does it all
    assert (kernels.gemm(a, a, out=out, threads=4) == 300).all()
    resource.setrlimit(resource.RLIMIT_AS, limits)
    assert (kernels.gemm(a, a, threads=4) == 300).all()


def test_a_memory_cap_gives_memory_errors():
    run(run_out_of_memory)


def test_small_packed_matrices_take_their_own_size_and_give_it_back():
    ones, huge_page = np.ones((300, 256), np.float32), 2 << 20
    kernels.gemm(ones[:, 0], kernels.pack(ones))
    before = status("RssAnon")
    layers = [kernels.pack(ones) for _ in range(400)]  # more than one mapping
    size = sum(each.nbytes for each in layers)
    assert size == 400 * ones.nbytes
    assert status("RssAnon") - before < 1.02 * size + 2 * huge_page
    del layers[1::2], layers[1::2]
    assert status("RssAnon") - before < 1.02 * size / 4 + 2 * huge_page
    assert all((kernels.gemm(ones[:, 0], each) == 300).all() for each in layers)


def test_threads_that_pack_and_drop_matrices_get_memory_of_their_own():
    def keep_every_third(first):
        packed = (kernels.pack(np.full((260, 64), number, np.float32)) for number in range(first, first + 300))
        return list(islice(packed, 0, None, 3))

    with ThreadPoolExecutor(4) as pool:
        kept = [each for part in pool.map(keep_every_third, range(0, 1200, 300)) for each in part]
    assert [np.unique(each.unpack()).tolist() for each in kept] == [[number] for number in range(0, 1200, 3)]


def check_peaks_of_packing(path):
    def peak_is_small(make):
        Path("/proc/self/clear_refs").write_text("5")
        before, packed = status("VmRSS"), make()
        assert status("VmHWM") - before < 1.2 * packed.nbytes + (24 << 20)

    kernels.set_num_threads(2)
    b = np.ones((8192, 4096), np.float32)
    codes = np.ones(b.shape, np.uint8)
    peak_is_small(lambda: kernels.pack(b.T, np.float16))
    peak_is_small(lambda: kernels.quantize(b.reshape(-1, 64)))
    peak_is_small(lambda: kernels.quantize(b, 4))
    peak_is_small(lambda: kernels.PackedMatrix.from_codes(codes, 1, bits=4, block=32, zero_points=3))
    peak_is_small(lambda: kernels.load(path)["b"])
    peak_is_small(lambda: kernels.pack_filters(b.reshape(2048, -1, 4, 4), dtype=np.float16))
    packed, tall = kernels.pack(b), kernels.pack(b.reshape(-1, 256))
    peak_is_small(lambda: kernels.quantize(packed))
    peak_is_small(lambda: kernels.quantize(tall))


def test_packing_holds_no_second_copy(tmp_path):
    kernels.save(path := str(tmp_path / "weights"), {"b": kernels.pack(np.ones((4096, 4096), np.float32))})
    run(check_peaks_of_packing, path, TILEJIT_ISA="portable")  # which packs the file again
