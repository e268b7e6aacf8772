"""Times permutes and cast-transposes against a copy, torch and torch.compile. It needs a GPU.

Times are in microseconds.
"""

import csv
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import click
import torch
from torch import Tensor

import tileprof
from tileprof.ops.dtypes import DTYPES
from tileprof.ops.transpose.cast.reference import cast_transpose
from tileprof.ops.verify.buffers import torch_type
from timer import microseconds, save_rows

CASTS = ((8192, 7168), (16384, 4096), (4096, 2048))
CAST_ROW = "tileprof transpose --out_dtype=fe4m3 --scales=block"


class Work(NamedTuple):
    """Both functions take x, and return a sequence of tensors."""

    name: str
    shape: Sequence[int]
    dtype: torch.dtype
    ours: Callable[[Tensor], Sequence[Tensor]]
    torchs: Callable[[Tensor], Sequence[Tensor]]


def permutes(path: Path) -> Iterator[Work]:
    for row in csv.DictReader(path.read_text().splitlines()):
        dims = [*map(int, row["perm"].split(","))]
        yield Work(
            row["use"],
            [*map(int, row["shape"].split("x"))],
            torch_type(DTYPES[row["dtype"]]),
            lambda x, dims=dims: [tileprof.permute(x, dims)],
            lambda x, dims=dims: [x.permute(dims).contiguous()],
        )


def casts() -> Iterator[Work]:
    torchs = partial(cast_transpose, dtype=torch.float8_e4m3fn, scales="block")
    for m, n in CASTS:
        yield Work(f"{m} x {n}", (m, n), torch.bfloat16, tileprof.load(CAST_ROW), torchs)


def _random(shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    x = torch.empty(shape, dtype=dtype, device="cuda")
    return x.normal_() if dtype.is_floating_point else x.random_()


def _lap(function: Callable[[Tensor], Any], inputs: Sequence[Tensor]) -> list[Any]:
    """Results are kept to the end, so that they go round past L2 as the inputs do."""
    return [*map(function, inputs)]


def measure(work: Work) -> dict[str, float]:
    """The copy is the fastest of three, each of which reads and writes as many bytes in all."""
    x = _random(work.shape, work.dtype)
    results = work.ours(x)
    for found, expected in zip(results, work.torchs(x), strict=True):
        torch.testing.assert_close(found, expected, rtol=0, atol=0)
    moved = sum(each.nbytes for each in (x, *results))
    count = max(2, math.ceil(3 * torch.cuda.get_device_properties(0).L2_cache_size / moved))
    inputs = [x.clone() for _ in range(count)]
    words = [_random([moved // 16], torch.int64) for _ in range(count)]
    torch.compiler.reset()
    compiled = torch.compile(work.torchs, dynamic=False, fullgraph=True)
    functions = {"tileprof": work.ours, "torch": work.torchs, "torch.compile": compiled}
    copies = (Tensor.clone, lambda x: x | 0, lambda x: x.view(torch.int32) | 0)
    laps = [partial(_lap, f, inputs) for f in functions.values()]
    times = microseconds([*laps, *(partial(_lap, f, words) for f in copies)], is_throttled=False)
    found = dict(zip(functions, times, strict=False), copy=min(times[len(laps) :]))
    return {name: time / count for name, time in found.items()}


@click.command(help=__doc__)
@click.option("--problems", type=Path, default=Path(__file__).parent / "problems/permutes.csv")
@click.option("--output", help="A CSV file for the rows.")
def main(problems: Path, output: str | None) -> None:
    torch.cuda.set_stream(torch.cuda.Stream())
    kinds = {"permute": permutes(problems), "cast": casts()}
    works = ((kind, work) for kind, listed in kinds.items() for work in listed)
    save_rows([{"kind": kind, "use": work.name, **measure(work)} for kind, work in works], output)


if __name__ == "__main__":
    main()
