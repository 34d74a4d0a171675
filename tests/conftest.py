"""The tests and their subprocesses share one cache of compiled code: TILEJIT_CACHE_DIR, or else a temporary one."""

import os
import tempfile

import pytest


def pytest_configure(config):
    if not os.environ.get("TILEJIT_CACHE_DIR"):
        folder, patch = tempfile.TemporaryDirectory(prefix="tilejit-tests-"), pytest.MonkeyPatch()
        patch.setenv("TILEJIT_CACHE_DIR", folder.name)
        config.add_cleanup(folder.cleanup)
        config.add_cleanup(patch.undo)
