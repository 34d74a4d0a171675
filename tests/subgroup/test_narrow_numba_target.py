"""Where Numba compiles for less than the library's kernels use, as on an Arm core that LLVM cannot name."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.kernel

PROGRAM = """
import numpy as np
from numba import njit
from tilejit import hwinfo
from tilejit.hwinfo import target

if hwinfo.features().arch == "aarch64":
    from llvmlite import binding
    binding.get_host_cpu_name = lambda: "generic"
else:
    import numba
    numba.config.CPU_NAME, numba.config.CPU_FEATURES = "generic", ""
    target.permitted = lambda host, settings: host

from tilejit import kernels
from tilejit.kernels import subgroup

assert hwinfo.target_features() == hwinfo.features() and hwinfo.tile_features().names <= {"sse2", "neon"}
left, right, result = subgroup.fastest("int8", depth=8)

@njit
def both(a, packed):
    out = np.empty((left.rows, right.columns), np.int32)
    subgroup.store(subgroup.load(left, a, 0, 0) @ subgroup.load(right, packed, 0, 0), out, 0, 0)
    return out, kernels.gemm(a, packed)

a, b = (np.random.default_rng(0).integers(-128, 128, size, np.int8) for size in (left.shape, right.shape))
for found in both(a, kernels.pack(b)):
    assert (found == a.astype(int) @ b).all()
"""


def test_tiles_keep_to_numbas_target_and_read_what_the_library_packed():
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("NUMBA_", "TILEJIT_ISA"))}
    subprocess.run([sys.executable, "-c", PROGRAM], env=environment, check=True, timeout=600)
