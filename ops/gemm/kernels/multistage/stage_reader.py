"""What the multistage kernel's MMA and FMA share: the warps' places, and their reads."""

from typing import Any

from ....kernels import memory
from ....kernels.tiles import Fixed, Mode, Partition, SharedTile, plus
from ...families.multistage_plan import MultistageKernel


def warp_modes(
    kernel: MultistageKernel, steps: tuple[int, int], side: int | None = None
) -> list[Mode]:
    """Where the warps lie in the output tile, or in a stage of A (side 0) or B (side 1)."""
    warps = kernel.warps
    if side is None:
        return [Mode(warps[0], 0, steps[0]), Mode(warps[1], 1, steps[1]), Mode(warps[2], 0, 0)]
    across = [Mode(warps[axis], 0, steps[axis] * (axis == side)) for axis in (0, 1)]
    return [*across, Mode(warps[2], 1, kernel.tile.k // warps[2])]


class Multiplier(Fixed):
    """What multiplies the k-blocks of a stage."""

    readers: list[Any]

    def read(self, offset: Any, k: int) -> list[Any]:
        """Return a thread's parts of A and of B, from the stage at `offset`."""
        return [reader.read(offset, k) for reader in self.readers]

    def load_factors(self) -> list[Any]:
        """Start the loads of what the finished sums are multiplied by, if anything."""
        return []


class StageReader(Fixed):
    """Reads a thread's part of one k-block: by ldmatrix if `matrices`, else `size` bytes a load."""

    def __init__(
        self,
        side: int,
        access: Partition,
        tile: SharedTile,
        thread: Any,
        size: int,
        matrices: int = 0,
        transposed: bool = False,
    ) -> None:
        access.note(f"read s{'AB'[side]}", "ldmatrix" if matrices else "ld.shared", size, tile)
        self.steps, self.tile = access.steps, tile.at(access.origin(thread)).kept()
        self.size, self.matrices, self.transposed = size, matrices, transposed

    def read(self, offset: Any, k: int) -> memory.Words:
        tile = self.tile.shifted(offset)
        addresses = [tile.address(plus(step, (0, k))) for step in self.steps]
        if self.matrices:
            loaded = [memory.load_matrices(at, self.matrices, self.transposed) for at in addresses]
            return [word for words in loaded for word in words]
        words = [word for at in addresses for word in memory.load(at, self.size)]
        return memory.join(words, self.size)
