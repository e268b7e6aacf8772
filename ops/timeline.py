"""What a traced kernel leaves in memory: the spans of time of some warps in each block.

Each warp has a track of 16-byte entries. The first two pair the GPU's nanoseconds with the SM's
32-bit clock, at the warp's start and at its end, and add the SM's number and the count of spans.
A span is its first and last clock and its phase. Spans are written as they end, and may nest.
"""

from __future__ import annotations

from enum import IntEnum
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    import torch

BLOCKS, ROLES, ENTRIES, ENTRY_BYTES = 256, 4, 8192, 16
STAMPS = 2
TIMELINE_BYTES = BLOCKS * ROLES * ENTRIES * ENTRY_BYTES
SHORTEST_WAIT = 100  # In cycles. A barrier that is ready takes about half as long.


class Phase(IntEnum):
    STARTING = 0
    LOADING = 1
    WAITING_FOR_A_FREE_STAGE = 2
    WAITING_FOR_DATA = 3
    WAITING_FOR_ITS_TURN = 4
    MULTIPLYING = 5
    EPILOGUE = 6
    WAITING_FOR_OTHER_SLICES = 7

    @property
    def words(self) -> str:
        return self.name.lower().replace("_", " ")


class Track(NamedTuple):
    block: int
    role: str
    sm: int
    start: int  # In the GPU's nanoseconds.
    end: int
    cycles: int
    spans: Any  # A row for each: its first and last cycle since the start, and its phase.
    lost: int  # The last spans, for which there was no room.


def read_tracks(memory: torch.Tensor, roles: list[str]) -> list[Track]:
    """`memory` holds the bytes that the kernel wrote to."""
    import torch

    entries = memory.view(torch.int32).view(BLOCKS, ROLES, ENTRIES, 4)[:, : len(roles)]
    used = STAMPS + int(entries[:, :, 1, 3].max())
    words = entries[:, :, :used].cpu().numpy().view("u4").astype("i8")
    tracks = []
    for block, of_block in enumerate(words):
        for role, track in zip(roles, of_block, strict=True):
            (*start, clock, sm), (*end, last, count) = track[:STAMPS].tolist()
            if any(end):
                spans = track[STAMPS:][:count, :3].copy()
                spans[:, :2] = (spans[:, :2] - clock) % 2**32
                times = (low | high << 32 for low, high in (start, end))
                cycles, lost = (last - clock) % 2**32, count - len(spans)
                tracks.append(Track(block, role, sm, next(times), next(times), cycles, spans, lost))
    return tracks
