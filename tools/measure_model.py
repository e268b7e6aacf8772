"""Measures the times that the cost model is fitted to, on random problems. It needs a Hopper GPU.

    python tools/measure_model.py tools/times/h200.csv.xz

Each problem gets the model's favourites, blurred so that its mistakes show too. They take turns in
short bursts. At the end, a large problem's fastest are timed again once the clock has settled.
"""

import argparse
import math
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

import pandas as pd
import torch

from tileprof.ops.gemm.case import GemmCase
from tileprof.ops.gemm.choose.request import GemmRequest
from tileprof.ops.gemm.operation import GEMM
from tileprof.ops.gemm.problem import GemmProblem
from tileprof.ops.hardware.targets import TARGETS, Card, known_cards
from tileprof.profiles.build.builder import Builder, LocalCompilers
from tileprof.profiles.build.cache import Cache
from tileprof.profiles.call.runtime import LoadedKernel
from tileprof.profiles.device import find_device

# Kinds of problem, with their shares of the sample.
KINDS = {
    "A=bf16": 24,
    "A=bf16 beta=1": 4,
    "A=bf16 bias=n d_transform=gelu_tanh": 1,
    "A=bf16 d_transform=swiglu": 1,
    "A=e4m3 scales=row": 2,
    "A=e4m3 scales=block": 2,
    "A=f16:column B=f16:column D=f16:column": 11,
    "A=f16:column B=f16:row D=f16:column": 1,
    "A=f16:row B=f16:column D=f16:column": 4,
}
CARDS = {card.name: card for card in known_cards(TARGETS["sm_90a"])}
M_RANGES = [(1, 256), (32, 1024), (128, 8192)]
POWER_LIMITED_FLOPS = 3e9
POOL_BYTES = 2**31
GRAPH_MICROSECONDS, SETTLING_MICROSECONDS, SETTLED_MICROSECONDS = 250, 70_000, 45_000
REPLAY_MICROSECONDS = 2.5  # Between two replays of a graph.


def draw_request(rng: random.Random, options: argparse.Namespace) -> GemmRequest:
    def size(low: int, high: int, units: Sequence[int]) -> int:
        unit = rng.choice(units)
        return max(1, round(low * (high / low) ** rng.random() / unit)) * unit

    kinds, (least, most) = options.kind or [*KINDS], options.flops
    kind = rng.choices(kinds, [KINDS[kind] for kind in kinds])[0]
    while True:
        m = size(*rng.choice(options.m or M_RANGES), [1, 1, 8, 16, 64])
        n = size(512, rng.choice([12288, 32768]), [32, 64, 256, 512, 1024])
        k = size(512, rng.choice([8192, 16384]), [16, 64, 256, 512, 1024])
        if rng.random() < 0.1:
            n, k = size(64, 1024, [64]), size(128, 524288, [32, 256])
        if ":column" in kind:  # The long side comes first, and is contiguous in D.
            m, n = n, max(m, 8) // 8 * 8 if "B=f16:row" in kind else m
        if least < 2 * m * n * k < most and (m + n) * k + 2 * m * n < 2**28:
            break
    words = f"m={m} n={n} k={k} {kind}".split()
    (flags,) = GEMM.points(GEMM.axes({name: [x] for name, x in (w.split("=") for w in words)}))
    return GemmRequest.from_flags(
        {**flags, "use_pdl": ":column" not in kind and rng.random() < 0.5}
    )


def draw_cases(rng: random.Random, request: GemmRequest, card: Card) -> list[GemmCase]:
    """Return the best few, further ones at ever longer intervals, and one of each other sort."""
    cases = list(islice(request.ranked(card), 400))
    hopper = (case for case in cases if case.kernel.persistent)
    drawn = [case for rank, case in enumerate(hopper) if rng.random() < 25 / (rank + 25)]
    sorts = {x.kernel.persistent and x.kernel.split: x for x in reversed(cases)}
    return list(dict.fromkeys([*drawn[:2], *sorts.values(), *drawn]))


def sample(options: argparse.Namespace) -> list[list[GemmCase]]:
    """Compiling costs far more than timing, so only the most wanted kernels are kept."""
    rng, card = random.Random(options.seed), CARDS[options.card]
    drawn = [draw_cases(rng, draw_request(rng, options), card) for _ in range(options.problems)]
    wanted: Counter[object] = Counter()
    for cases in drawn:
        for rank, case in enumerate(cases):
            wanted[case.kernel] += 1 / (rank + 2)
    kept = {kernel for kernel, _ in wanted.most_common(options.kernels)}
    return [[case for case in cases if case.kernel in kept][: options.each] for cases in drawn]


class Graph(NamedTuple):
    graph: torch.cuda.CUDAGraph
    launches: int

    def replay(self, count: int = 1) -> Callable[[], float]:
        """Enqueue replays. Return what later gives the microseconds of a launch."""
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        for _ in range(count):
            self.graph.replay()
        end.record()

        def microseconds() -> float:
            end.synchronize()
            each = 1000 * start.elapsed_time(end) / count - REPLAY_MICROSECONDS
            return round(each / self.launches, 3)

        return microseconds


def rough_microseconds(p: GemmProblem) -> float:
    return 3 + max(p.flops / 650e6, p.bytes / 2.8e6)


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

    def graph(self, case: GemmCase) -> Graph:
        kernel, stream = self._load(case.kernel), torch.cuda.current_stream().cuda_stream
        memory = (self._scratch.data_ptr(), kernel.resident, self._counters.data_ptr())
        launches = [
            kernel.bind(case.arguments({x: case.packed(x, at[x]) for x in at}, *memory), stream)
            for at in self._addresses(case.problem)
        ]
        launches *= math.ceil(GRAPH_MICROSECONDS / rough_microseconds(case.problem) / len(launches))
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin()
        for launch in launches:
            launch()
        graph.capture_end()
        return Graph(graph, len(launches))

    def bursts(self, cases: Sequence[GemmCase]) -> dict[GemmCase, float]:
        """Time one problem's cases. Those that may overlap are timed both ways."""
        plain = (replace(case, config=case.config._replace(use_pdl=False)) for case in cases)
        graphs = {case: self.graph(case) for case in dict.fromkeys([*plain, *cases])}
        p, times = cases[0].problem, defaultdict(list)
        for case, graph in [*graphs.items()] * 3:
            if p.flops > POWER_LIMITED_FLOPS:  # Half the time idle keeps the clock up.
                torch.cuda._sleep(int(1800 * rough_microseconds(p) * graph.launches))
            times[case].append(graph.replay())
        return {case: min(read() for read in reads) for case, reads in times.items()}

    def settled(self, bursts: dict[GemmCase, float]) -> dict[GemmCase, float]:
        """Time each at length. A pause would echo in the clock, so nothing waits until the end."""
        reads = {}
        for case, burst in bursts.items():
            graph = self.graph(case)
            each = graph.launches * burst
            graph.replay(math.ceil(SETTLING_MICROSECONDS / each))
            reads[case] = graph.replay(math.ceil(SETTLED_MICROSECONDS / each))
        return {case: read() for case, read in reads.items()}


def to_settle(bursts: Iterable[dict[GemmCase, float]], count: int) -> dict[GemmCase, float]:
    """Return every second one of each large problem's fastest cases.

    A clock remembers the last second, so like problems follow each other, their cases shuffled.
    """
    rng, chosen = random.Random(0), []
    for times in bursts:
        plain = [pair for pair in times.items() if not pair[0].config.use_pdl]
        some = sorted(plain, key=lambda pair: pair[1])[: 2 * count : 2]
        chosen += rng.sample(some, len(some))
    chosen.sort(key=lambda pair: -pair[0].problem.flops)
    return {case: time for case, time in chosen if case.problem.flops > POWER_LIMITED_FLOPS}


def table(card: str, bursts: Iterable[dict[GemmCase, float]], settled: dict) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "card": card,
            **x.problem.cells(),
            **x.flags(),
            "microseconds": us,
            "settled": settled.get(x),
        }
        for times in bursts
        for x, us in times.items()
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", nargs="?", help="Without it, the kernels are only built.")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--problems", type=int, default=1500)
    parser.add_argument("--kernels", type=int, default=3000)
    parser.add_argument("--each", type=int, default=26, help="Kernels for each problem.")
    parser.add_argument("--settled", type=int, default=0, help="Of those, timed at length.")
    parser.add_argument("--flops", type=float, nargs=2, default=(2e6, 1e11), help="From, to.")
    parser.add_argument("--card", default="H100", choices=CARDS, help="Whose favourites.")
    parser.add_argument("--kind", action="append", choices=KINDS, help="Only these kinds.")
    parser.add_argument("--m", action="append", type=int, nargs=2, help="Only these ranges of m.")
    options = parser.parse_args()
    problems = [x for x in sample(options) if x]
    with closing(Builder(Cache(), "sm_90a", LocalCompilers(), 300)) as builder:
        builds = [builder.submit(case.kernel) for cases in problems for case in cases]
        if not options.output:
            print(*{build.result().failure for build in builds}, sep="\n")
            return
        timer, bursts, settled = Timer(builder), [], {}
        try:
            bursts.extend(map(timer.bursts, problems))
            settled = timer.settled(to_settle(bursts, options.settled))
        finally:
            table(timer.device.name, bursts, settled).to_csv(options.output, index=False)


if __name__ == "__main__":
    main()
