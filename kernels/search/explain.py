"""The plan of a search, in words."""

from typing import Any, NamedTuple

from ..explaining.explanation import Decision, Explanation
from ..explaining.reasons import threads_decision, variant_decision
from ..jit.primitives import view
from ..runtime.operation import Arguments
from .metrics import HAMMING
from .plan import Plan
from .select import ROUNDED, filter_routines, range_scorer

_FILTERS = {
    "bits": ("counts of differing bits", "they are exact, and are computed in a product's tiles"),
    "bytes": ("an 8-bit product", "its sums are exact"),
    "floats": ("a float32 product", "its error is bounded; rounding the rows to int8 would not pay here"),
    "rounded": ("an int8 product", "its error is bounded; float32 takes over if too many pairs get through"),
}


class Planned(NamedTuple):
    kind: int
    options: int
    height: int
    code_words: int
    block: int
    parts: int
    threads: int
    nanoseconds: int


def describe(address: int) -> Planned:
    plan: Any = view(Plan, address)
    threads, sharing = min(plan.job.threads, plan.job.units), (plan.block, plan.parts)
    return Planned(plan.kind, plan.options, plan.height, plan.code_words, *sharing, threads, plan.job.duration)


def explain(plan: Planned, title: str, arguments: Arguments) -> Explanation:
    points = f"in {plan.parts} parts" if plan.parts > 1 else "whole"
    sharing = (
        Decision("queries", f"in blocks of {plan.block:,}", "the points are read once for each block"),
        Decision(
            "points", points, "there are too few queries to share out" if plan.parts > 1 else "one thread takes a block"
        ),
        threads_decision(plan.threads, arguments.get("threads"), plan.nanoseconds),
    )
    if plan.options < 0:
        form = Decision("filter", "none", "scoring every pair costs less than packing the points and filtering them")
        return Explanation(
            title,
            (form, *sharing),
            form="every pair",
            threads=plan.threads,
            kernel=range_scorer(plan.kind, plan.height, plan.code_words),
        )
    routines = filter_routines(plan.kind, plan.options)
    if routines.is_exact:
        form = Decision("filter", *_FILTERS["bits" if routines.metric == HAMMING else "bytes"])
    else:
        form = Decision("filter", *_FILTERS["rounded" if plan.options & ROUNDED else "floats"])
    variant = None if routines.metric == HAMMING else routines.variant
    return Explanation(
        title,
        (form, *([variant_decision(variant, is_named=False)] if variant else []), *sharing),
        variant=variant,
        form=form.choice,
        tile=routines.tile,
        packs=("queries", "points"),
        threads=plan.threads,
        kernel=routines.product,
    )
