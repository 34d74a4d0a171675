"""The plan of a search, in words."""

from typing import Any, NamedTuple

from ..explaining.explanation import Decision, Explanation
from ..explaining.reasons import threads_decision, variant_decision
from ..jit.primitives import view
from ..runtime.operation import Arguments
from .metrics import HAMMING
from .plan import Plan, tentative_options
from .select import ROUNDED, SCREENED, filter_routines, range_scorer, screen

_FILTERS = {
    "bits": ("counts of differing bits", "they are exact, and are computed in a product's tiles"),
    "bytes": ("an 8-bit product", "its sums are exact"),
    "floats": ("a float32 product", "its error is bounded; rounding the rows to int8 would not pay here"),
    "transposed": ("a transposed product", "its error is bounded, and each query's lane keeps its best two points"),
    "rounded": ("an int8 product", "its error is bounded; float32 takes over if too many pairs get through"),
}


class Planned(NamedTuple):
    kind: int
    options: int
    height: int
    code_words: int
    is_tall: int
    short_depth: int
    block: int
    parts: int
    threads: int
    nanoseconds: int


def describe(address: int) -> Planned:
    plan: Any = view(Plan, address)
    threads, sharing = min(plan.job.threads, plan.job.units), (plan.block, plan.parts)
    scoring = plan.height, plan.code_words, plan.is_tall, plan.short_depth
    return Planned(
        plan.kind,
        plan.options if plan.options < 0 else tentative_options(plan),
        *scoring,
        *sharing,
        threads,
        plan.job.duration,
    )


def explain(plan: Planned, title: str, arguments: Arguments) -> Explanation:
    points = f"in {plan.parts} parts" if plan.parts > 1 else "whole"
    sharing = (
        Decision("queries", f"in blocks of {plan.block:,}", "the points are read once for each block"),
        Decision(
            "points", points, "there are too few queries to share out" if plan.parts > 1 else "one thread takes a block"
        ),
        threads_decision(plan.threads, arguments.get("threads"), plan.nanoseconds),
    )
    if plan.options == SCREENED:
        form = Decision(
            "filter", "a screen", "it scores the points where they lie; too few queries would share packed ones"
        )
        kernel = screen(plan.kind, plan.height, plan.is_tall, plan.short_depth)
        return Explanation(title, (form, *sharing), form=form.choice, threads=plan.threads, kernel=kernel)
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
    if routines.is_transposed:
        form = Decision("filter", *_FILTERS["transposed"])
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
