"""The pass over each of Inductor's graphs, forward and backward, and the compiler that runs it."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch._inductor.custom_graph_pass import CustomGraphPass, get_hash_for_files
from torch.fx import Graph, GraphModule, Node
from torch.utils._python_dispatch import _disable_current_modes

from ...ops.errors import Refusal
from ...ops.gemm.call import linear
from ...reports.terminal.progress import notice
from ...version import __version__
from ..building import build
from ..torch_ops import known
from .calls import PRODUCT, Call, Chooser, is_product, read_call
from .fusing import Fuser
from .nodes import aten, put_before, replace, value
from .report import GraphReport

_OWN_PASS = "post_grad_custom_pre_pass"


class _Rewriter(CustomGraphPass):
    def __init__(self, key: str, reports: bool, before: Sequence[Any]) -> None:
        """`before` are the program's own passes."""
        self._key, self._reports, self._before = key, reports, before

    def __call__(self, graph: Graph) -> None:
        for other in self._before:
            other(graph)
        report = rewrite(graph, self._key)
        if self._reports and report.products:
            notice(str(report))

    def uuid(self) -> Any:
        """Inductor caches a graph under this, and None keeps it from that."""
        others = [x.uuid() if isinstance(x, CustomGraphPass) else None for x in self._before]
        if self._reports or None in others:
            return None
        return __version__, _sources(), self._key, *others


@cache
def _sources() -> bytes:
    files = [*sorted(Path(__file__).parent.glob("*.py")), linear.__file__]
    return get_hash_for_files(tuple(map(str, files)))


@_disable_current_modes()
def rewrite(graph: Graph, key: str) -> GraphReport:
    """Send the graph's products to our kernels, and build those."""
    chooser, report = Chooser(), GraphReport(known(key)[0].rows)
    for node in [*filter(is_product, graph.nodes)]:
        entry, before = report.entry(node), node.prev
        try:
            _take(node, key, chooser)
        except Refusal as refusal:
            entry.reason = refusal.reason
            while node.prev is not before:
                graph.erase_node(node.prev)
    Fuser(graph, chooser).run()
    cases = defaultdict(list)
    for node in graph.find_nodes(op="call_function", target=PRODUCT):
        call = Call.of(node)
        node.args = tuple(call.at_its_site())
        case = chooser.choice(call).case
        report.launched(call, case.problem, known(call.key)[0].rows_for(case.problem))
        cases[known(call.key)[1], value(node).device.index].append(case)
    for (cache_dir, index), own in cases.items():
        build(lambda card, own=own: own, cache_dir, index)  # type: ignore[misc]
    return report


def _take(node: Node, key: str, chooser: Chooser) -> None:
    call = read_call(node, key)
    chooser.choice(call)
    new, shape = put_before(node, PRODUCT, *call), value(node).shape
    if len(shape) != value(new).dim():
        x = node.args[0]
        sizes = [
            size if isinstance(size, int) else put_before(node, aten.sym_size.int, x, i)
            for i, size in enumerate(shape)
        ]
        new = put_before(node, aten.reshape.default, new, sizes)
    replace(node, new)


def compile_graph(
    graph: GraphModule,
    inputs: Sequence[Any],
    key: str,
    reports: bool,
    mode: str | None,
    options: Mapping[str, Any],
) -> Callable[..., Any]:
    """`mode` and `options` are Inductor's."""
    from torch._inductor import config
    from torch._inductor.compile_fx import compile_fx

    settings = {**torch._inductor.list_mode_options(mode or "default"), **options}
    if unknown := settings.keys() - config.get_config_copy().keys():
        raise Refusal(f"{min(unknown)} is no option of tileprof's backend or of Inductor")
    own = settings.get(_OWN_PASS, getattr(config, _OWN_PASS)) or []
    settings[_OWN_PASS] = _Rewriter(key, reports, own if isinstance(own, Sequence) else [own])
    return compile_fx(graph, inputs, config_patches=settings)  # type: ignore[return-value]
