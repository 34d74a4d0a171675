"""Chooses the algorithm for a kind of call: each form offers its candidates, and the one with the fewest cycles wins.

The choice depends only on the CPU's features and make, the types and the problem key.
"""

from collections.abc import Callable
from functools import lru_cache

from ....hwinfo import CpuFeatures
from ... import registry
from ..scatter.runs import HADAMARD
from ..slots import LEFT, RIGHT
from .across_stack_form import AcrossStack
from .algorithm import Algorithm, Side
from .batched_small_form import BatchedSmall, ShortRows
from .dot_form import DotProducts
from .exactness import sums_for
from .fast_form import FewerProducts
from .hadamard_form import ElementwiseProducts
from .outer_form import OuterProducts
from .problem_key import ProblemKey
from .type_config import TypeConfig

FORMS: tuple[type[Algorithm], ...] = (OuterProducts, DotProducts, BatchedSmall, ShortRows, AcrossStack, FewerProducts)


@lru_cache(8)  # one key is often asked about twice in a row
def candidates_for(config: TypeConfig, problem: ProblemKey, features: CpuFeatures) -> list[Algorithm]:
    """Every valid algorithm, cheapest first. Of equals, the narrower arithmetic and the unswapped product lead."""
    sums, named, element = sums_for(config, problem), config.variant, config.signature.element
    (a_depth, a_line), (b_line, b_depth) = problem.steps(LEFT), problem.steps(RIGHT)
    a = Side(LEFT, element(LEFT), problem.rows, a_line, a_depth, sums.left, config.scattering(LEFT))
    b = Side(RIGHT, element(RIGHT), problem.columns, b_line, b_depth, sums.right, config.scattering(RIGHT))
    orientations = [(a, b)] if config.layout or config.has_zero_points else [(a, b), (b, a)]
    found: list[Algorithm] = []
    for arithmetic in sums.options:
        variants = registry.best_rows("gemm", arithmetic, features)
        if named:
            variants = (named,) if named.arithmetic == arithmetic else ()
        for left, right in orientations if variants else ():
            if left.element.parts > arithmetic.left.parts or right.element.parts > arithmetic.right.parts:
                continue
            for form in (ElementwiseProducts,) if config.scatter & HADAMARD else FORMS:
                found += form.candidates(config, problem, sums, variants, left, right)
        if found and config.layout and not config.exact:
            break  # with packed weights, a row's rounding must not depend on how many rows there are
    return sorted(found, key=lambda algorithm: algorithm.cycles)


def sums_alike(one: Algorithm, model: Algorithm, *, is_generic: bool = False) -> bool:
    """Whether `one` gives the bits of `model`, once it has the same `SumOrder`.

    Transposing changes no real sum. But it changes which columns are last, what a specialised tile leaves for chains,
    and the order of the two terms in a complex product's imaginary part.
    """
    if isinstance(one, FewerProducts) or isinstance(model, FewerProducts):
        return (one.form, one.arithmetic, one.swapped) == (model.form, model.arithmetic, model.swapped)
    is_oriented = model.most_split_off or (model.chains > 1 and not is_generic) or model.arithmetic.is_complex
    has_same_kind = one.arithmetic == model.arithmetic and one.right_order == model.right_order
    return has_same_kind and one.can_follow(model) and (one.swapped == model.swapped or not is_oriented)


def choose(
    config: TypeConfig, problem: ProblemKey, features: CpuFeatures, allows: Callable[[Algorithm], bool] = bool
) -> Algorithm:
    if algorithm := next(filter(allows, candidates_for(config, problem, features)), None):
        return algorithm
    operands = " and ".join(str(config.signature.element(slot).native_order) for slot in (LEFT, RIGHT))
    raise ValueError(
        f"variant {config.variant} cannot give the {config.result} product of these {operands} operands"
        f"{', as they are packed' if config.layout else ''}; kernels.variants('gemm', dtype) lists those that can"
    )
