"""The plan of a `conv2d` call, in words."""

from typing import Any, NamedTuple

from ..explaining.explanation import Blocks, Decision, Explanation
from ..explaining.reasons import threads_decision, variant_decision
from ..jit.primitives import view
from ..runtime.operation import Arguments
from .kernel_params import KERNEL_SETS
from .microkernels import DenseKernel
from .minimal.explain import Tiled, describe_tiling, with_tiling
from .plan import Plan
from .select import DEPTHWISE, PACKS, KernelSet
from .sliding import SlidingKernel, Window


class Planned(NamedTuple):
    kernel_set: KernelSet
    kernel: DenseKernel
    blocks: Blocks
    threads: int
    nanoseconds: int
    transposes: bool
    tiled: Tiled | str | None


def describe(address: int) -> Planned:
    plan: Any = view(Plan, address)
    kernel_set = KERNEL_SETS[plan.params]
    columns = min(-(-plan.column_tiles // plan.column_blocks) * kernel_set.variant.channel_tile, plan.columns)
    blocks = Blocks(-(-plan.pixels // plan.boxes), plan.depth_block, columns)
    threads, rows = min(plan.job.threads, plan.job.units), plan.strips and -(-plan.across.length // plan.strips)
    kernel = kernel_set.kernel(kernel_set.variant.row_tile, min(kernel_set.variant.channel_tile, plan.columns))
    if rows:
        taps, stride = plan.across.taps, plan.across.stride
        window = Window(plan.channels, taps, stride, 0, (rows - 1) * stride + taps)
        kernel = kernel_set.sliding_kernel(rows, plan.columns % kernel_set.variant.lanes != 0, window)
    return Planned(
        kernel_set, kernel, blocks, threads, plan.job.duration, bool(plan.transpose), describe_tiling(address)
    )


def explain_convolution(plan: Planned, title: str, arguments: Arguments) -> Explanation:
    variant, kind = plan.kernel_set.variant, plan.kernel_set.kind
    arithmetic, slides = variant.arithmetic, isinstance(plan.kernel, SlidingKernel)
    mr, nr = plan.kernel.rows, variant.lanes if slides else variant.channel_tile
    form, why = "outer products", "the result's pixels are the rows of a product, and its channels the columns"
    if kind & DEPTHWISE:
        form, why = "depthwise", "a vector holds several groups, and is multiplied lane by lane"
    packing = ("packed", "a block at a time, in every call; pack_filters does it once")
    reading = "read in place", "pixels with the same taps inside the image go together, and skip the padding"
    if plan.transposes:
        reading = "packed", "a strip at a time, since the depthwise kernel wants a pixel's channels adjacent"
    decisions = (
        variant_decision(variant, False),
        Decision(
            "arithmetic", f"{arithmetic.left} x {arithmetic.right}, summed in {arithmetic.accumulator}", "as in gemm"
        ),
        Decision("form", form, why),
        Decision(
            "tile",
            f"{mr} x {nr}",
            "pixels by channels" + "; it slides along a line, and loads each pixel once for a row of taps" * slides,
        ),
        Decision("x", *reading),
        Decision("filters", *(packing if kind & PACKS else ("read in place", "they are packed already"))),
        Decision("blocks", "{} x {} x {}".format(*plan.blocks), "pixels, depth and channels; the filters stay in L2"),
        threads_decision(plan.threads, arguments.get("threads"), plan.nanoseconds),
    )
    direct = Explanation(
        title,
        decisions,
        variant,
        form=form,
        tile=(mr, nr),
        blocking=plan.blocks,
        packs=("x",) * plan.transposes + ("filters",) * bool(kind & PACKS),
        threads=plan.threads,
        kernel=plan.kernel,
    )
    return with_tiling(direct, plan.tiled, arithmetic.accumulator, arguments.get("threads"))
