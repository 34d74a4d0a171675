"""PyTorch models on these kernels. Only this package imports PyTorch, and only when it is itself imported."""

from .conversion import accelerate

__all__ = ["accelerate"]
