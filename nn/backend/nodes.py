"""Reads and edits the graph that Inductor holds after torch has differentiated a program."""

import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch._guards import detect_fake_mode
from torch.fx import Node, map_arg
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

aten = torch.ops.aten
RESHAPES = (aten.reshape.default, aten.view.default, aten._unsafe_view.default)
CONVERT = torch.ops.prims.convert_element_type.default
_PLAIN_STEPS = (*RESHAPES, CONVERT, aten.permute.default, aten.clone.default)


def value(node: Node) -> Any:
    """Return its fake tensor."""
    return node.meta.get("val")


def is_same(a: Any, b: Any) -> bool:
    """Compare sizes, which may be symbols, without tying the graph to their present values."""
    return statically_known_true(sym_eq(a, b))


def put_before(place: Node, target: Any, *arguments: Any) -> Node:
    with place.graph.inserting_before(place):
        node = place.graph.call_function(target, arguments)
    values = map_arg(arguments, value)
    with detect_fake_mode(values) or value(place).fake_mode:
        node.meta["val"] = target(*values)
    return node


def replace(old: Node, new: Node) -> None:
    old.replace_all_uses_with(new)
    discard(old)


def discard(*nodes: Node) -> None:
    """Erase those that nothing uses, and then what only they used."""
    for node in nodes:
        if node.op == "call_function" and not (node._erased or node.users or node.is_impure()):
            inputs = node.all_input_nodes
            node.graph.erase_node(node)
            discard(*inputs)


def origin(node: Node) -> Node:
    """Return what the node is a view, a copy or a cast of."""
    while node.target in (*_PLAIN_STEPS, aten.slice.Tensor, aten.select.int):
        node = node.all_input_nodes[0]
    return node


def identity(node: Node) -> object:
    """Return a key that nodes share if they view and cast one tensor in the same way."""
    if node.target not in _PLAIN_STEPS:
        return node
    how = value(node).shape if node.target in RESHAPES else (node.args[1:], node.kwargs)
    return node.target, str(how), identity(node.all_input_nodes[0])


def may_be_a_slice(node: Node) -> bool:
    """Return whether only ops that follow any strides see the node's memory."""
    return all(_takes_any_strides(user) for x in _aliases(node) for user in x.users)


def _takes_any_strides(node: Node) -> bool:
    op = node.target
    if not isinstance(op, torch._ops.OpOverload):
        return op is operator.getitem
    return op.namespace in ("aten", "prims", "tileprof") and "stride" not in op.name()


def _aliases(node: Node) -> Iterator[Node]:
    yield node
    for user in node.users:
        if user.target is operator.getitem or getattr(user.target, "is_view", False):
            yield from _aliases(user)
