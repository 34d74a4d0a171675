"""Each activation's arithmetic, on vectors. All keep NaN."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..dtypes import F16, I16
from ..simd.elementary import exp, exp_of_negative, expm1, times_normal_tail
from ..simd.value import Value


def relu(x: Value) -> Value:
    return x.at_least(0)


def clamp(x: Value, low: Value, high: Value) -> Value:
    return x.at_least(low).at_most(high)


def prelu(x: Value, slope: Value) -> Value:
    """A selection and not a sum of two parts, so that an infinite slope spares the positive inputs."""
    if x.element == F16:  # the bits of -0 are the least int16, and a NaN times the slope is NaN anyway
        return ((x.view(I16) - 1) < -1).select(x.code.isa.multiply_float16(x, slope), x)
    return x * (x < 0).select(slope, 1)


def sigmoid(x: Value) -> Value:
    small = exp_of_negative(-abs(x))
    return (x < 0).select(small, 1) / (small + 1)


def tanh(x: Value) -> Value:
    shortfall = expm1(abs(x) * -2)
    return (shortfall / (shortfall + 2)).apply("copysign", x)


def _gated(x: Value, gate: Value) -> Value:
    """`x * gate` for a gate that closes faster than x falls, so that minus infinity gives zero."""
    return x.at_least(float(np.finfo(x.element.dtype).min)) * gate


def silu(x: Value) -> Value:
    return _gated(x, sigmoid(x))


def gelu(x: Value) -> Value:
    return relu(x) - times_normal_tail(abs(x))


def gelu_tanh(x: Value) -> Value:
    factor = math.sqrt(8 / math.pi)
    return _gated(x, sigmoid(x * x.code.isa.multiply_add(x * x, 0.044715 * factor, factor)))


class Builtin(NamedTuple):
    """`apply` takes x and then `parameters` more values. `cycles` is its rough cost for one vector."""

    apply: Callable[..., Value]
    cycles: int
    parameters: int = 0


BUILTINS = {
    "relu": Builtin(relu, 1),
    "gelu": Builtin(gelu, 15),
    "gelu_tanh": Builtin(gelu_tanh, 14),
    "silu": Builtin(silu, 12),
    "sigmoid": Builtin(sigmoid, 12),
    "tanh": Builtin(tanh, 12),
    "PReLU": Builtin(prelu, 1, parameters=1),
    "Clamp": Builtin(clamp, 1, parameters=2),
    "exp": Builtin(exp, 7),
    "sqrt": Builtin(lambda x: x.apply("sqrt"), 6),
}
