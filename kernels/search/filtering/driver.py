"""Takes a block of queries through the filter, one block of points at a time, and scores the pairs that are left."""

from ...jit.native import native
from ...jit.primitives import call_pointer, ceil_div, on_stack, quotient, round_up, view
from ...jit.records import Record, Ref, record
from ...matmul.forms.contract import ROW_HEADER, Block
from ...threads.jobs import Worker, keep_going
from .. import heaps, memory
from ..plan import CANDIDATE_CYCLES, Plan, rounding_gain, scoring_cycles
from ..records import CANDIDATE_BYTES, Rows, Scan
from ..select import Filter

_PANELS_IN_L2, _PANELS_IN_L1 = 384 << 10, 16 << 10  # bytes of a block of points
_MOST_COLUMNS = 1024
_BOUNDS_IN_L1 = 24 << 10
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
    heaps: int


@native
def batch_size(depth: int) -> int:
    return min(memory.BATCH, 8 + (quotient(_ELEMENTS_AT_ONCE >> 3, depth + 1) & -8))


@native
def _panel_pitch(filter: Filter, words: int) -> int:
    """The packers store whole squares."""
    return (4 if words <= 4 else round_up(words, 16)) * 4 * filter.nr + filter.header + 64


@native
def _pack_rounded(unit: Unit, filter: Filter, rows: Rows, count: int, target: int, pitch: int) -> None:
    """One panel at a time is staged in float32, summarised, and rounded to the queries' rows or the points' panels."""
    arena, first, depth, is_query = unit.worker.arena, rows.first, rows.depth, rows.address == unit.queries.address
    stage, finish = (
        (filter.stage_queries, filter.pack_queries) if is_query else (filter.stage_points, filter.round_points)
    )
    staged, summaries = arena + memory.STAGED, arena + (memory.QUERY_SUMMARIES if is_query else memory.POINT_SUMMARIES)
    for line in range(0, count, filter.nr):
        lines, rows.first = min(filter.nr, count - line), first + line
        call_pointer(stage, rows.address, rows.stride, rows.step, lines, depth, staged, 0)
        call_pointer(filter.summarise, staged, 0, lines, depth, summaries + 4 * line)
        call_pointer(finish, staged, summaries + 4 * line, 4 * filter.nr, lines, depth, target, pitch)
        target += pitch * (filter.nr if is_query else 1)
    rows.first = first


@native
def _pack_queries(unit: Unit, filter: Filter, block: Block, columns: int) -> None:
    arena, rows, count, first, pitch = (
        unit.worker.arena,
        unit.queries,
        unit.rows,
        unit.queries.first,
        block.right_stride,
    )
    if filter.centre:
        rows.centre = unit.points.centre = arena + memory.CENTRE
        call_pointer(filter.centre, rows.address, count, rows.centre)
    if filter.round_points:
        _pack_rounded(unit, filter, rows, count, block.left, block.left_stride)
        return
    call_pointer(
        filter.pack_queries, rows.address, rows.stride, rows.step, count, rows.depth, block.left, block.left_stride
    )
    for line in range(0, count, columns):
        lines, rows.first = min(columns, count - line), first + line
        call_pointer(filter.stage_queries, rows.address, rows.stride, rows.step, lines, rows.depth, block.right, pitch)
        call_pointer(filter.summarise, block.right, pitch, lines, rows.depth, block.bases[0] + 4 * line)
    rows.first = first


@native
def _pack_points(unit: Unit, filter: Filter, block: Block, first: int, count: int) -> None:
    rows, pitch = unit.points, block.right_stride
    rows.first = first
    if filter.round_points:
        _pack_rounded(unit, filter, rows, count, block.right, pitch)
    else:
        call_pointer(filter.stage_points, rows.address, rows.stride, rows.step, count, rows.depth, block.right, pitch)
        call_pointer(filter.summarise, block.right, pitch, count, rows.depth, block.bases[1])
    rows.first = 0


@native
def _score(unit: Unit, candidates: int, end: int) -> None:
    plan, keys, batch = unit.plan, unit.worker.arena + memory.KEYS, batch_size(unit.points.depth)
    while candidates < end and keep_going(unit.worker):
        count = min(quotient(end - candidates, CANDIDATE_BYTES), batch)
        call_pointer(plan.score, unit.queries.address, unit.points.address, candidates, count, keys)
        heaps.offer_all(unit.heaps, plan.k, candidates, keys, count)
        candidates += count * CANDIDATE_BYTES


@native
def _make_room(unit: Unit, filter: Filter, end: int) -> int:
    """Gives the list's new end. Scoring waits as long as it can, since later limits rule out most candidates."""
    arena = unit.worker.arena
    start = arena + memory.CANDIDATES
    end = call_pointer(filter.prune, start, end, arena + memory.QUERY_SUMMARIES)
    if end - start < memory.CANDIDATES_BYTES >> 1:
        return end
    _score(unit, start, end)
    return start


@native
def _is_too_coarse(unit: Unit, candidates: int, points: int) -> bool:
    """Whether the candidates of a rounded filter have cost more than its product has saved on so many points."""
    plan = unit.plan
    affordable = quotient(points * rounding_gain(plan) >> 8, CANDIDATE_CYCLES + scoring_cycles(plan))
    return candidates > unit.rows * (affordable + 16 * plan.k)


@native
def _set_up(unit: Unit, filter: Filter, block: Block, scan: Scan) -> int:
    """Gives the number of points in a block."""
    arena, words = unit.worker.arena, ceil_div(unit.points.depth, filter.group)
    block.matrices, block.depth, block.column_begin, block.left_gap, block.right_gap = 1, unit.points.depth, 0, 0, 0
    block.left, block.left_stride = arena + memory.LEFT + ROW_HEADER, round_up(4 * words, 64) + ROW_HEADER
    block.right, block.right_stride = arena + memory.PANELS, _panel_pitch(filter, words)
    block.bases[0] = scan.query_summaries = arena + memory.QUERY_SUMMARIES
    block.bases[1] = scan.point_summaries = arena + memory.POINT_SUMMARIES
    size = _PANELS_IN_L1 if unit.rows <= filter.mr else _PANELS_IN_L2
    panels = min(quotient(size, 4 * words * filter.nr), quotient(_MOST_COLUMNS, filter.nr))
    columns = min(max(panels, 1) * filter.nr, round_up(unit.end - unit.begin, filter.nr))
    scan.bounds, scan.k = arena + memory.BOUNDS, unit.plan.k
    scan.uppers, scan.uppers_pitch = arena + memory.UPPERS, 4 * round_up(scan.k, 16)
    block.partial_stride = scan.bounds_pitch = 4 * columns + 64
    return columns


@native
def search_filtered(unit: Unit, address: int) -> bool:
    """Fill the unit's heaps through the `Filter` at this address. False if that proved too coarse."""
    filter, block, scan = view(Filter, address), on_stack(Block), on_stack(Scan)
    columns = _set_up(unit, filter, block, scan)
    chunk = max(quotient(_BOUNDS_IN_L1, scan.bounds_pitch * filter.mr), 1) * filter.mr
    _pack_queries(unit, filter, block, columns)
    start = end = unit.worker.arena + memory.CANDIDATES
    full, found = start + memory.CANDIDATES_BYTES - chunk * columns * CANDIDATE_BYTES, 0
    for first in range(unit.begin, unit.end, columns):
        if not keep_going(unit.worker):
            return True
        if filter.round_points and _is_too_coarse(unit, quotient(found, CANDIDATE_BYTES), first - unit.begin):
            return False
        block.column_end = scan.columns = min(columns, unit.end - first)
        scan.first_point, scan.is_first = first, first == unit.begin
        _pack_points(unit, filter, block, first, scan.columns)
        for row in range(0, unit.rows, chunk):
            block.row_begin = scan.row_begin = row
            block.row_end = scan.row_end = min(row + chunk, unit.rows)
            block.partial = scan.bounds - row * scan.bounds_pitch
            call_pointer(filter.product, block.address)
            before, end = end, call_pointer(filter.collect, scan.address, end)
            found += end - before
            if end > full:
                end = _make_room(unit, filter, end)
    _score(unit, start, call_pointer(filter.prune, start, end, scan.query_summaries))
    return True
