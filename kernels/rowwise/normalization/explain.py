"""The plan of a call, in words."""

from typing import Any, NamedTuple

from ...explaining.explanation import Decision, Explanation
from ...explaining.reasons import features_limit, threads_decision
from ...jit.primitives import view
from ...registry import vector_bytes
from ...runtime.call import Call
from ...runtime.operation import Arguments, Signature
from .kernel import Form, NormalizationKernel
from .plan import SHORT_ROW, Plan
from .select import kernel_of
from .strip import Access

_REASONS = {
    Access.ADJACENT: "the elements of a vector are adjacent",
    Access.STRIDED: "the elements of a vector are not adjacent",
    Access.STREAMED: "x and the result do not fit in the caches together",
    Access.TRANSPOSED: "its elements are adjacent along the rows",
}


class Planned(NamedTuple):
    kernel: NormalizationKernel
    length: int
    parts: int
    threads: int
    nanoseconds: int


def describe(address: int) -> Planned:
    plan: Any = view(Plan, address)
    call, job = view(Call, plan.call), plan.job
    threads = max(min(job.threads, -(-job.units // job.grain)), min(plan.part_threads, plan.parts))
    return Planned(kernel_of(Signature.of(call), plan.layout), call.extents[0], plan.parts, threads, job.duration)


def _form_reason(form: Form, length: int) -> str:
    if form == Form.ACROSS:
        return f"rows of {length} cannot fill a vector" if length < SHORT_ROW else "another axis is the innermost"
    if form == Form.SEVERAL_ROWS:
        return f"one row of {length} would wait for its reductions"
    return f"a row of {length:,} is long beside the wait for its reductions"


def explain(plan: Planned, title: str, arguments: Arguments) -> Explanation:
    kernel, streams = plan.kernel, plan.kernel.streams
    parts = ("whole", "a row stays in cache between its passes")
    if kernel.is_split:
        parts = f"in {plan.parts:,} parts", "they are too long for the cache, or for one thread"
    decisions = (
        Decision(
            "vectors",
            f"{kernel.lanes} x {streams.working}",
            f"{8 * vector_bytes(kernel.features)} bits is the widest {features_limit()}",
        ),
        Decision("form", kernel.form.value, _form_reason(kernel.form, plan.length)),
        Decision("x", streams.x.access.value, _REASONS[streams.x.access]),
        Decision("out", streams.out.access.value, _REASONS[streams.out.access]),
        Decision("rows", *parts),
        threads_decision(plan.threads, arguments.get("threads"), plan.nanoseconds),
    )
    return Explanation(title, decisions, form=kernel.form.value, tile=kernel.tile, threads=plan.threads, kernel=kernel)
