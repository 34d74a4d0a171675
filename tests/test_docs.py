"""Every example in the manual and in the docstrings runs, and every public name has one."""

import doctest
import importlib
import inspect
import pkgutil
import re
import runpy
from functools import cache
from pathlib import Path
from unittest.mock import patch

import pytest

from tilejit import kernels
from tilejit.kernels.runtime.operation import OPERATIONS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PACKAGES = ("kernels", "hwinfo", "isa", "tint_types", "ckw")
NAMESPACES = (*PACKAGES, "kernels.subgroup", "kernels.plots")


@pytest.fixture(autouse=True)
def in_the_checkout(monkeypatch):
    monkeypatch.chdir(ROOT)
    threads = kernels.get_num_threads()
    with patch.dict(OPERATIONS):  # a page adds one
        yield
    kernels.set_num_threads(threads)


def python_blocks(page):
    """Padded with blank lines, so that a traceback shows the page's own lines."""
    text = page.read_text(encoding="utf-8")
    blocks = re.finditer(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    return ["\n" * text.count("\n", 0, block.start(1)) + block[1] for block in blocks]


@pytest.mark.parametrize("page", [page for page in PAGES if python_blocks(page)], ids=lambda page: page.name)
def test_the_examples_of_a_page_run(page):
    if page.stem == "pytorch":
        pytest.importorskip("torch")
    namespace = {"__name__": "__main__"}
    for block in python_blocks(page):
        exec(compile(block, page, "exec"), namespace)


def test_links_lead_to_files_and_the_readme_lists_every_page():
    def targets(page):
        links = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", page.read_text(encoding="utf-8"))
        return {(page.parent / link).resolve() for link in links}

    assert {page.resolve() for page in PAGES[1:]} <= targets(PAGES[0])
    assert not [(page.name, target.name) for page in PAGES for target in targets(page) if not target.exists()]


def test_the_reference_is_current():
    pytest.importorskip("torch")
    writer = runpy.run_path(str(ROOT / "docs" / "write_reference.py"))
    assert writer["PAGE"].read_text("utf-8") == writer["reference"](), "run python docs/write_reference.py"


@cache
def doctests_of(package):
    top, finder = importlib.import_module(f"tilejit.{package}"), doctest.DocTestFinder()
    names = (each.name for each in pkgutil.walk_packages(top.__path__, f"{top.__name__}."))
    modules = [importlib.import_module(name) for name in names if ".pytorch" not in name]  # its own tests run those
    return [test for module in (top, *modules) for test in finder.find(module) if test.examples]


def assert_pass(tests):
    runner = doctest.DocTestRunner(verbose=False)
    results = {test.name: runner.run(test) for test in tests}
    assert sum(result.attempted for result in results.values())
    assert not [name for name, result in results.items() if result.failed]


@pytest.mark.parametrize("package", PACKAGES)
def test_the_docstrings_of_a_package(package):
    assert_pass(doctests_of(package))


@pytest.mark.parametrize("name", sorted(OPERATIONS))
def test_the_docstring_of_a_builtin(name):
    function = getattr(kernels, name)
    assert_pass([doctest.DocTestParser().get_doctest(function.__doc__, {name: function}, name, None, None)])


@pytest.mark.parametrize("namespace", NAMESPACES)
def test_every_public_name_has_an_example(namespace):
    """A constant cannot carry a docstring, so any example of its package may show it."""
    module = importlib.import_module(f"tilejit.{namespace}")
    sources = (example.source for test in doctests_of(namespace.split(".")[0]) for example in test.examples)
    shown = set(re.findall(r"\w+", "\n".join(sources)))

    def has_example(name):
        value = getattr(module, name)
        return ">>> " in (value.__doc__ or "") if callable(value) or inspect.ismodule(value) else name in shown

    assert not [name for name in module.__all__ if not has_example(name)]
