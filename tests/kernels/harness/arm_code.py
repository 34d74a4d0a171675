"""Plans and compiles kernels for Arm on any machine. Nothing that is compiled here is loaded."""

import re
from contextlib import contextmanager
from functools import cache
from unittest import mock

from llvmlite import binding

from tilejit import hwinfo
from tilejit.kernels import dtypes, registry
from tilejit.kernels.explaining.inner_loop import inner_loop
from tilejit.kernels.jit import linker
from tilejit.kernels.matmul.planning.blocking import SumOrder, blocking_for
from tilejit.kernels.matmul.planning.exactness import magnitude_of
from tilejit.kernels.matmul.planning.kernel_set import KernelSet
from tilejit.kernels.matmul.planning.problem_key import ProblemKey
from tilejit.kernels.matmul.planning.select import candidates_for
from tilejit.kernels.matmul.planning.type_config import type_config_for
from tilejit.kernels.matmul.slots import LEFT, RIGHT
from tilejit.kernels.runtime.call import OUT
from tilejit.kernels.runtime.operation import Signature

TRIPLE = "aarch64-unknown-linux-gnu"
NEON, DOTPROD, MATRICES = "neon", "neon+dotprod+fp16", "neon+dotprod+i8mm+fp16+bf16"
PRODUCTS = [
    ("float32", "float32"),
    ("float64", "float64"),
    ("bfloat16", "bfloat16"),
    ("int8", "int8"),
    ("uint8", "int8"),
    ("uint8", "uint8"),
    ("int16", "int16"),
    ("complex64", "complex64"),
]
_ROW_MAJOR = 0b1001 << 4 * OUT | 0b1001 << 4 * LEFT | 0b1001 << 4 * RIGHT


@contextmanager
def compiling_for_arm(vendor="arm"):
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    binding.initialize_native_asmparser()
    with (
        mock.patch.object(linker, "_target", lambda: binding.Target.from_triple(TRIPLE)),
        mock.patch.object(linker, "_machine", cache(linker._new_machine)),
        mock.patch.object(hwinfo, "cpu_vendor", lambda: vendor),
        mock.patch.object(registry, "best_rows", registry.best_rows.__wrapped__),
    ):
        yield


def default_kernels(isa, left, right, size=768):
    """Of a hot product of row-major squares. Wide integers hold values up to 1000."""
    elements = dtypes.BY_NAME[left], dtypes.BY_NAME[right]
    config = type_config_for(Signature.holding("gemm", {LEFT: elements[0].code, RIGHT: elements[1].code}), None)
    magnitudes = [magnitude_of(1000 - (1 << 63)) if each.kind == "i" and each.size > 1 else 0 for each in elements]
    problem = ProblemKey(size, size, size, 1, 0, (*magnitudes, 0), _ROW_MAJOR)
    features = hwinfo.CpuFeatures.from_isa(isa)
    with mock.patch.object(hwinfo, "target_features", lambda: features):
        algorithm, *_ = candidates_for.__wrapped__(config, problem, features)
    order, sizes = SumOrder.of(algorithm), hwinfo.CpuCacheParams(1 << 20, 32 << 20)
    return KernelSet(algorithm, order, blocking_for(algorithm, order, hwinfo.core_caches(), sizes))


def loop_of(assembly):
    """The lines of a kernel's inner loop, from the label to the jump back."""
    return inner_loop(assembly).splitlines()


def multiplies(loop):
    return [line for line in loop if re.match(r"\s+\w*(ml[as]|dot)\w*\s+v", line)]


def spills(assembly):
    """The inner loop's accesses to the frame. x29 points to that only in some functions."""
    frame = "sp|x29" if re.search(r"(mov|add)\s+x29, sp", assembly) else "sp"
    return [line for line in loop_of(assembly) if re.search(rf"\[({frame})\b", line)]
