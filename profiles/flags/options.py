"""The flags that say how a sweep is run and reported. Each is one field of `Options`."""

# ruff: noqa: RUF009 (the calls in the dataclass make its fields)

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple

from ...ops.errors import BadValue, Refusal
from ...ops.flags.values import MAX_POINTS, Values, booleans, integers, items, lookup, notation
from ...ops.hardware.targets import Target, find_target
from ..impl.cases import Impl
from ..impl.flags import read_impls, read_keywords
from ..settings import MODES, Pace, Settings

Reader = Callable[[Any], Any]  # of a word of the command line or a Python value; raises BadValue


class Option(NamedTuple):
    name: str
    parse: Reader
    metavar: str  # "BOOL" for a switch, which may stand without a value
    help: str  # one without help is hidden
    section: str
    repeats: bool  # it is read as a list, to which each occurrence adds; else the last one counts

    def read(self, occurrences: Sequence[Any]) -> Any:
        values = []
        for given in occurrences:
            try:
                values.append(self.parse(given))
            except BadValue as error:
                raise Refusal(f"--{self.name}={given}: {error}") from None
        return tuple(x for some in values for x in some) if self.repeats else values[-1]


def _switch(value: Any) -> bool:
    word = notation(value).lower()
    return booleans({"y": "true", "n": "false", "": "false"}.get(word, word))[0]


def _whole(least: int, most: int) -> Reader:
    def read(value: Any) -> int:
        word = notation(value)
        if not (re.fullmatch(r"\+?[0-9_]{0,19}[0-9]", word) and least <= int(word) <= most):
            raise BadValue(f"give a whole number from {least} to {most:,}")
        return int(word)

    return read


def _seconds(value: Any) -> float:
    try:
        seconds = float(notation(value))
    except ValueError:
        seconds = 0
    if not 0 < seconds <= 1e6:
        raise BadValue("give a number of seconds above 0, and up to 1,000,000")
    return seconds


def _name(*names: str, **aliases: str) -> Reader:
    known = {**{name: name for name in names}, **aliases}
    return lambda value: lookup(notation(value), known, "value", names)


def _target(value: Any) -> Target:
    return find_target(notation(value))


def _path(value: Any) -> Path:
    return Path(notation(value))


def _table(value: Any) -> Path | bytes:
    """The Python API gives a DataFrame as the bytes of a CSV."""
    return value if isinstance(value, bytes) else _path(value)


def _config(value: Any) -> Path:
    return _path(value) / "config.json" if os.path.isdir(_path(value)) else _path(value)


def _folder(value: Any) -> Path:
    if _path(value).is_file():
        raise BadValue("this is a file; name a folder")
    return _path(value)


def _byte_count(value: Any) -> int:
    from ..build.cache import byte_count

    if not (count := byte_count(notation(value))):
        raise BadValue("give a size such as 500M")
    return count


def _devices(value: Any) -> tuple[int, ...]:
    words = [*items(list(value[:10_000]) if isinstance(value, range) else value)]
    if not all(re.fullmatch(r"[0-9]{1,4}", word) for word in words):
        raise BadValue("give a list of GPU numbers such as 0,1")
    numbers = tuple(map(int, words))
    if len(set(numbers)) < len(numbers):
        raise BadValue("this names a GPU twice, and two runs on it would slow each other")
    return numbers


def _sizes(value: Any) -> Values:
    return Values([integers()(item) for item in items(value)])


def _tags(value: Any) -> list[tuple[str, str]]:
    """A mapping's values are taken whole, with any commas."""
    if isinstance(value, Mapping):
        pairs = [(str(name), str(text)) for name, text in value.items()]
    else:
        pairs = [item.partition(":")[::2] for item in items(value)]
    return [(name.strip(), text.strip()) for name, text in pairs]


def _section(title: str) -> Callable[..., Any]:
    def declare(parse: Reader, metavar: str, help: str = "", repeats: bool = False) -> Any:
        metadata = {"option": Option("", parse, metavar, help, title, repeats)}
        return field(default=() if repeats else None, metadata=metadata)

    return declare


_sweep, _output, _method, _machine = map(_section, ("Sweep", "Output", "Method", "Machine"))
_AMOUNT = _whole(0, 10**7)


@dataclass(frozen=True, eq=False, repr=False)
class Options:
    """None stands for a flag that is left out."""

    problems: Path | bytes | None = _sweep(_table, "FILE", "A CSV of flags, a trace or a log.")
    suite: str | None = _sweep(notation, "NAME", "A built-in list of problems.")
    model: Path | None = _sweep(_config, "FILE", "The layers of a Hugging Face config.json.")
    tp: int | None = _sweep(_whole(1, 4096), "N", "Split those layers over so many GPUs. [1]")
    ep: int | None = _sweep(_whole(1, 4096), "N", "Share whole experts among so many GPUs. [1]")
    training: bool | None = _sweep(_switch, "BOOL", "List the layers' gradients too.")
    kernels_file: Path | None = _sweep(_path, "FILE", "More patterns for --kernels, one a line.")
    problem_sizes_file: Path | None = _sweep(
        _path, "FILE", "A grouped GEMM's groups, one mxnxk a line."
    )
    testlist_file: Path | None = _sweep(_path, "FILE", "As --problems, with kernels in column 1.")
    ignore_kernels: tuple[str, ...] = _sweep(
        items, "PATTERNS", "Kernels never to choose.", repeats=True
    )
    impl: tuple[Impl, ...] = _sweep(
        read_impls, "FILE.py:NAME", "Also check and time this function of yours.", repeats=True
    )
    impl_arg: tuple[tuple[str, list[Any]], ...] = _sweep(
        read_keywords, "NAME=1,2", "A keyword of that function, to sweep.", repeats=True
    )
    peers: tuple[str, ...] = _sweep(
        items, "NAMES", "Also check and time these libraries' kernels.", repeats=True
    )
    tune: bool | None = _sweep(_switch, "BOOL", "Measure candidates within the flags; rank them.")
    tune_budget: int | None = _sweep(
        _whole(1, 2**63), "N", f"Most candidates. [{Settings.tune_budget}]"
    )
    best: bool | None = _sweep(_switch, "BOOL", "Keep one row for each problem.")
    any_m: Values | None = _sweep(_sizes, "N:N", "Also build what a callable needs for these m.")
    mode: str | None = _sweep(
        _name(*MODES, dry_run="enumerate", dry="enumerate"),
        "NAME",
        "profile, build, enumerate or trace. [profile, or build]",
    )

    format: str | None = _output(
        _name("table", "csv", "json", "blocks"), "NAME", "table, csv, json or blocks."
    )
    output: Path | None = _output(_path, "FILE", "Also write the rows to this CSV file.")
    append: bool | None = _output(_switch, "BOOL", "Add to that file.")
    resume: bool | None = _output(_switch, "BOOL", "Run only what that file lacks, and add it.")
    tags: tuple[tuple[str, str], ...] = _output(
        _tags, "NAME:TEXT", "Columns that lead each row.", repeats=True
    )
    plot: Path | None = _output(_path, "FILE", "Draw the sweep, as PNG or SVG.")
    emit: Path | None = _output(_path, "DIR", "Write each kernel's PTX and cubin, and a script.")
    why: bool | None = _output(
        _switch, "BOOL", "Say what bounds each kernel, and time a better one."
    )
    timeline: Path | None = _output(_path, "FILE", "Trace a Hopper kernel's warps, for Perfetto.")
    junit_output: Path | None = _output(_path, "FILE", "Write the rows as JUnit test cases.")
    sort_results_flops_per_sec: bool | None = _output(_switch, "BOOL", "The fastest row first.")
    sort_results_flops_per_byte: bool | None = _output(_switch, "BOOL")
    verbose: bool | None = _output(_switch, "BOOL")

    l2: str | None = _method(
        _name("cold", "warm"), "cold|warm", "Rotate buffers past L2, or not. [cold]"
    )
    workspace_count: int | None = _method(_whole(0, 4096), "N", "Or rotate this many.")
    profiling_iterations: int | None = _method(
        _AMOUNT, "N", "Time one burst, as cutlass_profiler does."
    )
    warmup_iterations: int | None = _method(_AMOUNT, "N", "Launches before the timing.")
    sleep_duration: int | None = _method(_AMOUNT, "MS", "A pause before those.")
    profiling_duration: int | None = _method(_AMOUNT, "MS")
    min_iterations: int | None = _method(_AMOUNT, "N")
    verification_enabled: bool | None = _method(_switch, "BOOL", "=false checks nothing.")
    profiling_enabled: bool | None = _method(_switch, "BOOL", "=false times nothing.")

    arch: Target | None = _machine(
        _target, "NAME", "A target (sm_80) or a card (H200). [the GPU's, else sm_90a]"
    )
    devices: tuple[int, ...] | None = _machine(
        _devices, "N,N", "Share the sweep among these GPUs. [0]"
    )
    scheduler: str | None = _machine(notation, "ADDRESS", "Or among this Dask cluster's workers.")
    cache_dir: Path | None = _machine(
        _folder, "DIR", "Folder of built kernels. [TILEPROF_CACHE_DIR, else the user's cache]"
    )
    cache_limit: int | None = _machine(
        _byte_count, "SIZE", "Of the kernels in it. [TILEPROF_CACHE_LIMIT, else 1G]"
    )
    jobs: int | None = _machine(_whole(1, 1024), "N", "Compilers at once. [by cores and memory]")
    timeout: float | None = _machine(_seconds, "S", f"For each kernel's run. [{Settings.timeout}]")
    compile_timeout: float | None = _machine(
        _seconds, "S", f"For each build. [{Settings.compile_timeout}]"
    )

    # These are taken for cutlass_profiler's sake.
    verification_required: bool | None = _method(_switch, "BOOL")
    error_on_no_match: bool | None = _sweep(_switch, "BOOL")
    error_if_nothing_is_profiled: bool | None = _sweep(_switch, "BOOL")
    enable_best_kernel_for_fixed_shape: bool | None = _sweep(_switch, "BOOL")
    enable_kernel_performance_search: bool | None = _sweep(_switch, "BOOL")
    operation: str | None = _sweep(notation, "NAME")

    def settings(self, notice: Callable[[str], None]) -> Settings:
        """Raises Refusal if some of the flags contradict each other."""
        if reason := next((reason for reason, holds in self._contradictions() if holds), None):
            raise Refusal(reason)
        pace = Pace(
            sleep_duration=self.sleep_duration,
            warmup_iterations=self.warmup_iterations,
            profiling_iterations=self.profiling_iterations,
            profiling_duration=self.profiling_duration,
            min_iterations=self.min_iterations,
        )
        for name in ("profiling_duration", "min_iterations"):
            if pace.profiling_iterations and getattr(self, name) is not None:
                notice(f"--{name} counts only with --profiling_iterations=0.")
                pace = pace._replace(**{name: None})
        return Settings(
            mode=self.mode,
            target=self.arch,
            cache_dir=self.cache_dir,
            cache_limit=self.cache_limit,
            tune=bool(self.tune),
            tune_budget=self.tune_budget or Settings.tune_budget,
            best=bool(self.best),
            any_m=self.any_m or (),
            l2=self.l2 or Settings.l2,
            workspace_count=self.workspace_count or 0,
            verification_enabled=self.verification_enabled is not False,
            profiling_enabled=self.profiling_enabled is not False,
            pace=pace,
            devices=Settings.devices if self.devices is None else self.devices,
            scheduler=self.scheduler,
            jobs=self.jobs,
            timeout=self.timeout or Settings.timeout,
            compile_timeout=self.compile_timeout or Settings.compile_timeout,
        )

    def input_files(self) -> dict[str, Path]:
        """Those that the flags name, under their flags."""
        files = {f"--{name}": getattr(self, name) for name in INPUT_FILES}
        files |= {f"--impl={x}": Path(x.module) for x in self.impl if os.path.isabs(x.module)}
        return {flag: path for flag, path in files.items() if isinstance(path, Path)}

    def _contradictions(self) -> list[tuple[str, object]]:
        return [
            ("--tp splits the layers of a model; name it with --model", self.tp and not self.model),
            ("--ep shares out a model's experts; name it with --model", self.ep and not self.model),
            (
                "--training lists a model's gradients; name it with --model",
                self.training and not self.model,
            ),
            (
                "--impl-arg gives keywords to a function of yours; name it with --impl",
                self.impl_arg and not self.impl,
            ),
            (
                "--tune-budget limits the candidates of --tune; add --tune",
                self.tune_budget and not self.tune,
            ),
            (
                "--mode=trace launches one kernel and times nothing; leave out --tune",
                self.mode == "trace" and self.tune,
            ),
            (
                "--tune needs times, and --profiling_enabled is false",
                self.tune and self.profiling_enabled is False,
            ),
            (
                "--verification_required contradicts --verification_enabled=false",
                self.verification_required and self.verification_enabled is False,
            ),
            (
                "--devices names this machine's GPUs, and --scheduler a cluster's; "
                "give one of them",
                self.devices and self.scheduler,
            ),
            (
                "--workspace_count and --l2 both set the number of buffers; give one of them",
                self.workspace_count and self.l2,
            ),
            (
                "--any_m builds kernels, and --mode=enumerate builds none",
                self.any_m and self.mode == "enumerate",
            ),
            (
                f"--any_m spans more than {MAX_POINTS:,} values",
                self.any_m and len(self.any_m) > MAX_POINTS,
            ),
            (
                "--emit needs built kernels, and --mode=enumerate builds none",
                self.emit and self.mode == "enumerate",
            ),
            (
                "--why and --timeline need built kernels, and --mode=enumerate builds none",
                (self.why or self.timeline) and self.mode == "enumerate",
            ),
            (
                "--timeline records a timed run; leave out --mode=trace and --profiling_enabled",
                self.timeline and (self.mode == "trace" or self.profiling_enabled is False),
            ),
            (
                "--resume needs the file to continue; add --output=FILE",
                self.resume and not self.output,
            ),
            (
                "give one of --sort_results_flops_per_sec and --sort_results_flops_per_byte",
                self.sort_results_flops_per_sec and self.sort_results_flops_per_byte,
            ),
        ]


INPUT_FILES = ("problems", "model", "testlist_file", "kernels_file", "problem_sizes_file")
OPTIONS: dict[str, Option] = {
    x.name: x.metadata["option"]._replace(name=x.name) for x in fields(Options)
}
