import dataclasses
import itertools
import pickle

import numpy as np
import pytest

from tilejit import ckw
from tilejit.ckw import TensorSampler
from tilejit.ckw import TensorSamplerAddressModeX as X
from tilejit.ckw import TensorSamplerAddressModeY as Y
from tilejit.ckw import TensorSamplerAddressModeZ as Z
from tilejit.ckw import TensorSamplerFormat as Format

PLAIN, COLLAPSED = TensorSampler(Format.Dim0_Dim1_Dim2), TensorSampler(Format.Dim0_Dim1xDim2_1)
TENSOR = np.fromfunction(lambda b, d2, d1, d0: 1000 * b + 100 * d2 + 10 * d1 + d0, (2, 2, 3, 5), dtype=np.int32)


@pytest.mark.parametrize(
    ("kind", "names"),
    [
        (Format, "Unknown Dim0_Dim1xDim2_1 Dim0_Dim1_Dim2"),
        (X, "Unknown None OverlappingMin"),
        (Y, "Unknown None OverlappingMin ClampToBorderMaxOnly SkipLessThanZero"),
        (Z, "Unknown None"),
    ],
)
def test_enums_have_ckws_names_and_values(kind, names):
    assert [kind[name].value for name in names.split()] == list(range(len(kind)))


def test_every_known_combination_is_a_distinct_frozen_value():
    samplers = {TensorSampler(*members) for members in itertools.product(*(list(k)[1:] for k in (Format, X, Y, Z)))}
    assert len(samplers) == 16
    assert pickle.loads(pickle.dumps(samplers)) == samplers
    assert TensorSampler("Dim0_Dim1_Dim2", "None", Y.None_, Z.NONE) == PLAIN
    assert dataclasses.replace(PLAIN, format=Format.Dim0_Dim1xDim2_1) == COLLAPSED
    with pytest.raises(dataclasses.FrozenInstanceError):
        PLAIN.format = Format.Unknown


@pytest.mark.parametrize(
    ("field", "value", "error"),
    [
        ("format", Format.Unknown, ValueError),
        ("address_mode_x", X.Unknown, ValueError),
        ("address_mode_y", "Unknown", ValueError),
        ("address_mode_z", Z.Unknown, ValueError),
        ("address_mode_x", "SkipLessThanZero", ValueError),
        ("address_mode_x", Y.OverlappingMin, TypeError),
        ("address_mode_y", 2, TypeError),
        ("format", None, TypeError),
    ],
)
def test_invalid_fields_are_refused_by_name(field, value, error):
    with pytest.raises(error, match=field):
        dataclasses.replace(PLAIN, **{field: value})


@pytest.mark.parametrize(
    ("shape", "plain", "collapsed"),
    [
        ((2, 4, 3, 5), (5, 3, 4, 2), (5, 12, 1, 2)),
        ((4, 3, 5), (5, 3, 4, 1), (5, 12, 1, 1)),
        ((3, 5), (5, 3, 1, 1), (5, 3, 1, 1)),
        ((5,), (5, 1, 1, 1), (5, 1, 1, 1)),
        ((0, 3, 5), (5, 3, 0, 1), (5, 0, 1, 1)),
    ],
)
def test_extents(shape, plain, collapsed):
    assert (PLAIN.extents(shape), COLLAPSED.extents(shape)) == (plain, collapsed)


@pytest.mark.parametrize("shape", [(), (1, 2, 3, 4, 5), (3, -1)])
def test_impossible_shapes_are_refused(shape):
    with pytest.raises(ValueError, match="shape"):
        PLAIN.extents(shape)


def test_coordinates_reach_the_right_elements():
    assert TENSOR[PLAIN.index(TENSOR.shape, x=1, y=2, z=1, batch=1)] == 1121
    assert [TENSOR[COLLAPSED.index(TENSOR.shape, x=0, y=y, z=9)] for y in (2, 3, 4)] == [20, 100, 110]
    with pytest.raises(IndexError, match="y=3 is outside an extent of 3"):
        PLAIN.index(TENSOR.shape, x=0, y=3)


@pytest.mark.parametrize("sampler", [PLAIN, COLLAPSED], ids=repr)
@pytest.mark.parametrize(
    "view", [TENSOR, TENSOR[0], TENSOR[0, 0], TENSOR[..., ::2], TENSOR[:, :, :1], TENSOR[:, :1, 1:]]
)
def test_strides_and_indices_agree(sampler, view):
    extents = sampler.extents(view.shape)
    sampled = np.lib.stride_tricks.as_strided(view, extents, sampler.strides(view.shape, view.strides))
    assert all(sampled[position] == view[sampler.index(view.shape, *position)] for position in np.ndindex(extents))


def test_unevenly_spaced_rows_cannot_be_collapsed():
    view = TENSOR[:, :, :2]
    with pytest.raises(ValueError, match="Dim2's stride"):
        COLLAPSED.strides(view.shape, view.strides)


@pytest.mark.parametrize("width", [1, 3, 4, 16])
def test_blocks_cover_an_axis_once_and_only_the_first_is_short(width):
    for extent in range(1, 40):
        starts = [ckw.block_start(block, width, extent) for block in range(-(-extent // width))]
        blocks = [range(start, start + ckw.block_length(start, width, extent)) for start in starts]
        assert [x for block in blocks for x in block] == list(range(extent))
        assert all(len(block) == width for block in blocks[1:])


def test_block_limits():
    assert ckw.block_length(-1, 4, 10) == 2
    assert ckw.block_length(0, 4, 0) == 0
    with pytest.raises(IndexError, match="no such block"):
        ckw.block_start(3, 4, 10)
    with pytest.raises(ValueError, match="width"):
        ckw.block_start(0, 0, 10)


def test_sampler_draws_itself():
    sampler = TensorSampler(Format.Dim0_Dim1xDim2_1, X.OverlappingMin, Y.SkipLessThanZero)
    for drawing in (str(sampler), sampler._repr_html_()):
        assert all(words in drawing for words in ("Dim1 x Dim2", "OverlappingMin", "negative rows are skipped"))
