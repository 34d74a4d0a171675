"""OpenVINO."""

from ..convolution.with_openvino import conv2d

__all__ = ["conv2d"]
