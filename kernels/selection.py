"""Lists the variants that a call may name."""

from typing import Any

from .. import hwinfo
from . import dtypes, registry
from .dtypes import I8, U8, Element
from .matmul.planning.exactness import sums_for
from .matmul.planning.problem_key import ProblemKey
from .matmul.planning.type_config import type_config_for
from .registry import Arithmetic, Variants
from .runtime.call import OPERATIONS, SLOTS
from .runtime.signature import Signature

_ANY_PRODUCT = ProblemKey(
    rows=1024, columns=1024, depth=1024, matrices=1, depth_remainder=0, magnitudes=(0, 0, 0), layouts=0
)


def _serves(op: str, arithmetic: Arithmetic, element: Element) -> bool:
    if op == "prelu":
        return arithmetic.left == element
    if op == "qgemm" and (element not in (I8, U8) or arithmetic.group == 1):
        return False
    signature = Signature("gemm", (element.code, element.code, *[dtypes.ABSENT] * (SLOTS - 2)))
    options = list(sums_for(type_config_for(signature, None), _ANY_PRODUCT).options)
    # Wider arithmetics would do too, but only add to the list.
    return (
        arithmetic in options
        and (arithmetic.group > 1 or element.size > 1)
        and arithmetic.left.size <= 4 * element.size
    )


def variants(op: str, dtype: Any = None, *, runnable: bool = True) -> Variants:
    """The variants of "gemm", "qgemm" or "prelu" that are right for any two operands of `dtype`, preferred first.

    Only those that run here are listed, unless `runnable` is False. Pass one, or its name, as `variant=`.

    >>> variants("gemm", "float32")[-1]
    f32_gemm_portable_1x16
    """
    if op not in OPERATIONS:
        raise ValueError(f"op is {op!r}; use one of {', '.join(map(repr, OPERATIONS))}")
    element = (
        I8 if dtype is None and op == "qgemm" else None if dtype is None else dtypes.from_dtype(dtype).native_order
    )
    return Variants(
        row
        for row in registry.VARIANTS
        if (row.operation == "prelu") == (op == "prelu")
        and (element is None or _serves(op, row.arithmetic, element))
        and (not runnable or row.runs_on(hwinfo.target_features()))
    )
