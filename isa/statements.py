"""What single lines of a dump say."""

from typing import NamedTuple

from .datatypes import DataType
from .descriptors import InstDesc, InstInfo, SubInstDesc
from .instruction_table import ISA_INST_TABLE
from .mnemonics import Operation
from .opcodes import Opcode
from .operands import Operand, parse_operand


class Predicate(NamedTuple):
    """The predicate before an instruction. `control` is "any", "all" or None.

    >>> print(Predicate("P1", inverted=True, control="any"))
    (!P1.any)
    """

    name: str
    inverted: bool = False
    control: str | None = None

    def __str__(self) -> str:
        return f"({'!' * self.inverted}{self.name}{f'.{self.control}' if self.control else ''})"


class ExecSize(NamedTuple):
    """An execution size. `mask` is the 5 of `M5`, and None for a bare count such as a block message's `(4)`.

    >>> size = ExecSize(16, mask=5, no_mask=True)
    >>> print(size, size.first_lane)
    (M5_NM, 16) 16
    """

    width: int
    mask: int | None = None
    no_mask: bool = False

    @property
    def first_lane(self) -> int:
        """The channel of the execution mask that the first lane follows."""
        return 4 * (self.mask - 1) if self.mask else 0

    def __str__(self) -> str:
        return f"(M{self.mask}{'_NM' * self.no_mask}, {self.width})" if self.mask else f"({self.width})"


class Instruction(NamedTuple):
    """One instruction. `line` counts from 1, and `id` is the compiler's own number, the N of `/// $N`.

    >>> from tilejit import isa
    >>> (compare,) = isa.parse_asm("cmp.lt (M1, 16) P1 V1(0,0)<1;1,0> 0x8:d  /// $6").instructions
    >>> compare.mnemonic, compare.suffixes, compare.exec_size.width, compare.operands[2].value, compare.id
    ('cmp', ('lt',), 16, 8, 6)
    """

    line: int
    predicate: Predicate | None
    operation: Operation
    exec_size: ExecSize | None
    operand_texts: tuple[str, ...]
    id: int | None

    @property
    def mnemonic(self) -> str:
        """The name as written, up to the first dot."""
        return self.operation.mnemonic

    @property
    def suffixes(self) -> tuple[str, ...]:
        """The dotted parts after the mnemonic."""
        return self.operation.suffixes

    @property
    def info(self) -> InstInfo | None:
        """The opcode, or None if the tables lack it."""
        return self.operation.info

    @property
    def desc(self) -> InstDesc | SubInstDesc | None:
        """The descriptor: the sub-opcode's where there is one, else the opcode's."""
        return self.operation.desc

    @property
    def operands(self) -> tuple[Operand, ...]:
        """The operands in the order written."""
        return tuple(map(parse_operand, self.operand_texts))

    def __str__(self) -> str:
        parts = (self.predicate, self.operation, self.exec_size, *self.operand_texts)
        return " ".join(str(part) for part in parts if part)

    def __repr__(self) -> str:
        return f"<Instruction at line {self.line}: {self}>"


class Label(NamedTuple):
    """A label. `position` is the index, in its function's instructions, of the instruction that follows it.

    >>> from tilejit import isa
    >>> [label.info.op.name for label in isa.parse_asm('.function "f"\\nf:\\nloop:').labels]
    ['SUBROUTINE', 'LABEL']
    """

    line: int
    name: str
    position: int
    starts_function: bool

    @property
    def info(self) -> InstInfo:
        """The opcode that the label is in the binary form."""
        return ISA_INST_TABLE[Opcode.SUBROUTINE if self.starts_function else Opcode.LABEL]


class Declaration(NamedTuple):
    """A `.decl` line. `v_type` is G (general), A (address), P (predicate), S (sampler) or T (surface).

    Old compilers also have F (file scope) and VME. A `type` that `DataType` lacks is kept as a string.

    >>> from tilejit import isa
    >>> kernel = isa.parse_asm(".decl V2 v_type=G type=hf num_elts=16 alias=<V1, 32>").kernels[0]
    >>> kernel.declarations["V2"].type.name, kernel.declarations["V2"].alias
    ('HF', ('V1', 32))
    """

    line: int
    name: str
    v_type: str
    type: DataType | str | None
    num_elts: int
    align: str | None
    alias: tuple[str, int] | None
    v_name: str | None
    attrs: str | None

    @property
    def type_name(self) -> str | None:
        """The type as a dump spells it."""
        return self.type.name.lower() if isinstance(self.type, DataType) else self.type

    def __str__(self) -> str:
        parts = {
            "v_type": self.v_type,
            "type": self.type_name,
            "num_elts": self.num_elts,
            "align": self.align,
            "alias": self.alias and "<{}, {}>".format(*self.alias),
            "v_name": self.v_name,
            "attrs": self.attrs and f"{{{self.attrs}}}",
        }
        return " ".join([".decl", self.name, *(f"{key}={value}" for key, value in parts.items() if value is not None)])


class Input(NamedTuple):
    """Where a variable lies in the kernel's payload. `implicit` is the rest of an `.implicit_...` directive's name.

    >>> from tilejit import isa
    >>> isa.parse_asm(".input V40 offset=32 size=8").kernels[0].inputs
    [Input(line=1, name='V40', offset=32, size=8, implicit=None)]
    """

    line: int
    name: str
    offset: int
    size: int | None
    implicit: str | None
