"""The decisions that Python makes once for each kind of call."""

from .... import hwinfo
from ...dtypes import Element
from ...jit.callbacks import cached_callback
from ...jit.records import Record, immortal, record
from ...registry import vector_bytes
from ...runtime.call import OUT
from ...runtime.operation import Signature
from ...tiles.arithmetic import working_type
from ..float_types import float_type, result_like
from .kernel import Form, Formula, NormalizationKernel
from .slots import BIAS, WEIGHT, X
from .strip import Access, Stream, Streams

# The layout word has two bits of `Access` for each array's slot. Above them are the `Form`, the base-2 logarithm of
# the transposed block, and a flag.
ADJACENT, STRIDED, TRANSPOSED, STREAMED = range(4)
ACROSS, SEVERAL_ROWS, ONE_ROW = range(3)
FORM_SHIFT, BLOCK_SHIFT, SPLIT = 8, 10, 1 << 13


@record
class Traits(Record):
    """What planning needs to know of a `Formula` and of the CPU."""

    lanes: int
    cost: int
    long_row: int
    keeps: int


_LONG_16_BIT_ROW = 1024  # several rows share the widening of their weights, and gain less from aligned stores
FORMULAS: dict[str, Formula] = {}


def result_type(signature: Signature, layout: None) -> Element:
    for slot in filter(signature.has, (WEIGHT, BIAS)):
        float_type(signature.element(slot), signature.name(slot), signature.operation)
    return result_like(signature, X)


def kernel_of(signature: Signature, layout: int) -> NormalizationKernel:
    def stream(slot: int) -> Stream:
        return Stream(signature.element(slot), list(Access)[layout >> 2 * slot & 3])

    weight, bias = (stream(slot) if signature.has(slot) else None for slot in (WEIGHT, BIAS))
    streams, form = Streams(stream(X), stream(OUT), weight, bias), list(Form)[layout >> FORM_SHIFT & 3]
    block, is_split = 1 << (layout >> BLOCK_SHIFT & 7), bool(layout & SPLIT)
    return NormalizationKernel(FORMULAS[signature.operation], hwinfo.target_features(), streams, form, block, is_split)


@cached_callback
def kernel_for(low_types: int, high_types: int, options: int, layout: int) -> int:
    return kernel_of(Signature.decode(low_types, high_types, options), layout).address()


@cached_callback
def traits_for(low_types: int, high_types: int, options: int) -> int:
    """The address of the call's `Traits`."""
    signature = Signature.decode(low_types, high_types, options)
    formula, working = FORMULAS[signature.operation], working_type(signature.element(X).native_order)
    lanes = vector_bytes(hwinfo.target_features()) // working.size
    long_row = _LONG_16_BIT_ROW if signature.element(X).size == 2 else formula.long_row
    return immortal(Traits(lanes, formula.cost, long_row, formula.keeps)).address
