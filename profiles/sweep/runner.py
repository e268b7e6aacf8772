"""Runs cases in one long-lived child process, and starts another when a kernel takes it down."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from ...ops.errors import MachineError, TooLarge
from ...ops.protocol import Kernel, Problem
from .. import measure
from ..build.artifact import Artifact
from ..device import Device
from ..impl import loading
from ..impl.cases import AnyCase, ForeignCase, UserCase
from ..measure.result import Outcome
from ..measure.timing import Method
from ..peers.cases import NotSupported, PeerCase
from ..settings import Settings
from ..worker import Worker, WorkerFailure
from . import tuning

_START_SECONDS = 600  # importing torch from a cold network disk
_MAX_LINES = 20  # of what a function prints; it is called thousands of times
_SLOW_FLOPS, _SLOW_BYTES = 1e12, 1e10  # a second; they stretch the time limit of a long burst


class Runner:
    """One GPU of this machine. `settings` and `artifact` may be replaced between calls."""

    bench_module = f"{measure.__name__}.bench"

    def __init__(
        self,
        device: Device,
        runtime: Callable[[], Path],
        artifact: Callable[[Kernel], Artifact],
        settings: Settings,
    ) -> None:
        self.device, self.artifact, self.settings = device, artifact, settings
        self._runtime = runtime
        self._worker = self._new_worker()  # it imports torch while the kernels compile
        self._started = self._closed = False
        self._opened: tuple[Problem, Settings] | None = None
        self._transcripts: dict[AnyCase, str] = {}
        self._uncapturable: dict[str, str] = {}  # the reason, by a foreign case's label

    def _new_worker(self) -> Worker:
        visible, index = os.environ.get("CUDA_VISIBLE_DEVICES"), self.device.index
        only = visible.split(",")[index] if visible else str(index)
        return Worker(self.bench_module, {"CUDA_VISIBLE_DEVICES": only})

    def outcomes(
        self, cases: Sequence[AnyCase], ready: Iterable[AnyCase]
    ) -> dict[AnyCase, Outcome]:
        """Of one problem's cases; `ready` yields those that compile, as they do."""
        s = self.settings
        self._transcripts.clear()
        try:
            if s.mode == "trace":
                found = {case: self._run([case], None, "trace")[0] for case in ready}
            elif not s.profiling_enabled:
                found = {case: self._run([case], s.timeout, "check")[0] for case in ready}
            elif s.tune:
                found = tuning.tune_each(cases, ready, self.measure)
            else:
                found = tuning.race(cases, ready, self.measure)
        except TooLarge as error:
            found = dict.fromkeys(cases, Outcome("not_supported", str(error), too_large=True))
        return {
            case: replace(outcome, device=self.device, transcript=self._transcripts.get(case, ""))
            for case, outcome in found.items()
        }

    def measure(self, cases: Sequence[AnyCase], method: Method) -> list[Outcome]:
        """Cases of one problem, timed in turns."""
        return self._run(cases, self._limit(cases[0].problem), "measure", method)

    def _run(
        self, cases: Sequence[AnyCase], limit: float | None, method: str, *more: object
    ) -> list[Outcome]:
        """`limit` is in seconds for each case. One that fails costs the others nothing."""
        entries = [*map(self._entry, cases)]
        try:
            self._set_up([case for case, _ in entries])
            outcomes = self._worker.call(
                method, entries, *more, timeout=limit and limit * len(cases)
            )
        except WorkerFailure as failure:
            first = cases[0]
            if isinstance(failure, NotSupported) and len(cases) == 1:
                return [Outcome("not_supported", str(failure))]
            self._opened = None  # The data may be spoiled.
            if len(cases) > 1:
                return [self._run([case], limit, method, *more)[0] for case in cases]
            if not isinstance(first, ForeignCase):
                return [Outcome("failed", f"the kernel crashed or hung: {failure}")]
            if isinstance(failure, loading.Uncapturable):
                self._uncapturable[first.label] = str(failure)
                return self._run(cases, limit, method, *more)
            summary, trace = loading.explained(failure)
            self._transcripts[first] = _start_of(self._worker.printed()) + trace
            how = "raised" if failure.traceback else "crashed or hung:"
            what = "library" if isinstance(first, PeerCase) else "function"
            return [Outcome("failed", f"the {what} {how} {summary}")]
        if isinstance(cases[0], UserCase) and len(cases) == 1:
            self._transcripts.setdefault(cases[0], _start_of(self._worker.printed()))
        return outcomes

    def _entry(self, case: AnyCase) -> tuple[AnyCase, Artifact | None]:
        if isinstance(case, ForeignCase):
            return replace(case, uncapturable=self._uncapturable.get(case.label, "")), None
        return case, self.artifact(case.kernel)

    def _limit(self, problem: Problem) -> float:
        pace = self.settings.pace
        slow = problem.flops / _SLOW_FLOPS + problem.bytes / _SLOW_BYTES
        asked = slow * (pace.warm_up + (pace.profiling_iterations or pace.min_iterations or 0))
        return self.settings.timeout + 2 * (
            asked + pace.sleep + (pace.profiling_duration or 0) / 1e3
        )

    def _set_up(self, cases: Sequence[AnyCase]) -> None:
        """Have a child that holds the cases' problem, and has loaded their functions and peers."""
        if self._closed:
            raise MachineError("the run was stopped")
        if not self._worker.alive:
            self._worker.close()
            self._worker, self._started = self._new_worker(), False
        if not self._started:
            self._opened = None
            try:
                self._worker.call("start", self.device, self._runtime(), timeout=_START_SECONDS)
            except WorkerFailure as failure:
                raise MachineError(f"cannot start on {self.device.name}: {failure}") from None
            self._started = True
        self._worker.printed()  # What came before is not these cases'.
        for impl in {case.impl for case in cases if isinstance(case, UserCase)}:
            self._worker.call("load", impl, timeout=self.settings.compile_timeout)
        if (problem := cases[0].problem, self.settings) != self._opened:
            self._opened = None
            self._worker.call("open_problem", problem, self.settings, timeout=None)
            self._opened = (problem, self.settings)
        for case in cases:
            if isinstance(case, PeerCase):
                self._worker.call("load", case, timeout=self.settings.compile_timeout)

    def close(self) -> None:
        """Safe from any thread. Tools that watch a trace need the child's orderly exit."""
        self._closed = True
        self._worker.close(patience=_START_SECONDS if self.settings.mode == "trace" else 0)


def _start_of(printed: str) -> str:
    lines = printed.splitlines()
    shown = lines if len(lines) <= _MAX_LINES else [*lines[:_MAX_LINES], "..."]
    return "".join(f"{line}\n" for line in shown)
