"""The reasons that every operation has: for its instruction set and for its threads."""

import os

from ... import hwinfo
from ...hwinfo.target import uncapped_features
from ..registry import Variant
from ..threads.limits import get_num_threads, least_duration
from .explanation import Decision
from .wording import duration


def features_limit() -> str:
    """What keeps a kernel from a better instruction set, to end a sentence with."""
    if hwinfo.target_features() != uncapped_features():
        return f"that TILEJIT_ISA={os.environ.get('TILEJIT_ISA', '')} allows"
    return "that this CPU has" if hwinfo.target_features() == hwinfo.features() else "that Numba compiles for"


def variant_decision(variant: Variant, is_named: bool) -> Decision:
    if is_named:
        return Decision("variant", variant.name, "named by variant=")
    reason = f"{variant.isa} is the best set for {variant.arithmetic.name} {features_limit()}"
    return Decision("variant", variant.name, reason)


def threads_decision(threads: int, asked: int | None, nanoseconds: int) -> Decision:
    work = f"about {duration(max(nanoseconds, 1) / 1e9)} of work"
    if threads >= (asked or get_num_threads()):
        reason = f"{work}; all that {'threads=' if asked else 'get_num_threads()'} allows"
    elif threads >= hwinfo.usable_cpus():
        reason = f"{work}; one for each usable CPU"
    elif nanoseconds < least_duration(threads + 1):
        reason = f"{work}; more threads pay from {duration(least_duration(threads + 1) / 1e9)}"
    else:
        reason = f"{work}, which cannot be shared out further"
    return Decision("threads", str(threads), reason)
