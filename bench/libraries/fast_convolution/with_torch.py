"""PyTorch."""

from ..convolution.with_torch import conv2d

__all__ = ["conv2d"]
