"""The library as a peer, and the script that --emit writes for one of its kernels."""

import ast
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ....flags.kernel_names import Flags
from ....hardware.targets import TARGETS, Card
from ....peer import Adapter, Peer, Selection, Tensors
from ...problem import GemmProblem
from .choice import FLAGS, ranked
from .designs import lacks
from .kernel import PACKAGE, CutlassKernel, epilogue_of

_DEFINITION = """

def kernel(a, b, **more):
    out = torch.empty({shape}, dtype=torch.{result}, device="cuda"){turned}
    tensors = {{"a": a, "b": b, "out": out, **more}}{pack}
    epilogue = {epilogue!r}
    arguments = gemm_arguments(tensors, torch.{sums}, epilogue, {scalars})
    name = "{operator}"
    (operator,) = operators.get_operators(arguments, lambda x: x.operator_name == name)
    operator.run(arguments)
    return out
"""
_PACK = """
    tensors["scale_a"] = tiled_scales(more["scale_a"])
    tensors["scale_b"] = tiled_scales(more["scale_b"].mT)"""


def _kernels(p: GemmProblem, card: Card, pins: Flags) -> list[CutlassKernel]:
    return CutlassKernel.each(ranked(p, card, pins), p, card.sms)


def _source(path: Path, kind: type | tuple[type, ...]) -> list[str]:
    text = path.read_text()
    nodes = (node for node in ast.parse(text).body if isinstance(node, kind))
    return [ast.get_source_segment(text, node) or "" for node in nodes]


def _script(p: GemmProblem, kernel: CutlassKernel, record: Mapping[str, Any]) -> str:
    """It holds the very functions that a run uses."""
    here, is_turned = Path(__file__).parent, p.d.layout == "column"
    files = [here / "arguments.py", *[here.parent / "scale_layout.py"] * p.is_microscaled]
    *batch, m, n = p.call_shape(p.storage["d"], p.batch > 1)
    epilogue, scalars = epilogue_of(p)
    functions = [function for path in files for function in _source(path, ast.FunctionDef)]
    imports = "\n".join(_source(files[0], (ast.Import, ast.ImportFrom)))
    return (
        "\n\n\n".join([imports, *functions])
        + "\n"
        + _DEFINITION.format(
            shape=(*batch, n, m) if is_turned else (*batch, m, n),
            result=p.d.dtype.torch_name,
            turned=".mT" * is_turned,
            pack=_PACK * p.is_microscaled,
            epilogue=epilogue,
            sums=p.accum.torch_name,
            scalars=scalars,
            operator=record["operator"],
        )
    )


def _adapt(p: GemmProblem, kernel: CutlassKernel, tensors: Tensors) -> Adapter:
    from .library import adapt

    return adapt(p, kernel, tensors)


CUTLASS = Peer(
    "cutlass",
    (PACKAGE,),
    "cutlass.operators",
    lacks,
    _adapt,
    Selection(FLAGS, _kernels, _script),
    default_on=tuple(name for name, target in TARGETS.items() if target.has_tcgen05),
)
