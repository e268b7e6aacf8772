"""Standing in for cutlass_profiler: its command line with no subcommand, and its other flags."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import click

from ..ops.errors import Refusal
from .option_types import option, switch

MARK = "drop-in"  # the root context's object, in that form
_OWN = ("--help", "-h", "--version")
_OPERATION = ("--operation", "--function")
ALIASES = {
    "function": "operation",
    "operation_names": "kernels",
    "device": "devices",
    "sort_results": "sort_results_flops_per_sec",
}
_TRUE, _FALSE = ("true", "1"), ("false", "0")
_REFERENCE = "tileprof checks every element against its own reference"
_FILLED = "tileprof always fills the operands, on the GPU"
# Flags that tileprof does not need -> the values that say what it does anyway, and what that is.
_UNNEEDED = {
    "providers": ((), "tileprof times its own kernels, and cuBLAS beside them"),
    "verification_providers": (("device", "reference_device"), _REFERENCE),
    "epsilon": ((), "the error bound follows from the types and k, and is far tighter"),
    "nonzero_floor": ((), "the error bound follows from the types and k"),
    "save_workspace": (("never",), "no matrices are saved; a wrong row names a wrong element"),
    "use_cuda_graphs": (_TRUE, "tileprof always times CUDA graphs, so that host cost stays out"),
    "initialization_enabled": (_TRUE, _FILLED),
    "initialization_provider": (("device", "reference_device"), _FILLED),
    "initialization": ((), _FILLED),
    "allocations": ((), "tileprof allocates what each problem needs"),
    "compute_capability": ((), "--arch chooses another target's kernels"),
    "llc_capacity": ((), "the size of L2 is the card's own; --workspace_count sets the rotation"),
    "sm_count": ((), "persistent kernels use all of the card's SMs"),
    "print_kernel_before_running": (_FALSE, "a kernel that crashes gets a row with its name"),
    "report_not_run": (_TRUE, "a point that cannot run always gets a row with its reason"),
    "library_algo_mode": (("default",), "cuBLAS chooses its own algorithm"),
    "library_algos": ((), "cuBLAS chooses its own algorithm"),
}
HIDDEN = [
    *(option(name, str, None, "", is_flag=False, flag_value="true") for name in _UNNEEDED),
    *map(switch, ("verification_required", "error_on_no_match", "error_if_nothing_is_profiled")),
    *map(switch, ("enable_best_kernel_for_fixed_shape", "enable_kernel_performance_search")),
    option("operation", str, None, ""),
]
_SEARCHED_SIZES = {"m": ("1024:8192:1024",), "n": ("m",), "k": ("m",)}


def is_drop_in(words: Sequence[str]) -> bool:
    return bool(words) and words[0].startswith("-") and not set(words) <= set(_OWN)


def as_subcommand(words: Sequence[str], operations: Sequence[str]) -> list[str]:
    if "--version" in words:
        return ["--version"]
    if any(word.partition("=")[0] == "--device_info" for word in words):
        return ["device"]
    name = named_operation(words) or operations[0]
    if name.lower() not in operations:
        raise Refusal(f"--operation={name}: tileprof has only {' and '.join(operations)}")
    return [name.lower(), *words]


def named_operation(words: Sequence[str]) -> str | None:
    named = None
    for word, following in zip(words, [*words[1:], ""], strict=True):
        flag, equals, value = word.partition("=")
        if flag in _OPERATION:
            named = value if equals else following
    return named


def translate(
    options: dict[str, Any], operation: str, drop_in: bool, notice: Callable[[str], None]
) -> None:
    """Turn cutlass_profiler's flags, and with `drop_in` its defaults, into tileprof's."""
    for line in _unneeded(options):
        notice(line)
    if options["enable_kernel_performance_search"]:
        notice("--enable_kernel_performance_search: the sizes are the cubes from 1024 to 8192.")
        options |= {name: sizes for name, sizes in _SEARCHED_SIZES.items() if name in options}
    searches = (
        options["enable_kernel_performance_search"] or options["enable_best_kernel_for_fixed_shape"]
    )
    if searches:
        options["best"] = True
    if drop_in:
        _defaults(options, operation)
    if (drop_in or searches) and options["tune"] is None:
        timed = (
            options["mode"] not in ("trace", "enumerate")
            and options["profiling_enabled"] is not False
        )
        options["tune"] = timed or bool(options["tune_budget"])
        if options["mode"] == "enumerate" and not options["tune"]:
            notice("Each problem shows the model's choice; --tune lists all that would be timed.")


def _unneeded(options: dict[str, Any]) -> Iterator[str]:
    for name, (harmless, instead) in _UNNEEDED.items():
        if options[name] is not None and options[name].lower() not in harmless:
            yield f"--{name}={options[name]} changes nothing: {instead}."


def _defaults(options: dict[str, Any], operation: str) -> None:
    options["mode"], options["format"] = options["mode"] or "profile", options["format"] or "blocks"
    for name, suffix in (("output", ".csv"), ("junit_output", ".junit.xml")):
        if options[name]:
            stem = str(options[name])
            stem = stem[: stem.rindex(suffix)] if suffix in Path(stem).name else stem
            options[name] = Path(f"{stem}.{operation}{suffix}")


def is_marked(context: click.Context) -> bool:
    return context.find_root().obj == MARK
