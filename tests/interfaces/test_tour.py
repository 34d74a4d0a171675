"""The tour notebook runs, and its tables and pictures draw themselves."""

import sys
from pathlib import Path

import nbformat
from jupyter_client import AsyncKernelManager
from nbclient import NotebookClient

TOUR = Path(__file__).parents[2] / "examples" / "tour.ipynb"


def forms_of(notebook):
    return [{form for out in cell.get("outputs", ()) for form in out.get("data", ["text"])} for cell in notebook.cells]


def test_the_tour_runs_and_draws(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.chdir(tmp_path)  # for the kernel's sockets
    notebook = nbformat.read(TOUR, as_version=4)
    manager = AsyncKernelManager(kernel_name="python3", transport="tcp" if sys.platform == "win32" else "ipc")
    manager.kernel_spec.argv[0] = sys.executable  # whatever kernels the user has installed
    NotebookClient(notebook, km=manager, timeout=300).execute(cleanup_kc=True)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert not [output.text for output in outputs if output.get("name") == "stderr"]
    assert forms_of(notebook) == forms_of(nbformat.read(TOUR, as_version=4))  # it is committed with its outputs
    assert sum("image/png" in output.get("data", ()) for output in outputs) == 2
    assert sum("<table>" in output.get("data", {}).get("text/html", "") for output in outputs) == 5
