"""`gemm` and `qgemm`, as users call them."""

from functools import partial
from typing import Any

from ..activation import catalogue
from ..dtypes import I8, U8, Element
from ..registry import Variant
from ..runtime.builtin import public
from ..runtime.call import ARRAY, NUMBER, PACKED
from ..runtime.operation import Activations, Operation, Signature, Slot
from ..runtime.settings import Setting
from .driver import multiply
from .explain import describe, explain_product
from .failures import FAILURES
from .fast_calls import find_gemm_result
from .planning.exactness import sums_for
from .planning.problem_key import ProblemKey
from .planning.type_config import type_config_for
from .reference import product_reference
from .shapes import find_result, product_rank
from .slots import ALPHA, BETA, BIAS, GATE, LEFT, LEFT_ZERO, OUT_ZERO, PARAMETER, RESIDUAL, RIGHT, RIGHT_ZERO, UPPER

_ANY_PRODUCT = ProblemKey(
    rows=1024, columns=1024, depth=1024, matrices=1, depth_remainder=0, magnitudes=(0, 0, 0), layouts=0
)


def _serves_gemm(variant: Variant, element: Element | None) -> bool:
    if element is None:
        return True
    config = type_config_for(Signature.holding("gemm", {LEFT: element.code, RIGHT: element.code}), None)
    arithmetic = variant.arithmetic
    is_narrow = (arithmetic.group > 1 or element.size > 1) and arithmetic.left.size <= 4 * element.size
    return is_narrow and arithmetic in sums_for(config, _ANY_PRODUCT).options  # wider ones would only add to the list


def _serves_qgemm(variant: Variant, element: Element | None) -> bool:
    return element in (None, I8, U8) and _serves_gemm(variant, element or I8)


def _term(slot: int, **details: Any) -> Slot:
    """An operand of the epilogue, which is broadcast against the result."""
    return Slot(slot, ARRAY | NUMBER, may_be_out=True, **details)


_product = partial(
    Operation,
    result_type=lambda signature, layout: type_config_for(signature, layout).result,
    result_rank=lambda ranks: product_rank(ranks[LEFT], ranks[RIGHT]),
    shape=find_result,
    run=multiply,
    describe=describe,
    explain=explain_product,
    family="gemm",
    failures=FAILURES,
    activations=Activations(catalogue.accept, (PARAMETER, UPPER)),
)
_SHARED_OPERANDS = {
    "a": Slot(LEFT),
    "b": Slot(RIGHT, ARRAY | PACKED),
    "bias": _term(BIAS),
    "the activation's parameter": _term(PARAMETER, follows_axis=True),
    "Clamp's high": _term(UPPER),
}


@public(
    _product(
        _SHARED_OPERANDS
        | {
            "residual": _term(RESIDUAL),
            "gate": _term(GATE),
            "alpha": Slot(ALPHA, NUMBER, neutral=1),
            "beta": Slot(BETA, NUMBER, neutral=0.0),
        },
        reference=partial(product_reference, is_quantized=False),
        serves=_serves_gemm,
        takes_complex=True,
        shape=find_gemm_result,
        settings={"fast": Setting(0, is_flag=True)},
    )
)
def gemm(
    a: Any,
    b: Any,
    *,
    bias: Any = None,
    residual: Any = None,
    activation: Any = None,
    gate: Any = None,
    alpha: complex = 1,
    beta: complex = 0,
    out: Any = None,
    dtype: Any = None,
    threads: int | None = None,
    variant: Any = None,
    fast: bool = False,
) -> Any:
    """`activation(alpha * a @ b + beta * out + bias + residual) * gate`, with the shapes of `np.matmul`.

    `b` may come from `pack` or `quantize`. `bias`, `residual` and `gate` broadcast against the result. `activation` is
    "relu", "gelu", "gelu_tanh", "silu", "sigmoid", "tanh", "exp", "sqrt", a `PReLU`, a `Clamp`, or an `@njit` function
    of one number.

    The result's type is `dtype`, else that of `out`, else `np.matmul`'s, except that two 8-bit integer operands give
    int32 and other integers of up to 16 bits give int64. Those two defaults raise `OverflowError` and never wrap.

    With `fast`, a large float product may multiply less. An element's error is then bounded relative to the sizes of
    its row and its column, and not of its own terms.
    Any operand may be complex, or the `conj` of a complex array, if the result is; there is then no activation.

    >>> gemm([[1.0, 2.0]], [[3.0, -5.0], [4.0, 1.0]], bias=[1, 1], activation="relu").tolist()
    [[12.0, 0.0]]
    """


@public(
    _product(
        _SHARED_OPERANDS
        | {
            "a_zero_point": Slot(LEFT_ZERO, ARRAY | NUMBER, neutral=0),
            "b_zero_point": Slot(RIGHT_ZERO, ARRAY | NUMBER, neutral=0),
            "out_zero_point": _term(OUT_ZERO, neutral=0),
            "scale": _term(ALPHA),
        },
        reference=partial(product_reference, is_quantized=True),
        serves=_serves_qgemm,
    )
)
def qgemm(
    a: Any,
    b: Any,
    *,
    a_zero_point: Any = 0,
    b_zero_point: Any = 0,
    bias: Any = None,
    scale: Any = None,
    activation: Any = None,
    out_zero_point: Any = 0,
    out: Any = None,
    dtype: Any = None,
    threads: int | None = None,
    variant: Any = None,
) -> Any:
    """`(a - a_zero_point) @ (b - b_zero_point) + bias` for int8 and uint8 operands, exactly, as int32.

    A zero point is a scalar, or has one value for each row of `a` or column of `b`. `scale` broadcasts against the
    result, multiplies in float32, and makes float32 the default type. The activation follows. For an 8-bit `dtype` the
    value is then rounded to nearest-even, shifted by `out_zero_point` and saturated.

    >>> import numpy as np
    >>> a, b = np.array([[130, 120]], np.uint8), np.array([[100], [-100]], np.int8)
    >>> qgemm(a, b, a_zero_point=128).tolist(), qgemm(a, b, a_zero_point=128, scale=0.5, dtype=np.int8).tolist()
    ([[1000]], [[127]])
    """
