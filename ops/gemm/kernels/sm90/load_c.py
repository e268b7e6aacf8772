"""C's way through the ring. `sm90_plan.CPipeline` says where its subtiles lie."""

from typing import Any

from cutlass import cute
from cutlass.cute.nvgpu import cpasync

from ....kernels import record
from ....kernels.tiles import Fixed, plus
from ...families.sm90_plan import CPipeline, Sm90Kernel, c_pipeline, share_corner
from ..tensors import Output, Place
from .pipeline import Position, Ring
from .subtiles import Subtile, SubtileLayout


def make_c_loads(kernel: Sm90Kernel, out: Output) -> tuple[Any, ...]:
    """Return C's TMA descriptors, or none if it does not come through the ring."""
    if not (plan := c_pipeline(kernel)):
        return ()
    matrix = dict(zip(dict(kernel.operands.epilogue_inputs), out.inputs, strict=True))["c"]
    return SubtileLayout("C", plan.subtiles).descriptors(cpasync.CopyBulkTensorTileG2SOp(), matrix)


class CStages(Fixed):
    def __init__(self, plan: CPipeline, ring: Ring, descriptors: tuple[Any, ...]) -> None:
        self.plan, self.ring, self.kernel, self.descriptors = plan, ring, ring.kernel, descriptors
        self.layout = SubtileLayout("C", plan.subtiles)
        subtiles, each = self.layout.subtiles, sum(plan.rounds)
        self.by_stage = [subtiles[i : i + each] for i in range(0, len(subtiles), each)]

    def _address(self, stage: Any, round_: int, member: Any) -> Any:
        side = int(round_ >= self.plan.rounds[0])
        slot = (round_ - side * self.plan.rounds[0]) * self.kernel.team + member
        start = self.ring.addresses[side] + stage * self.kernel.stage_bytes(side)
        return start + slot * self.plan.subtiles.buffer_bytes

    def _copies(self, stage: Any, subtiles: list[Subtile], place: Place) -> list[Any]:
        start, batch, copies = place.corner(self.kernel), 0 if place.rows else place.batch, []
        for round_, subtile in enumerate(subtiles):
            for member in range(self.kernel.team):
                within = plus(share_corner(self.kernel, member), subtile.corner)
                corner = (*plus(start, within), batch)
                address = self._address(stage, round_, member)
                copies.append(self.layout.for_tma(self.descriptors, address, subtile.width, corner))
                record.note_hardware(f"copy C, {subtile.width} wide", "TMA")
        return copies

    def fill(self, at: Position, place: Place) -> Position:
        """Load the tile. The producer calls this after the tile's last k-tile.

        Prefetching it to L2 some k-tiles sooner gained nothing (H100).
        """
        plan = self.plan.subtiles
        for subtiles in self.by_stage:
            columns = self.kernel.team * sum(subtile.width for subtile in subtiles)
            self.ring.acquire(at, columns * plan.rows * plan.operand.dtype.size)
            for atom, target, source in self._copies(at.stage, subtiles, place):
                cute.copy(atom, source, target, tma_bar_ptr=self.ring.full + at.stage)
            at = self.ring.next(at)
        return at

    def await_all(self, at: Position) -> None:
        for _ in self.by_stage:
            self.ring.await_full(at)
            at = self.ring.next(at)

    def consume(self, at: Position, member: Any, thread: Any, use: Any) -> Position:
        """Call `use(subtile, elements)` with this thread's part of each subtile."""
        for subtiles in self.by_stage:
            self.ring.await_full(at)
            for round_, subtile in enumerate(subtiles):
                buffer = self.layout.buffer(self._address(at.stage, round_, member), subtile.width)
                use(subtile, self.layout.read(buffer, subtile.width, thread))
            # TMA may write the stage again once it is released.
            cute.arch.fence_proxy("async.shared", space="cta")
            cute.arch.sync_warp()
            self.ring.release(at.stage, True)
            at = self.ring.next(at)
        return at
