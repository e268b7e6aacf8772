"""Times experts' gradients and whole training steps against torch. It needs a Hopper GPU.

    python benchmarks/training.py [experts] [tuned] [steps]

`experts` has the kernels that a backward pass gets without rows, and `tuned` has tuned ones. A step
is the forward and backward pass of a model of `whole_models.py`, without an optimizer or a graph.
"""

import copy
import multiprocessing
import statistics
import sys
import timeit
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import pandas as pd
import torch
import transformers
from whole_models import CONFIGS

import tileprof
from tileprof.api import backend
from timer import microseconds, random, summary

# Experts, the rows of all of them, and each one's n and k.
LAYERS = [(8, 16384, 4096, 14336), (128, 65536, 1536, 2048), (128, 65536, 2048, 768)]
STEPS = [
    ("llama", "eager"),
    ("llama", "compiled"),
    ("qwen3_moe", "eager"),
    ("qwen3_moe", "compiled"),
]
SEQUENCES, LENGTH = 4, 2048
_ROUNDS, _TURN_SECONDS = 5, 0.5
_steps: list[Callable[[], Any]] = []  # Of this process's case: torch's, and ours.


def untuned(a: torch.Tensor, b: torch.Tensor, offsets: torch.Tensor) -> torch.Tensor:
    return tileprof.linear(a, b.mT, offsets=offsets)


def gradients(groups: int, rows: int, n: int, k: int, is_tuned: bool) -> Iterator[dict[str, Any]]:
    x, weight, dy = random(rows, k), random(groups, n, k), random(rows, n)
    owners = torch.randint(groups, (rows,), device=x.device)
    ends = owners.bincount(minlength=groups).cumsum(0).int()
    problems = {
        "dgrad": (dy, weight, {"m": rows, "n": k, "k": n, "B": "bf16:row"}),
        "wgrad": (dy.T, x, {"m": n, "n": k, "k": rows, "group_dim": "k"}),
    }
    for name, (a, b, flags) in problems.items():
        gemm: Any = untuned
        if is_tuned:
            gemm = tileprof.load(tileprof.profile(**flags, num_groups=groups, A="bf16", tune=True))
        works = [partial(torch._grouped_mm, a, b, ends), partial(gemm, a, b, offsets=ends)]
        torch.testing.assert_close(works[1](), works[0](), rtol=2**-6, atol=2**-6)
        theirs, ours = microseconds(works, True)
        times = {"torch, us": theirs, "tileprof, us": ours, "ratio": theirs / ours}
        yield {"pass": name, "experts": groups, "rows": rows, "n": n, "k": k, **times}


def prepare(model: str, mode: str) -> None:
    torch.manual_seed(0)
    config = CONFIGS[model](use_cache=False)
    with torch.device("cuda"):
        theirs = transformers.AutoModel.from_config(config, dtype=torch.bfloat16)
    ours = copy.deepcopy(theirs, {id(x): x for x in theirs.parameters()})
    tileprof.patch(ours)
    x, grad = (random(SEQUENCES, LENGTH, config.hidden_size) for _ in range(2))
    leaves = [x.requires_grad_(), *theirs.layers.parameters()]
    if mode == "compiled":
        theirs, ours = torch.compile(theirs), torch.compile(ours, backend=backend)

    def step(layers: Any) -> Any:
        return torch.autograd.grad(layers(inputs_embeds=x).last_hidden_state, leaves, grad)

    _steps[:] = [partial(step, theirs), partial(step, ours)]
    pairs = zip(*(work() for work in _steps), strict=True)
    # A router may send a few tokens elsewhere.
    assert statistics.median(float((b - a).norm() / a.norm()) for a, b in pairs) < 0.2
    torch.cuda.empty_cache()


def seconds(work: Callable[[], Any], calls: int) -> float:
    def turn() -> None:
        for _ in range(calls):
            work()
        torch.cuda.synchronize()

    return timeit.timeit(turn, number=1) / calls


def peak_bytes(work: Callable[[], Any]) -> int:
    torch.cuda.reset_peak_memory_stats()
    work()
    return torch.cuda.max_memory_allocated()


def measure(model: str, mode: str) -> dict[str, Any]:
    peaks = [*map(peak_bytes, _steps)]
    calls = max(2, round(_TURN_SECONDS / seconds(_steps[0], 2)))
    rounds = [[seconds(work, calls) for work in _steps] for _ in range(1 + _ROUNDS)]
    theirs, ours = (1000 * statistics.fmean(x) for x in zip(*rounds[1:], strict=True))
    torch.cuda.empty_cache()
    times = {"torch, ms": theirs, "tileprof, ms": ours, "ratio": theirs / ours}
    return {"model": model, "mode": mode, **times, "memory": peaks[1] / peaks[0]}


def whole_steps() -> list[dict[str, Any]]:
    """Each case has a process. All compile at once, and then take turns on the GPU."""
    pools = {x: ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) for x in STEPS}
    for prepared in [pool.submit(prepare, *case) for case, pool in pools.items()]:
        prepared.result()
    return [pool.submit(measure, *case).result() for case, pool in pools.items()]


def main(parts: list[str]) -> None:
    if unknown := {*parts} - {"experts", "tuned", "steps"}:
        sys.exit(f"{min(unknown)} is none of experts, tuned and steps")
    torch.manual_seed(0)
    torch.cuda.set_stream(torch.cuda.Stream())
    for part in parts:
        rows = (
            whole_steps()
            if part == "steps"
            else [row for x in LAYERS for row in gradients(*x, part == "tuned")]
        )
        table = pd.DataFrame(rows)
        print(f"{part}, on {torch.cuda.get_device_name()}")
        print(table.round(3).to_string(index=False), flush=True)
        for name, ratios in table.groupby("pass")["ratio"] if "pass" in table else ():
            print(f"{name}: {summary(ratios)}")


if __name__ == "__main__":
    main(sys.argv[1:] or ["experts", "steps"])
