"""Many problems at once: the rows of a file or a suite, crossed with the command line's flags."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from ..ops.errors import BadValue, Refusal
from ..ops.flags.kernel_names import Flags, Ignoring, Pattern
from ..ops.flags.problem_fields import ProblemFlag, Role
from ..ops.flags.values import MAX_POINTS, Given, Values, lookup
from ..ops.hardware.targets import Card
from ..ops.mending import Mended, as_texts
from ..ops.operation import Operation
from ..ops.protocol import Case, Problem, Request
from ..profiles.flags.arguments import Arguments
from ..profiles.flags.options import Options
from ..profiles.sweep.point import Point
from ..reports.labels import OWN_LABELS, TOKENS
from ..reports.read.model import model_entries
from ..reports.read.problems import Entry, file_entries, label_name
from ..reports.read.text_file import read_text
from .one_family import in_one_family

_MAX_NOTICES = 20
_MAX_STEADIED = 1024  # kernels of one problem; a wider sweep is a search

Notice = Callable[[str], None]


class Axis(NamedTuple):
    name: str
    length: int


class Space:
    """All points of a run. They are counted at once, and made one at a time."""

    def __init__(self, arguments: Arguments, notice: Notice) -> None:
        operation, flags, options = arguments
        self._operation, self._notice, self._told = operation, notice, set[str]()
        self._foreign = options.format == "blocks" or "min_cc" in flags
        given = operation.axes(_with_files(operation, flags, options))
        entries, tags = (
            _entries(operation, options, given, notice),
            _tags(operation, options, notice),
        )
        self._listed_flags = {name for entry in entries for name in entry.axes}
        for name in given:
            if name in self._listed_flags:
                notice(f"--{name} replaces the {name} of the listed problems.")
        self._entries = [_overridden(x, given, tags) for x in entries]
        self.ignored = list(self._patterns_of(options.ignore_kernels))
        self.labels = list(self._entries[0].labels)
        self.size = sum(math.prod(map(len, entry.axes.values())) for entry in self._entries)
        if self.size > MAX_POINTS:
            raise Refusal(
                f"these lists and ranges span {self.size:,} points; the limit is {MAX_POINTS:,}"
            )
        self._given = given
        self.is_listed = bool(self._listed_flags)
        self._card: Card | None = None
        if path := options.problems or options.testlist_file:
            source = "the DataFrame" if isinstance(path, bytes) else path.name
            self._check_sizes(source, entries[0].labels, is_test_list=not options.problems)

    def _check_sizes(self, source: str, labels: Mapping[str, str], is_test_list: bool) -> None:
        """A list that gives only some sizes may mean other problems than the defaults make of it.

        It is taken if it starts with m, and has no other numbers that could be the missing sizes.
        """
        flags = self._operation.problem_flags
        sizes = [x for x in flags if isinstance(x, ProblemFlag) and x.role == Role.SIZE]
        listed = [x.name for x in sizes if x.name in self._listed_flags]
        absent = (x for x in sizes if listed and x.name not in {*listed, *self._given})
        if not (missing := [x for x in absent if self._is_open(x)]):
            return
        lack = (
            f"{source} gives {' and '.join(listed)} but no {' or '.join(x.name for x in missing)}"
        )
        defaults = " ".join(f"--{x.name}={x.default}" for x in missing)
        has_numbers = any(x.isdigit() for name, x in labels.items() if name not in OWN_LABELS)
        if (has_numbers or missing[0] == sizes[0]) and not is_test_list:
            raise Refusal(f"{lack}; give each a column of that name or a flag, as in {defaults}")
        self._notice(f"{lack}, so its problems have {defaults}.")

    def _is_open(self, size: ProblemFlag) -> bool:
        """Otherwise it follows from other flags, and they refuse all values but one."""
        operation = self._operation
        try:
            point = next(operation.points(self._entries[0].axes))
            for value in (size.default, 2 * size.default):
                operation.make_request(operation.own_flags({**point, size.name: value}))
        except Refusal:
            return False
        return True

    @property
    def label_texts(self) -> set[str]:
        return {text for entry in self._entries for text in entry.labels.values()}

    def label_values(self, name: str) -> list[str]:
        return [*dict.fromkeys(entry.labels.get(name, "") for entry in self._entries)]

    def entries(
        self, also: Collection[str] = ()
    ) -> Iterator[tuple[dict[str, Any], dict[str, str], list[Problem]]]:
        """Yield each row of the list, at each set of values of the problem's flags that it sweeps.

        With those values, and the values of `also`, come its labels and the problems there.
        """
        operation = self._operation
        names = [flag.name for flag in (*operation.problem_flags, *operation.form_flags)]
        for entry in self._entries:
            swept = [x for x in names if len(entry.axes.get(x, ())) > (x not in also)]
            found: dict[tuple[Any, ...], tuple[dict[str, str], dict[Problem, None]]] = {}
            for flags in operation.points(entry.axes):
                point = self._point(flags, entry)
                _, problems = found.setdefault(tuple(map(flags.get, swept)), (point.labels, {}))
                with suppress(Refusal):
                    if not point.refusal:
                        problems[self.make_request(point.flags).problem] = None
            for values, (labels, problems) in found.items():
                yield dict(zip(swept, values, strict=True)), labels, [*problems]

    @property
    def swept(self) -> list[Axis]:
        """What varies: the problem's flags, then the kernel's. Listed problems are one axis, ""."""
        operation, listed = self._operation, len(self._entries) > 1
        axes = self._given if listed else self._entries[0].axes
        flags = (flag.name for flag in (*operation.problem_flags, *operation.kernel_flags))
        found = [Axis(name, len(axes[name])) for name in flags if len(axes.get(name, ())) > 1]
        rows = Axis("", self.size // math.prod(x.length for x in found))
        return [rows, *found] if listed else found

    def make_request(self, flags: Flags) -> Request:
        request = self._operation.make_request(flags)
        return Ignoring(request, self.ignored) if self.ignored else request

    def problems(self) -> Iterator[Problem]:
        """That of each point that describes one."""
        for point in self:
            with suppress(Refusal):
                if not point.refusal:
                    yield self.make_request(point.flags).problem

    def first_case(self, point: Point, card: Card) -> Case:
        """The cost model's choice. Raises Refusal if there is none."""
        if point.refusal:
            raise point.refusal
        return next(self.make_request(point.flags).ranked(card))

    def case_for(self, card: Card, flags: Flags) -> Case:
        """The same for some flags, which may also be in the form of a case's."""
        return next(self.make_request(self._operation.read_point(flags)).ranked(card))

    def is_mended_by(self, mended: Mended, card: Card) -> bool:
        """Whether the first point's changes mend the command line too, and lose no problem."""
        operation, changes, first = self._operation, mended.changes, self._entries[0].axes
        for name in {flag.name for flag in operation.problem_flags} & changes.keys():
            usual = [*islice(first.get(name, ()), 1)]
            each = (entry.axes.get(name, ()) for entry in self._entries)
            if any([*islice(axis, 2)] != usual for axis in each):
                return False
        if any(not text and name in self._listed_flags for name, text in changes.items()):
            return False
        try:
            axes = {name: x for name, x in first.items() if name not in changes}
            axes |= operation.axes({name: [text] for name, text in changes.items() if text})
            flags = operation.own_flags(next(operation.points(axes)))
            if self.ignored:
                self.first_case(Point(flags, {}), card)
        except Refusal:
            return False
        return as_texts(flags) == mended.flags

    def __iter__(self) -> Iterator[Point]:
        for entry in self._entries:
            axes = entry.axes
            points = (self._point(flags, entry) for flags in self._operation.points(axes))
            own = (len(axes[x.name]) for x in self._operation.kernel_flags if x.name in axes)
            if self._card and 1 < (kernels := math.prod(own)) <= _MAX_STEADIED:
                choose = partial(self.first_case, card=self._card)
                while of_problem := [*islice(points, kernels)]:
                    yield from in_one_family(
                        of_problem, self._operation.family_flag, choose, self._tell
                    )
            yield from points

    def keep_to_one_family(self, card: Card) -> None:
        """From now on, do so among the kernels of each problem."""
        self._card = card

    def _point(self, flags: dict[str, Any], entry: Entry) -> Point:
        labels = entry.labels
        if "rows_per_token" in self._listed_flags and labels.get(TOKENS) == "":
            labels = {**labels, TOKENS: str(flags["m"])}
        try:
            own = self._operation.own_flags(flags, self._tell, self._foreign)
        except Refusal as refusal:
            return Point(flags, labels, refusal)
        return Point(own, labels, entry.refusal)

    def _tell(self, line: str) -> None:
        if line not in self._told and len(self._told) < _MAX_NOTICES:
            self._told.add(line)
            self._notice(line)

    def _patterns_of(self, names: Sequence[str]) -> Iterator[Pattern]:
        for item in filter(None, names):
            try:
                yield self._operation.read_name(item)
            except BadValue as error:
                self._notice(f"--ignore-kernels={item} is matched only against names: {error}.")
                yield Pattern(item)


def _entries(
    operation: Operation, options: Options, replaced: Mapping[str, Values], notice: Notice
) -> list[Entry]:
    lists = [
        name for name in ("suite", "model", "problems", "testlist_file") if getattr(options, name)
    ]
    if len(lists) > 1:
        raise Refusal(f"--{lists[0]} and --{lists[1]} both list the problems; give one of them")
    if options.suite is not None:
        return [_suite_entry(operation, row) for row in _suite(operation, options.suite)]
    if options.model:
        tp, ep = options.tp or 1, options.ep or 1
        return model_entries(
            operation, options.model, tp, ep, replaced, bool(options.training), notice
        )
    if path := options.problems or options.testlist_file:
        return file_entries(operation, path, replaced, notice, named=not options.problems)
    return [Entry({}, {})]


def _suite(operation: Operation, name: str) -> Sequence[Mapping[str, str]]:
    if not operation.suites:
        raise Refusal(f"--suite={name}: `tileprof {operation.name}` has no built-in lists")
    try:
        return lookup(name, operation.suites, "value")
    except BadValue as error:
        raise Refusal(f"--suite={name}: {error}") from None


def _suite_entry(operation: Operation, row: Mapping[str, str]) -> Entry:
    axes = operation.axes({name: [text] for name, text in row.items()})
    return Entry(axes, {name: text for name, text in row.items() if name not in operation.flags})


def _overridden(entry: Entry, given: Mapping[str, Values], tags: Mapping[str, str]) -> Entry:
    own = {name: x for name, x in given.items() if name not in entry.untouched_by}
    return entry._replace(axes={**entry.axes, **own}, labels={**tags, **entry.labels, **tags})


def _with_files(operation: Operation, flags: Given, options: Options) -> Given:
    """Add the values of the flags that have a file of their own."""
    more = {}
    if path := options.kernels_file:
        more["kernels"] = [*flags.get("kernels", ()), *_lines(path, "kernel")]
    if path := options.problem_sizes_file:
        if "problem_sizes" not in operation.flags:
            raise Refusal(
                f"--problem_sizes_file lists groups, which `tileprof {operation.name}` lacks"
            )
        if "problem_sizes" in flags:
            raise Refusal("--problem_sizes and --problem_sizes_file both list the groups; give one")
        more["problem_sizes"] = ["".join(f"[{x}]" for x in _lines(path, "group"))]
        try:
            operation.flags["problem_sizes"].parse(more["problem_sizes"][0])
        except BadValue as error:
            raise Refusal(f"{path}: {error}") from None
    return {**flags, **more}


def _lines(path: Path, noun: str) -> list[str]:
    lines = [line.strip(' \t",;') for line in read_text(path).splitlines()]
    listed = [line for line in lines if line and not line.startswith("#")]
    if not listed:
        raise Refusal(f"{path} names no {noun}")
    return listed


def _tags(operation: Operation, options: Options, notice: Notice) -> dict[str, str]:
    tags = {}
    for given, value in options.tags:
        name = label_name(operation, given)
        if not given or name in tags:
            raise Refusal(
                f"--tags={given}:{value}: give each tag a name of its own, as in gpu:h200,run:2"
            )
        if name != given:
            notice(f"{given} is a column already, so the tag is written as {name}.")
        tags[name] = value
    return tags
