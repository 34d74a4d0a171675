"""PyTorch, whose plain products take complex numbers too."""

from ..with_torch import layer, product

__all__ = ["layer", "product"]
