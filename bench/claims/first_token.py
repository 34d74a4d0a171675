"""A whole process of examples/smollm2.py up to its first token, from saved weights and a filled cache.

Its time is held against importing PyTorch. Its peak resident memory, less that of importing tilejit, is held against
a process that runs llama.cpp on the same GGUF file. The strict ratio also leaves out what importing that one's Python
binding takes. Mapped weights count on both sides. The files and the peer are those of `generation`. It needs Linux.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from ..tables import duration, table, times
from ..timing.worker import ROOT
from .generation import FORMATS, gguf_file

PROMPT, REPEATS = "The capital of France is", 3
THEIRS = """
import sys, llama_cpp
llama_cpp.Llama(sys.argv[1], n_ctx=256, verbose=False, flash_attn=True)(sys.argv[2], max_tokens=1, temperature=0)
"""
# A child's peak would start from the size of this process, so a small one comes between.
MEASURED = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run([sys.executable, *sys.argv[1:]], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6)
"""


def best(*arguments: object, repeats: int = REPEATS) -> tuple[float, float]:
    """The seconds and megabytes of a Python process."""
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONSAFEPATH"}
    command = [sys.executable, "-c", MEASURED, *map(str, arguments)]
    runs = [
        map(float, subprocess.check_output(command, env=variables, cwd=ROOT.parent).split()) for _ in range(repeats)
    ]
    seconds, megabytes = map(min, zip(*runs, strict=True))
    return seconds, megabytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, help="keeps the GGUF files for later runs")
    options, rows = parser.parse_args(), []
    example = ROOT / "examples" / "smollm2.py", PROMPT, "--tokens", 1
    torch_time = best("-c", "import torch")[0]
    our_import, their_import = (best("-c", f"import {name}", repeats=1)[1] for name in ("tilejit.kernels", "llama_cpp"))
    with TemporaryDirectory() as scratch:
        for precision, kind in FORMATS.items():
            source, saved = gguf_file(options.folder or Path(scratch), precision).resolve(), f"{scratch}/{kind}"
            best(*example, "--weights", source, "--save", saved, repeats=1)
            seconds, ours = best(*example, "--weights", saved)
            theirs = best("-c", THEIRS, source, PROMPT, repeats=1)[1]
            rows.append(
                {"weights": kind, "first token": duration(seconds), "of importing PyTorch": times(seconds / torch_time)}
                | {"MB": f"{ours:.0f}", "less the import": f"{ours - our_import:.0f}", "llama.cpp's": f"{theirs:.0f}"}
                | {"ratio": times((ours - our_import) / theirs), "less its import": f"{theirs - their_import:.0f}"}
                | {"strict ratio": times((ours - our_import) / (theirs - their_import))}
            )
    print(table(rows, "github"))


if __name__ == "__main__":
    main()
