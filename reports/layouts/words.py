"""The facts of a layout as lines of text."""

import textwrap

from .facts import Record
from .notation import show

_WIDTH, _MARGIN = 100, 12


def describe(record: Record) -> str:
    rows = [*_forms(record), ("Elements", _elements(record)), ("Size", _size(record))]
    rows.append(("Overlap", _overlap(record["overlap"])))
    if record["offset"] is not None:
        rows.append(("Offset", f"{record['offset']} at {show(record['at'])}"))
    for access in record["accesses"]:
        if access["thread_values"]:
            tile = "x".join(map(str, access["tile"]))
            rows.append(("Threads", f"a tile of {tile}, (thread,value) {access['thread_values']}"))
        rows.append(
            (access["access"].capitalize().replace("Ld", "ld"), _cost(access, record["is_global"]))
        )
    if not record["is_global"] and (record["conflicts"] or 1) > 1:
        rows.append(("Try", f"in shared memory, {_suggestion(record)}"))
    wastes = any((x["sectors"] or 0) > (x["least_sectors"] or 0) for x in record["accesses"])
    if record["is_global"] and wastes:
        rows.append(
            ("Try", "neighbouring elements for neighbouring lanes, or a tile in shared memory")
        )
    if recast := record["recast"]:
        rows += [("Recast", f"to {_type(recast)}"), *_forms(recast)]
    return "\n".join(
        textwrap.fill(
            text,
            _WIDTH,
            initial_indent=name.ljust(_MARGIN),
            subsequent_indent=" " * _MARGIN,
            break_long_words=False,
            break_on_hyphens=False,
        )
        for name, text in rows
    )


def _forms(record: Record) -> list[tuple[str, str]]:
    if not record["swizzle"]:
        return [("Layout", record["on_layout"])]
    return [
        (f"On {place}", record[f"on_{place}"] or "no equivalent at this base")
        for place in ("layout", "pointer")
    ]


def _type(record: Record) -> str:
    return record["dtype"] or f"{8 * record['element_bytes']}-bit"


def _elements(record: Record) -> str:
    text = f"{_type(record)} from byte {record['base']:#x}" if record["base"] else _type(record)
    if not record["swizzle"]:
        return text
    agree = f"the two forms agree at multiples of {record['alignment']:,} bytes"
    return f"{text}, swizzled on the {record['on']}; {agree}"


def _size(record: Record) -> str:
    return "{size:,}, cosize {cosize:,}, offsets {lowest:,} to {highest:,}".format(**record)


def _overlap(overlap: Record | None) -> str:
    if not overlap:
        return "none"
    first, second = map(show, overlap["coordinates"])
    return f"overlapping: {first} and {second} are both at offset {overlap['offset']}"


def _cost(access: Record, is_global: bool) -> str:
    degree = access["conflicts"]
    parts = [f"{degree}-way bank conflicts" if degree > 1 else "no bank conflicts"]
    if is_global and access["sectors"] is not None:  # Global memory has no banks.
        parts.clear()
    if access["sectors"] is None:
        rows, columns = [*access["tile"], 1][:2]
        parts.append(f"matrices of {rows}x{columns}")
    else:
        parts.append(f"{access['lanes']} x {access['vector_bytes']} bytes a request")
        parts.append(f"sectors in global memory: {access['sectors']}")
        if access["sectors"] > access["least_sectors"]:
            parts[-1] += f" ({access['least_sectors']} at best)"
    return "; ".join(parts) + _caveat(access)


def _caveat(record: Record) -> str:
    return "" if record["exhaustive"] else " (judged by a part of the layout)"


def _suggestion(record: Record) -> str:
    better = record["suggestion"]
    if not better:
        return (
            "other strides: no swizzle was found that removes the conflicts and keeps the vectors"
        )
    if not better["swizzle"]:
        return f"no swizzle: the bare layout has no conflicts{_caveat(better)}"
    flags = f"--swizzle={','.join(map(str, better['swizzle']))} --on={record['on']}"
    text = f"{flags}, which has no conflicts{_caveat(better)}"
    if better["lowest"] < record["lowest"] or better["highest"] > record["highest"]:
        text += " but needs offsets {lowest:,} to {highest:,}".format(**better)
    return text
