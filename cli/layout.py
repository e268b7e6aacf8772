"""`tileprof layout`."""

import json
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..ops.arith import log2
from ..ops.dtypes import F32, DType
from ..ops.errors import Refusal
from ..ops.flags.values import Flag, dtypes, one_of
from ..reports.terminal.progress import notice
from .option_types import names

if TYPE_CHECKING:
    from ..reports.layouts.accesses import Access
    from ..reports.layouts.notation import Parsed
    from ..reports.layouts.placement import PlacedLayout

PICTURES = (".svg", ".png", ".tex")
ACCESS = Flag("access", one_of("row", "column", "ldmatrix", col="column"), "NAME", "")


def _once(context: click.Context, option: click.Parameter, values: tuple[Any, ...]) -> Any:
    if len(set(values)) > 1:
        raise Refusal(f"{option.opts[0]} is given twice")
    return values[0] if values else None


def _option(*declarations: str, **settings: Any) -> Any:
    return click.option(*declarations, multiple=True, callback=_once, **settings)


@click.command()
@click.argument("text", metavar="LAYOUT")
@_option("--dtype", metavar="TYPE", help="The elements' type. [the printed pointer's, else f32]")
@_option("--swizzle", metavar="B,M,S", help="Apply CuTe's Swizzle<B,M,S> to the layout.")
@_option(
    "--on",
    type=names("layout", "pointer"),
    help="Swizzle the element offset, or the byte address. [layout]",
)
@_option("--base", metavar="BYTES", help="The address of offset 0, such as 128 or 0x400. [0]")
@_option("--at", metavar="I,J", help="Show this coordinate's offset, in elements.")
@click.option(
    "--access",
    multiple=True,
    metavar="NAME",
    help="Count the bank conflicts of reading by row, column or ldmatrix, and find a swizzle "
    "that has none.",
)
@_option(
    "--threads", metavar="LAYOUT", help="The thread layout of a tiled copy, such as (16,8):(8,1)."
)
@_option("--values", metavar="LAYOUT", help="The value layout of that copy, such as (1,4).")
@_option("--recast", metavar="TYPE", help="Also show the same bytes as this type.")
@_option("--format", "form", type=names("table", "json"), help="What to print. [table]")
@_option(
    "--output",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Draw the layout into a .svg, .png or .tex file.",
)
def layout(text: str, output: Path | None, form: str | None, **flags: Any) -> None:
    """Show a CuTe layout's offsets, overlaps and bank conflicts.

    LAYOUT is shape:stride, or what CuTe C++ or the DSL prints. No GPU is needed.

    \b
    tileprof layout "(8,64):(64,1)" --dtype=f16 --swizzle=3,3,3 --at=1,0
    tileprof layout "(32,32):(32,1)" --access=column --output=banks.svg
    """
    if output and output.suffix.lower() not in PICTURES:
        raise Refusal(f"--output={output}: end the name in one of {', '.join(PICTURES)}")
    if (flags["threads"] is None) != (flags["values"] is None):
        raise Refusal('a copy needs both flags, as in --threads="(16,8):(8,1)" --values="(1,4)"')
    from ..reports.layouts.notation import parse

    parsed = parse(text)
    if parsed.in_bits and not (parsed.element_bytes or flags["dtype"]):
        raise Refusal("this layout counts bits, so its elements' type is needed; add --dtype")
    dtype = _dtype("dtype", flags["dtype"]) or (None if parsed.element_bytes else F32)
    placed = _place(parsed, dtype, flags)
    accesses = _accesses(placed, flags)
    record = {"dtype": dtype and dtype.name, **_record(placed, accesses, flags)}
    from ..reports.layouts import sheets, words

    if output:
        copy = accesses[0] if flags["threads"] else None
        sheets.write(output, *sheets.sheet(placed, copy))
    click.echo(json.dumps(record) if form == "json" else words.describe(record))
    for warning in record["warnings"]:
        notice(f"Warning: {warning}.")


def _dtype(flag: str, text: str | None) -> DType | None:
    if text is None:
        return None
    dtype, *others = Flag(flag, dtypes, "TYPE", "").read([text])
    if others:
        raise Refusal(f"--{flag}={text}: give one type")
    return dtype


def _base(text: str | None) -> int | None:
    if text is None:
        return None
    if not re.fullmatch(r"0x[0-9a-f]{1,16}|[0-9]{1,19}", text.lower()):
        raise Refusal(f"--base={text}: give an address in bytes, such as 128 or 0x400")
    return int(text, 16 if "x" in text.lower() else 10)


def _either(flag: str, given: Any, printed: Any, printed_as: str) -> Any:
    """What a flag or the layout's text says; they may not disagree."""
    if given is not None and printed is not None and given != printed:
        raise Refusal(f"--{flag} contradicts the layout's text, which has {printed_as}; drop one")
    return printed if given is None else given


def _place(parsed: "Parsed", dtype: DType | None, flags: dict[str, Any]) -> "PlacedLayout":
    from ..reports.layouts.notation import parse_swizzle, show
    from ..reports.layouts.placement import PlacedLayout, from_bits, rebased

    size, printed = parsed.element_bytes, parsed.swizzle
    printed = printed if printed and printed.bits else None
    printed_on = printed and ("pointer" if parsed.on_pointer else "layout")
    given = None if flags["swizzle"] is None else parse_swizzle(flags["swizzle"], "--swizzle")
    size = _either("dtype", dtype and dtype.size, size, f"elements of {8 * (size or 0)} bits")
    swizzle = _either("swizzle", given, printed, show(printed))
    on = _either("on", flags["on"], printed_on, f"its swizzle on the {printed_on}")
    base = _either("base", _base(flags["base"]), parsed.base, f"{parsed.base or 0:#x}") or 0
    if base % size:
        raise Refusal(f"the base {base:#x} is not a multiple of an element's {size} bytes")
    if swizzle is None and on and not (flags["access"] or flags["threads"]):
        notice(f"Without a swizzle, --on={on} changes nothing.")
    swizzle = swizzle if swizzle and swizzle.bits else None
    if swizzle and on == "pointer":
        if swizzle.base < log2(size):
            raise Refusal(
                f"{show(swizzle)} on a pointer would split elements of {size} bytes; "
                f"give it a base of {log2(size)} or more, or put it on the layout"
            )
        swizzle = rebased(swizzle, -log2(size))
    in_elements = from_bits(parsed.layout, size) if parsed.in_bits else parsed.layout
    return PlacedLayout(
        in_elements, size, swizzle, parsed.offset, on == "pointer", base, parsed.is_global
    )


def _accesses(placed: "PlacedLayout", flags: dict[str, Any]) -> list["Access"]:
    """The copy first, if there is one."""
    from ..reports.layouts.accesses import named, tiled_copy

    accesses = [named(name, placed) for name in dict.fromkeys(ACCESS.read(flags["access"]))]
    if flags["threads"] is None:
        return accesses
    return [tiled_copy(flags["threads"], flags["values"], placed.layout), *accesses]


def _record(
    placed: "PlacedLayout", accesses: list["Access"], flags: dict[str, Any]
) -> dict[str, Any]:
    from ..reports.layouts.facts import facts, forms
    from ..reports.layouts.notation import parse_tuple
    from ..reports.layouts.placement import check_coordinate, recast

    at = other = None
    if flags["at"] is not None:
        at = parse_tuple(flags["at"], "--at")
        at = check_coordinate(placed.layout, at, f"--at={flags['at']}")
    if dtype := _dtype("recast", flags["recast"]):
        other = {"dtype": dtype.name, **forms(recast(placed, dtype.size, f"--recast={dtype}"))}
    return {**facts(placed, at, accesses), "recast": other}
