"""One problem to time, as plain data that can be sent to a worker."""

from dataclasses import dataclass
from math import prod

import ml_dtypes
import numpy as np

F16, BF16, F32, F64 = map(np.dtype, (np.float16, ml_dtypes.bfloat16, np.float32, np.float64))
I8, U8, I16, I32, I64 = map(np.dtype, (np.int8, np.uint8, np.int16, np.int32, np.int64))

Shape = tuple[int, ...]
Types = tuple[np.dtype, np.dtype, np.dtype]


@dataclass(frozen=True)
class Case:
    """The operations are:

    - "product": `a @ b`, both given at run time;
    - "layer": `activation(a @ b + bias)` with constant weights `b`;
    - "int8_layer": the same on uint8 rows and int8 weights, requantized to uint8;
    - "quantized": `a @ b` on floats, with constant weights that each library quantizes to `bits`;
    - "prelu": of `a`, with the slopes `b` along `axis`.

    `layout` has a letter an operand: C for contiguous, T for a transposed view, W for a window on a wider matrix and
    S for every second column of one. "gram" is `b.T @ b`.
    """

    operation: str
    a: Shape
    b: Shape
    types: Types  # of a, b and the result
    layout: str = "CC"
    magnitude: int | None = None  # of integers; None is the type's whole range
    allocate: bool = False  # the call returns a new array, where the library has such a call
    bias: bool = False
    activation: str | None = None
    bits: int | None = None
    block: int | None = None
    axis: int = -1
    model: str = ""

    @property
    def m(self) -> int:
        return self.a[-2] if len(self.a) > 1 else 1

    @property
    def k(self) -> int:
        return self.a[-1]

    @property
    def n(self) -> int:
        return self.b[-1] if len(self.b) > 1 else 1

    @property
    def stack(self) -> Shape:
        return np.broadcast_shapes(self.a[:-2], self.b[:-2])

    @property
    def result(self) -> Shape:
        if self.operation == "prelu":
            return self.a
        return self.stack + self.a[-2:-1] + (self.b[-1:] if len(self.b) > 1 else ())

    @property
    def is_integer(self) -> bool:
        return self.types[0].kind in "iu"

    @property
    def work(self) -> int:
        """Multiply-adds; each counts as two operations. A symmetric result needs only one triangle."""
        if self.layout == "gram":
            return self.n * (self.n + 1) // 2 * self.k
        return 0 if self.operation == "prelu" else prod(self.result) * self.k

    @property
    def footprint(self) -> int:
        """Bytes that must be read or written at least once."""
        a, b, result = (prod(s) * t.itemsize for s, t in zip((self.a, self.b, self.result), self.types, strict=True))
        if self.bits:
            b = prod(self.b) * self.bits // 8
        return (0 if self.layout == "gram" else a) + b + result

    @property
    def name(self) -> str:
        a, b = ("x".join(map(str, shape)) for shape in (self.a, self.b))
        words = [
            "*".join(dict.fromkeys(_short(dtype) for dtype in self.types[:2])),
            f"{a} axis {self.axis}" if self.operation == "prelu" else f"{a}@{b}",
            self.layout != "CC" and self.layout,
            self.magnitude and f"to {self.magnitude}",
            self.allocate and "new",
            self.activation,
            self.bits and f"q{self.bits}" + (f"/{self.block}" if self.block else ""),
            self.model and f"({self.model})",
        ]
        return " ".join(word for word in words if word)


def _short(dtype: np.dtype) -> str:
    return dtype.name.replace("float", "f").replace("uint", "u").replace("int", "i")


def product(m: int, k: int, n: int, dtype: np.dtype | Types = F32, stack: Shape = (), **options: object) -> Case:
    """An m x k matrix times a k x n one, or a stack of each."""
    return Case("product", (*stack, m, k), (*stack, k, n), types_of(dtype), **options)


def layer(m: int, k: int, n: int, dtype: np.dtype | Types, activation: str | None, model: str = "") -> Case:
    """m rows through constant k x n weights, a bias and an activation."""
    types = types_of(dtype)
    operation = "int8_layer" if types[0] == U8 else "layer"
    return Case(operation, (m, k), (k, n), types, bias=True, activation=activation, model=model)


def prelu(shape: Shape, axis: int, dtype: np.dtype, model: str = "") -> Case:
    return Case("prelu", shape, (shape[axis],), types_of(dtype), axis=axis, model=model)


def types_of(dtype: np.dtype | Types) -> Types:
    return dtype if isinstance(dtype, tuple) else (dtype, dtype, dtype)
