"""Opens what tileprof 0.3.0 pickled. Its classes are read as inert records, and become flags.

The names here are that release's, and stay.
"""

import copyreg
import pickle
from types import SimpleNamespace
from typing import Any, BinaryIO

import torch

from ..ops.columns import text
from ..ops.errors import MachineError, Refusal
from .callables import Gemm, Linear, Transpose, linear
from .models.dense import PatchedLinear
from .models.report import PatchReport

_ZIP = b"PK\x03\x04"
_PARAMETERS = {"uniform": "min max", "gaussian": "mean stddev", "sequential": "start delta"}


class _Record:
    """A named tuple's fields are its `values`, and a dataclass's its attributes."""

    values: tuple[Any, ...]

    def __new__(cls, *values: Any) -> "_Record":
        made = super().__new__(cls)
        made.values = values
        return made


class _Callable(_Record):
    """Once it has its state, it becomes today's callable, wherever the pickle refers to it."""

    def __setstate__(self: Any, state: tuple[Any, Any]) -> None:
        route, cache_dir = state
        rows = [row.values for row in route.winners]
        recipe = {
            "rows": [
                {"flags": {name: _text(x) for name, x in flags.items()}, "speedup": speedup}
                for _, flags, _, speedup in rows
            ],
            "cache_dir": cache_dir and str(cache_dir),
            "one_kernel": any(is_alone for _, _, is_alone, _ in rows),
            "yields": getattr(route, "yields", False),
        }
        if hasattr(route, "options"):
            recipe["use_pdl"], recipe["constant_b"] = route.options.values
        _become(self, _CALLABLES[type(self).__name__], recipe)


class _Report(_Record):
    def __setstate__(self, state: dict[str, Any]) -> None:
        _become(self, PatchReport, [layer.values for layer in state["layers"]], state["_model"])


def _become(record: Any, kind: type[Any], *arguments: Any) -> None:
    vars(record).clear()
    record.__class__ = kind
    kind.__init__(record, *arguments)


def _text(value: Any) -> str:
    match type(value).__name__, getattr(value, "values", None):
        case "_named", (dtype,):
            return dtype
        case "MatrixFlag", (dtype, layout, void):
            name = "void" if void else _text(dtype) or "*"
            return f"{name}:{layout}" if layout else name
        case "Threads", (total, across):
            return f"{total // across}x{across}" if across else str(total)
        case "Distribution", (kind, parameters, scale, densities):
            pairs = [*zip(_PARAMETERS.get(kind, "").split(), parameters, strict=True)]
            if kind in ("uniform", "gaussian"):
                pairs += [("scale", scale), *zip(("pnzA", "pnzB", "pnzC"), densities, strict=True)]
            return ",".join([kind, *(f"{key}:{x}" for key, x in pairs)])
    return text(value)


def _reconstructor(kind: Any, base: Any, state: Any) -> Any:
    """Protocols 0 and 1 make every object so."""
    if issubclass(kind, _Record):
        return kind(*state or ())
    return copyreg._reconstructor(kind, base, state)  # type: ignore[attr-defined]


_CALLABLES = {"Gemm": Gemm, "Transpose": Transpose, "Linear": Linear}
_STAND_INS = {
    **{name: type(name, (_Callable,), {}) for name in _CALLABLES},
    "PatchReport": _Report,
    "PatchedLinear": PatchedLinear,
    "linear": linear,
    "Refusal": Refusal,
    "MachineError": MachineError,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.startswith(("tileprof.nn.", "tileprof.ops.")):
            return _STAND_INS.get(name) or type(name, (_Record,), {})
        if (module, name) == ("copy_reg", "_reconstructor"):
            return _reconstructor
        return super().find_class(module, name)


def read(file: BinaryIO, map_location: Any) -> Any:
    start = file.tell()
    is_zip = file.read(len(_ZIP)) == _ZIP
    file.seek(start)
    if not is_zip:
        first = _Unpickler(file).load()
        if not (type(first) is int and first == torch.serialization.MAGIC_NUMBER):
            if map_location is not None:
                raise Refusal(
                    "map_location is for what torch.save wrote, and this is a plain pickle"
                )
            return first
        file.seek(start)
    module = SimpleNamespace(__name__=__name__, Unpickler=_Unpickler, load=pickle.load)
    return torch.load(file, map_location, pickle_module=module, weights_only=False)
