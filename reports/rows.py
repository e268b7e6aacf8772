"""A result as the cells of one row, for CSV and JSON alike."""

import shlex
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .. import __version__
from ..ops.protocol import Cells
from ..profiles.result import Result

HEAD = ("Problem", "Provider", "OperationKind", "Operation", "Disposition", "Status")
MEASURES = (
    *("Bytes", "Flops", "Flops/Byte", "Runtime", "GB/s", "GFLOPs"),  # cutlass_profiler's end here
    *("Baseline", "BaselineRuntime", "Speedup", "Spread", "Timing", "Error", "ErrorBound"),
    *(
        "Registers",
        "SpillBytes",
        "SharedBytes",
        "Device",
        "SmClock",
        "Reason",
        "Command",
        "Version",
    ),
)
TAIL = ("l2", "L2State", "Throttle")

_STATUS = {"failed": "internal", "not_supported": "not_supported"}


class Columns(NamedTuple):
    """An operation's own columns. Released ones never move: new ones are added to `last`."""

    before_measures: tuple[str, ...]
    after_measures: tuple[str, ...] = ()
    last: tuple[str, ...] = ()

    def header(self, labels: Sequence[str] = ()) -> list[str]:
        return [
            *labels,
            *HEAD,
            *self.before_measures,
            *MEASURES,
            *self.after_measures,
            *TAIL,
            *self.last,
        ]


def text(value: object) -> str:
    """A cell or a flag's value. Reading it back gives the same value."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return "" if value is None else str(value)


def command(operation: str, flags: Mapping[str, object]) -> str:
    words = (f"--{name}={text(value)}" for name, value in flags.items() if value is not None)
    return shlex.join(["tileprof", operation, *words])


def _rounded(value: float | None) -> float | None:
    return None if value is None else float(f"{value:.6g}")


def cells(result: Result) -> Cells:
    """What was not measured is None."""
    outcome, problem, case = result.outcome, result.problem, result.case
    row: Cells = {
        name: value if isinstance(value, int | float) else str(value)
        for name, value in result.flags.items()
    }
    row |= {
        "Problem": result.number,
        "Provider": "tileprof",
        "OperationKind": result.operation,
        "Operation": case.kernel.name if case else None,
        "Disposition": outcome.disposition,
        "Status": _STATUS.get(outcome.disposition, "success"),
        "Registers": result.resources.get("registers"),
        "SpillBytes": result.resources.get("spill_bytes"),
        "SharedBytes": result.resources.get("shared_bytes"),
        "Device": result.device or None,
        "Reason": outcome.reason or None,
        "Command": command(result.operation, result.flags),
        "Version": __version__,
        **(case.cells() if case else {}),
        **result.labels,
    }
    if problem:
        row |= {
            "Bytes": problem.bytes,
            "Flops": problem.flops,
            "Flops/Byte": problem.flops // problem.bytes,
        }
    if outcome.verdict:
        row |= {
            "Error": _rounded(outcome.verdict.error),
            "ErrorBound": _rounded(outcome.verdict.bound),
        }
    if problem and (time := outcome.time):
        row |= {
            "Runtime": _rounded(time.milliseconds),
            "GB/s": _rounded(problem.bytes / 2**30 / time.milliseconds * 1000),
            "GFLOPs": _rounded(problem.flops / time.milliseconds / 1e6),
            "Speedup": _rounded(outcome.speedup),
            "Spread": _rounded(time.spread),
            "Timing": "final" if outcome.final else "screened",
            "SmClock": time.sm_mhz,
            "L2State": outcome.l2,
            "Throttle": "+".join(time.throttles) or None,
        }
    if outcome.baseline_time:
        row |= {
            "Baseline": outcome.baseline,
            "BaselineRuntime": _rounded(outcome.baseline_time.milliseconds),
        }
    return row
