"""`conv2d`, as users call it."""

from typing import Any

from ..activation import catalogue
from ..matmul.slots import BIAS, LEFT, PARAMETER, RESIDUAL, RIGHT, UPPER
from ..runtime.builtin import public
from ..runtime.call import ARRAY, FILTERS, NUMBER
from ..runtime.operation import Activations, Operation, Slot
from .driver import convolve
from .explain import describe, explain_convolution
from .geometry import FAILURES, SETTINGS, find_result
from .reference import convolution_reference
from .select import config_for


@public(
    Operation(
        operands={
            "x": Slot(LEFT),
            "filters": Slot(RIGHT, ARRAY | FILTERS),
            "bias": Slot(BIAS, ARRAY | NUMBER, may_be_out=True),
            "residual": Slot(RESIDUAL, ARRAY | NUMBER, may_be_out=True),
            "the activation's parameter": Slot(PARAMETER, ARRAY | NUMBER, may_be_out=True, follows_axis=True),
            "Clamp's high": Slot(UPPER, ARRAY | NUMBER),
        },
        settings=SETTINGS,
        result_type=lambda signature, layout: config_for(signature).result,
        result_rank=lambda ranks: 4,
        shape=find_result,
        run=convolve,
        describe=describe,
        explain=explain_convolution,
        reference=convolution_reference,
        everyday=lambda make: [{"x": make(1, 8, 8, 64), "filters": make(64, 64, 3, 3), "padding": 1}],
        failures=FAILURES,
        activations=Activations(catalogue.accept, (PARAMETER, UPPER)),
    )
)
def conv2d(
    x: Any,
    filters: Any,
    *,
    bias: Any = None,
    residual: Any = None,
    activation: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    out: Any = None,
    dtype: Any = None,
    threads: int | None = None,
    fast: bool = False,
) -> Any:
    """`activation(x convolved with filters + bias + residual)`, as in neural networks: the filters are not flipped.

    `x` and the result are (batch, height, width, channels). `filters` are (out, in / groups, height, width), or come
    from `pack_filters`. `stride`, `dilation` and `padding` are a number or a (height, width) pair, and `padding` may be
    ((top, bottom), (left, right)). `bias`, `residual`, `activation` and the result's type are as in `gemm`.
    With `fast`, 3x3 filters may multiply less, with an error that is relative to the neighbouring pixels too.

    >>> import numpy as np
    >>> conv2d(np.ones((1, 2, 3, 1)), np.ones((1, 1, 3, 3)), padding=1, bias=-5, activation="relu")[0, :, :, 0].tolist()
    [[0.0, 1.0, 0.0], [0.0, 1.0, 0.0]]
    """
