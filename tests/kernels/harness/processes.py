"""Runs a test's function in a fresh interpreter, where a crash or a hang fails only that test."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

import pytest

TIMEOUT = 300  # seconds: only to end a hang, and long enough for an emulator
UNDER_WINE = sys.platform == "win32" and hasattr(ctypes.CDLL("ntdll"), "wine_get_version")

needs_posix = pytest.mark.skipif(os.name != "posix", reason="uses POSIX processes, signals or permissions")
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's /proc")


def start(function, *arguments, **variables):
    """`function(*arguments)` in a child with these environment variables added, or removed where they are None."""
    module = function.__module__
    listen = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"  # background jobs ignore it
    script = f"{listen}; import {module}; {module}.{function.__name__}(*{arguments!r})"
    paths = [str(Path(__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
    merged = os.environ | {"PYTHONPATH": os.pathsep.join(paths)} | variables
    return subprocess.Popen(
        [sys.executable, "-X", "faulthandler", "-c", script],
        env={name: str(value) for name, value in merged.items() if value is not None},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(child):
    """What the child printed, once it has ended well."""
    with child:
        try:
            printed, errors = child.communicate(timeout=TIMEOUT)
        finally:
            child.kill()
    assert child.returncode == 0, f"the child ended with {child.returncode}:\n{printed}\n{errors}"
    return printed


def run(function, *arguments, **variables):
    return finish(start(function, *arguments, **variables))
