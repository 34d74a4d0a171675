"""A library's own process, seen from outside. It is suspended between requests, so its idle threads cannot spin."""

import os
import signal
import subprocess
import sys
from multiprocessing import Pipe
from pathlib import Path
from tempfile import TemporaryFile
from typing import Self

from ..libraries import LIBRARIES

ROOT = Path(__file__).parents[2]
THREAD_VARIABLES = ("TILEJIT_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
HOLD_OPENBLAS_BACK = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
REPLY_SECONDS = 120


def environment(threads: int | None, **extra: str) -> dict[str, str]:
    """With None, each library chooses its threads."""
    inherited = {name: value for name, value in os.environ.items() if name not in HOLD_OPENBLAS_BACK}
    return inherited | dict.fromkeys(THREAD_VARIABLES if threads else (), str(threads)) | extra


class WorkerDied(Exception):
    pass


class Worker:
    """Starts on its first request, and again after a crash."""

    def __init__(self, library: str, threads: int, **variables: str) -> None:
        self.library, self.threads, self.process = library, threads, None
        self.environment = environment(threads, **LIBRARIES[library].environment | variables)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _start(self) -> None:
        self.connection, theirs = Pipe()
        self.log = TemporaryFile("w+", errors="replace")  # noqa: SIM115 (closed with the process)
        module = f"{__package__}.server"
        with theirs:
            # In a group of its own, a suspended worker is hung up on by the system if this process is killed.
            self.process = subprocess.Popen(
                [sys.executable, "-Xfaulthandler", "-m", module, str(theirs.fileno()), self.library, str(self.threads)],
                cwd=ROOT,
                env=self.environment,
                pass_fds=[theirs.fileno()],
                stdout=self.log,
                stderr=self.log,
                process_group=0,
            )

    def ask(self, method: str, argument: object) -> object:
        if self.process is None:
            self._start()
        self.process.send_signal(signal.SIGCONT)
        try:
            self.connection.send((method, argument))
            if not self.connection.poll(REPLY_SECONDS):
                raise TimeoutError(f"no reply in {REPLY_SECONDS} s")
            reply = self.connection.recv()
        except (EOFError, OSError) as error:
            self.log.seek(0)
            output = self.log.read()[-2000:]
            self.close()
            raise WorkerDied(f"the process died or hung ({error!r}):\n{output}") from error
        self.process.send_signal(signal.SIGSTOP)
        return reply

    def close(self) -> None:
        if self.process is not None:
            self.process.kill()
            self.process.wait()
            self.connection.close()
            self.log.close()
            self.process = None
