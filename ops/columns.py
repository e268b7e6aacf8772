"""The columns of a results file, and a value as the text of a cell."""

from collections.abc import Sequence
from typing import NamedTuple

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

# Groups of columns that all operations have, each in its `last` at the place of its release.
COMMON = ("seed", "TimingMethod", "BankConflicts", "PeakShare", "PeakLimit", "DeviceId", "Warning")
PROVENANCE = ("RunDate", "DriverVersion", "CudaVersion", "TorchVersion", "DslVersion")
IMPL = ("impl", "impl_arg")
PEERS = ("peers", "PeerVersion")


class Columns(NamedTuple):
    """An operation's own columns. Released ones never move: a new one goes at the end of `last`."""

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
    kind = type(value)
    if kind is bool:
        return "true" if value else "false"
    if kind is float:
        return repr(value).removesuffix(".0")
    return "" if value is None else str(value)
