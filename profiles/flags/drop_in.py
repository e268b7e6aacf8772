"""cutlass_profiler's other flags and its defaults, in tileprof's terms."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from ...ops.flags.values import Given, items
from .options import Options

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
UNNEEDED = {
    "providers": ((), "tileprof times its own kernels, and cuBLAS beside them; --peers adds more"),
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
SEARCHED_SIZES = {"m": ("1024:8192:1024",), "n": ("m",), "k": ("m",)}


def notices(given: Given, options: Options) -> Iterator[str]:
    for name, (harmless, instead) in UNNEEDED.items():
        if name in given and (value := ",".join(items(given[name][-1]))).lower() not in harmless:
            yield f"--{name}={value} changes nothing: {instead}."
    if options.enable_kernel_performance_search:
        yield "--enable_kernel_performance_search: the sizes are the cubes from 1024 to 8192."


def translated(
    options: Options, operation: str, drop_in: bool, notice: Callable[[str], None]
) -> Options:
    """With `drop_in`, what is left out takes cutlass_profiler's default."""
    searches = (
        options.enable_kernel_performance_search or options.enable_best_kernel_for_fixed_shape
    )
    if searches:
        options = replace(options, best=True)
    if drop_in:
        options = replace(
            options,
            mode=options.mode or "profile",
            format=options.format or "blocks",
            output=_named_for(operation, options.output, ".csv"),
            junit_output=_named_for(operation, options.junit_output, ".junit.xml"),
        )
    if (drop_in or searches) and options.tune is None:
        timed = (
            options.mode not in ("trace", "enumerate") and options.profiling_enabled is not False
        )
        options = replace(options, tune=timed or bool(options.tune_budget))
        if options.mode == "enumerate" and not options.tune:
            notice("Each problem shows the cost model's choice; --tune lists all candidates.")
    return options


def _named_for(operation: str, path: Path | None, suffix: str) -> Path | None:
    """`report` and `report.csv` both become `report.gemm.csv`."""
    if path is None:
        return None
    stem = str(path).rpartition(suffix)[0] if suffix in path.name else path
    return Path(f"{stem}.{operation}{suffix}")
