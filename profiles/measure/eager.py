"""Times a function that no graph can hold: by the host's clock, one finished call at a time."""

import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count

import torch

from ...ops.verify.buffers import wait_for
from .contenders import Function
from .sensors import Sensors
from .timing import TimedBlock

_WIDEST_ELEMENT = 8


class Eager:
    """Each call ends with a wait for the whole GPU, so work on any stream counts.

    Between calls the inputs are rotated in place. They keep their values, in another order, so an
    answer that was cached is of no use.
    """

    def __init__(self, function: Function, device: torch.device, sensors: Sensors) -> None:
        self._function, self._device, self._sensors = function, device, sensors
        workload = function.workload
        self._rotations = count(1)
        self._inputs = [workload.inputs[name] for name in function.case.problem.call.positional]
        self._copies = self._inputs[0].copies
        self.milliseconds = self.run(0).mean

    def replay(self) -> object:
        return self._function(self._copies - 1)

    def run(self, seconds: float) -> TimedBlock:
        with self._calls() as call:
            end, samples = time.perf_counter() + seconds, [call()]
            while time.perf_counter() < end:
                samples.append(call())
            return TimedBlock(samples, *self._sensors.read())

    def burst(self, pause: float, warm_up: int, count: int) -> TimedBlock:
        with self._calls() as call:
            time.sleep(pause)
            samples = [call() for _ in range(warm_up + count)]
            return TimedBlock([statistics.fmean(samples[warm_up:])], *self._sensors.read())

    @contextmanager
    def _calls(self) -> Iterator[Callable[[], float]]:
        """Give a function that makes the next call, and returns its milliseconds."""
        originals = [memory.contents(0).clone() for memory in self._inputs]
        numbers, results = count(), {}

        def rotate(copy: int) -> None:
            shift = _WIDEST_ELEMENT * next(self._rotations)
            for memory, original in zip(self._inputs, originals, strict=True):
                memory.contents(copy).copy_(original.roll(-shift))

        def call() -> float:
            copy = next(numbers) % self._copies
            launch = self._function.bound(copy)
            wait_for(self._device)
            start = time.perf_counter()
            results[copy] = launch()  # Kept for a lap, so that new outputs rotate past L2 too.
            wait_for(self._device)
            milliseconds = 1000 * (time.perf_counter() - start)
            rotate(copy)  # Now, so that it has left L2 by its next turn.
            return milliseconds

        for copy in range(self._copies):
            rotate(copy)
        yield call
        for memory, original in zip(self._inputs, originals, strict=True):
            memory.contents(0).copy_(original)
            memory.replicate()
