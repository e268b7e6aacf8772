"""The mma.sync kernel for narrow weights: the multistage kernel, with another way to feed it.

A stage holds the codes of each 16 rows, and then all scales. A k-block is a whole chunk.
"""

from typing import Any

import cutlass
from cutlass import Int32, Int64, cute

from ....arith import ceil_div
from ....hardware.banks import WARP
from ....kernels import memory, record
from ....kernels.tiles import Fixed, SharedTile
from ...arguments import GemmArguments
from ...families.multistage_plan import threads
from ...families.narrow.plan import WARP_ROWS, MmaSyncKernel
from ...weights.layout import CHUNK, LINE_BYTES, PIECE_BYTES, SLAB, STEP
from ..multistage import gemm
from ..multistage.warp_mma import WarpMma, fragment_reader
from ..tensors import Place, tensor
from .decode import STEPS, Decoder, Packed, StageView

_WARPS = SLAB // WARP_ROWS  # That share a slab's pieces and lines.


@cute.jit
def launch(kernel: cutlass.Constexpr, args: GemmArguments, stream: Any) -> None:
    inputs = (Packed.of(kernel.form, args), tensor(kernel, args, "b"))
    gemm.launch_pipeline(kernel, args, inputs, DecodingPipeline, stream)


def _strip(kernel: MmaSyncKernel, weights: Packed, place: Place, within: Any) -> tuple[Any, Any]:
    """Return the slab of the tile's numbered 16 rows, and which quarter of it they are."""
    number = place.row * (kernel.tile.m // WARP_ROWS) + within
    return cutlass.min(number >> 2, weights.slabs - 1), number & (_WARPS - 1)


class _PackedCopier(Fixed):
    """One thread's share of copying the weights' k-tiles to a stage."""

    def __init__(
        self, kernel: MmaSyncKernel, weights: Packed, where: Place, base: Any, thread: Any
    ) -> None:
        form, depth, strips = kernel.form, kernel.tile.k, kernel.tile.m // WARP_ROWS
        streams = [(weights.codes, weights.slab_codes, form.code_bytes(depth), PIECE_BYTES, 0)]
        if form.granule:
            halved = int(depth < form.line_k)
            size = form.scale_bytes(depth)
            streams.append((weights.scales, weights.slab_scales, size, LINE_BYTES, halved))
        self.copies = []
        for start, pitch, size, line, halved in streams:
            in_strip, in_line = size // _WARPS // 16, line // _WARPS // 16
            count = strips * in_strip
            for turn in range(ceil_div(count, threads(kernel))):
                vector = cutlass.Uint32(turn * threads(kernel) + thread)
                slab, quarter = _strip(kernel, weights, where, Int32(vector // in_strip))
                within = Int32(vector % in_strip // in_line * line + vector % in_line * 16)
                source = start + Int64(where.batch) * weights.stride + Int64(slab) * pitch
                source += Int64(within + quarter * (line // _WARPS))
                is_real = vector < count if (turn + 1) * threads(kernel) > count else True
                self.copies.append((base + Int32(vector) * 16, source, size, halved, is_real))
            base += count * 16
        record.note_hardware("copy A", "cp.async")

    def copy(self, offset: Any, k_tile: Any, live: Any, ragged: bool) -> None:
        for target, source, size, halved, is_real in self.copies:
            at = source + Int64(k_tile >> halved) * size
            memory.copy_async(target + offset, at, 16, live & is_real)


class _PackedReader(Fixed):
    def __init__(self, kernel: MmaSyncKernel, base: Any, thread: Any) -> None:
        form, depth, warps = kernel.form, kernel.tile.k, kernel.warps
        self.decoder, lane, warp = Decoder(form), thread % WARP, thread // WARP
        self.first, k = warp % warps.m, warp // (warps.m * warps.n) * (depth // warps.k)
        codes, scales = form.code_bytes(depth) // _WARPS, form.scale_bytes(depth) // _WARPS
        strips = kernel.tile.m // WARP_ROWS
        line = k // form.line_k * (form.line_bytes // _WARPS) if form.granule else 0
        own_codes = base + self.first * codes + form.code_bytes(k) // _WARPS + lane * 16
        own_scales = base + strips * codes + self.first * scales + line + (lane >> 2) * 4
        self.starts = [
            (own_codes + i * codes, own_scales + i * scales) for i in range(0, strips, warps.m)
        ]

    def read(self, offset: Any, k: int) -> list[memory.Words]:
        sizes = (PIECE_BYTES // _WARPS, LINE_BYTES // _WARPS)
        views = (StageView(x + offset, y + offset, *sizes) for x, y in self.starts)
        return [self.decoder.read(view, k // CHUNK) for view in views]


class DecodingMma(WarpMma):
    kernel: MmaSyncKernel

    def __init__(
        self,
        kernel: MmaSyncKernel,
        weights: Packed,
        where: Place,
        base: Any,
        tokens: SharedTile,
        thread: Any,
    ) -> None:
        self.codes = _PackedReader(kernel, base, thread)
        super().__init__(kernel, [self.codes, fragment_reader(kernel, 1, tokens, thread)])
        self.weights, self.where, self.lane = weights, where, thread % WARP

    def read(self, offset: Any, k: int) -> list[Any]:
        tokens = [self.readers[1].read(offset, k + step * STEP) for step in range(STEPS)]
        return [self.codes.read(offset, k), tokens]

    def multiply(self, sums: list[Any], a: list[Any], b: list[Any]) -> list[Any]:
        for step in range(STEPS):
            decoded = [x for words in a for x in self.codes.decoder.fragment(words, step)]
            sums = super().multiply(sums, decoded, b[step])
        return sums

    def load_factors(self) -> list[Any]:
        kernel, factors = self.kernel, []
        for strip in range(0, kernel.tile.m // WARP_ROWS, kernel.warps.m):
            slab, quarter = _strip(kernel, self.weights, self.where, self.codes.first + strip)
            factors += self.weights.load_factors(
                self.where.batch, slab, quarter * 8 + (self.lane >> 2)
            )
        return factors

    def values(self, sums: list[Any], factors: list[Any]) -> list[Any]:
        return [x * factors[i // 2 % len(factors)] for i, x in enumerate(super().values(sums, []))]


class DecodingPipeline(gemm.Pipeline):
    def feed(
        self, kernel: Any, inputs: Any, where: Place, base: Any, thread: Any
    ) -> tuple[list[Any], Any, int]:
        tokens = gemm.stage_tile(kernel, 1, base)
        copiers = [
            _PackedCopier(kernel, inputs[0], where, base, thread),
            gemm.Copier(kernel, 1, inputs[1], where, tokens, thread),
        ]
        return copiers, DecodingMma(kernel, inputs[0], where, base, tokens, thread), CHUNK
