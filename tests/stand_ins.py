"""What the peers' libraries would do with their arguments, computed on the CPU.

Each follows its library's documented layouts, and shares no code with the adapters.
"""

import ctypes
import os
from contextlib import nullcontext
from enum import IntEnum
from types import SimpleNamespace
from typing import NamedTuple

import torch
from torch.nn.utils.rnn import pad_sequence

from emulation import TRANSFORMS, strided

E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6])


def nibbles(pairs):
    return torch.stack([pairs & 15, pairs >> 4], -1).flatten(-2).long()


def untiled(flat, lines, blocks):
    """Scales as (lines, blocks), by the formula in cuBLAS's manual."""
    line, block = torch.arange(lines)[:, None], torch.arange(blocks)
    tile = line // 128 * -(-blocks // 4) + block // 4
    return flat[512 * tile + line % 32 * 16 + line % 128 // 32 * 4 + block % 4]


def _deep_gemm_product(a, b):
    if not isinstance(a, tuple):
        assert a.is_contiguous()
        assert b.is_contiguous()
        return a.double() @ b.double().mT
    (a, of_a), (b, of_b) = a, b
    (n, k), spread = b.shape[-2:], lambda x, axis: x.repeat_interleave(128, axis)
    a = a.double() * spread(of_a, -1)[:, :k]
    return a @ (b.double() * spread(spread(of_b, -1), -2)[..., :n, :k]).mT


def gemm_nt(a, b, d, compiled_dims):
    if os.environ.get("STAND_INS") == "crash":
        os.abort()
    d.copy_(_deep_gemm_product(a, b))


def gemm_nt_contiguous(a, b, d, groups):
    """A tile of 128 rows is multiplied by the weights of its first row's group."""
    assert (len(d) % 128, groups.dtype) == (0, torch.int32)
    of_tiles = groups[::128].repeat_interleave(128).long()
    d.copy_(_deep_gemm_product(a, b)[of_tiles, torch.arange(len(d))])


DEEP_GEMM = SimpleNamespace(
    **{f"{x}_gemm_nt": gemm_nt for x in ("bf16", "fp8")},
    **{f"m_grouped_{x}_gemm_nt_contiguous": gemm_nt_contiguous for x in ("bf16", "fp8")},
    get_mk_alignment_for_contiguous_layout=lambda: 128,
)


def _quack_sums(A, B, C, bias, alpha, beta, starts):
    assert type(alpha) is type(beta) is float
    value = alpha * (A.double() @ B.double())
    if bias is not None:
        assert bias.shape[:-1] == B.shape[:-2]
        value = value + bias[..., None, :]
    if starts is not None:
        rows = torch.arange(len(A))
        value = value[torch.searchsorted(starts, rows.int(), right=True) - 1, rows]
    return value if C is None else value + beta * C.double()


class QuackConfig(NamedTuple):
    tile_n: int
    split_k: int = 1
    tile_m: int = 128
    cluster_m: int = 2
    cluster_n: int = 1
    tile_k = pingpong = is_dynamic_persistent = swap_ab = None


def quack_configs(configs, given):
    splits = [QuackConfig(128, 2)] * (given["split_k"] is None)
    return [SimpleNamespace(kwargs={"config": x}) for x in (*configs, *splits)]


def gemm_add(
    A, B, out, C, bias, alpha, beta, config, split_k, cu_seqlens_m=None, cu_seqlens_k=None
):
    assert split_k is None
    if config.tile_n == 208:
        raise RuntimeError("too much shared memory")
    if cu_seqlens_k is not None:
        sizes = cu_seqlens_k.diff().tolist()
        A, B = pad_sequence(A.T.split(sizes), True).mT, pad_sequence(B.split(sizes), True)
    out.copy_(_quack_sums(A, B, C, bias, alpha, beta, cu_seqlens_m))


def prepare_w4_weight(codes, scales, wformat):
    """Its packed form is its own affair, so here that is the values and the scales."""
    values, (scales, zeros) = nibbles(codes), scales if wformat == "int4awq" else (scales, None)
    if wformat == "mxfp4":
        return E2M1[values], (2.0 ** (scales.float() - 127)).bfloat16()
    return values - (8 if zeros is None else zeros.repeat_interleave(128, 1)), scales


def gemm_w4a16(act, values, scales, tensor_scale, out, wformat):
    weights = values.bfloat16() * scales.repeat_interleave(act.shape[1] // scales.shape[1], 1)
    out.copy_(tensor_scale * (act.double() @ weights.double().T))


class CublasLt:
    """Descriptors are dictionaries of the attributes' bytes, and their handles are indices."""

    MatmulDescAttribute = IntEnum(
        "Desc",
        "TRANSA TRANSB EPILOGUE BIAS_POINTER BIAS_DATA_TYPE FAST_ACCUM A_SCALE_POINTER "
        "B_SCALE_POINTER A_SCALE_MODE B_SCALE_MODE",
    )
    MatrixLayoutAttribute = IntEnum("Layout", "BATCH_COUNT STRIDED_BATCH_OFFSET")
    MatmulPreferenceAttribute = IntEnum("Preference", "MAX_WORKSPACE_BYTES")
    Epilogue = IntEnum("Epilogue", "DEFAULT BIAS RELU RELU_BIAS GELU GELU_BIAS")
    MatmulMatrixScale = IntEnum(
        "Scale",
        "SCALAR_32F VEC16_UE4M3 VEC32_UE8M0 OUTER_VEC_32F VEC128_32F BLK128x128_32F",
        start=0,
    )
    cuBLASLtError = ArithmeticError

    def __init__(self):
        self.made = []
        self._types = {0: torch.float32, 1: torch.float64, 2: torch.half, 3: torch.int8}
        self._types |= {10: torch.int32, 14: torch.bfloat16, 28: torch.float8_e4m3fn}
        self._types |= {29: torch.float8_e5m2, 33: torch.uint8}
        for kind in ("matmul_desc", "matrix_layout", "matmul_preference"):
            setattr(self, f"{kind}_create", self.create)
            setattr(self, f"{kind}_destroy", lambda handle: None)
            setattr(self, f"{kind}_set_attribute", self._set)

    def create(self, *given):
        self.made.append({"given": given})
        return len(self.made) - 1

    def _set(self, handle, attribute, address, size):
        self.made[handle][attribute.name] = int.from_bytes(
            ctypes.string_at(address, size), "little"
        )

    def get_version(self):
        return 130102

    def MatmulHeuristicResult(self, count):
        return type("Results", (list,), {"ptr": 0})([SimpleNamespace(ptr=0)] * count)

    def matmul_algo_get_heuristic(self, handle, description, a, *rest):
        """It has three choices, and none for f64."""
        ctypes.c_int32.from_address(rest[-1]).value = 3 * (self.made[a]["given"][0] != 1)

    def _by_columns(self, address, layout):
        """As (batches, columns, rows)."""
        layout = self.made[layout]
        kind, rows, columns, pitch = layout["given"]
        each = 2 if kind == 33 else 1
        shape = (layout.get("BATCH_COUNT", 1), columns, rows // each)
        steps = (layout.get("STRIDED_BATCH_OFFSET", 0), pitch // each, 1)
        stored = strided(address, self._types[kind], shape, steps)
        return E2M1[nibbles(stored)] if kind == 33 else stored

    def _scales(self, given, name, lines, k):
        address = given.get(f"{name}_SCALE_POINTER")
        mode = self.MatmulMatrixScale(given.get(f"{name}_SCALE_MODE", 0)).name
        blocks = -(-k // 128)
        if not address:
            return 1
        if "UE" in mode:
            size = int(mode[3:5])
            flat = strided(
                address, torch.uint8, (-(-lines // 128) * -(-k // size // 4) * 512,), (1,)
            )
            kind = torch.float8_e4m3fn if size == 16 else torch.float8_e8m0fnu
            return untiled(flat, lines, k // size).view(kind).float().repeat_interleave(size, 1)
        shape, steps, (tall, wide) = {
            "SCALAR_32F": ((1, 1), (1, 1), (lines, k)),
            "OUTER_VEC_32F": ((lines, 1), (1, 1), (1, k)),
            "VEC128_32F": ((lines, blocks), (1, lines), (1, 128)),
            "BLK128x128_32F": ((-(-lines // 128), blocks), (-(-blocks // 4) * 4, 1), (128, 128)),
        }[mode]
        scales = strided(address, torch.float32, shape, steps)
        return scales.repeat_interleave(tall, 0).repeat_interleave(wide, 1)[:lines, :k]

    def matmul(self, handle, description, alpha, a, of_a, b, of_b, beta, c, of_c, d, of_d, *rest):
        given, out = self.made[description], self._by_columns(d, of_d)
        scalar = self._types[given["given"][1]]
        alpha, beta = (strided(x, scalar, (1,), (1,)).double() for x in (alpha, beta))
        a, b = self._by_columns(a, of_a).double(), self._by_columns(b, of_b).double()
        a, b = (a if given["TRANSA"] else a.mT), (b.mT if given["TRANSB"] else b)
        a, b = (x * self._scales(given, name, *x.shape[1:]) for x, name in ((a, "A"), (b, "B")))
        value = alpha * (b @ a.mT)
        if c not in (0, d):
            value = value + beta * self._by_columns(c, of_c).double()
        epilogue = self.Epilogue(given["EPILOGUE"]).name
        if "BIAS" in epilogue:
            kind = self._types.get(given.get("BIAS_DATA_TYPE"), out.dtype)
            value = value + strided(given["BIAS_POINTER"], kind, out.shape[-1:], (1,))
        activation = {"RELU": "relu", "GELU": "gelu_tanh"}.get(epilogue[:4], "identity")
        out.copy_(TRANSFORMS[activation](value))


_COMPUTE = "COMPUTE_16F COMPUTE_32F COMPUTE_32F_FAST_TF32 COMPUTE_64F COMPUTE_32I"
_LT = CublasLt()
_INTERFACE = SimpleNamespace(
    gemm_tuned=SimpleNamespace(fn=gemm_add, configs=[QuackConfig(208), QuackConfig(128)]),
    prune_invalid_gemm_configs=quack_configs,
)
MODULES = {
    "deep_gemm": DEEP_GEMM,
    "quack": SimpleNamespace(gemm_interface=_INTERFACE),
    "quack.gemm_interface": _INTERFACE,
    "quack.cache.async_compile": SimpleNamespace(CompilePending=SystemExit, pool_scope=nullcontext),
    "quack.gemm_w4": SimpleNamespace(gemm_w4a16=gemm_w4a16, prepare_w4_weight=prepare_w4_weight),
    "nvmath.bindings": SimpleNamespace(cublasLt=_LT),
    "nvmath.bindings.cublasLt": _LT,
    "nvmath.bindings.cublas": SimpleNamespace(ComputeType=IntEnum("Compute", _COMPUTE)),
}
