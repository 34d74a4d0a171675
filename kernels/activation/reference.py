"""Each activation as a NumPy user would write it."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .catalogue import Clamp, PReLU


def _gelu_tanh(x: Any) -> Any:
    return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


_NAMED: dict[str, Callable[[Any], Any]] = {
    "relu": lambda x: np.maximum(x, 0),
    "gelu": _gelu_tanh,  # NumPy has no erf
    "gelu_tanh": _gelu_tanh,
    "silu": lambda x: x / (1 + np.exp(-x)),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "tanh": np.tanh,
    "exp": np.exp,
    "sqrt": np.sqrt,
}


def activated(activation: Any, x: Any, ndim: int, term: Callable[[Any], Any], *, is_exact: bool) -> Any:
    """`x` is a result of `ndim` axes, or some places of it. `term` makes a slope ready to meet it."""
    if isinstance(activation, PReLU):
        slope = activation.slope
        if activation.axis is not None and np.ndim(slope):
            slope = slope.reshape(-1, *[1] * (ndim - 1 - activation.axis % ndim))
        return np.where(x < 0, x * term(slope), x)
    if isinstance(activation, Clamp):
        return np.clip(x, activation.low, activation.high)
    if isinstance(activation, str) and not (activation == "gelu" and is_exact):
        return _NAMED[activation](x)
    function = activation if callable(activation) else lambda x: x / 2 * math.erfc(-x / math.sqrt(2))
    return x if activation is None else np.vectorize(function, [float])(np.asarray(x, float))
