"""`gemm` and `qgemm` as a NumPy user would write them, for `compare`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..activation.reference import activated
from ..runtime.operation import Arguments
from ..runtime.reference import Index, Reference, extended, precise_dot

_OPTIONS = ("a", "b", "activation", "dtype", "threads", "variant", "fast")


class _Product:
    def __init__(self, arguments: Arguments, result: np.ndarray, is_quantized: bool) -> None:
        self.shape, self.dtype, self.is_quantized = result.shape, result.dtype, is_quantized
        self.a, b, self.activation = arguments["a"], arguments["b"], arguments.get("activation")
        self.b = b if isinstance(b, np.ndarray) else b.unpack()
        self.terms = {name: value for name, value in arguments.items() if name not in _OPTIONS and value is not None}

    def _factors(self) -> tuple[np.ndarray, np.ndarray]:
        if not self.is_quantized:
            return self.a, self.b
        a_zero, b_zero = (np.asarray(self.terms.get(f"{name}_zero_point", 0), np.int32) for name in "ab")
        a_zero = a_zero[:, None] if a_zero.ndim == 1 and self.a.ndim > 1 else a_zero
        return np.subtract(self.a, a_zero, dtype=np.int32), np.subtract(self.b, b_zero, dtype=np.int32)

    def _epilogue(self, x: Any, term: Callable[[Any], Any], *, is_exact: bool) -> Any:
        """`term` makes an operand ready to meet `x`."""
        terms = self.terms
        if "alpha" in terms:
            x = x * term(terms["alpha"])
        if terms.get("beta"):
            x = x + term(terms["beta"]) * term(terms["out"])
        for name in filter(terms.__contains__, ("bias", "residual")):
            x = x + term(terms[name])
        if "scale" in terms:
            x = x * term(np.asarray(terms["scale"], np.float32))
        x = activated(self.activation, x, len(self.shape), term, is_exact=is_exact)
        if "gate" in terms:
            x = x * term(terms["gate"])
        if self.is_quantized and self.dtype.itemsize == 1:
            limits = np.iinfo(self.dtype)
            x = np.clip(np.rint(x) + term(terms.get("out_zero_point", 0)), limits.min, limits.max)
        return x

    def whole(self) -> Any:
        is_widened = not self.is_quantized and self.dtype.itemsize > max(self.a.itemsize, self.b.itemsize)
        x = np.matmul(*self._factors(), dtype=self.dtype if is_widened else None)
        return self._epilogue(x, lambda operand: operand, is_exact=False).astype(self.dtype, copy=False)

    def exactly_at(self, index: Index) -> np.ndarray:
        a, b = self._factors()
        rows = a[..., :, None, :] if a.ndim > 1 and b.ndim > 1 else a
        columns = b if b.ndim == 1 else b.swapaxes(-1, -2)[..., None, :, :] if a.ndim > 1 else b.swapaxes(-1, -2)
        left, right = (np.broadcast_to(side, (*self.shape, a.shape[-1]))[index] for side in (rows, columns))
        if self.dtype.kind in "iu" and self.dtype.itemsize == 8:  # only Python's integers hold these on every system
            sums = (left.astype(object) * right.astype(object)).sum(axis=-1, keepdims=True).reshape(-1)
            exact = self._epilogue(
                sums, lambda term: np.broadcast_to(term, self.shape)[index].astype(object), is_exact=True
            )
            return np.asarray(exact, np.longdouble)
        sums, pick = precise_dot(left, right), partial(extended, shape=self.shape, index=index)
        return self._epilogue(np.sign(sums) if self.dtype == bool else sums, pick, is_exact=True)


def product_reference(arguments: Arguments, result: np.ndarray, *, is_quantized: bool) -> Reference:
    product = _Product(arguments, result, is_quantized)
    a, b = product.a, product.b
    is_bare = not (is_quantized or product.terms or product.activation) and a.dtype == b.dtype == result.dtype
    run = partial(np.matmul, a, b) if is_bare else product.whole
    real_products = (1 + np.iscomplexobj(a)) * (1 + np.iscomplexobj(b)) * a.shape[-1] * result.size
    return Reference(run, product.exactly_at, a.shape[-1], 2 * real_products)
