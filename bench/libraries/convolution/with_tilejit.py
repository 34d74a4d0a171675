"""`conv2d` on packed filters. `explain` has the shape specialised at once, as repeating it would."""

from tilejit import kernels

from ...cases.case import F32
from ...cases.convolution import Layer
from ...cases.operands import aligned
from ..setups import Setup, Setups


def conv2d(layer: Layer, threads: int, *, fast: bool = False) -> Setups:
    case, x, bias, out, run = layer.case, layer.x, layer.bias, aligned(layer.case.result, F32), kernels.conv2d
    filters, stride, padding, dilation = (
        kernels.pack_filters(layer.w, case.groups, fast=fast),
        case.stride,
        case.padding,
        case.dilation,
    )
    activation = {"prelu": kernels.PReLU(layer.slope), "relu6": kernels.Clamp(0, 6)}.get(
        case.activation, case.activation
    )

    def call() -> object:
        return run(
            x, filters, bias=bias, activation=activation, stride=stride, padding=padding, dilation=dilation, out=out
        )

    geometry = {"stride": stride, "padding": padding, "dilation": dilation}
    kernels.explain("conv2d", x, filters, bias=bias, activation=activation, out=out, **geometry)
    yield Setup("conv2d, packed", call)
