"""What the benchmarks of Llama-3-8B's layers share: the layers, their rows, and a timer.

The timer shares no code with tileprof's own. It replays CUDA graphs, which take turns.
"""

import math
import statistics
from collections.abc import Callable, Iterable, Sequence

import pandas as pd
import torch

import tileprof

# The output and input features of a block's linear layers.
LAYERS = {
    "qkv": (6144, 4096),
    "attn_out": (4096, 4096),
    "gate_up": (28672, 4096),
    "down": (4096, 14336),
}
_GRAPH_SECONDS = 1e-3
_ROUNDS = 5
_ROUND_SECONDS = 0.2  # For each pair. A throttled clock swings once a second; all get each phase.


def tuned_rows(ms: Sequence[int], **flags: object) -> pd.DataFrame:
    sizes = [{"n": n, "k": k} for n, k in LAYERS.values()]
    return pd.concat(tileprof.tune(m=ms, A="bf16", best=True, **size, **flags) for size in sizes)


def random(*shape: int, scale: float = 1) -> torch.Tensor:
    return torch.empty(shape, dtype=torch.bfloat16, device="cuda").uniform_(-scale, scale)


def _replays(graph: torch.cuda.CUDAGraph, count: int) -> float:
    """Return the seconds of a replay, once the first two fifths have let the clock settle."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    skipped = math.ceil(0.4 * count)
    for number in range(count + 1):
        if number == skipped:
            start.record()
        graph.replay()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1000 / (count + 1 - skipped)


def _captured(work: Callable[[], object], repeats: int) -> torch.cuda.CUDAGraph:
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()
    for _ in range(repeats):
        work()
    graph.capture_end()
    return graph


def microseconds(works: Sequence[Callable[[], object]], is_throttled: bool) -> list[float]:
    """Return the time of each piece of work. The current stream must not be the default one."""
    for work in works:
        work()
    first = _captured(works[0], 1)
    repeats = math.ceil(_GRAPH_SECONDS / _replays(first, 1))
    graphs = [_captured(work, repeats) for work in works]
    turn = _ROUND_SECONDS * math.ceil(len(works) / 2) / len(works) if is_throttled else 0.01
    rounds = [[_replays(graph, 1) for graph in graphs]]
    for _ in range(1 + _ROUNDS):
        counts = (max(1, round(turn / seconds) - 1) for seconds in rounds[-1])
        rounds.append([*map(_replays, graphs, counts)])
    return [1e6 * statistics.fmean(times) / repeats for times in zip(*rounds[2:], strict=True)]


def summary(ratios: Iterable[float]) -> str:
    ratios = list(ratios)
    return f"geometric mean {statistics.geometric_mean(ratios):.3f}, worst {min(ratios):.3f}"
