"""The record of a trace. Layouts exist only while the DSL traces, so kernels note them here."""

from typing import Any

from cutlass import cute

_notes: dict[str, Any] = {}


def note(section: str, name: str, value: object) -> None:
    _notes.setdefault(section, {})[name] = value


def note_layout(name: str, layout: object) -> None:
    note("layouts", name, str(layout))


def _plain(value: Any) -> Any:
    """A shape or a stride for JSON; None stands for what is known only at run time."""
    if isinstance(value, tuple):
        return [_plain(part) for part in value]
    return value if type(value) is int else None


def _numbers(layout: Any) -> dict[str, Any]:
    return {"text": str(layout), "shape": _plain(layout.shape), "stride": _plain(layout.stride)}


def note_matrix(name: str, matrix: Any, tile: tuple[int, ...]) -> None:
    """A (rows, columns, batches) tensor in global memory, whole and cut into tiles."""
    note_layout(f"m{name}", matrix.layout)
    note_layout(f"g{name}", cute.local_tile(matrix, tile, (None, None, None)).layout)


def note_shared(name: str, layout: Any, swizzle: Any, size: int, on: str = "pointer") -> None:
    """`on` says whether the swizzle acts on byte addresses, or on the offsets of elements."""
    triple = [swizzle.num_bits, swizzle.num_base, swizzle.num_shift]
    note("shared", name, {**_numbers(layout), "swizzle": triple, "element": size, "on": on})


def note_access(
    name: str,
    instruction: str,
    size: int,
    tile: tuple[int, ...],
    threads_values: Any,
    rows: int,
    shared: tuple[Any, tuple[int, ...], int] | None = None,
    operand: str = "",
) -> None:
    """`threads_values` gives where each access starts, as row + column * `rows`.

    `shared` is the layout, swizzle and element size of the tile in shared memory, and `operand`
    names the matrix in global memory. `ops.accesses` reads these notes.
    """
    access = {"instruction": instruction, "bytes": size, "operand": operand}
    access |= {"tile": tile, "rows": rows, "layout": _numbers(threads_values)}
    if shared:
        access["shared"] = {**_numbers(shared[0]), "swizzle": shared[1], "element": shared[2]}
    note("accesses", name, access)


def note_hardware(name: str, instruction: str) -> None:
    """An access that no thread addresses: TMA's, or wgmma's through a descriptor."""
    note("accesses", name, {"instruction": instruction})


def note_fragment(name: str, tile: tuple[int, ...], threads_values: Any, rows: int) -> None:
    """Which thread holds which elements of an MMA's operand."""
    note("fragments", name, {"tile": tile, "rows": rows, "layout": _numbers(threads_values)})


def note_mma(mma: Any) -> None:
    m, n, k = (cute.size(mma.get_tile_size(axis)) for axis in range(3))
    for name, tile in (("A", (m, k)), ("B", (n, k)), ("C", (m, n))):
        note_fragment(name, tile, getattr(mma, f"tv_layout_{name}_tiled"), tile[0])


def take() -> dict[str, Any]:
    """All that was noted since the last call."""
    notes = dict(_notes)
    _notes.clear()
    return notes


def launch(
    function: Any,
    arguments: tuple[Any, ...],
    name: str,
    *,
    blocks: Any,
    threads: int,
    stream: Any,
    shared_bytes: int = 0,
    cluster: int = 1,
    **options: Any,
) -> None:
    """Launch a `cute.kernel` on a flat grid, under `name`, and note the shape of the launch."""
    shape = {"threads": threads, "shared_bytes": shared_bytes, "cluster": cluster}
    note("launches", name, {**shape, "carveout": options.get("preferred_smem_carveout")})
    function.set_name_prefix(name, remove_cutlass_symbol=True, keep_mangled_name=False)
    function(*arguments).launch(
        grid=(blocks, 1, 1),
        block=(threads, 1, 1),
        cluster=(cluster, 1, 1) if cluster > 1 else None,
        smem=shared_bytes,
        stream=stream,
        **options,
    )
