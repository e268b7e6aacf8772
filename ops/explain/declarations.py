"""A kernel's declarations, in no language, with the flags behind them, for `explain --code`.

Layouts come from the record of the kernel's trace. These say which ones, and what builds them.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ..dtypes import DType


class Constant(NamedTuple):
    name: str
    value: int
    comment: str


class Shared(NamedTuple):
    name: str  # In the record.
    modes: Sequence[str]  # The constants that its extents equal.
    comment: str


class Copy(NamedTuple):
    """From global to shared memory: by threads if the record has their layout, and else by TMA."""

    operand: str
    dtype: DType
    inner: int  # The mode that is contiguous in global memory.
    sharers: str = ""  # The constant that counts the blocks that receive a TMA load.


class Mma(NamedTuple):
    kind: str  # "fma", "mma.sync" or "wgmma".
    types: tuple[DType, DType, DType]  # Of A, B and the sums.
    shape: tuple[int, int, int]
    comment: str
    threads: tuple[Any, Any] | None = None  # The shape and stride of the atoms' layout.
    runs: Sequence[tuple[int, int]] = ()  # For FMA: threads along M and N, and each one's run.
    k_major: tuple[bool, bool] = (True, True)
    a_in_registers: bool = False  # For wgmma, which else reads A from shared memory.


class Declarations(NamedTuple):
    constants: Sequence[Constant]
    tiler: Sequence[str]
    shared: Sequence[Shared]
    copies: Sequence[Copy] = ()  # Without any, the threads' layouts of all accesses are listed.
    mma: Mma | None = None
