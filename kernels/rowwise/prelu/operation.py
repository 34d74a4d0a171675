"""`prelu`, as users call it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ...activation.catalogue import PReLU
from ...activation.reference import activated
from ...runtime.broadcasting import find_like_result
from ...runtime.builtin import public
from ...runtime.call import ARRAY, NUMBER
from ...runtime.operation import Arguments, Operation, Slot
from ...runtime.reference import Index, Reference, extended
from .driver import run
from .explain import describe, explain_prelu
from .select import variant_for
from .slots import SLOPE, X


def _reference(arguments: Arguments, result: np.ndarray) -> Reference:
    x, activation = arguments["x"], PReLU(arguments["slope"], arguments.get("axis"))

    def whole() -> np.ndarray:
        return activated(activation, x, x.ndim, lambda slope: slope, is_exact=False).astype(result.dtype, copy=False)

    def exactly_at(index: Index) -> np.ndarray:
        pick = partial(extended, shape=x.shape, index=index)
        return activated(activation, pick(x), x.ndim, pick, is_exact=True)

    return Reference(whole, exactly_at, 1, x.size)


def _everyday(make: Callable[..., np.ndarray]) -> list[Arguments]:
    x = make(8, 64, 20, 64)
    return [*({"x": x, "slope": x[0, 0, 0], "axis": axis} for axis in (1, 3)), {"x": x, "slope": 0.25}]


@public(
    Operation(
        operands={
            "x": Slot(X, may_be_out=True),
            "slope": Slot(SLOPE, ARRAY | NUMBER, may_be_out=True, follows_axis=True),
        },
        result_type=lambda signature, layout: variant_for(signature).arithmetic.left,
        like=X,
        shape=find_like_result,
        run=run,
        describe=describe,
        explain=explain_prelu,
        reference=_reference,
        everyday=_everyday,
        serves=lambda variant, element: element in (None, variant.arithmetic.left),
    )
)
def prelu(
    x: Any, slope: Any, *, axis: int | None = None, out: Any = None, threads: int | None = None, variant: Any = None
) -> Any:
    """`x * slope` where `x < 0`, else `x`, in x's float type. `out` may be `x` itself.

    `slope` broadcasts to x's shape as in NumPy and ONNX. With `axis`, a 1-D slope runs along that axis instead;
    `axis=1` is PyTorch's rule.

    >>> prelu([[-2.0, -2.0], [3.0, -4.0]], [0.5, 0.25]).tolist()
    [[-1.0, -0.5], [3.0, -1.0]]
    """
