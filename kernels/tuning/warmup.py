"""`warmup`: fills the disk cache ahead of time."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from ...hwinfo.display import Table, Tabular
from .. import dtypes
from ..explaining.wording import memory
from ..jit import disk_cache, linker
from ..jitted.entry_table import compile_entry_table
from ..matmul.planning.heat import all_cold
from ..measuring.workloads import Workload, random_array, workloads_of
from ..runtime.operation import OPERATIONS
from ..threads.pool import compile_pool

_COMMON_SIZES = (2, 3, 4, 8, 16, 32, 64, 100, 128, 256, 300, 512, 1000, 1024)
_COMMON_SHAPES = (
    *((size, size, size) for size in _COMMON_SIZES),
    *((1, 1024, 1024), (1024, 1024, 1), (1000, 3, 3, 3), (1000, 4, 4, 4)),
)


@dataclass(frozen=True, repr=False)
class WarmCache(Tabular):
    """How many calls were compiled for, and what the cache now holds for this version."""

    calls: int
    folder: Path
    files: int
    size: int

    def tables(self) -> list[Table]:
        rows = [("calls", self.calls), ("folder", self.folder), ("holds", f"{self.files} files, {memory(self.size)}")]
        return [Table("Disk cache", (), rows)]


def _common_calls(options: dict[str, Any]) -> tuple[Iterable[Workload], int]:
    dtype = options.get("dtype", np.float32)
    products, count = workloads_of(_COMMON_SHAPES, (), options)
    calls = []
    if dtypes.from_dtype(dtype).is_float:
        for name, operation in OPERATIONS.items():
            calls += [Workload(name, each) for each in operation.everyday(lambda *shape: random_array(shape, dtype))]
    return chain(products, calls), count + len(calls)


def warmup(what: Any = None, /, *operands: Any, progress: bool = True, **options: Any) -> WarmCache:
    """Compile now, into the disk cache, so that later processes need not. Nothing is computed.

    It takes shapes or a call of your own, as `tune` does. With neither, it compiles all that calls have in common, and
    the kernels for some everyday shapes of `dtype`. Raises OSError if the cache cannot be written.

    >>> warmup("prelu", np.ones((4, 16), np.float32), 0.25, progress=False).calls
    1
    """
    disk_cache.usable_files()
    workloads, count = _common_calls(options) if what is None else workloads_of(what, operands, options)
    for workload in tqdm(workloads, "compiling", count, leave=False, unit="call", disable=not progress):
        with all_cold():  # a later process starts with the generic kernels
            workload.dry_run()
        workload.dry_run()
    compile_pool()
    compile_entry_table()
    linker.store_loaded()
    files = disk_cache.usable_files()
    return WarmCache(count, disk_cache.folder(), len(files), sum(file.stat().st_size for file in files))
