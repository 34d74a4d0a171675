"""However tilejit is installed, a change to it gets a cache of its own; and a cache that goes unused says why."""

import compileall
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from harness.processes import needs_posix

from tilejit import kernels
from tilejit.kernels.jit import disk_cache

PRINTS_STAMP = "from tilejit.kernels.jit.source_stamp import source_stamp; print(source_stamp())"

# As in PyInstaller's apps: modules come from a loader that has code objects and no files.
FREEZES = """
import importlib.machinery, pathlib, pkgutil, sys
root, hides_code = pathlib.Path(sys.argv[1]), sys.argv[2] == "compiled"

class Archive:
    def __init__(self, entry):
        if not entry.startswith("archive"):
            raise ImportError
        self.folder = root / entry.removeprefix("archive").lstrip("/")
    def find_spec(self, name, target=None):
        place = self.folder / name.rpartition(".")[2]
        if not (place.is_dir() or place.with_suffix(".py").exists()):
            return None
        spec = importlib.machinery.ModuleSpec(name, self)
        spec.submodule_search_locations = [f"archive/{place.relative_to(root)}"] if place.is_dir() else None
        return spec
    def iter_modules(self, prefix):
        return ((name, is_package) for _, name, is_package in pkgutil.iter_modules([str(self.folder)], prefix))
    def create_module(self, spec): ...
    def exec_module(self, module):
        exec(self.code(module.__name__), vars(module))
    def code(self, name):
        place = self.folder / name.rpartition(".")[2]
        file = place / "__init__.py" if place.is_dir() else place.with_suffix(".py")
        return compile(file.read_bytes(), name, "exec")
    def get_code(self, name):
        return None if hides_code else self.code(name)

sys.frozen = True
sys.path_hooks.insert(0, Archive)
sys.path.insert(0, "archive")
"""


@pytest.fixture
def source(tmp_path):
    """The four packages, cut down to what the stamp's module imports."""
    root = tmp_path / "source" / "tilejit"
    for package in ("", "ckw", "hwinfo", "kernels", "kernels/jit", "tint_types"):
        (root / package).mkdir(parents=True, exist_ok=True)
        (root / package / "__init__.py").touch()
        (root / package / "module.py").write_text("VERSION = 1\n")
    for name in ("source_stamp.py", "signals.py"):
        shutil.copy(Path(kernels.__file__).parent / "jit" / name, root / "kernels" / "jit")
    return root


def stamp_of(source, form):
    app, prelude = source.parents[1] / "app", "import sys; sys.path.insert(0, sys.argv[1])"
    shutil.rmtree(app, ignore_errors=True)
    shutil.copytree(source.parent, app)
    if "sourceless" in form:
        compileall.compile_dir(app, quiet=1, legacy=True)
        for path in app.rglob("*.py"):
            path.unlink()
    if "zip" in form:
        app = shutil.make_archive(app, "zip", app)
    script = f"{FREEZES if form in ('frozen', 'compiled') else prelude}\n{PRINTS_STAMP}"
    return subprocess.check_output([sys.executable, "-c", script, app, form], text=True).strip()


@pytest.mark.parametrize(
    ("form", "package"),
    [
        ("folder", "hwinfo"),
        ("zip", "kernels/jit"),
        ("sourceless", "ckw"),
        ("sourceless zip", "tint_types"),
        ("frozen", "kernels/jit"),
    ],
)
def test_the_stamp_follows_the_code(source, form, package):
    before, again = stamp_of(source, form), stamp_of(source, form)
    (source / package / "module.py").write_text("VERSION = 2\n")
    assert before == again != stamp_of(source, form)


def test_code_that_cannot_be_read_gets_no_cache(source, tmp_path, monkeypatch, caplog):
    assert stamp_of(source, "compiled") == "None"
    monkeypatch.setattr(disk_cache, "source_stamp", lambda: None)
    assert "modules cannot be read" in said_of(tmp_path / "cache", monkeypatch, caplog)[0]


def said_of(folder, monkeypatch, caplog):
    monkeypatch.setenv("TILEJIT_CACHE_DIR", str(folder))
    for key in ("one", "two"):
        disk_cache.write(key, b"machine code")
        assert disk_cache.read(key) is None
    return caplog.messages


@needs_posix
def test_a_folder_open_to_others_is_reported_once_with_a_remedy_that_works(tmp_path, monkeypatch, caplog):
    (code := tmp_path / "a cache" / "code").mkdir(parents=True)
    code.chmod(0o770)
    (message,) = said_of(code.parent, monkeypatch, caplog)
    assert f"others can write to {code}" in message
    subprocess.run(message.partition(", or run ")[2], shell=True, check=True)
    disk_cache.write("key", b"machine code")
    assert disk_cache.read("key") == b"machine code"


@needs_posix
def test_another_users_folder_is_reported_once(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    (message,) = said_of(tmp_path, monkeypatch, caplog)
    assert "belongs to another user" in message and "TILEJIT_CACHE_DIR" in message


def test_an_unwritable_folder_is_reported_unless_that_was_the_wish(tmp_path, monkeypatch, caplog):
    assert not said_of(os.devnull, monkeypatch, caplog)
    (tmp_path / "a file").touch()
    (message,) = said_of(tmp_path / "a file", monkeypatch, caplog)
    assert "cannot be written" in message and "TILEJIT_CACHE_DIR" in message


OUTSIDE_THE_PACKAGE = """
import ctypes, dataclasses
from tilejit.kernels.jit.linker import BASELINE
from tilejit.kernels.jit.native import export, native
from tilejit.kernels.simd.routine import Routine

@dataclasses.dataclass(frozen=True)
class Kernel(Routine):
    features = BASELINE
    def emit(self, code, word):
        return word + {0}

@native
def control(word: int) -> int:
    return word + {0}

print(*(ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(at)(0) for at in (Kernel().address(), export(control))))
"""


FORMULA_OUTSIDE_THE_PACKAGE = """
import dataclasses
from tilejit.kernels.rowwise.normalization.kernel import Formula
from tilejit.kernels.rowwise.normalization.operation import normalization

@dataclasses.dataclass(frozen=True)
class Shift(Formula):
    operations, cost, long_row = 1, 8, 48
    def emit(self, rows):
        rows.write(lambda x: x + {0})

@normalization(Shift())
def shift(x, *, out=None, threads=None):
    "x plus a number."

print(shift([0.0])[0])
"""


def test_an_edit_to_a_formula_outside_the_package_takes_effect():
    for number in (1.0, 2.0):
        script = FORMULA_OUTSIDE_THE_PACKAGE.format(number)
        assert float(subprocess.check_output([sys.executable, "-c", script])) == number


def test_an_edit_to_an_operation_outside_the_package_takes_effect():
    for number in "12":
        printed = subprocess.check_output([sys.executable, "-c", OUTSIDE_THE_PACKAGE.format(number)], text=True)
        assert printed.split() == [number, number]
