"""Takes a block of queries through the filter, one block of points at a time, and scores the pairs that are left."""

from ...jit.native import native
from ...jit.primitives import call_pointer, ceil_div, on_stack, quotient, round_up, view
from ...matmul.forms.contract import ROW_HEADER, Block
from ...threads.jobs import keep_going
from .. import memory
from ..plan import CANDIDATE_CYCLES, FEW_QUERIES, rounding_gain, scoring_cycles
from ..records import CANDIDATE_BYTES, MAX_COLUMNS, MAX_LANES, Rows, Scan
from ..select import Filter
from ..units import Unit, score_candidates

_PANELS_IN_L2, _PANELS_IN_L1 = 384 << 10, 16 << 10  # bytes of a block of points
_FIRST_COLUMNS = 256  # for each neighbour; the first block's bounds are read twice more, so it may be short
_BOUNDS_IN_L1 = 24 << 10
_CANDIDATES_EACH = 8  # that a transposed filter may list for a query and a block of points, on average


@native
def _panel_pitch(filter: Filter, words: int) -> int:
    """The packers store whole squares."""
    return (4 if words <= 4 else round_up(words, 16)) * 4 * filter.nr + filter.header + 64


@native
def _pack_rounded(unit: Unit, filter: Filter, rows: Rows, count: int, target: int, pitch: int) -> None:
    """A few rows at a time are staged in float32 and rounded, and then a tile's worth of those are packed."""
    arena, first, depth, is_query = unit.worker.arena, rows.first, rows.depth, rows.address == unit.queries.address
    stage, pack = (filter.stage_queries, filter.pack_rows) if is_query else (filter.stage_points, filter.pack_levels)
    summaries = arena + (memory.QUERY_SUMMARIES if is_query else memory.POINT_SUMMARIES)
    levels, level_pitch = arena + memory.STAGED, round_up(depth, 64) + 64
    floats, float_pitch = levels + filter.nr * level_pitch, round_up(4 * depth, 64) + 64
    group = filter.nr if depth <= 64 else min(filter.nr, 16)
    for tile in range(0, count, filter.nr):
        end = min(tile + filter.nr, count)
        for line in range(tile, end, group):
            lines, rows.first, place = min(group, end - line), first + line, levels + (line - tile) * level_pitch
            ahead = rows.data + (rows.first + group) * rows.stride if rows.stride == 4 * depth else floats
            call_pointer(stage, rows.address, rows.stride, rows.step, lines, depth, floats, float_pitch)
            call_pointer(
                filter.summarise, floats, float_pitch, lines, depth, summaries + 4 * line, place, level_pitch, ahead
            )
        call_pointer(pack, levels, level_pitch, 1, end - tile, depth, target, pitch)
        target += pitch * (filter.nr if is_query else 1)
    rows.first = first


@native
def _pack_panels(rows: Rows, filter: Filter, stage: int, count: int, block: Block, summaries: int) -> None:
    call_pointer(stage, rows.address, rows.stride, rows.step, count, rows.depth, block.right, block.right_stride)
    call_pointer(filter.summarise, block.right, block.right_stride, count, rows.depth, summaries)


@native
def _pack_rows(rows: Rows, filter: Filter, stage: int, count: int, block: Block, summaries: int, columns: int) -> None:
    """Their summaries come from panels of so many `columns`, which are then dropped."""
    first = rows.first
    call_pointer(
        filter.pack_rows, rows.address, rows.stride, rows.step, count, rows.depth, block.left, block.left_stride
    )
    for line in range(0, count, columns):
        rows.first = first + line
        _pack_panels(rows, filter, stage, min(columns, count - line), block, summaries + 4 * line)
    rows.first = first


@native
def _find_centre(unit: Unit, filter: Filter) -> None:
    if filter.centre:
        unit.queries.centre = unit.points.centre = unit.worker.arena + memory.CENTRE
        call_pointer(filter.centre, unit.queries.address, unit.rows, unit.queries.centre)


@native
def _pack_points(unit: Unit, filter: Filter, block: Block, scan: Scan) -> None:
    rows, following = unit.points, scan.first_point + scan.columns
    rows.first = scan.first_point
    if filter.pack_levels:
        _pack_rounded(unit, filter, rows, scan.columns, block.right, block.right_stride)
    else:
        _pack_panels(rows, filter, filter.stage_points, scan.columns, block, scan.point_summaries)
    rows.first, scan.ahead = 0, rows.data + following * rows.stride
    scan.ahead_end = rows.data + min(following + scan.columns, unit.end - 1) * rows.stride


@native
def _make_room(unit: Unit, filter: Filter, end: int) -> int:
    """Gives the list's new end. Scoring waits as long as it can, since later limits rule out most candidates."""
    arena = unit.worker.arena
    start = arena + memory.CANDIDATES
    end = call_pointer(filter.prune, start, end, arena + memory.QUERY_SUMMARIES)
    if end - start < memory.CANDIDATES_BYTES >> 1:
        return end
    score_candidates(unit, start, end)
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
    block.bases[0], scan.hits = scan.address, arena + memory.HITS
    scan.query_summaries = arena + memory.QUERY_SUMMARIES
    scan.point_summaries = arena + memory.POINT_SUMMARIES
    size = _PANELS_IN_L1 if unit.rows <= FEW_QUERIES else _PANELS_IN_L2
    panels = min(quotient(size, 4 * words * filter.nr), quotient(MAX_COLUMNS, filter.nr))
    columns = min(max(panels, 1) * filter.nr, round_up(unit.end - unit.begin, filter.nr))
    scan.bounds, scan.k = arena + memory.BOUNDS, unit.plan.k
    scan.uppers, scan.uppers_pitch = arena + memory.UPPERS, 4 * round_up(scan.k, 16)
    scan.bounds_pitch = 4 * columns + 64
    return columns


@native
def search_filtered(unit: Unit, address: int) -> bool:
    """Fill the unit's heaps through the `Filter` at this address. False if that proved too coarse."""
    filter, block, scan = view(Filter, address), on_stack(Block), on_stack(Scan)
    columns = _set_up(unit, filter, block, scan)
    chunk = max(quotient(_BOUNDS_IN_L1, scan.bounds_pitch * filter.mr), 1) * filter.mr
    _find_centre(unit, filter)
    if filter.pack_levels:
        _pack_rounded(unit, filter, unit.queries, unit.rows, block.left, block.left_stride)
    else:
        _pack_rows(unit.queries, filter, filter.stage_queries, unit.rows, block, scan.query_summaries, columns)
    start = end = unit.worker.arena + memory.CANDIDATES
    full, found = start + memory.CANDIDATES_BYTES - chunk * columns * CANDIDATE_BYTES, 0
    first, scan.columns = unit.begin, min(columns, round_up(_FIRST_COLUMNS * unit.plan.k, filter.nr))
    while first < unit.end:
        if not keep_going(unit.worker):
            return True
        if filter.pack_levels and _is_too_coarse(unit, quotient(found, CANDIDATE_BYTES), first - unit.begin):
            return False
        block.column_end = scan.columns = min(scan.columns, unit.end - first)
        scan.first_point, scan.is_first, scan.tiles = first, first == unit.begin, ceil_div(scan.columns, filter.nr)
        _pack_points(unit, filter, block, scan)
        for row in range(0, unit.rows, chunk):
            block.row_begin = scan.row_begin = row
            block.row_end = scan.row_end = min(row + chunk, unit.rows)
            call_pointer(filter.product, block.address)
            before, end = end, call_pointer(filter.collect, scan.address, end)
            found += end - before
            if end > full:
                end = _make_room(unit, filter, end)
        first, scan.columns = first + scan.columns, columns
    score_candidates(unit, start, call_pointer(filter.prune, start, end, scan.query_summaries))
    return True


@native
def _scan_queries(unit: Unit, filter: Filter, block: Block, scan: Scan, keeps_panels: bool) -> None:
    """A transposed filter's product, for the scan's queries. They are packed when they meet the first points."""
    queries, first = unit.queries, unit.queries.first
    block.right = unit.worker.arena + memory.STAGED
    block.right += quotient(scan.row_begin, filter.nr) * block.right_stride * keeps_panels
    block.row_begin, block.row_end, block.column_end = 0, scan.columns, scan.row_end - scan.row_begin
    if scan.is_first:
        queries.first, summaries = first + scan.row_begin, scan.query_summaries + 4 * scan.row_begin
        _pack_panels(queries, filter, filter.stage_queries, block.column_end, block, summaries)
        queries.first = first
    call_pointer(filter.product, block.address)


@native
def search_transposed(unit: Unit, address: int) -> bool:
    """As `search_filtered`, for a `Filter` whose product has the points as its rows."""
    filter, block, scan, points = view(Filter, address), on_stack(Block), on_stack(Scan), unit.points
    columns = _set_up(unit, filter, block, scan)
    chunk = min(max(quotient(_PANELS_IN_L1, block.right_stride), 1), quotient(MAX_LANES, filter.nr)) * filter.nr
    _find_centre(unit, filter)
    start = end = unit.worker.arena + memory.CANDIDATES
    full, affordable = start + memory.CANDIDATES_BYTES - chunk * columns * CANDIDATE_BYTES, 4 * columns
    for first in range(unit.begin, unit.end, columns):
        if not keep_going(unit.worker):
            return True
        scan.first_point, scan.is_first, scan.columns = first, first == unit.begin, min(columns, unit.end - first)
        points.first, block.right = first, unit.worker.arena + memory.PANELS
        _pack_rows(points, filter, filter.stage_points, scan.columns, block, scan.point_summaries, columns)
        points.first = 0
        for row in range(0, unit.rows, chunk):
            scan.row_begin, scan.row_end = row, min(row + chunk, unit.rows)
            _scan_queries(unit, filter, block, scan, unit.end - unit.begin > columns)
            before, end = end, call_pointer(filter.collect, scan.address, end)
            affordable += _CANDIDATES_EACH * chunk - quotient(end - before, CANDIDATE_BYTES)
            if affordable < 0:
                return False
            if end > full:
                end = _make_room(unit, filter, end)
    score_candidates(unit, start, call_pointer(filter.prune, start, end, scan.query_summaries))
    return True
