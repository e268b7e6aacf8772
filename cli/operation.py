"""What the command line knows about an operation, and the points that its flags span."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..ops.protocol import Request
from ..reports.rows import Columns
from .values import Flag, Values


@dataclass(frozen=True)
class Operation:
    name: str
    help: str
    problem_flags: Sequence[Flag]
    kernel_flags: Sequence[Flag]
    report_flags: Sequence[Flag]  # accepted for cutlass_profiler's sake; they choose nothing
    columns: Columns
    legend: str
    make_request: Callable[[Mapping[str, Any]], Request]
    suites: Mapping[str, Sequence[Mapping[str, str]]]

    @property
    def flags(self) -> dict[str, Flag]:
        """In the order of a sweep, the fastest first: one problem's kernels are neighbours."""
        return {
            flag.name: flag
            for flag in (*self.kernel_flags, *self.problem_flags, *self.report_flags)
        }

    def axes(self, texts: Mapping[str, Sequence[str]]) -> dict[str, Values]:
        """The values of each flag that is given and chooses something. All are checked."""
        values = {
            name: flag.read(texts[name]) for name, flag in self.flags.items() if texts.get(name)
        }
        for flag in self.report_flags:
            values.pop(flag.name, None)
        return values

    def points(self, axes: Mapping[str, Values]) -> Iterator[dict[str, Any]]:
        names = [name for name in self.flags if name in axes]
        shown = [
            flag.name for flag in (*self.problem_flags, *self.kernel_flags) if flag.name in axes
        ]
        for point in _product(names, axes):
            yield {name: point[name] for name in shown if point[name] is not None}


def _product(names: Sequence[str], axes: Mapping[str, Values]) -> Iterator[dict[str, Any]]:
    """Unlike `itertools.product`, this lists no axis."""
    if not names:
        yield {}
        return
    for rest in _product(names[1:], axes):
        for value in axes[names[0]]:
            yield {**rest, names[0]: value}
