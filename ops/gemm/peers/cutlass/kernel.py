"""One of the library's kernels, for one kind of problem."""

from dataclasses import dataclass, replace
from functools import cache

from ....protocol import SEED, Cells
from ...groups import EVEN
from ...problem import GemmProblem
from ...scales import microscale_block
from .designs import ACTIVATIONS, Design, is_fused, values

PACKAGE = "nvidia-cutlass-operators"
_ANY_SIZE = 256


@cache
def _version() -> str:
    from importlib import metadata

    return metadata.version(PACKAGE)


@dataclass(frozen=True)
class CutlassKernel:
    design: Design
    problem: GemmProblem  # That it is compiled for. It serves all sizes, unless it has an epilogue.
    sms: int  # Of the card, where there is none to ask.
    version: str

    module = f"{__package__}.library"

    @classmethod
    def each(cls, designs: list[Design], p: GemmProblem, sms: int) -> "list[CutlassKernel]":
        p = replace(p, dist=None, seed=SEED)
        if not is_fused(p):  # An epilogue is traced with its tensors' shapes.
            p = replace(p, m=_ANY_SIZE, n=_ANY_SIZE, k=_ANY_SIZE, batch=min(p.batch, 2))
            p = replace(p, groups=2, routing=EVEN) if p.groups else p
        return [cls(design, p, sms, _version()) for design in designs]

    @property
    def _words(self) -> list[str]:
        design = self.design
        shapes = (design.tile, design.cluster, design.fallback or ())
        tile, cluster, fallback = ("x".join(map(str, shape)) for shape in shapes)
        return [design.schedule, tile, cluster, *[f"fallback{fallback}"] * bool(fallback)]

    @property
    def name(self) -> str:
        p, (schedule, *shapes) = self.problem, self._words
        types = (x.name.replace("fe", "e") for x in (p.a.dtype, p.b.dtype, p.accum, p.d.dtype))
        layouts = "".join("t" if x.layout == "row" else "n" for x in (p.a, p.b, p.d))
        kinds = {"grouped": p.groups, "micro": p.is_microscaled, "fused": is_fused(p)}
        more = (word for word, holds in kinds.items() if holds)
        return "_".join(["cutlass", schedule, *types, *shapes, layouts, *more])

    @property
    def label(self) -> str:
        return " ".join(self._words).replace("fallback", "or ")

    def flags(self) -> Cells:
        return self.design.flags()

    def cells(self) -> Cells:
        return dict(values(self.design, self.problem.a.dtype.bits))


def epilogue_of(p: GemmProblem) -> tuple[str, dict[str, float]]:
    """Return its source, which is empty if there is none, and the problem's scalars."""
    if not is_fused(p):
        return "", {"block": microscale_block(p.a.dtype)} if p.is_microscaled else {}
    terms = {"alpha": "accum * alpha"} | ({"c, beta": "c * beta"} if p.reads_c else {})
    terms |= {"bias": "bias"} if "bias" in p.storage else {}
    lines = [f"def epilogue(accum, {', '.join(terms)}):", f"x = {' + '.join(terms.values())}"]
    lines += [f"D = {ACTIVATIONS[p.epilogue.d_transform]}", "return D"]
    scalars = {"alpha": float(p.alpha)} | ({"beta": float(p.beta)} if p.reads_c else {})
    return "\n    ".join(lines), scalars
