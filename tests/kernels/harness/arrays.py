"""Random arrays, laid out in odd ways against inaccessible pages, with sentinels in their gaps."""

import ctypes
import mmap
import os

import ml_dtypes
import numpy as np

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
FLOATS = [np.dtype(np.float32), np.dtype(np.float64), np.dtype(np.float16), BFLOAT16]
COMPLEX = [np.dtype(np.complex64), np.dtype(np.complex128)]
BYTES = [np.dtype(np.int8), np.dtype(np.uint8)]
INTEGERS = [np.dtype(f"{kind}{size}") for size in (1, 2, 4, 8) for kind in "iu"]
ALL_TYPES = [*FLOATS, *INTEGERS, np.dtype(bool)]

LAYOUTS = ("rows", "columns", "padded", "stack inside", "strided", "reversed", "odd bytes", "swapped", "broadcast")
_SENTINEL = 0xFF  # a NaN in every float type, so a stray read spoils the result


def is_float(dtype):
    return np.dtype(dtype).kind not in "biu"


def random_values(rng, shape, dtype, bits=64):
    """Normal floats or complex numbers, or integers of up to `bits` bits."""
    dtype = np.dtype(dtype)
    if dtype.kind == "c":
        return np.asarray(rng.standard_normal(shape) + 1j * rng.standard_normal(shape)).astype(dtype)
    if is_float(dtype):
        return np.asarray(rng.standard_normal(shape)).astype(dtype)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.2)
    low, high = max(np.iinfo(dtype).min, -(1 << bits)), min(np.iinfo(dtype).max, (1 << bits) - 1)
    return np.asarray(rng.integers(low, high, shape, dtype, endpoint=True))


def _guarded_bytes(size, at_end):
    """`size` bytes that touch an inaccessible page at one end, and all the accessible bytes around them."""
    page = mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, -(-size // page) * page + 2 * page), np.uint8)
    for guard in (memory.ctypes.data, memory.ctypes.data + memory.size - page):
        _forbid(ctypes.c_void_p(guard), ctypes.c_size_t(page))
    inside = memory[page:-page]
    inside[:] = _SENTINEL
    return inside, inside.size - size if at_end else 0


_system = ctypes.CDLL(None if os.name == "posix" else "kernel32")
_PAGE_NOACCESS = 1


def _forbid(address, size):
    if os.name == "posix":
        assert _system.mprotect(address, size, 0) == 0
    else:
        assert _system.VirtualProtect(address, size, _PAGE_NOACCESS, ctypes.byref(ctypes.c_ulong()))


def _strides(shape, size, layout):
    axes = list(range(len(shape)))[::-1]
    if layout == "columns":
        axes[:2] = axes[:2][::-1]
    if layout == "stack inside":
        axes.reverse()
    step = {"strided": 2 * size, "reversed": -size, "odd bytes": size + 3}.get(layout, size)
    strides = [0] * len(shape)
    for axis in axes:
        strides[axis] = step
        step = step * max(shape[axis], 1) + {"padded": 3 * size, "odd bytes": 1}.get(layout, 0)
    return strides


def placed(values, layout="rows", at_end=True):
    """A copy of `values` in one of LAYOUTS. "broadcast" repeats the first row, and so changes the values."""
    values = np.asarray(values)
    if layout == "broadcast" and values.ndim:
        return np.broadcast_to(placed(values[:1], "rows", at_end), values.shape)
    dtype = values.dtype.newbyteorder() if layout == "swapped" and values.dtype != BFLOAT16 else values.dtype
    if not values.size:
        return values.astype(dtype)
    strides = _strides(values.shape, dtype.itemsize, layout)
    reaches = [stride * (extent - 1) for stride, extent in zip(strides, values.shape, strict=True)]
    memory, start = _guarded_bytes(sum(map(abs, reaches)) + dtype.itemsize, at_end)
    array = np.ndarray(values.shape, dtype, memory, start - sum(min(reach, 0) for reach in reaches), strides)
    array[...] = values
    return array


def take_result(out):
    """The values of a `placed` array, once it is clear that nothing around or between them was written."""
    result = out.astype(out.dtype.newbyteorder("=")) if out.dtype != BFLOAT16 else out.copy()
    if out.size:
        for part in (out.real, out.imag) if out.dtype.kind == "c" else (out,):
            part.view(f"i{part.itemsize}")[...] = -1
        assert (out.base[mmap.PAGESIZE : -mmap.PAGESIZE] == _SENTINEL).all(), "bytes outside out were written"
    return result
