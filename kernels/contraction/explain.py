"""The steps of a contraction, in words."""

from dataclasses import replace
from typing import Any, NamedTuple

from ...hwinfo.display import Table
from ..explaining.explanation import Decision, Explanation
from ..jit.primitives import view
from ..matmul import explain as of_products
from ..matmul.planning.plan import Plan
from ..matmul.scatter.tables import COLUMNS, DEPTH, ROWS, Axis
from ..matmul.slots import LEFT, RIGHT
from ..runtime.builtin import reported_plan
from ..runtime.call import OUT, Call
from .product import Product


class PlannedStep(NamedTuple):
    """`labels` are by slot, and `groups` the lengths of the axes in the rows, the depth and the columns."""

    product: of_products.Planned
    labels: tuple[int, ...]
    groups: tuple[tuple[int, ...], ...]
    pieces: int


def _axes(group: Any) -> Any:
    return (Axis * group.count).from_address(group.axes)


def describe(address: int) -> dict[int, PlannedStep]:
    """By their places. A step may be several products, of which the first stands for it unless it is split off."""
    call: Any = view(Plan, address).call
    product, steps = view(Product, call), reported_plan() or {}
    groups = tuple(
        tuple(axis.extent for axis in _axes(product.scatter.groups[kind])) for kind in (ROWS, DEPTH, COLUMNS)
    )
    if product.step not in steps or (steps[product.step].product.is_part and not steps[product.step].pieces):
        planned = of_products.describe(address)
        steps[product.step] = PlannedStep(planned, tuple(product.labels), groups, view(Call, call).repeats)
    return steps


def _subscripts(step: PlannedStep, letters: str) -> str:
    """With the letters of each term in the order of their labels. Axes of length one are left out."""
    a, b, out = (
        "".join(letter for label, letter in enumerate(letters) if step.labels[slot] >> label & 1)
        for slot in (LEFT, RIGHT, OUT)
    )
    return f"{a},{b}->{out}"


def _shape(step: PlannedStep) -> str:
    sizes = " by ".join("x".join(map(str, group)) or "1" for group in step.groups)
    return f"rows, depth and columns are {sizes}" + f", in each of {step.pieces} pieces" * bool(step.pieces)


def explain_steps(steps: dict[int, PlannedStep], title: str, letters: str, threads: int | None) -> Explanation:
    """The fields are those of the step that takes longest."""
    decisions, tables, plans = [], [], []
    for number, step in enumerate((steps[place] for place in sorted(steps)), 1):
        subscripts = _subscripts(step, letters)
        plan = of_products.explain_product(step.product, title, {"threads": 1 if step.pieces else threads})
        plans.append((step.product.nanoseconds * max(step.pieces, 1), plan))
        decisions.append(Decision(f"step {number}", subscripts, f"{_shape(step)}; {plan.form}, {plan.variant}"))
        tables.append(Table(f"Step {number}: {subscripts}, as a @ b", ("", "choice", "why"), plan.decisions))
    if len(steps) > 1:
        reason = "pairs meet in opt_einsum's order, and a step with one term only sums"
        decisions.append(Decision("order", f"{len(steps)} steps", reason))
    if any(step.pieces for step in steps.values()):
        reason = "a thread takes a piece through all the steps, so that partial results stay in its cache"
        decisions.append(Decision("pieces", "along the result's longest axis", reason))
    _, longest = max(plans, key=lambda each: each[0])
    return replace(longest, decisions=tuple(decisions), alternatives=tuple(tables))
