"""What an operation tells `explain` beyond the record of its trace."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

Changes = Mapping[str, Any]  # of flags
Topic = str  # "conflicts", "sectors", "width", "spills" or "waves"


class Grid(NamedTuple):
    tiles: tuple[int, int, int]  # along m, along n, and over the batch
    tile: tuple[int, int]  # a cluster's, where there are clusters
    blocks_per_tile: float  # above 1 with clusters or split-K, below it if a block has several
    visit: Callable[[int], tuple[int, int]]  # where the first batch's tile with this number lies
    persistent: bool = False  # one block stays on each SM
    balanced: bool = False  # the last wave is spread over all of them


class Insight(NamedTuple):
    grid: Grid
    # For a finding and the name of its access: changes that might mend it, the mildest first.
    # `explain` builds them, and offers only one that does.
    remedies: Callable[[Topic, str], Sequence[Changes]]
    remarks: Mapping[str, str]  # what a reader must know to follow the layouts
