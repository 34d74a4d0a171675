"""GEMM, einsum, convolution, attention, search, PReLU and norms for NumPy arrays, compiled for the CPU at hand.

>>> import numpy as np
>>> from tilejit import kernels
>>> kernels.gemm(np.ones((2, 3), np.int8), np.full((3, 2), 127, np.int8)).tolist()
[[381, 381], [381, 381]]
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from . import jitted, old_pickles, subgroup  # noqa: F401  (the first two register with Numba and with imports)
from .about import __version__ as __version__
from .activation.catalogue import Clamp, PReLU
from .attention.operation import attention
from .contraction.operations import einsum, tensordot
from .convolution.filters import PackedFilters, pack_filters
from .convolution.operation import conv2d
from .jitted.parallel_for import parallel_for
from .matmul.operations import gemm, qgemm
from .matmul.weights.packed import PackedMatrix, pack
from .matmul.weights.quantization import quantize
from .registry import Variant
from .rowwise.layer_norm import layer_norm
from .rowwise.prelu.operation import prelu
from .rowwise.prelu.select import PReLUConfig, prelu_config
from .rowwise.rms_norm import rms_norm
from .rowwise.softmax import softmax
from .runtime.arguments import conj
from .runtime.conjugate import Conjugate
from .search.operation import nearest
from .selection import variants
from .subgroup.operands import as_bfloat16, as_float16
from .threads.limits import get_num_threads, set_num_threads

if TYPE_CHECKING:
    from . import plots
    from . import pytorch as pytorch
    from .explaining.explain import explain
    from .explaining.explanation import Explanation
    from .measuring.comparison import Comparison, compare
    from .storage.weights_file import load, save
    from .tuning.clearing import clear_cache, clear_tuning
    from .tuning.results import Tuning
    from .tuning.tune import tune
    from .tuning.warmup import warmup

# What a program needs for its first product is imported above, and the rest on first use.
_LAZY = {
    "Comparison": ".measuring.comparison",
    "Tuning": ".tuning.results",
    "clear_cache": ".tuning.clearing",
    "clear_tuning": ".tuning.clearing",
    "compare": ".measuring.comparison",
    "Explanation": ".explaining.explanation",
    "explain": ".explaining.explain",
    "load": ".storage.weights_file",
    "save": ".storage.weights_file",
    "tune": ".tuning.tune",
    "warmup": ".tuning.warmup",
}

__all__ = [
    "Clamp",
    "Comparison",
    "Conjugate",
    "Explanation",
    "PReLU",
    "PReLUConfig",
    "PackedFilters",
    "PackedMatrix",
    "Tuning",
    "Variant",
    "as_bfloat16",
    "as_float16",
    "attention",
    "clear_cache",
    "clear_tuning",
    "compare",
    "conj",
    "conv2d",
    "einsum",
    "explain",
    "gemm",
    "get_num_threads",
    "layer_norm",
    "load",
    "nearest",
    "pack",
    "pack_filters",
    "parallel_for",
    "plots",
    "prelu",
    "prelu_config",
    "qgemm",
    "quantize",
    "rms_norm",
    "save",
    "set_num_threads",
    "softmax",
    "subgroup",
    "tensordot",
    "tune",
    "variants",
    "warmup",
]


def __getattr__(name: str) -> Any:
    if name in ("plots", "pytorch"):
        return import_module(f".{name}", __name__)
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_LAZY[name], __name__), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
