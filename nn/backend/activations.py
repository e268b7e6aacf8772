"""Finds the activations and gates that follow products, however a program spells them.

A product's result has 16 bits, so a function of one element is known by its value at each of the
65,536 arguments. Those values are carried along the graph in f64, and held against our own.
"""

import operator
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Graph, Node, map_arg

from ...ops.gemm.epilogue import ACTIVATIONS, IDENTITY, Transform
from .calls import PRODUCT, Call
from .nodes import CONVERT, RESHAPES, aten, is_same, value


class Derived(NamedTuple):
    """A function of each element in some columns of a product."""

    product: Node
    columns: range
    values: Tensor
    nodes: frozenset[Node]  # Those that compute it.
    shape: Any = None  # As the last reshape has it.


class Found(NamedTuple):
    """The node is the activation of its factors, of which a gate has two."""

    node: Node
    activation: str
    factors: tuple[Derived, ...]


@cache
def _arguments(dtype: torch.dtype) -> Tensor:
    every = torch.arange(-(2**15), 2**15, device="cpu").short().view(dtype).double()
    return every[~every.isinf()]


@cache
def _values(dtype: torch.dtype, name: str, is_second: bool) -> Tensor:
    own = ACTIVATIONS[name]
    return (Transform(own.linear) if is_second else own)(_arguments(dtype))


def _is(x: Derived, name: str, is_second: bool = False) -> bool:
    expected = _values(value(x.product).dtype, name, is_second)
    return x.values.is_floating_point() and x.values.allclose(expected, 1e-6, 1e-9, equal_nan=True)


def activations(graph: Graph) -> list[Found]:
    """Return those whose inner values nothing else needs, with the latest first."""
    derived, found = dict[Node, Derived](), list[Found]()
    for node in graph.nodes:
        if own := _derive(node, derived):
            derived[node] = own._replace(nodes=own.nodes | {node})
            found += _plain(node, derived[node])
        elif node.target is aten.mul.Tensor and all(x in derived for x in node.args):
            first, second = (derived[x] for x in node.args)
            found += [*_gates(node, first, second), *_gates(node, second, first)]
    return [rounded for x in reversed(found) if _is_closed(x) and (rounded := _rounded(x))]


def _derive(node: Node, derived: dict[Node, Derived]) -> Derived | None:
    if node.target is PRODUCT:
        call, result = Call.of(node), value(node)
        if call.activation or call.c or result.itemsize != 2:
            return None
        return Derived(node, range(result.shape[-1]), _arguments(result.dtype), frozenset())
    inputs = node.all_input_nodes
    if not (inputs and (source := derived.get(inputs[0]))):
        return None
    if node.target in RESHAPES:
        keeps_rows = is_same(value(node).shape[-1:], value(inputs[0]).shape[-1:])
        return source._replace(shape=node.args[1]) if keeps_rows else None
    if node.target is CONVERT:
        wide = (value(source.product).dtype, torch.float32, torch.float64)
        return source if node.args[1] in wide and source.values.is_floating_point() else None
    if node.target in (aten.split.Tensor, aten.split_with_sizes.default):
        return source
    if node.target in (aten.slice.Tensor, operator.getitem):
        taken = _columns(node)
        return source._replace(columns=source.columns[taken]) if taken else None
    return _pointwise(node, derived)


def _columns(node: Node) -> slice | None:
    """Return the columns that a slice or a piece of a split takes, if it takes all rows."""
    whole, *rest = node.args
    assert isinstance(whole, Node)
    if node.target is operator.getitem:
        sizes: Any = [x.shape[-1] for x in value(whole)]
        start = sum(sizes[: rest[0]])
        dim, bounds = [*whole.args, 0][2], [start, start + sizes[rest[0]]]
    else:
        dim, *bounds = rest or [0]
    is_static = all(isinstance(x, int | None) for x in bounds) and not node.kwargs
    return slice(*bounds, *[None] * (3 - len(bounds))) if is_static and dim in _last(node) else None


def _last(node: Node) -> tuple[int, int]:
    return -1, value(node).dim() - 1


def _pointwise(node: Node, derived: dict[Node, Derived]) -> Derived | None:
    op: Any = node.target
    inputs, tags = node.all_input_nodes, getattr(op, "tags", ())
    if torch.Tag.pointwise not in tags or node.is_impure():
        return None
    first = derived[inputs[0]]
    for x in inputs:
        own = derived.get(x)
        if not (own and own[:2] == first[:2] and is_same(value(x).shape, value(node).shape)):
            return None
    arguments, keywords = map_arg((node.args, node.kwargs), lambda x: derived[x].values)
    with suppress(RuntimeError):  # It may have no form for f64 on the CPU.
        nodes = first.nodes.union(*(derived[x].nodes for x in inputs))
        return first._replace(values=op(*arguments, **keywords), nodes=nodes)
    return None


def _plain(node: Node, x: Derived) -> Iterator[Found]:
    if _is_whole(x) and isinstance(value(node), Tensor) and not _is(x, IDENTITY):
        names = (name for name, own in ACTIVATIONS.items() if not own.is_gate)
        yield from (Found(node, name, (x,)) for name in names if _is(x, name))


def _is_whole(x: Derived) -> bool:
    return len(x.columns) == value(x.product).shape[-1]


def _gates(node: Node, first: Derived, second: Derived) -> Iterator[Found]:
    if not all(is_same(value(x).shape, value(node).shape) for x in node.all_input_nodes):
        return
    every = range(value(first.product).shape[-1])
    for name, own in ACTIVATIONS.items():
        if first.product is not second.product:
            lies_so = _is_whole(first) and _is_whole(second) and not own.is_interleaved
        elif own.is_interleaved:
            lies_so = (first.columns, second.columns) == (every[::2], every[1::2])
        else:
            half = len(every) // 2
            lies_so = (first.columns, second.columns) == (every[:half], every[half:])
        if own.is_gate and lies_so and _is(first, name) and _is(second, name, is_second=True):
            yield Found(node, name, (first, second))


def _is_closed(found: Found) -> bool:
    inner = {node for x in found.factors for node in x.nodes} - {found.node}
    return all(user in inner or user is found.node for node in inner for user in node.users)


def _rounded(found: Found) -> Found | None:
    """The kernel rounds to the product's type, so the program must do so too."""
    node, dtype = found.node, value(found.factors[0].product).dtype
    if value(node).dtype != dtype and [x.target for x in node.users] == [CONVERT]:
        (node,) = node.users
    return found._replace(node=node) if value(node).dtype == dtype else None
