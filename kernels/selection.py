"""Lists the variants that a call may name."""

from typing import Any

from .. import hwinfo
from . import dtypes, registry
from .registry import Variants
from .runtime.operation import operation_named


def variants(op: str, dtype: Any = None, *, runnable: bool = True) -> Variants:
    """The variants of an operation, such as "gemm", that are right for any operands of `dtype`, preferred first.

    Only those that run here are listed, unless `runnable` is False. Pass one, or its name, as `variant=`.

    >>> variants("gemm", "float32")[-1]
    f32_gemm_portable_1x16
    """
    operation, element = operation_named(op), None if dtype is None else dtypes.from_dtype(dtype).native_order
    return Variants(
        row
        for row in registry.VARIANTS
        if row.operation == (operation.family or op)
        and operation.serves(row, element)
        and (not runnable or row.runs_on(hwinfo.target_features()))
    )
