"""Finds a kernel in the library, and builds it with no GPU or runs it on one."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any
from unittest import mock

import cutlass.operators as operators
import cutlass.utils
import torch
from cuda.bindings.driver import CUstream
from torch._subclasses.fake_tensor import FakeTensorMode

from ....peer import Adapter, Tensors, Unsupported
from ....verify.buffers import torch_type
from ...instructions import Shape
from ...operands import Storage
from ...problem import GemmProblem
from ..scale_layout import tiled_scales
from .arguments import gemm_arguments
from .designs import AMPERE, HOPPER, MICROSCALED, SKINNY, Design
from .kernel import CutlassKernel, epilogue_of

_STAGES = ("num_ab_stage", "ab_stage", "num_stages")  # Its kernels' names for them.


def _pack(p: GemmProblem, t: Tensors) -> Tensors:
    if not p.is_microscaled:
        return {}
    return {"scale_a": tiled_scales(t["scale_a"]), "scale_b": tiled_scales(t["scale_b"].mT)}


def _arguments(p: GemmProblem, tensors: Tensors) -> Any:
    return gemm_arguments({**tensors}, torch_type(p.accum), *epilogue_of(p))


def blank_arguments(p: GemmProblem) -> Any:
    """Their tensors have no memory."""

    def blank(tensor: Storage) -> torch.Tensor:
        shape, dtype = p.call_shape(tensor, p.batch > 1), torch_type(tensor.dtype)
        if tensor.layout == "row" or len(shape) < 2:
            return torch.empty(shape, dtype=dtype)
        return torch.empty((*shape[:-2], shape[-1], shape[-2]), dtype=dtype).mT

    with FakeTensorMode():
        tensors = {"out" if name == "d" else name: blank(x) for name, x in p.storage.items()}
        tensors |= _pack(p, tensors)
    return _arguments(p, tensors)


def design_of(metadata: Any, element_bits: int) -> Design:
    """Return what the library builds for this metadata, which says otherwise in a few places."""
    operator, stated = metadata.operator_class.__name__, metadata.design
    (m, n, k), cluster = stated.tile_shape, stated.cluster_shape[:2]
    if operator == AMPERE:
        return Design(operator, "multistage", Shape(128, 128, k))
    if operator == HOPPER:
        return Design(operator, "cooperative", Shape(m, n, 1024 // element_bits), cluster)
    is_pair = m == 256 if operator == MICROSCALED else getattr(stated, "use_2cta_mma", False)
    is_dynamic = type(getattr(stated, "tile_scheduler", None)).__name__.startswith("CLC")
    fallback = getattr(stated, "fallback_cluster_shape", None)
    tile = Shape(n, m, k) if operator == SKINNY else Shape(m, n, k)
    schedule = f"{1 + is_pair}sm{'_dynamic' * is_dynamic}"
    return Design(operator, schedule, tile, cluster, fallback and fallback[:2])


def _operator(kernel: CutlassKernel, arguments: Any) -> Any:
    def is_it(metadata: Any) -> bool:
        return design_of(metadata, kernel.problem.a.dtype.bits) == kernel.design

    if not (found := operators.get_operators(arguments, is_it)):
        raise Unsupported(f"version {kernel.version} does not list {kernel.name}")
    return found[-1]  # Of Ampere's, this one's name has the true tile.


def build(kernel: CutlassKernel, compile: Callable[..., Any]) -> dict[str, Any]:
    """Return what only a build knows. The library would ask a GPU how many clusters it holds."""
    arguments = blank_arguments(kernel.problem)
    operator = _operator(kernel, arguments)
    operator.cute_compile = lambda entry, *given, target_sm: compile(
        entry, *(getattr(x, "compile_time_tensor", x) for x in given)
    )
    with mock.patch.object(cutlass.utils, "HardwareInfo") as card:
        card.return_value.get_max_active_clusters = lambda size: kernel.sms // size
        operator.compile(arguments)
    stages = next(filter(None, (getattr(operator.impl, name, None) for name in _STAGES)))
    return {"cells": {"stages": int(stages)}, "operator": operator.metadata.operator_name}


@lru_cache(maxsize=256)
def _compiled(kernel: CutlassKernel) -> tuple[Any, Any]:
    arguments = blank_arguments(kernel.problem)
    operator = _operator(kernel, arguments)
    return operator, operator.compile(arguments)


def adapt(p: GemmProblem, kernel: CutlassKernel, tensors: Tensors) -> Adapter:
    operator, artifact = _compiled(kernel)
    if not (status := operator.supports(_arguments(p, {**tensors, **_pack(p, tensors)}))):
        raise Unsupported(str(status.error))

    def bind(t: Tensors) -> Callable[[], None]:
        arguments = _arguments(p, t)

        def launch() -> None:
            stream = CUstream(torch.cuda.current_stream().cuda_stream)
            operator.run(arguments, artifact, stream, assume_supported_args=True)

        return launch

    return Adapter({kernel.name: bind}, lambda t: _pack(p, t))
