"""The CPU that was found, the variants chosen for it, and their speed against NumPy on a few calls."""

from collections.abc import Iterator

import numpy as np
from tqdm import tqdm

from ... import hwinfo
from ..activation.catalogue import PReLU
from ..explaining.wording import memory
from ..threads.limits import get_num_threads
from .comparison import compare_workload, summary
from .workloads import Workload, made_up_product, random_array


def _calls() -> Iterator[Workload]:
    bias = random_array((1536,), np.float32)
    yield made_up_product((8, 8, 8))
    yield made_up_product((1024, 1024, 1024))
    yield made_up_product((10_000, 4, 4, 4))
    yield made_up_product((48, 384, 1536), packed=True, bias=bias, activation=PReLU(bias))
    yield made_up_product((192, 256, 256), np.int8)
    for dtype in (np.float32, np.float16):
        yield Workload("prelu", {"x": random_array((250, 250, 10), dtype), "slope": random_array((10,), dtype)})


def demonstrate() -> None:
    caches, shared = hwinfo.core_caches(), hwinfo.cache_params().last_level_cache_size
    print(f"CPU       {hwinfo.cpu_name()}, {get_num_threads()} threads")
    print(f"caches    L1 {memory(caches.l1_size)}, L2 {memory(caches.l2_share)} a core, last level {memory(shared)}")
    print(f"features  {' '.join(sorted(hwinfo.target_features().names)) or 'none'}\n", flush=True)
    calls = tqdm(list(_calls()), "compiling and timing", leave=False, unit="call", disable=None)
    print(summary([compare_workload(call) for call in calls]).render("simple"))
