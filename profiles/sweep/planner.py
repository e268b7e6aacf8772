"""From a sweep's points to their cases, whose kernels build ahead of their turn."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, groupby, islice
from typing import Any, Protocol

from ...ops.catalog import OPERATIONS
from ...ops.errors import MachineError, Refusal, TooLarge
from ...ops.hardware.targets import Card
from ...ops.peer import NeedsPeer, NotInLibrary
from ...ops.protocol import Buildable, Case, Problem, Request
from ...ops.verify.footprint import footprint
from ..build.builder import Builder
from ..impl.cases import ForeignCase
from ..impl.functions import Functions
from ..peers.cases import PeerCase
from ..peers.lineup import Lineup
from ..settings import Settings
from .placement import Placement
from .point import NothingValid, Point

LOOKAHEAD = 1000  # points that are resolved, and whose kernels build, ahead of the one being run

MakeRequest = Callable[[Mapping[str, Any]], Request]


class Done(Protocol):
    """Which rows an earlier run has made."""

    def has_point(
        self, point: Point, problem: Problem | None, cases: Sequence[Case] | None
    ) -> bool:
        """It is asked before the cases are chosen, with None. A refused point has none."""

    def has_foreign(self, point: Point, case: ForeignCase) -> bool: ...

    def count_point(self) -> None:
        """Of one that only peers have rows for."""


class Observer(Protocol):
    """Called from any thread."""

    def notice(self, text: str) -> None: ...

    def planned(self, problems: int, kernels: int, missing: int, complete: bool) -> None:
        """What lies ahead; only the start of it unless `complete`."""

    def built(self) -> None:
        """One missing kernel is done."""

    def advanced(self) -> None:
        """One point is done."""


@dataclass
class Plan:
    point: Point
    problem: Problem | None = None
    cases: list[Case] = field(default_factory=list)
    only_built: list[Case] = field(
        default_factory=list
    )  # for other cards, --any_m or a finished point
    foreign_cases: list[ForeignCase] = field(default_factory=list)
    refusal: Refusal | TooLarge | None = None
    done: bool = False

    @property
    def kernels(self) -> Iterator[Buildable]:
        yield from (case.kernel for case in (*self.cases, *self.only_built))
        yield from (
            x.selected for x in self.foreign_cases if isinstance(x, PeerCase) and x.selected
        )


class Planner:
    def __init__(
        self,
        make_request: MakeRequest,
        settings: Settings,
        placement: Placement,
        builder: Builder,
        observer: Observer,
        done: Done | None,
        functions: Functions | None,
        lineup: Lineup | None = None,
    ) -> None:
        self._functions, self._lineup, self._last_problem = functions, lineup, object()
        self._make_request, self._settings, self._placement = make_request, settings, placement
        self._builder, self._observer, self._done = builder, observer, done
        self._lookahead = LOOKAHEAD // 10 if settings.tune else LOOKAHEAD
        self._submitted: set[Buildable] = set()
        self._any_valid = self._told_of_cache = False

    def problems(self, points: Iterable[Point]) -> Iterator[tuple[int, Iterator[Plan]]]:
        """Each problem's number and plans. If every point is refused, this raises: at once in a
        short sweep, and else after the last.
        """
        plans = map(self._plan, points)
        ahead = deque(islice(plans, self._lookahead + 1))
        first = ahead[0]
        if len(ahead) <= self._lookahead:
            self._require_valid(first)
        self._announce(ahead)
        groups = groupby(self._building_ahead(first, ahead, plans), key=_problem_key)
        return ((number, group) for number, (_, group) in enumerate(groups, 1))

    def _require_valid(self, first: Plan) -> None:
        if self._any_valid:
            return
        assert first.refusal
        if isinstance(first.refusal, TooLarge):
            raise first.refusal
        raise NothingValid(first.point, first.refusal)

    def _plan(self, point: Point) -> Plan:
        plan, done = Plan(point, refusal=point.refusal), self._done
        fills_cache = self._placement.mode == "build"  # A row does not show that this cache has it.
        try:
            if not point.refusal:
                request = self._make_request(point.flags)
                plan.problem = request.problem
                plan.done = bool(done and done.has_point(point, plan.problem, None))
                if fills_cache or not plan.done:
                    self._fill(plan, request)
                plan.only_built += self._for_any_m(plan.problem)
        except (Refusal, TooLarge) as refusal:
            plan.refusal = refusal.with_traceback(None)
        if done and not plan.done:
            plan.done = done.has_point(point, plan.problem, plan.cases)
        self._any_valid |= plan.done or bool(plan.cases)
        if plan.problem and not isinstance(plan.refusal, TooLarge):
            foreign = [
                *self._users_cases(plan, plan.problem),
                *self._peers_cases(plan, plan.problem),
            ]
            plan.foreign_cases = [x for x in foreign if not (done and done.has_foreign(point, x))]
        if done and not (plan.done or plan.cases or plan.refusal or plan.foreign_cases):
            plan.done = True
            done.count_point()
        if plan.done:
            plan.only_built += plan.cases if fills_cache else []
            plan.cases, plan.refusal = [], None
        return plan

    def _users_cases(self, plan: Plan, problem: Problem) -> Sequence[ForeignCase]:
        """They go with the first of a problem's points, even if no kernel of ours fits that."""
        if not self._functions:
            return []
        is_first, self._last_problem = _problem_key(plan) != self._last_problem, _problem_key(plan)
        return self._functions.cases(problem) if is_first else []

    def _peers_cases(self, plan: Plan, problem: Problem) -> Sequence[ForeignCase]:
        """A peer's kernel makes a point valid. Without any, its refusal may say more than ours."""
        if not (self._lineup and self._lineup.peers):
            return []
        point, card, ours = plan.point, self._placement.cards[0], plan.refusal
        flags = {name: x for name, x in point.flags.items() if name != point.family_flag}
        cases, has_kernel, theirs = self._lineup.entrants(problem, flags, card)
        self._any_valid |= has_kernel
        if isinstance(ours, NeedsPeer) and has_kernel:
            plan.refusal = None
        elif isinstance(ours, NeedsPeer) and theirs:
            plan.refusal = theirs
            return [case for case in cases if not (case.refusal and case.peer.selection)]
        elif ours and isinstance(theirs, NotInLibrary) and card.target.has_tcgen05:
            plan.refusal = NotInLibrary(f"{ours}\n{theirs}", theirs.fix)
        return cases

    def _fill(self, plan: Plan, request: Request) -> None:
        cases, *others = (self._choose(request, card) for card in self._placement.cards)
        for gpu in self._placement.devices:
            needed = footprint(request.problem.stored_bytes, max(1, self._settings.workspace_count))
            if needed > gpu.memory_bytes:
                raise TooLarge.of(request.problem, needed, f"{gpu.name} has {gpu.memory_bytes:,}")
        plan.cases, plan.only_built = cases, list(chain.from_iterable(others))

    def _for_any_m(self, problem: Problem) -> Iterator[Case]:
        if self._settings.any_m and (any_m := OPERATIONS[problem.operation].any_m):
            for card in self._placement.cards:
                yield from any_m(problem, card, self._settings.any_m)

    def _choose(self, request: Request, card: Card) -> list[Case]:
        s, builder = self._settings, self._builder
        cases = (
            [*request.candidates(card, s.tune_budget)] if s.tune else [next(request.ranked(card))]
        )
        if builder.can_compile or self._placement.mode == "enumerate":
            return cases
        cached = [case for case in cases if builder.is_cached(case.kernel)]
        if len(cached) == len(cases):
            return cases
        others = (case for case in request.ranked(card) if builder.is_cached(case.kernel))
        cached = cached or list(islice(others, len(cases)))
        if not cached:
            arch = self._placement.arch
            what = "the same command" if card.target.name == arch else "each enumerated Command"
            raise MachineError(
                f"the cache holds no kernel for {request.problem.size_label} with these flags, and "
                f"nvidia-cutlass-dsl is not installed; where it is, run {what} with "
                f"--mode=build --arch={arch}, and bring that cache"
            )
        if not self._told_of_cache:
            self._told_of_cache = True
            self._observer.notice(
                f"There is no compiler here, so for {request.problem.size_label}, and wherever "
                "else a kernel is missing, the choice is made among the kernels in the cache."
            )
        return cached

    def _announce(self, ahead: deque[Plan]) -> None:
        kernels = {kernel for plan in ahead for kernel in plan.kernels}
        builds = self._placement.mode != "enumerate"
        missing = sum(not self._builder.is_cached(kernel) for kernel in kernels) if builds else 0
        problems = sum(
            1
            for _ in groupby((x for x in ahead if x.foreign_cases or not x.done), key=_problem_key)
        )
        self._observer.planned(problems, len(kernels), missing, len(ahead) <= self._lookahead)

    def _building_ahead(
        self, first: Plan, ahead: deque[Plan], rest: Iterator[Plan]
    ) -> Iterator[Plan]:
        """Half the plans are used up, then as many are made: taking turns one by one is slower."""
        for plan in ahead:
            self._submit(plan)
        try:
            for plan in rest:
                self._submit(plan)
                ahead.append(plan)
                if len(ahead) > self._lookahead:
                    yield from (ahead.popleft() for _ in range(self._lookahead // 2))
        except MachineError:
            yield from ahead  # what was resolved before it can still run
            raise
        yield from ahead
        self._require_valid(first)

    def _submit(self, plan: Plan) -> None:
        if self._placement.mode == "enumerate":
            return
        for kernel in plan.kernels:
            if kernel not in self._submitted:
                self._submitted.add(kernel)
                missing = not self._builder.is_cached(kernel)
                future = self._builder.submit(kernel)
                if missing:
                    future.add_done_callback(lambda _: self._observer.built())


def _problem_key(plan: Plan) -> object:
    return plan.problem or id(plan), plan.point.labels
