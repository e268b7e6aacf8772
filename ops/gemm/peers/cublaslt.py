"""cuBLASLt, through nvmath-python's bindings: the fastest of its heuristic's choices.

Its matrices are column-major, so a row-major D is computed as the transposed product.
"""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from ...dtypes import BF16, E4M3, E5M2, F16, F32, F64, FP8, NVFP4, S8, S32, TF32, DType
from ...hardware.targets import Target
from ...peer import Adapter, Peer, Tensors, Unsupported
from ..epilogue import IDENTITY, NONE
from ..instructions import FP8_CC
from ..problem import GemmProblem
from ..scales import MICRO
from . import limits

_CHOICES = 16
_WORKSPACE_BYTES = 32 * 2**20  # As NVIDIA advises from Hopper on.
_NO_ALGORITHM = (7, 15)  # The statuses INVALID_VALUE and NOT_SUPPORTED.
# The values of cudaDataType_t.
_TYPES = {F32: 0, TF32: 0, F64: 1, F16: 2, S8: 3, S32: 10, BF16: 14, E4M3: 28, E5M2: 29, NVFP4: 33}
_ACTIVATIONS = {IDENTITY: "", "relu": "RELU", "gelu_tanh": "GELU"}
_SCALE_MODES = {  # Of our A and B.
    "tensor": ("SCALAR_32F",) * 2,
    "row": ("OUTER_VEC_32F",) * 2,
    "block": ("VEC128_32F", "BLK128x128_32F"),
}


def _lacks(p: GemmProblem, target: Target) -> str:
    epilogue, is_fp8 = p.epilogue, p.a.dtype in FP8
    taken = ("alpha", "beta", "fast_accum", "bias", "d_transform", "scales", "batch_count")
    if p.has_narrow_weights or p.a.dtype not in _TYPES:
        return f"it has no kernel for {p.a.dtype} times {p.b.dtype}"
    if epilogue.d_transform not in _ACTIVATIONS:
        return f"it has no {epilogue.d_transform} epilogue"
    if epilogue.bias not in (NONE, "n" if p.d.layout == "row" else "m"):
        return f"it adds no bias along {epilogue.bias} to a {p.d.layout}-major D"
    if p.reads_c and p.c and p.c.layout != p.d.layout:
        return "its C has the layout of D"
    if epilogue.scales != NONE and (p.a.dtype == S8 or p.batch > 1):
        return "it scales no s8 inputs, and no batch"
    if (is_fp8 and target.cc < FP8_CC) or (p.is_microscaled and not target.is_blackwell):
        return f"{target.name} cannot multiply these inputs"
    return limits.other_flags(p, *taken, *limits.PITCHES)


@cache
def _handle() -> int:
    from nvmath.bindings import cublasLt

    return cublasLt.create()


def _set(setter: Callable[..., None], of: int, attribute: int, value: Any) -> None:
    setter(of, attribute, ctypes.addressof(value), ctypes.sizeof(value))


class _Matmul:
    """One problem's descriptors."""

    def __init__(self, p: GemmProblem, device: Any) -> None:
        import torch
        from nvmath.bindings import cublasLt
        from nvmath.bindings.cublas import ComputeType

        self._lt, self._p = cublasLt, p
        # Our names for its A and its B.
        self._order = dict(zip("AB", "ba" if p.d.layout == "row" else "ab", strict=True))
        compute = {F16: "16F", F64: "64F", S32: "32I"}.get(p.accum, "32F")
        compute += "_FAST_TF32" * (p.a.dtype == TF32)
        scalar = F32 if p.accum == S32 != p.d.dtype else p.accum
        self._scalars = torch.tensor([p.alpha, p.beta], dtype=torch.float64).to(
            getattr(torch, scalar.torch_name)
        )
        self._workspace = torch.empty(_WORKSPACE_BYTES, dtype=torch.uint8, device=device)
        self._description = self._owned(
            cublasLt.matmul_desc_create(ComputeType[f"COMPUTE_{compute}"], _TYPES[scalar]),
            cublasLt.matmul_desc_destroy,
        )
        unread = BF16 if p.d.dtype in FP8 else p.d.dtype  # It has no C of fp8.
        c = self._layout("c", p.c.dtype) if p.reads_c and p.c else self._layout("d", unread)
        inputs = (self._layout(x, getattr(p, x).dtype) for x in self._order.values())
        self._layouts = (*inputs, c, self._layout("d", p.d.dtype))
        self._describe()

    def _owned(self, made: int, destroy: Callable[[int], None]) -> int:
        weakref.finalize(self, destroy, made)
        return made

    def _layout(self, name: str, dtype: DType) -> int:
        lt, tensor = self._lt, self._p.storage[name]
        number, length, pitch = self._p.lines(tensor)
        each = 2 if dtype.bits == 4 else 1  # It counts elements, and our lines count bytes.
        made = lt.matrix_layout_create(_TYPES[dtype], length * each, number, pitch * each)
        put, names = partial(_set, lt.matrix_layout_set_attribute, made), lt.MatrixLayoutAttribute
        if self._p.batch > 1:
            put(names.BATCH_COUNT, ctypes.c_int32(self._p.batch))
            put(names.STRIDED_BATCH_OFFSET, ctypes.c_int64(number * pitch))
        return self._owned(made, lt.matrix_layout_destroy)

    def _put(self, name: str, value: int, kind: Any = ctypes.c_int32) -> None:
        attribute = self._lt.MatmulDescAttribute[name]
        _set(self._lt.matmul_desc_set_attribute, self._description, attribute, kind(value))

    def _describe(self) -> None:
        lt, p, scales = self._lt, self._p, self._p.epilogue.scales
        micro = "VEC16_UE4M3" if p.a.dtype == NVFP4 else "VEC32_UE8M0"
        modes = (micro, micro) if scales == MICRO else _SCALE_MODES.get(scales)
        for theirs, ours in self._order.items():
            self._put(f"TRANS{theirs}", getattr(p, ours).layout != p.d.layout)
            if modes and scales != "tensor":  # That is the default, in versions without modes too.
                self._put(f"{theirs}_SCALE_MODE", lt.MatmulMatrixScale[modes["ab".index(ours)]])
        steps = (_ACTIVATIONS[p.epilogue.d_transform], "BIAS" * ("bias" in p.storage))
        self._put("EPILOGUE", lt.Epilogue["_".join(filter(None, steps)) or "DEFAULT"])
        if "bias" in p.storage and p.a.dtype.bits <= 8:
            self._put("BIAS_DATA_TYPE", _TYPES[p.storage["bias"].dtype])
        if p.fast_accum:
            self._put("FAST_ACCUM", 1, ctypes.c_int8)

    def _point_at(self, t: Tensors) -> None:
        if "bias" in t:
            self._put("BIAS_POINTER", t["bias"].data_ptr(), ctypes.c_void_p)
        for theirs, ours in self._order.items() if "scale_a" in t else ():
            self._put(f"{theirs}_SCALE_POINTER", t[f"scale_{ours}"].data_ptr(), ctypes.c_void_p)

    def choices(self, t: Tensors) -> list[Any]:
        lt, found = self._lt, ctypes.c_int32()
        wishes = self._owned(lt.matmul_preference_create(), lt.matmul_preference_destroy)
        room = lt.MatmulPreferenceAttribute.MAX_WORKSPACE_BYTES
        _set(lt.matmul_preference_set_attribute, wishes, room, ctypes.c_uint64(_WORKSPACE_BYTES))
        self._point_at(t)
        self._results = lt.MatmulHeuristicResult(_CHOICES)
        lt.matmul_algo_get_heuristic(
            *(_handle(), self._description, *self._layouts, wishes),
            *(_CHOICES, self._results.ptr, ctypes.addressof(found)),
        )
        return [self._results[index] for index in range(found.value)]

    def launch(self, choice: Any, t: Tensors) -> None:
        import torch

        self._point_at(t)
        out, (alpha, beta) = t["out"], (x.data_ptr() for x in self._scalars)
        unread = None if self._p.d.dtype in FP8 else out  # As C, it must have D's layout.
        operands = (*(t[name] for name in self._order.values()), t.get("c", unread), out)
        addresses = (0 if x is None else x.data_ptr() for x in operands)
        a, b, c, d = zip(addresses, self._layouts, strict=True)
        stream = torch.cuda.current_stream().cuda_stream if out.is_cuda else 0
        self._lt.matmul(
            *(_handle(), self._description, alpha, *a, *b, beta, *c, *d),
            *(choice.ptr, self._workspace.data_ptr(), _WORKSPACE_BYTES, stream),
        )


def _pack(p: GemmProblem, t: Tensors) -> Tensors:
    import torch

    from .scale_layout import tiled_scales

    if p.is_microscaled:
        return {"scale_a": tiled_scales(t["scale_a"]), "scale_b": tiled_scales(t["scale_b"].mT)}
    if p.epilogue.has_block_scales:  # It reads B's in fours along k.
        return {"scale_b": torch.nn.functional.pad(t["scale_b"].mT, (0, -len(t["scale_b"]) % 4))}
    return {}


def _adapt(p: GemmProblem, _: None, tensors: Tensors) -> Adapter:
    from nvmath.bindings import cublasLt

    _handle()
    try:
        matmul = _Matmul(p, tensors["out"].device)
        choices = matmul.choices({**tensors, **_pack(p, tensors)})
    except cublasLt.cuBLASLtError as error:
        if error.status not in _NO_ALGORITHM:
            raise
        choices = []
    if not choices:
        raise Unsupported("its heuristic has no algorithm for this problem")

    def bind(choice: Any, t: Tensors) -> Callable[[], None]:
        return partial(matmul.launch, choice, t)

    version = cublasLt.get_version()
    return Adapter(
        {
            f"cublaslt_choice_{number}_of_{len(choices)}": partial(bind, choice)
            for number, choice in enumerate(choices, 1)
        },
        partial(_pack, p),
        version=f"cuBLASLt {version // 10000}.{version // 100 % 100}.{version % 100}",
    )


CUBLASLT = Peer("cublaslt", ("nvmath-python",), "nvmath.bindings.cublasLt", _lacks, _adapt)
