"""What `tune` has found to be better than the built-in choice of tile and NC."""

import warnings

from .... import hwinfo
from ....hwinfo.once import once
from ... import registry
from . import tuning_file
from .algorithm import Algorithm
from .problem_key import SYMMETRIC
from .tuning_file import Preference


@once
def preferences() -> dict[str, Preference]:
    """This process's winners, which start as those on disk. After a change, call `invalidate_plans`."""
    try:
        return tuning_file.read()
    except (OSError, ValueError) as error:
        advice = "run kernels.tune again, or kernels.clear_tuning"
        warnings.warn(f"ignoring the tuning file in {tuning_file.folder()}: {error}; {advice}", RuntimeWarning, 1)
        return {}


def key_of(algorithm: Algorithm) -> str | None:
    """Names the kind of call, or is None if it has nothing to tune."""
    if not algorithm.is_tunable or algorithm.config.variant:
        return None
    left, right, problem, layout = algorithm.left, algorithm.right, algorithm.problem, algorithm.config.layout
    how = "prepacked" if layout else "packed" if algorithm.packs_right else "in place"
    return (
        f"{algorithm.arithmetic.name} {algorithm.variant.isa} {left.lines}x{problem.depth}x{right.lines} "
        f"{left.element} {'packed' if algorithm.packs_left else 'in place'} by {right.element} {how}"
        f"{', stacked' * (problem.matrices > 1)}{', symmetric' * bool(problem.layouts & SYMMETRIC)}"
    )


def tiles_for(algorithm: Algorithm) -> tuple[registry.Variant, ...]:
    """The variants that differ from the algorithm's only in their tile, and so give the same bits."""
    return registry.best_rows("gemm", algorithm.arithmetic, hwinfo.target_features())


def preference_for(algorithm: Algorithm) -> Preference | None:
    preference = preferences().get(key) if (key := key_of(algorithm)) else None
    return preference if preference and preference.variant in tiles_for(algorithm) else None
