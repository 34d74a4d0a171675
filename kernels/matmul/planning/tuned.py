"""What `tune` has found to be better than the built-in choice of tile and block width."""

from typing import NamedTuple

from ...registry import Variant
from .strategy import Form, Strategy


class Preference(NamedTuple):
    """`variant` has the arithmetic and instruction set of the built-in choice. `columns` is 0 for the derived width."""

    variant: Variant
    columns: int


preferences: dict[str, Preference] = {}


def key_of(strategy: Strategy) -> str | None:
    """Names the kind of call, or is None if it has nothing to tune."""
    if strategy.form != Form.OUTER or strategy.recipe.variant:
        return None
    left, right, layout = strategy.left, strategy.right, strategy.recipe.layout
    how = "prepacked" if layout else "packed" if strategy.packs_right else "in place"
    return (
        f"{strategy.arithmetic.name} {strategy.variant.isa} {left.lines}x{strategy.facts.depth}x{right.lines} "
        f"{left.element} {'packed' if strategy.packs_left else 'in place'} by {right.element} {how}"
    )


def preference_for(strategy: Strategy) -> Preference | None:
    return preferences.get(key_of(strategy) or "")
