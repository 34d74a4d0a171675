"""A dump as a whole: its kernels and functions, and the questions that can be put to each."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from ..hwinfo.display import Table, Tabular
from .dpas import Dpas, dpas_instructions, dpas_table, gather
from .memory import MemoryOp, memory_op, memory_table
from .mix import InstructionMix
from .scopes import Scopes
from .statements import Declaration, Input, Instruction, Label

if TYPE_CHECKING:
    from ..tint_types import SubgroupMatrixInfo


@dataclass
class Function:
    """The body that follows a `.function` line.

    >>> from tilejit import isa
    >>> [function.name for function in isa.read_asm("tests/isa/dumps/collatz_call.pvc.visaasm").functions]
    ['_main_0', 'advance_5']
    """

    name: str
    line: int
    instructions: list[Instruction] = field(default_factory=list, repr=False)
    labels: list[Label] = field(default_factory=list, repr=False)


@dataclass
class Kernel:
    """A `.kernel`, or with `is_function` a `.global_function`, which is reached by a stack call.

    `declarations` has one variable for each name: the one outside all `{}` scopes, or else the first.

    >>> from tilejit import isa
    >>> kernel = isa.read_asm("tests/isa/dumps/dpas_float.pvc.visaasm").kernels[0]
    >>> kernel.attributes["SimdSize"], kernel.declarations["V0053"].num_elts
    (16, 128)
    """

    name: str
    line: int
    is_function: bool = False
    attributes: dict[str, str | int] = field(default_factory=dict, repr=False)
    declarations: dict[str, Declaration] = field(default_factory=dict, repr=False)
    inputs: list[Input] = field(default_factory=list, repr=False)
    function_declarations: list[str] = field(default_factory=list, repr=False)
    functions: list[Function] = field(default_factory=list, repr=False)
    scopes: Scopes = field(default_factory=Scopes, repr=False)

    @property
    def all_declarations(self) -> list[Declaration]:
        """Every declaration in order, those that share a name included."""
        return self.scopes.declarations

    def declaration_at(self, name: str, line: int) -> Declaration | None:
        """The declaration that a name stands for on this line, or None if none is in scope."""
        return self.scopes.find(name, line)

    def declare(self, declaration: Declaration) -> None:
        """Add a variable to the innermost open scope."""
        self.scopes.declare(declaration)
        if declaration.name not in self.declarations or not self.scopes.depth:
            self.declarations[declaration.name] = declaration

    @property
    def instructions(self) -> list[Instruction]:
        """The instructions of all its functions."""
        return [instruction for function in self.functions for instruction in function.instructions]


@dataclass
class Listing(Tabular):
    """A dump. It prints as a summary, and equals another that has the same contents on the same lines.

    >>> from tilejit import isa
    >>> listing = isa.read_asm("tests/isa/dumps/dpas_float.pvc.visaasm")
    >>> listing.mix().by_mnemonic["dpas"], len(listing.memory_ops()), listing.unknown
    (2, 5, [])
    >>> print(*listing.subgroup_matrix_info().multiplies)
    4x16x16 (MxNxK) float16 x float16 -> float32
    """

    path: str = field(compare=False)
    version: str | None = None
    kernels: list[Kernel] = field(default_factory=list)

    @property
    def functions(self) -> list[Function]:
        """The functions of all kernels."""
        return [function for kernel in self.kernels for function in kernel.functions]

    @cached_property
    def instructions(self) -> list[Instruction]:
        """Every instruction in order, `FILE` and `LOC` included, labels not."""
        return [instruction for kernel in self.kernels for instruction in kernel.instructions]

    @property
    def labels(self) -> list[Label]:
        """Every label in order."""
        return [label for function in self.functions for label in function.labels]

    @property
    def unknown(self) -> list[Instruction]:
        """The instructions that the tables lack, as a newer compiler may write."""
        return [instruction for instruction in self.instructions if instruction.info is None]

    def mix(self) -> InstructionMix:
        """How many instructions there are of each mnemonic and category."""
        return InstructionMix.of(self.instructions)

    def memory_ops(self) -> list[MemoryOp]:
        """The loads, stores, atomics and fences, with their cache policies."""
        return [op for op in map(memory_op, self.instructions) if op]

    def dpas(self) -> list[Dpas]:
        """Each `dpas`, `dpasw` and `bdpas`, as a matrix product."""
        return [dpas for kernel in self.kernels for dpas in dpas_instructions(kernel.instructions, kernel.scopes)]

    def subgroup_matrix_info(self) -> "SubgroupMatrixInfo":
        """The distinct products and matrices of `dpas()`. What Tint cannot express is in the `other_` sets."""
        return gather(self.dpas())

    def tables(self) -> Sequence[Table]:
        """The kernels, the mix, and whichever of memory operations, products and unknown instructions there are."""
        kernels = [
            (k.name, k.attributes.get("SimdSize", ""), len(k.functions), len(k.all_declarations), len(k.instructions))
            for k in self.kernels
        ]
        headers = ("name", "SIMD", "functions", "variables", "instructions")
        details = [
            *self.mix().tables(),
            memory_table(self.memory_ops()),
            dpas_table(self.dpas()),
            self._unknown_table(),
        ]
        return [Table(self.path, headers, kernels), *(table for table in details if table.rows)]

    def _unknown_table(self) -> Table:
        lines: dict[str, list[int]] = {}
        for instruction in self.unknown:
            lines.setdefault(str(instruction.operation), []).append(instruction.line)
        rows = [(name, len(numbers), numbers[0]) for name, numbers in lines.items()]
        return Table("Unknown instructions", ("operation", "count", "first line"), rows)
