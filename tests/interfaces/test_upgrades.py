"""What users stored with the last release still opens, and none of its machine code runs."""

import dataclasses
import json
import pickle

import numpy as np
import pytest
from release import extract_release, run

from tilejit import kernels
from tilejit.kernels import old_pickles, subgroup

CACHED_FUNCTIONS = """
import json
import numpy as np
from numba import cfunc, guvectorize, njit, vectorize
from numba.core import event
from tilejit import kernels
from tilejit.kernels import subgroup

compiled = event.RecordingListener()
event.register("numba:run_pass", compiled)

@njit(cache=True)
def square(x):
    a = np.empty((1, 1))
    a[0, 0] = x
    return kernels.gemm(a, a)[0, 0]

@cfunc("f8(f8)", cache=True)
def callback(x):
    return square(x)

@vectorize(["f8(f8)"], cache=True)
def ufunc(x):
    return square(x)

@guvectorize(["f8[:], f8[:]"], "(n)->()", cache=True)
def gufunc(x, out):
    out[0] = square(x[0])

@njit(cache=True)
def product(a, b, activation, variant):
    return kernels.gemm(a, b, activation=activation, variant=variant)[0, 0]

@njit(cache=True)
def halves(bits):
    return kernels.gemm(kernels.as_float16(bits), kernels.as_float16(bits)).bits

@njit(cache=True)
def tile(kind):
    return subgroup.fill(kind, 7)

@njit(cache=True)
def clamp():
    return kernels.Clamp(0, 6)

@njit(cache=True)
def unrelated():
    return 1

a, w = np.ones((2, 32), np.float32), np.full((32, 2), -2, np.float32)
assert callback.ctypes(3) == ufunc(3.0) == gufunc([3.0]) == 9
assert product(a, kernels.pack(w), kernels.PReLU(0.5), None) == -32
assert abs(product(a, kernels.quantize(w), kernels.Clamp(-99, 0), None) + 64) < 0.1
assert product(a, w, None, kernels.variants("gemm", "float32")[-1]) == -64
assert (halves(np.ones((2, 2), np.float16).view(np.uint16)).view(np.float16) == 2).all()
assert (tile(subgroup.Result("int32", 2, 4)) == 7).all()
assert product(a, w, kernels.PReLU(np.float16([0.5, 0.5])), None) == -32
assert clamp().high == 6 and unrelated() == 1
print(json.dumps([each.data["qualname"] for _, each in compiled.buffer if each.data["module"] == "__main__"]))
"""
USES_TILEJIT = {"square", "callback", "ufunc", "gufunc", "product", "halves", "tile", "clamp"}

# Numba's cache is read before anything has imported tilejit.
IMPORTS_LATE = """
import sys
import numpy as np
from numba import njit
from numba.extending import overload

def times(a, b): ...

@overload(times)
def with_tilejit(a, b):
    from tilejit import kernels
    return lambda a, b: kernels.gemm(a, b)

@njit(cache=True)
def corner(a, b):
    return times(a, b)[0, 0]

a = np.ones((2, 2), np.float32)
assert "tilejit.kernels" not in sys.modules and corner(a, a) == 2
from tilejit import kernels
assert corner(a, kernels.pack(a)) == 2
print(sum(corner.stats.cache_hits.values()))
"""

VALUES = """
a, codes = np.ones((40, 64), np.float32), np.ones((40, 64), np.int8)
values = [
    *(kernels.variants(op, runnable=False) for op in ("gemm", "qgemm", "prelu")),
    *(weights.layout for weights in (kernels.pack(a), kernels.pack(codes))),
    *(kernels.quantize(a, bits, block).layout for bits in (4, 8) for block in (None, 32)),
    kernels.prelu_config("float32"),
    subgroup.fastest("int8"),
    *(getattr(kernels, name) for name in names),
]
"""
WRITES_PICKLES = f"""
import pickle, sys
import numpy as np
from tilejit import kernels
from tilejit.kernels import subgroup
from tilejit.kernels.tuning.results import Trial, TunedCall

names = [name for name in kernels.__all__ if not isinstance(getattr(kernels, name), type | type(sys))]
{VALUES}
trial = Trial(values[0][0], 64, 1.0)
results = dict(
    activations=(kernels.PReLU([0.5], axis=0), kernels.Clamp(0, 6)),
    tuning=kernels.Tuning((TunedCall("a call", (trial,), trial, trial),), None),
    comparison=kernels.Comparison(kernels.explain("prelu", a, 0.5), 1.0, 2.0, 0.0, 0.0, 1, 1),
    explanations=[
        kernels.explain("gemm", a.T, kernels.pack(a), activation=kernels.PReLU(0.5)),
        kernels.explain("gemm", a[0], a[0]),
        kernels.explain("gemm", *[np.ones((99, 2, 2), np.float32)] * 2),
    ],
)
with open(sys.argv[1], "wb") as file:
    pickle.dump([pickle.dumps((names, values, results), protocol) for protocol in (0, 5)], file)
"""


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    return extract_release(tmp_path_factory.mktemp("release"))


def written(folder, text):
    (folder / "program.py").write_text(text)
    return folder / "program.py"


def test_functions_cached_by_the_release_are_compiled_again_and_then_cached(release, tmp_path):
    program = written(tmp_path, CACHED_FUNCTIONS)
    compiled = [set(json.loads(run(program, path=path))) for path in (release, None, None)]
    assert compiled == [USES_TILEJIT | {"unrelated"}, USES_TILEJIT, set()]


def test_a_cache_that_is_read_before_tilejit_is_imported(release, tmp_path):
    program = written(tmp_path, IMPORTS_LATE)
    assert [int(run(program, path=path)) for path in (release, None, None)] == [0, 0, 2]
    index = next(tmp_path.rglob("*.nbi"))
    stamp = subgroup.marks._SOURCE.encode()
    index.write_bytes(index.read_bytes().replace(stamp, stamp[::-1]).replace(b"PackedType", b"NoSuchType"))
    assert int(run(program)) == 0


@pytest.fixture(scope="module", params=[0, 1], ids=["protocol 0", "protocol 5"])
def unpickled(request, pickles):
    return pickle.loads(pickles[request.param])


@pytest.fixture(scope="module")
def pickles(release, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pickles")
    run(written(folder, WRITES_PICKLES), folder / "stored", path=release)
    return pickle.loads((folder / "stored").read_bytes())


def test_pickled_values_and_functions_equal_todays(unpickled):
    names, stored, _ = unpickled
    exec(VALUES, today := {"np": np, "kernels": kernels, "subgroup": subgroup, "names": names})
    for old, new in zip(stored, today["values"], strict=True):
        assert type(old) is type(new)
        assert set(old) <= set(new) if isinstance(old, kernels.registry.Variants) else old == new
    assert kernels.prelu(np.float32([-2]), 0.5, variant=stored[9].ukernel) == -1


def test_pickled_results_can_be_read_and_pickled_again(unpickled):
    results = pickle.loads(pickle.dumps(unpickled[2]))
    assert [kernels.gemm([[1.0]], [[-4.0]], activation=each) for each in results["activations"]] == [-2, 0]
    assert results["tuning"].calls[0].gain == 1 and "a call" in str(results["tuning"])
    assert results["comparison"].speedup == 2 and str(results["comparison"])
    for explanation in (*results["explanations"], results["comparison"].explanation):
        assert type(explanation) is kernels.Explanation and explanation.variant.name in str(explanation)
        with pytest.raises(ValueError, match=r"pickled by tilejit 0\.1\.0"):
            explanation.assembly()


def test_stored_fields_outlast_changes_to_their_class():
    arithmetic = kernels.variants("gemm", "int8")[0].arithmetic
    restored = object.__new__(type(arithmetic))
    restored.__setstate__({"name": arithmetic.name, "dropped": 1})
    assert vars(restored) == vars(arithmetic)
    assert pickle.loads(pickle.dumps(own := dataclasses.replace(arithmetic, group=8))) == own


def test_an_enum_that_was_pickled_as_an_attribute():
    stored = b"cbuiltins\ngetattr\n(ctilejit.kernels.matmul.microkernels.outer\nShift\nVNONE\ntR."
    assert isinstance(pickle.loads(stored), old_pickles._OldKernel)


def test_old_modules_hold_nothing_else():
    with pytest.raises(ImportError):
        from tilejit.kernels.runtime.elements import F32  # noqa: F401
