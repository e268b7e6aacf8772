"""Times 4-bit weights against cuBLAS in bf16, beside quack and Humming. It needs a Hopper GPU.

    python benchmarks/narrow_weights.py [ROWS.csv]

Without a file, each layer's first 16 candidates race in short bursts. Weights are cold, inputs are
warm, and every library that can overlap its launches does. A missing peer is left out.
"""

import copy
import math
import statistics
import sys
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple

import pandas as pd
import torch
from torch import Tensor

import tileprof
from timer import microseconds, random

LAYERS = ((6144, 4096), (28672, 4096), (4096, 14336))
MS = (1, 16, 64, 128, 256, 2048)
FORMATS = ("s4", "mxfp4")

Multiply = Callable[[Tensor], Tensor]


class Weight(NamedTuple):
    format: str
    codes: Tensor
    scales: Tensor

    @classmethod
    def random(cls, format: str, n: int, k: int) -> "Weight":
        codes = torch.randint(256, (n, k // 2), dtype=torch.uint8, device="cuda")
        if format == "s4":
            return cls(format, codes, (2 + random(n, k // 128)) / 16)
        return cls(format, codes, torch.randint(123, 126, (n, k // 32), device="cuda").byte())

    def packed(self) -> tileprof.PackedWeight:
        tensors = {"weight": self.codes, "weight_scale": self.scales}
        return tileprof.pack(tensors, {"quant_method": "tileprof", "B": self.format})


def tuned_rows(**flags: object) -> pd.DataFrame:
    """The winners are checked when they are timed."""
    problems = pd.DataFrame([(m, n, k) for n, k in LAYERS for m in MS], columns=[*"mnk"])
    short = {"tune_budget": 16, "profiling_duration": 5, "sleep_duration": 0}
    flags = {"B": [*FORMATS], "use_pdl": True, "verification_enabled": False, **short, **flags}
    return tileprof.tune(problems=problems, best=True, **flags)


def copies(own: Any, size: float) -> list[Any]:
    """Together they are three times as large as L2."""
    count = math.ceil(3 * torch.cuda.get_device_properties(0).L2_cache_size / size)
    return [copy.deepcopy(own) for _ in range(count)]


def quack(weight: Weight) -> list[Multiply]:
    from quack.gemm_w4 import gemm_w4a16, prepare_w4_weight

    name, codes = ("int4", weight.codes ^ 0x88) if weight.format == "s4" else weight[:2]
    prepared = copies(prepare_w4_weight(codes, weight.scales, name), codes.numel())
    return [partial(gemm_w4a16, blob=blob, sf=sf, wformat=name) for blob, sf in prepared]


def humming(weight: Weight) -> list[Multiply]:
    """It quantizes the decoded weights again."""
    from humming.layer import HummingLayer

    wide = weight.packed().dequantize()
    config = {"dtype": "int4", "group_size": 128}
    if weight.format == "mxfp4":
        config = {"dtype": "float4e2m1", "group_size": 32, "scale_dtype": "float8e8m0"}
    layer = HummingLayer(*wide.shape, weight_config=config, torch_dtype=wide.dtype).cuda()
    layer.load_from_unquantized(wide)
    layer.transform()
    return [partial(x, use_pdl=True) for x in copies(layer, weight.codes.numel())]


PEERS = {"quack": quack, "humming": humming}


def layer_times(n: int, k: int, tuned: tileprof.Gemm) -> pd.DataFrame:
    """Return the microseconds of each library and format, at each m."""
    ways: dict[tuple[str, str], list[Multiply]] = {}
    wide = {}
    for weight in (Weight.random(name, n, k) for name in FORMATS):
        name, packed = weight.format, copies(weight.packed(), n * k / 2)
        wide[name] = packed[0].dequantize()
        ways[name, "tuned"] = [partial(tuned, b=x) for x in packed]
        ways[name, "untuned"] = [partial(tileprof.linear, weight=x) for x in packed]
        ways |= {(name, peer): made(weight) for peer, made in PEERS.items() if find_spec(peer)}
    wide["bf16"] = wide["s4"]
    ways["bf16", "cuBLAS"] = [partial(torch.mm, mat2=x.T) for x in copies(wide["s4"], 2 * n * k)]
    times = []
    for m in MS:
        x = random(m, k)
        for (name, library), calls in ways.items():
            expected = x.float() @ wide[name].float().T
            error = (calls[0](x) - expected).norm() / expected.norm()
            assert error < (0.2 if library == "humming" else 0.01), (m, n, k, name, library)
        works = [lambda calls=calls, x=x: [call(x) for call in calls] for calls in ways.values()]
        found = microseconds(works, m >= 128)
        times.append([time / len(calls) for time, calls in zip(found, ways.values(), strict=True)])
    return pd.DataFrame(times, pd.Index(MS, name="m"), pd.MultiIndex.from_tuples(ways))


def main(rows: Any) -> None:
    torch.cuda.set_stream(torch.cuda.Stream())
    tuned, tables = tileprof.load(rows), []
    for n, k in LAYERS:
        tables.append(layer_times(n, k, tuned))
        print(f"Microseconds at n = {n}, k = {k}\n{tables[-1].round(1).to_string()}", flush=True)
    ratios = pd.concat(x.rdiv(x["bf16", "cuBLAS"], axis=0)[[*FORMATS]] for x in tables)
    print(f"Geometric means of the ratios to cuBLAS, on {torch.cuda.get_device_name()}")
    print(ratios.groupby("m").agg(statistics.geometric_mean).round(2).to_string())


if __name__ == "__main__":
    main(sys.argv[1] if sys.argv[1:] else tuned_rows())
