"""What all accelerated layers share: the choice, in each call, of who computes it.

A plain call goes straight to the kernels. One that is compiled, exported or needs a gradient goes through a custom
operator. Anything else, such as another device, autocast or `torch.func`, is left to the original class.
"""

from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, is_grad_enabled, nn, strided
from torch._C import (
    _are_functorch_transforms_active,
    _is_any_autocast_enabled,
    _is_torch_function_mode_enabled,
    _is_tracing,
    _len_torch_dispatch_stack,
)
from torch.autograd import forward_ad
from torch.compiler import is_compiling, is_dynamo_compiling
from torch.nn import Parameter

from ..threads.limits import get_num_threads, limits
from .activations import NO_ACTIVATION, Activation, activation_of
from .watching import Snapshot, make_watchable

_FLOATS = (torch.float32, torch.bfloat16, torch.float16, torch.float64)
_PLAIN = (Tensor, Parameter)
_limits = limits()


def threads() -> int:
    theirs, ours = torch.get_num_threads(), _limits.default or get_num_threads()
    return theirs if theirs < ours else ours


def is_eager() -> bool:
    """Whether PyTorch would simply compute an operation, with nothing tracing or transforming it."""
    return not (
        is_dynamo_compiling()
        or _is_torch_function_mode_enabled()
        or _len_torch_dispatch_stack()
        or _is_tracing()
        or _are_functorch_transforms_active()
        or _is_any_autocast_enabled()
        or forward_ad._current_level >= 0
    )


def _is_dense(tensor: Any, dtype: torch.dtype) -> bool:
    return tensor.dtype is dtype and tensor.is_cpu and tensor.layout is strided and not tensor.is_nested


def _needs_gradient(*tensors: Tensor | None) -> bool:
    return any(each is not None and each.requires_grad for each in tensors)


class Packing(NamedTuple):
    """`accelerate`'s options. `bits` is 0 for none."""

    bits: int
    fast: bool


class Layer(nn.Module):
    """A subclass also inherits from its `original`, and gives the last four methods."""

    original: ClassVar[type[nn.Module]]
    _packing = Packing(0, False)
    _snapshot: Snapshot | None = None

    def forward(self, input: Any, following: nn.Module | None = None) -> Any:
        """`following` is an activation that `activation_of` knows, to be applied too."""
        if not is_eager() or type(input) not in _PLAIN:
            return self._forward_in_general(input, following)
        state = self.__dict__  # a module's attributes are slow to look up, and this path serves the tiniest calls
        snapshot, parameters = state.get("_snapshot"), state["_parameters"]
        weight, bias = parameters.get("weight"), parameters.get("bias", self)
        activation = NO_ACTIVATION if following is None else activation_of(following)
        if (
            snapshot is None
            or activation is None
            or type(weight) is not Parameter
            or not snapshot.is_of(weight)
            or not _is_dense(input, dtype := snapshot.dtype)
            or not (bias is None or (type(bias) is Parameter and bias.dtype is dtype))
            or (is_grad_enabled() and _needs_gradient(input, weight, bias, activation.slope))
            or not self._suits(input, activation)
        ):
            return self._forward_in_general(input, following)
        try:
            return self._run(input, snapshot.packed, bias, activation)
        except (RuntimeError, ValueError):
            self.original.forward(self, input)  # for a wrong shape, raises what callers expect, in their own terms
            raise

    def _forward_in_general(self, x: Any, following: nn.Module | None) -> Any:
        activation = NO_ACTIVATION if following is None else activation_of(following)
        assert activation
        weight, bias = self._parameters.get("weight"), self._parameters.get("bias")
        tensors = [each for each in (x, weight, bias, activation.slope) if each is not None]
        is_ours = is_compiling() or (
            all(type(each) in _PLAIN for each in tensors) and not (_len_torch_dispatch_stack() or _is_tracing())
        )
        if not (
            is_ours
            and weight is not None  # pruning, for one, makes a new weight or bias for each call
            and "bias" in self._parameters
            and weight.dtype in _FLOATS
            and all(_is_dense(each, weight.dtype) for each in tensors)
            and not (_are_functorch_transforms_active() or torch.is_autocast_enabled("cpu"))
            and forward_ad._current_level < 0
            and self._suits(x, activation)
        ):
            result = self.original.forward(self, x)
            return result if following is None else following(result)
        if not is_compiling() and not (self._snapshot and self._snapshot.is_of(weight)):
            self._snapshot = self.snapshot(self, weight, self._packing)
        if is_grad_enabled() and not weight.requires_grad and _needs_gradient(*tensors):
            x = x.clone()  # the operator saves it; PyTorch would not, so the model may go on to overwrite it
        return self._call_operator(x, weight, bias, activation)

    def _apply(self, *arguments: Any, **options: Any) -> Any:
        self._snapshot = None  # which would keep the old weight's memory after `.to()`
        return super()._apply(*arguments, **options)

    def _get_name(self) -> str:
        """So that a printed model shows which layers were taken."""
        return f"tilejit.{self.original.__name__}"

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_snapshot": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._adopt_weight()

    def _load_from_state_dict(self, state: Any, prefix: str, metadata: Any, *arguments: Any, **options: Any) -> None:
        super()._load_from_state_dict(state, prefix, metadata, *arguments, **options)
        if metadata.get("assign_to_params_buffers"):
            self._adopt_weight()

    def _adopt_weight(self) -> None:
        """One from `torch.load` cannot be watched where it lies."""
        if self.takes(weight := self._parameters.get("weight")):
            make_watchable(weight)

    @staticmethod
    def takes(weight: Any) -> bool:
        return type(weight) is Parameter and weight.dtype in _FLOATS and _is_dense(weight, weight.dtype)

    @classmethod
    def snapshot(cls, layer: Any, weight: Tensor, packing: Packing) -> Snapshot | None:
        """Of the weight of a layer of this class or the original."""
        raise NotImplementedError

    def _suits(self, x: Tensor, activation: Activation) -> bool:
        """Whether the kernels take these shapes. PyTorch has the rules, and the messages, for all others."""
        raise NotImplementedError

    def _run(self, x: Tensor, packed: Any, bias: Tensor | None, activation: Activation) -> Tensor:
        raise NotImplementedError

    def _call_operator(self, x: Tensor, weight: Tensor, bias: Tensor | None, activation: Activation) -> Tensor:
        raise NotImplementedError
