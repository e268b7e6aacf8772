"""What an operation tells `explain` beyond the record of its trace."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from ..hardware.accesses import Cost, Note
from ..protocol import Case
from .declarations import Declarations
from .pipeline import Pipeline

Changes = Mapping[str, Any]  # of flags
Topic = str  # "conflicts", "sectors", "width", "spills" or "waves"


class Grid(NamedTuple):
    tiles: tuple[int, int, int]  # along m, along n, and over the batch
    tile: tuple[int, int]  # a cluster's, where there are clusters
    blocks_per_tile: float  # above 1 with clusters or split-K, below it if a block has several
    filled: float  # the share of all tiles that lies within the output
    visit: Callable[[int], tuple[int, int]]  # where the first batch's tile with this number lies
    persistent: bool = False  # one block stays on each SM
    balanced: bool = False  # the last wave is spread over all of them
    cluster: tuple[int, int] = (1, 1)
    spare_sms: int = 0  # that make up no further cluster, and get no work


class Built(NamedTuple):
    """What only a build shows. The default is a kernel without spills or conflicts."""

    spill_bytes: int = 0
    accesses: Mapping[str, Note] = {}
    costs: Mapping[str, Cost] = {}


class Cause(NamedTuple):
    topic: str
    name: str  # A few words, for "It is bound by ...".
    words: str  # A sentence with the figures.
    share: float = 0  # Of the estimated time.


class Diagnosis(NamedTuple):
    microseconds: float
    least_microseconds: float  # Without any of the causes.
    limit: str  # What would bound it then.
    causes: Sequence[Cause]  # The dearest first.

    @classmethod
    def of(
        cls, time: Callable[[Collection[str]], float], limit: str, causes: Iterable[Cause]
    ) -> "Diagnosis":
        """`time` gives the microseconds with only the causes of those topics.

        Limits hide each other, so the causes are added one at a time, the worst first. The whole
        loss is shared out by the factor that each one adds.
        """
        left, added, factors = {cause.topic: cause for cause in causes}, list[str](), {}
        least = whole = time(())
        while left:
            slower, topic = max((time([*added, topic]), topic) for topic in left)
            factors[left.pop(topic)], whole = math.log(slower / whole), slower
            added.append(topic)
        scale = (1 - least / whole) / (sum(factors.values()) or 1)
        shares = (cause._replace(share=x * scale) for cause, x in factors.items() if x > 0)
        return cls(whole, least, limit, sorted(shares, key=lambda cause: -cause.share))

    def corrected(self, microseconds: float) -> "Diagnosis":
        """Return the same for a better estimate of the whole time. The floor stays."""
        least = min(self.least_microseconds, microseconds)
        scale = (1 - least / microseconds) / (sum(x.share for x in self.causes) or 1)
        causes = [x._replace(share=x.share * scale) for x in self.causes]
        return Diagnosis(microseconds, least, self.limit, causes)


class Mend(NamedTuple):
    """A change of the problem itself."""

    cause: str  # Such as "n = 50257 is odd".
    change: str  # Such as "padded to 50264".
    changes: Changes  # None drops a flag.
    harm: str = ""  # What the cause is known to do to a baseline, for where none is timed.


class Analysis(NamedTuple):
    grid: Grid
    # For a finding and the name of its access: changes that might mend it, the mildest first.
    # `explain` builds them, and offers only one that does.
    remedies: Callable[[Topic, str], Sequence[Changes]]
    remarks: Mapping[str, str]  # what a reader must know to follow the layouts
    diagnose: Callable[[Built], Diagnosis]
    # For a cause's topic: cases of the same problem that change one thing, and might mend it.
    alternatives: Callable[[str], Iterable[Case]]
    declarations: Callable[[], Declarations]
    pipeline: Pipeline | None = None
