"""Under the emulator, hands tilejit's compiling to a native Python that targets Arm. Only `.ci/arm` loads this.

Most of a test's time is compiling, and an emulated LLVM is a dozen times slower. A kernel is sent as its description,
control code by name, and other code as IR. What Numba compiles, or holds a user's function, stays in the emulator.
"""

import os
import pickle
import sys
from contextlib import suppress
from functools import cache
from importlib.machinery import PathFinder


@cache
def _compiler(pid):
    """A forked child gets its own. It has a session to itself, out of reach of the tests' Ctrl-C."""
    import subprocess

    variables = {"PYTHONPATH": os.environ["NATIVE_PYTHONPATH"], "TILEJIT_CACHE_DIR": os.devnull}
    command = [os.environ["NATIVE_PYTHON"], "-s", "-m", "harness.cross_compiler"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen(command, env=variables, start_new_session=True, **pipes)


def _request(build, entry, features):
    """`build` is a routine's method, or a partial on a function of control code."""
    routine = getattr(build, "__self__", None)
    parts = map(type, (routine, *vars(routine).values())) if routine else getattr(build, "args", [build])
    if all(part.__module__.startswith(("tilejit.", "builtins")) for part in parts):
        with suppress(AttributeError, pickle.PicklingError):  # a local function
            return pickle.dumps((build, entry, features))
    return pickle.dumps(([str(module) for module in build(entry)], entry, features))


def _redirect(linker):
    emulated = linker._object_code

    def object_code(build, entry, features, has_user_code):
        if has_user_code:
            return emulated(build, entry, features, has_user_code)
        compiler = _compiler(os.getpid())
        compiler.stdin.write(_request(build, entry, features))
        compiler.stdin.flush()
        return pickle.load(compiler.stdout) or emulated(build, entry, features, has_user_code)

    linker._object_code = object_code


class _AfterImport:
    @staticmethod
    def find_spec(name, path, target=None):
        if name != "tilejit.kernels.jit.linker" or not (spec := PathFinder.find_spec(name, path)):
            return None
        execute = spec.loader.exec_module
        spec.loader.exec_module = lambda module: (execute(module), _redirect(module))
        return spec


sys.meta_path.insert(0, _AfterImport)
