"""The compile pool: turns kernels into cache entries, several at a time."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, Protocol

from ...ops.errors import MachineError
from ...ops.protocol import Buildable
from ..worker import Worker, WorkerFailure
from . import compiler, toolchain
from .artifact import Artifact
from .cache import Cache, Unwritable

_WORKER_BYTES = 2**30
_MAX_JOBS = 32
_KERNELS_PER_WORKER = 200  # the compiler's memory grows with each
_RECORDED = ("registers", "spill_bytes", "shared_bytes", "accesses", "cells")


class Build(NamedTuple):
    record: dict[str, Any]  # what rows need of the artifact's
    failure: str = ""


class Compilers(Protocol):
    @property
    def jobs(self) -> int:
        """How many calls may run at once; 0 where there is no compiler."""

    def compile(self, kernel: Buildable, arch: str, timeout: float) -> Artifact:
        """Raises WorkerFailure."""

    def stop(self) -> None:
        """Make the calls in progress fail."""


def default_jobs() -> int:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return max(1, min(len(os.sched_getaffinity(0)), memory // 2 // _WORKER_BYTES, _MAX_JOBS))


class LocalCompilers:
    """Each calling thread drives a compiler process of its own, started when it is first needed."""

    def __init__(self, jobs: int | None = None) -> None:
        self.jobs = (jobs or default_jobs()) if toolchain.installed() else 0
        self._workers: dict[tuple[int, str], tuple[Worker, int]] = {}
        self._lock = threading.Lock()
        self._stopped = False

    def compile(self, kernel: Buildable, arch: str, timeout: float) -> Artifact:
        key = (threading.get_ident(), arch)
        with self._lock:
            if self._stopped:
                raise WorkerFailure("the run was stopped")
            worker, uses = self._workers.get(key, (None, 0))
            if worker is None or not worker.alive or uses >= _KERNELS_PER_WORKER:
                if worker:
                    worker.close()
                worker, uses = Worker(compiler.__name__, compiler.worker_environment(arch)), 0
            self._workers[key] = (worker, uses + 1)
        return worker.call("compile_kernel", kernel, timeout=timeout)

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
        for worker, _ in self._workers.values():
            worker.close()


class Builder:
    """Safe from any thread.

    If the cache cannot be written, it tells `unsaved` and keeps its kernels in memory. Without
    `unsaved`, that is an error.
    """

    def __init__(
        self,
        store: Cache,
        arch: str,
        compilers: Compilers,
        timeout: float,
        unsaved: Callable[[str], None] | None = None,
    ) -> None:
        self._cache, self._arch, self._timeout = store, arch, timeout
        self._compilers, self._unsaved = compilers, unsaved
        self._pool = ThreadPoolExecutor(max(1, compilers.jobs))
        self._builds: dict[Buildable, Future[Build]] = {}
        self._held: dict[Buildable, Artifact] = {}
        self._lock = threading.Lock()
        self._closed = threading.Event()

    @property
    def can_compile(self) -> bool:
        return self._compilers.jobs > 0

    def is_cached(self, kernel: Buildable) -> bool:
        return self._cache.path(kernel, self._arch).is_file()

    def submit(self, kernel: Buildable) -> Future[Build]:
        with self._lock:
            if kernel not in self._builds:
                self._builds[kernel] = self._pool.submit(self._build, kernel)
            return self._builds[kernel]

    def artifact(self, kernel: Buildable) -> Artifact:
        """Built now if need be: another run may have trimmed the cache."""
        try:
            return self._stored(kernel) or self._pool.submit(self._obtain, kernel).result()
        except WorkerFailure as failure:
            raise MachineError(f"the compiler failed on {kernel.name}: {failure}") from None

    def _stored(self, kernel: Buildable) -> Artifact | None:
        return self._held.get(kernel) or self._cache.load(kernel, self._arch)

    def _build(self, kernel: Buildable) -> Build:
        try:
            record = self._obtain(kernel).record
        except WorkerFailure as failure:
            return Build({}, f"the compiler failed: {failure}")
        built_by = self._cache.toolchain and self._cache.toolchain.dsl
        return Build({name: record.get(name) for name in _RECORDED} | {"dsl": built_by})

    def _obtain(self, kernel: Buildable) -> Artifact:
        if artifact := self._stored(kernel):
            return artifact
        if not self.can_compile:
            raise MachineError(
                f"the cache entry of {kernel.name} is missing or damaged, and "
                "nvidia-cutlass-dsl is not installed to build it"
            )
        try:
            with self._cache.building(kernel, self._arch, self._timeout, self._closed):
                if not (artifact := self._stored(kernel)):
                    artifact = self._compilers.compile(kernel, self._arch, self._timeout)
                    self._cache.store(kernel, self._arch, artifact)
        except Unwritable as error:
            if self._unsaved is None:
                raise
            artifact = artifact or self._compilers.compile(kernel, self._arch, self._timeout)
            with self._lock:
                if not self._held:
                    self._unsaved(f"Warning: {error}. New kernels are kept for this run only.")
                self._held[kernel] = artifact
        return artifact

    def close(self) -> None:
        self._closed.set()
        self._pool.shutdown(wait=False, cancel_futures=True)
        self._compilers.stop()
        self._pool.shutdown()
        self._cache.trim()
