"""tilejit without `fast=True`."""

from ..convolution.with_tilejit import conv2d

__all__ = ["conv2d"]
