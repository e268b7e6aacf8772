"""Loads and stores of exact widths, on 32-bit words.

A global address is an Int64 and a shared one an Int32. `where` predicates the instruction itself,
so ragged edges cost no branches. An access of under 4 bytes uses the low bits of one word.
"""

from collections.abc import Sequence
from typing import Any

import cutlass
from cutlass import Int32, Int64, cute

Words = list[Any]

_WIDTHS = {1: "u8", 2: "u16", 4: "b32", 8: "v2.b32", 16: "v4.b32"}
WIDEST = 16
# These prmt selectors interleave two words: their low parts, and their high parts.
_INTERLEAVE_BYTES = (0x5140, 0x7362)
_INTERLEAVE_HALVES = (0x5410, 0x7632)


def operands(kind: str, count: int, first: int = 0) -> str:
    """`{a, b, ...}` for inline PTX: `kind` is "r" for inputs and "w" for outputs."""
    return "{" + ", ".join(f"{{${kind}{first + i}}}" for i in range(count)) + "}"


def emit(code: str, outputs: Sequence[Any], inputs: Sequence[Any], **options: Any) -> Words:
    """Inline PTX, with its results always as a list."""
    result = cute.arch.inline_ptx(
        code, write_only_types=list(outputs), read_only_args=list(inputs), **options
    )
    return list(result) if len(outputs) > 1 else [result][: len(outputs)]


def _space(address: Any) -> str:
    return "global" if isinstance(address, Int64) else "shared"


def in_block(address: Any, rank: Any) -> Any:
    """Return the cluster-wide address of the same shared memory in the block of that rank."""
    code = "mapa.shared::cluster.u32 {$w0}, {$r0}, {$r1};"
    return emit(code, [Int32], [address, Int32(rank)], has_side_effects=False)[0]


def load(address: Any, size: int, where: Any = None, cache: str = "") -> Words:
    """Load `size` bytes, or zeros where the predicate is false.

    `cache` follows the state space in the instruction: a cache operator, or "::cluster".
    """
    if size > WIDEST:
        return [
            w for at in range(0, size, WIDEST) for w in load(address + at, WIDEST, where, cache)
        ]
    count = max(1, size // 4)
    code = f"ld.{_space(address)}{cache}.{_WIDTHS[size]} {operands('w', count)}, [{{$r0}}];"
    if where is None:
        return emit(code, [Int32] * count, [address])
    zeros = " ".join(f"mov.b32 {{$w{i}}}, 0;" for i in range(count))
    code = f"{{ .reg .pred p; setp.ne.b32 p, {{$r1}}, 0; {zeros} @p {code} }}"
    return emit(code, [Int32] * count, [address, Int32(where)])


def store(address: Any, words: Words, size: int, where: Any = None) -> None:
    for at in range(0, size, WIDEST):
        part = words[at // 4 : (at + WIDEST) // 4]
        width = _WIDTHS[min(size, WIDEST)]
        code = f"st.{_space(address)}.{width} [{{$r0}}], {operands('r', len(part), 1)};"
        emit(code, [], [address + at, *part], predicate=where)


def copy_async(
    shared: Any, source: Any, size: int, where: Any, length: Any = None, prefetch: int = 128
) -> None:
    """cp.async of 4, 8 or 16 bytes. It reads only the first `length`, and fills up with zeros."""
    cache = "cg" if size == 16 else "ca"
    code = f"cp.async.{cache}.shared.global.L2::{prefetch}B [{{$r0}}], [{{$r1}}], {size}"
    if length is None:
        emit(f"{code};", [], [shared, source], predicate=where)
    else:
        emit(f"{code}, {{$r2}};", [], [shared, source, length], predicate=where)


def copy_bulk(
    shared: Any, source: Any, size: Any, barrier: Any, policy: Any = None, multicast: Any = None
) -> None:
    """cp.async.bulk of aligned bytes, which `barrier` must expect. `multicast` masks the ranks."""
    code = "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
    ends, inputs = "[{$r0}], [{$r1}], {$r2}, [{$r3}]", [shared, source, Int32(size), barrier]
    for qualifier, value in ((".multicast::cluster", multicast), (".L2::cache_hint", policy)):
        if value is not None:
            code, ends = code + qualifier, f"{ends}, {{$r{len(inputs)}}}"
            inputs.append(value)
    emit(f"{code} {ends};", [], inputs)


def await_copies() -> None:
    """Until every cp.async of the block has landed."""
    cute.arch.cp_async_commit_group()
    cute.arch.cp_async_wait_group(0)
    cute.arch.sync_threads()


def load_matrices(address: Any, count: int, transposed: bool) -> Words:
    code = f"ldmatrix.sync.aligned.m8n8.x{count}{'.trans' if transposed else ''}.shared.b16"
    return emit(f"{code} {operands('w', count)}, [{{$r0}}];", [Int32] * count, [address])


def store_matrices(address: Any, words: Words, transposed: bool) -> None:
    code = f"stmatrix.sync.aligned.m8n8.x{len(words)}{'.trans' if transposed else ''}.shared.b16"
    emit(f"{code} [{{$r0}}], {operands('r', len(words), 1)};", [], [address, *words])


def join(parts: Words, size: int) -> Words:
    """Pack values of `size` bytes, each zero-extended in a word of its own, low part first."""
    if size >= 4:
        return parts
    selector = {1: 0x7740, 2: 0x5410}[size]
    pairs = [
        Int32(cute.arch.prmt(parts[i], parts[i + 1], selector)) if i + 1 < len(parts) else parts[i]
        for i in range(0, len(parts), 2)
    ]
    return join(pairs, 2 * size)


def columns(strip: Words, element_bytes: int) -> list[Words]:
    """Turn one word of each row into the packed words of each column."""
    if element_bytes >= 4:
        return [strip]
    column_pairs = _interleaved(strip, _INTERLEAVE_BYTES) if element_bytes == 1 else [strip]
    return [column for pair in column_pairs for column in _interleaved(pair, _INTERLEAVE_HALVES)]


def _interleaved(words: Words, selectors: tuple[int, int]) -> list[Words]:
    pairs = list(zip(words[::2], words[1::2], strict=True))
    return [[Int32(cute.arch.prmt(*pair, selector)) for pair in pairs] for selector in selectors]


def kept(value: Any) -> Any:
    """The same integer, passed through a shuffle. ptxas then holds it in a register, where it would
    otherwise derive it anew in every turn of a loop. All lanes must call this together.
    """
    if isinstance(value, Int64):
        low, high = (Int64(cutlass.Uint32(kept(Int32(value >> shift)))) for shift in (0, 32))
        return high << 32 | low
    return cute.arch.shuffle_sync(Int32(value), cute.arch.lane_idx())


def shared_base(alignment: int) -> Any:
    """The address of the block's dynamic shared memory."""
    return Int32(cute.arch.get_dyn_smem(Int32, alignment=alignment).toint())
