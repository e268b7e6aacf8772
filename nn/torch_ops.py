"""The callables as `torch.ops.tileprof`, which is how tracers, modes and transforms see them.

An op's `key` is the digest of its callable's recipe, so any process that has made an equal callable
knows it. Plain eager calls skip the ops, which would double their cost.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from operator import itemgetter
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch._C import (
    DispatchKey,
    _are_functorch_transforms_active,
    _dispatch_tls_is_dispatch_key_included,
    _functorch,
    _is_torch_function_mode_enabled,
    _is_tracing,
    _len_torch_dispatch_stack,
)
from torch._C._autograd import _profiler_enabled
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling
from torch.utils import flop_counter
from torch.utils._pytree import tree_map

from ..ops.binding import Computation, Route, Tensors
from ..ops.errors import Refusal
from ..ops.gemm.call.linear import LinearRoute
from ..ops.gemm.call.parts import are_within_reach
from ..ops.gemm.call.route import GemmRoute
from ..ops.transpose.call.cast import CAST_ROUTES
from ..ops.transpose.call.matrix import TransposeRoute
from ..ops.transpose.call.permute import PermuteRoute
from ..profiles.call.autograd import Recorder, has_tangent, needs_gradient
from ..profiles.call.dispatch import Dispatcher
from .building import build_with_others

_LIBRARY = torch.library.Library("tileprof", "DEF")
_TAGS = [torch.Tag.pt2_compliant_tag]
_routes: dict[str, tuple[Route, Path | None]] = {"": (LinearRoute(), None)}


def needs_op() -> bool:
    """Return whether a tracer, a dispatch mode or a transform of torch's must see this call."""
    return bool(
        is_dynamo_compiling()
        or _len_torch_dispatch_stack()
        or _are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or _is_tracing()
        or (
            _is_torch_function_mode_enabled()
            and _dispatch_tls_is_dispatch_key_included(DispatchKey.PreDispatch)
        )
    )


def register(key: str, route: Route, cache_dir: Path | None) -> None:
    _routes.setdefault(key, (route, cache_dir))


def known(key: str) -> tuple[Any, Path | None]:
    if key not in _routes:
        raise Refusal(
            "this graph was traced with other rows; give those to tileprof.load or patch first"
        )
    return _routes[key]


@cache
def dispatcher(key: str, is_settled: bool = False) -> Dispatcher:
    """Where the backend has settled that our kernel runs, no call is left to torch."""
    route, cache_dir = known(key)
    route = replace(route, yields=False) if is_settled else route
    building = partial(build_with_others, key, route, cache_dir)
    return Dispatcher(route, cache_dir, before_load=building)


def _packed(outputs: Sequence[Tensor]) -> Any:
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


class _Op:
    """It matches an op's arguments to a route's by name, with None for those that the op lacks.

    torch drops trailing defaults.
    """

    def __init__(self, op: Any, kind: type[Route], renamed: Mapping[str, str]) -> None:
        self._op, self._kind, parameters = op, kind, op._schema.arguments
        self._defaults = (*(x.default_value for x in parameters), None)
        places = {renamed.get(x.name, x.name): i for i, x in enumerate(parameters)}
        self._inputs, names = len(kind.inputs), (*kind.inputs, *kind.scalars, "key")
        self._in_order = itemgetter(*(places.get(name, -1) for name in names))

    def _parts(self, arguments: tuple[Any, ...]) -> tuple[list[Any], tuple[Any, ...], str]:
        ordered = self._in_order(arguments + self._defaults[len(arguments) :])
        return [*ordered[: self._inputs]], ordered[self._inputs : -1], ordered[-1]

    def _computation(self, arguments: tuple[Any, ...]) -> tuple[Tensors, Computation]:
        inputs, scalars, key = self._parts(arguments)
        given = {
            name: x for name, x in zip(self._kind.inputs, inputs, strict=True) if x is not None
        }
        with torch.no_grad():
            return given, known(key)[0].computation(given, *scalars)

    def run(self, *arguments: Any) -> Any:
        inputs, scalars, key = self._parts(arguments)
        return dispatcher(key).call(inputs + [None] * len(self._kind.outputs), scalars)

    def fill(self, *arguments: Any) -> None:
        count = len(self._kind.outputs)
        inputs, scalars, key = self._parts(arguments[count:])
        dispatcher(key).call([*inputs, *arguments[:count]], scalars)

    def fake(self, *arguments: Any) -> Any:
        new, results = arguments[0].new_empty_strided, self._computation(arguments)[1].results
        return _packed([new(shape, strides, dtype=dtype) for shape, strides, dtype in results])

    def in_torch(self, *arguments: Any) -> Any:
        given, computation = self._computation(arguments)
        return _packed(computation.in_torch(given))

    def differentiate(self, keys: Any, *arguments: Any) -> Any:
        """Forward mode and `torch.func` get torch's own ops, which nest to any depth."""

        def below_autograd(_: object = None) -> Any:
            with torch._C._AutoDispatchBelowAutograd():
                return self._op.redispatch(keys & torch._C._after_autograd_keyset, *arguments)

        inputs, is_transformed = self._parts(arguments)[0], _are_functorch_transforms_active()
        if (is_transformed or forward_ad._current_level >= 0) and has_tangent(inputs):
            return self.in_torch(*arguments)
        if not needs_gradient(inputs):
            return below_autograd()
        if is_transformed:
            return self.in_torch(*arguments)
        recorder = Recorder(self._computation(arguments)[1], self._kind.inputs, inputs)
        return recorder.call(below_autograd, inputs)

    def vmap(self, *arguments: Any) -> Any:
        try:
            return self.in_torch(*arguments)
        except Refusal:  # torch has no such op, so each member of the batch gets a launch.
            return _one_by_one(self._op, arguments)

    def flops(self, *arguments: Any, out_val: object) -> int:
        return self._computation(arguments)[1].flops


def _one_by_one(op: Any, arguments: Sequence[Any]) -> Any:
    """Run the op on the batched tensors of the innermost `vmap`."""
    level = _functorch.current_level()
    pairs = [
        _functorch._unwrap_batched(x, level) if isinstance(x, Tensor) else (x, None)
        for x in arguments
    ]
    count = max(0 if dim is None else x.shape[dim] for x, dim in pairs)
    with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(DispatchKey.FuncTorchBatched)):
        if all(dim is None for _, dim in pairs):
            return op(*arguments)
        members = (
            [x if dim is None else x.select(dim, i) for x, dim in pairs] for i in range(count)
        )
        stacked = tree_map(lambda *parts: torch.stack(parts), *(op(*x) for x in members))
    return tree_map(lambda x: _functorch._add_batch_dim(x, 0, level), stacked)


def _count_flops(op: Any, formula: Any) -> None:
    """A counter copies torch's formulas when it is made, which may be before this is imported."""

    def count(mode: Any, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        mode.counter.flop_registry.setdefault(op.overloadpacket, formula)
        return mode.__torch_dispatch__(func, types, args, kwargs)

    flop_counter.register_flop_formula(op.overloadpacket, get_raw=True)(formula)
    torch.library.register_torch_dispatch(op, flop_counter._FlopCounterMode, count, lib=_LIBRARY)


def define(name: str, kind: type[Route], parameters: str, **renamed: str) -> None:
    """Define the op `name`, and `name_out`, which first takes the tensors that it writes.

    `renamed` gives the route's names for any parameters that have others.
    """
    returns = ", ".join("Tensor" for _ in kind.outputs)
    written = ", ".join(f"Tensor({chr(ord('a') + i)}!) {x}" for i, x in enumerate(kind.outputs))
    _LIBRARY.define(f"{name}({parameters}) -> ({returns})", tags=_TAGS)
    _LIBRARY.define(f"{name}_out({written}, {parameters}) -> ()", tags=_TAGS)
    new, into = (getattr(torch.ops.tileprof, x).default for x in (name, f"{name}_out"))
    op = _Op(new, kind, renamed)
    _LIBRARY.impl(new, op.run, "CompositeExplicitAutograd")
    _LIBRARY.impl(new, op.differentiate, "Autograd", with_keyset=True)
    _LIBRARY.impl(new, op.vmap, "FuncTorchBatched")
    torch.library.register_fake(new, op.fake, lib=_LIBRARY)
    _count_flops(new, op.flops)
    _LIBRARY.impl(into, op.fill, "CompositeExplicitAutograd")
    torch.library.register_fake(into, lambda *_: None, lib=_LIBRARY)
    _count_flops(into, lambda *x, **out: op.flops(*x[len(kind.outputs) :], **out))


def _define_product() -> None:
    """Define what the backend puts in graphs that torch has differentiated already.

    It has no kernel for autograd, and a call that nothing watches skips torch's dispatcher. Each of
    those would double the cost of a call. A `site` other than 0 is a number of its own for a call
    whose tensors always have the same shapes and strides.
    """
    optional = ", ".join(f"Tensor? {name}" for name in LinearRoute.inputs[2:])
    scalars = "str? activation, str? packing, ScalarType? result, bool fast_accum, str key"
    scalars += ", int site"
    tags = [*_TAGS, torch.Tag.needs_fixed_stride_order]
    _LIBRARY.define(f"product(Tensor a, Tensor b, {optional}, {scalars}) -> Tensor", tags=tags)
    product, count = torch.ops.tileprof.product.default, len(LinearRoute.inputs)

    def run(*arguments: Any) -> Tensor:
        tensors, site = [*arguments[:count], None], arguments[-1]
        if tensors[count - 2] is not None:
            weights = [x for x in (tensors[1], *tensors[count - 2 :]) if x is not None]
            if not are_within_reach(weights):
                tensors[1], tensors[count - 2 : count] = torch.cat(weights), (None, None)
                site = 0
        return dispatcher(arguments[-2], True).call(tensors, arguments[count:-2], site)

    def call(*arguments: Any, **named: Any) -> Tensor:
        is_seen = named or needs_op() or _profiler_enabled()
        return dispatched(*arguments, **named) if is_seen else run(*arguments)

    op, dispatched, product._op = _Op(product, LinearRoute, {}), product._op, call
    _LIBRARY.impl(product, run, "CompositeExplicitAutograd")
    torch.library.register_fake(product, op.fake, lib=_LIBRARY)
    _count_flops(product, op.flops)


# Exported graphs hold these schemas. A new parameter goes at the end, with a default.
define(
    "gemm",
    GemmRoute,
    "Tensor a, Tensor b, Tensor? c, Tensor? bias, Tensor? scale_a, Tensor? scale_b, "
    "Tensor? offsets, float? alpha, float? beta, str key, str? packing=None",
)
define("transpose", TransposeRoute, "Tensor x, str key")
define("contiguous", PermuteRoute, "Tensor x, str key")
define("cast_transpose", CAST_ROUTES["none"], "Tensor x, str key")
define("cast_transpose_tensor", CAST_ROUTES["tensor"], "Tensor x, Tensor scale, str key")
define("cast_transpose_block", CAST_ROUTES["block"], "Tensor x, str key")
define(
    "linear",
    LinearRoute,
    'Tensor x, Tensor weight, Tensor? bias=None, str? activation=None, str key="", '
    "str? packing=None, Tensor? offsets=None",
    x="a",
    weight="b",
)
_define_product()
