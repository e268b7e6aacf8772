"""The key by which a graph that tileprof 0.3.0 exported names a callable.

It is a digest of how that release printed its objects. The names here are that release's, and stay.
"""

import hashlib
from collections.abc import Mapping
from typing import Any

from ..ops.binding import BestRow
from ..ops.flags import problem_fields
from .recipe import Recipe


def key_in_0_3_0(op: str, recipe: Recipe) -> str:
    rows = ", ".join(_row(row, recipe.one_kernel) for row in recipe.rows)
    options = f"options=Options(use_pdl={recipe.use_pdl}, constant_b={recipe.constant_b})"
    listed = f"[{rows}]" if recipe.yields else "()"
    route = {
        "gemm": f"GemmRoute(winners=[{rows}], {options})",
        "transpose": f"TransposeRoute(winners=[{rows}])",
        "linear": f"LinearRoute(winners={listed}, {options}, yields={recipe.yields})",
    }.get(op)
    folder = recipe.cache_dir and f"PosixPath({recipe.cache_dir!r})"
    return hashlib.sha256(f"({route}, {folder})".encode()).hexdigest()[:16]


def _row(row: BestRow, one_kernel: bool) -> str:
    flags = ", ".join(f"{name!r}: {_flag(name, x)}" for name, x in row.flags.items())
    problem = (_gemm if row.problem.operation == "gemm" else _transpose)(row.problem)
    rest = f"is_alone={one_kernel}, speedup={row.speedup}"
    return f"Winner(problem={problem}, flags={{{flags}}}, {rest})"


def _flag(name: str, value: Any) -> str:
    if name in ("A", "B", "C", "D"):
        dtype, layout, *_ = (*str(value).split(":"), None)
        shown = None if dtype in ("*", "void") else dtype
        return f"MatrixFlag(dtype={shown}, layout={layout!r}, void={dtype == 'void'})"
    if name == "dist" and value:
        return "Distribution(kind={!r}, parameters={}, scale={}, densities={})".format(*value)
    if name == "threads":
        return "Threads(total={}, across={})".format(*value)
    return str(value) if name in ("accum", "dtype") else repr(value)


def _fields(flags: Mapping[str, Any], names: str) -> str:
    """Each name is a field that its flag was named after, or `field:flag`."""
    pairs = ((x.split(":")[0], x.split(":")[-1]) for x in names.split())
    return ", ".join(f"{field}={_flag(flag, flags[flag])}" for field, flag in pairs)


def _gemm(problem: Any) -> str:
    flags = problem_fields.values(problem)

    def matrix(name: str) -> str | None:
        return flags[name] and "Matrix(dtype={}, layout={!r})".format(*str(flags[name]).split(":"))

    parts = [
        _fields(flags, "m n k"),
        *(f"{name.lower()}={matrix(name)}" for name in "ABCD"),
        _fields(flags, "alpha beta batch:batch_count accum fast_accum a_transform b_transform"),
        f"epilogue=Epilogue({_fields(flags, 'c_transform d_transform bias scales')})",
        _fields(flags, "dist seed groups:num_groups routing:group_sizes"),
    ]
    return f"GemmProblem({', '.join(parts)})"


def _transpose(problem: Any) -> str:
    flags = problem_fields.values(problem)
    return f"TransposeProblem({_fields(flags, 'm n dtype batch:batch_count seed')})"
