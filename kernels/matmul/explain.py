"""The plan of a `gemm` or `qgemm` call, in words."""

from collections.abc import Iterator

from ... import hwinfo
from ...hwinfo.display import Table
from ..explaining.reasons import threads_decision, variant_decision
from ..explaining.wording import memory
from ..runtime.explanation import Blocks, Decision, Explanation
from .operations import Planned
from .packing.strided import Order
from .planning import tuned
from .planning.algorithm import Algorithm, Form, Side, candidates_for

_FORMS = {
    Form.OUTER: "vectors run along the result's rows",
    Form.DOT: "vectors run along the depth",
    Form.BATCHED_SMALL: "the matrices are tiny and lie without gaps",
}


def _name(algorithm: Algorithm, side: Side) -> str:
    return algorithm.config.signature.name(side.slot)


def _packs(algorithm: Algorithm) -> tuple[str, ...]:
    sides = (algorithm.left, algorithm.packs_left), (algorithm.right, algorithm.packs_right)
    return tuple(sorted(_name(algorithm, side) for side, is_packed in sides if is_packed))


def _form(algorithm: Algorithm) -> str:
    return algorithm.form.value + ", transposed" * algorithm.swapped


def _arithmetic(algorithm: Algorithm) -> Decision:
    arithmetic, config = algorithm.arithmetic, algorithm.config
    if config.is_quantized:
        reason = "a's rows are quantized to meet the weights"
    elif not config.exact:
        reason = "sums are never narrower than the operands or the result"
    elif any(algorithm.problem.magnitudes[:2]):
        reason = "exact for the range of the operands' values"
    else:
        reason = "exact for any values of these types"
    choice = f"{arithmetic.left} x {arithmetic.right}, summed in {algorithm.sums.total}"
    return Decision("arithmetic", choice, reason)


def _tile(algorithm: Algorithm, is_tuned: bool) -> Decision:
    if algorithm.form != Form.OUTER:
        reason = "follows from the form and the result's shape"
    elif is_tuned or algorithm.config.variant:
        reason = "stored by tune" if is_tuned else "the named variant's"
    else:
        count = len(tuned.tiles_for(algorithm))
        reason = f"of {count} tiles, covers this result in the fewest cycles"
    return Decision("tile", "{} x {}".format(*algorithm.tile), reason)


def _packing(algorithm: Algorithm, side: Side) -> Decision:
    is_left, name = side is algorithm.left, _name(algorithm, side)
    if not is_left and algorithm.config.layout:
        return Decision(name, "read in place", "it is packed already")
    if not (algorithm.packs_left if is_left else algorithm.packs_right):
        return Decision(name, "read in place", "a copy would cost more than it saves")
    wanted = algorithm.arithmetic.left if is_left else algorithm.arithmetic.right
    straight = Order.DEPTHS if is_left or algorithm.form == Form.DOT else Order.LINES
    if side.element != wanted:
        reason = f"{side.element} becomes {wanted} on the way"
    elif side.order(straight, algorithm.problem.depth) != straight:
        reason = "its elements are not adjacent in the order that the kernel reads"
    elif algorithm.arithmetic.group > 1:
        reason = f"the dot product takes whole groups of {algorithm.arithmetic.group} along the depth"
    else:
        reason = "it is read many times, and faster from contiguous panels"
    return Decision(name, "packed", reason)


def _blocking(plan: Planned, blocks: Blocks, is_tuned: bool) -> Iterator[Decision]:
    algorithm = plan.kernel_set.algorithm
    size = memory(blocks.depth * blocks.columns * algorithm.arithmetic.right.size)
    reason = (
        f"{size} of {_name(algorithm, algorithm.right)} at a time, for {memory(hwinfo.core_caches().l2_share)} of L2"
    )
    if blocks == (plan.rows, max(plan.depth, 1), plan.columns):
        reason = "the whole product is one block"
    yield Decision("blocks", "{} x {} x {}".format(*blocks), "stored by tune" if is_tuned else reason)
    if plan.is_part:
        yield Decision("last columns", "a product of their own", "they would fill little of a vector")
    if plan.slices > 1:
        yield Decision("depth", f"{plan.slices} slices", "summed apart, so that threads can share a small result")
    if plan.kernel_set.algorithm.upper_only:
        yield Decision("symmetry", "upper half, mirrored", "b is the transpose of a")


def _alternatives(ways: list[Algorithm]) -> Table:
    rows = [
        (_form(way), way.arithmetic.name, " and ".join(_packs(way)) or "nothing", f"{way.cycles / ways[0].cycles:.2f}")
        for way in ways
    ]
    return Table("Ways considered", ("form", "arithmetic", "packs", "estimated cost"), rows)


def explain_product(title: str, plan: Planned, threads: int | None) -> Explanation:
    algorithm = plan.kernel_set.algorithm
    ways = sorted(
        candidates_for(algorithm.config, algorithm.problem, hwinfo.target_features()), key=lambda way: way.cycles
    )
    preference = tuned.preference_for(algorithm)
    blocks = Blocks(plan.block_rows, plan.depth_block, plan.block_columns)
    standing = f"the cheapest of {len(ways)} ways" if len(ways) > 1 else "the only way"
    decisions = (
        variant_decision(algorithm.variant, bool(algorithm.config.variant)),
        _arithmetic(algorithm),
        Decision("form", _form(algorithm), f"{standing}; {_FORMS[algorithm.form]}"),
        _tile(algorithm, bool(preference)),
        *sorted(_packing(algorithm, side) for side in (algorithm.left, algorithm.right)),
        *_blocking(plan, blocks, bool(preference and preference.columns)),
        threads_decision(plan.threads, threads, plan.nanoseconds),
    )
    return Explanation(
        title,
        decisions,
        algorithm.variant,
        form=algorithm.form.value,
        tile=algorithm.tile,
        blocking=blocks,
        packs=_packs(algorithm),
        swapped=algorithm.swapped,
        tuned=bool(preference),
        threads=plan.threads,
        alternatives=(_alternatives(ways),) if len(ways) > 1 else (),
        kernel=plan.kernel_set.kernel(min(algorithm.tile[0], plan.rows), min(algorithm.tile[1], plan.columns)),
    )
