"""The inside of a worker process: one library, answering requests to prepare a case and to time it."""

import sys
import warnings
from collections.abc import Callable
from importlib import import_module
from multiprocessing.connection import Connection
from time import perf_counter

from ..cases.family import AnyCase, WrongResult
from ..libraries import LIBRARIES
from ..results import Entry
from .stopwatch import best_time
from .threads import let_pools_rest, spread_out

TRIAL_SECONDS = 0.004
LONG_CALL_SECONDS = 0.04  # beyond this, the first call is a fair trial by itself


class Server:
    def __init__(self, library: str, threads: int) -> None:
        self.library, self.threads, self.setup = library, threads, None

    def prepare(self, case: AnyCase) -> Entry:
        """Tries the library's set-ups and keeps the fastest that is right. The entry's one time is that trial's."""
        entry, self.setup = Entry(), None
        try:
            module = import_module(LIBRARIES[self.library].module(case.folder))
            if hasattr(module, case.operation):
                self._try_setups(getattr(module, case.operation), case, entry)
        except Exception as error:  # one library's failure is a result; the others still run
            entry.rejected["failed"] = f"{type(error).__name__}: {error}"
        return entry

    def _try_setups(self, generate: Callable, case: AnyCase, entry: Entry) -> None:
        operands, reference = case.operands(), None
        for setup in generate(operands, self.threads):
            if self.setup and self.threads > 1:
                let_pools_rest()
            reference = reference or case.reference(operands)
            start = perf_counter()
            result = (setup.result or setup.call)()
            seconds = perf_counter() - start
            try:
                error = reference.error(result)
            except WrongResult as wrong:
                entry.rejected[setup.name] = str(wrong)
                continue
            if seconds < LONG_CALL_SECONDS or case.work < 1e9:
                seconds = self._best_time(setup.call, TRIAL_SECONDS)
            if not entry.times or seconds < entry.seconds:
                self.setup, entry.setup, entry.times, entry.error = setup, setup.name, [seconds], error

    def time(self, seconds: float) -> float:
        return self._best_time(self.setup.call, seconds)

    def _best_time(self, call: Callable[[], object], seconds: float) -> float:
        """Half the time with the threads pinned and half without, since a library may do better either way."""
        if self.threads == 1:
            return best_time(call, seconds)
        with spread_out():
            pinned = best_time(call, seconds / 2)
        return min(pinned, best_time(call, seconds / 2))


def serve(connection: Connection, server: Server) -> None:
    while request := connection.recv():
        method, argument = request
        connection.send(getattr(server, method)(argument))


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "invalid value encountered in cast")  # the check reports such a result
    descriptor, library, threads = sys.argv[1:]
    serve(Connection(int(descriptor)), Server(library, int(threads)))
