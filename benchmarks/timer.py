"""A timer that shares no code with tileprof's own. It replays CUDA graphs, which take turns."""

import math
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence

import pandas as pd
import torch

import tileprof

_GRAPH_SECONDS = 1e-3
_ROUNDS = 5
_ROUND_SECONDS = 0.2  # For each pair. A throttled clock swings once a second; all get each phase.
_MOST_COPIES = 512
# From about here a GEMM reaches the power limit, and the clock needs a longer turn to settle.
_THROTTLED_SIDE, _THROTTLED_FLOPS = 128, 4e9


def random(*shape: int, scale: float = 1, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    return torch.empty(shape, dtype=dtype, device="cuda").uniform_(-scale, scale)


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


def cold_ratio(gemm: tileprof.Gemm, m: int, n: int, k: int) -> float:
    """Return cuBLAS's time over the callable's, for a bf16 layer.

    Copies of the operands, three times as large as L2 together, keep it cold.
    """
    l2_bytes = torch.cuda.get_device_properties(0).L2_cache_size
    count = min(_MOST_COPIES, math.ceil(3 * l2_bytes / (2 * (m * k + n * k + m * n))))
    copies = [(random(m, k), random(n, k).T, random(m, n)) for _ in range(count)]
    a, b, _ = copies[0]
    torch.testing.assert_close(gemm(a, b), a @ b, rtol=2**-6, atol=2**-7 * k**0.5)
    theirs, ours = microseconds(
        [lambda f=f: [f(a, b, out=d) for a, b, d in copies] for f in (torch.mm, gemm)],
        min(m, n) >= _THROTTLED_SIDE and 2 * m * n * k >= _THROTTLED_FLOPS,
    )
    return theirs / ours


def save_rows(rows: Sequence[Mapping[str, object]], path: str | None) -> None:
    """Print them, and write them with the columns that tileprof's own rows have for the machine."""
    table = pd.DataFrame(rows).round(3)
    print(f"On {torch.cuda.get_device_name()}:\n{table.to_string(index=False)}")
    if path:
        versions = {"Version": tileprof.__version__, "TorchVersion": torch.__version__}
        table.assign(Device=torch.cuda.get_device_name(), **versions).to_csv(path, index=False)


def summary(ratios: Iterable[float]) -> str:
    ratios = list(ratios)
    return f"geometric mean {statistics.geometric_mean(ratios):.3f}, worst {min(ratios):.3f}"
