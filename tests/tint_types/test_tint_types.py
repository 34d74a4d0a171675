import dataclasses
import pickle

import ml_dtypes
import numpy as np
import pytest

from tilejit.tint_types import LEGAL_TYPE_PAIRS, OtherConfig, OtherMultiply
from tilejit.tint_types import SubgroupMatrixConfig as Config
from tilejit.tint_types import SubgroupMatrixDirection as Direction
from tilejit.tint_types import SubgroupMatrixInfo as Info
from tilejit.tint_types import SubgroupMatrixMultiply as Multiply
from tilejit.tint_types import SubgroupMatrixType as Type


def info_of(*multiplies):
    info = Info()
    for multiply in multiplies:
        info.add_multiply(*multiply)
    return info


def test_enums_have_tints_names_and_values():
    assert [(member.name, member.value) for member in Type] == list(
        zip(["kF16", "kF32", "kU8", "kI8", "kU32", "kI32"], range(6), strict=True)
    )
    assert all(Type[member.name[1:]] is member for member in Type)
    assert [(member.name, member.value) for member in Direction] == [("kInput", 0), ("kResult", 1)]


def test_numpy_types_map_both_ways():
    assert [member.dtype for member in Type] == [np.float16, np.float32, np.uint8, np.int8, np.uint32, np.int32]
    assert all(Type.from_dtype(member.dtype.newbyteorder()) is member for member in Type)
    with pytest.raises(TypeError, match="bfloat16"):
        Type.from_dtype(ml_dtypes.bfloat16)


def test_the_fifteen_legal_pairs():
    outputs = {kind.name: {out.name for into, out in LEGAL_TYPE_PAIRS if into is kind} for kind in Type}
    words = {"kU32", "kI32"}
    assert len(LEGAL_TYPE_PAIRS) == 15
    assert outputs == {
        "kF16": {"kF16", "kF32"},
        "kF32": {"kF32"},
        "kU8": {"kU8", "kI8"} | words,
        "kI8": {"kU8", "kI8"} | words,
        "kU32": words,
        "kI32": words,
    }


@pytest.mark.parametrize("record", [Multiply(8, 16, 32, Type.I8, Type.I32), Config(8, 16, Type.F32, Direction.RESULT)])
def test_every_field_counts_in_equality_and_hashing(record):
    changed = [dataclasses.replace(record, **{name: value - 1}) for name, value in vars(record).items()]
    assert len({record, pickle.loads(pickle.dumps(record)), *changed}) == 1 + len(changed)


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        ((0, 8, Type.F32, Direction.INPUT), ValueError, "columns"),
        ((8, 2**32, Type.F32, Direction.INPUT), ValueError, "rows"),
        ((8, 8.0, Type.F32, Direction.INPUT), TypeError, "rows"),
        ((8, 8, Direction.INPUT, Type.F32), TypeError, "type must be a SubgroupMatrixType"),
        ((8, 8, 6, Direction.INPUT), ValueError, "SubgroupMatrixType"),
    ],
)
def test_bad_fields_are_refused(arguments, error, cause):
    with pytest.raises(error, match=cause):
        Config(*arguments)


def test_a_multiply_brings_its_matrices_columns_first():
    info = info_of((8, 16, 32, "int8", np.int8, Type.I32), (np.int64(8), 16, 32, "int8", "int8", "int32"))
    assert info == Info(
        [Multiply(8, 16, 32, Type.I8, Type.I32)],
        [
            Config(32, 8, Type.I8, Direction.INPUT),
            Config(16, 32, Type.I8, Direction.INPUT),
            Config(16, 8, Type.I32, Direction.RESULT),
        ],
    )


@pytest.mark.parametrize(
    ("types", "tint_matrices"),
    [
        (("bfloat16", "bfloat16", "float32"), 1),
        (("float64", "float64", "float64"), 0),
        (("int8", "int4", "int32"), 2),
        (("uint8", "int8", "int32"), 3),
        (("float32", "float32", "float16"), 3),
    ],
)
def test_what_tint_lacks_is_listed_apart(types, tint_matrices):
    info = info_of((2, 4, 8, *types))
    assert (info.multiplies, info.other_multiplies) == (set(), {OtherMultiply(2, 4, 8, *types)})
    assert (len(info.configs), len(info.other_configs)) == (tint_matrices, 3 - tint_matrices)
    assert "Multiplies that Tint lacks" in str(info)


def test_a_multiply_must_match_one_whole_entry():
    device = [Multiply(8, 16, 32, Type.I8, Type.U32), Multiply(8, 16, 32, Type.U8, Type.I32)]
    info_of((8, 16, 32, "int8", "int8", "uint32")).check(device)
    with pytest.raises(ValueError, match=r"lacks: 8x16x32 \(MxNxK\) int8 x int8 -> int32$"):
        info_of((8, 16, 32, "int8", "int8", "int32")).check(device)


def test_a_matrix_must_fit_some_entry_in_its_role():
    multiply = Multiply(8, 16, 32, Type.F32, Type.F32)
    unfit = [Config(8, 32, Type.F32, Direction.INPUT), Config(32, 8, Type.F32, Direction.RESULT)]
    other = OtherConfig(16, 8, "float64", Direction.RESULT)
    info = Info(configs=[*multiply.configs, *unfit], other_configs=[other])
    assert info.missing(iter([multiply])) == [*unfit, other]
    with pytest.raises(TypeError, match="SubgroupMatrixMultiply"):
        info.check([(8, 16, 32)])


def test_info_draws_itself_and_names_stay_text():
    html = info_of((2, 4, 8, "<i>", "int8", "int32"), (8, 8, 8, "float16", "float16", "float32"))._repr_html_()
    assert html.count("<table>") == 4
    assert "&lt;i&gt;" in html and "<i>" not in html
    assert "No subgroup matrices" in str(Info())
