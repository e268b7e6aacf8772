"""What several libraries ask of a problem. Each function returns what is lacking, or ""."""

from collections.abc import Collection

from ...columns import text
from ...dtypes import DType
from ...flags.problem_fields import Role, departures
from ..fields import PITCH_FLAGS
from ..operands import TMA_ALIGN
from ..problem import GemmProblem

_ROLES = {*Role} - {Role.SIZE, Role.OPERAND, Role.DATA}
GROUPS = ("num_groups", "group_sizes")
PITCHES = tuple(PITCH_FLAGS.values())


def other_flags(p: GemmProblem, *taken: str, beside: str = "") -> str:
    """An adapter names the flags that it passes on, so that no other is ever dropped."""
    for name, value in departures(p, *_ROLES).items():
        if name not in (*taken, "accum"):
            return f"it takes no --{name}={text(value)}{f' with {beside}' * bool(beside)}"
    return ""


def other_types(p: GemmProblem, inputs: Collection[DType], outputs: Collection[DType]) -> str:
    if p.a.dtype not in inputs:
        return f"it has no kernel for {p.a.dtype} inputs"
    if p.a.dtype != p.b.dtype:
        return f"it has no kernel for {p.a.dtype} times {p.b.dtype}"
    return "" if p.d.dtype in outputs else f"it writes no {p.d.dtype} D from these inputs"


def other_sums(p: GemmProblem) -> str:
    return "it keeps no sums in f16" if p.accum.bits == 16 else ""


def other_layouts(p: GemmProblem, operands: str) -> str:
    """Those of a linear layer, for some of "abd"."""
    for name in operands:
        if p.storage[name].layout != (wanted := "column" if name == "b" else "row"):
            return f"it needs a {wanted}-major {name.upper()} here"
    return ""


def unaligned(p: GemmProblem) -> str:
    for name in "abcd":
        if tensor := p.storage.get(name):
            _, length, pitch = p.lines(tensor)
            if any(tensor.dtype.bytes_of(x) % TMA_ALIGN for x in (length, pitch)):
                return f"each {tensor.layout} of {name.upper()} must be a multiple of 16 bytes"
    return ""
