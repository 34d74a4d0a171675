"""The tests and their subprocesses share one cache of compiled code: TILEJIT_CACHE_DIR, or else a temporary one."""

import os
import signal
import sys
import tempfile

import pytest


def pytest_configure(config):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore it, and some tests press Ctrl-C
    if not os.environ.get("TILEJIT_CACHE_DIR"):
        folder, patch = tempfile.TemporaryDirectory(prefix="tilejit-tests-"), pytest.MonkeyPatch()
        patch.setenv("TILEJIT_CACHE_DIR", folder.name)
        config.add_cleanup(folder.cleanup)
        config.add_cleanup(patch.undo)


@pytest.fixture(autouse=True)
def own_threads():
    """`accelerate` hands all later jobs to PyTorch's threads, and other tests look at the pool's own."""
    yield
    if module := sys.modules.get("tilejit.kernels.threads.pool"):
        module.pool().other_team = 0
