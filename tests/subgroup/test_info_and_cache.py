"""What a compiled function says it uses, and when a user's cached function is compiled again."""

import importlib.util
import sys

import numpy as np
import pytest
from numba import njit, prange

from tilejit import hwinfo
from tilejit.kernels import subgroup
from tilejit.kernels.subgroup import Left, Result, Right, marks
from tilejit.tint_types import SubgroupMatrixConfig, SubgroupMatrixInfo, SubgroupMatrixMultiply
from tilejit.tint_types import SubgroupMatrixDirection as Direction
from tilejit.tint_types import SubgroupMatrixType as Type

pytestmark = pytest.mark.kernel

USERS_MODULE = """
import numpy as np
from numba import guvectorize, njit
from tilejit.kernels import subgroup

LEFT, RIGHT = subgroup.Left(np.int8, 8, 32), subgroup.Right(np.int8, 32, 16)

@njit(cache=True)
def callee():
    return (subgroup.fill(LEFT, 1) @ subgroup.fill(RIGHT, 1))[0, 0]

@njit(cache=True)
def caller():
    return callee() + 1

@njit(cache=True)
def unrelated():
    return 1

def columns(x, out):
    out[0] = subgroup.fill(LEFT).columns

def as_gufunc():
    return guvectorize(["int64[:], int64[:]"], "(n)->()", cache=True)(columns)
"""
EXPECTED = SubgroupMatrixInfo(
    {SubgroupMatrixMultiply(8, 16, 32, Type.I8, Type.I32)},
    {
        SubgroupMatrixConfig(32, 8, Type.I8, Direction.INPUT),
        SubgroupMatrixConfig(16, 32, Type.I8, Direction.INPUT),
        SubgroupMatrixConfig(16, 8, Type.I32, Direction.RESULT),
    },
)


@pytest.fixture
def import_again(tmp_path, monkeypatch):
    """Each import gives new functions, which share only Numba's disk cache."""
    path = tmp_path / "users_kernels.py"
    path.write_text(USERS_MODULE)

    def load():
        spec = importlib.util.spec_from_file_location(path.stem, path)
        monkeypatch.setitem(sys.modules, path.stem, module := importlib.util.module_from_spec(spec))
        spec.loader.exec_module(module)
        return module

    return load


def was_cached(function):
    function()
    return bool(function.stats.cache_hits)


def test_info_covers_callees_and_cache_hits(import_again):
    for is_cached in (False, True):
        module = import_again()
        assert was_cached(module.caller) == is_cached
        assert module.caller() == 33
        assert subgroup.info(module.caller) == EXPECTED
    module.unrelated()
    assert subgroup.info(module.unrelated) == SubgroupMatrixInfo()


@pytest.mark.parametrize("change", ["source", "instruction set"])
def test_a_changed_library_recompiles_only_what_uses_it(import_again, monkeypatch, change):
    import_again().callee()
    module = import_again()
    assert [was_cached(each) for each in (module.callee, module.caller, module.unrelated)] == [True, False, False]
    portable = hwinfo.CpuFeatures.from_isa("portable")
    if change == "source":
        monkeypatch.setattr(marks, "_SOURCE", "another version")
    elif hwinfo.target_features() == portable:
        pytest.skip("there is no lower instruction set")
    else:
        monkeypatch.setattr(hwinfo, "target_features", lambda: portable)
    module = import_again()
    assert [was_cached(each) for each in (module.caller, module.unrelated)] == [False, True]
    assert not module.callee.stats.cache_hits
    assert was_cached(import_again().caller)


def test_a_cached_gufunc_survives_a_changed_library(import_again, monkeypatch):
    assert import_again().as_gufunc()([0]) == 32
    monkeypatch.setattr(marks, "_SOURCE", "another version")
    assert [import_again().as_gufunc()([0]) for _ in range(2)] == [32, 32]


def test_info_lists_apart_what_tint_lacks():
    @njit(parallel=True)
    def mixed(out):
        for row in prange(len(out)):
            product = subgroup.fill(Left(np.uint8, 1, 4), 1) @ subgroup.fill(Right(np.int8, 4, 2), 1)
            out[row] = product[0, 0] + subgroup.fill(Result(np.float64, 3, 5), 1)[0, 0]

    mixed(np.empty(2))
    found = subgroup.info(mixed)
    assert (found.multiplies, len(found.configs)) == (set(), 3)
    assert [str(use) for use in (*found.other_multiplies, *found.other_configs)] == [
        "1x2x4 (MxNxK) uint8 x int8 -> int32",
        "float64 result of 3 rows and 5 columns",
    ]
