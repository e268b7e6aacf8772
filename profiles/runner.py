"""Runs cases in one long-lived child process, and starts another when a kernel takes it down."""

from collections.abc import Sequence
from typing import Any

from ..ops.errors import MachineError
from ..ops.protocol import Case, Problem
from .artifact import Artifact
from .cache import Cache
from .device import Device
from .result import Outcome
from .timing import Method
from .worker import Worker, WorkerFailure

_START_SECONDS = 600  # importing torch from a cold network disk


class Runner:
    bench_module = f"{__package__}.bench"

    def __init__(self, device: Device, cache: Cache, l2: str, timeout: float) -> None:
        self._device, self._cache, self._l2, self._timeout = device, cache, l2, timeout
        self._worker = Worker(self.bench_module)  # it imports torch while the kernels compile
        self._started = self._traced = False
        self._problem: Problem | None = None

    def measure(self, cases: Sequence[Case], method: Method) -> list[Outcome]:
        """Cases of one problem, timed in turns."""
        try:
            entries = [(case, self._artifact(case)) for case in cases]
            return self._call(
                cases[0].problem, self._timeout * len(cases), "measure", entries, method
            )
        except WorkerFailure as failure:
            if len(cases) == 1:
                return [_failed(failure)]
        return [self.measure([case], method)[0] for case in cases]  # finds the one at fault

    def trace(self, case: Case) -> Outcome:
        self._traced = True
        try:
            return self._call(case.problem, None, "trace", case, self._artifact(case))
        except WorkerFailure as failure:
            return _failed(failure)

    def _artifact(self, case: Case) -> Artifact:
        artifact = self._cache.load(case.kernel, self._device.arch)
        if artifact is None:
            raise MachineError(f"{case.kernel.name} vanished from {self._cache.folder}; run again")
        return artifact

    def _call(
        self, problem: Problem, timeout: float | None, method: str, *arguments: object
    ) -> Any:
        if not self._worker.alive:
            self._worker.close()
            self._worker, self._started = Worker(self.bench_module), False
        if not self._started:
            self._problem = None
            try:
                self._worker.call(
                    "start", self._device, self._cache.runtime(), timeout=_START_SECONDS
                )
            except WorkerFailure as failure:
                raise MachineError(f"cannot start on {self._device.name}: {failure}") from None
            self._started = True
        if problem != self._problem:
            self._problem = None
            self._worker.call(
                "open_problem", problem, "warm" if self._traced else self._l2, timeout=None
            )
            self._problem = problem
        return self._worker.call(method, *arguments, timeout=timeout)

    def close(self) -> None:
        self._worker.close(patience=_START_SECONDS if self._traced else 0)


def _failed(failure: WorkerFailure) -> Outcome:
    return Outcome("failed", f"the kernel crashed or hung: {failure}")
