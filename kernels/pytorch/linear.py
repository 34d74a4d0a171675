"""`nn.Linear` on `gemm`."""

from typing import Any, ClassVar

from torch import Tensor, bfloat16, cat, from_numpy, nested, nn
from torch.nn import functional

from ..matmul.operations import gemm
from ..matmul.weights.packed import PackedMatrix, pack
from ..matmul.weights.quantization import quantize
from . import operators
from .activations import NO_ACTIVATION, Activation
from .layer import Layer, Packing, is_eager, threads
from .watching import Snapshot, readable, snapshot_of


def _matrix(weight: Tensor, outputs_axis: int) -> Tensor:
    return weight if outputs_axis else weight.T


def _packed(weight: Tensor, outputs_axis: int, bits: int, fast: bool) -> PackedMatrix:
    matrix = _matrix(weight, outputs_axis)
    return quantize(matrix, bits) if bits else pack(matrix, fast=fast)


def _product(x: Tensor, b: Any, bias: Tensor | None, activation: Activation) -> Tensor:
    bias = readable(bias)
    applied = None if activation is NO_ACTIVATION else activation.for_kernels(1)
    if x.dtype is bfloat16:  # which `from_numpy` lacks
        out = x.new_empty((*x.shape[:-1], b.shape[1]))
        return gemm(x, b, bias=bias, activation=applied, out=out, threads=threads())
    return from_numpy(gemm(x, b, bias=bias, activation=applied, threads=threads()))


def _run(x: Tensor, weight: Tensor, bias: Any, slope: Any, name: str, constants: Any, *options: Any) -> Tensor:
    snapshot, (axis, bits, _) = snapshot_of(weight, _packed, *options), options
    b = snapshot.packed if snapshot else _packed(weight, *options) if bits else _matrix(weight, axis)
    return _product(x, b, bias, Activation(slope, name, constants))


def _empty(x: Tensor, weight: Tensor, bias: Any, slope: Any, name: str, constants: Any, axis: int, *_: Any) -> Tensor:
    return x.new_empty((*x.shape[:-1], weight.shape[axis]))


def _in_pytorch(x: Tensor, weight: Tensor, bias: Any, slope: Any, name: str, constants: Any, axis: int, *_: Any) -> Any:
    return Activation(slope, name, constants).in_pytorch(functional.linear(x, _matrix(weight, axis).T, bias))


_operator = operators.define("linear", "int outputs_axis, int bits, bool fast", _run, _empty, _in_pytorch)


class DenseLayer(Layer):
    """Its weight has an entry along `outputs_axis` for each output."""

    outputs_axis: ClassVar[int]

    @staticmethod
    def takes(weight: Any) -> bool:
        return Layer.takes(weight) and weight.ndim == 2

    @classmethod
    def snapshot(cls, layer: Any, weight: Tensor, packing: Packing) -> Snapshot | None:
        return snapshot_of(weight, _packed, cls.outputs_axis, *packing)

    def _suits(self, x: Tensor, activation: Activation) -> bool:
        slope = activation.slope
        return slope is None or slope.numel() == 1 or x.ndim > 1

    _run = staticmethod(_product)  # type: ignore[assignment]

    def _call_operator(self, x: Tensor, weight: Tensor, bias: Tensor | None, activation: Activation) -> Tensor:
        return _operator(x, weight, bias, *activation, self.outputs_axis, *self._packing)


class Linear(DenseLayer, nn.Linear):
    original, outputs_axis = nn.Linear, 0

    def _forward_in_general(self, x: Any, following: nn.Module | None) -> Any:
        """The sequences of a nested tensor, which `nn.TransformerEncoder` makes of a padded batch, are one product."""
        if not (is_eager() and type(x) is Tensor and x.is_nested and x.is_cpu and x.dim() == 3):
            return super()._forward_in_general(x, following)
        sequences = x.unbind()
        rows = self.forward(cat(sequences))
        result = nested.as_nested_tensor(list(rows.split([len(each) for each in sequences])))
        return result if following is None else following(result)
