"""The Hopper kernel for narrow weights: the cooperative kernel, with another way to feed it.

The weights reach the ring by plain bulk copies, which need no descriptor. A warpgroup decodes one
batch of fragments while wgmma multiplies the batch before. With few tokens that is most of its
work, so `warps_k` teams can share each k-tile. The first then adds up all their sums.
"""

from typing import Any

import cutlass
from cutlass import Int16, Int32, Int64, cute
from cutlass.cute.nvgpu import warpgroup

from ....kernels import memory, record
from ....kernels.convert import NUMERIC, pack, unpack
from ...arguments import GemmArguments
from ...families.narrow.plan import WgmmaKernel, slab_bytes
from ...families.sm90_plan import exchange_offset
from ...weights.layout import CHUNK, SLAB
from ..sm90 import gemm
from ..sm90.block import Block, Descriptors, NamedBarrier
from ..sm90.consumer import Consumer
from ..sm90.inputs.repack import readable_inputs
from ..sm90.mainloop import Mainloop
from ..sm90.pipeline import Loader, Position, Ring
from ..sm90.store import Waiting
from ..sm90.subtiles import WARPGROUP
from ..tensors import Place
from ..tile_scheduler import Unit
from .decode import STEPS, Decoder, Packed, StageView


@cute.jit
def launch(kernel: cutlass.Constexpr, args: GemmArguments, stream: Any) -> None:
    (tokens,) = readable_inputs(kernel, args, stream, (1,))
    inputs = (Packed.of(kernel.form, args), tokens)
    gemm.launch_roles(kernel, args, inputs, gemm.Roles(PackedLoader, DecodingConsumer), stream)


def _slab(kernel: WgmmaKernel, weights: Packed, place: Place, within: Any) -> Any:
    """A tile that hangs over the last slab has that one again. Those sums are never stored."""
    return cutlass.min(place.row * (kernel.tile.m // SLAB) + within, weights.slabs - 1)


class PackedLoader(Loader):
    """A stage holds each slab's codes, and then its scales."""

    kernel: WgmmaKernel

    def _runs(self, place: Place, k_tile: Any) -> list[tuple[Any, Any, int]]:
        """Return the source, the place in a stage and the size of this block's copies."""
        kernel, weights, form, runs = self.kernel, self.loads[0], self.kernel.form, []
        depth, matrix = kernel.tile.k, Int64(place.batch) * weights.stride
        streams = [(weights.codes, weights.slab_codes, form.code_bytes(depth), k_tile)]
        if form.granule:
            number = k_tile >> 1 if depth < form.line_k else k_tile
            streams.append((weights.scales, weights.slab_scales, form.scale_bytes(depth), number))
        for within in range(kernel.tile.m // SLAB):
            slab, offset = _slab(kernel, weights, place, within), within * slab_bytes(form, depth)
            for start, pitch, size, number in streams:
                share = size // kernel.cluster.n
                own = self.shares[0] * share if share < size else 0
                source = start + matrix + Int64(slab) * pitch + Int64(number) * size + own
                runs.append((source, offset + own, share))
                offset += size
        return runs

    def issue(self, side: int, stage: Any, place: Place, k_tile: Any) -> None:
        if side:
            super().issue(side, stage, place, k_tile)
            return
        base = self.ring.addresses[0] + stage * self.kernel.stage_bytes(0)
        barrier, options = Int32((self.ring.full + stage).toint()), self.options[0]
        mask = Int16(options["mcast_mask"]) if "mcast_mask" in options else None
        record.note_hardware("copy A", "bulk copy" if mask is None else "bulk copy, multicast")
        runs = self._runs(place, k_tile)
        with cute.arch.elect_one():
            for source, offset, size in runs:
                target = Int32(base + offset)
                memory.copy_bulk(target, source, size, barrier, options["cache_policy"], mask)

    def prefetch(self, side: int, place: Place, k_tile: Any) -> None:
        runs = self._runs(place, k_tile)
        with cute.arch.elect_one():
            for source, _, size in runs:
                memory.emit(f"cp.async.bulk.prefetch.L2.global [{{$r0}}], {size};", [], [source])


class DecodingMainloop(Mainloop):
    """`layer` is the warpgroup's place along k."""

    kernel: WgmmaKernel
    source = warpgroup.OperandSource.RMEM

    def __init__(self, kernel: WgmmaKernel, ring: Ring, corner: Any, layer: Any) -> None:
        super().__init__(kernel, ring, corner, layer)
        form, thread = kernel.form, cute.arch.thread_idx()[0] % WARPGROUP
        self.decoder, self.slab_bytes = Decoder(form), slab_bytes(form, kernel.tile.k)
        first = ring.addresses[0] + corner[0] // SLAB * self.slab_bytes
        line = layer * kernel.share_k // form.line_k if form.granule else 0
        self.codes = memory.kept(first + layer * form.code_bytes(kernel.share_k) + thread * 16)
        scales = first + form.code_bytes(kernel.tile.k) + line * form.line_bytes + (thread >> 2) * 4
        self.scales = memory.kept(scales) if form.granule else 0

    def _read(self, stage: Any, chunk: int) -> list[memory.Words]:
        first = stage * self.kernel.stage_bytes(0)
        offsets = (first + slab * self.slab_bytes for slab in range(self.kernel.slabs))
        views = (StageView(self.codes + offset, self.scales + offset) for offset in offsets)
        return [self.decoder.read(view, chunk) for view in views]

    def _fragment(self, words: memory.Words, step: int) -> Any:
        shape = self.mma.partition_shape_A((SLAB, self.kernel.inst.k))
        fragment = cute.make_rmem_tensor(shape, NUMERIC[self.kernel.form.wide])
        registers = cute.recast_tensor(fragment, Int32)
        for i, word in enumerate(self.decoder.fragment(words, step)):
            registers[i] = word
        return fragment[None, None, 0]

    def step(self, stage: Any, held: Any, follows: Any) -> None:
        batch, chunks = self.kernel.batch_steps, self.kernel.share_k // CHUNK
        ahead = self._read(stage, 0)
        for chunk in range(chunks):
            words, ahead = ahead, self._read(stage, chunk + 1) if chunk + 1 < chunks else []
            for first in range(0, STEPS, batch):
                steps = range(first, first + batch)
                decoded = [[self._fragment(each, step) for each in words] for step in steps]
                warpgroup.fence()
                for step, fragments in zip(steps, decoded, strict=True):
                    k_block = chunk * STEPS + step
                    for (slab, column), sums in self.sums.items():
                        tokens = self.b[column][None, None, k_block, stage]
                        self.multiply(sums, fragments[slab], tokens, k_block > 0 or follows)
                warpgroup.commit_group()
                warpgroup.wait_group(1)
                if chunk == first == 0:
                    self.ring.release(held, follows)

    def apply(self, factors: list[list[Any]]) -> None:
        for (slab, _), sums in self.sums.items():
            for i in range(cute.size(sums)):
                sums[i] = sums[i] * factors[slab][i >> 1 & 1]


class DecodingConsumer(Consumer):
    kernel: WgmmaKernel
    mainloop: DecodingMainloop
    mainloop_type = DecodingMainloop

    def __init__(self, block: Block, out: Any, tma: Descriptors, warp: Any) -> None:
        super().__init__(block, out, tma, warp)
        self.weights: Packed = tma.inputs[0]

    def sum_unit(self, unit: Unit, where: Place, at: Position, waiting: Waiting) -> tuple[Any, Any]:
        first, pair = self.mainloop.corner[0] // SLAB, self.store.thread >> 2
        slabs = (
            _slab(self.kernel, self.weights, where, first + i) for i in range(self.kernel.slabs)
        )
        factors = [self.weights.load_factors(where.batch, slab, pair) for slab in slabs]
        at, held = super().sum_unit(unit, where, at, waiting)
        return at, (held, factors)

    def drain(self, pending: Any) -> None:
        held, factors = pending
        super().drain(held)
        self.mainloop.apply(factors)
        if self.kernel.warps.k > 1:
            self._add_layers()

    @cute.jit
    def _add_layers(self) -> None:
        """The first barrier keeps a layer from overwriting sums that are still being read."""
        threads = WARPGROUP * self.kernel.consumers
        cute.arch.barrier(barrier_id=NamedBarrier.LAYERS, number_of_threads=threads)
        if self.layer > 0:
            self._leave_sums()
        cute.arch.barrier(barrier_id=NamedBarrier.LAYERS, number_of_threads=threads)
        if self.layer == 0:
            self._take_sums()

    def _blocks(self, layer: Any) -> list[tuple[Any, int, int]]:
        """Return the address, the slab and the column of each of a thread's blocks of sums."""
        kernel = self.kernel
        size = kernel.exchange_bytes // (kernel.warps.k - 1)
        first = (
            self.block.base + exchange_offset(kernel) + (layer - 1) * size + self.team_thread * 16
        )
        places = [(x, y) for x in range(kernel.slabs) for y in range(0, kernel.tile.n, 8)]
        return [(first + i * 16 * self.team_threads, *at) for i, at in enumerate(places)]

    def _leave_sums(self) -> None:
        dtype = self.kernel.operands.partial_type
        for address, *at in self._blocks(self.layer):
            memory.store(address, pack(self.mainloop.block(*at), dtype), 16)

    def _take_sums(self) -> None:
        dtype = self.kernel.operands.partial_type
        for layer in range(1, self.kernel.warps.k):
            for address, slab, column in self._blocks(layer):
                theirs = unpack(memory.load(address, 16), dtype, 4)
                pairs = zip(self.mainloop.block(slab, column), theirs, strict=True)
                self.mainloop.set_block(slab, column, [x + y for x, y in pairs])
