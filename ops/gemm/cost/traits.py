"""What a family tells the cost model about a kernel, whatever the problem. Times are SM cycles."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ..kernel import GemmKernel
from .score import Terms
from .tiling import Tiling

SHARED_BYTES_PER_CYCLE = 128


@dataclass
class Traits(ABC):
    """Numbers for one kernel, or arrays of them for many. Each family adds its own.

    A step is one k-tile. The operands are as the kernel sees them.
    """

    swapped: Any
    rows: Any
    columns: Any
    depth: Any
    cluster_rows: Any
    cluster_columns: Any
    stages: Any
    persistent: Any
    a_along_k: Any  # Whether k is contiguous in A.
    b_along_k: Any
    a_bytes: Any  # Of one element.
    b_bytes: Any
    sum_bytes: Any  # Of one partial sum.
    d_bytes: Any  # For each sum. A gate halves it.
    c_bytes: Any
    d_unaligned: Any
    activation: Any  # Cycles for each sum.
    vectors: Any  # How many operands, such as a bias, are the same along rows or columns.
    # The family gives these.
    products: Any  # The multiply-adds of a step, with the instruction's padding.
    mma: Any  # The cycles of a step on the arithmetic units.
    resident: Any  # Blocks on an SM.
    adds_in_cluster: Any  # Whether a tile's slices of k can be one cluster.

    constants: ClassVar[type[Any]]  # A NamedTuple of the family's fitted numbers.

    @abstractmethod
    def terms(self, tiling: Tiling, constants: Any) -> Terms:
        """Return where the cycles of these kernels go."""

    def needless(self, tiling: Tiling) -> Any:
        """Return which of them are worth choosing only where the flags allow no other."""
        return np.zeros(len(self.rows), bool)

    def __getitem__(self, indices: Any) -> Traits:
        return type(self)(*(x[indices] for x in vars(self).values()))


def common_traits(kernel: GemmKernel) -> dict[str, Any]:
    """Return the fields of `Traits` that no family gives."""
    o, share = kernel.operands, 0.5 if kernel.is_gated else 1
    a, b, weights = kernel.input(0), kernel.input(1), o.weights
    return {
        **dict(zip(("rows", "columns", "depth"), kernel.tile, strict=True)),
        "swapped": kernel.swapped,
        "cluster_rows": kernel.cluster.m,
        "cluster_columns": kernel.cluster.n,
        "stages": kernel.stages,
        "persistent": kernel.persistent,
        "a_along_k": a.inner,
        "b_along_k": b.inner,
        "a_bytes": weights.bytes_each if weights else a.dtype.size,
        "b_bytes": b.dtype.size,
        "sum_bytes": o.partial_type.size,
        "d_bytes": o.d.dtype.size * share,
        "c_bytes": o.c.dtype.size if o.c else 0,
        "d_unaligned": not o.d.suits_tma,
        "activation": o.epilogue.activation.cycles * share,
        "vectors": sum(not x.is_matrix for _, x in o.epilogue_inputs),
    }


def tabulated(traits: Sequence[Traits]) -> Iterator[tuple[Any, Traits]]:
    """Yield, for each kind among them, its places in the list and its traits as arrays."""
    for kind in dict.fromkeys(map(type, traits)):
        places = [i for i, x in enumerate(traits) if type(x) is kind]
        table = np.array([[*vars(traits[i]).values()] for i in places], dtype=float)
        yield np.array(places), kind(*table.T.copy())
