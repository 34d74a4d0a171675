"""Compiles for the emulated process that started it: see `.ci/emulated/sitecustomize.py`."""

import pickle
import sys
import traceback

from llvmlite import binding

from tilejit.kernels.jit import linker, primitives

from .arm_code import compiling_for_arm


def compiled(source, entry, features):
    """None if it fails. The emulated process then tries for itself, and so raises the error where it belongs."""
    build = (lambda _: [binding.parse_assembly(text) for text in source]) if isinstance(source, list) else source
    try:
        return linker._object_code(build, entry, linker.BASELINE if features == linker.BASELINE else features, False)
    except Exception:
        traceback.print_exc()
        return None


if __name__ == "__main__":
    primitives._ON_X86, primitives._ON_ARM = False, True
    with compiling_for_arm():
        while sys.stdin.buffer.peek(1):
            sys.stdout.buffer.write(pickle.dumps(compiled(*pickle.load(sys.stdin.buffer))))
            sys.stdout.buffer.flush()
