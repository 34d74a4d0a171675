"""The plan of a `conv2d` call, in words."""

from typing import Any, NamedTuple

from ..explaining.explanation import Blocks, Decision, Explanation
from ..explaining.reasons import threads_decision, variant_decision
from ..jit.primitives import view
from ..runtime.operation import Arguments
from .kernel_params import KERNEL_SETS
from .plan import Plan
from .select import DEPTHWISE, PACKS, KernelSet


class Planned(NamedTuple):
    kernel_set: KernelSet
    columns: int
    blocks: Blocks
    threads: int
    nanoseconds: int


def describe(address: int) -> Planned:
    plan: Any = view(Plan, address)
    kernel_set = KERNEL_SETS[plan.params]
    columns = min(-(-plan.column_tiles // plan.column_blocks) * kernel_set.variant.channel_tile, plan.columns)
    blocks = Blocks(-(-plan.pixels // plan.boxes), plan.depth_block, columns)
    return Planned(kernel_set, plan.columns, blocks, min(plan.job.threads, plan.job.units), plan.job.duration)


def explain_convolution(plan: Planned, title: str, arguments: Arguments) -> Explanation:
    variant, kind = plan.kernel_set.variant, plan.kernel_set.kind
    arithmetic, (mr, nr) = variant.arithmetic, (variant.row_tile, variant.channel_tile)
    form, why = "outer products", "the result's pixels are the rows of a product, and its channels the columns"
    if kind & DEPTHWISE:
        form, why = "depthwise", "each channel has one filter, so vectors are multiplied lane by lane"
    packing = ("packed", "a block at a time, in every call; pack_filters does it once")
    decisions = (
        variant_decision(variant, False),
        Decision(
            "arithmetic", f"{arithmetic.left} x {arithmetic.right}, summed in {arithmetic.accumulator}", "as in gemm"
        ),
        Decision("form", form, why),
        Decision("tile", f"{mr} x {nr}", "pixels by channels"),
        Decision("x", "read in place", "pixels with the same taps inside the image go together, and skip the padding"),
        Decision("filters", *(packing if kind & PACKS else ("read in place", "they are packed already"))),
        Decision("blocks", "{} x {} x {}".format(*plan.blocks), "pixels, depth and channels; the filters stay in L2"),
        threads_decision(plan.threads, arguments.get("threads"), plan.nanoseconds),
    )
    return Explanation(
        title,
        decisions,
        variant,
        form=form,
        tile=(mr, nr),
        blocking=plan.blocks,
        packs=("filters",) if kind & PACKS else (),
        threads=plan.threads,
        kernel=plan.kernel_set.kernel(mr, min(nr, plan.columns)),
    )
