"""Records a warp's spans of time, as `ops/timeline.py` lays them out.

In an ordinary kernel it emits nothing. In a traced one, the first lane of each warpgroup writes.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from cutlass import Int32, Int64, cute

from ....kernels import memory
from ....kernels.tiles import Fixed
from ....timeline import BLOCKS, ENTRIES, ENTRY_BYTES, ROLES, STAMPS, Phase
from .subtiles import WARPGROUP


class Probe(Fixed):
    """`address` is None in an ordinary kernel."""

    def __init__(self, address: Any) -> None:
        self.address = address
        if address is not None:
            self.count = cute.make_rmem_tensor(1, Int32)
            self.count[0] = Int32(0)
            self._stamp(0, cute.arch.smid())

    def _write(self, entry: Any, words: list[Any], wanted: Any = True) -> None:
        thread, block = cute.arch.thread_idx()[0], cute.arch.block_idx()[0]
        number = (block * ROLES + thread // WARPGROUP) * ENTRIES + entry
        writes = (thread % WARPGROUP == 0) & (block < BLOCKS) & wanted
        memory.store(self.address + Int64(number) * ENTRY_BYTES, words, ENTRY_BYTES, writes)

    def _stamp(self, entry: int, last_word: Any) -> None:
        time = cute.arch.globaltimer()
        self._write(entry, [Int32(time), Int32(time >> 32), cute.arch.clock(), last_word])

    @contextmanager
    def span(self, phase: Phase, shortest: int = 0) -> Iterator[None]:
        """A span of fewer than `shortest` cycles counts as part of the one around it."""
        if self.address is None:
            yield
            return
        first = cute.arch.clock()
        yield
        if not shortest:  # A warp passes `bar.sync`, and stops only at its next use of memory.
            self._write(1, [Int32(0)] * 4)
        last, count = cute.arch.clock(), self.count[0]
        counts = last - first >= shortest
        words = [first, last, Int32(int(phase)), Int32(0)]
        self._write(STAMPS + count, words, counts & (count < ENTRIES - STAMPS))
        self.count[0] = count + Int32(counts)

    def finish(self) -> None:
        if self.address is not None:
            self._stamp(1, self.count[0])
