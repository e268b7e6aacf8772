"""Measures the times that the cost model is fitted to, on random problems. It needs a Hopper GPU.

    python tools/measure_model.py tools/times/h200.csv.xz

Each problem gets the model's favourites, blurred so that its mistakes show too. All are timed in a
short burst. For a large problem, the fastest are timed again once the clock has settled.
"""

import argparse
import math
import random
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import lru_cache
from itertools import islice, pairwise

import pandas as pd
import torch

from tileprof.ops.gemm.case import GemmCase
from tileprof.ops.gemm.choose.request import GemmRequest
from tileprof.ops.gemm.operation import GEMM
from tileprof.ops.gemm.problem import GemmProblem
from tileprof.ops.hardware.targets import TARGETS, known_cards
from tileprof.profiles.build.builder import Builder, LocalCompilers
from tileprof.profiles.build.cache import Cache
from tileprof.profiles.call.runtime import LoadedKernel
from tileprof.profiles.device import find_device

# Kinds of problem, with their shares of the sample.
KINDS = {
    "A=bf16": 14,
    "A=bf16 beta=1": 1,
    "A=bf16 bias=n d_transform=gelu_tanh": 1,
    "A=bf16 d_transform=swiglu": 1,
    "A=e4m3 scales=row": 2,
    "A=e4m3 scales=block": 2,
    "A=f16:column B=f16:column D=f16:column": 3,
    "A=f16:column B=f16:row D=f16:column": 1,
    "A=f16:row B=f16:column D=f16:column": 1,
}
M_RANGES = [(1, 256), (64, 2048), (256, 8192)]
FLOPS = (2e7, 7e11)
POWER_LIMITED_FLOPS = 8e9
POOL_BYTES = 2**31


def draw_request(
    rng: random.Random, kinds: Sequence[str], ms: Sequence[Sequence[int]]
) -> GemmRequest:
    def size(low: int, high: int, units: Sequence[int]) -> int:
        unit = rng.choice(units)
        return max(1, round(low * (high / low) ** rng.random() / unit)) * unit

    kind = rng.choices(kinds, [KINDS[kind] for kind in kinds])[0]
    while True:
        m = size(*rng.choice(ms), [1, 8, 16, 64])
        n, k = size(512, 32768, [64, 256, 1024]), size(512, 16384, [16, 64, 256, 1024, 1024])
        if rng.random() < 0.1:
            n, k = size(64, 1024, [64]), size(256, 131072, [256])
        if ":column" in kind:  # The long side comes first, and is contiguous in D.
            m, n = n, max(m, 8) // 8 * 8
        if FLOPS[0] < 2 * m * n * k < FLOPS[1] and (m + n) * k + 2 * m * n < 2**28:
            break
    words = f"m={m} n={n} k={k} {kind}".split()
    (flags,) = GEMM.points(GEMM.axes({name: [x] for name, x in (w.split("=") for w in words)}))
    return GemmRequest.from_flags({**flags, "use_pdl": True})


def draw_cases(rng: random.Random, request: GemmRequest) -> list[GemmCase]:
    """Return the best few, further ones at ever longer intervals, and some that split k."""
    ranked = request.ranked(known_cards(TARGETS["sm_90a"])[0])
    cases = [case for case in islice(ranked, 500) if case.kernel.persistent]
    drawn = [case for rank, case in enumerate(cases) if rng.random() < 40 / (rank + 40)]
    of_each_split = {case.kernel.split: case for case in reversed(cases)}
    return list(dict.fromkeys([*drawn[:2], *of_each_split.values(), *drawn]))


def sample(options: argparse.Namespace) -> list[list[GemmCase]]:
    """Compiling costs far more than timing, so only the most wanted kernels are kept."""
    rng, kinds, ms = random.Random(options.seed), options.kind or [*KINDS], options.m or M_RANGES
    drawn = [draw_cases(rng, draw_request(rng, kinds, ms)) for _ in range(options.problems)]
    wanted: Counter[object] = Counter()
    for cases in drawn:
        for rank, case in enumerate(cases):
            wanted[case.kernel] += 1 / (rank + 2)
    kept = {kernel for kernel, _ in wanted.most_common(options.kernels)}
    return [[case for case in cases if case.kernel in kept][: options.each] for cases in drawn]


class Timer:
    """Times graphs of launches that go round copies of the operands, past L2."""

    def __init__(self, builder: Builder) -> None:
        self.device, self._builder, self._runtime = find_device(), builder, Cache().runtime()
        torch.cuda.set_stream(torch.cuda.Stream())
        self._output = torch.empty(POOL_BYTES, dtype=torch.uint8, device="cuda")
        self._scratch, self._counters = self._output.clone(), torch.zeros(2**20, device="cuda")
        self._load = lru_cache(maxsize=None)(self._loaded)
        self._values = lru_cache(maxsize=None)(self._random)

    def _loaded(self, kernel: object) -> LoadedKernel:
        return LoadedKernel(self._runtime, self._builder.artifact(kernel), self.device.sms)

    def _random(self, torch_name: str) -> torch.Tensor:
        values = torch.empty(POOL_BYTES // 2, dtype=torch.bfloat16, device="cuda").uniform_(-1, 1)
        return values.to(getattr(torch, torch_name))

    def _addresses(self, p: GemmProblem) -> Iterator[dict[str, int]]:
        offset = 0
        for _ in range(min(48, math.ceil(2.5 * self.device.l2_bytes / p.bytes))):
            addresses = {}
            for name, tensor in p.storage.items():
                pool = self._output if name == "d" else self._values(tensor.dtype.torch_name)
                addresses[name] = pool.data_ptr() + offset
                offset += (math.prod(p.shape(tensor)) * tensor.dtype.size + 1023) // 1024 * 1024
            yield addresses

    def graph(self, case: GemmCase) -> Callable[[int], list[float]]:
        """Return a function that gives the microseconds of a launch in each of some replays."""
        kernel, stream = self._load(case.kernel), torch.cuda.current_stream().cuda_stream
        memory = (self._scratch.data_ptr(), kernel.resident, self._counters.data_ptr())
        launches = [
            kernel.bind(case.arguments({x: case.packed(x, at[x]) for x in at}, *memory), stream)
            for at in self._addresses(case.problem)
        ]
        launches *= math.ceil((2 if case.problem.flops > 1e11 else 6) / len(launches))
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin()
        for launch in launches:
            launch()
        graph.capture_end()

        def replay(count: int) -> list[float]:
            events = [torch.cuda.Event(enable_timing=True) for _ in range(count + 1)]
            for event in events:
                graph.replay()
                event.record()
            events[-1].synchronize()
            pairs = pairwise(events)
            return [1000 * start.elapsed_time(end) / len(launches) for start, end in pairs]

        replay.launches = len(launches)
        return replay


def measure(timer: Timer, cases: list[GemmCase], settled: int) -> Iterator[dict[str, object]]:
    def row(case: GemmCase, is_settled: bool, launches: int, time: float) -> dict[str, object]:
        method = {"settled": is_settled, "launches": launches, "microseconds": round(time, 3)}
        return {"card": timer.device.name, **case.problem.cells(), **case.flags(), **method}

    plain = [replace(case, config=case.config._replace(use_pdl=False)) for case in cases]
    is_short, bursts = cases[0].problem.flops < 5e10, {}
    for case in [*plain, *cases[: 3 * len(cases) // 4]] if is_short else plain:
        replay = timer.graph(case)
        bursts[case] = min(replay(2))
        yield row(case, False, replay.launches, bursts[case])
    if cases[0].problem.flops > POWER_LIMITED_FLOPS:
        fastest = sorted(plain, key=bursts.__getitem__)[: 2 * settled : 2]
        for case in dict.fromkeys([*fastest, plain[0]] if settled else []):
            replay = timer.graph(case)
            times = replay(math.ceil(130_000 / bursts[case] / replay.launches))
            times = times[len(times) // 2 :]
            yield row(case, True, replay.launches, sum(times) / len(times))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", nargs="?", help="Without it, the kernels are only built.")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--problems", type=int, default=400)
    parser.add_argument("--kernels", type=int, default=1700)
    parser.add_argument("--each", type=int, default=40, help="Kernels for each problem.")
    parser.add_argument("--settled", type=int, default=3, help="Of those, timed at length.")
    parser.add_argument("--kind", action="append", choices=KINDS, help="Only these kinds.")
    parser.add_argument("--m", action="append", type=int, nargs=2, help="Only these ranges of m.")
    options = parser.parse_args()
    problems = [x for x in sample(options) if x]
    with closing(Builder(Cache(), "sm_90a", LocalCompilers(), 300)) as builder:
        builds = [builder.submit(case.kernel) for cases in problems for case in cases]
        if not options.output:
            print(*{build.result().failure for build in builds}, sep="\n")
            return
        timer, rows = Timer(builder), []
        try:
            for cases in problems:
                rows += measure(timer, cases, options.settled)
        finally:
            pd.DataFrame(rows).to_csv(options.output, index=False)


if __name__ == "__main__":
    main()
