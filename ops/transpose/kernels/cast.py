"""The cast-transpose: one tile in shared memory, read along its rows and then along its columns.

Either way a thread holds 16 neighbouring values, which make one vector of fp8, and eight
neighbouring lanes hold the 128 values that share a block scale. Values beyond the matrix are zeros.

On an H200, blocks that went down the columns were 3% slower. Having L2 fetch ahead gained 2% on
large matrices, and lost 5% on small ones. A true division by the scale was up to 10% slower.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import cutlass
from cutlass import Float32, Int32, Int64, cute

from ...arith import ceil_div, log2
from ...dtypes import F32, DType
from ...hardware.banks import BANK_BYTES, WARP
from ...hardware.swizzle import BANK_ROW_BYTES, Swizzle
from ...kernels import convert, memory, record, tiles
from ...kernels.memory import Words
from ...kernels.tiles import Coord, Fixed, GlobalTile, Mode, Partition, SharedTile, along, plus
from ..cast.kernel import LEAST_AMAX, CastArguments, CastKernel
from ..kernel import VECTOR_BYTES
from ..problem import SCALE_BLOCK
from . import grid
from .grid import M, N

_VALUES = VECTOR_BYTES  # of a thread, at a time
_LANES = SCALE_BLOCK // _VALUES
_RESIDENT = 4  # blocks on an SM

Values = list[Any]


class _Operands(NamedTuple):
    args: CastArguments
    source: Any
    targets: tuple[Any, Any]  # by the axis along which each is contiguous


@cute.jit
def launch(kernel: cutlass.Constexpr, args: CastArguments, stream: Any) -> None:
    carveout = grid.carveout(_RESIDENT * (kernel.shared_bytes + 1024))
    operands = _operands(kernel, args)
    grid.launch(_cast, kernel, args, operands, stream, preferred_smem_carveout=carveout)


def _operands(kernel: CastKernel, args: CastArguments) -> _Operands:
    shape, size, area = (args.m, args.n, args.batch), kernel.dtype.size, Int64(args.m) * args.n
    source = tiles.matrix(args.x, size, kernel.load_bytes, shape, N, args.pitch, args.stride)
    transposed, plain = (
        tiles.matrix(address, 1, kernel.store_bytes[axis], shape, axis, shape[axis], area)
        for axis, address in ((M, args.out_t), (N, args.out))
    )
    for name, matrix in (("In", source), ("Out", plain), ("OutT", transposed)):
        record.note_matrix(name, matrix, kernel.tile)
    return _Operands(args, source, (transposed, plain))


@cute.kernel
def _cast(kernel: cutlass.Constexpr, operands: _Operands, counts: grid.TileCounts) -> None:
    block = _Block(kernel, operands, grid.tile_index(counts, along_n=True))
    block.load()
    memory.await_copies()
    words = block.store(N)
    block.store(M)
    if cutlass.const_expr(kernel.scales == "tensor"):
        block.report(words)


class _Block(Fixed):
    def __init__(self, kernel: CastKernel, operands: _Operands, index: grid.TileIndex) -> None:
        self.kernel, self.args, (self.thread, _, _) = kernel, operands.args, cute.arch.thread_idx()
        self.corner, self.batch = (index.m * kernel.cta_m, index.n * kernel.cta_n), index.batch
        self.source, *self.targets = (
            GlobalTile.of(matrix, self.corner, index.batch, kernel.tile)
            for matrix in (operands.source, *operands.targets)
        )
        # Lanes that hold one column are 16 rows apart, so those rows must change banks.
        vector = log2(VECTOR_BYTES // kernel.dtype.size)
        swizzle = Swizzle(log2(_LANES), vector, log2(_VALUES * kernel.cta_n) - vector)
        layout = cute.make_layout(kernel.tile, stride=(kernel.cta_n, 1))
        base = memory.shared_base(BANK_ROW_BYTES)
        self.shared = SharedTile(base, layout, swizzle, kernel.dtype.size).noted("s1")
        self.block_amax, self.multiplier = base + kernel.tile_bytes, None
        if kernel.scales == "tensor":
            self.multiplier = _reciprocal(memory.load(self.args.scale, 4)[0].bitcast(Float32))
            memory.store(self.block_amax, [Int32(0)], 4, self.thread == 0)

    def load(self) -> None:
        kernel, size = self.kernel, self.kernel.load_bytes
        vectors = Partition.dealt(kernel.tile, N, size // kernel.dtype.size, kernel.threads.total)
        vectors.note("load", tiles.fetch_instruction(size), size, self.shared, "In")
        origin = vectors.origin(self.thread)
        source, shared = self.source.at(origin), self.shared.at(origin)
        if size < BANK_BYTES:  # cp.async has no such form.
            loaded = [memory.load(source.address(x), size, source.holds(x)) for x in vectors.steps]
            for step, words in zip(vectors.steps, loaded, strict=True):
                memory.store(shared.address(step), words, size)
            return
        for step in vectors.steps:
            length = Int32(source.holds(step)) * size
            memory.copy_async(shared.address(step), source.address(step), size, None, length)

    def store(self, axis: int) -> Words:
        """Write the output that is contiguous along `axis`. Return the words that were read."""
        kernel, vectors, read = self.kernel, self._vectors(axis), Words()
        name = ("OutT", "Out")[axis]
        vectors.note(f"store {name}", "st.global", kernel.store_bytes[axis], operand=name)
        origin = vectors.origin(self.thread)
        target, scales = self.targets[axis].at(origin), self._scales(axis, origin)
        for step, words in (self._columns, self._rows)[axis](vectors, origin):
            values = convert.unpack(words, kernel.dtype, len(words) * self._per_word)
            lines, read = len(values) // _VALUES, read + words
            own = self._block_scales(words, lines) if kernel.scales == "block" else [None] * lines
            for line, scale in enumerate(own):
                at, multiplier = plus(step, (0, line)), self.multiplier
                if scale is not None:
                    is_first = (self.thread % _LANES == 0) & target.holds(at)
                    address = scales.address(along(axis, at[axis] // SCALE_BLOCK, at[1 - axis]))
                    memory.store(address, [scale.bitcast(Int32)], 4, is_first)
                    multiplier = _reciprocal(scale)
                self._store_vector(axis, target, at, values[line::lines], multiplier)
        return read

    def _store_vector(
        self, axis: int, target: GlobalTile, at: Coord, values: Values, multiplier: Any
    ) -> None:
        width = self.kernel.store_bytes[axis]
        scaled = values if multiplier is None else [x * multiplier for x in values]
        words = [_to_fp8(scaled[i : i + 4], self.kernel.out_dtype) for i in range(0, _VALUES, 4)]
        for first in range(0, _VALUES, width):
            step = plus(at, along(axis, first, 0))
            part = [x >> 8 * (first % 4) for x in words[first // 4 :][: ceil_div(width, 4)]]
            memory.store(target.address(step), part, width, target.holds(step))

    @property
    def _per_word(self) -> int:
        return BANK_BYTES // self.kernel.dtype.size

    def _vectors(self, axis: int) -> Partition:
        """Along m, a thread takes all the columns of a word at once."""
        tile, other, lines = self.kernel.tile, 1 - axis, self.kernel.threads.total // _LANES
        width = self._per_word if axis == M else 1
        return Partition(
            tile,
            [Mode(_LANES, axis, _VALUES), Mode(lines, other, width)],
            [
                Mode(tile[axis] // SCALE_BLOCK, axis, SCALE_BLOCK),
                Mode(tile[other] // (lines * width), other, lines * width),
            ],
        )

    def _rows(self, vectors: Partition, origin: Coord) -> Iterator[tuple[Coord, Words]]:
        vectors.note("read s1, by rows", "ld.shared", VECTOR_BYTES, self.shared)
        shared, each = self.shared.at(origin), VECTOR_BYTES // self.kernel.dtype.size
        for step in vectors.steps:
            addresses = (shared.address(plus(step, (0, x))) for x in range(0, _VALUES, each))
            yield step, [word for at in addresses for word in memory.load(at, VECTOR_BYTES)]

    def _columns(self, vectors: Partition, origin: Coord) -> Iterator[tuple[Coord, Words]]:
        """The rows of one vector have one swizzle."""
        vectors.note("read s1, by columns", "ld.shared", BANK_BYTES, self.shared)
        shared, pitch = self.shared.at(origin), self.kernel.cta_n * self.kernel.dtype.size
        for step in vectors.steps:
            first = shared.address(step)
            yield step, [memory.load(first + row * pitch, BANK_BYTES)[0] for row in range(_VALUES)]

    def _scales(self, axis: int, origin: Coord) -> GlobalTile:
        """The output along `axis` has one for each line and block, with the lines adjacent."""
        args, at = self.args, plus(self.corner, origin)
        lines, length = Int64((args.n, args.m)[axis]), (args.m, args.n)[axis]
        block = Int64(self.batch) * ceil_div(length, SCALE_BLOCK) + (at[axis] >> log2(SCALE_BLOCK))
        base = (args.scale_t, args.scale)[axis] + 4 * (block * lines + at[1 - axis])
        return GlobalTile(base, along(axis, 4 * lines, 4), (0, 0))

    def _block_scales(self, words: Words, lines: int) -> Values:
        """NaN does not count, and infinity counts as the input's largest number."""
        dtype, inverse = self.kernel.dtype, Float32(1 / self.kernel.out_dtype.largest)
        top = _largest(words, dtype)
        for distance in (1, 2, 4):
            top = _largest([top, cute.arch.shuffle_sync_bfly(top, distance)], dtype)
        if lines < self._per_word:
            top = _largest([top, top << 16], dtype) >> 16
        code = "{ .reg .f32 a; abs.f32 a, {$r0}; max.f32 a, a, {$r1}; min.f32 {$w0}, a, {$r2}; }"
        limits = (Float32(LEAST_AMAX), Float32(dtype.largest))
        tops = convert.unpack([top], dtype, lines)
        return [_pure(code, Float32, amax, *limits) * inverse for amax in tops]

    @cute.jit
    def report(self, words: Words) -> None:
        """The last block to add its largest magnitude writes that of all, and resets the counters.

        Magnitudes order as their bits do, with NaN above all.
        """
        counters, last = self.args.counters, cute.arch.grid_dim()[0] - 1
        (bits,) = memory.emit("redux.sync.max.u32 {$w0}, {$r0}, -1;", [Int32], [self._amax(words)])
        is_first = self.thread % WARP == 0
        memory.emit(
            "red.shared.max.u32 [{$r0}], {$r1};", [], [self.block_amax, bits], predicate=is_first
        )
        cute.arch.sync_threads()
        if self.thread == 0:
            code = "red.relaxed.gpu.global.max.u32 [{$r0}], {$r1};"
            memory.emit(code, [], [counters, *memory.load(self.block_amax, 4)])
            code = "atom.acq_rel.gpu.global.inc.u32 {$w0}, [{$r0}], {$r1};"
            (before,) = memory.emit(code, [Int32], [counters + 4, last])
            if before == last:
                take = "atom.relaxed.gpu.global.exch.b32 {$w0}, [{$r0}], 0;"
                memory.store(self.args.amax, memory.emit(take, [Int32], [counters]), 4)

    def _amax(self, words: Words) -> Any:
        """Return the bits of the largest magnitude, as an f32."""
        dtype = self.kernel.dtype
        tops = convert.unpack([_largest(words, dtype, ".NaN")], dtype, self._per_word)
        return _largest([top.bitcast(Int32) for top in tops], F32, ".NaN") & 0x7FFFFFFF


def _pure(code: str, kind: Any, *inputs: Any) -> Any:
    return memory.emit(code, [kind], inputs, has_side_effects=False)[0]


def _reciprocal(value: Any) -> Any:
    return _pure("rcp.rn.f32 {$w0}, {$r0};", Float32, value)


def _largest(words: Words, dtype: DType, nan: str = "") -> Any:
    """Return the largest magnitude in each place of a word, with any sign.

    A NaN is passed over, unless the modifier is ".NaN".
    """
    if len(words) == 1:
        return words[0]
    halves = (_largest(x, dtype, nan) for x in (words[::2], words[1::2]))
    kind = dtype.name + "x2" * (dtype.size == 2)
    return _pure(f"max{nan}.xorsign.abs.{kind} {{$w0}}, {{$r0}}, {{$r1}};", Int32, *halves)


def _to_fp8(values: Values, dtype: DType) -> Any:
    """Round four values into a word. ptxas merges these halves without an instruction."""
    convert_pair = f"cvt.rn.satfinite.{convert.ptx_name(dtype)}x2.f32"
    pairs = f"{convert_pair} a, {{$r1}}, {{$r0}}; {convert_pair} b, {{$r3}}, {{$r2}};"
    return _pure(f"{{ .reg .b16 a, b; {pairs} mov.b32 {{$w0}}, {{a, b}}; }}", Int32, *values)
