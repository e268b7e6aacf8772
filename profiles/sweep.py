"""A sweep: resolve each point, build ahead, and measure one problem after another."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from concurrent.futures import as_completed
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import chain, groupby, islice
from typing import Any, Protocol

from ..ops.errors import MachineError, Refusal
from ..ops.protocol import Case, Problem, Request
from ..ops.targets import Card
from . import timing, tuning
from .builder import Build, Builder
from .cache import Cache
from .points import NothingValid, Point
from .result import FAULTS, Outcome, Result
from .runner import Runner
from .settings import Settings, Site

LOOKAHEAD = 1000  # points that are resolved, and whose kernels build, ahead of the one being run


class Observer(Protocol):
    def notice(self, text: str) -> None: ...

    def planned(self, problems: int, kernels: int, missing: int, complete: bool) -> None:
        """What lies ahead; only the start of it unless `complete`."""

    def built(self) -> None:
        """One missing kernel is done. Called from any thread."""

    def advanced(self) -> None:
        """One point is done."""


@dataclass
class _Plan:
    point: Point
    problem: Problem | None = None
    cases: list[Case] = field(default_factory=list)
    for_other_cards: list[Case] = field(default_factory=list)
    refusal: Refusal | None = None


class Sweep:
    def __init__(
        self,
        operation: str,
        make_request: Callable[[Mapping[str, Any]], Request],
        settings: Settings,
        site: Site,
        observer: Observer,
    ) -> None:
        self._operation, self._make_request = operation, make_request
        self._settings, self._site, self._observer = settings, site, observer
        self._cache = Cache(settings.cache_dir)
        self._builder = Builder(self._cache, site.arch, settings.jobs, settings.compile_timeout)
        self._runner: Runner | None = None
        self._submitted: set[object] = set()

    def results(self, points: Iterable[Point]) -> Generator[Result, None, None]:
        """Raises NothingValid if every point is refused: before any row, in a short sweep."""
        with ExitStack() as stack:
            stack.callback(self._builder.close)
            plans = map(self._plan, points)
            ahead = deque(islice(plans, LOOKAHEAD + 1))
            first, valid = ahead[0], any(plan.cases for plan in ahead)
            if valid or len(ahead) > LOOKAHEAD:
                self._announce(ahead)
                if self._site.device:
                    s = self._settings
                    self._runner = Runner(self._site.device, self._cache, s.l2, s.timeout)
                    stack.callback(self._runner.close)
                groups = groupby(self._building_ahead(ahead, plans), key=_problem_key)
                for number, (_, group) in enumerate(groups, 1):
                    for result in self._problem_results(number, group):
                        valid = valid or result.case is not None
                        yield result
            if not valid:
                assert first.refusal
                raise NothingValid(first.point, first.refusal)
            if self._site.mode == "build":
                self._cache.make_portable()

    def _plan(self, point: Point) -> _Plan:
        plan = _Plan(point)
        try:
            request = self._make_request(point.flags)
            plan.problem = request.problem
            plan.cases, *others = (self._choose(request, card) for card in self._site.cards)
            plan.for_other_cards = list(chain.from_iterable(others))
        except Refusal as refusal:
            plan.refusal = refusal
        return plan

    def _choose(self, request: Request, card: Card) -> list[Case]:
        s, builder = self._settings, self._builder
        cases = (
            [*request.candidates(card, s.tune_budget)] if s.tune else [next(request.ranked(card))]
        )
        if builder.can_compile or self._site.mode == "enumerate":
            return cases
        cached = [case for case in cases if builder.is_cached(case.kernel)]
        if len(cached) == len(cases):
            return cases
        others = (case for case in request.ranked(card) if builder.is_cached(case.kernel))
        cached = cached or list(islice(others, len(cases)))
        if not cached:
            arch = self._site.arch
            what = "the same command" if card.target.name == arch else "each enumerated Command"
            raise MachineError(
                f"{self._cache.folder} holds no kernel for {request.problem.size_label} with these "
                f"flags, and nvidia-cutlass-dsl is not installed; where it is, run {what} with "
                f"--mode=build --arch={arch}, and bring that cache"
            )
        self._observer.notice(
            f"{request.problem.size_label}: there is no compiler here, so the choice was made "
            "among the kernels in the cache."
        )
        return cached

    def _announce(self, ahead: deque[_Plan]) -> None:
        kernels = {case.kernel for plan in ahead for case in (*plan.cases, *plan.for_other_cards)}
        builds = self._site.mode != "enumerate"
        missing = sum(not self._builder.is_cached(kernel) for kernel in kernels) if builds else 0
        problems = sum(1 for _ in groupby(ahead, key=_problem_key))
        self._observer.planned(problems, len(kernels), missing, len(ahead) <= LOOKAHEAD)

    def _building_ahead(self, ahead: deque[_Plan], rest: Iterator[_Plan]) -> Iterator[_Plan]:
        for plan in ahead:
            self._submit(plan)
        for plan in rest:
            self._submit(plan)
            ahead.append(plan)
            yield ahead.popleft()
        yield from ahead

    def _submit(self, plan: _Plan) -> None:
        if self._site.mode == "enumerate":
            return
        for kernel in (case.kernel for case in (*plan.cases, *plan.for_other_cards)):
            if kernel not in self._submitted:
                self._submitted.add(kernel)
                missing = not self._builder.is_cached(kernel)
                future = self._builder.submit(kernel)
                if missing:
                    future.add_done_callback(lambda _: self._observer.built())

    def _problem_results(self, number: int, plans: Iterable[_Plan]) -> Iterator[Result]:
        s = self._settings
        if not (s.tune or s.best):
            for plan in plans:
                yield from self._rows(number, [plan])
            return
        rows = sorted(self._rows(number, list(plans)), key=lambda row: tuning.rank(row.outcome))
        rows.sort(key=lambda row: row.case is None)
        # A fault is never hidden: it decides the exit code.
        yield from (
            x for i, x in enumerate(rows) if not (s.best and i) or x.outcome.disposition in FAULTS
        )

    def _rows(self, number: int, plans: list[_Plan]) -> Iterator[Result]:
        site, point = self._site, plans[0].point
        for plan in plans:
            if plan.refusal:
                flags = {**plan.point.flags, **(plan.problem.cells() if plan.problem else {})}
                outcome = Outcome("not_supported", plan.refusal.reason)
                yield Result(
                    number, self._operation, flags, outcome, plan.problem, labels=point.labels
                )
        outcomes = self._outcomes(
            list(dict.fromkeys(case for plan in plans for case in plan.cases))
        )
        for case in (case for plan in plans for case in plan.for_other_cards):
            if failure := self._build(case).failure:
                outcomes[case] = Outcome("failed", failure)
        for case, outcome in outcomes.items():
            flags = {**case.problem.cells(), **case.flags(), "l2": self._settings.l2}
            if self._settings.target:
                flags["arch"] = self._settings.target.name
            yield Result(
                *(number, self._operation, flags, outcome, case.problem, case),
                resources={} if site.mode == "enumerate" else self._build(case).resources,
                device=site.device.name if site.device else "",
                labels=point.labels,
            )
        for _ in plans:
            self._observer.advanced()

    def _build(self, case: Case) -> Build:
        return self._builder.submit(case.kernel).result()

    def _outcomes(self, cases: list[Case]) -> dict[Case, Outcome]:
        mode, runner = self._site.mode, self._runner
        if mode == "enumerate":
            return dict.fromkeys(cases, Outcome("not_run", "enumerated only"))
        ready = (case for case in self._as_built(cases) if not self._build(case).failure)
        if runner is None:
            outcomes = dict.fromkeys(ready, Outcome("not_run", "built only"))
        elif mode == "trace":
            outcomes = {case: runner.trace(case) for case in ready}
        elif self._settings.tune:
            outcomes = tuning.tune(cases, ready, runner.measure)
        else:
            outcomes = {case: runner.measure([case], timing.FINAL)[0] for case in ready}
        return {
            case: outcomes.get(case) or Outcome("failed", self._build(case).failure)
            for case in cases
        }

    def _as_built(self, cases: list[Case]) -> Iterator[Case]:
        futures = {case: self._builder.submit(case.kernel) for case in cases}
        for done in as_completed(set(futures.values())):
            yield from (case for case, future in futures.items() if future is done)


def _problem_key(plan: _Plan) -> object:
    return plan.problem or id(plan), plan.point.labels
