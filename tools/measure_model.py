"""Measures the times that the cost model is fitted to, on random problems. It needs a Hopper GPU.

    python tools/measure_model.py tools/times/NAME.csv.xz --seed=1

Each problem gets the cost model's favourites, blurred so that its mistakes show too. They take
turns in short bursts. Some large problems' fastest are timed again once the clock has settled.
"""

import argparse
import math
import random
from collections import ChainMap, Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cache
from itertools import islice
from typing import NamedTuple

import pandas as pd
import torch

from tileprof.ops.gemm.case import GemmCase
from tileprof.ops.gemm.check.workload import GemmWorkload
from tileprof.ops.gemm.choose.request import GemmRequest
from tileprof.ops.gemm.config import GemmConfig
from tileprof.ops.gemm.operation import GEMM
from tileprof.ops.gemm.problem import GemmProblem
from tileprof.ops.hardware.targets import TARGETS, Card, find_target, known_cards
from tileprof.profiles.build.builder import Builder, LocalCompilers
from tileprof.profiles.build.cache import Cache
from tileprof.profiles.call.runtime import LoadedKernel
from tileprof.profiles.device import find_device

# Kinds of problem, with their shares of the sample. A size is drawn from LEAST:MOST, as a multiple
# of one of the units that follow.
_LAYER = "n=1024:32768:256,1024,2048 k=1024:16384:256,1024,2048"
_ANY_M = f"m=1:4096:1,8,64 {_LAYER}"
_EXPERTS = "num_groups=4:128:4,8 n=512:8192:256,512 k=512:8192:256,512 group_sizes=random,skewed"
_MMA_SYNC = "m=256:4096:128 n=256:4096:128 k=128:4096:64 schedule=multistage"
KINDS = {
    f"m=1:256:1,1,8,32 {_LAYER} A=bf16": 16,
    f"m=48:1536:1,1,32,128 {_LAYER} A=bf16": 26,
    f"m=1024:8192:1,8,256,1024 {_LAYER} A=bf16": 10,
    "m=256:8192:8,256,1024 n=256:8192:16,256,1024 k=256:4096:16,256,1024 A=bf16": 8,
    "m=8:1024:8,64,128 n=8:512:8,64,128 k=8192:524288:32,4096 A=bf16,f16:column": 6,
    f"{_ANY_M} A=bf16 beta=1": 1,
    f"{_ANY_M} A=bf16 bias=n d_transform=gelu_tanh,swiglu": 2,
    f"{_ANY_M} A=e4m3 D=bf16 scales=row,block": 7,
    f"{_ANY_M} A=s8,tf32": 1,
    "m=256:4096:16 n=256:4096:16 k=256:4096:1,16 A=bf16,e4m3:column": 1,
    "m=512:8192:8,256 n=8:2048:1,8,64 k=256:8192:64 A=f16:column B=f16:column D=f16:column": 3,
    f"m=64:16384:1,64 {_EXPERTS} A=bf16": 7,
    f"m=64:16384:1,64 {_EXPERTS} A=bf16 d_transform=swiglu": 1,
    f"m=64:16384:1,64 {_EXPERTS} A=e4m3 D=bf16 scales=block": 1,
    f"{_MMA_SYNC} A=bf16,bf16,tf32,s8,f32,f64": 4,
    "m=1:256:1,16 n=256:8192:1,64 k=256:8192:1,64 schedule=multistage A=bf16,f32": 2,
    "m=8:64:8 n=8:64:1,8,8 k=8:64:8 batch_count=300:100000:1 A=f16,f16,f32": 2,
}
_WEIGHTS = "B=s4,s4,mxfp4"
NARROW_KINDS = {  # With --narrow.
    f"m=1:64:1,1,8 {_LAYER} {_WEIGHTS}": 8,
    f"m=48:2048:1,1,32,128 {_LAYER} {_WEIGHTS}": 8,
    f"m=1:1024:1,8 {_LAYER} {_WEIGHTS} d_transform=swiglu": 1,
    f"m=1:64:1 {_LAYER} B=s8,nvfp4": 1,
    f"m=32:16384:1,64 {_EXPERTS} B=mxfp4": 4,
}
CARDS = {card.name: card for card in known_cards(TARGETS["sm_90a"])}
MOST_MICROSECONDS, MOST_BYTES = 1500, 2**31
POWER_LIMITED_FLOPS = 4e9
GRAPH_MICROSECONDS, SETTLING_MICROSECONDS, SETTLED_MICROSECONDS = 250, 65_000, 45_000
ROUND, SETTLED_AT_ONCE = 200, 25  # Problems.
SETTLED_EACH, LEAD_IN = 10, 9  # Kernels.
REPLAY_MICROSECONDS = 2.5  # Between two replays of a graph.

Times = dict[GemmCase, float]


class Race(NamedTuple):
    problem: str  # Its flags.
    cases: list[GemmCase]


def rough_microseconds(p: GemmProblem) -> float:
    return 3 + max(p.flops * p.a.dtype.size / 1300e6, p.bytes / 3.5e6)


def _draw(rng: random.Random, text: str) -> str:
    if not text[0].isdigit() or ":" not in text:
        return rng.choice(text.split(","))
    least, most, units = text.split(":")
    unit, size = (
        int(rng.choice(units.split(","))),
        int(least) * (int(most) / int(least)) ** rng.random(),
    )
    return str(max(1, round(size / unit)) * unit)


def draw_race(rng: random.Random, kind: str, card: Card) -> Race:
    """It has the best few cases, further ones at ever longer intervals, and one of each sort."""
    while True:
        cells = {name: _draw(rng, text) for name, text in (x.split("=") for x in kind.split())}
        cells = {name: cells[name] for name in "mnk"} | cells
        (flags,) = GEMM.points(GEMM.axes({name: [cell] for name, cell in cells.items()}))
        request = GemmRequest.from_flags({**flags, "use_pdl": rng.random() < 0.5})
        p = request.problem
        if rough_microseconds(p) < MOST_MICROSECONDS and p.stored_bytes < MOST_BYTES:
            break
    cases = list(islice(request.ranked(card), 400))
    drawn = [case for rank, case in enumerate(cases) if rng.random() < 25 / (rank + 25)]
    sorts = {(x.config.schedule, x.kernel.split): x for x in reversed(cases)}
    line = " ".join(f"{x}={cell}" for x, cell in cells.items() if x not in GemmConfig._fields)
    return Race(line, list(dict.fromkeys([*drawn[:3], *sorts.values(), *drawn])))


def sample(options: argparse.Namespace) -> list[Race]:
    """Compiling costs far more than timing, so only the most wanted kernels are kept."""
    rng, shares = random.Random(options.seed), dict.fromkeys(options.kind, 1)
    shares = shares or (NARROW_KINDS if options.narrow else KINDS)
    kinds = rng.choices([*shares], [*shares.values()], k=options.problems)
    races = [draw_race(rng, kind, CARDS[options.card]) for kind in kinds]
    wanted: Counter[object] = Counter()
    for race in races:
        for rank, case in enumerate(race.cases):
            wanted[case.kernel] += 1 / (rank + 2)
    kept = {kernel for kernel, _ in wanted.most_common(options.kernels)}
    races = [
        x._replace(cases=[y for y in x.cases if y.kernel in kept][: options.each]) for x in races
    ]
    return [race for race in races if len(race.cases) > 1]


class Graph(NamedTuple):
    graph: torch.cuda.CUDAGraph
    launches: int
    memory: object  # What the launches read and write.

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


class Timer:
    """Times graphs of launches that go round copies of the operands, past L2."""

    def __init__(self, builder: Builder) -> None:
        self.device, runtime = find_device(), Cache().runtime()
        torch.cuda.set_stream(torch.cuda.Stream())
        self._load = cache(lambda x: LoadedKernel(runtime, builder.artifact(x), self.device.sms))

    def graphs(self, cases: Sequence[GemmCase]) -> dict[GemmCase, Graph]:
        p = cases[0].problem
        copies = min(48, math.ceil(2.5 * self.device.l2_bytes / p.bytes))
        workload = GemmWorkload(p, torch.device("cuda"), copies)
        return {case: self._graph(case, workload, copies) for case in cases}

    def _graph(self, case: GemmCase, workload: GemmWorkload, copies: int) -> Graph:
        kernel, stream = self._load(case.kernel), torch.cuda.current_stream().cuda_stream
        scratch = torch.zeros(case.scratch_bytes(kernel.resident), dtype=torch.uint8, device="cuda")
        launches = [
            kernel.bind(workload.arguments(case, copy, scratch.data_ptr(), kernel.resident), stream)
            for copy in range(copies)
        ]
        launches *= math.ceil(GRAPH_MICROSECONDS / rough_microseconds(case.problem) / copies)
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin()
        for launch in launches:
            launch()
        graph.capture_end()
        return Graph(graph, len(launches), (workload, scratch))

    def bursts(self, race: Race) -> Times:
        """Kernels that take overlap as an argument are timed without it too."""
        persistent = (x for x in race.cases if x.kernel.persistent)
        plain = (replace(x, config=x.config._replace(use_pdl=False)) for x in persistent)
        graphs, times = self.graphs([*dict.fromkeys([*plain, *race.cases])]), defaultdict(list)
        for case, graph in [*graphs.items()] * 3:
            if case.problem.flops > POWER_LIMITED_FLOPS:  # Half the time idle keeps the clock up.
                torch.cuda._sleep(int(1800 * rough_microseconds(case.problem) * graph.launches))
            times[case].append(graph.replay())
        return {case: min(read() for read in reads) for case, reads in times.items()}

    def settled(self, races: Sequence[Times]) -> Times:
        """A pause would echo in the clock for a second, so these run in one go, after a lead-in."""
        graphs = [pair for bursts in races for pair in self.graphs([*bursts]).items()]
        each, reads = ChainMap(*races), {}
        for case, graph in [*graphs[:LEAD_IN], *graphs]:
            graph.replay(math.ceil(SETTLING_MICROSECONDS / graph.launches / each[case]))
            reads[case] = graph.replay(
                math.ceil(SETTLED_MICROSECONDS / graph.launches / each[case])
            )
        return {case: read() for case, read in reads.items()}


def to_settle(races: Sequence[Race], bursts: Times, count: int) -> Iterator[list[Times]]:
    """Yield batches of large problems' fastest kernels. Like ones follow each other, shuffled."""
    rng, chosen = random.Random(0), []
    large = [x for x in races if x.cases[0].problem.flops > POWER_LIMITED_FLOPS]
    large = [x for x in large if x.cases[0].kernel.persistent][:count]
    for race in sorted(large, key=lambda race: -race.cases[0].problem.flops):
        fastest = sorted(race.cases, key=bursts.__getitem__)[:SETTLED_EACH]
        cases = [*dict.fromkeys([*race.cases[:4], *fastest])][:SETTLED_EACH]
        chosen.append({case: bursts[case] for case in rng.sample(cases, len(cases))})
    return (chosen[i : i + SETTLED_AT_ONCE] for i in range(0, len(chosen), SETTLED_AT_ONCE))


def measure(races: Sequence[Race], output: str, settled_count: int) -> None:
    """Some problems settle while the others' kernels still compile. An interrupt loses no row."""
    with closing(Builder(Cache(), "sm_90a", LocalCompilers(), 300)) as builder:
        for case in (case for race in races for case in race.cases):
            builder.submit(case.kernel)
        timer, bursts, settled = Timer(builder), Times(), Times()
        card = CARDS[find_target(timer.device.name).card]
        try:
            for first in range(0, len(races), ROUND):
                some = races[first : first + ROUND]
                for race in some:
                    bursts |= timer.bursts(race)
                for batch in to_settle(some, bursts, round(settled_count * len(some) / len(races))):
                    settled |= timer.settled(batch)
        finally:
            lines = {race.cases[0].problem: race.problem for race in races}
            rows = pd.DataFrame(x.config for x in bursts)
            rows.insert(0, "problem", [lines[x.problem] for x in bursts])
            rows.insert(0, "card", card.name)
            rows = rows.assign(burst=[*bursts.values()], settled=[*map(settled.get, bursts)])
            rows.to_csv(output, index=False)


def parser() -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(description=__doc__)
    made.add_argument("output")
    made.add_argument("--seed", type=int, default=0)
    made.add_argument("--problems", type=int, default=1000)
    made.add_argument("--kernels", type=int, default=3000)
    made.add_argument("--each", type=int, default=24, help="Kernels for each problem.")
    made.add_argument("--settled", type=int, default=200, help="Problems that are timed at length.")
    made.add_argument("--card", default="H200", choices=CARDS, help="Whose favourites.")
    made.add_argument("--kind", action="append", default=[], help="Flags, as in KINDS.")
    made.add_argument("--narrow", action="store_true", help="Draw problems with narrow weights.")
    return made


if __name__ == "__main__":
    options = parser().parse_args()
    measure(sample(options), options.output, options.settled)
