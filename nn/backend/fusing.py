"""Joins products with their neighbours, where the cost model expects one launch to be faster."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from torch._inductor.pattern_matcher import stable_topological_sort
from torch.fx import Graph, Node

from ...ops.errors import Refusal
from ...ops.gemm.call.parts import FURTHER
from .activations import Found, activations
from .calls import PRODUCT, Call, Chooser
from .nodes import (
    RESHAPES,
    aten,
    discard,
    identity,
    is_same,
    may_be_a_slice,
    origin,
    put_before,
    replace,
    value,
)

_PASS_MICROSECONDS = 2  # What a kernel of Inductor's takes, besides moving its bytes.
_DOUBT = 1.02  # The cost model cannot tell two kernels apart by less.


class Fuser:
    def __init__(self, graph: Graph, chooser: Chooser) -> None:
        self._graph, self._chooser = graph, chooser

    def run(self) -> None:
        for node in self._products():
            self._add_term(node, "bias")
        for found in activations(self._graph):
            if not any(x.product._erased for x in found.factors):
                self._activate(found)
        for nodes in self._with_one_input():
            self._join(nodes)
        for node in self._products():
            self._add_term(node, "c")
        stable_topological_sort(self._graph)

    def _products(self) -> list[Node]:
        return [*self._graph.find_nodes(op="call_function", target=PRODUCT)]

    def _launch(self, place: Node, call: Call, old: Sequence[Node], passes: int) -> Node | None:
        """Add the call if it beats the old products and so many passes over their results."""
        try:
            new = self._chooser.choice(call)
        except Refusal:
            new = None
        before = sum(self._chooser.choice(Call.of(x)).microseconds for x in old) * _DOUBT
        if new and passes:
            p = new.case.problem
            moved = passes * p.d.dtype.bytes_of(p.m * p.n)
            before += _PASS_MICROSECONDS + moved / new.card.memory_gbps / 1000
        if new and new.microseconds <= before:
            return put_before(place, PRODUCT, *call)
        discard(*call.nodes)
        return None

    def _add_term(self, product: Node, name: str) -> None:
        call, node, shape = Call.of(product), product, None
        while len(node.users) == 1 and (user := next(iter(node.users))).target in RESHAPES:
            node, shape = user, user.args[1]
        add, result = next(iter(node.users), node), value(node)
        is_free = len(node.users) == 1 and not (call.activation or call.c or getattr(call, name))
        if not (is_free and add.target is aten.add.Tensor and len(add.all_input_nodes) == 2):
            return
        (term,), n = {*add.all_input_nodes} - {node}, value(product).shape[-1]
        wanted = (n,) if name == "bias" else result.shape
        if add.kwargs or not (is_same(result.shape[-1], n) and _is_like(term, result, wanted)):
            return
        if name == "c":
            term = put_before(add, aten.reshape.default, term, [-1, n])
        call = call._replace(c=term) if name == "c" else call._replace(bias=term)
        if new := self._launch(add, call, [product], passes=1):
            replace(add, _shaped(add, new, shape))

    def _activate(self, found: Found) -> None:
        products = list(dict.fromkeys(x.product for x in found.factors))
        if len({_input_of(x) for x in products}) == 1:
            call = _joined(found.node, products)._replace(activation=found.activation)
            if new := self._launch(found.node, call, products, passes=2):
                replace(found.node, _shaped(found.node, new, found.factors[0].shape))

    def _with_one_input(self) -> list[list[Node]]:
        """Their weights are inputs of the graph, so none of them needs another's result."""
        alike, most = defaultdict(list), 1 + len(FURTHER)
        for node in self._products():
            call = Call.of(node)
            is_plain = not (call.activation or call.c or call.offsets or call.packing)
            are_inputs = all(origin(x).op != "call_function" for x in (call.b, call.bias) if x)
            if is_plain and are_inputs and may_be_a_slice(node):
                alike[_input_of(node)].append(node)
        runs = (x[i : i + most] for x in alike.values() for i in range(0, len(x), most))
        return [run for run in runs if len(run) > 1]

    def _join(self, nodes: list[Node]) -> None:
        if new := self._launch(nodes[0], _joined(nodes[0], nodes), nodes, passes=0):
            start, pieces = 0, []
            for node in nodes:
                end = start + value(node).shape[-1]
                pieces.append(put_before(nodes[0], aten.slice.Tensor, new, 1, start, end))
                start = end
            for node, piece in zip(nodes, pieces, strict=True):
                replace(node, piece)


def _is_like(term: Node, result: Any, shape: Any) -> bool:
    x = value(term)
    return getattr(x, "dtype", None) == result.dtype and is_same(tuple(x.shape), tuple(shape))


def _input_of(product: Node) -> object:
    """Return what products must share to be parts of one. Scales and groups are one's own."""
    call = Call.of(product)
    own = product if call.scale_a or call.offsets or call.packing else None
    return identity(call.a), call.bias is None, call.key, own


def _joined(place: Node, products: Sequence[Node]) -> Call:
    first, *others = calls = [*map(Call.of, products)]
    if first.bias and others:
        first = first._replace(bias=put_before(place, aten.cat.default, [x.bias for x in calls]))
    return first._replace(**{name: x.b for name, x in zip(FURTHER, others, strict=False)})


def _shaped(place: Node, new: Node, shape: Any) -> Node:
    if shape is None:
        return new
    return put_before(place, aten.reshape.default, new, [*shape[:-1], value(new).shape[-1]])
