"""The plan of a `gemm` or `qgemm` call, in words. The planner records each reason as it decides."""

from collections.abc import Iterator
from math import prod
from typing import Any, NamedTuple

import numpy as np

from ... import hwinfo
from ...hwinfo.display import Table
from ..explaining.explanation import Blocks, Decision, Explanation
from ..explaining.reasons import threads_decision, variant_decision
from ..explaining.wording import memory
from ..jit.primitives import view
from ..runtime.call import Call
from ..runtime.operation import Arguments
from .planning.algorithm import Algorithm, Packing
from .planning.fast_form import FewerProducts, has_idle_adders, is_large
from .planning.kernel_params import kernel_set_at
from .planning.kernel_set import KernelSet
from .planning.plan import Plan
from .planning.select import candidates_for
from .slots import LEFT, RIGHT


class Planned(NamedTuple):
    """A call's plan. Rows and columns are the kernel's, so they are exchanged if the algorithm is swapped.

    `shared` says whether the team shares a packed copy of the left operand, and of the right.
    """

    kernel_set: KernelSet
    matrices: int
    rows: int
    depth: int
    columns: int
    block_rows: int
    depth_block: int
    block_columns: int
    split_k: int
    threads: int
    nanoseconds: int
    is_part: bool
    column_blocks: int
    shared: tuple[bool, bool]
    is_fast: bool


def describe(address: int) -> Planned:
    plan: Any = view(Plan, address)
    call = view(Call, plan.call)
    sizes = plan.matrices, plan.rows, call.depth, plan.columns
    blocks = plan.block_rows, plan.depth_block, min(plan.block_columns, plan.columns), plan.split_k
    shared = bool(plan.shared_left), bool(plan.shared_right)
    threads = min(plan.job.threads, plan.job.units)
    return Planned(
        kernel_set_at(plan.params),
        *sizes,
        *blocks,
        threads,
        plan.job.duration,
        bool(call.is_part),
        plan.column_blocks,
        shared,
        bool(call.fast),
    )


def _packings(algorithm: Algorithm) -> list[tuple[str, Packing]]:
    """For a and then b, whichever the kernel has on its left."""
    name = algorithm.config.signature.name
    return sorted(
        [(name(algorithm.left.slot), algorithm.left_packing), (name(algorithm.right.slot), algorithm.right_packing)]
    )


def _packs(algorithm: Algorithm) -> tuple[str, ...]:
    return tuple(name for name, packing in _packings(algorithm) if packing.packs)


def _form(algorithm: Algorithm) -> str:
    return algorithm.form + ", transposed" * algorithm.swapped


def _blocking(plan: Planned, blocks: Blocks) -> Iterator[Decision]:
    algorithm = plan.kernel_set.algorithm
    size = memory(blocks.depth * blocks.columns * algorithm.arithmetic.right.size)
    reason = f"{size} of {algorithm.config.signature.name(algorithm.right.slot)}, {plan.kernel_set.blocking.nc_reason}"
    if blocks == (plan.rows, max(plan.depth, 1), plan.columns):
        reason = "the whole product is one block"
    yield Decision("blocks", "{} x {} x {}".format(*blocks), reason)
    for side, is_shared in zip((algorithm.left, algorithm.right), plan.shared, strict=True):
        if is_shared:
            name = algorithm.config.signature.name(side.slot)
            yield Decision(f"copy of {name}", "shared", "each thread would spend much of its time on packing its own")
    if plan.is_part:
        yield Decision("last columns", "a product of their own", "they would fill little of a vector")
    if plan.split_k > 1:
        reason = "split-K: summed apart, so that threads can share a small result"
        yield Decision("depth", f"{plan.split_k} parts", reason)
    if algorithm.lower_only:
        yield Decision(
            "symmetry", "lower half, mirrored", f"b is the {'conjugate ' * algorithm.is_hermitian}transpose of a"
        )


def _stack(plan: Planned, arguments: Arguments) -> Iterator[Decision]:
    algorithm = plan.kernel_set.algorithm
    stacks = (np.shape(arguments[algorithm.config.signature.name(slot)])[:-2] for slot in (LEFT, RIGHT))
    if "a" in arguments and prod(np.broadcast_shapes(*stacks)) != plan.matrices:
        products = "one product" if plan.matrices == 1 else f"{plan.matrices} products"
        yield Decision("stack", products, "where one factor is shared, the other's matrices are more rows or columns")
    if plan.matrices > 1 and plan.depth <= plan.depth_block and algorithm.run_length > 1:
        yield Decision(
            "run", f"up to {algorithm.run_length} matrices", "they stay in cache between the kernels' passes"
        )


def _why_not_fast(algorithm: Algorithm, candidates: list[Algorithm], b: Any) -> str:
    config = algorithm.config
    if config.exact:
        return "integer products get the methods that multiply less without it, where they are exact and pay"
    if config.variant:
        return "a variant is named"
    if config.layout and not b.fast:
        return "b was not packed with fast=True"
    if config.layout and not b._record.balance:
        return "b is not float32 or float64, or has values that are not finite, or are extreme"
    if not has_idle_adders() and not algorithm.arithmetic.is_complex:
        return "this CPU has no adders beside its multipliers, and Strassen's method would not pay here"
    if config.fast and is_large(algorithm.problem) and not any(isinstance(each, FewerProducts) for each in candidates):
        return "no method that multiplies less serves these types"
    return "at these sizes, preparing the operands would cost more than multiplying less saves"


def _fast(plan: Planned, candidates: list[Algorithm], b: Any) -> Iterator[Decision]:
    algorithm = plan.kernel_set.algorithm
    if algorithm.may_decline:
        yield Decision("fast", algorithm.form, "unless a or b turns out to hold a NaN, an infinity or extreme values")
    elif plan.is_fast or (algorithm.config.layout and b.fast):
        yield Decision("fast", "the default path", _why_not_fast(algorithm, candidates, b))


def _alternatives(candidates: list[Algorithm]) -> Table:
    least = candidates[0].cycles
    rows = [
        (_form(each), each.arithmetic.name, " and ".join(_packs(each)) or "nothing", f"{each.cycles / least:.2f}")
        for each in candidates
    ]
    return Table("Ways considered", ("form", "arithmetic", "packs", "estimated cost"), rows)


def explain_product(plan: Planned, title: str, arguments: Arguments) -> Explanation:
    algorithm, arithmetic = plan.kernel_set.algorithm, plan.kernel_set.algorithm.arithmetic
    sums, (mr, nr) = algorithm.sums, algorithm.tile
    candidates = candidates_for(algorithm.config, algorithm.problem, hwinfo.target_features())
    blocks = Blocks(plan.block_rows, plan.depth_block, plan.block_columns)
    standing = f"the cheapest of {len(candidates)} ways" if len(candidates) > 1 else "the only way"
    decisions = (
        variant_decision(algorithm.variant, bool(algorithm.config.variant)),
        Decision("arithmetic", f"{arithmetic.left} x {arithmetic.right}, summed in {sums.total}", sums.reason),
        Decision("form", _form(algorithm), f"{standing}; {algorithm.summary}"),
        *_fast(plan, candidates, arguments.get("b")),
        Decision("tile", f"{mr} x {nr}", algorithm.tile_reason),
        *(Decision(name, "packed" if packs else "read in place", why) for name, (packs, why) in _packings(algorithm)),
        *_stack(plan, arguments),
        *_blocking(plan, blocks),
        threads_decision(plan.threads, arguments.get("threads"), plan.nanoseconds),
    )
    return Explanation(
        title,
        decisions,
        algorithm.variant,
        form=algorithm.form,
        tile=algorithm.tile,
        blocking=blocks,
        packs=_packs(algorithm),
        swapped=algorithm.swapped,
        tuned=plan.kernel_set.is_tuned,
        threads=plan.threads,
        alternatives=(_alternatives(candidates),) if len(candidates) > 1 else (),
        kernel=plan.kernel_set.kernel(min(mr, plan.rows), min(nr, plan.columns)),
    )
