"""XNNPACK."""

from ..convolution.with_xnnpack import conv2d

__all__ = ["conv2d"]
