"""Builds the kernels that a model is about to need, in parallel, and says so."""

from collections.abc import Callable, Sequence
from pathlib import Path

from ..ops.hardware.targets import Card
from ..ops.protocol import Case
from ..profiles.call import gpu
from ..reports.terminal.progress import show_builds


def build(
    cases_for: Callable[[Card], Sequence[Case]], cache_dir: Path | None, index: int | None = None
) -> None:
    gpu.build_ahead(cases_for, cache_dir, index, show_builds)
