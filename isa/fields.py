"""The shorthand in which the tables are written: a name for each form of field and for each common set of types."""

from collections.abc import Callable
from typing import Concatenate

from .datatypes import TypeSet, types
from .operand_desc import Constraint, OpndConstraint, OpndDesc, OpndFlag, OpndKind, SpecificSize

Fields = list[OpndDesc]

UNTYPED = types("")
UB, B, UW, W, UD, D, UQ, Q, HF, BF, F, DF = map(
    types, ("ub", "b", "uw", "w", "ud", "d", "uq", "q", "hf", "bf", "f", "df")
)
BYTES, WORDS, DWORDS = UB | B, UW | W, UD | D

ALIGNED, SCALAR = OpndConstraint.GRF_ALIGNED, OpndConstraint.SCALAR_REGION


def field(form: OpndKind | OpndFlag, data_type: TypeSet = UB, *constraints: Constraint) -> Fields:
    """One field, in a list so that layouts can be joined with `+` and repeated with `*`."""
    return [OpndDesc(form, data_type, constraints)]


def _of_form(form: OpndKind | OpndFlag) -> Callable[Concatenate[TypeSet, ...], Fields]:
    return lambda data_type, *constraints: field(form, data_type, *constraints)


dst = _of_form(OpndFlag.VECTOR_DST_G_I)
src = _of_form(OpndFlag.VECTOR_SRC_G_I_IMM_AO)
value = _of_form(OpndFlag.VECTOR_SRC_G_I_IMM)  # a source that cannot be the address of a variable
raw = _of_form(OpndKind.RAW)
imm = _of_form(OpndFlag.IMM)
other = _of_form(OpndFlag.OTHER)

SIZE = field(OpndKind.EXECSIZE)
PRED = field(OpndFlag.PRED, UW)
SIZE_PRED = SIZE + PRED
ONE_LANE_PRED = field(OpndKind.EXECSIZE, UB, SpecificSize.SIZE_1) + PRED
SURFACE = field(OpndFlag.SURFACE)
SAMPLER = field(OpndFlag.SAMPLE)
BYTE = other(UB)
COORDINATE = value(F, SCALAR)
DIRECT_OR_ADDRESS = OpndFlag.SRC_GEN | OpndFlag.IMM | OpndFlag.SRC_ADDR
