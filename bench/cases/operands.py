"""The arrays of a case: the same values, layout and alignment in every library's process."""

from dataclasses import dataclass
from math import prod

import numpy as np

from .case import F32, I32, NORMALIZATIONS, Case, Shape

CACHE_LINE = 64
# Large arrays repeat their values, which is quicker than drawing them all. A prime period keeps the rows different.
PERIOD = 100_003
INPUT_ZERO_POINT = 120


def aligned(shape: Shape, dtype: np.dtype) -> np.ndarray:
    """An array on a cache line, with its pages touched and filled with a value that no right answer has throughout."""
    size = prod(shape) * dtype.itemsize
    memory = np.full(size + CACHE_LINE, 0x55, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE
    return memory[start : start + size].view(dtype).reshape(shape)


@dataclass
class Operands:
    case: Case
    a: np.ndarray
    b: np.ndarray
    bias: np.ndarray | None = None
    slope: np.ndarray | None = None  # of a layer's PReLU
    scale: np.ndarray | None = None  # of an int8 layer, by column

    def new_result(self, dtype: np.dtype | None = None) -> np.ndarray:
        return aligned(self.case.result, dtype or self.case.types[2])

    @property
    def matrices(self) -> tuple[np.ndarray, np.ndarray]:
        """a and b, with vectors seen as one row and one column."""
        return np.atleast_2d(self.a), self.b[:, None] if self.b.ndim == 1 else self.b

    @property
    def broadcast_slope(self) -> np.ndarray:
        """The slopes of a "prelu" case, shaped to broadcast against a."""
        return self.b.reshape(-1, *[1] * (self.a.ndim - 1 - self.case.axis % self.a.ndim))

    @property
    def out_zero_point(self) -> int:
        """As converters choose it: after ReLU no value is negative."""
        return 0 if self.case.activation == "relu" else 128


def make_operands(case: Case) -> Operands:
    """Floats are normal, with b scaled so that results are near one."""
    rng = np.random.default_rng(0)

    def array(shape: Shape, dtype: np.dtype, layout: str = "C", spread: float = 1) -> np.ndarray:
        if layout == "T":
            return array((*shape[:-2], shape[-1], shape[-2]), dtype, "C", spread).swapaxes(-1, -2)
        if layout in "WS":
            parent = array((*shape[:-1], 2 * shape[-1]), dtype, "C", spread)
            return parent[..., : shape[-1]] if layout == "W" else parent[..., ::2]
        count = min(prod(shape), PERIOD)
        if dtype.kind in "iu":
            limits = np.iinfo(dtype)
            high = case.magnitude or limits.max
            low = max(-high, limits.min) if case.magnitude else limits.min
            values = rng.integers(low, high, count, dtype, endpoint=True)
        elif dtype.kind == "c":
            values = rng.normal(0, spread * 0.5**0.5, 2 * count).view(complex).astype(dtype)
        else:
            values = rng.normal(0, spread, count).astype(dtype)
        result = aligned(shape, dtype)
        flat = result.reshape(-1)
        for start in range(0, flat.size, count):
            flat[start : start + count] = values[: flat.size - start]
        return result

    a_type, b_type, result_type = case.types
    if case.operation == "prelu":
        return Operands(case, array(case.a, a_type), array(case.b, b_type, spread=0.25))
    if case.operation == "softmax":
        return Operands(case, array(case.a, a_type, spread=2), np.empty(case.b, b_type))
    if case.operation in NORMALIZATIONS:
        x, weight = array(case.a, a_type), array(case.b, b_type)
        return Operands(case, x, weight, array(case.b, b_type) if case.bias else None)
    if case.layout == "gram":
        b = array(case.b, b_type, spread=case.k**-0.5)
        return Operands(case, b.T, b)
    operands = Operands(
        case, array(case.a, a_type, case.layout[0]), array(case.b, b_type, case.layout[1], case.k**-0.5)
    )
    if case.operation == "int8_layer":
        deviation = 74 * 74 * case.k**0.5  # of a sum of products of uniform bytes
        operands.bias = rng.normal(0, deviation / 4, case.n).astype(I32)
        operands.scale = (rng.uniform(20, 50, case.n) / deviation).astype(F32)
    elif case.bias:
        operands.bias = array((case.n,), result_type)
    if case.activation == "prelu":
        operands.slope = array((case.n,), result_type, spread=0.25)
    return operands
