"""Imports run one way through the layers, and cost little."""

import ast
import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PLAIN = ("hwinfo", "isa", "tint_types", "ckw")

# Lowest first. A module may import from its own layer and from those before it; the rest of `kernels` is on top.
LAYERS = [
    PLAIN,
    ("kernels.dtypes", "kernels.registry", "kernels.jit", "kernels.threads", "kernels.runtime", "kernels.simd"),
    ("kernels.tiles",),
    ("kernels.subgroup",),
    ("kernels.activation",),
    ("kernels.matmul", "kernels.rowwise", "kernels.explaining"),
]
SOURCES = sorted(path for package in (*PLAIN, "kernels") for path in (ROOT / package).rglob("*.py"))


def layer_of(name):
    inside = (index for index, layer in enumerate(LAYERS) for part in layer if f"{name}.".startswith(f"{part}."))
    return next(inside, len(LAYERS))


def imports_of(path):
    """The full names of what a file imports, each with whether the import is relative."""
    package = ".".join(("tilejit", *path.relative_to(ROOT).parent.parts))
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from ((alias.name, False) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from ((f"{module}.{alias.name}", node.level > 0) for alias in node.names)


def test_imports_are_relative_and_run_one_way():
    ours = [
        (".".join(path.relative_to(ROOT).with_suffix("").parts), name.removeprefix("tilejit."), is_relative)
        for path in SOURCES
        for name, is_relative in imports_of(path)
        if name.startswith("tilejit")
    ]
    assert len(ours) > 100
    assert not [(source, name) for source, name, is_relative in ours if not is_relative]
    assert not [(source, name) for source, name, _ in ours if layer_of(name) > layer_of(source)]


def test_numbas_private_api_is_imported_in_one_module():
    # What Numba's guide to extending it uses, beside its public modules.
    documented = tuple(f"numba.core.{name}" for name in ("cgutils", "errors", "event", "imputils", "typing.templates"))
    users = {
        path.name
        for path in SOURCES
        for name, _ in imports_of(path)
        if name.startswith(("numba.core", "numba.np", "numba.cpython", "numba.parfors"))
        and not name.startswith(documented)
    }
    assert users == {"numba_internals.py"}


def printed_by(script):
    return subprocess.run([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True, check=True).stdout.split()


@pytest.mark.parametrize("package", PLAIN)
def test_the_plain_packages_load_no_numba(package):
    loaded = printed_by(f"import sys, tilejit.{package}; print(*sys.modules)")
    assert f"tilejit.{package}" in loaded and not {"numba", "llvmlite", "tilejit.kernels"} & set(loaded)


def test_importing_the_kernels_compiles_nothing_and_starts_nothing():
    script = """
import threading
from numba.core import event
with event.install_recorder("numba:compiler_lock") as compiles:
    from tilejit import kernels
from tilejit.kernels.jit import linker
from tilejit.kernels.threads import pool
print(len(compiles.buffer), len(linker._loaded), pool.pool().started, threading.active_count())
"""
    assert printed_by(script) == ["0", "0", "0", "1"]
