"""What a whole run came to. It keeps counts, not rows."""

import math
from collections import Counter, defaultdict

from ...profiles.impl.cases import author
from ...profiles.measure.result import FAULTS, Result
from ...profiles.peers.cases import PeerCase
from ..rows import Row

_MAX_REASONS = 5
_SEEN, _HAS_KERNEL, _TIMED = 1, 2, 3
_OPEN_PROBLEMS = 1024  # rows of several GPUs come mixed


class _Standing:
    """How the best row of each problem did against the baseline."""

    def __init__(self) -> None:
        self._best: dict[int, Result] = {}
        self._worst: Result | None = None
        self._log_sum, self._problems = 0.0, 0

    def add(self, result: Result) -> None:
        if _ratio(result) > _ratio(self._best.get(result.number)):
            self._best[result.number] = result
        if len(self._best) > _OPEN_PROBLEMS:
            self._count(self._best.pop(next(iter(self._best))))

    def _count(self, best: Result) -> None:
        self._log_sum += math.log(_ratio(best))
        self._problems += 1
        self._worst = min(self._worst or best, best, key=_ratio)

    def line(self, name: str) -> str:
        while self._best:
            self._count(self._best.popitem()[1])
        if not (self._problems > 1 and self._worst and self._worst.problem):
            return ""
        return (
            f"{f'{name} against' if name else 'Against'} {self._worst.outcome.baseline} over "
            f"{self._problems:,} problems: geometric mean "
            f"{math.exp(self._log_sum / self._problems):.3f}, worst {_ratio(self._worst):.3f} "
            f"({self._worst.problem.size_label})."
        )


class _Race:
    """How our best row of each problem did against the best peer's.

    Where there are peers, a problem's rows come together.
    """

    def __init__(self) -> None:
        self._number, self._best = 0, dict[bool, Result]()  # by whether it is a peer's
        self._worst: tuple[float, Result] | None = None
        self._log_sum, self._problems = 0.0, 0

    def add(self, result: Result) -> None:
        if result.number != self._number:
            self._count()
            self._number = result.number
        is_peers = isinstance(result.case, PeerCase)
        if result.outcome.final and (is_peers or not author(result.case)):
            self._best[is_peers] = min(self._best.get(is_peers, result), result, key=_time)

    def _count(self) -> None:
        ours, theirs = self._best.pop(False, None), self._best.pop(True, None)
        if ours and theirs:
            ratio = _time(theirs) / _time(ours)
            self._log_sum += math.log(ratio)
            self._problems += 1
            if not self._worst or ratio < self._worst[0]:
                self._worst = ratio, theirs

    def lines(self) -> list[str]:
        self._count()
        if not (self._worst and (problem := self._worst[1].problem)):
            return []
        ratio, name = self._worst[0], author(self._worst[1].case)
        if self._problems == 1:
            return [f"Against the best peer, {name}: {ratio:.3f} ({problem.size_label})."]
        return [
            f"Against the best peer over {self._problems:,} problems: geometric mean "
            f"{math.exp(self._log_sum / self._problems):.3f}, worst {ratio:.3f} "
            f"({problem.size_label}, {name})."
        ]


class Summary:
    def __init__(self) -> None:
        self._dispositions: Counter[str] = Counter()
        self._skipped: Counter[str] = Counter()
        self._seen, self._warned = bytearray(), 0  # how far each problem got
        self._standings: dict[str, _Standing] = defaultdict(_Standing)  # by the kernels' author
        self._race = _Race()

    @property
    def has_faults(self) -> bool:
        return any(self._dispositions[fault] for fault in FAULTS)

    @property
    def without_kernel(self) -> int:
        return self._seen.count(_SEEN)

    @property
    def without_time(self) -> int:
        return self.without_kernel + self._seen.count(_HAS_KERNEL)

    def write(self, row: Row) -> None:
        result, outcome = row.result, row.result.outcome
        self._seen.extend(bytes(max(0, result.number + 1 - len(self._seen))))
        is_refused = isinstance(result.case, PeerCase) and outcome.disposition == "not_supported"
        has_kernel = result.case and not is_refused
        state = _TIMED if outcome.time else _HAS_KERNEL if has_kernel else _SEEN
        self._seen[result.number] = max(state, self._seen[result.number])
        self._warned += bool(outcome.other_processes)
        self._dispositions[outcome.disposition] += 1
        if outcome.disposition == "not_supported":
            reason = f"{author(result.case)}: " * is_refused + outcome.reason
            known = reason in self._skipped or len(self._skipped) < _MAX_REASONS
            self._skipped[reason if known else "other reasons"] += 1
        self._standings[author(result.case)].add(result)
        self._race.add(result)

    def close(self) -> None:
        pass

    def lines(self) -> list[str]:
        lines = [line for name, x in self._standings.items() if (line := x.line(name))]
        if self._skipped or self.has_faults:
            counts = (
                f"{count:,} {name.replace('_', ' ')}" for name, count in self._dispositions.items()
            )
            lines.append(f"Rows: {', '.join(counts)}.")
            lines += [f"  {count:,} skipped: {reason}" for reason, count in self._skipped.items()]
        if self._warned:
            lines.append(
                f"Warning: the GPU was shared while {self._warned:,} of the rows were timed."
            )
        return lines + self._race.lines()


def _time(result: Result) -> float:
    return result.outcome.time.milliseconds if result.outcome.time else math.inf


def _ratio(result: Result | None) -> float:
    return result.outcome.speedup or 0 if result else 0
