"""GEMM and PReLU for NumPy arrays, compiled for the CPU at hand.

>>> import numpy as np
>>> from tilejit import kernels
>>> kernels.gemm(np.ones((2, 3), np.int8), np.full((3, 2), 127, np.int8)).tolist()
[[381, 381], [381, 381]]
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from . import subgroup
from .activation.catalogue import Clamp, PReLU
from .activation.prelu_choice import PReLUConfig, prelu_config
from .activation.prelu_driver import prelu
from .matmul.operations import gemm, qgemm
from .matmul.packed import PackedMatrix, pack
from .matmul.quantization import quantize
from .registry import Variant
from .runtime.pool import get_num_threads, set_num_threads
from .selection import variants

if TYPE_CHECKING:
    from .explaining.explain import explain
    from .explaining.explanation import Explanation

# What a program needs for its first product is imported above, and the rest on first use.
_LAZY = {
    "Explanation": ".explaining.explanation",
    "explain": ".explaining.explain",
}

__all__ = [
    "Clamp",
    "Explanation",
    "PReLU",
    "PReLUConfig",
    "PackedMatrix",
    "Variant",
    "explain",
    "gemm",
    "get_num_threads",
    "pack",
    "prelu",
    "prelu_config",
    "qgemm",
    "quantize",
    "set_num_threads",
    "subgroup",
    "variants",
]


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_LAZY[name], __name__), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
