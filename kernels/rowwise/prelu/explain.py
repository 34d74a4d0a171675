"""The plan of a `prelu` call, in words."""

from ...explaining.reasons import threads_decision, variant_decision
from ...runtime.explanation import Decision, Explanation
from .driver import Planned


def explain_prelu(title: str, plan: Planned, threads: int | None, is_named: bool) -> Explanation:
    kernel, variant = plan.kernel, plan.kernel.variant
    reads = ("strided", "some elements are not adjacent") if kernel.strided else ("whole vectors", "all are adjacent")
    stores = "through the caches", "the usual way"
    if kernel.streams:
        stores = "past the caches", "the result would only push x out of them"
    decisions = (
        variant_decision(variant, is_named),
        Decision("form", kernel.slopes.value, f"the axes join into runs of {plan.run:,} elements"),
        Decision("elements", *reads),
        Decision("stores", *stores),
        threads_decision(plan.threads, threads, plan.nanoseconds),
    )
    tile = variant.row_tile, variant.channel_tile
    return Explanation(title, decisions, variant, kernel.slopes.value, tile, threads=plan.threads, kernel=kernel)
