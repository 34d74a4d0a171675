"""`dpas.W.A.SD.RC (M1, N) dst src0 src1 src2` as the matrix product dst = src0 + src2 x src1."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

from ..hwinfo.display import Table
from .datatypes import Precision
from .opcodes import Opcode
from .statements import Declaration, Instruction

if TYPE_CHECKING:
    from ..tint_types import SubgroupMatrixInfo, SubgroupMatrixMultiply

_PRECISIONS = {precision.suffix: precision for precision in Precision}
_FLOAT_NAMES = {"bf": "bfloat16", "hf": "float16", "tf32": "tfloat32", "bf8": "float8_e5m2", "hf8": "float8_e4m3fn"}
_SUM_NAMES = _FLOAT_NAMES | {"f": "float32", "df": "float64", "d": "int32", "ud": "uint32"}


class Dpas(NamedTuple):
    """One systolic instruction: an M x K left matrix (src2) times a K x N right matrix (src1).

    Types have NumPy's names. `output_type` comes from the destination's declaration, and is "undeclared" without one.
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
    def multiply(self) -> SubgroupMatrixMultiply | None:
        """The product in Tint's terms, or None if Tint lacks these types or this mixture of them."""
        return None if self.K is None else next(iter(gather([self]).multiplies), None)


def dpas_instructions(instructions: Iterable[Instruction], declarations: Mapping[str, Declaration]) -> Iterator[Dpas]:
    """The products among one kernel's instructions."""
    for instruction in instructions:
        if instruction.info and instruction.info.op in (Opcode.DPAS, Opcode.DPASW) and instruction.exec_size:
            right, left, depth, repeats = instruction.suffixes
            K = None
            if left in _PRECISIONS and right in _PRECISIONS and int(depth) and int(repeats):
                # Each step of the depth takes 32 bits of the wider side, and never more than eight elements.
                K = int(depth) * min(8, 32 // max(_PRECISIONS[left].bits, _PRECISIONS[right].bits))
            output = _output_name(declarations.get(instruction.operands[0].name or ""), left)
            yield Dpas(instruction, int(repeats), instruction.exec_size.width, K, _name(left), _name(right), output)


def _name(suffix: str) -> str:
    precision = _PRECISIONS.get(suffix)
    if precision and precision.integral:
        return f"{'u' * suffix.startswith('u')}int{precision.bits}"
    return _FLOAT_NAMES.get(suffix, suffix)


def _output_name(destination: Declaration | None, precision: str) -> str:
    declared = (destination and destination.type_name) or "undeclared"
    if declared in ("w", "uw") and precision in ("bf", "hf"):
        declared = precision  # OpenCL has no bfloat16, so such sums are declared as 16-bit integers
    return _SUM_NAMES.get(declared, declared)


def gather(products: Iterable[Dpas]) -> SubgroupMatrixInfo:
    """The distinct products and matrices. Raises ValueError at a precision of unknown width, whose K is unknown."""
    from ..tint_types import SubgroupMatrixInfo  # kept out of this package's import time

    info = SubgroupMatrixInfo()
    for instruction, M, N, K, *types in products:
        if K is None:
            raise ValueError(f"line {instruction.line}: {instruction.operation} has an unknown precision or shape")
        info.add_multiply(M, N, K, *types)
    return info


def dpas_table(products: Iterable[Dpas]) -> Table:
    """The products, counted by shape and types."""
    products = list(products)
    counts = Counter(dpas[1:] for dpas in products)
    rows = [
        (dpas.M, dpas.N, dpas.K or "?", *dpas[4:], "yes" if dpas.multiply else "no", counts[key])
        for key, dpas in {dpas[1:]: dpas for dpas in products}.items()
    ]
    return Table("Matrix products", ("M", "N", "K", "left", "right", "result", "in Tint", "count"), rows)
