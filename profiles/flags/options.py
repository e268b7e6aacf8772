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


# The titles in `--help`. An operation's less common flags stand between the two groups.
RESULTS, COMPATIBLE = "Results", "For cutlass_profiler's scripts"
COMMON_SECTIONS = ("Tuning and comparing", RESULTS, "Lists of problems")
LAST_SECTIONS = ("Building and running", COMPATIBLE)
_tuning, _results, _lists, _running, _compatible = map(_section, (*COMMON_SECTIONS, *LAST_SECTIONS))
_AMOUNT = _whole(0, 10**7)


@dataclass(frozen=True, eq=False, repr=False)
class Options:
    """None stands for a flag that is left out. `--help` shows the flags in this order."""

    tune: bool | None = _tuning(
        _switch, "BOOL", "Time the kernels that are likely to be fastest, and rank them."
    )
    tune_budget: int | None = _tuning(
        _whole(1, 2**63), "N", f"The most kernels that --tune tries. [{Settings.tune_budget}]"
    )
    best: bool | None = _tuning(_switch, "BOOL", "Keep only the fastest row of each problem.")
    why: bool | None = _tuning(
        _switch, "BOOL", "Say what limits each kernel, and time a change that should help."
    )
    peers: tuple[str, ...] = _tuning(
        items, "NAMES", "Also check and time other libraries' kernels.", repeats=True
    )
    impl: tuple[Impl, ...] = _tuning(
        read_impls, "FILE.py:NAME", "Also check and time this function of yours.", repeats=True
    )
    impl_arg: tuple[tuple[str, list[Any]], ...] = _tuning(
        read_keywords, "NAME=1,2", "Sweep a keyword argument of that function.", repeats=True
    )

    output: Path | None = _results(_path, "FILE", "Also write the rows to this CSV file.")
    append: bool | None = _results(
        _switch, "BOOL", "Add the rows to that file, and keep those that it has."
    )
    resume: bool | None = _results(_switch, "BOOL", "Run only what that file lacks, and add it.")
    format: str | None = _results(
        _name("table", "csv", "json", "blocks"),
        "NAME",
        "Print a table, csv, json, or cutlass_profiler's blocks. [table]",
    )
    tags: tuple[tuple[str, str], ...] = _results(
        _tags, "NAME:TEXT", "Add a column with this text to each row.", repeats=True
    )
    plot: Path | None = _results(_path, "FILE", "Draw the sweep, as PNG or SVG.")
    emit: Path | None = _results(
        _path, "DIR", "Write each kernel's PTX and cubin, and a script that calls it."
    )
    timeline: Path | None = _results(
        _path, "FILE", "Record what a Hopper kernel's warps do over time, for Perfetto."
    )

    suite: str | None = _lists(notation, "NAME", "Use a built-in list of problems.")
    problems: Path | bytes | None = _lists(
        _table,
        "FILE",
        "Read the problems from a CSV of flags, a results file, a torch trace or a log.",
    )
    model: Path | None = _lists(
        _config, "FILE", "Use the layers of a model, from its Hugging Face config.json."
    )
    tp: int | None = _lists(
        _whole(1, 4096), "N", "Split those layers for tensor parallelism over N GPUs. [1]"
    )
    ep: int | None = _lists(_whole(1, 4096), "N", "Share the model's experts among N GPUs. [1]")
    training: bool | None = _lists(_switch, "BOOL", "Add the GEMMs of the model's backward pass.")

    mode: str | None = _running(
        _name(*MODES, dry_run="enumerate", dry="enumerate"),
        "NAME",
        "profile checks and times, build only compiles, enumerate only chooses kernels, and trace "
        "launches each once, for Nsight Compute. [profile, or build if there is no GPU]",
    )
    l2: str | None = _running(
        _name("cold", "warm"),
        "cold|warm",
        "Time with the operands out of the L2 cache, or in it. [cold]",
    )
    arch: Target | None = _running(
        _target,
        "NAME",
        "Choose kernels for this target (sm_80) or card (H200). [the GPU's, else sm_90a]",
    )
    devices: tuple[int, ...] | None = _running(
        _devices, "N,N", "Share the problems among these GPUs. [0]"
    )
    scheduler: str | None = _running(
        notation, "ADDRESS", "Share the problems among this Dask cluster's workers."
    )
    cache_dir: Path | None = _running(
        _folder, "DIR", "The folder of built kernels. [TILEPROF_CACHE_DIR, else the user's cache]"
    )
    cache_limit: int | None = _running(
        _byte_count,
        "SIZE",
        "The most space that built kernels may take. [TILEPROF_CACHE_LIMIT, else 1G]",
    )
    any_m: Values | None = _running(
        _sizes, "N:N", "Also build the kernels that calls from Python need at these m."
    )
    jobs: int | None = _running(
        _whole(1, 1024), "N", "How many compilers run at once. [by cores and memory]"
    )
    timeout: float | None = _running(
        _seconds, "SECONDS", f"Time limit for running one kernel. [{Settings.timeout}]"
    )
    compile_timeout: float | None = _running(
        _seconds, "SECONDS", f"Time limit for building one kernel. [{Settings.compile_timeout}]"
    )

    kernels_file: Path | None = _compatible(
        _path, "FILE", "Read more patterns for --kernels, one on each line."
    )
    ignore_kernels: tuple[str, ...] = _compatible(
        items, "PATTERNS", "Never choose a kernel that matches one of these.", repeats=True
    )
    testlist_file: Path | None = _compatible(
        _path, "FILE", "Read a CSV of problems whose first column names kernels."
    )
    problem_sizes_file: Path | None = _compatible(
        _path, "FILE", "Read a grouped GEMM's groups, one MxNxK on each line."
    )
    profiling_iterations: int | None = _compatible(
        _AMOUNT, "N", "Time one burst of N launches, without waiting for a steady clock."
    )
    profiling_duration: int | None = _compatible(
        _AMOUNT, "MS", "Time one burst of about this length."
    )
    min_iterations: int | None = _compatible(_AMOUNT, "N", "Time one burst of at least N launches.")
    warmup_iterations: int | None = _compatible(_AMOUNT, "N", "Launch N times before the timing.")
    sleep_duration: int | None = _compatible(_AMOUNT, "MS", "Pause this long before the warm-up.")
    workspace_count: int | None = _compatible(
        _whole(0, 4096), "N", "Rotate over N copies of the operands, in place of --l2."
    )
    verification_enabled: bool | None = _compatible(_switch, "BOOL", "With =false, check nothing.")
    profiling_enabled: bool | None = _compatible(_switch, "BOOL", "With =false, time nothing.")
    sort_results_flops_per_sec: bool | None = _compatible(
        _switch, "BOOL", "Put the fastest row first."
    )
    junit_output: Path | None = _compatible(_path, "FILE", "Write the rows as JUnit test cases.")
    sort_results_flops_per_byte: bool | None = _compatible(_switch, "BOOL")
    verbose: bool | None = _compatible(_switch, "BOOL")
    verification_required: bool | None = _compatible(_switch, "BOOL")
    error_on_no_match: bool | None = _compatible(_switch, "BOOL")
    error_if_nothing_is_profiled: bool | None = _compatible(_switch, "BOOL")
    enable_best_kernel_for_fixed_shape: bool | None = _compatible(_switch, "BOOL")
    enable_kernel_performance_search: bool | None = _compatible(_switch, "BOOL")
    operation: str | None = _compatible(notation, "NAME")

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
