"""Routes a model's layers through tileprof's kernels."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from torch import nn

from ..ops.errors import Refusal
from ..ops.gemm.call.linear import LinearRoute, is_lost, require_gain
from ..ops.gemm.case import GemmCase
from ..ops.gemm.choose.request import ranking_of
from ..ops.gemm.problem import GemmProblem
from ..ops.hardware.targets import Card
from ..ops.scalars import MAX_EXTENT
from ..profiles.call import gpu
from ..reports.terminal.progress import counted
from .building import Product, build, remember
from .callables import Linear, listed_sizes
from .models import coverage
from .models.catalog import kind_of, require_module, unpatch
from .models.dense import PatchedLinear as PatchedLinear  # Pickles of 0.3.0 look for it here.
from .models.layer_kind import Kind
from .models.report import Layer, PatchReport


class _Chosen(NamedTuple):
    kind: Kind
    products: list[Product]


def patch(model: nn.Module, linear: Linear, m: int | Iterable[int] | None) -> PatchReport:
    """Nothing is changed until all that can fail has been done."""
    require_module(model)
    route, bypassed = linear.route, coverage.bypassed(model)
    known = [(name, x, kind) for name, x in model.named_modules() if (kind := kind_of(x))]
    layers, chosen, problems = [], dict[nn.Module, _Chosen](), dict[Product, GemmProblem]()
    for name, layer, kind in known:
        sizes = kind.sizes(layer)
        try:
            if layer in bypassed:
                raise Refusal(bypassed[layer])
            kind.require_usual(layer)
            products = kind.products(layer)
            problems |= {x: x.problem(route) for x in products if x not in problems}
            reasons = _reasons(kind.weights(layer)[0], [problems[x] for x in products], route)
            chosen[layer] = _Chosen(kind, products)
        except Refusal as refusal:
            reasons = [refusal.reason] * len(sizes)
        layers += [
            Layer(name, n, k, layer in chosen, reason)
            for (n, k), reason in zip(sizes, reasons, strict=True)
        ]
    if m is not None:
        _build(chosen, problems, linear, listed_sizes(m))
    unpatch(model)
    for layer, (kind, products) in chosen.items():
        kind.patch(layer, linear, products)
        remember(layer, linear._key, products)
    matched = {row.problem for p in problems.values() for row in route.rows_for(p)}
    unmatched = dict.fromkeys(row.problem for row in route.rows if row.problem not in matched)
    return PatchReport(
        layers,
        model,
        coverage.share_of(model, chosen),
        coverage.others(model, [layer for _, layer, _ in known]),
        [f"{p.size_label} {p.kind_label}" for p in unmatched],
    )


def _reasons(weight: Any, problems: Sequence[GemmProblem], route: LinearRoute) -> list[str]:
    """Return what chooses the kernels of a layer's products, or raise why torch keeps it."""
    try:
        card = gpu.card_of({"weight": weight})
    except Refusal:
        raise Refusal(f"its weight is on {weight.device}; move the model to a GPU first") from None
    if all(rows and all(map(is_lost, rows)) for rows in map(route.rows_for, problems)):
        raise Refusal(f"the rows show torch to be faster, at m = {_lost(problems, route)}")
    return [_choice(p, route, card) for p in problems]


def _lost(problems: Iterable[GemmProblem], route: LinearRoute) -> str:
    ms = {row.problem.m for p in problems for row in route.rows_for(p) if is_lost(row)}
    return ", ".join(map(str, sorted(ms)))


def _choice(p: GemmProblem, route: LinearRoute, card: Card) -> str:
    rows = route.rows_for(p)
    require_gain(p, rows, card)
    if isinstance(ranking := ranking_of((), p.operands, card), Refusal):
        raise Refusal(f"no kernel fits it: {ranking.reason}")
    choice = "it has no rows, so the cost model chooses its kernels"
    if rows:
        choice = f"{counted(len(rows), 'row')} and the cost model choose its kernels"
    if route.options_for(p).one_kernel:
        choice = "the one row's kernel runs it at every m"
    if lost := _lost([p], route):
        choice += f", and torch runs it near m = {lost}, where the rows show that to be faster"
    form = [f"{p.groups} experts are one launch"] * bool(p.groups)
    form += [f"{p.epilogue.d_transform} is fused"] * bool(p.epilogue.activation.function)
    return "; ".join([*form, choice])


def _build(
    chosen: Mapping[nn.Module, _Chosen],
    problems: Mapping[Product, GemmProblem],
    linear: Linear,
    tokens: Sequence[int],
) -> None:
    def cases_for(own: Iterable[tuple[GemmProblem, int]], card: Card) -> list[GemmCase]:
        return [x for p, each in own for x in linear.route.cases_for(p, _times(tokens, each), card)]

    by_gpu = defaultdict[int, set[tuple[GemmProblem, int]]](set)
    for layer, (kind, products) in chosen.items():
        by_gpu[products[0].device.index] |= {
            (problems[x], kind.rows_per_token(layer)) for x in products
        }
    for index, own in by_gpu.items():
        build(partial(cases_for, own), linear.cache_dir, index)


def _times(sizes: Sequence[int], factor: int) -> Sequence[int]:
    if isinstance(sizes, range):
        rising = sizes if sizes.step > 0 else sizes[::-1]
        stop = min(factor * rising.stop, MAX_EXTENT + 1)
        return range(factor * rising.start, stop, factor * rising.step)
    return [factor * x for x in sizes if factor * x <= MAX_EXTENT]
