"""Under the emulator, hands tilejit's compiling to a native Python that targets Arm. Only `.ci/arm` loads this.

Most of a test's time is compiling, and an emulated LLVM is a dozen times slower. A kernel is sent as its description,
and other code as IR. What Numba compiles, and what holds a user's function, stays in the emulator.
"""

import os
import pickle
import sys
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


def _redirect(linker):
    emulated = linker._object_code

    def object_code(build, entry, features, has_user_code):
        if has_user_code:
            return emulated(build, entry, features, has_user_code)
        routine = getattr(build, "__self__", None)
        parts = (routine, *getattr(routine, "__dict__", {}).values())
        is_ours = routine and all(type(part).__module__.startswith(("tilejit.", "builtins")) for part in parts)
        source = routine if is_ours else [str(module) for module in build(entry)]
        compiler = _compiler(os.getpid())
        compiler.stdin.write(pickle.dumps((source, entry, features)))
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
