"""A wheel and a git URL each install outside the checkout, and run there."""

import os
import shutil
import site
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGES = ("kernels", "hwinfo", "isa", "tint_types", "ckw")
OFFLINE = ("--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--disable-pip-version-check")
SCRIPT = """
import importlib.metadata, sys, tilejit
from tilejit import ckw, hwinfo, isa, kernels, tint_types
assert all(package.__file__.startswith(sys.argv[1]) for package in (ckw, hwinfo, isa, kernels, tint_types))
assert tilejit.__version__ == kernels.__version__ == importlib.metadata.version("tilejit")
print(kernels.gemm([[1.0, 2.0]], kernels.pack([[3.0], [4.0]])).item(), kernels.prelu([-4.0], 0.5).item())
"""


def call(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def source_files(root):
    paths = (path for package in PACKAGES for path in (root / package).rglob("*"))
    return {path.relative_to(root) for path in paths if path.is_file() and "__pycache__" not in path.parts}


@pytest.fixture
def project(tmp_path):
    """A copy, since building leaves files behind."""
    folder = tmp_path / "project"
    for package in PACKAGES:
        shutil.copytree(ROOT / package, folder / package, ignore=shutil.ignore_patterns("__pycache__"))
    for path in (ROOT / "pyproject.toml", ROOT / "README.md", ROOT / ".gitignore", *ROOT.glob("LICENSE*")):
        shutil.copy(path, folder)
    return folder


def install_and_run(requirement, project):
    target = project.parent / "installed"
    call(sys.executable, "-m", "pip", "install", *OFFLINE, "--no-compile", "--target", target, requirement)
    assert source_files(target / "tilejit") == source_files(ROOT)
    assert [path.name for path in target.iterdir() if path.suffix != ".dist-info" and path.name != "bin"] == ["tilejit"]
    # Without `site`, an editable install of the checkout cannot stand in for a missing file.
    paths = os.pathsep.join([str(target), *site.getsitepackages(), site.getusersitepackages()])
    environment = os.environ | {"PYTHONPATH": paths}
    assert call(sys.executable, "-S", "-c", SCRIPT, target, cwd=target.parent, env=environment) == "11.0 -2.0\n"


def test_a_wheel(project):
    call(sys.executable, "-m", "pip", "wheel", *OFFLINE, "--wheel-dir", project.parent, project)
    (wheel,) = project.parent.glob("tilejit-*-py3-none-any.whl")
    install_and_run(wheel, project)


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_a_git_url(project):
    outside = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false")
    for arguments in (["init", "--quiet"], ["add", "."], ["commit", "--quiet", "--message", "Snapshot"]):
        call(*git, *arguments, cwd=project, env=outside)
    install_and_run(f"git+{project.as_uri()}", project)
