"""tilejit, through its public calls with their default choices. The worker's environment sets the threads.

These cases repeat one shape, so `explain` has it specialised at once, as a hundredth of a second of calls would.
"""

from tilejit import kernels

from ..cases.case import EPS
from ..cases.operands import INPUT_ZERO_POINT, Operands
from .setups import Setup, Setups


def product(operands: Operands, threads: int, *, fast: bool = False) -> Setups:
    a, b, gemm = operands.a, operands.b, kernels.gemm
    if fast:
        out = operands.new_result()
        kernels.explain("gemm", a, b, out=out, fast=True)
        yield Setup("gemm, fast", lambda: gemm(a, b, out=out, fast=True))
    elif operands.case.allocate:
        kernels.explain("gemm", a, b)
        yield Setup("gemm", lambda: gemm(a, b))
    else:
        out = operands.new_result()
        kernels.explain("gemm", a, b, out=out)
        yield Setup("gemm", lambda: gemm(a, b, out=out))


def layer(operands: Operands, threads: int, *, fast: bool = False) -> Setups:
    a, weights, bias, out = operands.a, kernels.pack(operands.b, fast=fast), operands.bias, operands.new_result()
    activation = operands.case.activation
    if activation == "prelu":
        activation = kernels.PReLU(operands.slope)
    elif activation == "relu6":
        activation = kernels.Clamp(0, 6)
    kernels.explain("gemm", a, weights, bias=bias, activation=activation, out=out)
    yield Setup("gemm, packed", lambda: kernels.gemm(a, weights, bias=bias, activation=activation, out=out))


def int8_layer(operands: Operands, threads: int) -> Setups:
    a, weights, bias, out = operands.a, kernels.pack(operands.b), operands.bias, operands.new_result()
    scale, activation, zero = operands.scale, operands.case.activation, operands.out_zero_point

    def call() -> object:
        return kernels.qgemm(
            a,
            weights,
            a_zero_point=INPUT_ZERO_POINT,
            bias=bias,
            scale=scale,
            activation=activation,
            out_zero_point=zero,
            out=out,
        )

    options = {"bias": bias, "scale": scale, "activation": activation, "out_zero_point": zero, "out": out}
    kernels.explain("qgemm", a, weights, a_zero_point=INPUT_ZERO_POINT, **options)
    yield Setup("qgemm, packed", call)


def quantized(operands: Operands, threads: int) -> Setups:
    a, out = operands.a, operands.new_result()
    weights = kernels.quantize(operands.b, bits=operands.case.bits, block=operands.case.block)
    kernels.explain("gemm", a, weights, out=out)
    yield Setup("gemm, quantized", lambda: kernels.gemm(a, weights, out=out))


def prelu(operands: Operands, threads: int) -> Setups:
    x, slope, axis, out, run = operands.a, operands.b, operands.case.axis, operands.new_result(), kernels.prelu
    yield Setup("prelu", lambda: run(x, slope, axis=axis, out=out))


def softmax(operands: Operands, threads: int) -> Setups:
    x, axis, out, run = operands.a, operands.case.axis, operands.new_result(), kernels.softmax
    yield Setup("softmax", lambda: run(x, axis, out=out))


def layer_norm(operands: Operands, threads: int) -> Setups:
    x, weight, bias, out, run = operands.a, operands.b, operands.bias, operands.new_result(), kernels.layer_norm
    yield Setup("layer_norm", lambda: run(x, weight, bias, EPS, out=out))


def rms_norm(operands: Operands, threads: int) -> Setups:
    x, weight, out, run = operands.a, operands.b, operands.new_result(), kernels.rms_norm
    yield Setup("rms_norm", lambda: run(x, weight, EPS, out=out))
