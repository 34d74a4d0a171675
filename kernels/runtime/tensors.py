"""PyTorch's CPU tensors as operands. PyTorch is never imported here: if it is not loaded, nothing is a tensor."""

import sys
from typing import Any

import numpy as np

from .. import dtypes
from .conjugate import Conjugate


def is_tensor(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def _is_tracing(torch: Any) -> bool:
    proxies = sys.modules.get("torch.fx.experimental.proxy_tensor")
    return bool(torch.jit.is_tracing() or (hasattr(proxies, "get_proxy_mode") and proxies.get_proxy_mode()))  # type: ignore[union-attr]


def memory_of(tensor: Any, name: str) -> np.ndarray | Conjugate:
    """The tensor's values, over its own memory unless it is lazily negated."""
    torch = sys.modules["torch"]
    if tensor.device.type != "cpu" or tensor.layout != torch.strided:
        what = f"on {tensor.device}" if tensor.device.type != "cpu" else "sparse"
        raise TypeError(f"{name} is a tensor that is {what}; pass a dense CPU tensor")
    if _is_tracing(torch):
        raise RuntimeError(
            f"{name} is a tensor that PyTorch is tracing, and the trace would hold this call's result as a constant; "
            "make the call outside the traced function"
        )
    tensor = tensor.detach().resolve_neg()
    if tensor.is_conj():
        return Conjugate(np.asarray(tensor.conj()))
    if tensor.dtype == torch.bfloat16:
        return np.asarray(tensor.view(torch.int16)).view(dtypes.BF16.dtype)
    return np.asarray(tensor)


def check_writable(tensor: Any) -> None:
    """Refuse an `out` whose values or derivatives a plain write to its memory would leave wrong."""
    if tensor.requires_grad:
        raise ValueError("out is a tensor that requires gradients, which writing to it would corrupt; detach it")
    if sys.modules["torch"].autograd.forward_ad.unpack_dual(tensor).tangent is not None:
        raise ValueError("out is a tensor with a forward-mode tangent, which would no longer match it; detach it")
    if tensor.is_neg() or tensor.is_conj():
        raise ValueError("out is a lazily negated or conjugated tensor; pass out.resolve_neg().resolve_conj()")


def mark_written(tensor: Any) -> None:
    """Tell autograd, so that it refuses a backward pass that needs the old values."""
    sys.modules["torch"].autograd.graph.increment_version(tensor)
