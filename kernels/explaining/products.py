"""The plan of a `gemm` or `qgemm` call, in words."""

from collections.abc import Iterator

from ... import hwinfo
from ...hwinfo.display import Table
from ..matmul.microkernels.packing import Order
from ..matmul.operations import Rehearsed
from ..matmul.planning import tuned
from ..matmul.planning.strategy import Form, Side, Strategy, valid_ways
from .explanation import Blocks, Decision, Explanation
from .reasons import threads_decision, variant_decision
from .wording import memory

_FORMS = {
    Form.OUTER: "vectors run along the result's rows",
    Form.INNER: "vectors run along the depth",
    Form.FLAT: "the matrices are tiny and lie without gaps",
}


def _name(strategy: Strategy, side: Side) -> str:
    return strategy.recipe.request.name(side.slot)


def _packs(strategy: Strategy) -> tuple[str, ...]:
    sides = (strategy.left, strategy.packs_left), (strategy.right, strategy.packs_right)
    return tuple(sorted(_name(strategy, side) for side, is_packed in sides if is_packed))


def _form(strategy: Strategy) -> str:
    return strategy.form.value + ", transposed" * strategy.swapped


def _arithmetic(strategy: Strategy) -> Decision:
    arithmetic, recipe = strategy.arithmetic, strategy.recipe
    if recipe.is_quantized:
        reason = "a's rows are quantized to meet the weights"
    elif not recipe.exact:
        reason = "sums are never narrower than the operands or the result"
    elif any(strategy.facts.magnitudes[:2]):
        reason = "exact for the range of the operands' values"
    else:
        reason = "exact for any values of these types"
    choice = f"{arithmetic.left} x {arithmetic.right}, summed in {strategy.sums.total}"
    return Decision("arithmetic", choice, reason)


def _tile(strategy: Strategy, is_tuned: bool) -> Decision:
    if strategy.form != Form.OUTER:
        reason = "follows from the form and the result's shape"
    elif is_tuned or strategy.recipe.variant:
        reason = "stored by tune" if is_tuned else "the named variant's"
    else:
        count = len(tuned.tiles_for(strategy))
        reason = f"of {count} tiles, covers this result in the fewest cycles"
    return Decision("tile", "{} x {}".format(*strategy.tile), reason)


def _packing(strategy: Strategy, side: Side) -> Decision:
    is_left, name = side is strategy.left, _name(strategy, side)
    if not is_left and strategy.recipe.layout:
        return Decision(name, "read in place", "it is packed already")
    if not (strategy.packs_left if is_left else strategy.packs_right):
        return Decision(name, "read in place", "a copy would cost more than it saves")
    wanted = strategy.arithmetic.left if is_left else strategy.arithmetic.right
    straight = Order.DEPTHS if is_left or strategy.form == Form.INNER else Order.LINES
    if side.element != wanted:
        reason = f"{side.element} becomes {wanted} on the way"
    elif side.order(straight, strategy.facts.depth) != straight:
        reason = "its elements are not adjacent in the order that the kernel reads"
    elif strategy.arithmetic.group > 1:
        reason = f"the dot product takes whole groups of {strategy.arithmetic.group} along the depth"
    else:
        reason = "it is read many times, and faster from contiguous panels"
    return Decision(name, "packed", reason)


def _blocking(plan: Rehearsed, blocks: Blocks, is_tuned: bool) -> Iterator[Decision]:
    strategy = plan.assembly.strategy
    size = memory(blocks.depth * blocks.columns * strategy.arithmetic.right.size)
    reason = f"{size} of {_name(strategy, strategy.right)} at a time, for {memory(hwinfo.core_caches().l2_share)} of L2"
    if blocks == (plan.rows, max(plan.depth, 1), plan.columns):
        reason = "the whole product is one block"
    yield Decision("blocks", "{} x {} x {}".format(*blocks), "stored by tune" if is_tuned else reason)
    if plan.is_part:
        yield Decision("last columns", "a product of their own", "they would fill little of a vector")
    if plan.slices > 1:
        yield Decision("depth", f"{plan.slices} slices", "summed apart, so that threads can share a small result")
    if plan.assembly.strategy.upper_only:
        yield Decision("symmetry", "upper half, mirrored", "b is the transpose of a")


def _alternatives(ways: list[Strategy]) -> Table:
    rows = [
        (_form(way), way.arithmetic.name, " and ".join(_packs(way)) or "nothing", f"{way.cycles / ways[0].cycles:.2f}")
        for way in ways
    ]
    return Table("Ways considered", ("form", "arithmetic", "packs", "estimated cost"), rows)


def explain_product(title: str, plan: Rehearsed, threads: int | None) -> Explanation:
    strategy = plan.assembly.strategy
    ways = sorted(valid_ways(strategy.recipe, strategy.facts, hwinfo.target_features()), key=lambda way: way.cycles)
    preference = tuned.preference_for(strategy)
    blocks = Blocks(plan.block_rows, plan.depth_block, plan.block_columns)
    standing = f"the cheapest of {len(ways)} ways" if len(ways) > 1 else "the only way"
    decisions = (
        variant_decision(strategy.variant, bool(strategy.recipe.variant)),
        _arithmetic(strategy),
        Decision("form", _form(strategy), f"{standing}; {_FORMS[strategy.form]}"),
        _tile(strategy, bool(preference)),
        *sorted(_packing(strategy, side) for side in (strategy.left, strategy.right)),
        *_blocking(plan, blocks, bool(preference and preference.columns)),
        threads_decision(plan.threads, threads, plan.nanoseconds),
    )
    return Explanation(
        title,
        decisions,
        strategy.variant,
        form=strategy.form.value,
        tile=strategy.tile,
        blocking=blocks,
        packs=_packs(strategy),
        swapped=strategy.swapped,
        tuned=bool(preference),
        threads=plan.threads,
        alternatives=(_alternatives(ways),) if len(ways) > 1 else (),
        kernel=plan.assembly.kernel(min(strategy.tile[0], plan.rows), min(strategy.tile[1], plan.columns)),
    )
