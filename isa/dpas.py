"""`dpas.W.A.SD.RC (M1, N) dst src0 src1 src2` as the matrix product dst = src0 + src2 x src1."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from ..hwinfo.display import Table
from .datatypes import Precision
from .mnemonics import PRODUCTS
from .scopes import Scopes
from .statements import Declaration, Instruction

if TYPE_CHECKING:
    from ..tint_types import SubgroupMatrixInfo, SubgroupMatrixMultiply

_PRECISIONS = {precision.suffix: precision for precision in Precision}
_BITS = {suffix: precision.bits for suffix, precision in _PRECISIONS.items()} | {"e2m1": 4}  # newer than the tables
_FLOAT_NAMES = {
    "bf": "bfloat16",
    "hf": "float16",
    "tf32": "tfloat32",
    "bf8": "float8_e5m2",
    "hf8": "float8_e4m3fn",
    "e2m1": "float4_e2m1fn",
}
_SUM_NAMES = _FLOAT_NAMES | {"f": "float32", "df": "float64", "d": "int32", "ud": "uint32"}


class Dpas(NamedTuple):
    """One systolic instruction: an M x K left matrix (src2) times a K x N right matrix (src1).

    Types have NumPy's names. `output_type` comes from the destination's declaration, and is "undeclared" without one.
    Where a dump gives the name several types that suit the precision, it lists them: "bfloat16 or float32".
    A precision from a newer compiler keeps its suffix as its name, and leaves `K` None.

    >>> from tilejit import isa
    >>> text = ".decl C v_type=G type=d num_elts=128\\n dpas.s8.u8.8.4 (M1, 16) C.0 C.0 B.0 A(0,0)"
    >>> (dpas,) = isa.parse_asm(text).dpas()
    >>> dpas.M, dpas.N, dpas.K, dpas.left_type, dpas.right_type, dpas.output_type, dpas.multiply
    (4, 16, 32, 'uint8', 'int8', 'int32', None)
    """

    instruction: Instruction
    M: int
    N: int
    K: int | None
    left_type: str
    right_type: str
    output_type: str

    @property
    def scaled(self) -> bool:
        """Whether it is a `bdpas`, which also multiplies each block of both matrices by a scale."""
        return self.instruction.mnemonic == "bdpas"

    @property
    def multiply(self) -> SubgroupMatrixMultiply | None:
        """The product in Tint's terms, or None if Tint lacks these types or this mixture of them."""
        return None if self.K is None else next(iter(gather([self]).multiplies), None)


def dpas_instructions(instructions: Sequence[Instruction], scopes: Scopes) -> Iterator[Dpas]:
    """The products among one kernel's instructions."""
    hoisted = _hoisted_types(scopes, instructions[0].line if instructions else 0)
    for instruction in instructions:
        if instruction.mnemonic in PRODUCTS and instruction.exec_size:
            right, left, depth, repeats = map(str.lower, instruction.suffixes)
            K = None
            if left in _BITS and right in _BITS and int(depth) and int(repeats):
                # Each step of the depth takes 32 bits of the wider side, and never more than eight elements.
                K = int(depth) * min(8, 32 // max(_BITS[left], _BITS[right]))
            destination = scopes.find(instruction.operands[0].name or "", instruction.line)
            declared: set[str | None] = {None}
            if destination:
                declared = hoisted.get(destination, {destination.type_name})
            output = _output_name(declared, left)
            yield Dpas(instruction, int(repeats), instruction.exec_size.width, K, _name(left), _name(right), output)


def _name(suffix: str) -> str:
    precision = _PRECISIONS.get(suffix)
    if precision and precision.integral:
        return f"{'u' * suffix.startswith('u')}int{precision.bits}"
    return _FLOAT_NAMES.get(suffix, suffix)


def _hoisted_types(scopes: Scopes, first_line: int) -> dict[Declaration, set[str | None]]:
    """The types that a name may have, by its last declaration before the first instruction.

    The compiler reprints inline assembly without its scopes, and with all their declarations at the top.
    """
    headers = ([each for each in namesakes if each.line < first_line] for namesakes in scopes.repeated.values())
    return {header[-1]: {each.type_name for each in header} for header in headers if header}


def _output_name(declared: set[str | None], precision: str) -> str:
    is_float = precision in _FLOAT_NAMES
    fitting = {each for each in declared if (each in ("d", "ud")) != is_float} or declared
    if is_float:  # OpenCL has no bfloat16, so such sums are declared as 16-bit integers
        fitting = {("hf" if precision == "hf" else "bf") if each in ("w", "uw") else each for each in fitting}
    return " or ".join(sorted(_SUM_NAMES.get(each, each) if each else "undeclared" for each in fitting))


def _types(dpas: Dpas) -> tuple[str, str, str]:
    prefix = "scaled " * dpas.scaled  # which no type of Tint's is
    return prefix + dpas.left_type, prefix + dpas.right_type, dpas.output_type


def gather(products: Iterable[Dpas]) -> SubgroupMatrixInfo:
    """The distinct products and matrices. Raises ValueError at a precision of unknown width, whose K is unknown."""
    from ..tint_types import SubgroupMatrixInfo  # kept out of this package's import time

    info = SubgroupMatrixInfo()
    for dpas in products:
        if dpas.K is None:
            instruction = dpas.instruction
            raise ValueError(f"line {instruction.line}: {instruction.operation} has an unknown precision or shape")
        info.add_multiply(dpas.M, dpas.N, dpas.K, *_types(dpas))
    return info


def dpas_table(products: Iterable[Dpas]) -> Table:
    """The products, counted by shape and types."""
    alike: dict[tuple[object, ...], list[Dpas]] = {}
    for dpas in products:
        alike.setdefault((dpas.M, dpas.N, dpas.K or "?", *_types(dpas)), []).append(dpas)
    rows = [(*key, "yes" if each[0].multiply else "no", len(each)) for key, each in alike.items()]
    return Table("Matrix products", ("M", "N", "K", "left", "right", "result", "in Tint", "count"), rows)
