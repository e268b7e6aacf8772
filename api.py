"""The Python API: sweeps as DataFrames, and their rows as callables on torch tensors."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import pandas as pd

from .ops.catalog import OPERATIONS
from .ops.errors import BadValue, Refusal, TooLarge
from .ops.flags.values import items, lookup, notation
from .profiles.flags.arguments import by_name, read_arguments
from .reports.read.call_list import Calls
from .reports.rows import Row
from .reports.terminal.progress import notice
from .session.best_rows import BestRows, read_best_rows
from .session.run import Session

if TYPE_CHECKING:
    from torch import nn

    from .nn.callables import CastTranspose, Gemm, Permute, Transpose
    from .nn.models.report import PatchReport

Rows = pd.DataFrame | pd.Series | Mapping[str, Any] | str | os.PathLike[str]


def profile(operation: str = "gemm", /, **flags: Any) -> pd.DataFrame:
    """Run `tileprof <operation>`, and return its rows under the CSV's columns.

    Keywords are the command's flags. Lists and ranges sweep, and None leaves a flag out:

        tileprof.profile("gemm", m=[16, 128], n=4096, k=4096, A="bf16:row")

    Raises Refusal for bad flags, and MachineError where the command would exit with 3. A kernel at
    fault raises nothing: see the `Disposition` column.
    """
    try:
        described = lookup(str(operation), OPERATIONS, f"operation {operation}")
    except BadValue as error:
        raise Refusal(str(error)) from None
    given = by_name(described, ((name, x) for name, x in flags.items() if x is not None))
    if "problems" in given and isinstance(frame := given["problems"][-1], pd.DataFrame):
        given = {**given, "problems": [_as_csv(frame)]}
    elif "problems" in given and isinstance(calls := given["problems"][-1], Calls):
        given = {**given, "problems": [calls.as_csv()]}
    if "format" in given:
        raise Refusal("format is for the command's stdout; use the DataFrame's own methods")
    session, collected = Session(read_arguments(described, given, notice)), _Rows()
    try:
        session.sweep([collected])
    except TooLarge as error:
        if not collected.cells:
            raise
        notice(f"Warning: {error}")
    for line in session.follow_up_lines:
        notice(line)
    return pd.DataFrame(collected.cells, columns=session.header)


def tune(
    operation: str | nn.Module = "gemm", /, example_input: Any = None, **flags: Any
) -> pd.DataFrame:
    """`profile` with `--tune`: each problem's candidates, the fastest first.

    `tune(module, example_input)` tunes the GEMMs that the module runs on that input. A tuple is the
    module's arguments, and a dict its keywords. `m=` replaces their m.
    """
    if isinstance(operation, str) and example_input is None:
        return profile(operation, **{**flags, "tune": True})
    from torch import nn

    from .nn.layers import module_problems

    if not isinstance(operation, nn.Module) or example_input is None:
        raise Refusal("give an operation's name alone, or an nn.Module and an example input")
    if flags.get("problems") is not None:
        raise Refusal("the module and problems both list the problems; give one of them")
    problems = Calls(module_problems(operation, example_input))
    return profile("gemm", **{**flags, "problems": problems, "tune": True})


def record() -> AbstractContextManager[Calls]:
    """List the GEMMs that torch runs in a `with` block, in compiled code and backward passes too.

    with tileprof.record() as calls:
        model(x).sum().backward()
    rows = tileprof.profile(problems=calls)
    """
    from .nn.recording import recording

    return recording()


def load(
    source: Rows,
    *,
    cache_dir: str | os.PathLike[str] | None = None,
    m: int | Iterable[int] | None = None,
    use_pdl: bool | None = None,
    constant_b: bool = False,
) -> Gemm | Transpose | Permute | CastTranspose:
    """A callable that runs the kernels of a row, a DataFrame, a results file or a row's `Command`.

    Of several rows for one problem it keeps the fastest. Kernels come from the cache, and are built
    at the first call that needs them if they are not there. The last three keywords are for GEMMs:

    - `m`, such as `range(1, 8193)`, builds and loads now all kernels that calls at those m need.
    - `use_pdl` overlaps every launch with the one before, or none. By default, those that gain.
    - `constant_b` promises that no running kernel writes B, so that it can be read early.
    """
    from .nn.callables import CastTranspose, Gemm, Permute, Transpose
    from .nn.recipe import plain_recipe

    best = _best_rows(source)
    if best.operation != "gemm" and (m is not None or use_pdl is not None or constant_b):
        raise Refusal("m, use_pdl and constant_b are for GEMMs, and these rows are transposes")
    recipe = plain_recipe(best, cache_dir, use_pdl, constant_b)
    if best.operation == "gemm":
        return Gemm(recipe, m)
    if any(row.problem.out_dtype for row in best.rows):
        return CastTranspose(recipe)
    return Permute(recipe) if any(row.problem.shape for row in best.rows) else Transpose(recipe)


def patch(
    model: nn.Module,
    rows: Rows | None = None,
    *,
    cache_dir: str | os.PathLike[str] | None = None,
    m: int | Iterable[int] | None = None,
    use_pdl: bool | None = None,
    constant_b: bool = False,
) -> PatchReport:
    """Route the model's linear layers and experts through tileprof's kernels, in place.

    `rows` and the keywords are those of `load`. A layer without rows gets the cost model's choice.
    One stays with torch where its rows show torch to be faster, or where no kernel fits: the report
    says which and why. Parameters and `state_dict` do not change, and `unpatch(model)` undoes it.
    """
    from .nn import patching
    from .nn.callables import Linear
    from .nn.recipe import plain_recipe

    recipe = plain_recipe(_layers_rows(rows), cache_dir, use_pdl, constant_b, yields=True)
    return patching.patch(model, Linear(recipe), m)


def from_pretrained(
    folder: str | os.PathLike[str], *, device: Any = "cuda", dtype: Any = None
) -> nn.Module:
    """The transformers model of a quantized checkpoint, with its layers on tileprof's kernels.

    Quantized weights are packed one layer at a time, and the other layers are patched. Only the
    folder's JSON and safetensors are read. `dtype` is that of the activations and wide weights: by
    default the config's, if that is float16, and else bfloat16.
    """
    from .nn.pretrained.loading import load_model

    if not isinstance(folder, str | os.PathLike):
        raise Refusal(f"give a checkpoint's folder, not {type(folder).__name__}")
    return load_model(Path(folder).expanduser(), device, dtype)


def backend(
    graph: Any, inputs: Any, *, mode: str | None = None, options: Mapping[str, Any] | None = None
) -> Any:
    """What `torch.compile(model, backend="tileprof")` calls for each graph.

    The options are `rows`, `cache_dir` and `use_pdl` as `patch` takes them, `report`, and any of
    Inductor's.
    """
    from .nn.backend.rewriting import compile_graph
    from .nn.callables import Linear
    from .nn.recipe import plain_recipe

    rest = dict(options or {})
    best, reports = _layers_rows(rest.pop("rows", None)), bool(rest.pop("report", False))
    recipe = plain_recipe(best, rest.pop("cache_dir", None), rest.pop("use_pdl", None), False, True)
    return compile_graph(graph, inputs, Linear(recipe)._key, reports, mode, rest)


def _layers_rows(rows: Rows | None) -> BestRows:
    best = BestRows("gemm", []) if rows is None else _best_rows(rows)
    if best.operation != "gemm":
        raise Refusal("these rows are transposes, and a model's layers are GEMMs")
    return best


def unpickle(file: str | os.PathLike[str] | BinaryIO, *, map_location: Any = None) -> Any:
    """Return what `pickle.dump` or `torch.save` wrote, with tileprof 0.3.0's objects made current.

    Saved again, it opens without this function. Like `pickle.load`, it runs code that the file
    names, so give it only files that you trust. `map_location` is that of `torch.load`.
    """
    from .nn import old_pickles

    if not isinstance(file, str | os.PathLike):
        return old_pickles.read(file, map_location)
    with open(file, "rb") as opened:
        return old_pickles.read(opened, map_location)


def _best_rows(source: Rows) -> BestRows:
    if isinstance(source, pd.DataFrame):
        rows: Any = [_texts(row) for row in source.to_dict("records")]
    elif isinstance(source, pd.Series | Mapping):
        rows = [_texts(dict(source))]
    elif isinstance(source, str) and source.startswith("tileprof ") and not os.path.exists(source):
        rows = source
    elif isinstance(source, str | os.PathLike):
        rows = Path(source)
    else:
        raise Refusal(f"give a row, a DataFrame, a file or a Command, not {type(source).__name__}")
    return read_best_rows(rows, OPERATIONS)


class _Rows:
    def __init__(self) -> None:
        self.cells: list[Mapping[str, object]] = []

    def write(self, row: Row) -> None:
        self.cells.append(row.cells)

    def close(self) -> None:
        pass


def _texts(row: Mapping[Any, Any]) -> dict[str, str]:
    return {str(name): "" if pd.isna(x) else notation(x) for name, x in row.items()}


def _as_csv(frame: pd.DataFrame) -> bytes:
    """A cell may hold what a keyword takes, such as a list or a torch type."""
    cells = frame.astype(object).map(
        lambda x: x if isinstance(x, str) else ",".join(items(x)), na_action="ignore"
    )
    return cells.to_csv(index=False).encode()
