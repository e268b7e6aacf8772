"""How `--help` groups an operation's own flags."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

PROBLEM = "The problem"
KERNEL = "The kernel (tileprof chooses what you leave out)"


class HelpSections(NamedTuple):
    """Names of flags, in the order in which they are shown. A flag in none of them is hidden."""

    common: Mapping[str, Sequence[str]]  # By title. They come before the options of a run.
    further: Mapping[str, Sequence[str]]  # These come after the options that most runs use.
    compatible: Sequence[str]  # They exist for cutlass_profiler's sake, and come last.
