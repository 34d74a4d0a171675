"""CKW's sampler enums, with its names and values.

Python reserves `None`, so that member is written `None_` or `NONE`; looking it up as `["None"]` works too.
Every other mode guards both ends of its axis, where CKW leaves one unchecked.
"""

from enum import IntEnum


class TensorSamplerFormat(IntEnum):
    """How a tensor's dimensions, Dim0 being innermost, become x, y and z.

    `Dim0_Dim1_Dim2` keeps them apart. `Dim0_Dim1xDim2_1` runs y through both Dim1 and Dim2, and ignores z.

    >>> TensorSamplerFormat(2).name
    'Dim0_Dim1_Dim2'
    """

    Unknown = 0
    Dim0_Dim1xDim2_1 = 1
    Dim0_Dim1_Dim2 = 2


class TensorSamplerAddressModeX(IntEnum):
    """What guards a tile's columns.

    `None_`: nothing; the caller promises that they are inside.
    `OverlappingMin`: the block at x = 0 is cut short, so that the others end at the edge; see `block_start`.
    Columns outside the tensor are neither loaded nor stored.

    >>> TensorSamplerAddressModeX["None"] is TensorSamplerAddressModeX.NONE
    True
    """

    Unknown = 0
    None_ = NONE = locals()["None"] = 1
    OverlappingMin = 2


class TensorSamplerAddressModeY(IntEnum):
    """What guards a tile's rows.

    `None_` and `OverlappingMin`: as for x.
    `ClampToBorderMaxOnly`: a row outside the tensor, at either end, loads as zeros and is not stored.
    `SkipLessThanZero`: a row outside the tensor, at either end, is neither loaded nor stored.

    >>> TensorSamplerAddressModeY.SkipLessThanZero.value
    4
    """

    Unknown = 0
    None_ = NONE = locals()["None"] = 1
    OverlappingMin = 2
    ClampToBorderMaxOnly = 3
    SkipLessThanZero = 4


class TensorSamplerAddressModeZ(IntEnum):
    """What guards z: nothing, as with the batch.

    >>> TensorSamplerAddressModeZ.NONE.value
    1
    """

    Unknown = 0
    None_ = NONE = locals()["None"] = 1
