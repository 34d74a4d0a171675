"""PReLU's decisions, which Python makes once for each kind of call."""

from typing import NamedTuple

import numpy as np

from .... import hwinfo
from ....hwinfo import CpuFeatures
from ... import dtypes, registry
from ...dtypes import PYTHON_FLOAT, PYTHON_INT
from ...jit.callbacks import cached_callback
from ...registry import Variant
from ...runtime.call import OUT
from ...runtime.operation import Signature
from ..float_types import float_type, result_like
from .kernel import PReLUKernel, Slopes
from .slots import SLOPE, X

SLOPES_SHIFT, STREAMS = 3, 1 << 5  # of the layout word, above a bit for each slot that is strided
PER_ROW, PER_CHANNEL, CYCLE, REPEATED_CYCLE = range(4)


class PReLUConfig(NamedTuple):
    """XNNPACK's `xnn_prelu_config`. `ukernel` is a variant, which `prelu` takes as `variant=`.

    >>> config = prelu_config("float32", CpuFeatures.from_isa("neon"))
    >>> config.ukernel.isa, config.row_tile, config.channel_tile
    ('neon', 2, 8)
    """

    ukernel: Variant
    row_tile: int
    channel_tile: int


def prelu_config(dtype: object, features: CpuFeatures | None = None) -> PReLUConfig:
    """The microkernel and tile that XNNPACK's ladder gives for a type, on this CPU or on one with `features`.

    Where XNNPACK has none it is the portable one. `prelu` itself prefers a wider tile; `explain` names it.

    >>> prelu_config("float32", CpuFeatures.from_isa("sse41"))
    PReLUConfig(ukernel=f32_prelu_sse41_2x8, row_tile=2, channel_tile=8)
    """
    if not isinstance(features, CpuFeatures | None):
        raise TypeError(
            f"features must be a hwinfo.CpuFeatures, such as CpuFeatures.from_isa('avx2'), not {features!r}"
        )
    element = float_type(dtypes.from_dtype(dtype), "dtype", "prelu")
    variant = registry.first_on_ladder(element, features or hwinfo.target_features())
    return PReLUConfig(variant, variant.row_tile, variant.channel_tile)


def variant_for(signature: Signature) -> Variant:
    """Raises for types that `prelu` refuses."""
    x = result_like(signature, X)
    if not signature.variant:
        features = hwinfo.target_features()
        rows = (row for row in registry.VARIANTS if row.operation == "prelu" and row.runs_on(features))
        return next(row for row in rows if row.arithmetic.left == x)
    variant = registry.from_number(signature.variant, "prelu")
    if variant.arithmetic.left != x:
        raise ValueError(f"variant {variant} is not for {x}; kernels.variants('prelu', '{x}') lists those that are")
    return variant


def kernel_of(signature: Signature, layout: int) -> PReLUKernel:
    variant, x, slope = variant_for(signature), signature.element(X), signature.element(SLOPE)
    factor = x.native_order
    if signature.codes[SLOPE] not in (PYTHON_INT, PYTHON_FLOAT):
        factor = dtypes.from_dtype(np.multiply.resolve_dtypes((x.dtype, slope.dtype, None))[2])
    strided = tuple(slot for slot in (X, OUT, SLOPE) if layout >> slot & 1)
    streams = bool(layout & STREAMS) and variant.row_tile == 1
    slopes = list(Slopes)[layout >> SLOPES_SHIFT & 3]
    return PReLUKernel(variant, x, slope, signature.element(OUT), factor, slopes, strided, streams)


@cached_callback
def kernel_for(low_types: int, high_types: int, options: int, layout: int) -> int:
    return kernel_of(Signature.decode(low_types, high_types, options), layout).address()
