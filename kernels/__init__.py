"""GEMM and PReLU for NumPy arrays, compiled for the CPU at hand.

>>> import numpy as np
>>> from tilejit import kernels
>>> kernels.gemm(np.ones((2, 3), np.int8), np.full((3, 2), 127, np.int8)).tolist()
[[381, 381], [381, 381]]
"""

from .activation.catalogue import Clamp, PReLU
from .activation.prelu_choice import PReLUConfig, prelu_config
from .activation.prelu_driver import prelu
from .matmul.operations import gemm, qgemm
from .matmul.packed import PackedMatrix, pack
from .matmul.quantization import quantize
from .registry import Variant
from .runtime.pool import get_num_threads, set_num_threads
from .selection import variants

__all__ = [
    "Clamp",
    "PReLU",
    "PReLUConfig",
    "PackedMatrix",
    "Variant",
    "gemm",
    "get_num_threads",
    "pack",
    "prelu",
    "prelu_config",
    "qgemm",
    "quantize",
    "set_num_threads",
    "variants",
]
