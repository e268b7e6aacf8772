"""The record of a trace. Layouts exist only while the DSL traces, so kernels note them here."""

from typing import Any

_notes: dict[str, Any] = {}


def note(section: str, name: str, value: object) -> None:
    _notes.setdefault(section, {})[name] = value


def note_layout(name: str, layout: object) -> None:
    note("layouts", name, str(layout))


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
    note("launches", name, {"threads": threads, "shared_bytes": shared_bytes, "cluster": cluster})
    function.set_name_prefix(name, remove_cutlass_symbol=True, keep_mangled_name=False)
    function(*arguments).launch(
        grid=(blocks, 1, 1),
        block=(threads, 1, 1),
        cluster=(cluster, 1, 1) if cluster > 1 else None,
        smem=shared_bytes,
        stream=stream,
        **options,
    )
