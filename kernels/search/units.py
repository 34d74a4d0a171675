"""A thread's share of a search, and the exact scoring of the pairs that it has not ruled out."""

from ..jit.native import native
from ..jit.primitives import call_pointer, quotient
from ..jit.records import Record, Ref, record
from ..threads.jobs import Worker, keep_going
from . import heaps, memory
from .plan import Plan
from .records import CANDIDATE_BYTES, Heaps, Rows

_ELEMENTS_AT_ONCE = 1 << 20  # between two looks at Ctrl-C


@record
class Unit(Record):
    """`rows` queries from `queries.first` on, against the points from `begin` to `end`."""

    worker: Ref[Worker]
    plan: Ref[Plan]
    queries: Rows
    points: Rows
    rows: int
    begin: int
    end: int
    heaps: Heaps


@native
def batch_size(depth: int) -> int:
    return min(memory.BATCH, 8 + (quotient(_ELEMENTS_AT_ONCE >> 3, depth + 1) & -8))


@native
def score_candidates(unit: Unit, candidates: int, end: int) -> None:
    plan, keys, batch = unit.plan, unit.worker.arena + memory.KEYS, batch_size(unit.points.depth)
    while candidates < end and keep_going(unit.worker):
        count = min(quotient(end - candidates, CANDIDATE_BYTES), batch)
        call_pointer(plan.score, unit.queries.address, unit.points.address, candidates, count, keys)
        heaps.offer_all(unit.heaps, candidates, keys, count)
        candidates += count * CANDIDATE_BYTES
