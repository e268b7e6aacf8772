"""Changes to a problem itself that a program's author can make, and that may make it faster."""

from collections.abc import Iterator
from typing import Any

from ...arith import round_up
from ...dtypes import F32, TF32
from ...explain.analysis import Mend
from ..fields import PITCH_FLAGS
from ..operands import TMA_ALIGN, Content
from ..problem import GemmProblem

_UNALIGNED = "keeps cuBLAS from its fastest kernels"


def mends(p: GemmProblem) -> Iterator[Mend]:
    yield from _padded(p)
    if p.a.dtype == F32:
        tf32 = {"A": p.a._replace(dtype=TF32), "B": p.b._replace(dtype=TF32)}
        yield Mend("It is true f32", "as tf32, which rounds its inputs", tf32)
    wanted = {"A": (p.a, "row"), "B": (p.b, "column")}
    turned = {name: x._replace(layout=to) for name, (x, to) in wanted.items() if x.layout != to}
    if turned and (p.a.dtype.bits == 8 or p.a.dtype == TF32):
        cause = f"The lines of {' and '.join(turned)} do not run along k"
        packed = {PITCH_FLAGS[name.lower()]: None for name in turned}
        yield Mend(cause, "stored the other way", {**turned, **packed})


def _padded(p: GemmProblem) -> Iterator[Mend]:
    """Fast kernels need every line of a matrix to begin at a multiple of 16 bytes."""
    changes: dict[str, Any] = {}
    old = {}
    for name, tensor in p.storage.items():
        lines, vector = p.lines(tensor), 8 * TMA_ALIGN // tensor.dtype.bits
        if name not in PITCH_FLAGS or tensor.content == Content.CODES or lines.pitch % vector == 0:
            continue
        extent = tensor.extents[tensor.inner]
        assert extent
        flag = PITCH_FLAGS[name] if tensor.pitch else extent.size
        old[flag] = getattr(p, flag)
        if old[flag] < vector:  # A vector or so is no matrix that anyone pads.
            return
        step = vector * (1 if tensor.pitch else extent.block)
        changes[flag] = max(changes.get(flag, 0), round_up(old[flag], step))
    if not changes:
        return
    # A pitch must still hold its lines, where those have grown.
    for name, tensor in p.storage.items():
        extent, flag = tensor.extents[tensor.inner], PITCH_FLAGS.get(name, "")
        if (
            tensor.pitch
            and extent
            and changes.get(flag, tensor.pitch) < changes.get(extent.size, 0)
        ):
            changes[flag] = None
    words = (f"{x} = {size} is {'odd' if size % 2 else 'unaligned'}" for x, size in old.items())
    sizes = " and ".join(str(changes[x] or "no gaps") for x in old)
    yield Mend(" and ".join(words), f"padded to {sizes}", changes, _UNALIGNED)
