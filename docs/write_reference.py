"""`python docs/write_reference.py` rewrites reference.md from the docstrings. It needs PyTorch."""

import importlib
import inspect
from pathlib import Path
from typing import Any

PAGE = Path(__file__).with_name("reference.md")
NAMESPACES = ("kernels", "kernels.subgroup", "kernels.pytorch", "kernels.plots", "hwinfo", "isa", "tint_types", "ckw")
OPENING = """# Reference

Every public name. `help(name)` gives its whole description, with an example. `tilejit.__version__` is the version.
"""


def _summary(value: Any) -> str:
    return " ".join(inspect.getdoc(value).split("\n\n")[0].split())


def _parameters(value: Any) -> str:
    if inspect.isclass(value) or inspect.ismodule(value):
        return ""
    empty, signature = inspect.Parameter.empty, inspect.signature(value)
    bare = [each.replace(annotation=empty) for each in signature.parameters.values()]
    return str(signature.replace(parameters=bare, return_annotation=empty))


def _section(namespace: str) -> str:
    module = importlib.import_module(f"tilejit.{namespace}")
    values = {name: getattr(module, name) for name in sorted(module.__all__, key=str.lower)}
    described = {name: value for name, value in values.items() if callable(value) or inspect.ismodule(value)}
    rows = [(f"`{name}{_parameters(value)}`", _summary(value).replace("|", r"\|")) for name, value in described.items()]
    table = "".join(f"| {name} | {summary} |\n" for name, summary in [("name", "meaning"), ("---", "---"), *rows])
    constants = ", ".join(f"`{name}`" for name in values if name not in described)
    return f"## `tilejit.{namespace}`\n\n{_summary(module)}\n\n{table}" + f"\nConstants: {constants}.\n" * bool(
        constants
    )


def reference() -> str:
    return "\n".join([OPENING, *map(_section, NAMESPACES)])


if __name__ == "__main__":
    PAGE.write_text(reference(), "utf-8")
