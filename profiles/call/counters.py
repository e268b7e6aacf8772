"""Launches' counters, which begin as zeros and which kernels leave so.

Launches share them only where one stream orders them. No tensor outlives a launch: torch cannot use
a deleted graph's pool again while one does, and `mode="reduce-overhead"` allows none at all.
"""

from typing import NamedTuple

import torch

from . import gpu

_LEAST_BYTES = 2**16  # Few launches need more, so counters are seldom made twice.


class _Counters(NamedTuple):
    capture: int = 0
    size: int = 0
    address: int | None = None


_made: dict[tuple[torch.device, int, bool], _Counters] = {}  # For each stream, and for its graph.


def counters_at(on: torch.device, stream: int, size: int) -> int | None:
    """Return their address, or None if this launch must zero a tensor of its own.

    A graph has its own, since it may be replayed on any stream.
    """
    capture = gpu.capture_of(stream)
    found = _made.get(key := (on, stream, bool(capture)), _Counters())
    if found.capture != capture or found.size < size:
        size = max(1 << size.bit_length(), _LEAST_BYTES)
        zeros = gpu.zeros_in_graph if capture else gpu.lasting_zeros
        found = _made[key] = _Counters(capture, size, zeros(on, stream, size))
    return found.address
