"""What a GEMM kernel is told at run time, in its own terms: with swapped operands, m is n."""

from typing import Annotated, NamedTuple

from ..scalars import I32, I64, Real
from . import epilogue, scales
from .operands import OFFSETS

EVICT_NORMAL, EVICT_FIRST = 0x1000 << 48, 0x12F0 << 48  # As `createpolicy` encodes them.
# All that a GEMM may read besides A and B.
OPTIONAL = (*epilogue.OPERANDS, *scales.OPERANDS, OFFSETS)
OPERANDS = ("a", "b", *OPTIONAL, "d")
# The parts of weights lie a multiple of this many bytes apart, and under 2^31 - 1 such steps.
PART_STEP = 256


class ProblemShape(NamedTuple):
    m: I32
    n: I32
    k: I32
    batch: I32  # Or the groups.


class TensorRef(NamedTuple):
    """The pitch between lines and the stride between batches count elements."""

    address: I64 = 0
    pitch: I64 = 0
    stride: I64 = 0


class SchedulerArguments(NamedTuple):
    slices: I32
    along_m: I32
    band: I32
    resident: I32  # The clusters that the GPU runs at once.


class Overlap(NamedTuple):
    """Programmatic dependent launch, and what a block does while the launch before it ends.

    The weights are the problem's B. At most one of the two counts of k-tiles is above 0.
    """

    enabled: I32 = 0
    prefetched: I32 = 0  # The k-tiles of the weights that it starts on their way to L2.
    preloaded: I32 = 0  # Those that it loads into its ring, which needs constant weights.


class WeightParts(NamedTuple):
    """Where the problem's B is two or three tensors of one pitch, side by side along n."""

    second: I64 = 0
    third: I64 = 0
    ends: Annotated[tuple[I32, ...], 3] = (0, 0, 0)  # Each is a multiple of the tile's side.


class Workspace(NamedTuple):
    """The addresses of a launch's scratch regions, or their sizes."""

    counters: I64
    partials: I64
    packed_a: I64
    packed_b: I64
    timeline: I64


class GemmArguments(NamedTuple):
    shape: ProblemShape
    tensors: Annotated[tuple[TensorRef, ...], len(OPERANDS)]
    alpha: Real
    beta: Real
    scheduler: SchedulerArguments
    workspace: Workspace
    overlap: Overlap
    weights_policy: I64  # The L2 eviction policy for the problem's B.
    parts: WeightParts = WeightParts()

    def tensor(self, name: str) -> TensorRef:
        return self.tensors[OPERANDS.index(name)]
