"""What the warp roles of a Hopper block share: its barriers, its ring and its units of work."""

from copy import copy
from typing import Any, NamedTuple

import cutlass
from cutlass import Int32, cute

from ....hardware.swizzle import SWIZZLE_ALIGN
from ....kernels import memory
from ....kernels.tiles import Fixed
from ....timeline import Phase
from ...families import sm90_plan
from ...families.sm90_plan import Sm90Kernel
from .. import group_scheduler, k_group_scheduler, tile_scheduler
from ..tensors import DEVICE_WARP, INTEGERS, Place, in_cluster, place
from ..tile_scheduler import Unit, Work
from .block_scales import ScaleTensors
from .inputs.parts import Parts
from .load_c import CStages
from .pipeline import Ring
from .probe import Probe


class NamedBarrier:
    """The ids of `bar.sync`. The first two are followed by one for each further consumer."""

    WARPGROUP = 1  # A warpgroup's threads, around its staging buffers.
    MMA_TURN = 4  # Pingpong's hand-over of the tensor cores.
    TEAM = 7  # The warpgroups that share a tile.
    START = 8  # The whole block, once the pipeline's barriers exist.
    LAYERS = 9  # All consumers, where several teams share a k-tile.


class Descriptors(NamedTuple):
    """TMA's views of the operands. C and D have one for each width of subtile, or none."""

    inputs: tuple[Any, Any]
    strips: tuple[Any, Any]  # Of the same, where `edges` has them.
    c: tuple[Any, ...]
    d: tuple[Any, ...]
    scales: ScaleTensors | None  # The threads copy these.
    parts: Parts | None


class Block(Fixed):
    """This block's ring, its place in its cluster, and its units of work."""

    groups: group_scheduler.Groups | None = None
    cuts: k_group_scheduler.Cuts | None = None

    def __init__(self, kernel: Sm90Kernel, work: Work, tma: Descriptors, probe: Probe) -> None:
        self.kernel, self.work, self.probe = kernel, work, probe
        number, peers = (
            cutlass.Uint32(cute.arch.block_idx()[0]),
            kernel.cluster.m * kernel.cluster.n,
        )
        self.worker = Int32(number // kernel.cluster_size)
        self.rank, self.layer = Int32(number % peers), Int32(number // peers % kernel.cluster.k)
        # The shuffle keeps the address in a register; else it is derived anew in every k-tile.
        self.base = cute.arch.make_warp_uniform(memory.shared_base(SWIZZLE_ALIGN))
        self.ring = Ring(kernel, self.base, self.layer * peers, tma.scales, probe)
        plan = sm90_plan.c_pipeline(kernel)
        self.c: Any = CStages(plan, self.ring, tma.c) if plan else None

    def with_groups(self, routing: Any) -> "Block":
        self.await_launch_before()  # It may write the offsets.
        block = copy(self)
        if self.kernel.operands.cuts_k:
            block.cuts = routing
        else:
            block.groups = group_scheduler.Groups(self.kernel, routing, DEVICE_WARP)
            block.work = self.work._replace(tiles=block.groups.tiles)
        return block

    def unit_count(self) -> Any:
        return tile_scheduler.unit_count(self.kernel.split, self.work, self.worker, INTEGERS)

    def unit(self, index: Any) -> Unit:
        split = self.kernel.split
        unit = tile_scheduler.unit_at(split, self.work, self.worker, index, INTEGERS, self.layer)
        return unit._replace(k_count=self.k_range(unit).k_tiles) if self.cuts else unit

    def k_range(self, unit: Unit) -> k_group_scheduler.KRange:
        assert self.cuts
        group = divmod(unit.tile, self.work.by_batch)[0]
        return k_group_scheduler.k_range(self.kernel, self.cuts, group, DEVICE_WARP)

    def place(self, unit: Unit) -> Place:
        if self.groups:
            return in_cluster(self.kernel, self.rank, *self.groups.tile_at(unit.tile))
        return place(self.kernel, self.work, unit.tile, self.rank)

    def stages_of(self, unit: Unit) -> Any:
        """Return how many stages the unit passes through the ring."""
        if not self.c:
            return unit.k_count
        if not self.kernel.split:
            return unit.k_count + self.c.plan.stages
        return unit.k_count + INTEGERS.select(unit.parts == 1, self.c.plan.stages, 0)

    def await_barriers(self) -> None:
        """Wait until the ring's barriers exist, here and in the peers. Every warp does so once."""
        with self.probe.span(Phase.STARTING):
            if self.ring.peers > 1:
                cute.arch.cluster_wait()
            else:
                threads = sm90_plan.threads(self.kernel)
                cute.arch.barrier(barrier_id=NamedBarrier.START, number_of_threads=threads)

    def await_launch_before(self) -> None:
        with self.probe.span(Phase.STARTING):
            cute.arch.griddepcontrol_wait()
