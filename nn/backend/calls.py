"""A graph's matrix products as calls of `torch.ops.tileprof.product`, and their kernels."""

import secrets
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Node

from ...ops.binding import Gpu
from ...ops.errors import Refusal
from ...ops.gemm.call.linear import LinearRoute, require_gain
from ...ops.gemm.case import GemmCase
from ...ops.gemm.choose import any_m
from ...ops.gemm.inputs.torch_calls import RECIPES, TORCH_OPS
from ...ops.hardware.targets import Card
from ...profiles.call import gpu
from ..torch_ops import known
from .nodes import aten, is_same, put_before, value

PRODUCT = torch.ops.tileprof.product.default
_UNKNOWN_SIZE = 1024  # It stands for one that depends on the data.


class Call(NamedTuple):
    """The op's arguments. Each part of the weight is (n, k)."""

    a: Any
    b: Any
    bias: Any = None
    offsets: Any = None
    c: Any = None
    scale_a: Any = None
    scale_b: Any = None
    b2: Any = None
    b3: Any = None
    activation: str | None = None
    packing: str | None = None
    result: torch.dtype | None = None
    fast_accum: bool = False
    key: str = ""
    site: int = 0

    @classmethod
    def of(cls, node: Node) -> "Call":
        return cls._make(node.args)

    def at_its_site(self) -> "Call":
        """Its number is drawn, since Inductor's cache takes a graph to other processes."""
        sizes = (size for x in map(value, self.nodes) for size in (*x.shape, *x.stride()))
        is_static = all(isinstance(size, int) for size in sizes)
        return self._replace(site=secrets.randbits(62) * is_static)

    @property
    def nodes(self) -> list[Node]:
        return [x for x in self if isinstance(x, Node)]


def is_product(node: Node) -> bool:
    op = node.target
    return isinstance(op, torch._ops.OpOverload) and op._schema.name in TORCH_OPS


def read_call(node: Node, key: str) -> Call:
    """Return the call that computes a product, with m in place of any leading dimensions."""
    op: Any = node.target
    names = [x.name for x in op._schema.arguments]
    given = {x.name: x.default_value for x in op._schema.arguments}
    given |= {**dict(zip(names, node.args, strict=False)), **node.kwargs}
    if op is torch.ops.tileprof.linear.default:
        x, own = given["x"], given["key"]
        return Call(
            x if value(x).dim() == 2 else put_before(node, aten.reshape.default, x, _flat(x)),
            given["weight"],
            given["bias"],
            given["offsets"],
            activation=given["activation"],
            packing=given["packing"],
            key=own if known(own)[0].rows or not known(key)[0].rows else key,
        )
    if op is aten.addmm.default:
        term, call = given["self"], Call(given["mat1"], _turned(node, given["mat2"]), key=key)
        if (given["alpha"], given["beta"]) != (1, 1):
            raise Refusal("it scales its terms")
        if is_same(value(term).shape, value(node).shape):
            return call._replace(c=term)
        return call._replace(bias=term)
    if op is aten.mm.default or op.name().startswith(("aten::_grouped_mm", "aten::_scaled")):
        return _with_scales(node, given)._replace(key=key)
    raise Refusal(
        "torch has called it by name"
        if op.namespace == "tileprof"
        else "only plain, scaled and grouped products are taken"
    )


def _flat(x: Node) -> list[int]:
    if not isinstance(k := value(x).shape[-1], int):
        raise Refusal("its n or k is dynamic")
    return [-1, k]


def _turned(place: Node, b: Node) -> Node:
    *leading, rows, columns = range(value(b).dim())
    return put_before(place, aten.permute.default, b, [*leading, columns, rows])


def _with_scales(node: Node, given: dict[str, Any]) -> Call:
    a, b, offsets = given["self"], given["mat2"], given.get("offs")
    if value(a).dim() != 2 or (value(b).dim() != 2 and offsets is None):
        raise Refusal("its groups cut neither m nor k")
    call = Call(a, _turned(node, b), given.get("bias"), offsets)
    if "scale_a" not in given:
        if value(node).dtype != value(a).dtype:
            raise Refusal("its result has another type than its inputs")
        return call
    scales = [given["scale_a"], given["scale_b"]]
    if "recipe_a" in given:
        recipes = (tuple(given["recipe_a"]), tuple(given["recipe_b"]))
        if recipes not in RECIPES or given["contraction_dim"]:
            raise Refusal("no kernel has its kind of scales")
        scales = [only for (only,) in scales]
    if given.get("scale_result") is not None:
        raise Refusal("it scales its result")
    result, is_fast = value(node).dtype, given["use_fast_accum"]
    return call._replace(scale_a=scales[0], scale_b=scales[1], result=result, fast_accum=is_fast)


class Choice(NamedTuple):
    case: GemmCase
    card: Card

    @property
    def microseconds(self) -> float:
        return any_m.microseconds(self.case, self.card, self.case.config.use_pdl)


class Chooser:
    """It finds the kernel that a call will get, at the sizes that the graph was traced with."""

    def __init__(self) -> None:
        self._found: dict[object, Choice | Refusal] = {}

    def choice(self, call: Call) -> Choice:
        """Raise Refusal where torch is to keep the call."""
        given = {name: value(x) for name, x in call._asdict().items() if isinstance(x, Node)}
        *others, k = given["b"].shape
        if not (
            all(isinstance(x, int) for x in others) and (isinstance(k, int) or k.node.has_hint())
        ):
            raise Refusal("its n or k is dynamic")
        tensors = {name: _at_present_sizes(x) for name, x in given.items()}
        forms = ((name, x.shape, x.stride(), x.dtype) for name, x in tensors.items())
        scalars = call[len(LinearRoute.inputs) : -1]
        if (key := (*forms, given["a"].device, *scalars)) not in self._found:
            try:
                self._found[key] = _choice(given, tensors, *scalars)
            except Refusal as refusal:
                self._found[key] = refusal
        if isinstance(found := self._found[key], Refusal):
            raise Refusal(found.reason)
        if not (isinstance(k, int) or any_m.has_any_k(found.case.problem)):
            raise Refusal("its n or k is dynamic")
        return found


def _choice(given: dict[str, Tensor], tensors: dict[str, Tensor], *scalars: Any) -> Choice:
    (route, cache_dir), device = known(scalars[-1]), given["a"].device
    try:
        card = gpu.card_of(given)
    except Refusal:
        raise Refusal(f"it is on {device}") from None
    on = Gpu(card, gpu.can_run(device.index, cache_dir))
    case = replace(route, yields=True).bind(lambda: on, tensors, *scalars[:-1]).case
    if not isinstance(case, GemmCase):
        raise Refusal("it is empty")
    require_gain(case.problem, route.rows_for(case.problem), card)
    if given["a"].dtype == torch.float32 and torch.backends.cuda.matmul.fp32_precision == "tf32":
        raise Refusal("torch may multiply it as tf32")
    return Choice(case, card)


def _at_present_sizes(x: Tensor) -> Tensor:
    def present(size: Any) -> int:
        hint = size if isinstance(size, int) else size.node.hint
        return _UNKNOWN_SIZE if hint is None else int(hint)

    shape, strides = ([*map(present, sizes)] for sizes in (x.shape, x.stride()))
    return torch.empty_strided(shape, strides, dtype=x.dtype, device="meta")
