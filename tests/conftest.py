"""The tests and their subprocesses share one cache of compiled code: TILEJIT_CACHE_DIR, or else a temporary one."""

import os
import signal
import tempfile

import pytest


def pytest_configure(config):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore it, and some tests press Ctrl-C
    if not os.environ.get("TILEJIT_CACHE_DIR"):
        folder, patch = tempfile.TemporaryDirectory(prefix="tilejit-tests-"), pytest.MonkeyPatch()
        patch.setenv("TILEJIT_CACHE_DIR", folder.name)
        config.add_cleanup(folder.cleanup)
        config.add_cleanup(patch.undo)
