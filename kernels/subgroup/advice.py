"""What to write where a tile is treated as an array or a number. Numba would only list the signatures that it knows."""

import operator
from typing import Any

import numpy as np
from numba import types
from numba.core.errors import TypingError
from numba.core.typing.templates import AttributeTemplate

from ..jit import numba_internals
from .kinds import TileType

# By the name of NumPy's function or method, or of Python's builtin.
_INSTEAD = {
    **{name: f"subgroup.{name}" for name in ("exp", "log", "rint", "sqrt", "transpose", "where")},
    **{name: f"subgroup.{name}" for name in ("fmax", "fmin", "maximum", "minimum")},
    **{name: f"subgroup.row_{name}" for name in ("argmax", "argmin")},
    **{name: f"subgroup.{name}imum, row_{name} or column_{name}" for name in ("max", "min")},
    "absolute": "abs(tile)",
    "any": "subgroup.any_of",
    "astype": "subgroup.cast",
    "bool": "subgroup.any_of(mask), or subgroup.where to choose element by element",
    "dot": "left @ right",
    "sum": "subgroup.row_sum or column_sum",
}


def _advice(function: Any, arguments: Any) -> str | None:
    if not any(isinstance(each, TileType) for each in arguments):
        return None
    name = getattr(function, "__name__", None)
    if function is operator.setitem or function == "static_setitem":
        if isinstance(arguments[0], TileType):
            return "a tile never changes; use subgroup.where to make another"
        return "a tile is not assigned to an array; use tile[row, column] for one number, or subgroup.store"
    if name in dir(operator) and any(isinstance(each, types.Complex) for each in arguments):
        return "tiles are real; keep the real and the imaginary parts in a tile each"
    if name in _INSTEAD:
        return f"{name} does not take a tile; use {_INSTEAD[name]}"
    if name in dir(operator) and any(isinstance(each, types.Array) for each in arguments):
        return "a tile does not combine with an array; make a tile of it with subgroup.load, load_row or load_column"
    if isinstance(function, np.ufunc):
        return f"np.{name} does not take a tile; use Python's operators and the functions of subgroup"
    return None


numba_internals.ADVISERS.append(_advice)


@numba_internals.infer_getattr
class _ArrayMethods(AttributeTemplate):
    key = TileType

    def generic_resolve(self, tile: TileType, name: str) -> None:
        if name in _INSTEAD:
            raise TypingError(f"a tile has no method {name}; use {_INSTEAD[name]}")
