"""A kernel's declarations as a CuTe-DSL program, which prints them and needs no GPU."""

from collections.abc import Sequence
from textwrap import indent

from ....ops.dtypes import BF16, E4M3, E5M2, F16, F32, F64, FP8, S8, S32, TF32, DType
from ....ops.explain.declarations import Constant, Copy, Mma
from ....ops.hardware.swizzle import SWIZZLE_ALIGN
from ..facts import Facts
from .program import Declaration, Element, Language, Nested, call

_NAMES = {F16: "Float16", BF16: "BFloat16", TF32: "TFloat32", F32: "Float32", F64: "Float64"}
_NAMES |= {E4M3: "Float8E4M3FN", E5M2: "Float8E5M2", S8: "Int8", S32: "Int32"}
_TF32_WGMMA = '''

class MmaTF32Op(warpgroup.MmaF16BF16Op):
    """The DSL has this instruction, but no class for it."""

    def _verify(self):
        pass
'''
_PROGRAM = '''"""The layouts of {title}."""

import os

os.environ.setdefault("CUTE_DSL_ARCH", "{arch}")

import cutlass
from cutlass import cute
{imports}
{constants}
{classes}

def declarations():
{body}
    return locals()


@cute.jit
def main():
    for name, value in declarations().items():
        print(f"{{name}}: {{value}}")


if __name__ == "__main__":
    cute.compile(main)
'''


def _type(dtype: DType) -> str:
    return f"cutlass.{_NAMES[dtype]}"


def _pointer(element: str, space: str, align: int) -> str:
    return f"cute.make_ptr({element}, 0, cutlass.AddressSpace.{space}, assumed_align={align})"


def _tuple(nested: Nested) -> str:
    if not isinstance(nested, tuple):
        return str(nested)
    return f"({', '.join(map(_tuple, nested))}{',' * (len(nested) == 1)})"


def _operation(mma: Mma) -> str | None:
    (a, b, sums), shape = mma.types, _tuple(tuple(mma.shape))
    if mma.kind == "fma":
        return call("cute.nvgpu.MmaUniversalOp", _type(sums))
    if mma.kind == "wgmma":
        majors = (f"cute.nvgpu.OperandMajorMode.{'K' if x else 'MN'}" for x in mma.k_major)
        source = "RMEM" if mma.a_in_registers else "SMEM"
        rest = (_type(sums), shape, f"warpgroup.OperandSource.{source}", *majors)
        if a.size == 1:
            return call(f"warpgroup.Mma{'I' if a == S8 else 'F'}8Op", _type(a), _type(b), *rest)
        return call("MmaTF32Op" if a == TF32 else "warpgroup.MmaF16BF16Op", _type(a), *rest)
    if a == TF32:
        return call("warp.MmaTF32Op", shape)
    if a.size == 2 or (a == b and a in FP8):
        return call(
            "warp.MmaFP8Op" if a in FP8 else "warp.MmaF16BF16Op", _type(a), _type(sums), shape
        )
    return None


class Dsl(Language):
    def tiler(self, shape: Nested) -> str:
        return _tuple(shape)

    def layout(self, shape: Nested, stride: Nested = None) -> str:
        return call("cute.make_layout", _tuple(shape), *[f"stride={_tuple(stride)}"] * bool(stride))

    def swizzled(self, swizzle: Sequence[int], layout: str) -> str:
        return call("cute.make_composed_layout", f"cute.make_swizzle{tuple(swizzle)}", "0", layout)

    def on_swizzled_pointer(self, swizzle: Sequence[int], layout: str, element: Element) -> str:
        name = _type(element.dtype) if element.dtype else f"cutlass.Int{element.bits}"
        plain = _pointer(name, "smem", SWIZZLE_ALIGN)
        pointer = call("cute.recast_ptr", plain, f"cute.make_swizzle{tuple(swizzle)}", name)
        return call("cute.make_tensor", pointer, layout)

    def thread_copy(self, dtype: DType, size: int, threads: str, values: str) -> str:
        operation = "cpasync.CopyG2SOp()" if size >= 4 else "cute.nvgpu.CopyUniversalOp()"
        atom = call(
            "cute.make_copy_atom",
            operation,
            _type(dtype),
            f"num_bits_per_copy={8 * size}",
            width=90,
        )
        return call("cute.make_tiled_copy_tv", atom, threads, values)

    def tma_copy(
        self, copy: Copy, matrix: str, tile: Nested, is_multicast: bool, swizzle: Sequence[int]
    ) -> str:
        """The DSL takes the pointer's swizzle in a composed layout here, still in bytes."""
        pointer, stages = _pointer(_type(copy.dtype), "gmem", 16), f"s{copy.operand}"
        stage = f"cute.select({stages}{'.layout' * bool(swizzle[0])}, mode=[0, 1])"
        return (
            call(
                "cpasync.make_tiled_tma_atom",
                f"cpasync.CopyBulkTensorTileG2S{'Multicast' * is_multicast}Op()",
                call("cute.make_tensor", pointer, matrix),
                self.swizzled(swizzle, stage) if swizzle[0] else stage,
                _tuple(tile),
                copy.sharers,
            )
            + ".atom"
        )

    def mma(self, mma: Mma) -> str | None:
        if not (operation := _operation(mma)):
            return None
        arguments = [operation, *([self.layout(*mma.threads)] if mma.threads else [])]
        if mma.runs:
            runs = (self.layout((threads, run), (run, 1)) for threads, run in mma.runs)
            arguments.append(call("permutation_mnk=", *runs, "None"))
        return call("cute.make_tiled_mma", *arguments)

    def program(self, facts: Facts, constants: Sequence[Constant], body: list[Declaration]) -> str:
        lines = (
            f"{f'# {x.comment}' if x.comment else ''}\n{x.name} = {x.value}".lstrip() for x in body
        )
        text = "\n".join(lines)
        classes = _TF32_WGMMA if "    MmaTF32Op(" in text else ""
        modules = [x for x in ("cpasync", "warp", "warpgroup") if f"{x}." in text]
        source = _PROGRAM.format(
            title=facts.case.label,
            arch=facts.card.target.name,
            imports=f"from cutlass.cute.nvgpu import {', '.join(modules)}\n" if modules else "",
            constants="\n".join(f"{x.name} = {x.value}  # {x.comment}" for x in constants),
            classes=classes,
            body=indent(text, "    "),
        )
        return source if "cutlass." in text else source.replace("import cutlass\n", "")
