"""The compile pool: turns kernels into cache entries, several at a time."""

import os
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

from ..ops.errors import MachineError
from ..ops.protocol import Kernel
from . import compiler
from .cache import Cache, installed_dsl
from .worker import Worker, WorkerFailure

_WORKER_BYTES = 2**30
_MAX_JOBS = 32
_KERNELS_PER_WORKER = 200  # the compiler's memory grows with each
_RESOURCES = ("registers", "spill_bytes", "shared_bytes")


class Build(NamedTuple):
    resources: dict[str, Any]
    failure: str = ""
    compiled: bool = False  # rather than found in the cache


def default_jobs() -> int:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return max(1, min(len(os.sched_getaffinity(0)), memory // 2 // _WORKER_BYTES, _MAX_JOBS))


class Builder:
    """Each thread of the pool drives one compiler process, started when it is first needed."""

    def __init__(self, cache: Cache, arch: str, jobs: int | None, timeout: float) -> None:
        self._cache, self._arch, self._timeout = cache, arch, timeout
        self._pool = ThreadPoolExecutor(jobs or default_jobs())
        self._builds: dict[Kernel, Future[Build]] = {}
        self._workers: dict[int, tuple[Worker, int]] = {}
        self._lock = threading.Lock()
        self._closed = False

    @property
    def can_compile(self) -> bool:
        return installed_dsl() is not None

    def is_cached(self, kernel: Kernel) -> bool:
        return self._cache.path(kernel, self._arch).is_file()

    def submit(self, kernel: Kernel) -> Future[Build]:
        if kernel not in self._builds:
            self._builds[kernel] = self._pool.submit(self._build, kernel)
        return self._builds[kernel]

    def _build(self, kernel: Kernel) -> Build:
        artifact, compiled = self._cache.load(kernel, self._arch), False
        if artifact is None:
            if not self.can_compile:
                raise MachineError(
                    f"the cache entry of {kernel.name} is missing or damaged, and "
                    "nvidia-cutlass-dsl is not installed to build it"
                )
            with self._cache.building(kernel, self._arch):
                artifact = self._cache.load(kernel, self._arch)
                if artifact is None:
                    try:
                        artifact = self._worker().call(
                            "compile_kernel", kernel, timeout=self._timeout
                        )
                    except WorkerFailure as failure:
                        return Build({}, f"the compiler failed: {failure}")
                    self._cache.store(kernel, self._arch, artifact)
                    compiled = True
        return Build({name: artifact.record[name] for name in _RESOURCES}, compiled=compiled)

    def _worker(self) -> Worker:
        with self._lock:
            if self._closed:
                raise WorkerFailure("the run was stopped")
            worker, uses = self._workers.get(threading.get_ident(), (None, 0))
            if worker is None or not worker.alive or uses >= _KERNELS_PER_WORKER:
                if worker:
                    worker.close()
                worker, uses = Worker(compiler.__name__, compiler.worker_environment(self._arch)), 0
            self._workers[threading.get_ident()] = (worker, uses + 1)
            return worker

    def close(self) -> None:
        with self._lock:
            self._closed = True
        self._pool.shutdown(wait=False, cancel_futures=True)
        for worker, _ in self._workers.values():
            worker.kill()
        self._pool.shutdown()
        for worker, _ in self._workers.values():
            worker.close()
