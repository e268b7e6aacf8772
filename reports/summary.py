"""What a whole run came to. It keeps counts, not rows."""

import math
from collections import Counter

from ..profiles.result import FAULTS, Result

_MAX_REASONS = 5


class Summary:
    def __init__(self) -> None:
        self._dispositions: Counter[str] = Counter()
        self._skipped: Counter[str] = Counter()
        self._best: Result | None = None  # of the problem in hand
        self._worst: Result | None = None
        self._log_sum, self._problems = 0.0, 0

    @property
    def has_faults(self) -> bool:
        return any(self._dispositions[fault] for fault in FAULTS)

    def write(self, result: Result) -> None:
        outcome = result.outcome
        self._dispositions[outcome.disposition] += 1
        if outcome.disposition == "not_supported":
            known = outcome.reason in self._skipped or len(self._skipped) < _MAX_REASONS
            self._skipped[outcome.reason if known else "other reasons"] += 1
        if self._best and self._best.number != result.number:
            self.close()
        if _ratio(result) > _ratio(self._best):
            self._best = result

    def close(self) -> None:
        if self._best:
            self._log_sum += math.log(_ratio(self._best))
            self._problems += 1
            self._worst = min(self._worst or self._best, self._best, key=_ratio)
            self._best = None

    def lines(self) -> list[str]:
        lines = []
        if self._problems > 1 and self._worst and self._worst.problem:
            mean = math.exp(self._log_sum / self._problems)
            lines.append(
                f"Against {self._worst.outcome.baseline} over {self._problems:,} problems: "
                f"geometric mean {mean:.3f}, worst {_ratio(self._worst):.3f} "
                f"({self._worst.problem.size_label})."
            )
        if self._skipped or self.has_faults:
            counts = (
                f"{count:,} {name.replace('_', ' ')}" for name, count in self._dispositions.items()
            )
            lines.append(f"Rows: {', '.join(counts)}.")
            lines += [f"  {count:,} skipped: {reason}" for reason, count in self._skipped.items()]
        return lines


def _ratio(result: Result | None) -> float:
    return result.outcome.speedup or 0 if result else 0
