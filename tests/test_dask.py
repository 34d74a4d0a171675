"""The Dask example, on worker processes."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from harness.processes import UNDER_WINE


@pytest.mark.skipif(UNDER_WINE, reason="Dask's scheduler waits for Windows' coarse clock, and Wine's is too fine")
def test_a_blocked_product_and_a_packed_layer_with_one_thread_a_worker():
    pytest.importorskip("distributed")
    example = Path(__file__).parents[1] / "examples" / "dask_product.py"
    printed = subprocess.run(
        [sys.executable, example], stdout=subprocess.PIPE, text=True, check=True, timeout=300
    ).stdout
    assert re.search(r"match NumPy. Kernel threads in each worker: \[1(, 1)*\]", printed)
