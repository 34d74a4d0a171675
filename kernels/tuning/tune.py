"""`tune`, as users call it."""

import math
import warnings
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ..matmul.explain import Planned
from ..matmul.planning import tuned, tuning_file
from ..matmul.planning.tuning_file import NewerVersionError, Preference
from ..measuring.workloads import Workload, workloads_of
from .results import TunedCall, Tuning
from .search import STAGES, Search, prefer


def _key(workload: Workload) -> str | None:
    plan = workload.dry_run()
    return tuned.key_of(plan.kernel_set.algorithm) if isinstance(plan, Planned) else None


def _save(outcomes: dict[str, Preference | None]) -> Path | None:
    """The file is read again, since another process may have added to it."""
    try:
        try:
            stored = tuning_file.read()
        except NewerVersionError:
            raise
        except ValueError:
            stored = {}
        tuning_file.write({key: winner for key, winner in (stored | outcomes).items() if winner})
    except (OSError, NewerVersionError) as error:
        message = f"the winners hold for this process only, as {tuning_file.path()} cannot be replaced: {error}"
        warnings.warn(message, RuntimeWarning, 3)
        return None
    return tuning_file.path()


def tune(
    what: Any, /, *operands: Any, seconds: float = 0.01, save: bool = True, progress: bool = True, **options: Any
) -> Tuning:
    """Time the tiles and block widths for some products, and from then on use those that clearly beat the default.

    Pass shapes, each (rows, depth, columns), with the operands' `dtype`, `packed=True` for a `PackedMatrix`, and any
    other option of `gemm`. Or pass a call of your own, as in `tune("gemm", a, b, bias=bias)`; `out` is not written.
    Each timing takes `seconds`. Winners are stored for later processes on this CPU unless `save` is False.
    Tuning never changes a result's bits.

    >>> tuning = tune([(48, 64, 64)], dtype="float32", seconds=0.001, save=False, progress=False)
    >>> tuning.calls[0].call
    'gemm(float32[48x64], float32[64x64])'
    """
    if not (isinstance(seconds, int | float) and 0 <= seconds < math.inf):
        raise ValueError(f"seconds must be a finite number of at least 0, not {seconds!r}")
    workloads, count = workloads_of(what, operands, options)
    calls, outcomes = [], dict[str, Preference | None]()
    try:
        with tqdm(total=count * STAGES, desc="tuning", unit="stage", disable=not progress, leave=False) as bar:
            for workload in workloads:
                if not (key := _key(workload)):
                    calls.append(TunedCall(workload.title))
                    bar.update(STAGES)
                    continue
                before = tuned.preferences().get(key)
                try:
                    call, outcomes[key] = Search(workload, key, seconds).run(bar.update)
                finally:
                    prefer(key, outcomes.get(key, before))
                calls.append(call)
    finally:  # Ctrl-C keeps what is finished
        path = _save(outcomes) if save and outcomes else None
    return Tuning(tuple(calls), path)
