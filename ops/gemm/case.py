"""A problem with every choice made, and the arguments that its kernel is launched with."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import Any

from ..arith import ceil_div
from ..errors import Refusal
from ..hardware.accesses import Addressing, GlobalMatrix
from ..protocol import Cells
from ..timeline import TIMELINE_BYTES, Track, read_tracks
from .arguments import (
    EVICT_FIRST,
    EVICT_NORMAL,
    OPERANDS,
    GemmArguments,
    Overlap,
    ProblemShape,
    SchedulerArguments,
    TensorRef,
    Workspace,
)
from .config import GemmConfig
from .cost.gpc_traffic import needs_neighbours
from .families.catalog import FAMILIES, kernel_of
from .families.family import Family
from .families.rules import NEEDS_WGMMA
from .instructions import WGMMA_M
from .kernel import GemmKernel, Operands
from .operands import Content, Storage
from .problem import GemmProblem
from .workspace import region_bytes

_SWAPPED_NAMES = {"a": "b", "b": "a"}
_FAMILY_FLAGS = {name for family in FAMILIES.values() for name in family.own_flags}


@dataclass(frozen=True)
class GemmCase:
    problem: GemmProblem
    config: GemmConfig
    operands: Operands | None = None  # Where the kernel assumes less alignment than there is.
    constant_b: bool = False  # The caller's word that no earlier launch still writes B.
    traced: bool = False

    @property
    def family(self) -> Family[Any]:
        return FAMILIES[self.config.schedule]

    @cached_property
    def kernel(self) -> GemmKernel:
        kernel = kernel_of(self.config, self.operands or self.problem.operands)
        return replace(kernel, traced=True) if self.traced else kernel

    @property
    def label(self) -> str:
        return self.family.label(self.config, self.kernel)

    def flags(self) -> Mapping[str, object]:
        return _flags(self.config)

    def cells(self) -> Mapping[str, object]:
        return _cells(self.config, self.problem.operands)

    def kernel_name(self, operand: str) -> str:
        """Return the kernel's name for one of the problem's operands, or the reverse."""
        return _SWAPPED_NAMES.get(operand, operand) if self.config.swap_ab else operand

    @property
    def shape(self) -> ProblemShape:
        """The sizes as the kernel sees them."""
        p = self.problem
        m, n = (p.n, p.m) if self.config.swap_ab else (p.m, p.n)
        return ProblemShape(m, n, p.k, p.groups or p.batch)

    def addressing(self) -> Addressing:
        shape, matrices = self.shape, {}
        for name, operand in self.kernel.operands.named.items():
            if operand.content == Content.CODES:
                continue
            rows, columns = self.kernel.extents(shape, name)
            pitch = self.problem.storage[self.kernel_name(name)].pitch
            steps = (pitch or columns, 1) if operand.inner else (1, pitch or rows)
            strides = (steps[0] * operand.varies[0], steps[1] * operand.varies[1])
            matrices[name.upper()] = GlobalMatrix(
                (rows, columns, self.kernel.batches(shape, name)), strides, operand.dtype.size
            )
        return Addressing(matrices)

    def _regions(self, resident: int) -> Workspace:
        return region_bytes(self.kernel, self.shape, self.config.split_k_slices, resident)

    def counter_bytes(self, resident: int) -> int:
        """Return the size of the only scratch region that must begin as zeros. It comes first."""
        return self._regions(resident).counters

    def scratch_bytes(self, resident: int) -> int:
        return sum(self._regions(resident))

    def with_timeline(self) -> "GemmCase":
        if not self.config.consumers:
            if self.problem.has_narrow_weights:
                raise Refusal("--timeline needs wgmma (--inst_m=64, on sm_90a), and not mma.sync")
            raise Refusal(f"--timeline {NEEDS_WGMMA}, and this kernel is {self.config.schedule}")
        return replace(self, traced=True)

    def tracks(self, scratch: Any) -> list[Track]:
        if not self.traced:
            return []
        consumers = [f"consumer {number + 1}" for number in range(self.config.consumers)]
        return read_tracks(scratch[-TIMELINE_BYTES:], [*consumers, "producer"])

    def stored(self, name: str, address: int) -> TensorRef:
        """Refer to one of the problem's operands, stored at `address` with the problem's pitch."""
        return self._reference(self.problem.storage[name], address)

    def packed(self, name: str, address: int) -> TensorRef:
        """Refer to one that is stored without gaps, whatever the problem's pitch."""
        return self._reference(self.problem.storage[name]._replace(pitch=None), address)

    def _reference(self, tensor: Storage, address: int) -> TensorRef:
        p, lines = self.problem, self.problem.lines(tensor)
        if tensor.content == Content.CODES and p.operands.weights:  # The stride counts bytes.
            return TensorRef(address, 0, p.operands.weights.bytes(p.n, p.k))
        return TensorRef(address, lines.pitch, lines.stride * tensor.batched)

    @property
    def _counts(self) -> tuple[int, int]:
        """The clusters' tiles along m and along n."""
        p, c = self.problem, self.config
        return ceil_div(p.m, c.cta_m * c.cluster_m), ceil_div(p.n, c.cta_n * c.cluster_n)

    def _streams_weights(self, resident: int) -> bool:
        """Return whether B is far larger than A, and read by few clusters.

        Evicting it first then keeps A and partial sums in L2, for up to 5% (H100, m = 128). Three
        readers gain too if they run at once. With four, it lost up to 20%.
        """
        p, c = self.problem.as_batch, self.config
        m = sum(x * x for x in p.group_sizes) / p.m or p.m  # The size of the mean row's group.
        at_once = not p.groups and math.prod(self._counts) * p.batch <= resident
        readers = 3 if at_once and 12 * m <= p.n else 2
        return m <= readers * c.cta_m * c.cluster_m and 4 * m <= p.n

    def _needs_neighbours(self, resident: int) -> bool:
        p, c, kernel = self.problem, self.config, self.kernel
        if kernel.cluster_size > 1 or p.batch > 1:
            return False
        waves = ceil_div(math.prod(self._counts) * c.split_k_slices, resident)
        products = waves * max(kernel.tile.m, WGMMA_M) * kernel.tile.n / c.split_k_slices
        line = max(kernel.input_bytes(side, p.k) for side in (0, 1))
        return needs_neighbours((p.m, p.n), self._counts, line, products)

    def _overlap(self, resident: int) -> Overlap:
        """A prefetch only fills L2, where later writes land too, so it is safe with any weights.

        Half a ring of it gains 3% up to m = 128 (H200). Two rings, or a larger m, lose.
        """
        p, c = self.problem, self.config
        if not c.use_pdl or p.groups:  # Which weights a grouped tile needs is not known early.
            return Overlap(enabled=int(c.use_pdl))
        if self._needs_neighbours(resident):  # It still lets the next launch start early.
            return Overlap()
        overlap = Overlap(enabled=1)
        if self.constant_b and not self.kernel.repacks(self.kernel.weights_side):
            return overlap._replace(preloaded=c.stages)
        prefetches = self._streams_weights(resident) and p.m <= 128
        return overlap._replace(prefetched=c.stages // 2 * prefetches)

    def arguments(
        self,
        tensors: Mapping[str, TensorRef],
        scratch: int,
        resident: int,
        counters: int | None = None,
    ) -> GemmArguments:
        """`tensors` go by the problem's names. The counters may lie apart from the scratch."""
        c, sizes = self.config, self._regions(resident)
        starts = Workspace(*accumulate(sizes[:-1], initial=scratch))
        return GemmArguments(
            self.shape,
            tuple(tensors.get(self.kernel_name(name), TensorRef()) for name in OPERANDS),
            self.problem.alpha,
            self.problem.beta,
            SchedulerArguments(
                slices=c.split_k_slices,
                along_m=(c.raster_order == "along_m") != c.swap_ab,
                band=c.swizzle_size,
                resident=resident,
            ),
            starts if counters is None else starts._replace(counters=counters),
            self._overlap(resident),
            EVICT_FIRST if self._streams_weights(resident) else EVICT_NORMAL,
        )


@lru_cache(maxsize=4096)
def _flags(config: GemmConfig) -> Cells:
    foreign = _FAMILY_FLAGS - set(FAMILIES[config.schedule].own_flags)
    foreign |= set() if config.consumers else {"consumers"}  # A family's mma.sync form has none.
    return {name: value for name, value in config._asdict().items() if name not in foreign}


@lru_cache(maxsize=4096)
def _cells(config: GemmConfig, operands: Operands) -> Cells:
    kernel = kernel_of(config, operands)
    return {
        "gemm_kind": "universal",
        "runtime_input_datatype_a": "invalid",
        "runtime_input_datatype_b": "invalid",
        "enable_sm90_mixed_dtype_shuffle_test": operands.weights is not None,
        "cluster_m_fallback": config.cluster_m,
        "cluster_n_fallback": config.cluster_n,
        "cluster_k_fallback": config.cluster_k,
        "min_cc": kernel.min_cc,
        "max_cc": kernel.max_cc,
        **dict(zip(("a_transform", "b_transform"), operands.input_transforms, strict=True)),
        **asdict(operands.epilogue),
    }
