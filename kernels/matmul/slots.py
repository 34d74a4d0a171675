"""Where each operand of `gemm` and `qgemm` lies in a `Call`. `qgemm`'s scale takes the place of alpha."""

from ..runtime.call import ALPHA, BETA, BIAS, LEFT, LEFT_ZERO, OUT_ZERO, PARAMETER, RESIDUAL, RIGHT, RIGHT_ZERO, UPPER

__all__ = [
    "ALPHA",
    "BETA",
    "BIAS",
    "LEFT",
    "LEFT_ZERO",
    "OUT_ZERO",
    "PARAMETER",
    "RESIDUAL",
    "RIGHT",
    "RIGHT_ZERO",
    "UPPER",
]
