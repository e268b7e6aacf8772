"""Reads layouts as CuTe C++ and the DSL write them. The text is parsed, never evaluated."""

import re
from dataclasses import dataclass, replace
from math import prod
from typing import Any

from tensor_layouts import (
    Layout,
    Swizzle,
    as_tuple,
    compute_row_major_strides,
    congruent,
    flatten,
    size,
)

from ...ops.dtypes import dtype_named
from ...ops.errors import Refusal
from . import statements
from .scanner import MAX_NUMBER, Scanner

Nested = Any  # an int, or a tuple of Nested

MAX_MOVED_BITS = 20  # a swizzle permutes blocks of at most 2**20; the hardware's are 2**7

_FORM = "a layout such as (8,64):(64,1)"
_WRAPPER = r'(?:[Tt]ensor|!cute\.(?:composed_)?layout|ComposedLayout)\s*<"?|decltype\s*\('
_CALL = r"(?:composition|make_composed_layout|tensor)\s*\("
_ADDRESS = r"0x[0-9a-fA-F]{1,16}"


@dataclass(frozen=True)
class Parsed:
    """`swizzle(offset + layout(coordinate))`, and what the text says of its pointer."""

    layout: Layout
    swizzle: Swizzle | None = None
    offset: int = 0
    on_pointer: bool = False  # the swizzle is the pointer's, and acts on byte addresses
    element_bytes: int | None = None
    base: int | None = None
    in_bits: bool = False  # the layout counts bits, and is yet to be recast to its elements
    is_global: bool = False  # its pointer names that memory


def parse(text: str, what: str = "the layout") -> Parsed:
    """`what` names the text in a refusal."""
    scanner = Scanner(text, what)
    reason = "a stride with @ gives coordinates, not offsets in memory"
    scanner.refuse_anywhere(statements.COORDINATE_STRIDE, reason)
    while scanner.take(statements.LEAD):
        pass
    parsed = _chain(scanner, Parsed(Layout(1)))
    scanner.take(statements.END)
    scanner.finish()
    if size(parsed.layout) > MAX_NUMBER:
        raise Refusal(f"{what} has more than 2^62 elements")
    return parsed


def parse_tuple(text: str, what: str) -> Nested:
    """Whole numbers, nested or not; the outer brackets may be left out."""
    scanner = Scanner(text, what)
    items = [_nested(scanner)]
    while scanner.take(","):
        items.append(_nested(scanner))
    scanner.finish()
    return items[0] if len(items) == 1 else tuple(items)


def parse_swizzle(text: str, what: str) -> Swizzle:
    """`3,4,3`, or any of the ways in which a swizzle is printed."""
    scanner = Scanner(text, what)
    swizzle = _swizzle(scanner)
    if swizzle is None:
        bracket = scanner.take(r"\(")
        swizzle = _swizzle_numbers(scanner)
        scanner.expect(r"\)" if bracket else "", "`)`")
    scanner.finish()
    return swizzle


def show(value: Layout | Swizzle | Nested) -> str:
    """In CuTe's notation, which `parse` reads back."""
    if isinstance(value, Layout):
        return f"{show(value.shape)}:{show(value.stride)}"
    if isinstance(value, Swizzle):
        return f"Sw<{value.bits},{value.base},{value.shift}>"
    return f"({','.join(map(show, value))})" if isinstance(value, tuple) else str(value)


def _chain(scanner: Scanner, found: Parsed) -> Parsed:
    """Pointers, swizzles and an offset, joined by `o` or commas, and last the layout."""
    if opened := scanner.take(f"{_WRAPPER}|{_CALL}"):
        with scanner.deeper():
            found = _chain(scanner, found)
        if not scanner.take(r"(?s),\s*data\s*=.*"):
            closer = ")" if opened[0].endswith("(") else ">"
            scanner.expect(f'"?{re.escape(closer)}', f"`{closer}`")
        scanner.take(r"\{\s*\}")
        return found
    swizzled_pointer = False
    start = scanner.place
    if atom := scanner.take(statements.CPP_ATOM) or scanner.take(statements.DSL_ATOM):
        layout, swizzle = statements.atom_in_bits(atom)
        named = dtype_named(atom["type"] or "")  # else it is a template's, and --dtype gives it
        width = named.size if named else None
        return Parsed(layout, swizzle, on_pointer=True, element_bytes=width, in_bits=True)
    if scanner.sees(r"!cute\.memref<"):
        return _memref(scanner, found)
    if swizzle := _swizzle(scanner):
        found = _with_swizzle(scanner, found, swizzle, start)
        swizzled_pointer = bool(scanner.take("_"))
    elif scanner.take(r"smem_ptr_flag(?:_bits<1>|\b)(?:\{\})?"):
        found = replace(found, on_pointer=found.swizzle is not None, in_bits=True)
    elif pointer := _pointer(scanner, found):
        found = pointer
    elif scanner.sees(r"(?:_?[-m]?\d+|(?:Int|C)<\s*-?\d+\s*>)(?:\{\})?\s*(?:o\b|∘|,\s*[A-Za-z])"):
        if found.swizzle is None:
            raise scanner.refusal("an offset belongs between a swizzle and its layout")
        found = replace(found, offset=found.offset + scanner.integer())
    else:
        return replace(found, layout=_layout(scanner))
    if not swizzled_pointer:
        scanner.expect(r"o\b|∘|,", f"`o` and {_FORM}")
    with scanner.deeper():
        return _chain(scanner, found)


def _memref(scanner: Scanner, found: Parsed) -> Parsed:
    """Read the DSL's type of a tensor: its pointer's parts, then its layout in quotes."""
    found = _pointer(scanner, found) or found
    scanner.expect('"', "a layout in quotes")
    with scanner.deeper():
        found = _chain(scanner, found)
    scanner.expect(r'"\s*>', '`">`')
    return found


def _with_swizzle(scanner: Scanner, found: Parsed, swizzle: Swizzle, place: int) -> Parsed:
    if found.swizzle is not None and found.swizzle.bits:
        raise scanner.refusal("only one swizzle can be analysed", place)
    return replace(found, swizzle=swizzle, on_pointer=False)


def _swizzle(scanner: Scanner) -> Swizzle | None:
    if not scanner.take(r"(?:Swizzle|Sw|SW|S|make_swizzle)\s*[<(]"):
        return None
    swizzle = _swizzle_numbers(scanner)
    # The DSL prints no closing bracket after a negative shift.
    scanner.expect(r"[>)]?" if swizzle.shift < 0 else r"[>)]", "`>`")
    scanner.take(r"\{\s*\}")
    return swizzle


def _swizzle_numbers(scanner: Scanner) -> Swizzle:
    start, numbers = scanner.place, [scanner.integer()]
    for name in ("base", "shift"):
        scanner.expect(",", f"a comma and the swizzle's {name}, as in 3,4,3")
        numbers.append(scanner.integer())
    bits, base, shift = numbers
    if min(bits, base) < 0:
        raise scanner.refusal("a swizzle's bits and base cannot be negative", start)
    if abs(shift) < bits:
        raise scanner.refusal(f"a swizzle of {bits} bits needs a shift of {bits} or more", start)
    if bits + base + max(0, -shift) > MAX_MOVED_BITS or shift > 62:
        reason = f"a swizzle may change the low {MAX_MOVED_BITS} bits, and shift by up to 62"
        raise scanner.refusal(reason, start)
    return Swizzle(bits, base, shift)


def _pointer(scanner: Scanner, found: Parsed) -> Parsed | None:
    """A swizzle that stands before a pointer, or inside it, is the pointer's."""
    start = scanner.place
    printed = rf"\w*ptr\[(?P<bits>\d{{1,4}})b\]\((?:unset|\(nil\)|0|(?P<base>{_ADDRESS}))\)"
    opener = rf"(?:!cute\.)?ptr<|!cute\.memref<|raw_ptr\((?P<base>{_ADDRESS}):"
    traced = rf"(?:{opener})\s*[a-z]+(?P<bits>\d{{1,4}})\w*"
    match = (
        scanner.take(printed)
        or scanner.take(r"smem_ptr_flag_bits<(?P<bits>\d{1,4})>(?:\{\})?")
        or scanner.take(rf"(?P<base>{_ADDRESS})@\w+")
    )
    if not match and (match := scanner.take(traced)):
        while scanner.take(",") and not scanner.sees('"'):
            if swizzle := _swizzle(scanner):
                found = _with_swizzle(scanner, found, swizzle, start)
            else:
                scanner.expect(r"align<\d+>|\w+", "a memory space, an alignment or a swizzle")
        scanner.expect('[>)]|(?=")', "`>`")
    if not match:
        return None
    bits, base = map(match.groupdict().get, ("bits", "base"))
    if bits and int(bits) not in (8, 16, 32, 64, 128):
        raise scanner.refusal(f"elements have 8 to 128 bits, in powers of two, not {bits}", start)
    return replace(
        found,
        on_pointer=found.swizzle is not None,
        element_bytes=int(bits) // 8 if bits else None,
        base=int(base, 16) if base else None,
        is_global="gmem" in scanner.since(start),
    )


def _layout(scanner: Scanner) -> Layout:
    """Read shape:stride, a C++ type, or a call that makes a layout."""
    opened = scanner.take(r"Layout\s*[<(]|make_(?P<ordered>ordered_)?layout\s*\(")
    scanner.take(r"shape\s*=")
    start = scanner.place
    shape = _nested(scanner, least=1, wanted=_FORM)
    stride = None
    if scanner.take(r",(?!\s*\))" if opened else r":(?!\s*$)"):
        scanner.take(r"(?:stride|order)\s*=")
        start = scanner.place
        if scanner.take(r"(?:LayoutRight|GenRowMajor)(?:\{\})?"):
            stride = compute_row_major_strides(shape)
        elif not scanner.take(r"(?:LayoutLeft|GenColMajor)(?:\{\})?|None"):
            stride = _nested(scanner)
            if opened and opened["ordered"] and congruent(shape, stride):
                stride = _compact_in_order(shape, stride)
    if opened:
        is_type = opened[0].endswith("<")
        scanner.expect(r">(?:\s*\{\s*\})?" if is_type else r",?\s*\)", "`>`" if is_type else "`)`")
    if stride is None:
        return Layout(shape)
    if not congruent(shape, stride):
        raise scanner.refusal(f"the stride is not nested as the shape {show(shape)} is", start)
    return Layout(shape, stride)


def _compact_in_order(shape: Nested, order: Nested) -> Nested:
    """Return the strides that pack a shape, with the mode of the lowest order contiguous."""
    extents, ranks = (flatten(as_tuple(part)) for part in (shape, order))
    ranked = sorted(range(len(extents)), key=ranks.__getitem__)
    strides = iter(
        [prod(extents[j] for j in ranked[: ranked.index(i)]) for i in range(len(extents))]
    )

    def nested_like(part: Nested) -> Nested:
        return tuple(map(nested_like, part)) if isinstance(part, tuple) else next(strides)

    return nested_like(shape)


def _nested(scanner: Scanner, least: int | None = None, wanted: str = "a whole number") -> Nested:
    opened = scanner.take(
        r"(?:make_(?:shape|stride|step|tuple)\s*)?\(|(?:Shape|Stride|Step|tuple)\s*<"
    )
    if not opened:
        start, number = scanner.place, scanner.integer(wanted)
        if least is not None and number < least:
            raise scanner.refusal(f"an extent must be {least} or more, not {number}", start)
        return number
    closer = ")" if opened[0].endswith("(") else ">"
    with scanner.deeper():
        items = [_nested(scanner, least)]
        while scanner.take(",") and not scanner.sees(r"\)"):
            items.append(_nested(scanner, least))
    scanner.expect(re.escape(closer), f"`,` or `{closer}`")
    scanner.take(r"\{\s*\}")
    return tuple(items)
