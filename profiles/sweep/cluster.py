"""A Dask distributed cluster as a sweep's compilers and GPUs. `cluster_worker` is the other end."""

from __future__ import annotations

import asyncio
import logging
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Self

from ...ops.errors import MachineError
from ...ops.protocol import Buildable, Kernel
from ..build.artifact import Artifact
from ..build.cache import Cache
from ..build.sources import package_digest
from ..build.toolchain import Toolchain, installed
from ..device import Device
from ..impl.cases import AnyCase, own_kernels
from ..measure.result import Outcome
from ..settings import Settings
from ..worker import WorkerFailure
from . import cluster_worker
from .cluster_worker import Description

CONNECT_SECONDS = 10
PATIENCE_SECONDS = 60  # for a cluster that has no worker
_POLL_SECONDS = 0.5


class Cluster:
    """It only connects, and listens on no port. A bare port number means one on loopback."""

    def __init__(self, address: str, store: Cache) -> None:
        self._address = f"127.0.0.1:{address}" if address.isdigit() else address
        self._cache, self._stopped = store, threading.Event()

    def __enter__(self) -> Self:
        try:
            from distributed import Client
        except ImportError:
            raise MachineError("--scheduler needs Dask: pip install 'tileprof[dask]'") from None
        for name in ("distributed", "distributed.client"):
            logging.getLogger(name).setLevel(logging.CRITICAL)  # its failures are raised too
        warnings.filterwarnings("ignore", "Sending large graph")  # the runtime library, once
        self._require_scheduler()
        try:
            self._client = Client(self._address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise MachineError(
                f"cannot reach a Dask scheduler at {self._address}: {error}"
            ) from None
        try:
            self._workers = self._describe()
        except BaseException:
            self._client.close()
            raise
        return self

    def _require_scheduler(self) -> None:
        """Dask's client would wait for ever for a web server to answer as a scheduler does."""
        from distributed import Security, rpc

        async def identity() -> Any:
            settings = Security().get_connection_args("client")
            async with rpc(
                self._address, timeout=CONNECT_SECONDS, connection_args=settings
            ) as peer:
                return await peer.identity()

        try:
            with ThreadPoolExecutor(1) as pool:  # a notebook's own thread has a loop running
                asking = asyncio.wait_for(identity(), CONNECT_SECONDS)
                kind = pool.submit(asyncio.run, asking).result()["type"]
            cause = f"a {kind} answers there" if "Worker" in kind or "Nanny" in kind else ""
        except Exception as error:  # whatever is there may answer with any bytes
            cause = str(error) or f"none answered within {CONNECT_SECONDS} s"
        if cause:
            raise MachineError(
                f"cannot reach a Dask scheduler at {self._address}: {cause}. Give the scheduler's "
                "own port, usually 8786, and not its dashboard's, 8787"
            )

    def __exit__(self, *_: object) -> None:
        self.stop()
        self._client.close()

    def stop(self) -> None:
        self._stopped.set()

    def _describe(self) -> dict[str, Description]:
        try:
            self._client.wait_for_workers(1, timeout=PATIENCE_SECONDS)
        except TimeoutError:
            raise MachineError(f"the cluster at {self._address} has no worker") from None
        # A worker that lacks tileprof could not even unpickle a function of it.
        code = f"__import__('importlib').import_module({cluster_worker.__name__!r}).describe()"
        replies = self._client.run(eval, code, on_error="return")
        for name, reply in replies.items():
            if isinstance(reply, ImportError | AttributeError):
                raise MachineError(f"worker {name} cannot import this tileprof: {reply}")
            if isinstance(reply, Description) and reply.source != package_digest():
                raise MachineError(f"worker {name} has another version of tileprof's source")
        described = {name: x for name, x in sorted(replies.items()) if isinstance(x, Description)}
        if not described:
            raise MachineError(f"no worker at {self._address} answered: {[*replies.values()]}")
        return described

    @property
    def has_driver(self) -> bool:
        return any(worker.has_driver for worker in self._workers.values())

    def gpus(self, notice: Callable[[str], None]) -> list[Device]:
        owners: dict[str, str] = {}
        for name, worker in self._workers.items():
            if worker.device and owners.setdefault(worker.device.uuid, name) != name:
                raise MachineError(
                    f"workers {owners[worker.device.uuid]} and {name} share a GPU; start one "
                    "worker for each GPU, with its own CUDA_VISIBLE_DEVICES"
                )
        lacking = [f"{name}: {x.no_device}" for name, x in self._workers.items() if not x.device]
        if not owners:
            raise MachineError(f"no worker of the cluster has a GPU ({lacking[0]})")
        for line in lacking:
            notice(f"Warning: no kernel runs on worker {line}")
        return [worker.device for worker in self._workers.values() if worker.device]

    def can_run(self, toolchain: Toolchain | None) -> bool:
        """Tell whether every worker with a GPU could load that toolchain's kernels."""
        hosts = [worker.host for worker in self._workers.values() if worker.device]
        return toolchain is not None and not any(map(toolchain.obstacle, hosts))

    def compilers(self, jobs: int | None) -> RemoteCompilers | None:
        """Return the workers that have this machine's toolchain. If it has none, or one whose
        kernels the GPUs' machines cannot load, the cache changes to a toolchain of the workers.
        """
        offered = [installed(), *(worker.toolchain for worker in self._workers.values())]
        self._cache.toolchain = chosen = next(filter(self.can_run, offered), self._cache.toolchain)
        able = [name for name, x in self._workers.items() if chosen and x.toolchain == chosen]
        threads = sum(self._client.nthreads().get(name, 1) for name in able)
        # Where all can compile, so can the one that replaces a lost worker.
        among = able if len(able) < len(self._workers) else None
        return RemoteCompilers(self, among, jobs or threads) if able else None

    def gpu(
        self, device: Device, artifact: Callable[[Kernel], Artifact], settings: Settings
    ) -> RemoteGpu:
        name = next(name for name, x in self._workers.items() if x.device == device)
        return RemoteGpu(self, name, device, artifact, settings, self._cache)

    def call(self, workers: list[str] | None, function: Callable[..., Any], *arguments: Any) -> Any:
        """On one of `workers`. Dask runs it again if that worker is lost, and answers once."""
        from distributed import KilledWorker

        # Dask would search plain arguments for tasks of its own.
        future = self._client.submit(
            cluster_worker.RemoteCall(function, arguments), workers=workers, pure=False
        )
        seen = time.monotonic()
        while not self._stopped.is_set():
            try:
                return future.result(timeout=_POLL_SECONDS)
            except TimeoutError:
                present = self.present()
            except KilledWorker:
                raise WorkerFailure("it took down several of the cluster's workers") from None
            except (MachineError, WorkerFailure):
                raise
            except Exception as error:  # Dask has many kinds for a scheduler that is gone
                raise MachineError(f"lost the cluster at {self._address}: {error!r}") from None
            if workers and not present & set(workers):
                raise WorkerLost
            seen = time.monotonic() if present else seen
            if time.monotonic() - seen > PATIENCE_SECONDS:
                raise MachineError(f"the cluster at {self._address} has lost all its workers")
        raise MachineError("the run was stopped")

    def release(self, worker: str) -> None:
        from distributed import fire_and_forget

        with suppress(Exception):  # a cluster that is gone holds nothing
            if worker in self.present():
                call = cluster_worker.RemoteCall(cluster_worker.release, ())
                fire_and_forget(self._client.submit(call, workers=[worker], pure=False))

    def present(self) -> set[str]:
        try:
            return set(self._client.nthreads())
        except Exception as error:
            raise MachineError(f"lost the cluster at {self._address}: {error!r}") from None

    def successor(self, lost: str, device: Device) -> tuple[str, Device]:
        """Who takes over from a lost worker: the one restarted on its GPU, else any other."""
        self._workers = self._describe()
        able = [
            (name, worker.device)
            for name, worker in self._workers.items()
            if worker.device and worker.device.cc == device.cc
        ]
        if not able:
            raise MachineError(f"worker {lost} was lost, and no other has a GPU like {device.name}")
        return max(able, key=lambda pair: pair[1].uuid == device.uuid)


class WorkerLost(MachineError):
    def __init__(self) -> None:
        super().__init__("the cluster has lost the workers that could do this")


class RemoteCompilers:
    def __init__(self, cluster: Cluster, workers: list[str] | None, jobs: int) -> None:
        self._cluster, self._workers, self.jobs = cluster, workers, jobs

    def compile(self, kernel: Buildable, arch: str, timeout: float) -> Artifact:
        return self._cluster.call(
            self._workers, cluster_worker.compile_kernel, kernel, arch, timeout
        )

    def stop(self) -> None:
        self._cluster.stop()


class RemoteGpu:
    """Each call carries its kernels, so workers need no compiler and no shared disk."""

    _ATTEMPTS = 3

    def __init__(
        self,
        cluster: Cluster,
        worker: str,
        device: Device,
        artifact: Callable[[Kernel], Artifact],
        settings: Settings,
        store: Cache,
    ) -> None:
        self._cluster, self._worker, self.device = cluster, worker, device
        self._artifact, self._settings, self._cache = artifact, settings, store
        self._equipped: set[str] = set()

    def outcomes(
        self, cases: Sequence[AnyCase], ready: Iterable[AnyCase]
    ) -> dict[AnyCase, Outcome]:
        built = set(ready)
        runnable = [case for case in cases if case in built]
        artifacts = {kernel: self._artifact(kernel) for kernel in own_kernels(runnable)}
        job = (self._cache.toolchain, self._settings, runnable, artifacts)
        for _ in range(self._ATTEMPTS):
            try:
                self._equip()
                found = self._cluster.call([self._worker], cluster_worker.outcomes, *job)
                return dict(zip(runnable, found, strict=True))
            except (WorkerLost, WorkerFailure):
                self._worker, self.device = self._cluster.successor(self._worker, self.device)
        reason = f"{self._ATTEMPTS} of the cluster's workers were lost while they ran it"
        return dict.fromkeys(runnable, Outcome("failed", reason))

    def _equip(self) -> None:
        """Send the DSL's runtime library, once, to a worker that lacks it."""
        worker, built_by = [self._worker], self._cache.toolchain
        if self._worker not in self._equipped:
            if not self._cluster.call(worker, cluster_worker.has_runtime, built_by):
                library = self._cache.runtime_file().read_bytes()
                self._cluster.call(worker, cluster_worker.keep_runtime, built_by, library)
            self._equipped.add(self._worker)

    def close(self) -> None:
        self._cluster.stop()
        self._cluster.release(self._worker)
