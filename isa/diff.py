"""The difference between two dumps: in counts, which survive the renaming of variables, and line by line."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import unified_diff

from ..hwinfo.display import Table, Tabular
from .listing import Listing
from .reader import read_asm

Changes = dict[str, tuple[int, int]]


@dataclass(frozen=True, repr=False)
class AsmDiff(Tabular):
    """What `compare` returns. It is true if the code differs. Each `by_` maps what changed to (before, after).

    >>> from tilejit import isa
    >>> diff = isa.compare(isa.parse_asm("barrier"), isa.parse_asm("barrier\\nret (M1, 1)"))
    >>> bool(diff), diff.by_category, diff.by_form
    (True, {'flow': (0, 1)}, {'ret (1)': (0, 1)})
    """

    before: Listing
    after: Listing

    @property
    def by_mnemonic(self) -> Changes:
        """The mnemonics whose counts differ, largest change first."""
        return _changes(self.before.mix().by_mnemonic, self.after.mix().by_mnemonic)

    @property
    def by_category(self) -> Changes:
        """The categories whose counts differ."""
        return _changes(self.before.mix().by_category, self.after.mix().by_category)

    @property
    def by_form(self) -> Changes:
        """The same by mnemonic, suffixes and width, which shows changes of cache policy, precision and SIMD size."""
        return _changes(_forms(self.before), _forms(self.after))

    def unified(self, context: int = 3) -> str:
        """A unified diff of the declarations, labels and instructions, without comments and padding."""
        sides = _code(self.before), _code(self.after), self.before.path, self.after.path
        return "\n".join(unified_diff(*sides, n=context, lineterm=""))

    def __bool__(self) -> bool:
        return _code(self.before) != _code(self.after)

    def __repr__(self) -> str:
        return f"<AsmDiff of {self.before.path} and {self.after.path}>"

    def tables(self) -> Sequence[Table]:
        """The two sizes, and every count that changed."""
        sizes = [
            (side, each.path, len(each.instructions)) for side, each in (("before", self.before), ("after", self.after))
        ]
        changed = {"category": self.by_category, "mnemonic": self.by_mnemonic, "form": self.by_form}
        tables = [
            Table(
                f"By {key}",
                (key, "before", "after", "change"),
                [(n, a, b, f"{b - a:+}") for n, (a, b) in changes.items()],
            )
            for key, changes in changed.items()
            if changes
        ]
        verdict = "The counts differ" if tables else "The same counts, but other code" if self else "The same code"
        return [Table(verdict, ("", "file", "instructions"), sizes), *tables]


def compare(before: Listing | str | os.PathLike[str], after: Listing | str | os.PathLike[str]) -> AsmDiff:
    """The difference between two listings, or between the dumps at two paths.

    >>> compare("tests/isa/dumps/prelu.pvc.visaasm", "tests/isa/dumps/prelu.pvc.debug.visaasm").by_mnemonic["FILE"]
    (0, 1)
    """
    return AsmDiff(*(side if isinstance(side, Listing) else read_asm(side) for side in (before, after)))


def _changes(before: Counter[str], after: Counter[str]) -> Changes:
    names = sorted(before.keys() | after.keys(), key=lambda name: (-abs(after[name] - before[name]), name))
    return {name: (before[name], after[name]) for name in names if before[name] != after[name]}


def _forms(listing: Listing) -> Counter[str]:
    return Counter(
        f"{i.operation} ({i.exec_size.width})" if i.exec_size else str(i.operation) for i in listing.instructions
    )


def _code(listing: Listing) -> list[str]:
    lines = []
    for kernel in listing.kernels:
        lines += [str(declaration) for declaration in kernel.all_declarations]
        statements = [(label.line, f"{label.name}:") for function in kernel.functions for label in function.labels]
        statements += [(instruction.line, f"    {instruction}") for instruction in kernel.instructions]
        lines += [text for _, text in sorted(statements)]
    return lines
