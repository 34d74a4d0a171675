"""ONNX Runtime."""

from ..convolution.with_onnxruntime import conv2d

__all__ = ["conv2d"]
