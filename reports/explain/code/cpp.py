"""A kernel's declarations in CuTe C++, as a host program that prints them."""

from collections.abc import Sequence
from textwrap import indent

from ....ops.dtypes import BF16, E4M3, E5M2, F16, F32, F64, FP8, S8, S32, TF32, DType
from ....ops.explain.declarations import Constant, Copy, Mma
from ..facts import Facts
from .program import Declaration, Element, Language, Nested, call

# A type, and its part in the name of an MMA's atom.
_TYPES = {
    F16: ("half_t", "F16"),
    BF16: ("bfloat16_t", "BF16"),
    TF32: ("tfloat32_t", "TF32"),
    F32: ("float", "F32"),
    F64: ("double", "F64"),
    E4M3: ("float_e4m3_t", "E4M3"),
    E5M2: ("float_e5m2_t", "E5M2"),
    S8: ("int8_t", "S8"),
    S32: ("int32_t", "S32"),
}
_PROGRAM = """// The layouts of {title}.
{defines}#include <cute/tensor.hpp>
#include <cute/atom/copy_atom.hpp>
#include <cute/atom/mma_atom.hpp>

using namespace cute;

{constants}

int main() {{
{body}

{prints}
}}
"""


def _static(kind: str, nested: Nested) -> str:
    if isinstance(nested, tuple):
        return f"{kind}<{', '.join(_static(kind, x) for x in nested)}>"
    return f"Int<{nested}>"


def _composed(swizzle: Sequence[int], start: str, layout: str) -> str:
    return call("make_composed_layout", "Swizzle<{}, {}, {}>{{}}".format(*swizzle), start, layout)


def _atom(mma: Mma) -> str:
    (a, b, sums), shape = (_TYPES[x][1] for x in mma.types), "x".join(map(str, mma.shape))
    source = mma.types[0]
    if mma.kind == "fma":
        return f"UniversalFMA<{_TYPES[mma.types[2]][0]}>"
    if mma.kind == "mma.sync":
        arch = 89 if source in FP8 else 90 if source == F64 and mma.shape[0] == 16 else 80
        return f"SM{arch}_{shape}_{sums}{a}{b}{sums}_TN"
    majors = ", ".join(f"GMMA::Major::{'K' if x else 'MN'}" for x in mma.k_major)
    ending = f"<{majors}>" if source.size == 2 else "_TN" if source == S8 else "_TN<>"
    return f"SM90_{shape}_{sums}{a}{b}_{'RS' if mma.a_in_registers else 'SS'}{ending}"


class Cpp(Language):
    def tiler(self, shape: Nested) -> str:
        return _static("Shape", shape) + "{}"

    def layout(self, shape: Nested, stride: Nested = None) -> str:
        parts = [_static("Shape", shape), *([_static("Stride", stride)] if stride else [])]
        return call("make_layout", *(f"{part}{{}}" for part in parts), width=84)

    def swizzled(self, swizzle: Sequence[int], layout: str) -> str:
        return _composed(swizzle, "Int<0>{}", layout)

    def on_swizzled_pointer(self, swizzle: Sequence[int], layout: str, element: Element) -> str:
        """`make_tensor` moves the swizzle of such a layout to the pointer that it is given."""
        return _composed(swizzle, f"smem_ptr_flag_bits<{element.bits}>{{}}", layout)

    def thread_copy(self, dtype: DType, size: int, threads: str, values: str) -> str:
        operation = {16: "SM80_CP_ASYNC_CACHEGLOBAL", 2: "UniversalCopy", 1: "UniversalCopy"}.get(
            size, "SM80_CP_ASYNC_CACHEALWAYS"
        )
        atom = f"Copy_Atom<{operation}<uint{8 * size}_t>, {_TYPES[dtype][0]}>{{}}"
        return call("make_tiled_copy", atom, threads, values)

    def tma_copy(
        self, copy: Copy, matrix: str, tile: Nested, is_multicast: bool, swizzle: Sequence[int]
    ) -> str:
        """A descriptor needs a driver and a real address, so only its type is declared."""
        made = call(
            "make_tma_copy",
            f"SM90_TMA_LOAD{'_MULTICAST' * is_multicast}{{}}",
            call("make_tensor", f"make_gmem_ptr<{_TYPES[copy.dtype][0]}>(nullptr)", matrix),
            f"s{copy.operand}(_, _, Int<0>{{}})",
            self.tiler(tile),
            f"Int<{copy.sharers}>{{}}",
        )
        return f"decltype({made}){{}}"

    def mma(self, mma: Mma) -> str:
        arguments = [f"{_atom(mma)}{{}}", *([self.layout(*mma.threads)] if mma.threads else [])]
        if mma.runs:
            runs = (self.layout((threads, run), (run, 1)) for threads, run in mma.runs)
            arguments.append(call("make_tile", *runs, "_"))
        return call("make_tiled_mma", *arguments)

    def program(self, facts: Facts, constants: Sequence[Constant], body: list[Declaration]) -> str:
        lines = (
            f"{f'// {x.comment}' if x.comment else ''}\nauto {x.name} = {x.value};".lstrip()
            for x in body
        )
        text = "\n".join(lines)
        is_hopper = "SM90_TMA" in text
        prints = (f'print("{x.name}: "); print({x.name}); print("\\n");' for x in body)
        return _PROGRAM.format(
            title=facts.case.label,
            defines="#define CUTE_SM90_EXTENDED_MMA_SHAPES_ENABLED\n" * is_hopper,
            constants="\n".join(
                f"constexpr int {x.name} = {x.value};  // {x.comment}" for x in constants
            ),
            body=indent(text, "  "),
            prints=indent("\n".join(prints), "  "),
        )
