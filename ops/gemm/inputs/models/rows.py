"""A model's config as a list of problems: its layers, split over GPUs, typed, fused and counted."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

from ....dtypes import DType
from ....errors import BadValue
from ....model_list import ModelQuery, ModelRow
from ...epilogue import IDENTITY, NONE
from ..fusion import Linear, fused
from ..passes import PASS_FLAG, PASSES
from .labels import FEED_FORWARD, ROUTERS, label
from .layer import Fields, Layer
from .parallel import Split
from .quantization import BESIDE, Choice, Format, formats, quantization_of

Notice = Callable[[str], None]

_TOKENS = "1,16,128,2048"
_TYPES = {"bfloat16": "bf16", "float16": "f16", "float32": "f32"}
_MAX_BLOCKS = 1000
_COUNTS = ("hidden_size", "num_attention_heads", "num_hidden_layers", "vocab_size", "n_layer")
_ALONE = (*ROUTERS, "lm_head", "q_a", "kv_a")
_NARROW = (
    16  # A layer that is so many times narrower than a neighbour gives a number for each head.
)
_OF_EXPERTS = ("group_sizes", "num_groups")


def model_rows(query: ModelQuery, notice: Notice) -> list[ModelRow]:
    """Return a row for each kind of GEMM on one GPU. It raises BadValue."""
    fields = query.read(None) or {}
    if not ("model_type" in fields or "text_config" in fields):
        raise BadValue("it has no model_type")
    _check_sizes(fields)
    asked = _types(query, "A")
    format_of = _formats(query, fields, [*asked, *filter(None, _types(query, "B"))])
    dtype = _dtype(fields, bool(asked), notice)

    from .layers import read_model

    layers, plan, convolutions = read_model(fields, notice)
    if not layers:
        raise BadValue("it multiplies by no weight matrix")
    has_experts = any(x.experts for x in layers)
    if not has_experts and (name := next((x for x in _OF_EXPERTS if x in query.given), None)):
        raise BadValue(f"--{name} is for a model's experts, and it has none")
    split = Split(layers, plan, query.tp, query.ep)
    if query.tp > 1 and not split.has_plan:
        notice(
            "The model has no plan for --tp, so its attention and MLPs are split as in Megatron."
        )
    stored = {x.path: format_of(x) for x in layers}
    if dtype == "f32" and any(x and "B" in x.cells for x in stored.values()):
        notice("The config's dtype is float32, so its narrow weights get inputs of bf16.")
    gemms = fused(_linears(layers, split, stored, query.tp > 1))
    _tell(gemms, convolutions, notice)
    rows: dict[str, ModelRow] = {}
    counts: Counter[str] = Counter()
    for gemm in sorted(gemms, key=lambda x: _place(x.parts[0])):
        row = _row(gemm, dtype, stored[gemm.parts[0].path], split, has_experts)
        rows[key := repr(row)] = row
        counts[key] += gemm.parts[0].calls
    counted = [
        x._replace(labels={"layer": x.labels["layer"], "count": str(counts[key]), **x.labels})
        for key, x in rows.items()
    ]
    if not query.is_training:
        return counted
    if "d_transform" in query.given:
        raise BadValue("--training fuses no activation, since gradients need its argument")
    return [
        x._replace(flags={**x.flags, PASS_FLAG.name: name}, labels={**x.labels, "pass": name})
        for x in counted
        for name in PASSES
    ]


def _check_sizes(fields: Fields, is_main: bool = True) -> None:
    """transformers takes some sizes that make no sense, and would build blocks without end."""
    for name, value in fields.items():
        is_count = is_main and name in _COUNTS and not isinstance(value, list | None)
        if isinstance(value, Mapping):
            _check_sizes(value, name == "text_config")
        elif is_count and (type(value) is not int or value < 1):
            raise BadValue(f"{name} is {value!r}, and must be a whole number above 0")
        elif re.search("layers?$|^depth$", name) and type(value) is int and value > _MAX_BLOCKS:
            raise BadValue(f"{name} is {value:,}, and the limit is {_MAX_BLOCKS:,}")


def _types(query: ModelQuery, matrix: str) -> list[DType | None]:
    return [getattr(x, "matrix", x).dtype for x in query.given.get(matrix, ())]


def _formats(query: ModelQuery, fields: Fields, asked: Sequence[DType | None]) -> Choice:
    """An 8-bit --A or --B keeps the scales of 8-bit layers. Any other format is replaced."""
    if not all(x and x.bits == 8 for x in asked):
        return lambda x: None
    beside = {name: read for name in BESIDE if (read := query.read(name)) is not None}
    if not (quantization := quantization_of(fields, beside)):
        return lambda x: None
    format_of = formats(quantization)
    if not asked:
        return format_of
    return lambda x: found if (found := format_of(x)) and "A" in found.cells else None


def _dtype(fields: Fields, is_given: bool, notice: Notice) -> str:
    """The language model's goes first."""
    parts = [x for name, x in fields.items() if name.endswith("config") and isinstance(x, Mapping)]
    text = [x for x in parts if x is fields.get("text_config")]
    for holder in (*text, fields, *(x for x in parts if "model_type" in x)):
        for name in ("dtype", "torch_dtype"):
            if str(value := holder.get(name)) in _TYPES:
                return _TYPES[str(value)]
            if value is not None and not is_given:
                raise BadValue(f"{name} is {value!r}, and tileprof knows {', '.join(_TYPES)}")
    quantization = fields.get("quantization_config")
    is_mxfp4 = isinstance(quantization, Mapping) and quantization.get("quant_method") == "mxfp4"
    usual = "bf16" if is_mxfp4 else "f16"  # MXFP4's scales have bf16's range.
    if not is_given:
        notice(f"The config names no dtype, so its layers are {usual} unless --A is given.")
    return usual


def _linears(
    layers: Sequence[Layer], split: Split, stored: Mapping[str, Format | None], is_split: bool
) -> Iterator[Linear[Layer]]:
    """Only layers of one module are fused, as those are the ones that engines fuse."""
    widest: dict[object, int] = defaultdict(int)
    for x in layers:
        widest[x.source, x.block] = max(widest[x.source, x.block], x.n)
    for whole in layers:
        x = split.part(whole)
        is_narrow = x.role not in ("k", "v") and whole.n * _NARROW <= widest[x.source, x.block]
        place = x.path if x.role in _ALONE else x.block, is_narrow, is_split and split.style(x)
        kind = place, x.calls, x.batch, x.experts, repr(stored[x.path])
        yield Linear((x,), x.source, x.n, x.k, x.has_bias, x.activation, x.gate, kind)


def _place(x: Layer) -> tuple[bool, bool, int]:
    """The language model comes first: attention, MLPs, experts, and its head."""
    rank = {"router": 2, "shared_gate": 5, "lm_dense": 6, "lm_head": 7}.get(x.role)
    usual = {"dense": 1, "expert": 3, "shared": 4}.get(x.scope, x.role in FEED_FORWARD)
    return bool(x.tower), x.tower != "encoder", 0 if x.tower else rank or usual


def _row(
    gemm: Linear[Layer], dtype: str, found: Format | None, split: Split, has_experts: bool
) -> ModelRow:
    x = gemm.parts[0]
    flags = {"m": _TOKENS, "n": str(gemm.n), "k": str(gemm.k), "A": dtype}
    flags |= {"bias": "n" if gemm.has_bias else NONE, "d_transform": gemm.activation}
    flags |= found.flags(dtype) if found else {}
    flags |= {"batch_count": str(x.batch)} if x.batch > 1 else {}
    if x.experts:
        flags |= {"num_groups": str(x.experts), "rows_per_token": str(split.rows_per_token(x))}
    labels = {"layer": label(gemm.parts)}
    labels |= {"experts_per_token": str(x.top_k if x.experts else 1)} if has_experts else {}
    labels |= {"tokens": ""} if split.shares_rows else {}
    return ModelRow(flags, labels, () if x.experts else _OF_EXPERTS, found.name if found else "")


def _tell(gemms: Sequence[Linear[Layer]], convolutions: int, notice: Notice) -> None:
    def listed(which: Callable[[Linear[Layer]], object]) -> str:
        return ", ".join(dict.fromkeys(label(x.parts) for x in gemms if which(x)))

    def is_bare(x: Linear[Layer]) -> bool:
        return x.activation == IDENTITY and any(y.role in ("gate_up", "up") for y in x.parts)

    if bare := listed(is_bare):
        notice(f"No epilogue here computes the activation of {bare}, so it is left out.")
    if near := listed(lambda x: x.activation != IDENTITY and not x.parts[0].is_exact):
        notice(f"The gate of {near} has GELU's erf form, and geglu has the tanh one.")
    if listed(lambda x: x.parts[0].tower in ("vision", "audio", "encoder")):
        notice("Each tower's m is its own tokens, patches or frames; all are listed at the same m.")
    if convolutions:
        notice(f"The model's convolutions ({convolutions:,}) are not listed.")
