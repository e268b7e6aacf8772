"""A sweep: its builder and its GPUs, and the rows that they make of each problem."""

from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import as_completed
from contextlib import ExitStack
from itertools import chain, groupby
from typing import Any, Self

from ...ops.errors import TooLarge
from ...ops.hardware import accesses
from ...ops.protocol import Case, Kernel
from ..build.builder import Build, Builder, Compilers, LocalCompilers
from ..build.cache import Cache
from ..build.toolchain import installed
from ..device import Device
from ..impl.cases import AnyCase, ForeignCase, author
from ..impl.functions import Functions
from ..measure.result import FAULTS, Outcome, Result
from ..peers.cases import PeerCase
from ..peers.lineup import Lineup
from ..settings import Settings
from . import tuning
from .gpu_queue import GpuRunner, share_out
from .placement import locate
from .planner import Done, MakeRequest, Observer, Plan, Planner
from .point import Point
from .runner import Runner

ENUMERATED, _BUILT = Outcome("not_run", "enumerated only"), Outcome("not_run", "built only")
_FITS = Outcome("not_run", "its signature fits; a function is built when it runs")
_UNBUILT = Outcome("not_run", "the library builds its kernel when it runs")


class Sweep:
    """A context manager: no process that it starts outlives it."""

    def __init__(
        self,
        operation: str,
        settings: Settings,
        observer: Observer,
        functions: Functions | None = None,
        lineup: Lineup | None = None,
    ) -> None:
        self._functions, self._lineup = functions, lineup
        self._operation, self._settings, self._observer = operation, settings, observer
        self._row_flags = settings.row_flags()
        self._conflicts: dict[Kernel, int] = {}
        self._too_large, self._opened = "", list[GpuRunner]()

    def __enter__(self) -> Self:
        s, notice = self._settings, self._observer.notice
        with ExitStack() as stack:
            self._cache, self._cluster = Cache(s.cache_dir, s.cache_limit), None
            compilers: Compilers = LocalCompilers(s.jobs)
            if s.scheduler:
                from .cluster import Cluster

                self._cluster = stack.enter_context(Cluster(s.scheduler, self._cache))
            self.placement = placement = locate(s, notice, self._cluster)
            if self._lineup:
                self._lineup.start(placement.cards[0].target)
            if self._cluster and (
                placement.mode == "build" or not self._cluster.can_run(installed())
            ):
                compilers = self._cluster.compilers(s.jobs) or compilers
            if placement.mode != "enumerate" and (exposure := self._cache.exposure()):
                notice(f"Warning: {exposure}")
            unsaved = None if placement.mode == "build" else notice
            self.builder = Builder(
                self._cache, placement.arch, compilers, s.compile_timeout, unsaved
            )
            stack.callback(self.builder.close)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def results(
        self, make_request: MakeRequest, points: Iterable[Point], done: Done | None = None
    ) -> Generator[Result, None, None]:
        """Raises NothingValid if every point is refused, and after the last row, TooLarge if a
        problem was.
        """
        context = (self._settings, self.placement, self.builder, self._observer)
        planner = Planner(make_request, *context, done, self._functions, self._lineup)
        problems = planner.problems(points)
        gpus = self._opened = self._gpus()
        if len(gpus) > 1:
            jobs = ((number, list(plans)) for number, plans in problems)
            yield from share_out(jobs, gpus, lambda at, job: self._problem_rows(at, *job))
        else:
            for number, plans in problems:
                for rows in self._problem_rows(gpus[0] if gpus else None, number, plans):
                    yield from rows
        if self.placement.mode == "build":
            self._cache.make_portable()
        if self._too_large:
            raise TooLarge(self._too_large)

    def again(self, cases: list[Case], device: Device | None) -> list[Outcome]:
        """Run further cases of one problem, once the results are all out, on a row's own GPU."""
        gpu = next((x for x in self._opened if x.device == device), None)
        # Tuning would give only the fastest of them a final time.
        fields = [[case] for case in cases] if self._settings.tune else [cases]
        return [x for field in fields for x in self._outcomes(gpu, field, []).values()]

    def _gpus(self) -> list[GpuRunner]:
        gpus: list[GpuRunner] = []
        for device in self.placement.devices:
            if self._cluster:
                gpus.append(self._cluster.gpu(device, self.builder.artifact, self._settings))
            else:
                runtime = self._cache.runtime
                gpus.append(Runner(device, runtime, self.builder.artifact, self._settings))
            self._stack.callback(gpus[-1].close)
        return gpus

    def _problem_rows(
        self, gpu: GpuRunner | None, number: int, plans: Iterable[Plan]
    ) -> Iterator[list[Result]]:
        s = self._settings
        is_ranked = s.tune or s.best or (self._lineup and self._lineup.peers)
        if not (is_ranked or self._functions):
            for plan in plans:
                yield self._rows(gpu, number, [plan])
            return
        rows = self._rows(gpu, number, list(plans))
        if is_ranked:
            rows.sort(key=lambda row: (row.case is None, tuning.rank(row.outcome)))
        else:
            rows = _keywords_ranked(rows)
        yield _best_of_each(rows) if s.best else rows

    def _rows(self, gpu: GpuRunner | None, number: int, plans: list[Plan]) -> list[Result]:
        labels, rows = plans[0].point.labels, []
        for plan in plans:
            if plan.refusal:
                flags = {**plan.point.flags, **(plan.problem.cells() if plan.problem else {})}
                too_large = isinstance(plan.refusal, TooLarge)
                outcome = Outcome("not_supported", str(plan.refusal), too_large=too_large)
                rows.append(
                    Result(number, self._operation, flags, outcome, plan.problem, labels=labels)
                )
        cases = list(dict.fromkeys(case for plan in plans for case in plan.cases))
        foreign = _by_author(case for plan in plans for case in plan.foreign_cases)
        outcomes = self._outcomes(gpu, cases, foreign) if cases or foreign else {}
        for other in (case for plan in plans for case in plan.only_built):
            if failure := self._build(other).failure:
                outcomes[other] = Outcome("failed", failure)
        for case, outcome in outcomes.items():
            if self._is_left_out(case, outcome):
                continue
            flags = {**case.problem.cells(), **case.flags(), **self._row_flags}
            described = (case.problem, case, self._resources(case), labels)
            rows.append(Result(number, self._operation, flags, outcome, *described))
        for row in rows:
            if row.outcome.too_large:
                self._too_large = self._too_large or row.outcome.reason
        for _ in plans:
            self._observer.advanced()
        return rows

    def _is_left_out(self, case: AnyCase, outcome: Outcome) -> bool:
        if not (self._lineup and isinstance(case, PeerCase)) or outcome.too_large:
            return False
        is_refused = outcome.disposition == "not_supported"
        return is_refused and not self._lineup.keeps_refusal(case.name, outcome.reason)

    def _build(self, case: AnyCase) -> Build:
        return self.builder.submit(case.kernel).result()

    def _resources(self, case: AnyCase) -> dict[str, Any]:
        if not _is_built(case) or self.placement.mode == "enumerate":
            return {}
        record = dict(self._build(case).record)
        if isinstance(case, ForeignCase) or not record:
            return record
        notes, addressing = record.pop("accesses"), case.addressing()
        if case.kernel not in self._conflicts or accesses.depends_on_problem(notes, addressing):
            conflicts = self._conflicts[case.kernel] = accesses.worst_conflict(notes, addressing)
            return {**record, "bank_conflicts": conflicts}
        return {**record, "bank_conflicts": self._conflicts[case.kernel]}

    def _outcomes(
        self, gpu: GpuRunner | None, cases: list[Case], foreign: list[ForeignCase]
    ) -> dict[AnyCase, Outcome]:
        refused: dict[AnyCase, Outcome] = {
            x: Outcome("not_supported", x.refusal)
            for x in foreign
            if isinstance(x, PeerCase) and x.refusal
        }
        foreign = [case for case in foreign if case not in refused]
        every: list[AnyCase] = [*cases, *foreign]
        if self.placement.mode == "enumerate" or not every:
            return dict.fromkeys(every, ENUMERATED) | refused
        in_turn: Iterable[AnyCase] = chain(self._as_built(cases), foreign)
        ready = (case for case in in_turn if not (_is_built(case) and self._build(case).failure))
        found = gpu.outcomes(every, ready) if gpu else {x: _without_running(x) for x in ready}
        device = gpu.device if gpu else None
        return {
            case: found.get(case) or Outcome("failed", self._build(case).failure, device=device)
            for case in every
        } | refused

    def _as_built(self, cases: list[Case]) -> Iterator[Case]:
        futures = {case: self.builder.submit(case.kernel) for case in cases}
        for done in as_completed(set(futures.values())):
            yield from (case for case, future in futures.items() if future is done)


def _is_built(case: AnyCase) -> bool:
    """Whether that happens ahead of its run."""
    return bool(case.selected) if isinstance(case, PeerCase) else not author(case)


def _without_running(case: AnyCase) -> Outcome:
    return _BUILT if _is_built(case) else _UNBUILT if isinstance(case, PeerCase) else _FITS


def _by_author(cases: Iterable[ForeignCase]) -> list[ForeignCase]:
    """Return each once, and those of one author together."""
    groups: dict[str, dict[ForeignCase, None]] = {}
    for case in cases:
        groups.setdefault(case.author, {})[case] = None
    return [*chain.from_iterable(groups.values())]


def _keywords_ranked(rows: list[Result]) -> list[Result]:
    """tileprof's rows keep their order. Each function's follow, the fastest first."""
    ranked: list[Result] = []
    for name, own in groupby(rows, lambda row: author(row.case)):
        ranked += sorted(own, key=lambda row: tuning.rank(row.outcome) if name else ())
    return ranked


def _best_of_each(ranked: list[Result]) -> list[Result]:
    """Keep the first row of each author, and every fault, for the exit code."""
    best = {author(row.case): row for row in reversed(ranked)}
    return [
        row for row in ranked if row is best[author(row.case)] or row.outcome.disposition in FAULTS
    ]
