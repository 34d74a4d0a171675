"""`explain`, as users call it."""

from typing import Any

from ..runtime.builtin import dry_run
from ..runtime.operation import OPERATIONS, operation_named
from .explanation import Decision, Explanation
from .wording import call_title


def explain(op: str, /, *operands: Any, **options: Any) -> Explanation:
    """Which variant, form, blocking, packing and threads a call of an operation, such as "gemm", gets, and why.

    The call is checked, planned and compiled as if it were made, but nothing is computed or written.

    >>> import numpy as np
    >>> x = np.ones((100, 64), np.float32)
    >>> explain("prelu", x, 0.25, variant="f32_prelu_scalar_2x4").variant
    f32_prelu_scalar_2x4
    """
    operands = operation_named(op).prepared(operands, options)
    plan = dry_run(op, *operands, **options)
    arguments = OPERATIONS[op].bind(operands, options)
    title = call_title(op, arguments)
    if plan is None:
        return Explanation(title, (Decision("variant", "none", "the result is empty"),))
    return OPERATIONS[op].explain(plan, title, arguments)
