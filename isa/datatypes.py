"""Element types of variables and immediates, sets of them, and the input precisions of `dpas`."""

from enum import IntEnum


class DataType(IntEnum):
    """`VISA_Type`. A dump writes the name in lower case.

    >>> DataType.HF.size
    2
    """

    UD = 0
    D = 1
    UW = 2
    W = 3
    UB = 4
    B = 5
    DF = 6
    F = 7
    V = 8
    VF = 9
    BOOL = 10
    UQ = 11
    UV = 12
    Q = 13
    HF = 14
    BF = 15

    @property
    def size(self) -> int:
        """Bytes in one element."""
        return (4, 4, 2, 2, 1, 1, 8, 4, 4, 4, 1, 8, 4, 8, 2, 2)[self]


# Later compilers have these types too, with this many bytes in an element.
LATER_TYPE_SIZES = {"tf32": 4, "hf8": 1, "bf8": 1, "e2m1": 1}


class Precision(IntEnum):
    """`GenPrecision`: the element type of a `dpas` input.

    >>> Precision.S4.bits, Precision.S4.integral, Precision.BF16.suffix
    (4, True, 'bf')
    """

    U1 = 1
    S1 = 2
    U2 = 3
    S2 = 4
    U4 = 5
    S4 = 6
    U8 = 7
    S8 = 8
    BF16 = 9
    FP16 = 10
    BF8 = 11
    TF32 = 12
    HF8 = 14

    @property
    def bits(self) -> int:
        """Bits that one element takes in a register."""
        return int(self.name.lstrip("BFHPSTU"))

    @property
    def integral(self) -> bool:
        """Whether the elements are integers."""
        return self <= Precision.S8

    @property
    def suffix(self) -> str:
        """The name in a dump."""
        return {"BF16": "bf", "FP16": "hf"}.get(self.name, self.name.lower())


TypeSet = frozenset[DataType]


def types(names: str) -> TypeSet:
    """The set of the types named, as a dump spells them.

    >>> types("df f") == TYPE_FLOAT
    True
    """
    return frozenset(DataType[name] for name in names.upper().split())


# The header ORs ordinals here, which collapses each set to the value of one type. These are the sets it means.
TYPE_INTEGER = types("ub b uw w ud d uq q")
TYPE_FLOAT = types("df f")
TYPE_FLOAT_HF = TYPE_FLOAT | types("hf")
TYPE_FLOAT_ALL = TYPE_FLOAT_HF | types("bf")
TYPE_ANY = TYPE_INTEGER | TYPE_FLOAT
