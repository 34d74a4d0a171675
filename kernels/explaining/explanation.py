"""What `explain` returns."""

from dataclasses import dataclass, field
from typing import NamedTuple

from ...hwinfo.display import Table, Tabular
from ..registry import Variant
from ..simd.routine import Routine
from .inner_loop import inner_loop


class Blocks(NamedTuple):
    """The part of a product that is worked on at a time, in the kernel's orientation."""

    rows: int
    depth: int
    columns: int


class Decision(NamedTuple):
    topic: str
    choice: str
    reason: str


@dataclass(frozen=True, repr=False)
class Explanation(Tabular):
    """How one call runs. `decisions` has each choice with its reason; the other fields are the choices as values.

    `packs` names the operands that are copied into the kernel's layout. If `swapped`, the transposed product is
    computed. A call with an empty result runs no kernel. It has no `variant`, nor have `softmax` and the norms.

    >>> import numpy as np
    >>> from tilejit import kernels
    >>> plan = kernels.explain("gemm", np.ones((500, 500)), np.ones((500, 500)), threads=1)
    >>> plan.form, plan.packs, plan.threads
    ('outer products', ('b',), 1)
    """

    call: str
    decisions: tuple[Decision, ...]
    variant: Variant | None = None
    form: str = "nothing"
    tile: tuple[int, int] = (0, 0)
    blocking: Blocks | None = None
    packs: tuple[str, ...] = ()
    swapped: bool = False
    tuned: bool = False
    threads: int = 1
    alternatives: tuple[Table, ...] = field(default=(), compare=False)
    kernel: Routine | None = None

    def assembly(self, *, whole: bool = False) -> str:
        """The machine code of the kernel's inner loop, or of the `whole` kernel."""
        if self.kernel is None:
            raise ValueError("the result is empty, so this call runs no kernel")
        text = self.kernel.assembly()
        return text if whole else inner_loop(text)

    def tables(self) -> list[Table]:
        return [Table(self.call, ("", "choice", "why"), self.decisions), *self.alternatives]
