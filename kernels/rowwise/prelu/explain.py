"""The plan of a `prelu` call, in words."""

from typing import Any, NamedTuple

from ...explaining.explanation import Decision, Explanation
from ...explaining.reasons import threads_decision, variant_decision
from ...jit.primitives import view
from ...runtime.call import Call
from ...runtime.operation import Arguments, Signature
from .driver import Plan
from .kernel import PReLUKernel
from .select import kernel_of


class Planned(NamedTuple):
    """A call's plan. `run` is the length of the innermost loop."""

    kernel: PReLUKernel
    elements: int
    run: int
    threads: int
    nanoseconds: int


def describe(address: int) -> Planned:
    plan: Any = view(Plan, address)
    call = view(Call, plan.call)
    kernel = kernel_of(Signature.of(call), plan.layout)
    return Planned(kernel, plan.job.units, call.extents[0], plan.job.threads, plan.job.duration)


def explain_prelu(plan: Planned, title: str, arguments: Arguments) -> Explanation:
    kernel, variant = plan.kernel, plan.kernel.variant
    reads = ("strided", "some elements are not adjacent") if kernel.strided else ("whole vectors", "all are adjacent")
    stores = "through the caches", "the usual way"
    if kernel.streams:
        stores = "past the caches", "the result would only push x out of them"
    decisions = (
        variant_decision(variant, arguments.get("variant") is not None),
        Decision("form", kernel.slopes.value, f"the axes join into runs of {plan.run:,} elements"),
        Decision("elements", *reads),
        Decision("stores", *stores),
        threads_decision(plan.threads, arguments.get("threads"), plan.nanoseconds),
    )
    tile = variant.row_tile, variant.channel_tile
    return Explanation(title, decisions, variant, kernel.slopes.value, tile, threads=plan.threads, kernel=kernel)
