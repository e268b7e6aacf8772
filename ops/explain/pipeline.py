"""How a kernel with producer and consumer warps moves its tiles, for `explain --html` to draw."""

from collections.abc import Sequence
from typing import NamedTuple


class Region(NamedTuple):
    """A part of shared memory that holds `number` things of one kind, one after another."""

    name: str
    bytes: int
    number: int = 1
    unit: str = ""  # What is counted, such as "stage".


class Pipeline(NamedTuple):
    regions: Sequence[Region]  # In the order of their addresses.
    stages: int
    loads: Sequence[str]  # A line for each thing that a stage receives.
    consumers: Sequence[Sequence[str]]  # For each warpgroup, some lines on its share of the work.
    store: Sequence[str]  # The steps by which sums leave the registers.
    takes_turns: bool  # Whether each tile belongs to one consumer.
    defers_store: bool  # Whether a tile is stored while its consumers multiply the next.
    storers: int  # So many consumers, from the first on, have an epilogue.
