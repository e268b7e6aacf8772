"""A child process that serves calls, and can be lost without harm to its parent."""

import ctypes
import importlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Mapping
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from ..ops.errors import MachineError

_SET_PARENT_DEATH_SIGNAL = 1


class WorkerFailure(Exception):
    """The call raised, or the child died or ran out of time. The child has been stopped."""


class Worker:
    """Serves the attributes of `module`. It starts at once, and ends with its parent thread."""

    def __init__(self, module: str, environment: Mapping[str, str] | None = None) -> None:
        ours, theirs = socket.socketpair()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        path = os.pathsep.join(entry or os.getcwd() for entry in sys.path)
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno()), module],
                stdin=subprocess.PIPE,  # never written: its closing tells the child to go
                stdout=self._log,
                stderr=self._log,
                pass_fds=[theirs.fileno()],
                env={**os.environ, "PYTHONPATH": path, **(environment or {})},
                process_group=0,  # Ctrl-C is the parent's to handle
            )
        self._connection = Connection(ours.detach())
        self._busy = threading.Lock()

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def call(self, name: str, *arguments: object, timeout: float | None) -> Any:
        with self._busy:
            return self._call(name, arguments, timeout)

    def _call(self, name: str, arguments: tuple[object, ...], timeout: float | None) -> Any:
        try:
            self._connection.send((name, arguments))
            if not self._connection.poll(timeout):
                self.kill()
                raise WorkerFailure(f"no answer within {timeout:g} s")
            outcome, value = self._connection.recv()
        except (EOFError, OSError):
            raise WorkerFailure(self._cause_of_death()) from None
        if outcome == "machine":
            raise value
        if outcome == "error":
            self.kill()
            raise WorkerFailure(value)
        return value

    def _cause_of_death(self) -> str:
        try:
            code = self._process.wait(5)
        except subprocess.TimeoutExpired:
            self.kill()
            return "the process stopped answering"
        if self._log.closed:
            return "the run was stopped"
        self._log.seek(0)
        last_words = self._log.read().decode(errors="replace").strip().splitlines()[-1:]
        how = f"was killed ({signal.strsignal(-code)})" if code < 0 else f"exited with code {code}"
        return ": ".join([f"the process {how}", *last_words])

    def kill(self) -> None:
        """Safe from any thread; a call in progress fails."""
        if self.alive:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def close(self, patience: float = 0) -> None:
        """Safe from any thread. `patience` is the time that an idle child has to exit by itself."""
        if self._busy.locked():
            self.kill()
        with self._busy:
            self._connection.close()
        try:
            self._process.wait(patience)
        except subprocess.TimeoutExpired:
            self.kill()
        assert self._process.stdin
        self._process.stdin.close()
        self._log.close()


def _exit_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)


def _serve(descriptor: int, module_name: str) -> None:
    # The thread alone would not do: a compiler that is stuck may hold the interpreter's lock.
    ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    connection, module = Connection(descriptor), importlib.import_module(module_name)
    while True:
        try:
            name, arguments = connection.recv()
        except EOFError:
            return
        try:
            reply = ("value", getattr(module, name)(*arguments))
        except MachineError as error:
            reply = ("machine", error)
        except Exception as error:
            text = traceback.format_exc() if os.environ.get("TILEPROF_TRACEBACK") else str(error)
            lines = text.strip().splitlines() or [""]
            reply = (
                "error",
                text if text.startswith("Traceback") else f"{type(error).__name__}: {lines[0]}",
            )
        connection.send(reply)


if __name__ == "__main__":
    _serve(int(sys.argv[1]), sys.argv[2])
