"""Runs programs under the last release, taken from the repository's history, and under today's code."""

import io
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

RELEASE = "8d9ce8c"  # 0.1.0
NEEDS = {"numba": "0.68", "numpy": "2.4"}  # its own lower bounds
PACKAGES = ("ckw", "hwinfo", "kernels", "tint_types")


def extract_release(folder):
    """A folder to put on the path."""
    for package, least in NEEDS.items():
        pytest.importorskip(package, least)
    command = ["git", "-C", Path(__file__).parents[2], "archive", "--prefix=tilejit/", RELEASE, *PACKAGES]
    try:
        archive = subprocess.run(command, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        pytest.skip(f"needs git, and a history that reaches release {RELEASE}")
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    (folder / "tilejit" / "__init__.py").touch()  # or it would merge with the installed namespace package
    return folder


def run(program, *arguments, path=None, **variables):
    """What a program printed, with `path` before the installed tilejit."""
    paths = os.pathsep.join(map(str, filter(None, [path, os.environ.get("PYTHONPATH")])))
    environment = os.environ | {"PYTHONPATH": paths} | variables
    done = subprocess.run([sys.executable, program, *arguments], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout
