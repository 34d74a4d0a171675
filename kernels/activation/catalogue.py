"""What `activation=` accepts, and the number by which compiled code knows each."""

import struct
from typing import Any

import numpy as np
from numba.extending import is_jitted

from ..jit.numba_internals import unless_jit_is_disabled
from ..runtime import accepted
from ..runtime.arguments import as_number, as_operand, as_whole_number
from ..runtime.call import ACTIVATION, Call
from ..runtime.operation import Signature
from .functions import BUILTINS
from .user_function import UserFunction

NAMED = tuple(name for name, builtin in BUILTINS.items() if not builtin.parameters)

# What the compiled entry knows these by. It takes any value that it knows as `activation`, so no user may hold one.
_PRELU, _CLAMP = object(), object()

_numbered: list[str | UserFunction | None] = [None, *BUILTINS]


class PReLU(accepted.CarriesOperands):
    """`x * slope` where `x < 0`, else `x`. `slope` broadcasts against the result; with `axis` it runs along that.

    >>> from tilejit import kernels
    >>> kernels.gemm([[1.0]], [[-4.0, -4.0, 4.0]], activation=PReLU([0.5, 0.25, 0.5])).tolist()
    [[-2.0, -1.0, 4.0]]
    """

    def __init__(self, slope: Any, axis: int | None = None) -> None:
        axis = None if axis is None else as_whole_number(axis, "axis")
        self._compiled = (_PRELU, axis, as_operand(slope, "slope"), None)

    @property
    def slope(self) -> Any:
        return self._compiled[2]

    @property
    def axis(self) -> int | None:
        return self._compiled[1]

    def __reduce__(self) -> tuple[Any, ...]:
        return PReLU, (self.slope, self.axis)

    def __repr__(self) -> str:
        return f"PReLU({self.slope!r}, axis={self.axis})"


class Clamp(accepted.CarriesOperands):
    """Holds each result between two numbers. NaN stays NaN.

    >>> from tilejit import kernels
    >>> kernels.gemm([[1.0]], [[-4.0, 3.0, 9.0]], activation=Clamp(0, 6)).tolist()
    [[0.0, 3.0, 6.0]]
    """

    def __init__(self, low: float, high: float) -> None:
        low, high = as_number(low, "low"), as_number(high, "high")
        if isinstance(low, complex) or isinstance(high, complex):
            raise TypeError(f"Clamp takes real numbers, but low is {low} and high is {high}")
        if not low <= high:
            raise ValueError(f"Clamp needs low <= high, but low is {low} and high is {high}")
        self._compiled = (_CLAMP, None, low, high)

    @property
    def low(self) -> float:
        return self._compiled[2]

    @property
    def high(self) -> float:
        return self._compiled[3]

    def __reduce__(self) -> tuple[Any, ...]:
        return Clamp, (self.low, self.high)

    def __repr__(self) -> str:
        return f"Clamp({self.low}, {self.high})"


def number_of(activation: Any) -> int:
    """The number of a name, of a `PReLU` or `Clamp`, or of a user's function."""
    if isinstance(activation, PReLU | Clamp):
        return _numbered.index("PReLU" if isinstance(activation, PReLU) else "Clamp")
    if isinstance(activation, str) and activation in NAMED:
        return _numbered.index(activation)
    if is_jitted(activation):
        if UserFunction(activation) not in _numbered:
            _numbered.append(UserFunction(activation))
        return _numbered.index(UserFunction(activation))
    choices = f"{', '.join(map(repr, NAMED))}, a PReLU, a Clamp, or a function of one number with @numba.njit"
    choices += unless_jit_is_disabled()
    raise (ValueError if isinstance(activation, str) else TypeError)(f"activation is {activation!r}; use {choices}")


def accept(activation: Any) -> None:
    """Check an activation, and let the compiled entry take it from now on."""
    number = number_of(activation)
    accepted.accept_option(ACTIVATION, getattr(activation, "_compiled", [activation])[0], number)


def from_number(number: int) -> str | UserFunction | None:
    return _numbered[number]


def raise_users_exception(call: Call) -> None:
    """Call the function again from Python on the input that failed, so that its own exception comes out."""
    function = from_number(Signature.of(call).activation)
    assert isinstance(function, UserFunction)
    (x,) = struct.unpack("d", struct.pack("q", call.failing_input))
    for (kind,) in (arguments[:1] for arguments in function.dispatcher.signatures):
        function.dispatcher(np.dtype(str(kind)).type(x) if str(kind) in ("float32", "float64") else x)
