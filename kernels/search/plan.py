"""Chooses whether and how to filter, and cuts a search into units: a block of queries against a part of the points.

No choice here changes a result. Costs are in cycles, as measured on Zen 5.
"""

from ..jit.native import native
from ..jit.primitives import bit_length, ceil_div, even_block, quotient, round_up, view
from ..jit.records import Record, Ref, record
from ..matmul.packing.source import ADJACENT_DEPTHS, ADJACENT_LINES, STRIDED
from ..runtime.call import DONE, RAISED, Call, Operand, Packed
from ..threads.jobs import Job
from ..threads.limits import threads_for
from .memory import HEAP_BYTES, LEFT_BYTES, MAX_FILTERED_DEPTH, MAX_FILTERED_K, MAX_SCREENED, MAX_TRANSPOSED_DEPTH
from .metrics import HAMMING, METRIC, POINTS, QUERIES, K
from .records import MAX_BLOCK, MAX_COLUMNS, NEIGHBOUR_BYTES, Rows
from .select import (
    DEPTH_SHIFT,
    EVERY_PAIR,
    NARROW,
    PREFETCHES,
    ROUNDED,
    ROWS_SHIFT,
    SCREENED,
    TEAMS,
    TRANSPOSED,
    WANTS_ONE,
    Traits,
    filter_for,
    scorer_for,
    screen_for,
    traits_for,
)

_CYCLES_PER_NANOSECOND = 4
_NARROW_POINTS, _WORTH_TEAMS = 32, 512  # points
_UNROLLED_DEPTH = 13
_PART_MULTIPLE = 64
_LARGE = 1 << 20  # sizes are capped at this where only their order of magnitude matters, so that no product overflows
CANDIDATE_CYCLES = 30
FEW_QUERIES = 64


@record
class Plan(Record):
    """`exact` and `tentative` are the addresses of `Filter`s, or 0. The second is rounded or transposed, and a unit
    that finds it too coarse clears it.

    Without a filter, `height` queries are scored or screened at once, and `is_tall` says if a screen has more.
    `short_depth` is the depth if the points suit a `ShortRowScreen`, and otherwise 0.
    `code_words` is the length of the points in 64-bit words if they suit a `ShortCodeScorer`, and otherwise 0.
    `heaps` holds every query's neighbours for each of the `parts`, or is 0 if a block's are in its thread's arena.
    """

    job: Job
    call: Ref[Call]
    traits: Ref[Traits]
    kind: int
    options: int
    height: int
    is_tall: int
    code_words: int
    short_depth: int
    queries: Rows
    points: Rows
    query_count: int
    point_count: int
    k: int
    score: int
    screen: int
    exact: int
    tentative: int
    block: int
    parts: int
    part_length: int
    heaps: int


@native
def _describe(rows: Rows, operand: Operand, depth: int) -> int:
    """Gives the operand's order."""
    rows.data, rows.depth, rows.first, rows.centre = operand.data, depth, 0, 0
    rows.stride, rows.step = operand.strides[0] if operand.ndim == 2 else 0, operand.strides[operand.ndim - 1]
    if rows.step == operand.size or depth <= 1:
        return ADJACENT_DEPTHS
    return ADJACENT_LINES if rows.stride == operand.size else STRIDED


@native
def _describe_operands(plan: Plan, call: Call) -> None:
    queries, points = call.operands[QUERIES], call.operands[POINTS]
    plan.call, plan.k, plan.query_count, plan.point_count = call, call.settings[K], call.extents[1], call.extents[0]
    query_order, point_order = _describe(plan.queries, queries, call.depth), _describe(plan.points, points, call.depth)
    plan.kind = queries.code | points.code << 8 | call.settings[METRIC] << 16 | query_order << 24
    plan.points.packed = view(Packed, call.packed)
    plan.kind |= plan.points.packed.layout << 40 if call.packed else point_order << 32
    is_dense = plan.kind >> 24 == ADJACENT_DEPTHS and plan.points.stride == call.depth
    is_short = call.settings[METRIC] == HAMMING and is_dense and call.depth & 7 == 0 and call.depth <= 32
    plan.code_words = call.depth >> 3 if is_short else 0


@native
def scoring_cycles(plan: Plan) -> int:
    """For one pair."""
    return 1 if plan.code_words else 3 + quotient(plan.points.depth, plan.traits.scoring_rate)


@native
def rounding_gain(plan: Plan) -> int:
    """What an int8 product saves on 256 pairs, less its longer epilogue."""
    depth, traits = plan.points.depth << 8, plan.traits
    return quotient(depth, traits.product_rate) - quotient(depth, traits.rounded_rate) - 48


@native
def _screening_cycles(plan: Plan, rows: int) -> int:
    """For 16 pairs."""
    depth, lanes = plan.points.depth, plan.traits.screen_lanes
    if plan.short_depth:
        return quotient(16 * (2 + (depth >> 1) + quotient(2 * depth, rows)), lanes)
    steps = ceil_div(depth, lanes)
    own = 100 + 8 * steps if plan.traits.multiplies_floats else 40 + 16 * steps  # shared by the queries
    return 24 + 9 * steps + quotient(own, rows)


@native
def _choose_filter(plan: Plan) -> int:
    """Sets `options`. Gives the cycles that one query takes."""
    traits, depth, k, points = plan.traits, plan.points.depth, plan.k, min(plan.point_count, 1 << 32)
    pair, rows = scoring_cycles(plan), min(plan.query_count, plan.block)
    improvements = min(k, points) * bit_length(quotient(points, min(k, points))) * 3 >> 2
    plan.options = EVERY_PAIR
    shared = pair - (pair >> 2) * (rows > 1)  # queries that are scored together share the points' loads
    direct = points * min(shared, _LARGE) + 2 * CANDIDATE_CYCLES * improvements
    if depth == 0 or depth > MAX_FILTERED_DEPTH or k > MAX_FILTERED_K:
        return direct
    is_one_read = rows == 1 and plan.call.operands[POINTS].size == 4 and not plan.short_depth  # as quick as memory
    if traits.screen_lanes and rows <= MAX_SCREENED and not is_one_read:
        each = 2 * (CANDIDATE_CYCLES + pair) + 16
        screened = (points * _screening_cycles(plan, rows) >> 4) + (improvements + 16) * each
        if screened < direct:
            plan.options, direct = SCREENED, screened
    packing = quotient(points * (2 + quotient(depth, traits.packing_rate)), rows)
    product = quotient(points * depth, traits.product_rate) + (points >> 2)
    filtered = packing + product + improvements * (CANDIDATE_CYCLES + (k >> 4)) + k * (2 * pair + 100)
    # Rounding takes a little longer than packing floats, and a few times as many pairs get through.
    extra = quotient(points * (8 + (depth >> 4)), rows) + depth + k * (4 * pair + 100) + improvements * CANDIDATE_CYCLES
    gain = (points * rounding_gain(plan) >> 8) - extra if traits.rounded_rate else 0
    rounds = 8 * gain > filtered
    fills_lanes = rows >= max(256, 6 * (-rows & 63)) or (rows > FEW_QUERIES and points <= MAX_COLUMNS)
    transposes = k == 1 and fills_lanes and traits.multiplies_floats and depth <= MAX_TRANSPOSED_DEPTH
    filtered -= gain * rounds
    if filtered + quotient(1000, rows) > direct and not transposes:
        return direct
    most_rows = 1 if rows == 1 else 4 if rows <= 4 or rows == 7 or rows == 8 else 8
    plan.options = NARROW * (points <= _NARROW_POINTS) | WANTS_ONE * (k == 1) | most_rows << ROWS_SHIFT
    if rows <= FEW_QUERIES and plan.kind >> 32 == ADJACENT_DEPTHS and 0 < plan.points.stride <= 16 * depth:
        plan.options |= PREFETCHES
    plan.options |= ROUNDED if rounds else TRANSPOSED * transposes
    return filtered


@native
def _share_out(plan: Plan) -> None:
    """Threads that share out the queries each read every point. Those that share out the points each keep heaps."""
    job, count = plan.job, plan.query_count
    blocks = ceil_div(count, plan.block)
    plan.parts, plan.part_length = 1, plan.point_count
    if blocks < job.threads:
        reading = min(plan.point_count, _LARGE) * (
            2 + quotient(min(plan.points.depth, _LARGE), plan.traits.packing_rate)
        )
        if count < job.threads or reading > count * min(plan.k, _LARGE) * (400 + 2 * min(scoring_cycles(plan), _LARGE)):
            plan.part_length = round_up(ceil_div(plan.point_count, ceil_div(job.threads, blocks)), _PART_MULTIPLE)
            plan.parts = ceil_div(plan.point_count, plan.part_length)
    plan.block = ceil_div(count, round_up(blocks, job.threads) if plan.parts == 1 else blocks)
    job.units, job.grain, job.stretch = ceil_div(count, plan.block) * plan.parts, 1, 1


@native
def tentative_options(plan: Plan) -> int:
    """A transposed filter's unrolled tile is small, so that the CPU overlaps its comparisons with the next product."""
    if not plan.options & TRANSPOSED:
        return plan.options
    if plan.points.depth > _UNROLLED_DEPTH:
        return TRANSPOSED | 8 << ROWS_SHIFT
    teams = TEAMS | 4 << ROWS_SHIFT if plan.point_count > _WORTH_TEAMS else 3 << ROWS_SHIFT
    return TRANSPOSED | teams | plan.points.depth << DEPTH_SHIFT


@native
def _choose_scorers(plan: Plan) -> bool:
    rows, most = min(plan.query_count, plan.block), plan.traits.most_height
    if plan.options == SCREENED:  # flipped bytes take more registers
        most = 1 if plan.short_depth else most if plan.traits.multiplies_floats else most * 3 >> 2
    plan.height = even_block(rows, most, 1)
    plan.score, plan.screen = scorer_for(plan.kind, plan.height * (plan.options == EVERY_PAIR), plan.code_words), 0
    if plan.score and plan.options == SCREENED:
        plan.is_tall = rows > plan.height and not plan.short_depth
        plan.screen = screen_for(plan.kind, plan.height, plan.is_tall, plan.short_depth)
        return plan.screen != 0
    return plan.score != 0


@native
def make_plan(plan: Plan, call: Call) -> int:
    """Returns a status."""
    _describe_operands(plan, call)
    address = traits_for(plan.kind)
    if address == 0:
        return RAISED
    job, plan.traits = plan.job, view(Traits, address)
    is_dense = plan.points.stride == call.depth * call.operands[POINTS].size
    is_short = is_dense and plan.traits.multiplies_floats and call.depth <= plan.traits.screen_lanes
    plan.short_depth = call.depth if is_short else 0
    fitting = min(quotient(LEFT_BYTES, 4 * call.depth + 128) - 16, quotient(HEAP_BYTES, plan.k * NEIGHBOUR_BYTES))
    plan.block = max(min(fitting, MAX_BLOCK), 1)
    job.duration = quotient(min(_choose_filter(plan), 1 << 30) * min(plan.query_count, _LARGE), _CYCLES_PER_NANOSECOND)
    job.threads = threads_for(call.threads, job.duration)
    if not (job.threads and _choose_scorers(plan)):
        return RAISED
    _share_out(plan)
    plan.exact = plan.tentative = plan.heaps = 0
    if plan.options < 0:
        return DONE
    plan.exact = filter_for(plan.kind, plan.options & ~(ROUNDED | TRANSPOSED))
    if plan.exact and plan.options & (ROUNDED | TRANSPOSED):
        plan.tentative = filter_for(plan.kind, tentative_options(plan))
        return DONE if plan.tentative else RAISED
    return DONE if plan.exact else RAISED
