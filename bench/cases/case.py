"""The cases of products, layers and operations on rows."""

from dataclasses import dataclass
from math import prod
from typing import TYPE_CHECKING, ClassVar

import ml_dtypes
import numpy as np

if TYPE_CHECKING:
    from .operands import Operands
    from .reference import Reference

F16, BF16, F32, F64 = map(np.dtype, (np.float16, ml_dtypes.bfloat16, np.float32, np.float64))
I8, U8, I16, I32, I64 = map(np.dtype, (np.int8, np.uint8, np.int16, np.int32, np.int64))

Shape = tuple[int, ...]
Types = tuple[np.dtype, np.dtype, np.dtype]

NORMALIZATIONS = ("softmax", "layer_norm", "rms_norm")
EPS = float(F32.type(1e-5))  # ONNX holds it in float32


@dataclass(frozen=True)
class Case:
    """The operations are:

    - "product": `a @ b`, both given at run time;
    - "layer": `activation(a @ b + bias)` with constant weights `b`;
    - "int8_layer": the same on uint8 rows and int8 weights, requantized to uint8;
    - "quantized": `a @ b` on floats, with constant weights that each library quantizes to `bits`;
    - "prelu": of `a`, with the slopes `b` along `axis`;
    - "softmax": of `a`, along `axis`;
    - "layer_norm" and "rms_norm": of the rows of `a`, with the weights `b`.

    `layout` has a letter an operand: C for contiguous, T for a transposed view, W for a window on a wider matrix and
    S for every second column of one. "gram" is `b.T @ b`.
    """

    folder: ClassVar[str] = ""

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
    def is_product(self) -> bool:
        return self.operation not in ("prelu", *NORMALIZATIONS)

    @property
    def result(self) -> Shape:
        if not self.is_product:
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
        return prod(self.result) * self.k if self.is_product else 0

    @property
    def footprint(self) -> int:
        """Bytes that must be read or written at least once."""
        a, b, result = (prod(s) * t.itemsize for s, t in zip((self.a, self.b, self.result), self.types, strict=True))
        if self.bits:
            b = prod(self.b) * self.bits // 8
        return (0 if self.layout == "gram" else a) + b + result

    @property
    def arithmetic(self) -> np.dtype:
        """The narrowest that holds the case's values."""
        dtype = self.types[0]
        if self.bits or dtype in (I8, U8):
            return I8
        if not self.is_integer:
            return dtype if dtype in (F64, BF16) else F32
        magnitude = self.magnitude or np.iinfo(dtype).max
        return I8 if magnitude < 2**7 else I16 if magnitude < 2**15 else F32 if dtype == I32 else F64

    @property
    def name(self) -> str:
        a, b = ("x".join(map(str, shape)) for shape in (self.a, self.b))
        words = [
            "*".join(dict.fromkeys(short_name(dtype) for dtype in self.types[:2])),
            self.operation in NORMALIZATIONS and self.operation,
            f"{a}@{b}" if self.is_product else a,
            (self.operation == "prelu" or self.axis != -1) and f"axis {self.axis}",
            self.layout != "CC" and self.layout,
            self.magnitude and f"to {self.magnitude}",
            self.allocate and "new",
            self.activation,
            self.bits and f"q{self.bits}" + (f"/{self.block}" if self.block else ""),
            self.model and f"({self.model})",
        ]
        return " ".join(word for word in words if word)

    def operands(self) -> "Operands":
        from .operands import make_operands  # which imports this module

        return make_operands(self)

    def reference(self, operands: "Operands") -> "Reference":
        from .reference import Reference

        return Reference(operands)


def short_name(dtype: np.dtype) -> str:
    return dtype.name.replace("float", "f").replace("complex", "c").replace("uint", "u").replace("int", "i")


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


def normalization(operation: str, shape: Shape, dtype: np.dtype = F32, axis: int = -1, model: str = "") -> Case:
    """Both norms have weights, and layer norm a bias too."""
    weights = (0,) if operation == "softmax" else shape[-1:]
    return Case(operation, shape, weights, types_of(dtype), bias=operation == "layer_norm", axis=axis, model=model)


def types_of(dtype: np.dtype | Types) -> Types:
    return dtype if isinstance(dtype, tuple) else (dtype, dtype, dtype)
