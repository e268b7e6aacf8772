"""Y = relu(X W1^T) W2^T in one kernel, with both forms of tileprof's `cooperative_gemm`.

Each block takes 64 rows of X. The hidden layer is made a slice at a time and never leaves shared
memory. With a GPU this runs and checks the kernel; without one it only compiles it.
"""

from typing import Any

import cutlass
import torch
from cutlass import Float16, Float32, cute
from cutlass.cute.runtime import make_ptr
from cutlass.memory import SmemAllocator

from tileprof import cooperative_gemm, cooperative_gemm_accumulate

ROWS, INPUTS, HIDDEN, SLICE, OUTPUTS = 64, 24, 128, 64, 32  # 24 is no multiple of the MMA's k
THREADS = 128


def relu(x: Any) -> Any:
    return cutlass.max(x, Float32(0))


def row_major(rows: Any, columns: int) -> Any:
    return cute.make_layout((rows, columns), stride=(columns, 1))


@cute.jit
def fill(source: Any, target: Any, thread: Any) -> None:
    for i in cutlass.range(thread, cute.size(target), THREADS):
        target[i] = source[i]


@cute.kernel
def mlp(x: Any, w1: Any, w2: Any, y: Any) -> None:
    thread, block = cute.arch.thread_idx()[0], cute.arch.block_idx()[0]
    op = cute.nvgpu.warp.MmaF16BF16Op(Float16, Float32, (16, 8, 16))
    mma = cute.make_tiled_mma(op, (2, 2, 1), permutation_mnk=(32, 32, 16))

    shared = SmemAllocator()
    swizzled = cute.make_composed_layout(cute.make_swizzle(3, 3, 3), 0, row_major(ROWS, SLICE))
    sH = shared.allocate_tensor(Float16, swizzled, 128)
    sX = shared.allocate_tensor(Float16, row_major(ROWS, INPUTS), 16)
    sW1 = shared.allocate_tensor(Float16, row_major(SLICE, INPUTS), 16)
    sW2 = shared.allocate_tensor(Float16, row_major(OUTPUTS, SLICE), 16)

    sums = mma.make_fragment_C(mma.partition_shape_C((ROWS, OUTPUTS)))
    sums.fill(0)
    fill(cute.local_tile(x, (ROWS, INPUTS), (block, 0)), sX, thread)
    for part in cutlass.range(HIDDEN // SLICE):
        fill(cute.local_tile(w1, (SLICE, INPUTS), (part, 0)), sW1, thread)
        fill(cute.local_tile(w2, (OUTPUTS, SLICE), (0, part)), sW2, thread)
        cute.arch.sync_threads()
        cooperative_gemm(thread, mma, 1.0, sX, sW1, 0.0, sH, d_transform=relu)
        cute.arch.sync_threads()
        cooperative_gemm_accumulate(thread, mma, sH, sW2, sums)
        cute.arch.sync_threads()
    mine = mma.get_slice(thread).partition_C(cute.local_tile(y, (ROWS, OUTPUTS), (block, 0)))
    cute.autovec_copy(sums, mine)


def tensors(pointers: Any, rows: Any) -> tuple[Any, ...]:
    shapes = ((rows, INPUTS), (HIDDEN, INPUTS), (OUTPUTS, HIDDEN), (rows, OUTPUTS))
    pairs = zip(pointers, shapes, strict=True)
    return tuple(cute.make_tensor(pointer, row_major(*shape)) for pointer, shape in pairs)


@cute.jit
def launch(
    x: cute.Pointer, w1: cute.Pointer, w2: cute.Pointer, y: cute.Pointer, rows: cutlass.Int32
) -> None:
    mlp(*tensors((x, w1, w2, y), rows)).launch(grid=(rows // ROWS, 1, 1), block=(THREADS, 1, 1))


def main() -> None:
    device, rows = "cuda" if torch.cuda.is_available() else "cpu", 100 * ROWS
    shapes = ((rows, INPUTS), (HIDDEN, INPUTS), (OUTPUTS, HIDDEN))
    x, w1, w2 = (torch.randint(-2, 3, shape, device=device).half() for shape in shapes)
    y = torch.empty(rows, OUTPUTS, device=device)
    pointers = [
        make_ptr(element, tensor.data_ptr(), cutlass.AddressSpace.gmem, assumed_align=16)
        for tensor, element in ((x, Float16), (w1, Float16), (w2, Float16), (y, Float32))
    ]
    compiled = cute.compile(launch, *pointers, cutlass.Int32(rows))
    if device == "cpu":
        print("compiled; there is no GPU to run it on")
        return
    compiled(*pointers, cutlass.Int32(rows))
    torch.testing.assert_close(y, (x.float() @ w1.float().T).relu() @ w2.float().T, rtol=0, atol=0)
    print("passed")


if __name__ == "__main__":
    main()
