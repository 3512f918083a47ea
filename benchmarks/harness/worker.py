"""A process that runs tasks, so that a peer's fault, crash or hang costs only the task at hand."""

import multiprocessing
import os
import signal
import sys
import traceback
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any

from .problems import Unsupported

# The server imports PyTorch once, and never starts CUDA, which would not survive its forks.
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(["torch"])


class Failure(Exception):
    def __init__(self, status: str, reason: str) -> None:
        super().__init__(status, reason)
        self.status, self.reason = status, reason  # missing, unsupported, wrong or failed


def _serve(connection: Connection) -> None:
    from . import tasks  # here, so that the parent does without PyTorch

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends this process
    os.dup2(2, 1)  # what a peer prints stays out of the table
    statuses = {ModuleNotFoundError: "missing", Unsupported: "unsupported", tasks.WrongResult: "wrong"}
    while True:
        try:
            task, arguments = connection.recv()
        except EOFError:
            return
        try:
            connection.send((getattr(tasks, task)(*arguments), True))
        except Exception as error:
            status, reason = statuses.get(type(error), "failed"), str(error).strip().partition("\n")[0]
            if status == "failed":
                reason = f"{type(error).__name__}: {reason}"
                if task == "measure":
                    print(f"{arguments}:\n{traceback.format_exc()}", file=sys.stderr)
            connection.send((Failure(status, reason), status != "failed" or tasks.can_go_on(error)))


class Worker:
    """Starts its process when a task needs one."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._running: tuple[BaseProcess, Connection] | None = None

    def run(self, task: str, *arguments: object) -> Any:  # noqa: ANN401
        """Calls a function of `tasks`. Raises Failure."""
        if self._running is None:
            ours, theirs = _PROCESSES.Pipe()
            started = _PROCESSES.Process(target=_serve, args=(theirs,), daemon=True)
            started.start()
            theirs.close()
            self._running = started, ours
        process, connection = self._running
        try:
            connection.send((task, arguments))
            if connection.poll(self._timeout):
                result, usable = connection.recv()
            else:
                result, usable = Failure("failed", f"no result in {self._timeout:g} s"), False
        except (EOFError, OSError):
            process.join(self._timeout)
            result, usable = Failure("failed", f"its process ended with status {process.exitcode}"), False
        if not usable:
            self.close()
        if isinstance(result, Failure):
            raise result
        return result

    def close(self) -> None:
        if self._running is not None:
            process, connection = self._running
            process.kill()
            process.join()
            connection.close()
            self._running = None
