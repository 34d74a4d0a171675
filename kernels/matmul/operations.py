"""`gemm` and `qgemm`, as users call them."""

from typing import Any, NamedTuple

from ..activation import catalogue
from ..jit.primitives import view
from ..runtime.builtin import Operation, public
from ..runtime.call import OUT, Call
from ..runtime.entry import ACTIVATION, DTYPE, THREADS, VARIANT
from .driver import multiply
from .planning.kernel_params import kernel_set_at
from .planning.kernel_set import KernelSet
from .planning.plan import Plan
from .shapes import find_result
from .slots import ALPHA, BETA, BIAS, LEFT, LEFT_ZERO, OUT_ZERO, RESIDUAL, RIGHT, RIGHT_ZERO


class Planned(NamedTuple):
    """A call's plan. Rows and columns are the kernel's, so they are exchanged if the strategy is swapped."""

    kernel_set: KernelSet
    matrices: int
    rows: int
    depth: int
    columns: int
    block_rows: int
    depth_block: int
    block_columns: int
    slices: int
    threads: int
    nanoseconds: int
    is_part: bool


def _describe(address: int) -> Planned:
    plan: Any = view(Plan, address)
    call = view(Call, plan.call)
    sizes = plan.matrices, plan.rows, call.depth, plan.columns
    blocks = plan.block_rows, plan.depth_block, min(plan.block_columns, plan.columns), plan.slices
    threads = min(plan.job.threads, plan.job.units)
    return Planned(kernel_set_at(plan.params), *sizes, *blocks, threads, plan.job.duration, bool(call.is_part))


def _product(name: str, **roles: int) -> Operation:
    roles |= {"out": OUT, "dtype": DTYPE, "threads": THREADS, "variant": VARIANT}
    return Operation(name, {"a": LEFT, "b": RIGHT, **roles}, find_result, multiply, _describe, catalogue.accept)


@public(_product("gemm", bias=BIAS, residual=RESIDUAL, activation=ACTIVATION, alpha=ALPHA, beta=BETA))
def gemm(
    a: Any,
    b: Any,
    *,
    bias: Any = None,
    residual: Any = None,
    activation: Any = None,
    alpha: float = 1,
    beta: float = 0,
    out: Any = None,
    dtype: Any = None,
    threads: int | None = None,
    variant: Any = None,
) -> Any:
    """`activation(alpha * a @ b + beta * out + bias + residual)`, with the shapes of `np.matmul`.

    `b` may come from `pack` or `quantize`. `bias` and `residual` broadcast against the result. `activation` is "relu",
    "gelu", "gelu_tanh", "silu", "sigmoid", "tanh", a `PReLU`, a `Clamp`, or an `@njit` function of one number.

    The result's type is `dtype`, else that of `out`, else `np.matmul`'s, except that two 8-bit integer operands give
    int32 and other integers of up to 16 bits give int64. Those two defaults raise `OverflowError` and never wrap.

    >>> gemm([[1.0, 2.0]], [[3.0, -5.0], [4.0, 1.0]], bias=[1, 1], activation="relu").tolist()
    [[12.0, 0.0]]
    """


@public(
    _product(
        "qgemm",
        a_zero_point=LEFT_ZERO,
        b_zero_point=RIGHT_ZERO,
        bias=BIAS,
        scale=ALPHA,
        activation=ACTIVATION,
        out_zero_point=OUT_ZERO,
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
