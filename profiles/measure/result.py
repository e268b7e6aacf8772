"""What is known about one kernel on one problem: a row."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ...ops.protocol import Cells, Problem
from ...ops.verify.workload import Verdict
from ..impl.cases import AnyCase

if TYPE_CHECKING:
    from ...ops.timeline import Track
    from ..device import Device
    from .timing import Time

FAULTS = ("incorrect", "failed")


@dataclass(frozen=True)
class Outcome:
    disposition: str  # passed, incorrect, failed, not_verified, not_run or not_supported
    reason: str = ""
    verdict: Verdict | None = None
    time: Time | None = None
    final: bool = False  # rather than screened
    baseline: str = ""
    baseline_time: Time | None = None
    l2: str = ""  # the state that the rotation of buffers reached
    method: str = ""  # of timing, if it is not tileprof's own
    status_quo: tuple[str, Time] | None = None
    other_processes: int = 0  # that had the GPU open meanwhile
    remarks: tuple[str, ...] = ()  # what else a reader of the figures must know
    transcript: str = ""  # what a user's function printed, and its traceback
    device: Device | None = None
    too_large: bool = False
    tracks: Sequence[Track] = ()  # of a build that records a timeline
    cells: Cells = field(default_factory=dict)  # what a peer knows of its row only once it runs

    @property
    def warning(self) -> str:
        others = self.other_processes
        shared = f"{others} other {'process' if others == 1 else 'processes'} had the GPU open"
        checked = self.verdict.remark if self.verdict else ""
        return "; ".join(filter(None, [shared if others else "", checked, *self.remarks]))

    @property
    def speedup(self) -> float | None:
        if not (self.final and self.time and self.baseline_time):
            return None
        return self.baseline_time.milliseconds / self.time.milliseconds


@dataclass(frozen=True)
class Result:
    number: int  # of the problem, from 1
    operation: str
    flags: Cells  # those that give this row again
    outcome: Outcome
    problem: Problem | None = None  # None if the flags describe none
    case: AnyCase | None = None
    resources: dict[str, Any] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)

    @property
    def device(self) -> str:
        return self.outcome.device.name if self.outcome.device else ""

    @property
    def peak_share(self) -> tuple[str, float] | None:
        """The peak that limits the problem, and how much of it the kernel reached."""
        gpu, time = self.outcome.device, self.outcome.time
        shares = (
            gpu.peak_shares(self.problem, time.milliseconds)
            if gpu and time and self.problem
            else {}
        )
        return max(shares.items(), key=lambda pair: pair[1], default=None)
