"""Starts workers from a process that has imported torch and the DSL, which takes them seconds.

Commands that tests run as processes of their own still start their workers in the usual way.
"""

import math
import multiprocessing
import os
import subprocess
import sys
import threading
import time
from multiprocessing import forkserver
from multiprocessing.reduction import DupFd
from types import SimpleNamespace
from unittest import mock

from tileprof.profiles import worker
from tileprof.profiles.build import compiler

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["torch._dynamo", "cutlass.cute", "faulty_bench"])
_ARCH = "sm_90a"  # The DSL reads it on import.
_PAUSE = 0.002
_polling = threading.Lock()  # Only one thread may read an exit code, and starting reads them all.


class _Descriptor(int):
    def __reduce__(self):
        return _detached, (DupFd(int(self)),)


def _detached(shared):
    return shared.detach()


def _serve(module, environment, stdin, log, *descriptors):
    os.setpgid(0, 0)
    for number, descriptor in enumerate((stdin, log, log)):
        os.dup2(descriptor, number)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(write_through=True)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv[:] = ["-c", module, *map(str, descriptors)]
    worker.serve()


class _Forked:
    """What a `Worker` uses of `subprocess.Popen`."""

    def __init__(self, module, stdout, pass_fds, env):
        reading, writing = os.pipe()
        shared = map(_Descriptor, (reading, stdout.fileno(), *pass_fds))
        self._process = _CONTEXT.Process(target=_serve, args=(module, env, *shared), daemon=True)
        with _polling:
            self._process.start()
        os.close(reading)
        self.pid, self.stdin = self._process.pid, os.fdopen(writing, "wb")
        while os.getpgid(self.pid) != self.pid:  # A worker is killed by its group.
            time.sleep(_PAUSE)

    def poll(self):
        with _polling:
            return self._process.exitcode

    def wait(self, timeout=None):
        end = time.monotonic() + (math.inf if timeout is None else timeout)
        while self.poll() is None:
            if time.monotonic() > end:
                raise subprocess.TimeoutExpired("the worker", timeout)
            time.sleep(_PAUSE)
        return self.poll()

    def send_signal(self, number):
        os.kill(self.pid, number)


def _popen(words, **options):
    module, arch = words[-3], options["env"].get("CUTE_DSL_ARCH")
    if module == "faulty_bench" or (module, arch) == (compiler.__name__, _ARCH):
        return _Forked(module, options["stdout"], options["pass_fds"], options["env"])
    return subprocess.Popen(words, **options)


def started():
    """Return what the module `worker` is to have in place of `subprocess`."""
    path = os.pathsep.join(sys.path)
    with mock.patch.dict(os.environ, compiler.worker_environment(_ARCH), PYTHONPATH=path):
        forkserver.ensure_running()
    return SimpleNamespace(**{**vars(subprocess), "Popen": _popen})
