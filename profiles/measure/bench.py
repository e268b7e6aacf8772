"""Verifies and times contenders on the GPU. This runs in the child process that `runner` keeps."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from ...ops.catalog import OPERATIONS
from ...ops.errors import MachineError, TooLarge
from ...ops.protocol import Case, Kernel, Problem
from ...ops.verify.buffers import free_bytes, wait_for
from ...ops.verify.footprint import footprint
from ...ops.verify.workload import Verdict, Workload
from ..build.artifact import Artifact
from ..call.runtime import LoadedKernel
from ..device import Device
from ..driver import why_torch_sees_no_gpu
from ..impl import loading
from ..impl.cases import AnyCase, ForeignCase, Impl, UserCase
from ..impl.loading import Uncapturable
from ..peers.cases import PeerCase
from ..settings import Settings
from ..worker import WorkerFailure
from . import timing
from .baselines import Baselines, TimedBaseline
from .contenders import Attempt, Contender, Function, OwnKernel, UserFunction
from .eager import Eager
from .peers import PeerFunction, fastest_way
from .replay import MAX_LAUNCHES, CaptureFailed, Replay, release_memory
from .result import Outcome
from .sensors import Sensors
from .timing import Timer
from .verify import Verifier

COLD_L2_MULTIPLE = 3
MAX_COPIES = 512
_MAX_LOADED = 256
_CAPTURE_SECONDS = 5  # that the calls of one graph may take
_UNVERIFIED = "--verification_enabled=false"

Entry = tuple[AnyCase, Artifact | None]  # Others' code has no artifact.


def rotation(
    problem_bytes: int, l2_bytes: int, l2: str, given: int = 0, most: int = MAX_COPIES
) -> tuple[int, str]:
    """How many copies of the operands launches go round, and the state of L2 that results."""
    wanted = math.ceil(COLD_L2_MULTIPLE * l2_bytes / problem_bytes)
    copies = given or (min(wanted, most) if l2 == "cold" else 1)
    if copies >= wanted:
        return copies, "cold"
    return copies, "warm" if copies * problem_bytes <= l2_bytes else "partly cold"


class Bench:
    """Holds one problem at a time."""

    def __init__(self, device: Device, runtime: Path) -> None:
        self._info, self._runtime = device, runtime
        self._loaded: dict[Kernel, LoadedKernel] = {}
        self._sensors = Sensors(device.uuid)
        self.device = self.open_device()

    def open_device(self) -> torch.device:
        if not torch.cuda.is_available():
            raise MachineError(why_torch_sees_no_gpu(torch.__version__, torch.version.cuda))
        torch.cuda.set_stream(torch.cuda.Stream())  # the default stream cannot be captured
        torch.cuda.synchronize()
        return torch.device("cuda")

    def load(self, case: Case, artifact: Artifact) -> Any:
        if case.kernel not in self._loaded:
            self._loaded[case.kernel] = LoadedKernel(self._runtime, artifact, self._info.sms)
        return self._loaded[case.kernel]

    def bind(self, kernel: Any, arguments: tuple[Any, ...]) -> Callable[[], None]:
        return kernel.bind(arguments, torch.cuda.current_stream().cuda_stream)

    def graph(self, contender: Contender, most_launches: int = MAX_LAUNCHES) -> Timer:
        return Replay(contender, contender.prepare, self.copies, self._sensors, most_launches)

    def other_processes(self) -> int:
        return self._sensors.other_processes()

    def open(self, problem: Problem, settings: Settings) -> None:
        self._settings = settings
        self._verified: set[AnyCase] = set()
        self._peers: dict[PeerCase, PeerFunction] = {}
        for name in ("workload", "_verifier", "baselines"):  # Freed before the next are made.
            self.__dict__.pop(name, None)
        if len(self._loaded) > _MAX_LOADED:
            while self._loaded:
                self._loaded.popitem()[1].unload()
        release_memory()
        timed = settings.profiling_enabled and settings.mode != "trace"
        l2 = settings.l2 if timed else "warm"
        free, stored = free_bytes(self.device), problem.stored_bytes
        most = MAX_COPIES if stored == problem.bytes else min(MAX_COPIES, 1 + free // 4 // stored)
        self.copies, self._l2 = rotation(
            problem.bytes, self._info.l2_bytes, l2, settings.workspace_count, most
        )
        needed = footprint(stored, self.copies)
        self._too_large = TooLarge.of(problem, needed, f"{self._info.name} has {free:,} free")
        if needed > free:
            raise self._too_large
        with self._watching():
            self.workload: Workload = OPERATIONS[problem.operation].workload(
                problem, self.device, self.copies
            )
        self._verifier = Verifier(self.workload, self.device)
        verify = self._verifier if settings.verification_enabled else None
        self.baselines = Baselines(self.workload, verify, self.graph, settings.pace)

    @contextmanager
    def _watching(self) -> Iterator[None]:
        try:
            yield
        except torch.OutOfMemoryError:
            extra = "with the kernel's and the baseline's scratch memory, that ran out"
            raise TooLarge(f"{self._too_large}; {extra}") from None
        except WorkerFailure as failure:
            try:
                wait_for(self.device)
            except RuntimeError:  # The function's exception came from a fault on the GPU.
                failure.is_fatal = True
            raise

    def measure(self, entries: Sequence[Entry], method: timing.Method) -> list[Outcome]:
        """Verify each case, then time the right ones in turns; beside the baseline if final."""
        with self._watching():
            contenders = [self.contender(*entry) for entry in entries]
            outcomes = {x: self._outcome(partial(self._verify, x)) for x in contenders}
            if right := [x for x in contenders if outcomes[x].disposition != "incorrect"]:
                outcomes.update(zip(right, self._time(right, method), strict=True))
            return [_with_cells(*pair) for pair in outcomes.items()]

    def check(self, entry: Entry) -> Outcome:
        with self._watching():
            contender = self.contender(*entry)
            verify = partial(self._verify, contender)
            return _with_cells(contender, self._outcome(verify, partial(contender, 0)))

    def trace(self, entry: Entry) -> Outcome:
        """A single launch."""
        with self._watching():
            contender = self.contender(*entry)
            verify = partial(self._verifier, contender, contender.timed_attempt(), most_runs=1)
            return _with_cells(contender, self._outcome(verify, partial(contender, 0)))

    def peer(self, case: PeerCase) -> PeerFunction:
        """The library builds and tunes once for each problem."""
        if case not in self._peers:
            with self._watching():
                self._peers[case] = fastest_way(self.workload, case, self.copies, self.graph)
        return self._peers[case]

    def contender(self, case: AnyCase, artifact: Artifact | None) -> OwnKernel | Function:
        if isinstance(case, UserCase):
            return UserFunction(self.workload, case)
        if isinstance(case, ForeignCase):
            assert isinstance(case, PeerCase)
            return self.peer(case)
        assert artifact
        kernel = self.load(case, artifact)
        bind = partial(self.bind, kernel)
        return OwnKernel(self.workload, case, bind, kernel.resident, self.device)

    def _outcome(
        self, verify: Callable[[], Verdict], unverified: Callable[[], object] = lambda: None
    ) -> Outcome:
        if not self._settings.verification_enabled:
            unverified()
            wait_for(self.device)  # A fault then shows here.
            return Outcome("not_verified", _UNVERIFIED)
        verdict = verify()
        return Outcome("incorrect" if verdict.reason else "passed", verdict.reason, verdict)

    def _verify(self, contender: OwnKernel | Function) -> Verdict:
        if contender.case in self._verified:
            return self._verifier(contender, contender.timed_attempt())
        verdicts = []
        with closing(contender.attempts()) as attempts:
            for attempt in attempts:
                verdicts.append(self._verifier(contender, attempt))
                if verdicts[-1].reason:
                    return verdicts[-1]
        self._verified.add(contender.case)
        # An exact check has no bound to report.
        return max(verdicts, key=lambda verdict: verdict.bound or 0)

    def _time(self, contenders: Sequence[Contender], method: timing.Method) -> list[Outcome]:
        final, pace, others = method == timing.FINAL, self._settings.pace, self.other_processes()
        baseline = self.baselines.baseline if final else TimedBaseline()
        status_quo = self.baselines.status_quo if final else None
        timers, remarks = zip(*map(self._timer, contenders), strict=True)
        field = [baseline.timer, *timers] if baseline.timer else timers
        times = timing.paced(field, pace) if final else timing.measure(field, method)
        shared: dict[str, Any] = {
            "final": final,
            "l2": self._l2,
            "baseline": baseline.name,
            "baseline_time": times.pop(0) if baseline.timer else None,
            "status_quo": status_quo,
            "other_processes": max(others, self.other_processes()),
        }
        if any(isinstance(x, Function) for x in contenders):
            self.workload.refill()  # One that spoiled the data must not discredit the others.
        outcomes = []
        for contender, timer, taken, remark in zip(contenders, timers, times, remarks, strict=True):
            last = Attempt(timer.replay, contender.check, self.copies - 1)
            tracks = contender.tracks() if final else []  # Of the last launch that was timed.
            outcome = replace(
                self._outcome(partial(self._verifier, contender, last)), tracks=tracks
            )
            if outcome.disposition == "incorrect":
                outcome = replace(outcome, reason=f"after the timed replays, {outcome.reason}")
            else:
                how = "eager" if isinstance(timer, Eager) else "burst" if pace.is_burst else ""
                said = (remark, baseline.remark)
                outcome = replace(outcome, time=taken, method=how, remarks=said, **shared)
            outcomes.append(outcome)
        return outcomes

    def _timer(self, contender: Contender) -> tuple[Timer, str]:
        """With a remark, if it is no graph."""
        if not isinstance(contender, Function):
            return self.graph(contender), ""
        graph = contender.case.uncapturable or self._function_graph(contender)
        if isinstance(graph, str):
            remark = f"timed without a CUDA graph, so host time is included: {graph}"
            return Eager(contender, self.device, self._sensors), remark
        return graph, ""

    def _function_graph(self, function: Function) -> Timer | str:
        """Return a graph that is shown to hold all of the function's work, or why there is none."""
        function(0)
        spent = 0.0
        for copy in range(self.copies):  # A cache of answers is then full, and cannot pass below.
            start = time.perf_counter()
            function(copy)
            wait_for(self.device)  # Work on another stream would really run during the capture.
            spent += time.perf_counter() - start
            if spent > _CAPTURE_SECONDS:
                return f"a call takes {1000 * spent / (copy + 1):.0f} ms, too long to be captured"
        affordable = int(self.copies * _CAPTURE_SECONDS / spent)
        try:
            graph = self.graph(function, min(MAX_LAUNCHES, affordable))
        except CaptureFailed as failure:
            raise Uncapturable(f"its capture failed with {failure}") from None
        with closing(self.workload.other_data()) as checks:
            verdict = self._verifier(function, Attempt(graph.replay, next(checks), self.copies - 1))
        if verdict.reason:
            return "a graph of it gave a wrong result, as when it uses another stream or a cache"
        return graph


def _with_cells(contender: Contender, outcome: Outcome) -> Outcome:
    return replace(outcome, cells=contender.cells) if isinstance(contender, Function) else outcome


# What the runner calls.
_bench: Bench


def start(device: Device, runtime: Path, kind: type[Bench] = Bench) -> None:
    global _bench
    _bench = kind(device, runtime)


def open_problem(problem: Problem, settings: Settings) -> None:
    _bench.open(problem, settings)


def load(code: Impl | PeerCase) -> None:
    if isinstance(code, Impl):
        loading.load(code)
    else:
        _bench.peer(code)


def measure(entries: Sequence[Entry], method: timing.Method) -> list[Outcome]:
    return _bench.measure(entries, method)


def check(entries: Sequence[Entry]) -> list[Outcome]:
    return [*map(_bench.check, entries)]


def trace(entries: Sequence[Entry]) -> list[Outcome]:
    return [*map(_bench.trace, entries)]
