"""The DSL's integers, for the arithmetic of `permute.places`."""

from typing import Any

import cutlass
from cutlass import Int32, Int64

from ...kernels import memory
from ..permute.places import Integers


def _high(a: Any, b: Any) -> Any:
    code = "mul.hi.u32 {$w0}, {$r0}, {$r1};"
    return memory.emit(code, [Int32], [Int32(a), Int32(b)], has_side_effects=False)[0]


INTEGERS = Integers(lambda x: Int64(cutlass.Uint32(x)), Int32, _high, cutlass.min)
