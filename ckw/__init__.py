"""Tensor samplers, after Arm's Compute Kernel Writer: how a tile addresses a tensor, and what happens at its edges.

>>> from tilejit import ckw
>>> ckw.TensorSampler(ckw.TensorSamplerFormat.Dim0_Dim1xDim2_1).extents((2, 4, 3, 5))
Axes(x=5, y=12, z=1, batch=2)
"""

from .blocks import block_length, block_start
from .enums import TensorSamplerAddressModeX, TensorSamplerAddressModeY, TensorSamplerAddressModeZ, TensorSamplerFormat
from .sampler import Axes, TensorSampler

__all__ = [
    "Axes",
    "TensorSampler",
    "TensorSamplerAddressModeX",
    "TensorSamplerAddressModeY",
    "TensorSamplerAddressModeZ",
    "TensorSamplerFormat",
    "block_length",
    "block_start",
]
