"""Times a Llama-3-8B block with and without `tileprof.patch`. It needs a Hopper GPU.

    python benchmarks/patched_block.py [ROWS.csv]

Each runs on one sequence of m tokens, in a CUDA graph. Without a file, the model picks the kernels.
The host's cost of an eager call follows.
"""

import copy
import statistics
import sys
import timeit
from functools import partial

import pandas as pd
import torch
from decoder import DecoderBlock

import tileprof
from timer import microseconds, random, summary

SMALL = (1, 2, 4, 8, 16, 32, 64, 128)
LARGE = (200, 256, 512, 777, 1024, 2048, 4096, 8192)
WAYS = {"patched": {}, "constant_b": {"constant_b": True}}
_CALLS = 200  # They fit the GPU's queue, so the host never waits.


def block_ratios(rows: str | None) -> pd.DataFrame:
    plain = DecoderBlock().to("cuda", torch.bfloat16).requires_grad_(False)
    shared = {id(parameter): parameter for parameter in plain.parameters()}
    blocks = [copy.deepcopy(plain, dict(shared)) for _ in WAYS]
    for block, options in zip(blocks, WAYS.values(), strict=True):
        report = tileprof.patch(block, rows, m=SMALL + LARGE, **options)
    print(report)
    table = pd.DataFrame(columns=["torch, us", *WAYS], index=pd.Index([], name="m"), dtype=float)
    for m in SMALL + LARGE:
        x = random(1, m, 4096)
        for block in blocks:
            torch.testing.assert_close(block(x), plain(x), rtol=2**-6, atol=2**-5)
        works = [partial(block, x) for block in (plain, *blocks)]
        theirs, *ours = microseconds(works, m >= 64)
        table.loc[m] = [theirs, *(theirs / time for time in ours)]
    return table


def host_microseconds() -> dict[str, float]:
    x, weight, out = random(16, 4096), random(4096, 4096), random(16, 4096)
    gemm = tileprof.load("tileprof gemm --m=16 --n=4096 --k=4096 --A=bf16")
    calls = {
        "torch.mm": partial(torch.mm, x, weight.T),
        "a callable": partial(gemm, x, weight.T),
        "a callable with out=": partial(gemm, x, weight.T, out=out),
        "tileprof.linear": partial(tileprof.linear, x, weight),
    }
    runs = {
        name: timeit.repeat(call, torch.cuda.synchronize, repeat=15, number=_CALLS)
        for name, call in calls.items()
    }
    return {name: 1e6 * statistics.median(seconds) / _CALLS for name, seconds in runs.items()}


def main() -> None:
    torch.cuda.set_stream(torch.cuda.Stream())
    table = block_ratios(sys.argv[1] if sys.argv[1:] else None)
    print(f"Ratios of speed on {torch.cuda.get_device_name()}")
    print(table.to_string(float_format="{:.3f}".format))
    for name in WAYS:
        small, large = (summary(table[name][[*ms]]) for ms in (SMALL, LARGE))
        print(f"{name}: up to m = {SMALL[-1]}, {small}; above, {large}")
    for name, time in host_microseconds().items():
        print(f"{name}: {time:.1f} us on the host")


if __name__ == "__main__":
    main()
