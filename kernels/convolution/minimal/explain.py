"""What `fast=True` did to the plan of a `conv2d` call, in words."""

from dataclasses import replace
from typing import Any, NamedTuple

from ...dtypes import Element
from ...explaining.explanation import Blocks, Decision, Explanation
from ...explaining.reasons import threads_decision, variant_decision
from ...jit.primitives import view
from ..plan import Plan
from .driver import NARROW_RESULT, NO_GAIN, NOT_3X3, TOO_LARGE, TOO_NARROW, UNPACKED, Tiling
from .kernel_params import LEAST_CHANNELS, LEAST_FILTERS, MOST_CHANNELS, microkernel, variant_for

_OBJECTIONS = {
    NOT_3X3: "minimal filtering takes 3x3 filters in one group, with a stride and a dilation of one",
    TOO_NARROW: f"minimal filtering needs {LEAST_FILTERS} filters, and {LEAST_CHANNELS} to {MOST_CHANNELS} channels",
    UNPACKED: "the filters were not packed with fast=True, or not in the sums' type, or are extreme",
    TOO_LARGE: "the transformed filters would not fit the scratch memory; pack_filters(fast=True) keeps them",
    NARROW_RESULT: "the result's type has less range than the sums', so the rounding error could overflow it",
    NO_GAIN: "at these sizes, the transforms would cost more than multiplying less saves",
}


class Tiled(NamedTuple):
    side: int
    blocks: Blocks
    columns: int
    threads: int
    nanoseconds: int


def describe_tiling(address: int) -> Tiled | str | None:
    """From the address of a `Plan`: its tiling, or why it has none, or None if the call is not fast."""
    plan: Any = view(Plan, address)
    if plan.minimal <= 0:
        return _OBJECTIONS.get(plan.minimal)
    tiling = view(Tiling, plan.minimal)
    blocks = Blocks(-(-tiling.tiles // tiling.groups), plan.channels, -(-plan.columns // tiling.panels))
    threads = min(tiling.job.threads, tiling.groups * tiling.panel_groups)
    return Tiled(tiling.side, blocks, plan.columns, threads, tiling.job.duration)


def with_tiling(direct: Explanation, tiled: Tiled | str | None, total: Element, asked: int | None) -> Explanation:
    """`asked` is the call's `threads`."""
    if not isinstance(tiled, Tiled):
        objection = (Decision("fast", "the default path", tiled),) if tiled else ()
        return replace(direct, decisions=direct.decisions + objection)
    variant, side, form = variant_for(total, tiled.columns), tiled.side, "minimal filtering"
    saving = f"{(side + 2) ** 2} multiplications for {side} x {side} pixels, in place of {9 * side**2}"
    packs = "filters" in direct.packs
    transformed = "in every call; pack_filters(fast=True) does it once" if packs else "already"
    decisions = (
        variant_decision(variant, False),
        Decision("form", form, saving),
        Decision(
            "fast", f"Winograd's {form}", "unless x or the filters turn out to hold a NaN, an infinity or huge values"
        ),
        Decision("tile", f"{variant.row_tile} x {variant.channel_tile}", "squares of pixels by channels"),
        Decision("filters", "transformed", transformed),
        Decision(
            "blocks", "{} x {} x {}".format(*tiled.blocks), "squares, channels and filters; the squares stay in L2"
        ),
        threads_decision(tiled.threads, asked, tiled.nanoseconds),
    )
    return replace(
        direct,
        decisions=decisions,
        variant=variant,
        form=form,
        tile=(variant.row_tile, variant.channel_tile),
        blocking=tiled.blocks,
        packs=("x", "filters") if packs else ("x",),
        threads=tiled.threads,
        kernel=microkernel(variant, variant.row_tile),
    )
