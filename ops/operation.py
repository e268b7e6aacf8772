"""An operation as plain data, and the points that its flags span."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from .calls import CallReaders
from .columns import Columns, text
from .errors import Refusal
from .explain.analysis import Analysis, Mend
from .flags.kernel_names import Flags, Pattern
from .flags.sections import HelpSections
from .flags.synonyms import Synonym
from .flags.values import Flag, Follows, Given, Values
from .hardware.targets import Card
from .model_list import ModelRows
from .peer import Peer
from .protocol import Case, Request
from .verify.workload import Workload

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class Operation:
    name: str
    help: str
    problem_flags: Sequence[Flag]
    kernel_flags: Sequence[Flag]
    help_sections: HelpSections
    columns: Columns
    make_request: Callable[[Flags], Request]
    read_name: Callable[[str], Pattern]  # raises BadValue
    notices: Callable[[Flags], Iterable[str]]  # on one point's flags; each is shown once
    workload: Callable[[Any, torch.device, int], Workload]  # of a problem, in so many copies
    analysis: Callable[[Any, Card], Analysis]  # into a case, for `explain`
    example: Callable[[Any], str]  # Python that calls `kernel` on a problem, and checks it
    legend: str = ""  # under a table
    family_flag: str = ""  # A sweep over other kernel flags keeps to one value of it, if it can.
    report_flags: Sequence[Flag] = ()  # accepted for cutlass_profiler's sake; they choose nothing
    # These give a problem in another form, and have no columns. `in_own_terms` replaces them at
    # each point, and may give a notice.
    form_flags: Sequence[Flag] = ()
    in_own_terms: Callable[[Flags, Callable[[str], None]], Flags] = lambda flags, notice: flags
    aliases: Mapping[str, str] = field(default_factory=dict)
    synonyms: Mapping[str, Synonym] = field(default_factory=dict)
    # Further values of --operation, each with the values of flags that it means.
    other_names: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    # The cases whose kernels a callable needs to run a problem at these m, on a card.
    any_m: Callable[[Any, Card, Iterable[int]], Sequence[Case]] | None = None
    has_timelines: bool = False  # Some of its cases can record their warps' time.
    call_readers: CallReaders | None = None
    mends: Callable[[Any], Iterable[Mend]] = lambda problem: ()  # that might make it faster
    suites: Mapping[str, Sequence[Mapping[str, str]]] = field(default_factory=dict)
    model_rows: ModelRows | None = None
    peers: Mapping[str, Peer] = field(default_factory=dict)

    @cached_property
    def flags(self) -> dict[str, Flag]:
        """In the order of a sweep, the fastest first: one problem's kernels are neighbours."""
        return {
            flag.name: flag
            for flag in (
                *self.kernel_flags,
                *self.problem_flags,
                *self.form_flags,
                *self.report_flags,
            )
        }

    def axes(self, given: Given) -> dict[str, Values]:
        """The values of each flag that is given and chooses something. All are checked."""
        values = {
            name: flag.read(given[name]) for name, flag in self.flags.items() if given.get(name)
        }
        for flag in self.report_flags:
            if (reported := values.pop(flag.name, None)) and flag.means:
                first, *others = (flag.means.get(value, {}) for value in reported)
                if any(other != first for other in others):
                    raise Refusal(f"the values of --{flag.name} mean unlike problems; give one")
                values |= {name: self.flags[name].read([word]) for name, word in first.items()}
        return values

    def points(self, axes: Mapping[str, Values]) -> Iterator[dict[str, Any]]:
        names = [name for name in self.flags if name in axes]
        shown = [
            flag.name
            for flag in (*self.form_flags, *self.problem_flags, *self.kernel_flags)
            if flag.name in axes
        ]
        for point in _product(names, axes):
            yield {name: value for name in shown if (value := _followed(name, point)) is not None}

    def read_point(self, flags: Flags) -> dict[str, Any]:
        """Read one value of each flag from its text, as a command line's would be."""
        (point,) = self.points(self.axes({name: [text(x)] for name, x in flags.items()}))
        return point

    def own_flags(
        self, point: Flags, notice: Callable[[str], None] = lambda line: None, foreign: bool = False
    ) -> dict[str, Any]:
        """Replace a point's kernel name and `form_flags` by what they mean. It raises Refusal.

        `foreign` says that the flags were written for cutlass_profiler.
        """
        if (pattern := point.get("kernels")) is not None:
            point = pattern.applied({name: x for name, x in point.items() if name != "kernels"})
            foreign |= "tileprof" not in pattern.text
            for line in pattern.notices:
                notice(f"{pattern}: {line}.")
        for line in self.notices({**point, "foreign": foreign}):
            notice(line)
        return dict(self.in_own_terms(point, notice))


def _followed(name: str, point: Flags) -> Any:
    """A size that follows an open one is open too, and so gets the same default."""
    value, seen = point[name], [name]
    while isinstance(value, Follows):
        if value.flag in seen:
            raise Refusal(
                f"--{seen[-1]}={value.flag} follows itself; give one of the sizes a number"
            )
        seen.append(value.flag)
        value = point.get(value.flag)
    return value


def _product(names: Sequence[str], axes: Mapping[str, Values]) -> Iterator[dict[str, Any]]:
    """Unlike `itertools.product`, this lists no axis."""
    if not names:
        yield {}
        return
    for rest in _product(names[1:], axes):
        for value in axes[names[0]]:
            yield {**rest, names[0]: value}
