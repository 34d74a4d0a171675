"""The same calls as a NumPy user would write them: whole, to be timed, or at a few places in extended precision."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..activation.catalogue import Clamp, PReLU
from ..runtime.arguments import as_array
from .workloads import Workload

Index = tuple[np.ndarray, ...]


def _gelu_tanh(x: Any) -> Any:
    return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


_NAMED: dict[str, Callable[[Any], Any]] = {
    "relu": lambda x: np.maximum(x, 0),
    "gelu": _gelu_tanh,  # NumPy has no erf
    "gelu_tanh": _gelu_tanh,
    "silu": lambda x: x / (1 + np.exp(-x)),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "tanh": np.tanh,
}


class InNumPy:
    """A workload whose result has this `shape` and `dtype`. Calling it gives NumPy's whole result."""

    def __init__(self, workload: Workload, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self.op, self.shape, self.dtype = workload.op, shape, dtype
        given = {name: value for name, value in workload.options.items() if value is not None}
        self.activation = given.get("activation")
        self.a = as_array(workload.operands[0], "a")
        if self.op == "prelu":
            self.activation = PReLU(workload.operands[1], given.get("axis"))
        else:
            b = workload.operands[1]
            self.b = b.unpack() if hasattr(b, "unpack") else as_array(b, "b")
        self.terms = {
            name: value if isinstance(value, int | float) else as_array(value, name).copy()
            for name, value in given.items()
            if name not in ("activation", "axis", "dtype", "threads", "variant")
        }

    def _factors(self) -> tuple[np.ndarray, np.ndarray]:
        if self.op == "gemm":
            return self.a, self.b
        a_zero, b_zero = (np.asarray(self.terms.get(f"{name}_zero_point", 0), np.int32) for name in "ab")
        a_zero = a_zero[:, None] if a_zero.ndim == 1 and self.a.ndim > 1 else a_zero
        return self.a - a_zero, self.b - b_zero

    def _activate(self, x: Any, term: Callable[[Any], Any]) -> Any:
        activation = self.activation
        if isinstance(activation, PReLU):
            slope = activation.slope
            if activation.axis is not None and np.ndim(slope):
                slope = slope.reshape(-1, *[1] * (len(self.shape) - 1 - activation.axis % len(self.shape)))
            return np.where(x < 0, x * term(slope), x)
        if isinstance(activation, Clamp):
            return np.clip(x, activation.low, activation.high)
        if isinstance(activation, str) and not (activation == "gelu" and x.dtype == np.longdouble):
            return _NAMED[activation](x)
        function = activation if callable(activation) else lambda x: x / 2 * math.erfc(-x / math.sqrt(2))
        return x if activation is None else np.vectorize(function, [float])(np.asarray(x, float))

    def _finish(self, x: Any, term: Callable[[Any], Any]) -> Any:
        """`term` makes an operand ready to meet `x`."""
        terms = self.terms
        if "alpha" in terms:
            x = x * term(terms["alpha"])
        if terms.get("beta"):
            x = x + term(terms["beta"]) * term(terms["out"])
        for name in terms.keys() & {"bias", "residual"}:
            x = x + term(terms[name])
        if "scale" in terms:
            x = x * term(np.asarray(terms["scale"], np.float32))
        x = self._activate(x, term)
        if self.op == "qgemm" and self.dtype.itemsize == 1:
            limits = np.iinfo(self.dtype)
            x = np.clip(np.rint(x) + term(terms.get("out_zero_point", 0)), limits.min, limits.max)
        return x

    def __call__(self) -> Any:
        x = self.a
        if self.op != "prelu":
            is_widened = self.op == "gemm" and self.dtype.itemsize > max(self.a.itemsize, self.b.itemsize)
            x = np.matmul(*self._factors(), dtype=self.dtype if is_widened else None)
        return self._finish(x, lambda operand: operand).astype(self.dtype, copy=False)

    def exactly_at(self, index: Index) -> np.ndarray:
        def pick(operand: Any) -> np.ndarray:
            return np.broadcast_to(operand, self.shape)[index].astype(np.longdouble)

        if self.op == "prelu":
            return self._finish(pick(self.a), pick)
        a, b = self._factors()
        rows = a[..., :, None, :] if a.ndim > 1 and b.ndim > 1 else a
        columns = b if b.ndim == 1 else b.swapaxes(-1, -2)[..., None, :, :] if a.ndim > 1 else b.swapaxes(-1, -2)
        left, right = (np.broadcast_to(side, (*self.shape, a.shape[-1]))[index] for side in (rows, columns))
        sums = (left.astype(np.longdouble) * right.astype(np.longdouble)).sum(axis=-1)
        return self._finish(np.sign(sums) if self.dtype == bool else sums, pick)
