"""The best that a torch user has for a GEMM: cuBLAS, fused where it can be, else with one pass."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any

import torch

from ...arith import round_up
from ...dtypes import BF16, F16, F32, FP8, S8, S32, TF32
from ...flags.problem_fields import Role, changed, departures
from ...verify.buffers import torch_type
from ...verify.workload import Baseline, NoBaseline
from ..epilogue import IDENTITY, NONE, Epilogue, Estimate
from ..operands import OFFSETS
from ..packing.decoding import decoded
from ..problem import GemmProblem
from ..scales import WIDTH_FLAG
from ..weights.formats import GROUP_SIZE_FLAG, ZERO_POINTS
from .data import Inputs, Stored, as_called

Tensors = Mapping[str, torch.Tensor]  # One copy of the operands, with D as "out".
Call = Callable[[torch.Tensor, torch.Tensor, torch.Tensor], object]
Way = tuple[str, Callable[[Tensors], object]]

# With any other flag of the arithmetic, these calls would compute something else.
_UNDERSTOOD = {"accum", "fast_accum", "alpha", "beta", "d_transform", "bias", "scales"}
_UNDERSTOOD |= {WIDTH_FLAG.name}
_FUSED = (IDENTITY, "relu", "gelu_tanh")  # The activations of cuBLASLt's epilogue.


def configure_torch(p: GemmProblem) -> None:
    torch.backends.cuda.matmul.allow_tf32 = p.a.dtype == TF32
    torch.backends.cuda.matmul.allow_fp16_accumulation = p.accum == F16


def baselines(p: GemmProblem, inputs: Inputs, d: Stored) -> list[Baseline]:
    """There is none where torch has no call with these types and this arithmetic."""
    if p.is_microscaled:
        raise NoBaseline("microscaled inputs have no baseline; --peers=all adds cuBLASLt's row")
    if p.has_narrow_weights:
        return _on_wide_weights(p, inputs, d)
    return _like_for_like(p, inputs, d)


def _on_wide_weights(p: GemmProblem, inputs: Inputs, d: Stored) -> list[Baseline]:
    """They multiply by the same weights, decoded to A's type ahead of time."""
    flags = {"B": p.b._replace(dtype=p.a.dtype), "scales": NONE, ZERO_POINTS: False}
    wide = changed(p, flags | {GROUP_SIZE_FLAG.name: None})
    b = Stored(wide, "b", d.memory.copies, inputs.device)
    b.fill(lambda block, shape: decoded(p, inputs.weights(), block))
    operands = {name: x for name, x in inputs.items() if name in wide.storage} | {"b": b}
    found = _like_for_like(wide, operands, d)
    return [replace(x, name=f"{x.name} in {p.a.dtype}") for x in found]


def _like_for_like(p: GemmProblem, inputs: Mapping[str, Stored], d: Stored) -> list[Baseline]:
    if set(departures(p, Role.ARITHMETIC, Role.SCALAR)) - _UNDERSTOOD or (p.reads_c and p.c != p.d):
        return []

    @cache
    def tensors(copy: int) -> Tensors:
        if p.groups:
            return as_called(p, {**inputs, "out": d}, copy)
        views = {name: x.view(copy) for name, x in {**inputs, "out": d}.items()}
        return views if p.batch > 1 else {name: view[0] for name, view in views.items()}

    def run(way: Callable[[Tensors], object], copy: int) -> object:
        configure_torch(p)
        return way(tensors(copy))

    def prepare() -> None:
        """cuBLAS adds to D in place; `addmm(out=)` would copy C first, inside the timing."""
        if "c" in inputs:
            d.fill(lambda block, shape: inputs["c"].view()[block])

    ways = _ways(p, d.view().device)
    return [Baseline(name, partial(run, way), prepare) for name, way in ways]


def _ways(p: GemmProblem, device: torch.device) -> Iterator[Way]:
    epilogue = p.epilogue
    if p.cuts_k and p.d.dtype == F32:
        if call := _call(p, device):
            yield "cuBLAS for each group", partial(_group_by_group, p, call)
    elif p.groups:
        yield _grouped_way(p, device)
    elif epilogue == Epilogue():
        if call := _call(p, device):
            yield "cuBLAS", partial(_by_layout, p, call)
    elif p.reads_c or p.d.dtype.is_integer:
        return
    elif p.a.dtype in FP8:
        yield from _scaled_ways(p, device)
    elif _is_fused(p):
        zeros = torch.zeros(max(p.m, p.n), dtype=torch_type(p.d.dtype), device=device)
        yield "cuBLASLt", partial(_fused, p, zeros)
    else:
        sums = p.d._replace(dtype=S32) if p.a.dtype == S8 else p.d
        plain = replace(p, epilogue=Epilogue(), alpha=1.0, d=sums)
        if call := _call(plain, device):
            yield _with_one_pass(p, plain, partial(_by_layout, plain, call), device)


def _by_layout(p: GemmProblem, call: Call, t: Tensors) -> object:
    """torch writes a row-major result, so a column-major D takes the transposed product."""
    if p.d.layout == "row":
        return call(t["a"], t["b"], t["out"])
    return call(t["b"].mT, t["a"].mT, t["out"].mT)


def _group_by_group(p: GemmProblem, call: Call, t: Tensors) -> object:
    """torch's grouped GEMM has no f32 D. These launches need the groups' sizes on the host."""
    factors = (t["a"].split([*p.group_sizes], 1), t["b"].split([*p.group_sizes]))
    for a, b, out in zip(*factors, t["out"], strict=True):
        _by_layout(p, call, {"a": a, "b": b, "out": out})
    return t["out"]


def _is_fused(p: GemmProblem) -> bool:
    """cuBLASLt has a bias for each position along D's lines, and then ReLU or the tanh GELU.

    torch uses it only for a packed D.
    """
    along_lines = "n" if p.d.layout == "row" else "m"
    is_plain = p.batch == 1 and not p.ldd and torch_type(p.a.dtype) == torch_type(p.d.dtype)
    return is_plain and p.epilogue.d_transform in _FUSED and p.epilogue.bias in (NONE, along_lines)


def _fused(p: GemmProblem, zeros: torch.Tensor, t: Tensors) -> object:
    def call(a: torch.Tensor, b: torch.Tensor, out: torch.Tensor) -> object:
        bias = t["bias"].flatten() if "bias" in t else zeros[: out.shape[1]]
        if p.epilogue.d_transform == IDENTITY:
            return torch.addmm(bias, a, b, alpha=p.alpha, out=out)
        use_gelu = p.epilogue.d_transform != "relu"
        return torch._addmm_activation(bias, a, b, alpha=p.alpha, use_gelu=use_gelu, out=out)

    return _by_layout(p, call, t)


def _one_pass(p: GemmProblem, device: torch.device) -> Callable[..., torch.Tensor | None]:
    """Return one compiled kernel for all that follows a product. It takes operands by keyword.

    With `groups`, which names the group of each row, the bias is each group's own. With `out`, it
    fills that in place of a new tensor.
    """
    result = torch_type(p.d.dtype)
    wide = torch.promote_types(result if p.d.dtype.size > 1 else torch.half, torch.float32)

    def finish(
        product: torch.Tensor, out: torch.Tensor | None = None, **inputs: torch.Tensor
    ) -> torch.Tensor | None:
        value = product.to(wide)
        if "scale_a" in inputs:
            value = value * inputs["scale_a"] * inputs["scale_b"]
        if "groups" in inputs and "bias" in inputs:
            bias = inputs["bias"]
            inputs["bias"] = bias[inputs["groups"]] if p.epilogue.bias == "n" else bias[:, None]
        value = p.epilogue.reference(Estimate(value), inputs, p.alpha, p.beta, 0).value.to(result)
        if out is None:
            return value
        out.copy_(value)
        return None

    if device.type != "cuda":
        return finish
    torch.compiler.reset()  # Else, after eight problems, it would stop compiling.
    return torch.compile(finish, dynamic=False, options={"compile_threads": 1})


def _with_one_pass(
    p: GemmProblem, first: GemmProblem, multiply: Callable[[Tensors], object], device: torch.device
) -> Way:
    """`multiply` computes the problem `first`."""
    rest, finish = p.storage.keys() - first.storage.keys(), _one_pass(p, device)
    sums = Stored(replace(first, ldd=None), "d", 1, device).view()
    sums = sums if p.batch > 1 else sums[0]

    def run(t: Tensors) -> object:
        multiply({**t, "out": sums})
        return finish(sums, t["out"] if p.ldd else None, **{name: t[name] for name in rest})

    return "cuBLAS + pointwise", run


def _grouped_way(p: GemmProblem, device: torch.device) -> Way:
    scales, source = p.epilogue.scales, p.a.dtype
    is_scaled = scales == "row" and source == p.b.dtype == FP8[0] and p.b.layout == "column"
    if not (source == BF16 or is_scaled):
        kind = source if scales == NONE else f"{source} with --scales={scales}"
        raise NoBaseline(f"torch has only a loop on the host for groups of {kind}")
    if p.d != (BF16, "row") or p.ldd:
        packed = "packed, " if p.ldd else ""
        raise NoBaseline(f"torch's grouped GEMM writes only a {packed}row-major bf16 D")

    def multiply(t: Tensors) -> torch.Tensor:
        if not is_scaled:
            return torch._grouped_mm(t["a"], t["b"], t[OFFSETS])
        return torch._scaled_grouped_mm(
            t["a"],
            t["b"],
            t["scale_a"],
            t["scale_b"],
            t[OFFSETS],
            use_fast_accum=p.fast_accum,
            out_dtype=torch.bfloat16,
        )

    name = "_scaled_grouped_mm" if is_scaled else "_grouped_mm"
    if (p.epilogue, p.alpha, p.beta) == (Epilogue(scales=scales), 1, 0):
        return name, multiply
    rest, finish = p.epilogue.inputs(p.c if p.reads_c else None, p.d), _one_pass(p, device)
    if p.cuts_k:
        return f"{name} + pointwise", lambda t: finish(multiply(t), **{x: t[x] for x in rest})
    groups = torch.repeat_interleave(torch.tensor(p.group_sizes)).to(device)
    return f"{name} + pointwise", lambda t: finish(
        multiply(t), groups=groups, **{x: t[x] for x in rest}
    )


def _scaled_ways(p: GemmProblem, device: torch.device) -> Iterator[Way]:
    """`_scaled_mm` adds a bias along n in some of its forms. The others raise, and are dropped."""
    epilogue = p.epilogue
    if p.batch > 1 or p.d.layout != "row":
        return
    is_whole = p.alpha == 1 and epilogue.d_transform == IDENTITY and epilogue.bias != "m"
    product = replace(p, epilogue=Epilogue(scales=epilogue.scales), alpha=1.0)
    if p.d.dtype.size == 1:
        product = replace(product, d=p.d._replace(dtype=BF16))
    if is_whole:
        yield "cuBLAS", _scaled_mm(p, device)
    if not is_whole or epilogue.bias != NONE:
        yield _with_one_pass(p, product, _scaled_mm(product, device), device)


def _scaled_mm(p: GemmProblem, device: torch.device) -> Callable[[Tensors], object]:
    one, result = torch.ones(1, 1, device=device), torch_type(p.d.dtype)
    padded: dict[int, torch.Tensor] = {}

    def run(t: Tensors) -> object:
        a, b, scale_a, scale_b = t["a"], t["b"], t.get("scale_a", one), t.get("scale_b", one)
        bias = t["bias"].flatten() if p.epilogue.bias != NONE else None
        if p.scale_n or not (p.operands.has_block_scales and len(scale_b) % 4):
            return torch._scaled_mm(
                a, b, scale_a, scale_b, bias, None, result, p.fast_accum, out=t["out"]
            )
        # cuBLASLt reads B's block scales in fours along k. `_scaled_mm` does not pad them, and is
        # then silently wrong. Weights' scales are padded once, outside the timing.
        if not padded:
            padding = (0, round_up(len(scale_b), 4) - len(scale_b))
            padded[0] = torch.nn.functional.pad(scale_b.mT, padding).contiguous().mT
        kinds = torch.nn.functional.ScalingType
        recipes = ([kinds.BlockWise1x128.value], [kinds.BlockWise128x128.value])
        return torch._scaled_mm_v2(
            *(a, b, [scale_a], recipes[0], [], [padded[0]], recipes[1], [], bias, result),
            out=t["out"],
        )

    return run


def _call(p: GemmProblem, device: torch.device) -> Call | None:
    source, result = p.a.dtype, p.d.dtype
    plain, single = (p.alpha, p.beta) == (1, 0), p.batch == 1
    if source in FP8:
        if not single or p.reads_c or result.is_integer:
            return None
        alpha, one = (torch.tensor(x, dtype=torch.float32, device=device) for x in (p.alpha, 1))
        return lambda a, b, out: torch._scaled_mm(
            a, b, alpha, one, out_dtype=out.dtype, use_fast_accum=p.fast_accum, out=out
        )
    if source == S8:
        like = plain and single and result == S32
        return (lambda a, b, out: torch._int_mm(a, b, out=out)) if like else None
    product = torch.mm if single else torch.bmm
    if torch_type(source) == torch_type(result):
        if plain:
            return lambda a, b, out: product(a, b, out=out)
        update = torch.Tensor.addmm_ if single else torch.Tensor.baddbmm_
        return lambda a, b, out: update(out, a, b, beta=p.beta, alpha=p.alpha)
    if source not in (F16, BF16) or not result == p.accum == F32:
        return None
    if plain:
        return lambda a, b, out: product(a, b, out_dtype=torch.float32, out=out)
    add: Any = torch.addmm if single else torch.baddbmm
    return lambda a, b, out: add(
        out, a, b, out_dtype=out.dtype, beta=p.beta, alpha=p.alpha, out=out
    )
