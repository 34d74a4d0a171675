"""What `tune` has found to be better than the built-in choice of tile and block width."""

import warnings

from .... import hwinfo
from ....hwinfo.once import once
from ... import registry
from . import tuning_file
from .facts import SYMMETRIC
from .strategy import Form, Strategy
from .tuning_file import Preference


@once
def preferences() -> dict[str, Preference]:
    """This process's winners, which start as those on disk. After a change, call `questions.forget_answers`."""
    try:
        return tuning_file.read()
    except (OSError, ValueError) as error:
        advice = "run kernels.tune again, or kernels.clear_tuning"
        warnings.warn(f"ignoring the tuning file in {tuning_file.folder()}: {error}; {advice}", RuntimeWarning, 1)
        return {}


def key_of(strategy: Strategy) -> str | None:
    """Names the kind of call, or is None if it has nothing to tune."""
    if strategy.form != Form.OUTER or strategy.recipe.variant:
        return None
    left, right, facts, layout = strategy.left, strategy.right, strategy.facts, strategy.recipe.layout
    how = "prepacked" if layout else "packed" if strategy.packs_right else "in place"
    return (
        f"{strategy.arithmetic.name} {strategy.variant.isa} {left.lines}x{facts.depth}x{right.lines} "
        f"{left.element} {'packed' if strategy.packs_left else 'in place'} by {right.element} {how}"
        f"{', stacked' * (facts.matrices > 1)}{', symmetric' * bool(facts.layouts & SYMMETRIC)}"
    )


def tiles_for(strategy: Strategy) -> tuple[registry.Variant, ...]:
    """The variants that differ from the strategy's only in their tile, and so give the same bits."""
    return registry.best_rows("gemm", strategy.arithmetic, hwinfo.target_features())


def preference_for(strategy: Strategy) -> Preference | None:
    preference = preferences().get(key) if (key := key_of(strategy)) else None
    return preference if preference and preference.variant in tiles_for(strategy) else None
