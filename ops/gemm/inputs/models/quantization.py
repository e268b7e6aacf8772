"""How a checkpoint stores each layer, from what its quantizer wrote, as the flags of a GEMM."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from fnmatch import translate
from functools import partial
from typing import Any, NamedTuple

from ....errors import BadValue
from ...scales import SCALE_BLOCK
from .labels import ROUTERS
from .layer import Cells, Fields, Heads, Layer

# Files in which some quantizers write, beside a config that says nothing, and their methods.
BESIDE = {
    "hf_quant_config.json": "modelopt",
    "quantize_config.json": "gptq",
    "quant_config.json": "awq",
}
_IGNORED = (
    *("ignore", "ignored_layers", "exclude_modules", "exclude"),
    *("modules_to_not_convert", "llm_int8_skip_modules"),
)
_LANGUAGE_MODELS = ("model.language_model.", "language_model.model.")
_BLOCK = [SCALE_BLOCK, SCALE_BLOCK]
_WHOLE_K, _WHOLE_TENSOR = -1, 0  # In place of the size of a group.
_OWN_FLAGS = ("B", "scales", "scale_vec_size_k", "zero_points")


class Format(NamedTuple):
    name: str
    cells: Cells
    variant: str = ""  # How the method lays out its tensors, where it has several ways.
    scale_rows: int = 1  # The weight's rows that share a stored scale, if those are in blocks.

    def flags(self, dtype: str) -> Cells:
        """Return them for a layer of a model of that type. Narrow weights need 16-bit inputs."""
        if "A" in self.cells:
            return {**self.cells, "D": dtype}
        return {**self.cells, "A": "bf16"} if dtype == "f32" else self.cells


Choice = Callable[[Layer], Format | None]
Rules = list[tuple[Callable[[Layer], object], Format | None]]  # The first that matches holds.


def _always(found: Format | None) -> Rules:
    return [(lambda x: True, found)]


def _both(dtype: str, scales: str) -> Format:
    found = Format(f"{dtype} with {scales} scales", {"A": dtype, "scales": scales})
    return found._replace(scale_rows=SCALE_BLOCK) if scales == "block" else found


def _weights(dtype: str, group: int, has_zeros: bool = False) -> Format:
    """The inputs stay as they are."""
    cells = {"B": dtype, "scales": {_WHOLE_K: "row", _WHOLE_TENSOR: "tensor"}.get(group, "group")}
    cells |= {"scale_vec_size_k": str(group)} if group > 0 else {}
    name = f"{dtype} weights{' with zero points' * has_zeros}"
    return Format(name, cells | ({"zero_points": "true"} if has_zeros else {}))


def _in_blocks(dtype: str, block: Sequence[int]) -> Format:
    return _weights(dtype, block[1])._replace(scale_rows=block[0])


def _other(name: str) -> Format:
    """No flags describe it, and its row must not pass for that of another type."""
    return Format(name, {"B": "other"})


_MXFP4, _NVFP4 = _weights("mxfp4", 32), _weights("nvfp4", 16)
_MODELOPT = {
    "FP8": _both("fe4m3", "tensor"),
    "FP8_PER_CHANNEL_PER_TOKEN": _both("fe4m3", "row"),
    "FP8_PB_WO": _both("fe4m3", "block"),
    "W8A8_SQ_PER_CHANNEL": _both("s8", "row"),
    "W8A16": _weights("s8", _WHOLE_K),
    **dict.fromkeys(("NVFP4", "NVFP4_AWQ", "W4A16_NVFP4"), _NVFP4),
    "MXFP4": _MXFP4,
}


def _field(fields: Fields, name: str, kind: type, default: Any = None) -> Any:
    if (value := fields.get(name)) is None:
        if default is None:
            raise BadValue(f"its quantization has no {name}")
        return default
    if type(value) is not kind:
        noun = {int: "a whole number", bool: "true or false", str: "text", list: "a list"}
        raise BadValue(f"{name} is {value!r}, and must be {noun.get(kind, 'an object')}")
    return value


def _group(fields: Fields, default: int | None = None, name: str = "group_size") -> int:
    if (size := _field(fields, name, int, default)) < 1 and size != _WHOLE_K:
        raise BadValue(f"{name} is {size}, and must be above 0, or {_WHOLE_K} for all of k")
    return int(size)


def _block(fields: Fields, name: str, default: list[int]) -> list[int]:
    block: list[int] = _field(fields, name, list, default)
    if block != default and [type(x) is int and x > 0 for x in block] != [True, True]:
        raise BadValue(f"{name} is {block}, and must be two whole numbers above 0")
    return block


def _matcher(patterns: Iterable[Any]) -> Callable[[Layer], bool]:
    """A name or a glob stands for whole parts of a path. After `re:` comes a pattern."""
    plain, compiled = set(), []
    for pattern in patterns:
        if not isinstance(pattern, str):
            raise BadValue(f"{pattern!r} is in a list of layers, and is not a name")
        if pattern.startswith("re:"):
            try:
                compiled.append(re.compile(pattern[3:]).match)
            except re.error as error:
                raise BadValue(f"{pattern!r} is not a regular expression: {error}") from None
        elif re.search(r"[*?[]", pattern):
            compiled.append(re.compile(translate(pattern)).match)
        else:
            plain.add(pattern.removesuffix(".weight").strip("."))

    def matches(x: Layer) -> bool:
        names = {*x.stored, *(f"model.{name}" for name in x.stored)}
        names |= {name.replace("language_model.", "") for name in names}
        if not x.tower:  # The language model may be listed without the model around it.
            names |= {re.sub(r"^model\.", y, name) for name in names for y in _LANGUAGE_MODELS}
        runs = (run for name in names for run in _runs(name.split(".")))
        return any(run in plain or any(match(run) for match in compiled) for run in runs)

    return matches


def _runs(parts: Sequence[str]) -> Iterable[str]:
    """A run that holds a block's number begins at the top, or every tower would match."""
    for start in range(len(parts)):
        for end in range(start + 1, len(parts) + 1):
            if start > 1 and parts[end - 1].isdigit():
                break
            yield ".".join(parts[start:end])


def _fp8(q: Fields) -> Rules:
    dtype = f"f{_field(q, 'fmt', str, 'e4m3')}"
    block = _block(q, "weight_block_size", [])
    found = _both(dtype, "block" if block else "tensor")
    if block not in ([], _BLOCK) or dtype not in ("fe4m3", "fe5m2"):
        found = _other(f"{dtype} in blocks of {block}")
    if q.get("activation_scheme") == "none":
        found = _in_blocks(dtype, block) if block else _weights(dtype, _WHOLE_TENSOR)
    experts = _MXFP4._replace(variant="fp4 experts") if q.get("expert_dtype") == "fp4" else found
    return [(lambda x: x.experts, experts), *_always(found)]


def _awq(q: Fields) -> Rules:
    bits = _field(q, "bits", int, _field(q, "w_bit", int, 4))
    group = _group(q, _group(q, 128, "q_group_size"))
    found = _integers(bits, group, _field(q, "zero_point", bool, True))
    variant = _field(q, "version", str, _field(q, "format", str, "gemm")).lower()
    return _always(found._replace(variant="llm-awq" if q.get("backend") == "llm-awq" else variant))


def _integers(bits: int, group: int, has_zeros: bool) -> Format:
    """Without zero points, a stored number less its midpoint is a signed one."""
    if bits == 4:
        return _weights("u4" if has_zeros else "s4", group, has_zeros)
    if bits == 8:
        return _weights("s8", group, has_zeros)
    return _other(f"{bits}-bit weights{' with zero points' * has_zeros}")


def _gptq(q: Fields) -> Rules:
    """It quantizes the language model's blocks. A symmetric layer's zero points say nothing."""
    variant = _field(q, "checkpoint_format", str, _field(q, "format", str, "gptq")).lower()
    variant = "marlin" if q.get("is_marlin_format") else variant

    def of(fields: Fields) -> Format:
        bits = _field(fields, "bits", int)
        has_zeros = not _field(fields, "sym", bool, bits != 4)
        return _integers(bits, _group(fields, 128), has_zeros)._replace(variant=variant)

    usual, dynamic = of(q), _field(q, "dynamic", dict, {})
    rules: Rules = [
        (
            _matcher([f"re:{name.removeprefix('-:').removeprefix('+:')}"]),
            None if name.startswith("-:") else of({**q, **_field(dynamic, name, dict, {})}),
        )
        for name in dynamic
    ]
    listed = _field(q, "modules_in_block_to_quantize", list, [])
    is_listed = _matcher(x for step in listed for x in (step if isinstance(step, list) else [step]))

    def is_left(x: Layer) -> object:
        return x.tower or (listed and not is_listed(x) and x.role != "lm_head")

    return [(is_left, None), *rules, *_always(usual)]


def _scheme(group: Fields) -> Format | None:
    """Of one of compressed-tensors' groups."""
    if not (weights := _field(group, "weights", dict, {})):
        return None
    inputs = _field(group, "input_activations", dict, {})
    kind = _field(weights, "type", str, "int"), _field(weights, "num_bits", int)
    by = _field(weights, "strategy", str, "group" if weights.get("group_size") else "tensor")
    block = _block(weights, "block_structure", _BLOCK)
    has_zeros = not _field(weights, "symmetric", bool, True)
    sizes = {"block": block[-1], "channel": _WHOLE_K, "tensor": _WHOLE_TENSOR}
    size = _group(weights) if "group" in by else sizes.get(by)
    name = f"{kind[0]}{kind[1]} weights by {by}"
    if size is None:
        return _other(name)
    if kind == ("float", 4):  # Hopper has no 4-bit arithmetic, so engines leave the inputs be.
        return {16: _NVFP4, 32: _MXFP4}.get(size, _other(name))
    if not inputs:
        if kind == ("float", 8):
            return _in_blocks("fe4m3", block) if by == "block" else _weights("fe4m3", size)
        return _integers(kind[1], size, has_zeros) if kind[0] == "int" else _other(name)
    input_kind = _field(inputs, "type", str, "int"), _field(inputs, "num_bits", int)
    inputs_by = _field(inputs, "strategy", str, "tensor")
    dtype = {("float", 8): "fe4m3", ("int", 8): "s8"}.get(kind)
    if dtype and kind == input_kind and not has_zeros:
        if by in ("tensor", "channel") and inputs_by in ("tensor", "token"):
            return _both(dtype, "tensor" if by == inputs_by else "row")
        if by == "block" and block == _BLOCK and dtype == "fe4m3":
            return _both(dtype, "block")
    return _other(f"{name}, with {input_kind[0]}{input_kind[1]} inputs by {inputs_by}")


def _compressed_tensors(q: Fields) -> Rules:
    """A target that names layers goes before one that names their class."""
    groups = _field(q, "config_groups", dict, {})
    by_name: Rules = []
    by_class: Rules = []
    for name in groups:
        group = _field(groups, name, dict)
        targets, found = _field(group, "targets", list, ["Linear"]), _scheme(group)
        variant = _field(group, "format", str, _field(q, "format", str, ""))
        variant = "transformed" if q.get("transform_config") else variant
        found = found and found._replace(variant=variant)
        by_name.append((_matcher(targets), found))
        classes = (x for x in targets if re.fullmatch(r"[A-Z]\w*", x))
        by_class += [(partial(_is_of_class, x), found) for x in classes]
    return [*by_name, *by_class]


def _is_of_class(name: str, x: Layer) -> bool:
    if x.role == "lm_head":
        return False
    return name in ("Linear", "Conv1D") or bool(x.experts and re.search("Experts|MoE", name))


def _modelopt(q: Fields) -> Rules:
    def of(fields: Fields) -> Format | None:
        if not (algorithm := _field(fields, "quant_algo", str, "").upper()):
            return None  # Only the cache of keys and values is quantized.
        found = _MODELOPT.get(algorithm, _other(algorithm))
        if algorithm in ("W4A16_AWQ", "INT4_AWQ"):
            found = _integers(4, _group(fields, 128), _field(fields, "has_zero_point", bool, False))
        return found._replace(variant=algorithm)

    if layers := _field(q, "quantized_layers", dict, {}):
        names: dict[str, tuple[Format | None, list[str]]] = {}
        for name in layers:
            found = of(_field(layers, name, dict))
            names.setdefault(repr(found), (found, []))[1].append(name)
        return [(_matcher(listed), found) for found, listed in names.values()]
    if "quant_algo" not in q and "config_groups" in q:
        return _compressed_tensors(q)
    return _always(of(q))


def _own(q: Fields) -> Rules:
    """The record holds the flags themselves."""
    if unknown := q.keys() - {"quant_method", "expert_dtype", *_OWN_FLAGS}:
        raise BadValue(f"{min(unknown)} is none of {', '.join(_OWN_FLAGS)}")
    cells = {name: str(q[name]).lower() for name in _OWN_FLAGS if q.get(name) is not None}
    return _always(Format(f"{_field(q, 'B', str)} weights", cells))


_METHODS: Mapping[str, Callable[[Fields], Rules]] = {
    "fp8": _fp8,
    "fbgemm_fp8": lambda q: _always(_both("fe4m3", "row")),
    "compressed-tensors": _compressed_tensors,
    "modelopt": _modelopt,
    "awq": _awq,
    "gptq": _gptq,
    "mxfp4": lambda q: [(lambda x: x.experts, _MXFP4)],
    "tileprof": _own,
}


def quantization_of(fields: Fields, beside: Mapping[str, Fields]) -> Fields | None:
    """Return the quantizer's record, wherever it is. `beside` holds those of `BESIDE`'s files."""
    text = fields.get("text_config")
    for holder in (fields, text if isinstance(text, Mapping) else {}):
        for name in ("quantization_config", "compression_config"):
            if own := _field(holder, name, dict, {}):
                found = {"expert_dtype": holder.get("expert_dtype"), **_flat(own)}
                if str(found.get("quant_method")).startswith("modelopt") or "quant_algo" in found:
                    more = _flat(beside.get("hf_quant_config.json", {}))
                    return {**more, **found, "quant_method": "modelopt"}
                return found
    for name, method in BESIDE.items():
        if name in beside:
            return {"quant_method": method, **_flat(beside[name])}
    return None


def _flat(q: Fields) -> Fields:
    return {**q, **_field(q, "quantization", dict, {})}


def method_of(q: Fields, advice: str = "") -> str:
    method: str = _field(q, "quant_method", str).lower().replace("compressed_", "compressed-")
    if method not in _METHODS:
        known = ", ".join(_METHODS)
        raise BadValue(f"quant_method is {method!r}, and tileprof knows {known}{advice}")
    return method


def _chosen(rules: Rules, x: Layer) -> Format | None:
    return next((found for matches, found in rules if matches(x)), None)


def format_at(q: Fields, path: str) -> Format:
    """Return that of a layer which is known to be quantized. Its path counts if there are several.

    It raises BadValue.
    """
    rules = _METHODS[method_of(q)](q)
    if not (listed := [found for _, found in rules if found]):
        raise BadValue("it quantizes no weights")
    if all(x == listed[0] for x in listed):
        return listed[0]
    if not path:
        raise BadValue("its layers differ in format, so give the tensors under their full names")
    is_expert = "expert" in path and "shared_expert" not in path
    layer = Layer(path, (path,), 0, 0, 1, None, False, "", None, True, Heads(), experts=is_expert)
    if not (found := _chosen(rules, layer)):
        raise BadValue(f"it gives no format for {path}")
    return found


def formats(q: Fields) -> Choice:
    """Return what gives a layer's format, or None if it is left as it is. It raises BadValue."""
    method = method_of(q, "; --A=bf16 gives the unquantized model")
    rules = _METHODS[method](q)
    is_ignored = _matcher(x for name in _IGNORED for x in _field(q, name, list, []))
    has_head = method == "compressed-tensors" or _field(q, "lm_head", bool, False)

    def format_of(x: Layer) -> Format | None:
        is_kept = x.role in ROUTERS or (x.role == "lm_head" and not has_head)
        if is_kept or not (x.is_module or x.experts) or is_ignored(x):
            return None
        return (found := _chosen(rules, x)) and found._replace(name=f"{found.name} ({method})")

    return format_of
