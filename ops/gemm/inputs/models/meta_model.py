"""The model that transformers builds from a config, with no weights."""

import copy
import logging
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from typing import Any, NoReturn
from unittest.mock import patch

import torch
import transformers
from huggingface_hub import constants
from transformers import dynamic_module_utils
from transformers.activations import ACT2CLS
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightRenaming
from transformers.integrations import hub_kernels
from transformers.models.auto import modeling_auto as auto

from ....errors import BadValue
from .layer import Fields

Notice = Callable[[str], None]

ACTIVATION_CLASSES: tuple[Any, ...] = tuple(
    x[0] if isinstance(x, tuple) else x for x in ACT2CLS.values()
)
_VERSION = f"transformers {transformers.__version__}"
_MAX_WEIGHTS = 100_000
# These choose code or files, and size nothing. The quantization is read apart.
_UNREAD = (
    *("auto_map", "custom_pipelines", "trust_remote_code", "name_or_path", "quantization_config"),
    *("attn_implementation", "experts_implementation", "dtype", "torch_dtype"),
)
_SIZES = (
    *("hidden_size", "intermediate_size", "moe_intermediate_size", "num_hidden_layers"),
    *("num_attention_heads", "num_key_value_heads", "head_dim", "vocab_size"),
)
_EXPERTS = ("num_local_experts", "num_experts", "n_routed_experts")


class _Unavailable(BadValue):
    """The whole model cannot be built here. Its language model may be."""


def _no_kernel(name: str, *_: object, **__: object) -> NoReturn:
    raise ImportError(f"tileprof does not load the kernel {name}")


@contextmanager
def offline() -> Iterator[None]:
    """Within this, transformers fetches nothing, loads no one else's code, and prints nothing."""
    with ExitStack() as stack:
        stack.enter_context(patch.object(constants, "HF_HUB_OFFLINE", True))
        stack.enter_context(patch.object(hub_kernels, "is_kernels_available", lambda: False))
        stack.enter_context(patch.object(hub_kernels, "get_kernel_hub", _no_kernel, create=True))
        # At 0 it refuses a repository's code, where it would otherwise ask.
        stack.enter_context(patch.object(dynamic_module_utils, "TIME_OUT_REMOTE_CODE", 0))
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.enter_context(torch.random.fork_rng(devices=[]))
        stack.callback(transformers.logging.set_verbosity, transformers.logging.get_verbosity())
        transformers.logging.set_verbosity(logging.CRITICAL)
        yield


class MetaModel:
    """Make and use it within `offline`. It raises BadValue."""

    def __init__(self, fields: Fields, notice: Notice) -> None:
        text = fields.get("text_config")
        fields = _with_head(fields)
        try:
            self.module = meta_module(fields)
        except _Unavailable as error:
            if not _config_class(text):
                raise
            notice(f"Only the config's text_config is listed, since {error}")
            fields = text  # type: ignore[assignment]
            self.module = meta_module(fields)
        if "auto_map" in fields:
            notice(
                f"The code in the config's auto_map is not run. These are the layers of "
                f"transformers' {type(self.module).__name__}."
            )
        _check_fields(fields, self.module.config, notice)
        self._paths = {x: path for path, x in self.module.named_modules()}
        self.head = self._path_of(self.module.get_output_embeddings)
        self.decoder = self._path_of(self.module.get_decoder) or ""
        self.absent = self._absent(fields, notice)
        self.plan: Mapping[str, str] = self.module._tp_plan or {}
        renamings = get_model_conversion_mapping(self.module, add_legacy=False)
        self._renamings = [
            x.reverse_transform() for x in reversed(renamings) if isinstance(x, WeightRenaming)
        ]

    def _path_of(self, getter: Callable[[], Any]) -> str | None:
        with suppress(AttributeError, NotImplementedError, TypeError):
            return self._paths.get(getter())
        return None

    def _absent(self, fields: Fields, notice: Notice) -> list[str]:
        """The modules beside the language model, if the config describes nothing else."""
        config = self.module.config
        text = config.get_text_config()
        parts = [x for x in config.sub_configs if getattr(config, x, None) not in (None, text)]
        if not (lacking := [x for x in parts if not fields.get(x)]) or text is config:
            return []
        if lacking != parts or not self.decoder:
            notice(f"The config has no {_listed(lacking)}, so transformers' defaults are used.")
            return []
        notice(f"The config has no {_listed(lacking)}, so only its language model is listed.")
        kept = [f"{x}." for x in (self.decoder, self.head) if x]
        paths = (f"{x}." for x in self._paths.values() if x)
        return [x for x in paths if not any(x.startswith(y) or y.startswith(x) for y in kept)]

    def checkpoint_name(self, path: str) -> str:
        """Return what a checkpoint calls a module or a parameter."""
        name = f"{path}.weight"
        for renaming in self._renamings:
            name, _ = renaming.rename_source_key(name)
        return name.removesuffix(".weight")


def _with_head(fields: Fields) -> Fields:
    """Some language models have their head only in the multimodal model around them."""
    kind, around = str(fields.get("model_type")), auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES
    is_bare = kind not in auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES and not _named_class(fields)
    if is_bare and kind.endswith("_text") and kind.removesuffix("_text") in around:
        return {"model_type": kind.removesuffix("_text"), "text_config": fields}
    return fields


def meta_module(fields: Fields) -> Any:
    if not (kind := _config_class(fields)):
        own = "; its auto_map names code, which tileprof never runs" * ("auto_map" in fields)
        raise _Unavailable(
            f"model_type is {fields.get('model_type')!r}, which {_VERSION} lacks{own}."
        )
    try:
        readable = kind._decode_special_floats(_readable(fields))
        config = kind.from_dict(readable | {"model_type": kind.model_type})
        return _built(_model_class(config, fields), config)
    except BadValue:
        raise
    except Exception as error:
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:400]
        is_of_a_default = not any(fields.get(x) for x in kind.sub_configs if x != "text_config")
        is_lacking = isinstance(error, ImportError) or is_of_a_default
        failure = _Unavailable if is_lacking else BadValue
        raise failure(f"{_VERSION} cannot build it offline: {cause}") from None


def _listed(names: list[str]) -> str:
    return " or ".join(names)


def _readable(value: Any) -> Any:
    if not isinstance(value, Mapping):
        return copy.deepcopy(value)
    read = (x for x in value if x.lstrip("_").removesuffix("_internal") not in _UNREAD)
    none = {"n_shared_experts": 0} if value.get("n_shared_experts", 0) is None else {}
    return {name: _readable(value[name]) for name in read} | none


def _named_class(fields: Fields) -> Any:
    names = fields.get("architectures")
    for name in names if isinstance(names, list) else ():
        found = getattr(transformers, name, None) if str(name)[:1].isupper() else None
        if isinstance(found, type) and issubclass(found, transformers.PreTrainedModel):
            return found
    return None


def _config_class(fields: Any) -> Any:
    """A new model_type may name a known architecture."""
    if not isinstance(fields, Mapping):
        return None
    if (kind := str(fields.get("model_type"))) in transformers.CONFIG_MAPPING:
        return transformers.CONFIG_MAPPING[kind]
    return getattr(_named_class(fields), "config_class", None)


def _model_class(config: Any, fields: Fields) -> Any:
    """The one that the config names, else one that generates, else the bare model."""
    kind, named = type(config), _named_class(fields)
    if named and named.config_class is kind:
        return named
    is_encoder = kind in auto.MODEL_FOR_MASKED_LM_MAPPING
    for mapping in (
        auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
        auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING,
        auto.MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING,
        {} if is_encoder else auto.MODEL_FOR_CAUSAL_LM_MAPPING,
        auto.MODEL_MAPPING,
    ):
        if kind in mapping:
            return found[0] if isinstance(found := mapping[kind], tuple) else found
    own = vars(import_module(kind.__module__.replace(".configuration_", ".modeling_")))
    classes = (x for name, x in own.items() if not re.search("^_|pretrained", name, re.I))
    if fitting := [x for x in classes if getattr(x, "config_class", None) is kind]:
        return min(fitting, key=lambda x: ("Generation" not in x.__name__, x.__name__))
    raise BadValue(f"{_VERSION} has no model of its own for model_type {config.model_type!r}")


def _built(model_class: Any, config: Any) -> Any:
    weights = iter(range(_MAX_WEIGHTS))

    def count(*_: object) -> None:
        if next(weights, None) is None:
            raise BadValue(f"it has more than {_MAX_WEIGHTS:,} weights, which is the limit")

    # Without these choices it would look for optional kernels.
    plain = {"attn_implementation": "eager", "experts_implementation": "eager"}
    counting = torch.nn.modules.module.register_module_parameter_registration_hook(count)
    with counting, torch.device("meta"):
        model = model_class._from_config(config, dtype=torch.float32, **plain)
    return model.to("meta").eval()  # Some weights are made in ways that ignore the device.


def _check_fields(fields: Fields, config: Any, notice: Notice) -> None:
    """transformers says nothing of a field that it lacks, or of one that it does not know."""
    text = config.get_text_config()
    nested = (fields.get(x) for x in config.sub_configs if getattr(config, x, None) is text)
    given = next((x for x in nested if isinstance(x, Mapping)), fields)
    known = {*dir(type(text)), *getattr(text, "__dataclass_fields__", ()), *text.attribute_map}
    name = next((x for x in _EXPERTS if given.get(x) not in (None, 0, 1)), None)
    if name and not any(re.search("expert|moe", x) for x in known if x[0] != "_"):
        raise BadValue(f"it has experts ({name}), which its model_type is not known to have")
    step = given.get("moe_layer_freq")
    if type(step) is int and step > 1 and "moe_layer_freq" not in known:
        raise BadValue(f"moe_layer_freq is {step}, which {_VERSION} would ignore")
    stated = {text.attribute_map.get(x, x) for x in given}
    sizes = dict.fromkeys(text.attribute_map.get(x, x) for x in _SIZES)
    defaults = {x: getattr(type(text), x, None) for x in sizes if x not in stated}
    if used := [f"{x}={size}" for x, size in defaults.items() if type(size) is int]:
        notice(f"transformers' defaults fill in what the config lacks: {', '.join(used)}.")
