"""Imports run one way through the layers, and cost little."""

import ast
import graphlib
import importlib.util
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PLAIN = ("hwinfo", "isa", "tint_types", "ckw")

# What each layer of `kernels` may import beside the plain packages, and so also all that those may.
BUILDS_ON = {
    "about": (),
    "dtypes": (),
    "registry": ("dtypes",),
    "jit": (),
    "threads": ("jit",),
    "runtime": ("registry", "threads"),
    "simd": ("registry", "jit"),
    "tiles": ("simd",),
    "activation": ("tiles", "runtime"),
    "explaining": ("simd", "runtime"),
    "matmul": ("activation", "explaining"),
    "attention": ("matmul",),
    "contraction": ("matmul",),
    "rowwise": ("activation", "explaining"),
    "convolution": ("matmul",),
    "search": ("matmul",),
    "subgroup": ("tiles", "runtime"),
    "jitted": ("activation", "subgroup"),
    "selection": ("runtime",),
    "storage": ("convolution",),
    "pytorch": ("convolution",),
    "measuring": ("matmul",),
    "tuning": ("measuring", "jitted"),
    "plots": ("tuning",),
}
SOURCES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for package in (*PLAIN, "kernels")
    for path in sorted((ROOT / package).rglob("*.py"))
}


def beneath(layer):
    return {layer}.union(*map(beneath, BUILDS_ON[layer]))


def imports_of(path):
    """The full names of what a file imports, each with whether the import is relative."""
    package = ".".join(("tilejit", *path.relative_to(ROOT).parent.parts))
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from ((alias.name, False) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from ((f"{module}.{alias.name}", node.level > 0) for alias in node.names)


def modules_used_by(path):
    names = (name.removeprefix("tilejit.") for name, _ in imports_of(path) if name.startswith("tilejit."))
    return {name if name in SOURCES else name.rpartition(".")[0] for name in names}


GRAPH = {module: modules_used_by(path) - {module} for module, path in SOURCES.items()}


def test_imports_are_relative():
    ours = [
        (path, is_relative)
        for path in SOURCES.values()
        for name, is_relative in imports_of(path)
        if name.startswith("tilejit")
    ]
    assert len(ours) > 100 and not [path for path, is_relative in ours if not is_relative]


def test_each_layer_imports_only_those_beneath_it():
    def is_allowed(source, target):
        (package, *layer), (their_package, *their_layer) = source.split("."), target.split(".")
        if their_package in PLAIN or package in PLAIN:
            return their_package in PLAIN
        is_on_top = not layer or layer[0] in ("__main__", "old_pickles")
        return is_on_top or (their_layer and their_layer[0] in beneath(layer[0]))

    assert not [(source, target) for source in GRAPH for target in GRAPH[source] if not is_allowed(source, target)]


def test_no_modules_import_each_other_even_for_types():
    assert len(list(graphlib.TopologicalSorter(GRAPH).static_order())) == len(SOURCES)


def test_the_layers_beneath_the_operations_name_none():
    from tilejit.kernels.runtime.operation import OPERATIONS

    names = re.compile(rf"\b({'|'.join(OPERATIONS)})\b")
    general = [path for path in SOURCES.values() if path.parent.name in ("runtime", "threads", "jit")]
    assert "gemm" in OPERATIONS and not [path.name for path in general if names.search(path.read_text("utf-8"))]


def test_numbas_private_api_is_imported_in_one_module():
    # What Numba's guide to extending it uses, beside its public modules.
    documented = tuple(f"numba.core.{name}" for name in ("cgutils", "errors", "event", "imputils", "typing.templates"))
    users = {
        path.name
        for path in SOURCES.values()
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
