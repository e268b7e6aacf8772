"""The part of an emitted script that calls a GEMM and checks it."""

from ...dtypes import MXFP4, NVFP4
from ..epilogue import TRANSFORMS
from ..operands import OFFSETS, Content, OperandRole, Storage
from ..problem import GemmProblem
from ..scales import microscale_block
from ..weights.formats import GROUP_SIZE_FLAG, SCALES, ZERO_POINTS

_ACTIVATION_ERROR = 2.0**-19  # Relative to its argument, or to the product of a gate's two.


def _made(p: GemmProblem, tensor: Storage) -> str:
    """A matrix with gaps is a view of a wider one."""
    shape = p.call_shape(tensor, p.batch > 1)
    is_turned = tensor.layout == "column" and len(shape) > 1
    shape = (*shape[:-2], shape[-1], shape[-2]) if is_turned else shape
    whole = (*shape[:-1], tensor.pitch) if tensor.pitch else shape
    made = f'torch.randint(-1, 2, {whole}, device="cuda").to(torch.{tensor.dtype.torch_name})'
    return made + (f"[..., :{shape[-1]}]" if tensor.pitch else "") + (".mT" if is_turned else "")


def _input(p: GemmProblem, name: str) -> str:
    value = TRANSFORMS[getattr(p, f"{name}_transform")].expression(f"{name}.double()")
    if not (scales := p.storage.get(f"scale_{name}")):
        return value
    _, *extents = p.shape(p.storage[name])
    factor = f"scale_{name}.reshape{p.shape(scales)}" if p.groups else f"scale_{name}"
    for axis, side, extent in zip((-2, -1), scales.extents, extents, strict=True):
        if side and side.block > 1:
            factor += f".repeat_interleave({side.block}, {axis}).narrow({axis}, 0, {extent})"
    return f"({value} * {factor})"


def _packed(p: GemmProblem) -> list[str]:
    """Return the lines that set `b`, and `values`, which holds its numbers as (..., n, k)."""
    dtype, stack = p.b.dtype, [p.groups or p.batch] * bool(p.groups or p.batch > 1)
    tensors = {"weight": f"codes.to(torch.{dtype.torch_name})"}

    def drawn(low: float, high: float, *shape: int) -> str:
        return f'torch.randint({int(low)}, {int(high) + 1}, {(*stack, *shape)}, device="cuda")'

    if dtype in (MXFP4, NVFP4):
        lines = [
            f"codes = {drawn(0, 15, p.n, p.k)}",
            'e2m1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6], device="cuda").double()',
            "values = torch.cat([e2m1, -e2m1])[codes]",
        ]
    else:
        bounds = (dtype.lowest, dtype.largest) if dtype.bits == 4 else (-8, 7)
        lines = [f"codes = {drawn(*bounds, p.n, p.k)}", "values = codes.double()"]
    if dtype.bits == 4:
        lines.append(f"halves = torch.nn.functional.pad(codes & 15, (0, {p.k % 2}))")
        tensors["weight"] = "(halves[..., ::2] | halves[..., 1::2] << 4).byte()"
    if dtype.bits == 4 and p.k % 2:
        tensors["weight_shape"] = f"torch.tensor([{p.n}, {p.k}]).expand({(*stack, 2)})"
    if scales := p.storage.get(SCALES):
        shape = p.shape(scales)[:0:-1]
        spread = f".repeat_interleave({p.scale_k}, -1)[..., :{p.k}]" if p.scale_k else ""
        if p.zero_points:
            lines += [f"zeros = {drawn(0, 7, *shape)}", f"values -= zeros{spread}"]
            tensors["weight_zero_point"] = "zeros.char()"
        lines += [f"scales = {drawn(1, 2, *shape)}", f"values *= scales{spread}"]
        stored = f"scales.to(torch.{scales.dtype.torch_name})"
        tensors["weight_scale"] = "(scales + 126).byte()" if dtype == MXFP4 else stored
    if dtype == NVFP4:
        tensors["weight_scale_2"] = f'torch.ones({(*stack, 1)}, device="cuda")'
    config = {"quant_method": "tileprof", "B": dtype.name, "scales": p.epilogue.scales}
    more = {GROUP_SIZE_FLAG.name: p.scale_k, ZERO_POINTS: p.zero_points}
    gate = f', activation="{p.epilogue.d_transform}"' * p.epilogue.activation.is_gate
    return [
        *lines,
        "tensors = {",
        *(f'    "{name}": {source},' for name, source in tensors.items()),
        "}",
        f"config = { {**config, **{name: x for name, x in more.items() if x}} }".replace("'", '"'),
        f"b = tileprof.pack(tensors, config, dtype=torch.{p.a.dtype.torch_name}{gate})",
    ]


def _microscaled(p: GemmProblem, name: str) -> list[str]:
    """Return the lines that set A or B, its scales, and `a_values` or `b_values`."""
    dtype, block, turn = getattr(p, name).dtype, microscale_block(p.a.dtype), ".mT" * (name == "b")
    shape = (*[p.batch] * (p.batch > 1), p.m if name == "a" else p.n)
    if dtype.bits == 4:  # The codes of -1, 0 and 1.
        stored = "(codes[..., ::2] | codes[..., 1::2] << 4).byte()"
        codes = ["codes = 2 * signs.abs() + 8 * (signs < 0)"]
    else:
        stored, codes = f"signs.float().to(torch.{dtype.torch_name})", []
    scales = "scales.float().to(torch.float8_e4m3fn)" if dtype == NVFP4 else "(scales + 126).byte()"
    return [
        f'signs = torch.randint(-1, 2, {(*shape, p.k)}, device="cuda")',
        f'scales = torch.randint(1, 3, {(*shape, p.k // block)}, device="cuda")',
        *codes,
        f"{name}, scale_{name} = {stored}{turn}, {scales}{turn}",
        f"{name}_values = (signs * scales.repeat_interleave({block}, -1)).double(){turn}",
    ]


def _offsets(p: GemmProblem) -> list[str]:
    return [
        f'sizes = torch.tensor({[*p.group_sizes]}, device="cuda")',
        f"{OFFSETS} = sizes.cumsum(0).int()",
    ]


def example(p: GemmProblem) -> str:
    a, b = _input(p, "a"), "values.mT" if p.has_narrow_weights else _input(p, "b")
    if p.is_microscaled:
        a, b = "a_values", "b_values"
    read, product = {name: f"{name}.double()" for name, _ in p.operands.others}, f"{a} @ {b}"
    keywords = "".join(f", {name}={name}" for name in read)
    if p.cuts_k:
        parts = f"{a}.split(sizes.tolist(), 1), {b}.split(sizes.tolist())"
        product = f"torch.stack([x @ y for x, y in zip({parts})])"
    elif p.groups:
        parts = f"{a}.view(-1, {p.k}).split(sizes.tolist())"
        product = f"torch.cat([x @ y for x, y in zip({parts}, {b})])"
        read |= (
            {"bias": "bias.double().repeat_interleave(sizes, 0)"} if p.epilogue.bias == "n" else {}
        )
    d = p.d.dtype
    relative = 0 if d.name == "s8" else 1.1 * 2.0 ** -min(d.digits, 21)
    absolute = 0.5 if d.is_integer else 2.0 ** -(p.operands.scale_type.digits - 4) * abs(p.beta)
    if not p.epilogue.activation.is_exact:
        absolute += _ACTIVATION_ERROR * p.k * max(1, abs(p.alpha)) ** 2
    tolerances = f"rtol={relative:.1e}, atol={absolute + d.tiniest:g}"
    made = {
        name: _made(p, x)
        for name, x in p.storage.items()
        if x.role not in (OperandRole.OUTPUT, OperandRole.PACKED)
        and x.content not in (Content.GROUP_ENDS, Content.CODES)
        and not (p.is_microscaled and x.role != OperandRole.EPILOGUE)
    }
    if p.ldd:
        made["out"], keywords = _made(p, p.storage["d"]), f"{keywords}, out=out"
    lines = [
        "# Whole numbers, so that no sum rounds.",
        *(f"{name} = {source}" for name, source in made.items()),
        *(_packed(p) if p.has_narrow_weights else []),
        *(line for name in "ab" * p.is_microscaled for line in _microscaled(p, name)),
        *(_offsets(p) if p.groups else []),
        f"d = kernel(a, b{keywords})",
        "",
        *p.epilogue.statements(product, read, p.alpha, p.beta),
        f"got, expected = (x.double().clamp({d.lowest!r}, {d.largest!r}) for x in (d, expected))",
        f"torch.testing.assert_close(got, expected, {tolerances})",
    ]
    return "\n".join(lines) + "\n"
