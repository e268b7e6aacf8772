"""The device code of `users_kernels`."""

import sys

import cutlass
from cutlass import Float16, Float32, cute
from cutlass.cute.nvgpu import MmaUniversalOp, warp

from tileprof import cooperative_gemm
from tileprof.ops.kernels import memory, record
from users_kernels import ROOT

sys.path.insert(0, str(ROOT / "examples"))
import fused_mlp

INPUTS = {"f16": Float16, "fp8": cutlass.Float8E4M3FN}
THREADS, BUFFER_BYTES = 128, 16384


def tiled_mma(name):
    if name == "fma":
        return cute.make_tiled_mma(MmaUniversalOp(Float32), (16, 8, 1))
    if name == "fma4":
        runs = cute.make_layout((16, 4), stride=(4, 1))
        return cute.make_tiled_mma(MmaUniversalOp(Float32), (16, 8, 1), (runs, 8, 4))
    if name == "tf32":
        return cute.make_tiled_mma(warp.MmaTF32Op((16, 8, 8)), (4, 1, 1))
    if name == "fp8":
        return cute.make_tiled_mma(warp.MmaFP8Op(INPUTS[name], Float32, (16, 8, 32)), (2, 2, 1))
    op = warp.MmaF16BF16Op(Float16, Float32, (16, 8, 16))
    return cute.make_tiled_mma(op, (2, 2, 1), permutation_mnk=(32, 32, 16))


def pointer(element, address, space):
    return cute.make_ptr(
        element, address, space, assumed_align=1024 if "smem" in str(space) else 16
    )


def shared_tensor(kind, element, number, shape):
    at = pointer(
        element, memory.shared_base(1024) + number * BUFFER_BYTES, cutlass.AddressSpace.smem
    )
    layout = cute.make_layout(shape) if "columns" in kind else fused_mlp.row_major(*shape)
    if "swizzled" in kind:
        layout = cute.make_composed_layout(cute.make_swizzle(3, 3, 3), 0, layout)
    if kind == "on_pointer":
        at = cute.recast_ptr(at, cute.make_swizzle(3, 4, 3), element)
    return cute.make_tensor(at, layout)


def operands(kernel, args):
    (m, n, k), source = kernel.shape, INPUTS.get(kernel.mma, Float32)
    parts = ((args.a, source, (m, k)), (args.b, source, (n, k)), (args.c, Float32, (m, n)))
    return [
        (
            cute.make_tensor(
                pointer(element, at, cutlass.AddressSpace.gmem), fused_mlp.row_major(*shape)
            ),
            shared_tensor(kernel.layout, element, number, shape),
        )
        for number, (at, element, shape) in enumerate(parts)
    ]


@cute.kernel
def direct(kernel: cutlass.Constexpr, args):
    thread = cute.arch.thread_idx()[0]
    (a, sA), (b, sB), (c, sC) = operands(kernel, args)
    fused_mlp.fill(a, sA, thread)
    fused_mlp.fill(b, sB, thread)
    fused_mlp.fill(c, sC, thread)
    cute.arch.sync_threads()
    cooperative_gemm(
        thread, tiled_mma(kernel.mma), 2, sA, sB, args.beta, sC, d_transform=lambda x: -x
    )
    cute.arch.sync_threads()
    fused_mlp.fill(sC, c, thread)


def start(kernel, args, stream):
    function, arguments, blocks = direct, (kernel, args), 1
    if kernel.mma == "example":
        elements = zip((Float16, Float16, Float16, Float32), args, strict=False)
        pointers = [pointer(element, at, cutlass.AddressSpace.gmem) for element, at in elements]
        function, arguments = fused_mlp.mlp, fused_mlp.tensors(pointers, args.rows)
        blocks = args.rows // fused_mlp.ROWS
    shape = {"blocks": blocks, "threads": THREADS, "shared_bytes": 3 * BUFFER_BYTES}
    record.launch(function, arguments, kernel.name, stream=stream, **shape)


@cute.jit
def launch(kernel: cutlass.Constexpr, args, stream):
    start(kernel, args, stream)
