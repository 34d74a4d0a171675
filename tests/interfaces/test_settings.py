"""Whole numbers, pairs and flags reach control code alike from Python and from `@njit`."""

from unittest.mock import patch

import numpy as np
import pytest
from numba import njit
from numba.core.errors import TypingError

from tilejit.kernels.dtypes import I64
from tilejit.kernels.jit.native import native
from tilejit.kernels.jit.primitives import words_at
from tilejit.kernels.runtime import broadcasting
from tilejit.kernels.runtime.builtin import Dispatcher, public
from tilejit.kernels.runtime.call import DONE, OUT, Call
from tilejit.kernels.runtime.operation import OPERATIONS, Operation, Slot
from tilejit.kernels.runtime.settings import Setting

pytestmark = pytest.mark.kernel

X = np.zeros(8, np.int64)


@native
def write_settings(call: Call) -> int:
    for index in range(8):
        words_at(call.operands[OUT].data)[index] = call.settings[index]
    return DONE


@pytest.fixture(scope="module")
def echo():
    settings = {
        "count": Setting(0, least=1),
        "pair": Setting(1, least=-5, most=5, nesting=1),
        "sides": Setting(3, nesting=2),
        "flag": Setting(7, is_flag=True),
    }
    steps = broadcasting.find_like_result, write_settings
    with patch.dict(OPERATIONS):

        @public(Operation({"x": Slot(1)}, lambda *_: I64, *steps, None, None, None, like=1, settings=settings))
        def echo(x, count, *, pair=(1, 2), sides=0, flag=False, out=None):
            pass

        yield echo


CALLS = [
    (3, (4, -5), 6, True, [3, 4, -5, 6, 6, 6, 6, 1]),
    (np.uint8(200), 2, ((1, 2), (3, 4)), np.False_, [200, 2, 2, 1, 2, 3, 4, 0]),
    (1, (np.int32(-1), 0), (7, (8, 9)), np.True_, [1, -1, 0, 7, 7, 8, 9, 1]),
]


def test_values_and_defaults(echo):
    compiled = njit(lambda x, count, pair, sides, flag: echo(x, count, pair=pair, sides=sides, flag=flag))
    for count, pair, sides, flag, words in CALLS:
        assert echo(X, count, pair=pair, sides=sides, flag=flag).tolist() == words
        with patch.object(Dispatcher, "compile", side_effect=AssertionError("a repeated call ran Python")):
            assert echo(X, count, pair=pair, sides=sides, flag=flag).tolist() == words
        assert compiled(X, count, pair, sides, flag).tolist() == words
    assert echo(X, 2).tolist() == njit(lambda x: echo(x, 2))(X).tolist() == [2, 1, 2, 0, 0, 0, 0, 0]
    assert njit(lambda x: echo(x, count=2, sides=(1, (2, 3)), flag=True))(X).tolist() == [2, 1, 2, 1, 1, 2, 3, 1]
    assert echo(X, 2, pair=[3, 4], sides=np.array([[1, 2], [3, 4]])).tolist() == [2, 3, 4, 1, 2, 3, 4, 0]


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"count": 0}, ValueError, "count must be from 1 to"),
        ({"count": 1 << 70}, ValueError, "count must be from 1 to"),
        ({"count": (1, 1)}, TypeError, "count must be a whole number, not"),
        ({"count": 2.0}, TypeError, "count must be a whole number, not"),
        ({"count": True}, TypeError, "count must be a whole number, not"),
        ({"count": None}, TypeError, "count must be a whole number, not"),
        ({"pair": (1, 6)}, ValueError, r"pair must be from -5 to 5, not \(1, 6\)"),
        ({"pair": (1, 2, 3)}, TypeError, "pair must be a whole number or a pair"),
        ({"sides": "same"}, TypeError, "or a pair of pairs, not 'same'"),
        ({"flag": 1}, TypeError, "flag must be True or False"),
    ],
)
def test_refusals(echo, options, kind, message):
    echo(X, 1)
    with pytest.raises(kind, match=message):
        echo(X, **{"count": 1} | options)


def test_names_and_a_second_result():
    def result_type(signature, layout):
        return I64

    settings = {"size": Setting(0, names=("small", "large"))}
    steps = broadcasting.find_like_result, write_settings
    with patch.dict(OPERATIONS):

        @public(Operation({"x": Slot(1)}, result_type, *steps, None, None, None, like=1, indices=2, settings=settings))
        def named(x, *, size="large"):
            pass

        for function in named, njit(lambda x, size="large": named(x, size=size)):
            assert [function(X, **given)[0][0] for given in ({}, {"size": "small"}, {"size": "large"})] == [1, 0, 1]
            assert function(X)[1].shape == X.shape
            with pytest.raises(ValueError, match="size must be one of 'small', 'large'"):
                function(X, size="tiny")
        with pytest.raises(TypeError, match="size must be one of"):
            named(X, size=[])


def test_refusals_inside_njit(echo):
    with pytest.raises(ValueError, match="pair must be from -5 to 5"):
        njit(lambda x, n: echo(x, 1, pair=(0, n)))(X, 6)
    with pytest.raises(TypingError, match="pair must be a whole number or a pair"):
        njit(lambda x: echo(x, 1, pair=(1, 2, 3)))(X)
