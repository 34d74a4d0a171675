"""What the Numba types of objects that hold arrays have in common."""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import typeof_impl


def type_of_attribute(value: Any, context: Any) -> Any:
    """An array inside a global is constant data, as a global array is, so it must not be written."""
    held = typeof_impl(value, context)
    return held.copy(readonly=True) if isinstance(held, types.Array) and context.purpose.name == "constant" else held


def boxed_by(c: Any, function: Callable[..., Any], arguments: Sequence[ir.Value]) -> ir.Value:
    """The Python object `function(*arguments)`. It takes over the arguments' references."""
    callee = c.pyapi.unserialize(c.pyapi.serialize_object(function))
    result = c.pyapi.call_function_objargs(callee, arguments)
    for made in (callee, *arguments):
        c.pyapi.decref(made)
    return result
