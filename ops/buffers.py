"""Device memory for operands: several copies between guard bands, filled a block at a time."""

from collections.abc import Iterator
from itertools import product

import torch

from .arith import round_up
from .dtypes import DType
from .footprint import BLOCK_ELEMENTS, GUARD_BYTES

NAN_BYTE = 0xFF  # makes a NaN of every floating-point type
INTEGER_POISON = 0xA5

Block = tuple[slice, slice, slice]


def torch_type(dtype: DType) -> torch.dtype:
    return getattr(torch, dtype.torch_name)


def free_bytes(device: torch.device) -> int:
    if device.type != "cuda":
        return 2**32
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached


class Guarded:
    """`copies` buffers of `size` bytes, with poison before, between and after them."""

    def __init__(self, size: int, copies: int, poison: int, device: torch.device) -> None:
        self.size, self.copies, self._poison = size, copies, poison
        stride = round_up(size, 1024) + GUARD_BYTES
        self._memory = torch.empty(GUARD_BYTES + copies * stride, dtype=torch.uint8, device=device)
        self._slots = self._memory[GUARD_BYTES:].view(copies, stride)
        self.poison()

    def poison(self) -> None:
        self._memory.fill_(self._poison)

    def bytes(self, copy: int) -> torch.Tensor:
        return self._slots[copy, : self.size]

    def address(self, copy: int) -> int:
        return self._slots.data_ptr() + copy * self._slots.stride(0)

    def replicate(self, source: "Guarded | None" = None) -> None:
        """Make every copy equal to the first of `source`, by default this buffer itself."""
        self._slots[0 if source else 1 :, : self.size] = (source or self).bytes(0)

    def guards_intact(self) -> bool:
        bands = (self._memory[:GUARD_BYTES], self._slots[:, self.size :])
        return all(bool((band == self._poison).all()) for band in bands)


def blocks(batches: int, rows: int, columns: int, limit: int = 0) -> Iterator[Block]:
    """Cut a (batches, rows, columns) array into blocks of at most `limit` elements."""
    limit = limit or BLOCK_ELEMENTS
    width = min(columns, max(int(limit**0.5), limit // rows))
    height = min(rows, limit // width)
    depth = max(1, limit // (width * height))
    cuts = [
        [slice(start, min(start + step, extent)) for start in range(0, extent, step)]
        for extent, step in ((batches, depth), (rows, height), (columns, width))
    ]
    return product(*cuts)


def position(block: Block, flat: int) -> tuple[int, ...]:
    """The (batch, row, column) of a block's element number `flat`."""
    found = []
    for cut in reversed(block):
        flat, within = divmod(flat, cut.stop - cut.start)
        found.append(cut.start + within)
    return tuple(reversed(found))
