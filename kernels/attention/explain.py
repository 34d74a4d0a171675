"""The plan of a call, in words."""

from typing import Any, NamedTuple

from ..explaining.explanation import Blocks, Decision, Explanation
from ..explaining.reasons import features_limit, threads_decision
from ..jit.primitives import view
from ..runtime.call import Call
from ..runtime.operation import Arguments
from .kernel_set import KernelSet, kernel_set_at
from .plan import Plan
from .slots import KEYS, VALUES
from .strip import STRIP_ROWS


class Planned(NamedTuple):
    kernel_set: KernelSet
    rows: int
    blocking: Blocks
    parts: int
    threads: int
    nanoseconds: int


def describe(address: int) -> Planned:
    plan: Any = view(Plan, address)
    blocking = Blocks(min(plan.rows, STRIP_ROWS), view(Call, plan.call).depth, plan.block_keys)
    threads = min(plan.job.threads, plan.job.units)
    return Planned(kernel_set_at(plan.kernels), plan.rows, blocking, plan.parts, threads, plan.job.duration)


def explain(plan: Planned, title: str, arguments: Arguments) -> Explanation:
    kernel_set, layout, blocking = plan.kernel_set, plan.kernel_set.layout, plan.blocking
    kernel = next(filter(None, kernel_set.scores[0]))
    form = "dot products" if layout.along_keys else "outer products"
    fill = "too few to fill a vector" if layout.along_keys else "and each takes a lane"
    reasons = {name: kernel_set.reason_to_pack(slot) for name, slot in (("k", KEYS), ("v", VALUES))}
    parts = ("whole", "there are enough strips for the threads, or too few keys to share")
    if plan.parts > 1:
        parts = f"in {plan.parts} parts", "there are too few strips to keep many threads busy"
    decisions = (
        Decision("vectors", f"{layout.lanes} x {layout.element}", f"the widest {features_limit()}"),
        Decision("form", form, f"the queries that share a head of keys number {plan.rows:,}, {fill}"),
        Decision(
            "block", f"{blocking.rows} x {blocking.columns}", "only these queries' and keys' scores exist at once"
        ),
        *(
            Decision(name, "packed" if why else "in place", why or "it suits the kernel")
            for name, why in reasons.items()
        ),
        Decision("keys", *parts),
        threads_decision(plan.threads, arguments.get("threads"), plan.nanoseconds),
    )
    return Explanation(
        title,
        decisions,
        form=form,
        tile=(kernel.rows, kernel.columns),
        blocking=blocking,
        packs=("q", *filter(reasons.get, reasons)),
        swapped=not layout.along_keys,
        threads=plan.threads,
        kernel=kernel,
    )
