"""Makes a public function of a formula."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ...jit.native import Function
from ...runtime.builtin import public
from ...runtime.call import NUMBER
from ...runtime.operation import Arguments, Operation, Slot
from ...runtime.reference import Index, Reference
from .checks import DEFAULT_EPS, FAILURES, check
from .driver import run
from .explain import describe, explain
from .kernel import Formula
from .select import FORMULAS, result_type
from .slots import BIAS, EPS, WEIGHT, X

_SLOTS = {"x": Slot(X, may_be_out=True), "weight": Slot(WEIGHT), "bias": Slot(BIAS), "eps": Slot(EPS, NUMBER)}
_EVERYDAY_LENGTHS = 10, 64, 768  # one for each form


def _reference(formula: Formula, arguments: Arguments, result: np.ndarray) -> Reference:
    x, axis = arguments["x"], arguments.get("axis", -1)
    weight, bias, eps = arguments.get("weight"), arguments.get("bias"), arguments.get("eps", DEFAULT_EPS)

    def in_numpy(rows: np.ndarray, axis: int) -> np.ndarray:
        values = formula.in_numpy(rows, axis, eps)
        values = values if weight is None else values * weight.astype(rows.dtype, copy=False)
        return values if bias is None else values + bias.astype(rows.dtype, copy=False)

    def whole() -> np.ndarray:
        rows = x.astype(np.float32) if x.itemsize < 4 else x
        return in_numpy(rows, axis).astype(result.dtype, copy=False) if x.size else result

    def exactly_at(index: Index) -> np.ndarray:
        others = list(index)
        columns = others.pop(axis)
        if not len(columns):
            return np.empty(0, np.longdouble)
        rows = np.broadcast_to(np.moveaxis(x, axis, -1)[tuple(others)], (len(columns), x.shape[axis]))
        return in_numpy(rows.astype(np.longdouble), -1)[np.arange(len(columns)), columns]

    return Reference(whole, exactly_at, x.shape[axis], formula.operations * x.size)


def _everyday(names: list[str], make: Callable[..., np.ndarray]) -> list[Arguments]:
    vectors = [name for name in names if name in ("weight", "bias")]
    return [{"x": make(64, length)} | dict.fromkeys(vectors, make(length)) for length in _EVERYDAY_LENGTHS]


def normalization(formula: Formula) -> Callable[[Function], Function]:
    """As `public`. The declaration takes `x`, and any of `axis`, `weight`, `bias` and `eps`."""

    def decorate(declaration: Function) -> Any:
        names = [name for name in _SLOTS if name in inspect.signature(declaration).parameters]
        FORMULAS[declaration.__name__] = formula
        operation = Operation(
            operands={name: _SLOTS[name] for name in names},
            result_type=result_type,
            like=X,
            shape=check,
            run=run,
            describe=describe,
            explain=explain,
            reference=partial(_reference, formula),
            everyday=partial(_everyday, names),
            failures=FAILURES,
        )
        return public(operation)(declaration)

    return decorate
