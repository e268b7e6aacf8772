"""The calls of a user's program, as records describe them and as an operation lists them."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple


class TensorInfo(NamedTuple):
    dtype: str  # Under any of its names.
    sizes: tuple[int, ...]
    strides: tuple[int, ...] | None  # None if the record lacks them.


class TorchCall(NamedTuple):
    """A call of one of torch's ops, from a profiler's trace or from the dispatcher."""

    name: str  # Such as aten::mm.
    # In the schema's order: TensorInfo, a number, a type's name or number, a tuple of those, or
    # None for what is not given or not recorded.
    arguments: tuple[Any, ...]
    tf32: bool = False  # Whether f32 would be multiplied as tf32.
    f16_sums: bool = False  # Whether f16 would be summed in f16.


class Listed(NamedTuple):
    """The problem of a call. Without flags, the call had nothing to do."""

    flags: Mapping[str, str]
    remarks: tuple[str, ...] = ()  # How it may differ from the call.


class Unlisted(Exception):
    """No problem describes the call."""

    def __init__(self, subject: str, reason: str) -> None:
        super().__init__(f"{subject}: {reason}")


class CallReaders(NamedTuple):
    """How an operation finds its problems in records. Each reader may raise Unlisted."""

    torch_ops: Mapping[str, Callable[[TorchCall], Listed]]  # By the op's name.
    is_kernel: Callable[[str], bool]  # Whether a GPU kernel of this name does the operation.
    # Of what follows the function's name in cuBLASLt's log, if that has the operation's calls.
    log_entry: Callable[[str], Listed] | None
    noun: str = "matrix product"
    advice: str = (
        "To list a program's GEMMs, run `tileprof record --output=calls.csv -- COMMAND`, "
        "or give a trace of torch's profiler"
    )
