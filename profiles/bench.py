"""Verifies and times cases on the GPU. This runs in the child process that `runner` keeps."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from ..ops.errors import MachineError
from ..ops.protocol import Baseline, Case, Kernel, Problem, Verdict, Workload
from . import timing
from .artifact import Artifact
from .device import Device
from .replay import Replay
from .result import Outcome
from .runtime import LoadedKernel
from .sensors import Sensors

COLD_L2_MULTIPLE = 3
MAX_COPIES = 512
_MAX_LOADED = 256


def rotation(problem_bytes: int, l2_bytes: int, l2: str) -> tuple[int, str]:
    """How many copies of the operands launches go round, and the state of L2 that results."""
    wanted = math.ceil(COLD_L2_MULTIPLE * l2_bytes / problem_bytes)
    copies = min(wanted, MAX_COPIES) if l2 == "cold" else 1
    if copies == wanted:
        return copies, "cold"
    return copies, "warm" if copies * problem_bytes <= l2_bytes else "partly cold"


class Bench:
    """Holds one problem at a time."""

    def __init__(self, device: Device, runtime: Path) -> None:
        self._info, self._runtime = device, runtime
        self._loaded: dict[Kernel, LoadedKernel] = {}
        self._problem: Problem | None = None
        self.device = self.open_device()

    def open_device(self) -> torch.device:
        if not torch.cuda.is_available():
            raise MachineError(
                f"torch {torch.__version__} cannot use the GPU: install a CUDA build"
            )
        self._sensors = Sensors(self._info.uuid)
        torch.cuda.set_stream(torch.cuda.Stream())  # the default stream cannot be captured
        torch.cuda.synchronize()
        return torch.device("cuda")

    def load(self, case: Case, artifact: Artifact) -> Any:
        if case.kernel not in self._loaded:
            self._loaded[case.kernel] = LoadedKernel(self._runtime, artifact, self._info.sms)
        return self._loaded[case.kernel]

    def bind(self, kernel: Any, arguments: tuple[Any, ...]) -> Callable[[], None]:
        return kernel.bind(arguments, torch.cuda.current_stream().cuda_stream)

    def contender(self, launch: Callable[[int], object], prepare: Callable[[], object]) -> Any:
        return Replay(launch, prepare, self.copies, self._sensors)

    def open(self, problem: Problem, l2: str) -> None:
        self._problem = None
        self._exact: set[Case] = set()  # cases that passed the exact check
        self._rival: tuple[str, Any] | None = None
        self.__dict__.pop("workload", None)  # freed before the next is allocated
        if len(self._loaded) > _MAX_LOADED:
            while self._loaded:
                self._loaded.popitem()[1].unload()
        self.copies, self._l2 = rotation(problem.bytes, self._info.l2_bytes, l2)
        with self._memory_for(problem):
            self.workload: Workload = problem.workload(self.device, self.copies)
        self._problem = problem

    @contextmanager
    def _memory_for(self, problem: Problem) -> Iterator[None]:
        error = MachineError(
            f"{problem.size_label} does not fit: its operands take {problem.bytes:,} bytes, "
            f"checking takes as much again, and {self._info.name} has {self._info.memory_bytes:,}"
        )
        if problem.bytes > self._info.memory_bytes:
            raise error
        try:
            yield
        except torch.OutOfMemoryError:
            raise error from None

    def measure(
        self, entries: Sequence[tuple[Case, Artifact]], method: timing.Method
    ) -> list[Outcome]:
        """Verify each case, then time the right ones in turns; beside the baseline if final."""
        assert self._problem
        with self._memory_for(self._problem):
            launchers = [Launcher(self, case, artifact) for case, artifact in entries]
            verdicts = [self._verify(launcher) for launcher in launchers]
            right = [
                x for x, verdict in zip(launchers, verdicts, strict=True) if not verdict.reason
            ]
            timed = iter(self._time(right, method) if right else [])
            return [_incorrect(verdict) if verdict.reason else next(timed) for verdict in verdicts]

    def trace(self, case: Case, artifact: Artifact) -> Outcome:
        """A single launch."""
        with self._memory_for(case.problem):
            launcher = Launcher(self, case, artifact)
            verdict = self._judge(lambda: launcher(0), lambda: self.workload.check(case, 0))
        return _incorrect(verdict) if verdict.reason else Outcome("passed", verdict=verdict)

    def _judge(self, launch: Callable[[], object], check: Callable[[], Verdict]) -> Verdict:
        self.workload.output.poison()
        launch()
        return self._with_guards(check())

    def _with_guards(self, verdict: Verdict) -> Verdict:
        if self.workload.output.guards_intact():
            return verdict
        return replace(verdict, reason="it wrote outside its output")

    def _verify(self, launcher: "Launcher") -> Verdict:
        case = launcher.case
        if case not in self._exact:
            with closing(self.workload.exact_trials(case, *launcher.context)) as trials:
                for trial in trials:
                    verdict = self._judge(self.bind(launcher.kernel, trial.arguments), trial.check)
                    if verdict.reason:
                        return verdict
            self._exact.add(case)
        return self._judge(lambda: launcher(0), lambda: self.workload.check(case, 0))

    def _time(self, launchers: list["Launcher"], method: timing.Method) -> list[Outcome]:
        final = method == timing.FINAL
        name, rival = self._baseline() if final else ("", None)
        contenders = [
            self.contender(launcher, self.workload.output.poison) for launcher in launchers
        ]
        times = timing.measure([rival, *contenders] if rival else contenders, method)
        baseline_time = times.pop(0) if rival else None
        outcomes: list[Outcome] = []
        # They share the output. The last one's is still there; the others replay once more.
        for launcher, contender, time in reversed(
            list(zip(launchers, contenders, times, strict=True))
        ):
            if outcomes:
                contender.run(1e-9)
            verdict = self._with_guards(self.workload.check(launcher.case, self.copies - 1))
            if verdict.reason:
                outcome = _incorrect(
                    replace(verdict, reason=f"after the timed replays, {verdict.reason}")
                )
            else:
                outcome = Outcome("passed", "", verdict, time, final, name, baseline_time, self._l2)
            outcomes.append(outcome)
        return outcomes[::-1]

    def _baseline(self) -> tuple[str, Any]:
        """The fastest of the problem's baselines that torch accepts."""
        if self._rival is None:
            usable = [
                (b.name, self.contender(b.run, b.prepare))
                for b in self.workload.baselines()
                if _works(b)
            ]
            if len(usable) > 1:
                times = timing.measure([contender for _, contender in usable], timing.SHORTLIST)
                usable = [usable[min(range(len(usable)), key=lambda i: times[i].milliseconds)]]
            self._rival = usable[0] if usable else ("", None)
        return self._rival


def _works(baseline: Baseline) -> bool:
    try:
        baseline.run(0)
    except torch.OutOfMemoryError:
        raise
    except (RuntimeError, ValueError):  # a shape, layout or pair of types that the library lacks
        return False
    return True


def _incorrect(verdict: Verdict) -> Outcome:
    return Outcome("incorrect", verdict.reason, verdict)


class Launcher:
    """Launches one case on any copy of the timed data."""

    def __init__(self, bench: Bench, case: Case, artifact: Artifact) -> None:
        self.case, self.kernel, self._bench = case, bench.load(case, artifact), bench
        size = case.scratch_bytes(self.kernel.resident)
        self._scratch = torch.zeros(size, dtype=torch.uint8, device=bench.device)
        self.context = (self._scratch.data_ptr(), self.kernel.resident)
        self._bound: dict[int, Callable[[], None]] = {}

    def __call__(self, copy: int) -> None:
        if copy not in self._bound:
            arguments = self._bench.workload.arguments(self.case, copy, *self.context)
            self._bound[copy] = self._bench.bind(self.kernel, arguments)
        self._bound[copy]()


# What the runner calls.
_bench: Bench


def start(device: Device, runtime: Path, kind: type[Bench] = Bench) -> None:
    global _bench
    _bench = kind(device, runtime)


def open_problem(problem: Problem, l2: str) -> None:
    _bench.open(problem, l2)


def measure(entries: Sequence[tuple[Case, Artifact]], method: timing.Method) -> list[Outcome]:
    return _bench.measure(entries, method)


def trace(case: Case, artifact: Artifact) -> Outcome:
    return _bench.trace(case, artifact)
