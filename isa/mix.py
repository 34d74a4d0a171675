"""How many instructions of each sort some code has. The counts are of the text, not of a run."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ..hwinfo.display import Table, Tabular
from .statements import Instruction

_BAR_WIDTH = 20


@dataclass(frozen=True)
class InstructionMix(Tabular):
    """Counts by mnemonic and by category, most common first. A category is an `InstType`'s name or "unknown".

    >>> from tilejit import isa
    >>> function = isa.read_asm("tests/isa/dumps/dpas_float.pvc.visaasm").functions[0]
    >>> mix = InstructionMix.of(function.instructions)
    >>> mix.total, mix.by_mnemonic["lsc_load"], mix.by_category["lsc"]
    (91, 4, 5)
    """

    by_mnemonic: Counter[str]
    by_category: Counter[str]

    @classmethod
    def of(cls, instructions: Iterable[Instruction]) -> "InstructionMix":
        """The mix of any instructions: a listing's, a function's, or those of one loop."""
        operations = [instruction.operation for instruction in instructions]
        mnemonics = (each.mnemonic for each in operations)
        categories = (each.info.type.name.lower() if each.info else "unknown" for each in operations)
        return cls(Counter(dict(Counter(mnemonics).most_common())), Counter(dict(Counter(categories).most_common())))

    @property
    def total(self) -> int:
        """The number of instructions."""
        return self.by_mnemonic.total()

    def tables(self) -> Sequence[Table]:
        """Both counts, with each row's share as a bar."""
        return [self._table("category", self.by_category), self._table("mnemonic", self.by_mnemonic)]

    def _table(self, key: str, counts: Counter[str]) -> Table:
        total, most = self.total, max(counts.values(), default=1)
        rows = [(name, n, f"{n / total:.1%}", "#" * round(_BAR_WIDTH * n / most)) for name, n in counts.items()]
        return Table(f"{total} instructions by {key}", (key, "count", "share", ""), rows)
