"""Times launches with CUDA events around replays of a CUDA graph, so that host cost stays out."""

import math
from collections.abc import Callable
from itertools import pairwise

import torch

from .sensors import Sensors
from .timing import Block

GRAPH_MILLISECONDS = 1.5  # the few microseconds between two replays then weigh under 0.3%
MAX_LAUNCHES = 1024


class Replay:
    """A graph whose launches go round the copies of the operands, on the current stream."""

    def __init__(
        self,
        launch: Callable[[int], object],
        prepare: Callable[[], object],
        copies: int,
        sensors: Sensors,
    ) -> None:
        self._prepare, self._sensors = prepare, sensors
        prepare()
        launch(0)  # libraries set themselves up outside the capture
        self._capture(launch, copies, 1)
        laps = min(math.ceil(GRAPH_MILLISECONDS / self._milliseconds), MAX_LAUNCHES // copies)
        if laps > 1:
            self._capture(launch, copies, laps)

    def _capture(self, launch: Callable[[int], object], copies: int, laps: int) -> None:
        self._graph, self.launches = torch.cuda.CUDAGraph(), copies * laps
        self._graph.capture_begin()
        try:
            for number in range(self.launches):
                launch(number % copies)
        finally:
            self._graph.capture_end()
        start, end = self._replay(1)
        end.synchronize()
        self._milliseconds = start.elapsed_time(end)

    def _replay(self, count: int) -> list[torch.cuda.Event]:
        """An untimed replay goes first, so that the host is ahead of the GPU at every event."""
        events = [torch.cuda.Event(enable_timing=True) for _ in range(count + 1)]
        for event in events:
            self._graph.replay()
            event.record()
        return events

    def run(self, seconds: float) -> Block:
        self._prepare()
        events = self._replay(math.ceil(1000 * seconds / self._milliseconds))
        events[len(events) * 2 // 3].synchronize()
        reading = self._sensors.read()  # under load
        events[-1].synchronize()
        times = [start.elapsed_time(end) for start, end in pairwise(events)]
        self._milliseconds = min(times)
        return Block([time / self.launches for time in times], *reading)
