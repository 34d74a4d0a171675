"""Where each operand of `gemm` and `qgemm` lies in a `Call`. `qgemm`'s scale takes the place of alpha."""

PRODUCT_SLOTS = 12  # with `out`, which is first
LEFT, RIGHT, ALPHA, BETA, BIAS, RESIDUAL, PARAMETER, UPPER, LEFT_ZERO, RIGHT_ZERO, OUT_ZERO = range(1, PRODUCT_SLOTS)
GATE = OUT_ZERO  # no operation has both, and a problem's key has no room for more slots
