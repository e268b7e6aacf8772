"""tileprof: build, verify and time GEMM and transpose kernels written in the CuTe DSL."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .version import __version__ as __version__

if TYPE_CHECKING:
    from .api import from_pretrained, load, patch, profile, record, tune, unpickle
    from .nn.callables import CastTranspose, Gemm, Linear, Permute, Transpose, linear, permute
    from .nn.models.catalog import unpatch
    from .nn.models.conv1d import PatchedConv1D
    from .nn.models.dense import PatchedLinear
    from .nn.models.experts import PatchedConfig
    from .nn.models.packed import PackedLinear, PackedMLP
    from .nn.models.report import PatchReport
    from .nn.weights import PackedWeight, pack
    from .ops.errors import MachineError, Refusal
    from .ops.gemm.kernels.block.block_mma import cooperative_gemm, cooperative_gemm_accumulate

__all__ = [
    "CastTranspose",
    "Gemm",
    "Linear",
    "MachineError",
    "PackedLinear",
    "PackedMLP",
    "PackedWeight",
    "PatchReport",
    "PatchedConfig",
    "PatchedConv1D",
    "PatchedLinear",
    "Permute",
    "Refusal",
    "Transpose",
    "cooperative_gemm",
    "cooperative_gemm_accumulate",
    "from_pretrained",
    "linear",
    "load",
    "pack",
    "patch",
    "permute",
    "profile",
    "record",
    "tune",
    "unpatch",
    "unpickle",
]

# Each is imported on first use, so that the command line starts without torch, pandas or the DSL.
_HOMES = {
    **dict.fromkeys(("load", "patch", "profile", "record", "tune", "unpickle"), ".api"),
    **dict.fromkeys(("Gemm", "Linear", "Transpose", "linear"), ".nn.callables"),
    **dict.fromkeys(("CastTranspose", "Permute", "permute"), ".nn.callables"),
    "unpatch": ".nn.models.catalog",
    "PatchedLinear": ".nn.models.dense",
    "PatchReport": ".nn.models.report",
    "from_pretrained": ".api",
    **dict.fromkeys(("PackedLinear", "PackedMLP"), ".nn.models.packed"),
    "PatchedConfig": ".nn.models.experts",
    "PatchedConv1D": ".nn.models.conv1d",
    **dict.fromkeys(("PackedWeight", "pack"), ".nn.weights"),
    **dict.fromkeys(("MachineError", "Refusal"), ".ops.errors"),
    **dict.fromkeys(
        ("cooperative_gemm", "cooperative_gemm_accumulate"), ".ops.gemm.kernels.block.block_mma"
    ),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        found = globals()[name] = getattr(import_module(_HOMES[name], __name__), name)
        return found


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
