"""A GEMM for Hopper in the CuTe DSL, with TMA, a ring of stages in shared memory, and wgmma.

tileprof gemm --m=4096 --n=4096 --k=4096 --A=bf16 --impl=examples/hopper_gemm.py:run

Each block computes one tile of D. Its last warp, the producer, loads tiles of A and B into the
ring. Each warpgroup before it, a consumer, multiplies 64 rows. TMA reads zeros beyond the edges of
a matrix and writes nothing there, so sizes that are no multiple of the tile need no code.
"""

import cutlass
import cutlass.cute as cute
import torch
from cuda.bindings.driver import CUstream
from cutlass.cute.nvgpu import OperandMajorMode, cpasync, warpgroup
from cutlass.cute.runtime import from_dlpack

TILE_K = 64  # 128 bytes, the width of the swizzle
OPTIONS = "--gpu-arch=sm_90a --divmod-semantics=python"
compiled = {}


def swizzled(element, shape):
    """Lay out a row-major tile with the 128-byte swizzle, which both TMA and wgmma understand."""
    atom = warpgroup.make_smem_layout_atom(warpgroup.SmemLayoutAtomKind.K_SW128, element)
    return cute.tile_to_shape(atom, shape, order=tuple(range(len(shape))))


def tma_views(tma, shared, place):
    """Return TMA's views of a tile in shared memory, and of the matrix's tiles at `place`."""
    tiles = cute.local_tile(tma.tma_tensor, cute.product_each(shared.shape)[:2], place)
    views = (cute.group_modes(x, 0, 2) for x in (shared, tiles))
    return cpasync.tma_partition(tma.atom, 0, cute.make_layout(1), *views)


def multiply(mma, sums, a, b, stage):
    """Start adding a stage's product to the sums. It runs in the background."""
    warpgroup.fence()
    for i in range(TILE_K // 16):
        cute.gemm(mma, sums, a[None, None, i, stage], b[None, None, i, stage], sums)
    warpgroup.commit_group()


@cute.kernel
def gemm(tma_a, tma_b, tma_d, k_tiles, config: cutlass.Constexpr):
    element, tile_m, tile_n, stages = config
    consumers = tile_m // 64
    thread, _, _ = cute.arch.thread_idx()
    block_m, block_n, _ = cute.arch.block_idx()
    warp = cute.arch.make_warp_uniform(cute.arch.warp_idx())

    smem = cutlass.memory.SmemAllocator()
    ring_a, ring_b = (swizzled(element, (rows, TILE_K, stages)) for rows in (tile_m, tile_n))
    sA = smem.allocate_tensor(element, ring_a.outer, 1024, ring_a.inner)
    sB = smem.allocate_tensor(element, ring_b.outer, 1024, ring_b.inner)
    sD = cute.make_tensor(sB.iterator, swizzled(element, (tile_m, tile_n)).outer)  # reuses the ring
    full = smem.allocate_array(cutlass.Int64, stages, byte_alignment=8)
    empty = smem.allocate_array(cutlass.Int64, stages, byte_alignment=8)
    to_a, from_a = tma_views(tma_a, sA, (block_m, None))
    to_b, from_b = tma_views(tma_b, sB, (block_n, None))
    from_d, to_d = tma_views(tma_d, sD, (block_m, block_n))

    if thread == 0:
        for i in cutlass.range_constexpr(stages):
            cute.arch.mbarrier_init(full + i, 1)  # the producer arrives, and then TMA's bytes
            cute.arch.mbarrier_init(empty + i, 4 * consumers)  # each consumer warp arrives
    cute.arch.mbarrier_init_fence()
    cute.arch.sync_threads()

    if warp == 4 * consumers:  # the producer
        stage_bytes = (tile_m + tile_n) * TILE_K * element.width // 8
        for k in cutlass.range(k_tiles, unroll=1):
            stage, phase = k % stages, k // stages % 2  # a barrier's phase flips on every lap
            cute.arch.mbarrier_wait(empty + stage, phase ^ 1)  # passes at once on the first lap
            with cute.arch.elect_one():
                cute.arch.mbarrier_arrive_and_expect_tx(full + stage, stage_bytes)
            cute.copy(tma_a.atom, from_a[None, k], to_a[None, stage], tma_bar_ptr=full + stage)
            cute.copy(tma_b.atom, from_b[None, k], to_b[None, stage], tma_bar_ptr=full + stage)
    else:  # the consumers
        inputs = (warpgroup.OperandSource.SMEM, OperandMajorMode.K, OperandMajorMode.K)
        op = warpgroup.MmaF16BF16Op(element, cutlass.Float32, (64, tile_n, 16), *inputs)
        mma = cute.make_tiled_mma(op, (consumers, 1, 1))
        mma.set(warpgroup.Field.ACCUMULATE, True)
        group = mma.get_slice(warp // 4 * 128)
        a = mma.make_fragment_A(group.partition_A(sA))  # descriptors of shared memory, not data
        b = mma.make_fragment_B(group.partition_B(sB))
        sums = cute.make_rmem_tensor(mma.partition_shape_C((tile_m, tile_n)), cutlass.Float32)
        sums.fill(0.0)

        # With the first k-tile inside the loop, the compiler would round the sums below before
        # the last wait: it does not know that wgmma goes on writing to them.
        cute.arch.mbarrier_wait(full, 0)
        multiply(mma, sums, a, b, 0)
        for k in cutlass.range(1, k_tiles, unroll=1):
            stage, phase = k % stages, k // stages % 2
            cute.arch.mbarrier_wait(full + stage, phase)
            multiply(mma, sums, a, b, stage)
            warpgroup.wait_group(1)  # this k-tile runs on, and the one before has finished
            with cute.arch.elect_one():
                cute.arch.mbarrier_arrive(empty + (k - 1) % stages)
        warpgroup.wait_group(0)

        # Once no consumer reads the ring, the sums go into it, and TMA stores them from there.
        cute.arch.barrier(barrier_id=1, number_of_threads=128 * consumers)
        rounded = cute.make_fragment_like(sums, element)
        rounded.store(sums.load().to(element))
        cute.autovec_copy(rounded, mma.get_slice(thread).partition_C(sD))
        cute.arch.fence_proxy("async.shared", space="cta")  # lets TMA see these writes
        cute.arch.barrier(barrier_id=1, number_of_threads=128 * consumers)
        if thread == 0:
            cute.copy(tma_d.atom, from_d, to_d)
            cute.arch.cp_async_bulk_commit_group()
            cute.arch.cp_async_bulk_wait_group(0, read=True)


@cute.jit
def launch(
    a: cute.Tensor, b: cute.Tensor, d: cute.Tensor, stream: CUstream, config: cutlass.Constexpr
):
    tile_m, tile_n, _ = config
    element = a.element_type

    def describe(op, matrix, tile):
        return cpasync.make_tiled_tma_atom(op, matrix, swizzled(element, tile), tile)

    tma_a = describe(cpasync.CopyBulkTensorTileG2SOp(), a, (tile_m, TILE_K))
    tma_b = describe(cpasync.CopyBulkTensorTileG2SOp(), b, (tile_n, TILE_K))
    tma_d = describe(cpasync.CopyBulkTensorTileS2GOp(), d, (tile_m, tile_n))
    grid = (cute.ceil_div(d.shape[0], tile_m), cute.ceil_div(d.shape[1], tile_n), 1)
    kernel = gemm(tma_a, tma_b, tma_d, cute.ceil_div(a.shape[1], TILE_K), (element, *config))
    kernel.launch(grid=grid, block=(tile_m // 64 * 128 + 32, 1, 1), stream=stream)


def as_cute(x: torch.Tensor) -> cute.Tensor:
    """Sizes stay run-time values, so that one compiled kernel serves them all."""
    if x.dim() != 2 or x.stride(1) != 1 or x.stride(0) % 8 or x.data_ptr() % 16:
        raise ValueError(
            "needs row-major A and D, column-major B, no batch, and 8 to divide n and k"
        )
    return from_dlpack(x, assumed_align=16).mark_layout_dynamic(leading_dim=1)


def run(a, b, out, tile_m: int = 128, tile_n: int = 256, stages: int = 4) -> None:
    if {a.dtype, b.dtype, out.dtype} not in ({torch.float16}, {torch.bfloat16}):
        raise ValueError("A, B and D must all be f16 or all be bf16")
    if tile_m not in (64, 128) or tile_n not in (64, 128, 192, 256):
        raise ValueError("tile_m must be 64 or 128, and tile_n 64, 128, 192 or 256")
    most = 226 * 1024 // ((tile_m + tile_n) * TILE_K * 2)
    if not 2 <= stages <= most:
        raise ValueError(f"this tile needs 2 stages, and shared memory has room for {most}")
    matrices = (as_cute(a), as_cute(b.mT), as_cute(out))  # in CuTe, B is n x k
    # On torch's current stream, the launch can be captured in a CUDA graph.
    stream = CUstream(torch.cuda.current_stream().cuda_stream)
    config = (tile_m, tile_n, stages)
    key = (a.dtype, config)
    if key not in compiled:
        compiled[key] = cute.compile(launch, *matrices, stream, config, options=OPTIONS)
    compiled[key](*matrices, stream)
