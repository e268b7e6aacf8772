"""A GEMM by the threads of one block, on operands that already lie in shared memory.

These functions are public: call them from any `@cute.kernel`. A is (M, K), B is (N, K), and C is
(M, N), in any layout, swizzled or not. They contain no barrier: the caller synchronises after it
has filled the operands, and before it reads C.

An operand whose static shape is a multiple of the MMA's tile is read without predicates, by
ldmatrix or the widest vectors that its layout allows. Any other is read by the element, and nothing
outside its shape is touched. A shape may be known only at run time, if `tile` bounds it.
"""

import math
from collections.abc import Callable
from typing import Any

import cutlass
from cutlass import cute
from cutlass.cute.nvgpu import warp

from ...arith import round_up
from ...kernels.tiles import Fixed

Transform = Callable[[Any], Any]  # of one element
Shape = tuple[int, ...]  # M, N and K
_AXES = {"A": (0, 2), "B": (1, 2), "C": (0, 1)}


def identity(x: Any) -> Any:
    return x


def cooperative_gemm(
    thread: Any,
    tiled_mma: Any,
    alpha: Any,
    sA: Any,
    sB: Any,
    beta: Any,
    sC: Any,
    a_transform: Transform = identity,
    b_transform: Transform = identity,
    c_transform: Transform = identity,
    d_transform: Transform = identity,
    *,
    sD: Any = None,
    tile: Shape | None = None,
) -> None:
    """C = d_transform(alpha * a_transform(A) * b_transform(B) + beta * c_transform(C)).

    `thread` counts from 0 among the `tiled_mma.size` threads that call this together. At beta 0, C
    is not read. With `sD`, the result goes there and C stays as it is.

    A and B are transformed in their own type. C and the result are transformed in f32, or in the
    sums' type if that is f64 or an integer.
    """
    tile = _covering_tile(tiled_mma, sA, sB, tile)
    for tensor in (sC, sC if sD is None else sD):
        _check_extents("C", tensor, (sA, sB))
    sums = tiled_mma.make_fragment_C(tiled_mma.partition_shape_C(tile[:2]))
    sums.fill(0)
    cooperative_gemm_accumulate(
        thread, tiled_mma, sA, sB, sums, a_transform, b_transform, tile=tile
    )

    scalar = sums.element_type
    scalar = cutlass.Float32 if scalar.is_float and scalar.width < 32 else scalar
    values = _mapped(sums, lambda x: scalar(alpha) * scalar(x), scalar)
    if not (isinstance(beta, int | float) and beta == 0):
        _add_c(values, scalar(beta), Share("C", sC, tiled_mma, thread, tile), c_transform)
    Share("C", sC if sD is None else sD, tiled_mma, thread, tile).write(values, d_transform)


def cooperative_gemm_accumulate(
    thread: Any,
    tiled_mma: Any,
    sA: Any,
    sB: Any,
    sums: Any,
    a_transform: Transform = identity,
    b_transform: Transform = identity,
    *,
    tile: Shape | None = None,
) -> None:
    """sums += a_transform(A) * b_transform(B), in this thread's register fragment.

    `sums` has the shape `tiled_mma.partition_shape_C((M, N))`, with M and N rounded up to the MMA's
    tile. What it holds for rows and columns past the operands is unspecified.
    """
    tile = _covering_tile(tiled_mma, sA, sB, tile)
    wanted = cute.size(tiled_mma.partition_shape_C(tile[:2]))
    if cute.size(sums) != wanted:
        raise ValueError(f"sums has {cute.size(sums)} elements, and a {tile[:2]} tile has {wanted}")
    a, b = Share("A", sA, tiled_mma, thread, tile), Share("B", sB, tiled_mma, thread, tile)
    blocks = tile[2] // mma_tile(tiled_mma)[2]
    ahead = a.read(0), b.read(0)
    for block in range(blocks):
        now = ahead
        if block + 1 < blocks:
            ahead = a.read(block + 1), b.read(block + 1)
        left, right = a.operand(now[0], block, a_transform), b.operand(now[1], block, b_transform)
        cute.gemm(tiled_mma, sums, left, right, sums)


def mma_tile(tiled_mma: Any) -> list[int]:
    return [cute.size(tiled_mma.get_tile_size(axis)) for axis in range(3)]


def _extents(tensor: Any) -> list[Any]:
    return [cute.size(tensor, mode=[axis]) for axis in (0, 1)]


def _covering_tile(tiled_mma: Any, sA: Any, sB: Any, tile: Shape | None) -> Shape:
    """The operands' (M, N, K), rounded up to whole tiles of the MMA."""
    (m, k), (n, b_k) = _extents(sA), _extents(sB)
    if tile is None and not all(type(x) is int for x in (m, n, k, b_k)):
        raise ValueError("a shape is known only at run time: give its bound as tile=(M, N, K)")
    if type(k) is type(b_k) is int and k != b_k:
        raise ValueError(f"A is (M, K) and B is (N, K), but their K are {k} and {b_k}")
    bounds = tile or (m, n, k)
    if any(type(x) is int and x > bound for x, bound in zip((m, n, k), bounds, strict=True)):
        raise ValueError(f"the operands {sA.shape} and {sB.shape} exceed tile={tile}")
    m, n, k = map(round_up, bounds, mma_tile(tiled_mma))
    return m, n, k


def _check_extents(name: str, tensor: Any, inputs: tuple[Any, Any]) -> None:
    for own, other in zip(_extents(tensor), (_extents(x)[0] for x in inputs), strict=True):
        if type(own) is type(other) is int and own != other:
            raise ValueError(f"{name} is {tensor.shape}, which is not A's M by B's N")


def _mapped(fragment: Any, function: Transform, element: Any) -> Any:
    result = cute.make_fragment_like(fragment, element)
    for i in range(cute.size(fragment)):
        result[i] = element(function(fragment[i]))
    return result


@cute.jit
def _add_c(values: Any, beta: Any, c: "Share", transform: cutlass.Constexpr) -> None:
    if beta != 0:
        c.add_to(values, beta, transform)


@cute.jit
def _store_if(wanted: Any, tensor: Any, coordinate: Any, value: Any) -> None:
    if wanted:
        tensor[coordinate] = value


class Share(Fixed):
    """One thread's part of A, B or C. A and B come a k block at a time; C is one block."""

    def __init__(self, name: str, tensor: Any, tiled_mma: Any, thread: Any, tile: Shape) -> None:
        self.name, self.tensor, self.mma, self.thread = name, tensor, tiled_mma, thread
        self.shape = shape = tuple(tile[axis] for axis in _AXES[name])
        self.block = (shape[0], shape[1] if name == "C" else mma_tile(tiled_mma)[2])
        self.extents = _extents(tensor)
        self.ragged = [
            type(x) is not int or x != y for x, y in zip(self.extents, shape, strict=True)
        ]
        self.matrices = None if any(self.ragged) else self._ldmatrix()

    def _ldmatrix(self) -> Any:
        """The tiled copy, if this is a 16-bit input of mma.sync with 16 bytes together."""
        tensor, op = self.tensor, self.mma.op
        if self.name == "C" or not isinstance(op, warp.MmaF16BF16Op):
            return None
        plain = getattr(tensor.layout, "outer", tensor.layout)
        runs = [axis for axis in (0, 1) if plain((1 - axis, axis)) == 1]
        aligned = tensor.layout.max_alignment % 8 == 0 and tensor.iterator.max_alignment % 16 == 0
        if tensor.element_type.width != 16 or not runs or not aligned:
            return None
        values = cute.size(getattr(self.mma, f"tv_layout_{self.name}_tiled"), mode=[1])
        load = warp.LdMatrix8x8x16bOp(runs == [0], math.gcd(4, values // 2))
        make = getattr(cute, f"make_tiled_copy_{self.name}")
        return make(cute.make_copy_atom(load, tensor.element_type), self.mma)

    def part(self, tensor: Any, block: int) -> Any:
        """(an atom's values, repeats along the rows, repeats along the columns)"""
        partition = getattr(self.mma.get_slice(self.thread), f"partition_{self.name}")
        return partition(cute.local_tile(tensor, self.block, (0, block)))

    def _coordinates(self, block: int) -> list[Any]:
        part = self.part(cute.make_identity_tensor(self.shape), block)
        return [part[i] for i in range(cute.size(part))]

    def _fragment(self, element: Any = None) -> Any:
        like = getattr(self.mma, f"partition_shape_{self.name}")(self.block)
        fragment = getattr(self.mma, f"make_fragment_{self.name}")(like)
        return cute.make_fragment_like(fragment, element) if element else fragment

    def registers(self, block: int) -> Any:
        """Ordered as the elements lie in shared memory, so that copies can take vectors."""
        if any(self.ragged) or self.matrices:
            return self._fragment(self.tensor.element_type)
        part = self.part(self.tensor, block)
        order = getattr(part.layout, "outer", part.layout)
        return cute.make_rmem_tensor(cute.make_layout_like(order), self.tensor.element_type)

    def read(self, block: int) -> Any:
        """In the tensor's type. Past a ragged edge it repeats the last row or column."""
        held = self.registers(block)
        if self.matrices:
            mine = self.matrices.get_slice(self.thread)
            source = mine.partition_S(cute.local_tile(self.tensor, self.block, (0, block)))
            cute.copy(self.matrices, source, mine.retile(held))
        elif not any(self.ragged):
            cute.autovec_copy(self.part(self.tensor, block), held)
        else:
            for i, coordinate in enumerate(self._coordinates(block)):
                sides = zip(coordinate, self.extents, self.ragged, strict=True)
                held[i] = self.tensor[tuple(cutlass.min(x, n - 1) if r else x for x, n, r in sides)]
        return held

    def operand(self, held: Any, block: int, transform: Transform) -> Any:
        """What `read` gave, as the MMA takes it: transformed, and zero past the end of k."""
        fragment = numbers = self._fragment()
        if isinstance(self.mma.op, warp.MmaTF32Op):  # its fragments are typed as integers
            numbers = cute.recast_tensor(fragment, cutlass.Float32)
        elif isinstance(self.mma.op, warp.MmaFP8Op):
            numbers = cute.recast_tensor(fragment, self.mma.op.ab_dtype)
        ks = [k for _, k in self._coordinates(block)] if self.ragged[1] else None
        for i in range(cute.size(fragment)):
            value = transform(held[i])
            if ks:
                value = type(value)(cutlass.select_(ks[i] < self.extents[1], value, type(value)(0)))
            numbers[i] = numbers.element_type(value)
        return fragment

    def add_to(self, values: Any, beta: Any, transform: Transform) -> None:
        held, scalar = self.read(0), values.element_type
        for i in range(cute.size(values)):
            values[i] = values[i] + beta * scalar(transform(scalar(held[i])))

    def write(self, values: Any, transform: Transform) -> None:
        held, element = self.registers(0), self.tensor.element_type
        for i in range(cute.size(held)):
            held[i] = element(transform(values[i]))
        if not any(self.ragged):
            cute.autovec_copy(held, self.part(self.tensor, 0))
            return
        for i, (row, column) in enumerate(self._coordinates(0)):
            wanted = (row < self.extents[0]) & (column < self.extents[1])
            _store_if(wanted, self.tensor, (row, column), held[i])
