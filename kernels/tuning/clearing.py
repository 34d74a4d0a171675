"""Deletes what `tune` and compiling have stored."""

import contextlib
import shutil

from ..jit import disk_cache
from ..jit.callbacks import invalidate_plans
from ..matmul.planning import tuned, tuning_file


def clear_tuning() -> None:
    """Delete the winners of `tune` for every CPU, and go back to the built-in choices.

    >>> import tempfile, unittest.mock
    >>> with tempfile.TemporaryDirectory() as folder, unittest.mock.patch.dict("os.environ", TILEJIT_CACHE_DIR=folder):
    ...     clear_tuning()
    """
    with contextlib.suppress(FileNotFoundError):
        shutil.rmtree(tuning_file.folder())
    tuned.preferences().clear()
    invalidate_plans()


def clear_cache() -> None:
    """Delete the compiled code of every version from the disk. Running processes and tuning are not affected.

    >>> import tempfile, unittest.mock
    >>> with tempfile.TemporaryDirectory() as folder, unittest.mock.patch.dict("os.environ", TILEJIT_CACHE_DIR=folder):
    ...     clear_cache()
    """
    disk_cache.clear()
