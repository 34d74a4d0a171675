"""Descriptions of subgroup matrices and their products, after Tint, the WGSL compiler of Dawn.

>>> from tilejit import tint_types
>>> info = tint_types.SubgroupMatrixInfo()
>>> info.add_multiply(8, 16, 32, "int8", "int8", "int32")
>>> len(info.multiplies), len(info.configs)
(1, 3)
>>> types = tint_types.SubgroupMatrixType
>>> (types.F16, types.F32) in tint_types.LEGAL_TYPE_PAIRS
True
"""

from .enums import LEGAL_TYPE_PAIRS, SubgroupMatrixDirection, SubgroupMatrixType
from .info import SubgroupMatrixInfo
from .records import OtherConfig, OtherMultiply, SubgroupMatrixConfig, SubgroupMatrixMultiply

__all__ = [
    "LEGAL_TYPE_PAIRS",
    "OtherConfig",
    "OtherMultiply",
    "SubgroupMatrixConfig",
    "SubgroupMatrixDirection",
    "SubgroupMatrixInfo",
    "SubgroupMatrixMultiply",
    "SubgroupMatrixType",
]
