"""A result as the cells of one row, for CSV and JSON alike."""

import shlex
from collections.abc import Iterable, Mapping
from functools import lru_cache
from time import gmtime, strftime
from typing import Any

from ..ops.catalog import OPERATIONS
from ..ops.columns import text
from ..ops.errors import Refusal
from ..ops.hardware.targets import Card, Target, known_cards
from ..ops.mending import Mended, as_texts, mended
from ..ops.peer import NotInLibrary
from ..ops.protocol import Cells
from ..profiles.device import installed_version, own_card
from ..profiles.measure.result import Result
from ..profiles.sweep.point import NothingValid
from ..version import __version__
from .labels import printable

_STATUS = {"failed": "internal", "not_supported": "not_supported"}

# A sweep's rows repeat most of their values, and looking them up is several times as fast.
_text = lru_cache(maxsize=4096, typed=True)(text)


@lru_cache(maxsize=4096, typed=True)
def _word(name: str, value: object) -> str:
    return shlex.quote(f"--{name}={text(value)}") if text(value) else ""


def flag_words(names: Iterable[str], values: Iterable[Any]) -> str:
    """Quoted for a shell. A flag without a value is left out."""
    return " ".join(filter(None, map(_word, names, values)))


def command(operation: str, flags: Mapping[str, object]) -> str:
    return f"tileprof {operation} {flag_words(flags, flags.values())}".rstrip()


class Mendable(Refusal):
    """It offers the command of one point. A caller that has the user's words may offer those."""

    def __init__(self, cause: str, mended: Mended, card: Card, command: str, scope: str) -> None:
        self._cause, self.mended, self.card, self.command = cause, mended, card, command
        super().__init__(self.offering(command, scope).reason)

    def offering(self, command: str, scope: str = "") -> Refusal:
        changes = [
            f"{_word(name, new)} in place of {old}"
            if old and new
            else f"with {_word(name, new)}"
            if new
            else f"without {_word(name, old)}"
            for name, (old, new) in self.mended.computation.items()
        ]
        other = changes and f"The command below changes the computation: {'; '.join(changes)}."
        lines = (self._cause, other, scope, f"This works: {command}")
        return Refusal("\n".join(line for line in lines if line))

    def __reduce__(self) -> tuple[Any, ...]:
        return Refusal, (self.reason,)


def with_nearest_command(name: str, error: NothingValid, target: Target | None) -> Refusal:
    """`name` is a subcommand, and ends in an operation's name."""
    point, operation = error.point, OPERATIONS[name.split()[-1]]
    card = known_cards(target)[0] if target else own_card()
    arch = {"arch": target and (target.card or target.name)}
    if isinstance(error.refusal, NotInLibrary):
        flags = as_texts({**point.flags, **error.refusal.fix})
        changes = dict(
            flags.items() - as_texts(point.flags).items() - {("peers", flags.get("peers"))}
        )
        own = {x: flags[x] for x in point.flags}
        found, offered = Mended(own, changes, {}), command(name, {**flags, **arch})
    elif nearest := mended(operation, point.flags, error.refusal, card):
        found, offered = nearest, command(name, {**nearest.flags, **arch})
    else:
        return error.refusal
    labels = printable(", ".join(f"{x} {value}" for x, value in point.labels.items()))
    scope = f"The command below is for the first point alone{f' ({labels})' * bool(labels)}."
    return Mendable(error.refusal.reason, found, card, offered, scope)


class Row:
    """A result, with the cells that all writers share."""

    def __init__(self, result: Result) -> None:
        self.result, self.cells = result, _cells(result)

    def __getitem__(self, column: str) -> str:
        return text(self.cells.get(column))

    def texts(self, columns: Iterable[str]) -> list[str]:
        return [*map(_text, map(self.cells.get, columns))]


def _rounded(value: float | None) -> float | None:
    return None if value is None else float(f"{value:.6g}")


def _provenance(result: Result) -> Cells:
    """A kernel may be built on one machine and run on another, and neither need be this one."""
    gpu = result.outcome.device
    return {
        "RunDate": strftime("%Y-%m-%d", gmtime()),
        "DriverVersion": (gpu and gpu.driver_version) or None,
        "CudaVersion": gpu and gpu.cuda_version,
        "TorchVersion": (gpu.torch_version if gpu else installed_version("torch")) or None,
        "DslVersion": result.resources.get("dsl")
        or installed_version("nvidia-cutlass-dsl")
        or None,
    }


def _cells(result: Result) -> Cells:
    """What was not measured is None."""
    outcome, problem, case = result.outcome, result.problem, result.case
    row: Cells = dict(result.flags)
    if not case:  # these are as they were given
        row = {name: x if isinstance(x, int | float) else str(x) for name, x in row.items()}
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
        "BankConflicts": result.resources.get("bank_conflicts"),
        "Device": result.device or None,
        "DeviceId": outcome.device and outcome.device.id,
        "Warning": outcome.warning or None,
        "Reason": outcome.reason or None,
        "Command": command(result.operation, result.flags),
        "Version": __version__,
        **_provenance(result),
        **(case.cells() if case else {}),
        **(result.resources.get("cells") or {}),
        **outcome.cells,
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
            "TimingMethod": outcome.method or "settled" if outcome.final else None,
        }
    if peak := result.peak_share:
        row |= {"PeakLimit": peak[0], "PeakShare": _rounded(peak[1])}
    if outcome.status_quo:
        name, time = outcome.status_quo
        row[f"{name.title()}Runtime"] = _rounded(time.milliseconds)
    if outcome.baseline_time:
        row |= {
            "Baseline": outcome.baseline,
            "BaselineRuntime": _rounded(outcome.baseline_time.milliseconds),
        }
    return row
