"""What the bench checks and times: tileprof's kernels, baselines, users' functions and peers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from functools import partial
from typing import Any, NamedTuple

import torch

from ...ops.protocol import Case, Cells
from ...ops.timeline import Track
from ...ops.verify.workload import Baseline, Check, Trial, Verdict, Workload
from ..impl import loading
from ..impl.cases import ForeignCase, UserCase

Bind = Callable[[tuple[Any, ...]], Callable[[], None]]  # from a kernel's arguments to its launch
_POISONED_BLOCKS = 3


class Attempt(NamedTuple):
    """A launch, and the check of what it leaves in one copy of the outputs."""

    launch: Callable[[], object]
    check: Check
    copy: int = 0


def returned(result: object) -> tuple[object, ...]:
    """Return a function's results. Several come as a tuple or a list."""
    return tuple(result) if isinstance(result, tuple | list) else (result,)


class Contender(ABC):
    returns_result = False  # rather than writing it to the workload's outputs
    is_repeated = False  # even if it is right, to see whether its result varies

    def __init__(self, workload: Workload) -> None:
        self.workload = workload

    @abstractmethod
    def __call__(self, copy: int) -> object:
        """Enqueue one launch on the numbered copy of the timed data."""

    def prepare(self) -> None:
        """Make the outputs ready for a check or a timed block. This is not timed."""
        for output in self.workload.outputs.values():
            output.poison()

    def check(self, copy: int) -> Verdict:
        return self.workload.check(None, copy)

    def tracks(self) -> list[Track]:
        """The timeline of the last launch, if it records one."""
        return []

    def timed_attempt(self) -> Attempt:
        return Attempt(partial(self, 0), self.check)

    def attempts(self) -> Generator[Attempt, None, None]:
        """All that it must pass before it is timed."""
        yield self.timed_attempt()


class OwnKernel(Contender):
    def __init__(
        self, workload: Workload, case: Case, bind: Bind, resident: int, device: torch.device
    ) -> None:
        super().__init__(workload)
        self.case, self.bind = case, bind
        self._scratch = torch.zeros(case.scratch_bytes(resident), dtype=torch.uint8, device=device)
        self.context = (self._scratch.data_ptr(), resident)
        self._bound: dict[int, Callable[[], None]] = {}

    def __call__(self, copy: int) -> None:
        if copy not in self._bound:
            self._bound[copy] = self.bind(self.workload.arguments(self.case, copy, *self.context))
        self._bound[copy]()

    def check(self, copy: int) -> Verdict:
        return self.workload.check(self.case, copy)

    def tracks(self) -> list[Track]:
        return self.case.tracks(self._scratch)

    def _attempt(self, trial: Trial) -> Attempt:
        return Attempt(self.bind(trial.arguments), lambda copy: trial.check())

    def attempts(self) -> Generator[Attempt, None, None]:
        with closing(self.workload.exact_trials(self.case, *self.context)) as trials:
            for trial in trials:
                yield self._attempt(trial)
        yield self.timed_attempt()


class Library(Contender):
    """A baseline. It fills the outputs, or returns new tensors."""

    def __init__(self, workload: Workload, baseline: Baseline) -> None:
        super().__init__(workload)
        self.name, self._baseline = baseline.name, baseline

    def __call__(self, copy: int) -> object:
        result = self._baseline.run(copy)
        self.returns_result = any(
            isinstance(x, torch.Tensor) and not output.holds(x)
            for x, output in zip(returned(result), self.workload.outputs.values(), strict=False)
        )
        return result

    def prepare(self) -> None:
        super().prepare()
        self._baseline.prepare()

    def check(self, copy: int) -> Verdict:
        return (self._baseline.check or super().check)(copy)


class Function(Contender):
    """Others' code, which takes torch's tensors."""

    is_repeated = True

    def __init__(self, workload: Workload, case: ForeignCase, returns_result: bool) -> None:
        super().__init__(workload)
        self.case, self.returns_result = case, returns_result
        self.cells: Cells = {}

    def __call__(self, copy: int) -> object:
        result = self.bound(copy)()
        return result if self.returns_result else None

    @abstractmethod
    def bound(self, copy: int) -> Callable[[], object]:
        """The call alone."""

    def prepare(self) -> None:
        """Also poison the blocks that torch hands out next, which may hold an earlier answer."""
        super().prepare()
        if self.returns_result:
            with suppress(torch.OutOfMemoryError):
                outputs = [*self.workload.outputs.values()] * _POISONED_BLOCKS
                blocks = [torch.empty_like(output.bytes(0)) for output in outputs]
                for block, output in zip(blocks, outputs, strict=True):
                    block.fill_(output.poison_byte)

    def attempts(self) -> Generator[Attempt, None, None]:
        """The data changes in place, so that no answer that was kept can pass."""
        yield self.timed_attempt()
        with closing(self.workload.other_data()) as checks:
            for check in checks:
                yield Attempt(partial(self, 0), check)


class UserFunction(Function):
    def __init__(self, workload: Workload, case: UserCase) -> None:
        super().__init__(workload, case, case.form.output is None)
        self._form = case.form
        self._function = partial(
            loading.call, loading.load(case.impl), **{x.name: x.value for x in case.keywords}
        )

    def bound(self, copy: int) -> Callable[[], object]:
        """Its tensors are new views, since a function may reshape them in place."""
        self.workload.configure_torch()
        tensors = self.workload.tensors(copy)
        positional, named = self._form.arguments(self.case.problem.call, tensors)
        return partial(self._function, *positional, **named)
