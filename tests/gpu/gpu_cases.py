"""The kernels that the GPU tests run. `python tests/gpu/gpu_cases.py` builds them, with no GPU."""

import random
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from blocker import BLOCKER

import tileprof as api
from support import (
    PASTED,
    accepted,
    case,
    cases,
    draw_block,
    draw_cast,
    draw_column_scaled,
    draw_grouped,
    draw_k_grouped,
    draw_multistage,
    draw_narrow,
    draw_permute,
    draw_transpose,
    draw_view,
    draw_wgmma,
    requests,
    with_fusions,
    with_pitches,
)
from tileprof.ops.gemm.choose import any_m
from tileprof.ops.hardware.targets import TARGETS, known_cards
from tileprof.ops.transpose.call.permute import view_problem
from tileprof.ops.transpose.request import TransposeRequest
from tileprof.profiles.build.builder import Builder, LocalCompilers
from tileprof.profiles.build.cache import Cache
from users_kernels import USERS_KERNELS

HOPPER = known_cards(TARGETS["sm_90a"])
TILE = "cta_m=128 cta_n=128 cta_k=64 stages=4 cluster_m=2 cluster_n=1 swap_ab=0 consumers=2"
COOPERATIVE = f"schedule=cooperative {TILE}"
FAULTY = f"gemm m=264 n=392 k=512 batch_count=2 {COOPERATIVE}"
TIMED = f"gemm m=4096 n=4096 k=4096 A=bf16 {COOPERATIVE}"

ANY_PITCH = "naive_read,naive_write,smem,padded,swizzled,two_tile,realigned"

DRAWN = (
    accepted(draw_wgmma, 110, 1)
    + accepted(draw_multistage, 100, 1)
    + accepted(draw_block, 60, 1)
    + accepted(with_fusions(draw_wgmma), 130, 2)
    + accepted(with_fusions(draw_multistage), 30, 2)
    + accepted(with_fusions(draw_block), 16, 2)
    + accepted(draw_grouped, 70, 3)
    + accepted(with_pitches(draw_wgmma), 30, 4)
    + accepted(with_pitches(with_fusions(draw_wgmma)), 16, 5)
    + accepted(with_pitches(draw_multistage), 16, 4)
    + accepted(with_pitches(draw_block), 10, 4)
    + accepted(with_pitches(draw_grouped), 10, 4)
    + accepted(draw_k_grouped, 16, 7)
    + accepted(with_pitches(draw_k_grouped), 4, 8)
    + accepted(draw_column_scaled, 10, 9)
    + accepted(draw_narrow, 120, 6)
    + accepted(draw_transpose, 80, 1)
    + accepted(draw_permute, 120, 1)
    + accepted(draw_cast, 40, 1)
)

# No kernel flags: the choice for each of these must be right.
ANY_PROBLEM = [
    "gemm m=1 n=105 k=107",
    "gemm m=12 n=50 k=5",
    "gemm m=16 n=1000 k=2048 A=f32:row B=f32:row",
    "gemm m=1088 n=2048 k=2048 A=e4m3",
    "gemm m=3088 n=1 k=4736 A=e4m3",
    "gemm m=16840 n=160 k=16840 A=e4m3",
    "gemm m=64 n=128 k=256 batch_count=32",
    "gemm m=1 n=1 k=1 A=f16,tf32,f32,f64,e5m2,s8",
    "gemm m=301 n=203 k=107 A=bf16:column,tf32:column,f64:column,e4m3:column,s8:column B=*:row",
    "gemm m=520 n=264 k=304 A=e4m3 B=e5m2 C=f32:column D=e4m3:row beta=0.5",
    "gemm m=200 n=136 k=48 A=s8 C=f32 D=s32 alpha=0.25 beta=2",
    "gemm m=8 n=8 k=8 batch_count=70000 A=f16,f32",
    "gemm m=2048 n=5001 k=1023 A=bf16",
    "gemm m=1433,3584 n=1024 k=2048 A=e5m2:column B=e4m3:row scales=tensor",
    "gemm m=256 n=256 k=500000 A=bf16",
    "transpose m=1,1021 n=1,2053 dtype=u8,f16,f32,f64",
    "transpose m=2048 n=4096 dtype=u8,f16,f32,f64",
    "transpose m=4 n=4 batch_count=70000",
]

GIVEN_FLAGS = [
    "gemm " + PASTED.replace("\\", " "),
    "gemm m=1536 n=1 k=3840 A=s8 split_k_slices=1:6 split_k_mode=serial,parallel",
    "gemm m=1536 n=1 k=3840 A=s8 split_k_slices=1:6 split_k_mode=serial,parallel inst_m=16",
    f"gemm m=1000 n=520 k=328 A=f16:row,f16:column B=*:row,*:column C=*:row,*:column {COOPERATIVE}",
    f"gemm m=3000 n=5008 k=64,200,2000 split_k_mode=serial,stream {COOPERATIVE}",
    f"gemm m=3000 n=5008 k=200 alpha=2 beta=1 split_k_mode=serial,stream schedule=pingpong {TILE}",
    f"gemm m=264 n=400 k=200 A=bf16 bias=n d_transform=swiglu_clamped {COOPERATIVE}",
    # Block scales by bulk copies and by lanes, in whole tiles and past the ends of m and of k.
    *(
        f"gemm m=256,300,301 n=400 k=128,1408 scales=block cta_k=128,256 {flags}"
        for flags in (
            "schedule=cooperative swap_ab=0,1 cta_m=128 cta_n=128 cluster_m=2",
            "schedule=pingpong swap_ab=0 cta_m=64 cta_n=64",
        )
    ),
    "gemm n=400 k=640 group_sizes=8+130+2+256+1+64 scales=block swap_ab=0,1 cta_m=64 cta_n=64",
    # Few f64 sums a warp and many warps, so that each instruction depends closely on the last.
    "gemm m=400 n=1384 k=96 A=f64 inst_m=8 warps_m=3 warps_n=3 cta_m=24,48 cta_n=24:72:24 cta_k=12",
    "gemm m=400 n=1384 k=96 A=f64 inst_m=16 warps_m=3 warps_n=3 cta_m=48 cta_n=24:72:24 cta_k=4,12",
    # More than 2^31 elements in D, and in A.
    f"gemm m=65544 n=32776 k=64 {COOPERATIVE}",
    f"gemm m=65544 n=64 k=32776 {COOPERATIVE}",
    "gemm m=65544 n=32776 k=64 inst_m=16 cta_m=128 cta_n=128",
    "gemm m=65544 n=64 k=32776 inst_m=16 cta_m=128 cta_n=128",
    "transpose m=65384 n=65384 dtype=u8",
    f"transpose m=65384 n=65384 dtype=u8 variant={ANY_PITCH}",
    f"transpose m=1,1021 n=1,2053 dtype=u8,f16,f32 variant={ANY_PITCH}",
    "transpose m=1000 n=520 dtype=f16 variant=two_tile cta_m=64,128 cta_n=64,128,256",
    "transpose m=65536 n=40976 dtype=u8 variant=prefetched,banded",
    "transpose m=1040 n=2448 batch_count=9 dtype=u8,f16,f32,f64 variant=prefetched,banded",
    "transpose m=50257 n=301 batch_count=2 dtype=u8,f16,f32,f64 variant=realigned",
    "transpose m=40000,1040 n=528 dtype=u8 variant=vectorized cta_m=128 cta_n=128",
    # More than 2^31 elements, and more than 2^32 bytes.
    "transpose shape=11000x197x17x64 perm=0,2,3,1 dtype=f16 variant=staged",
    "transpose shape=3x1500000001 perm=1,0 dtype=u8",
    "transpose shape=1100x1000x2048 perm=1,0,2 dtype=f16 variant=direct",
    "transpose m=65552 n=32784 out_dtype=fe4m3 scales=block",
    "gemm m=32 n=32 k=32 batch_count=2200000 schedule=block",
    *(
        f"gemm m=520 n=264 k=1000 beta=1 dist={dist} {kind}"
        for dist in (
            "uniform",
            "gaussian,mean:1,scale:-1,pnzA:0.5",
            "sequential,delta:0.01",
            "identity",
        )
        for kind in ("A=f16,tf32,f32,f64,e4m3,s8", "accum=f16")
    ),
]

# Tiles with every number of rows inside the matrix. The last have several waves, and a short k.
EDGES = [
    *(
        f"gemm m=1:290:9 n=139 k=1040 D=f32 schedule=cooperative cta_m=128 cta_n=96 {flags}"
        for flags in (
            "swap_ab=0 cta_k=48,128 cluster_m=1 cluster_n=1",
            "swap_ab=0 cta_k=64 cluster_m=2 cluster_n=2",
            "A=e4m3 swap_ab=0 cta_k=128 cluster_m=1 cluster_n=2 cluster_k=2",
        )
    ),
    "gemm m=1:290:9 n=136 k=1040 batch_count=2 swap_ab=1 cta_m=136 cta_n=128 cluster_m=2",
    f"gemm m=1:290:29 n=20008 k=64,520 beta=0,1 schedule=pingpong,cooperative {TILE}",
]

GROUPED = [
    "gemm m=700 n=256 k=512 A=bf16 num_groups=1,2,31,32,33,128,512,1024",
    "gemm n=264 k=200 A=bf16 group_sizes=0+0+3000+0,1+1+1+1+1,0+1,127+1+129+0+256",
    "gemm m=512 num_groups=512 group_sizes=even n=64 k=64 bias=n",
    "gemm m=3000 num_groups=9 n=512 k=384 scales=row,block bias=n d_transform=identity,swiglu",
    f"gemm m=3000 num_groups=9 n=264 k=200 D=f16:row,f16:column beta=0,1 {COOPERATIVE}",
    "gemm m=200 num_groups=80 n=4096 k=7168 A=bf16",  # More than 2^31 elements in B.
]
# Views of wider matrices. Each has a baseline, whose name comes first.
PITCHED = [
    ("cuBLAS", "gemm m=512 n=520 k=4095 A=bf16 lda=4096 ldb=4096"),
    ("cuBLAS", f"gemm m=264 n=391 k=201 lda=208 ldb=256 ldd=400 batch_count=1,3 {COOPERATIVE}"),
    ("cuBLAS", f"gemm m=264 n=392 k=200 lda=201 ldb=203 ldd=393 {COOPERATIVE}"),
    ("cuBLAS", f"gemm m=264 n=392 k=200 beta=0.5 ldc=408 ldd=400 {COOPERATIVE}"),
    ("cuBLAS", "gemm m=263 n=391 k=201 A=f16:column:272 B=f16:row:400 D=f16:column:264"),
    ("cuBLAS", "gemm m=101 n=71 k=201 A=f32:row:204 B=f32:column:203 ldd=72"),
    ("cuBLAS", "gemm m=256 n=272 k=528 A=e4m3:row:544 B=e4m3:column:1024"),
    ("cuBLAS", "gemm m=32 n=32 k=32 lda=40 ldb=64 ldd=48 batch_count=100 schedule=block"),
    ("cuBLASLt", f"gemm m=264 n=392 k=200 lda=208 bias=n {COOPERATIVE}"),
    ("cuBLAS + pointwise", f"gemm m=264 n=392 k=200 ldd=400 bias=n {COOPERATIVE}"),
    ("_grouped_mm", "gemm m=700 n=256 k=512 A=bf16 num_groups=8 lda=520 ldb=576"),
]
ROUTED = [
    f"gemm m=600 num_groups=40 n=256 k=256 A=bf16 use_pdl=1 {flags}"
    for flags in (COOPERATIVE, f"schedule=pingpong {TILE}", "swap_ab=1 cta_m=24 cta_n=64")
]
TRACED = [
    f"gemm m=2048 n=4096 k=1024 {flags}"
    for flags in (COOPERATIVE, f"schedule=pingpong {TILE}", f"split_k_slices=2 {COOPERATIVE}")
]

# What other targets choose, run here.
OTHER_TARGETS = [
    (line, known_cards(target)[0])
    for target in map(TARGETS.get, ("sm_80", "sm_86", "sm_89", "sm_100a", "sm_120a"))
    for line in (
        "gemm m=2048 n=2048 k=1024 A=bf16,tf32,f32,f64,s8",
        "gemm m=16 n=1000 k=4098",
        "gemm m=1,200 n=2048 k=2880 B=s4,mxfp4",
    )
]

# Where a dropped k-tile is hardest to see.
HARD_TO_CHECK = [
    "gemm m=256 n=256 k=16384 accum=f16 inst_m=16 cta_m=64 cta_n=64",
    "gemm m=256 n=256 k=16384 accum=f16 inst_m=64 cta_m=64 cta_n=64",
    "gemm m=256 n=256 k=16384 A=e4m3 D=e4m3 fast_accum=0,1 cta_m=64 cta_n=64",
    "gemm m=256 n=256 k=16384 A=s8 D=s8 cta_m=64 cta_n=64",
    "gemm m=256 n=256 k=500000 cta_m=64 cta_n=64",
]

REPEATABLE = [
    f"gemm m=512 n=512 k=8192 split_k_slices=7 split_k_mode=serial,parallel {COOPERATIVE}",
    f"gemm m=2304 n=2048 k=4096 split_k_mode=stream {COOPERATIVE}",
    f"gemm m=512 n=512 k=8192 cluster_k=3 {COOPERATIVE}",
    "gemm m=512 n=512 k=8192 split_k_slices=7 inst_m=16 cta_m=128 cta_n=128",
]

# While another stream holds SMs. Each has more blocks than there are free SMs then.
CROWDED = [
    f"gemm m=2304 n=2048 k=4096 split_k_mode=stream {COOPERATIVE}",
    f"gemm m=2304 n=2048 k=4096 split_k_mode=stream beta=1 schedule=pingpong {TILE}",
    f"gemm m=512 n=512 k=8192 split_k_slices=8 split_k_mode=serial beta=1 {COOPERATIVE}",
    f"gemm m=1024 n=1024 k=8192 split_k_slices=7 split_k_mode=serial schedule=pingpong {TILE}",
    "gemm m=512 n=512 k=8192 split_k_slices=8 split_k_mode=serial "
    + COOPERATIVE.replace("cluster_m=2", "cluster_m=1"),
]

# One small case of each family, for compute-sanitizer.
SANITIZED = [
    f"gemm m=264 n=392 k=200 beta=0,1 {COOPERATIVE}",
    f"gemm m=216 n=184 k=520 {COOPERATIVE}",  # Strips that overlap.
    f"gemm m=264 n=391 k=201 schedule=pingpong {TILE}",
    f"gemm m=264 n=391 k=201 lda=203,208 ldb=208 ldd=400 {COOPERATIVE}",
    "gemm m=264,131 n=391 k=201 A=e4m3:column,tf32:column B=*:row cta_m=64 cta_n=64 inst_m=64",
    f"gemm m=264 n=392 k=520 split_k_slices=3 split_k_mode=serial,parallel {COOPERATIVE}",
    f"gemm m=264 n=392 k=520 split_k_mode=stream {COOPERATIVE}",
    f"gemm m=264 n=392 k=520 cluster_k=3 use_pdl=1 bias=n {COOPERATIVE}",
    f"gemm m=264 n=392 k=200 beta=1 use_pdl=1 schedule=pingpong {TILE}",
    "gemm m=72 n=400 k=384 scales=block swap_ab=0 cta_m=64 cta_n=64 cta_k=256",
    "gemm m=70 n=400 k=400 scales=block bias=n d_transform=swiglu swap_ab=0,1 cta_m=64 cta_n=64",
    f"gemm group_sizes=0+130+1+0+70 n=136 k=200 bias=n beta=0,1 {COOPERATIVE}",
    f"gemm group_dim=k group_sizes=0+130+1+0+70+0 m=136 n=200 beta=0,1 {COOPERATIVE}",
    "gemm m=90 num_groups=70 n=144 k=256 scales=row,block swap_ab=0,1 cta_m=64 cta_n=64",
    "gemm m=100 n=72 k=200 inst_m=16 cta_m=64 cta_n=64 warps_k=2 split_k_slices=1,2",
    "gemm m=101 n=71 k=201 A=f32,s8:column beta=1 cta_m=64 cta_n=64",
    "transpose m=101,256 n=272 dtype=u8,f32 cta_m=64 cta_n=64 threads=128",
    "transpose m=112 n=272 dtype=u8,f32 variant=all cta_m=32 cta_n=64",
    "transpose m=301 n=271 dtype=u8,f16 variant=realigned cta_m=128 cta_n=128",
    "transpose m=272 n=4368 batch_count=2 variant=prefetched,banded",
    "transpose m=2064 n=2448 dtype=u8 variant=banded cta_m=128 cta_n=64",
    "transpose m=512 n=528 dtype=u8 variant=prefetched cta_m=256 cta_n=256",
    "transpose shape=5x77x3x131 perm=2,0,3,1 dtype=u8,f32 variant=staged,direct",
    "transpose m=130,256 n=272 out_dtype=fe4m3 scales=tensor,block",
    "gemm m=24,32 n=17,32 k=9,32 batch_count=11 A=f16,f32 beta=1 schedule=block",
]


# Rows for the Python API.
SKINNY = f"gemm m=128 n=512 k=4096 A=bf16 split_k_slices=8 split_k_mode=serial {COOPERATIVE}"
TAKEN_HOME = [
    SKINNY,
    f"gemm m=256 n=264 k=520 beta=0,0.5 alpha=2 {COOPERATIVE}",
    "gemm m=16 n=264 k=520 schedule=cooperative swap_ab=1 cta_m=16 cta_n=64 beta=1 C=f32:column",
    f"gemm m=256 n=263 k=519 batch_count=3 {COOPERATIVE}",
    "gemm m=256 n=264 k=520 A=f32 cta_m=64 cta_n=64 split_k_slices=3",
    "gemm m=256 n=264 k=528 A=e4m3 D=f32 cta_m=64 cta_n=64",
    "gemm m=32 n=32 k=32 batch_count=3 schedule=block",
    "transpose m=256 n=528 dtype=f16 variant=vectorized,tma,realigned,padded,prefetched,banded",
]

# Square layers that feed each other, in every way that a Hopper kernel can end.
CHAINED = [
    f"gemm m=96 n=1024 k=1024 A=bf16 {flags}"
    for flags in (
        "cta_m=96 cta_n=64 swap_ab=1 split_k_slices=1",
        f"cluster_k=4 {COOPERATIVE}",
        f"split_k_slices=4 split_k_mode=parallel {COOPERATIVE}",
        f"schedule=pingpong {TILE}",
        f"split_k_slices=4 split_k_mode=serial {COOPERATIVE}",
        f"split_k_mode=stream {COOPERATIVE}",
    )
]
WITH_NAN = [
    f"gemm m=64 n=64 k=64 A=bf16 d_transform={name} {flags}"
    for name, flags in (
        *((name, "inst_m=16") for name in ("relu", "gelu", "silu")),
        *((name, "inst_m=64") for name in ("relu", "gelu_tanh", "swiglu")),
    )
]
# The rows of each part of a weight. Three tiles in clusters of two leave a block past the end.
_SWAPPED = "swap_ab=1 cta_m=24 cta_n=64 cta_k=64 stages=6 split_k_slices=1 cluster_k=1"
IN_PARTS = [
    (sizes, f"gemm m={m} n={sum(sizes)} k=520 A=bf16 {flags}")
    for sizes, m, flags in (
        ((512, 128, 256), 300, f"bias=n split_k_slices=1 {COOPERATIVE}"),
        ((128, 128, 128), 140, COOPERATIVE.replace("m=2 cluster_n=1", "m=1 cluster_n=2")),
        ((4096, 1024), 1000, f"split_k_mode=stream {COOPERATIVE}"),
        ((256, 128), 100, f"cluster_k=2 {COOPERATIVE}"),
        ((256, 64, 64), 19, f"use_pdl=1 {_SWAPPED}"),
        ((264, 264), 19, f"d_transform=swiglu bias=n {_SWAPPED}"),
        ((4104, 4104), 700, f"d_transform=swiglu bias=n {COOPERATIVE}"),
        ((4104, 4104), 700, f"d_transform=swiglu schedule=pingpong {TILE}"),
    )
]
CASTS = [f"transpose m=256 n=512 out_dtype=fe4m3 scales={scales}" for scales in ("tensor", "block")]
OF_CASTS = "gemm m=256 n=128 k=512 A=e4m3 D=f32 scales=block"
SCALED = "gemm m=72 n=256 k=512 scales=tensor,row,block bias=n"

# Packed weights. The first two read the same ones, with wgmma and with mma.sync.
NARROW_TILE = "cta_m=16 cta_n=128 cta_k=128 inst_m=64 warps_n=2 warps_k=1 stages=4"
INT4 = "gemm m=16 n=264 k=512 A=bf16 B=s4 scale_vec_size_k=32"
PACKED = [
    f"{INT4} {NARROW_TILE} split_k_mode=serial split_k_slices=2",
    f"{INT4} cta_m=16 cta_n=64 inst_m=16",
]
GPT_OSS = (
    "gemm m=40 n=272 k=2880 B=mxfp4 num_groups=4 bias=n d_transform=swiglu_clamped " + NARROW_TILE
)
ZERO_POINTS = f"gemm m=16 n=384 k=256 B=u4 scale_vec_size_k=32 zero_points=1 {NARROW_TILE}"
# The calls of `tileprof.linear`, by the checkpoint's format.
PACKED_LINEAR = {
    "gptq act-order": "gemm m=5 n=272 k=512 A=f16 B=u4 scale_vec_size_k=32 zero_points=1 bias=n "
    "d_transform=swiglu",
    "modelopt": "gemm m=40 n=264 k=512 B=nvfp4",
    "fp8 in blocks": "gemm m=256 n=264 k=256 A=bf16 B=e4m3 scales=group",
}


def packed_kernels():
    for card in HOPPER:
        yield from (case(line, card).kernel for line in (*PACKED, GPT_OSS, ZERO_POINTS))
        yield case(ZERO_POINTS, card).with_timeline().kernel
        for line in PACKED_LINEAR.values():
            yield next(any_m.ranked(requests(line)[0].problem, [], card, None)).kernel


def loaded_for_any_m(arch=None):
    rows = api.profile(m=[16, 128], n=1024, k=2048, A="bf16", mode="enumerate", arch=arch)
    return api.load(rows, m=range(1, 513))


def views(device):
    """Tensors of many strides, each with a permutation, for `tileprof.permute`."""
    import torch

    rng = random.Random(0)
    yield torch.ones(8, 16, 7, 7, device=device), (0, 2, 3, 1)
    for _ in range(40):
        yield draw_view(rng, device, 3_000_000)


def permute_kernels():
    problems = [view_problem(x.permute(perm)) for x, perm in views("cpu")]
    return {next(TransposeRequest(x).ranked(card)).kernel for x in problems for card in HOPPER}


def all_kernels():
    lines = [
        FAULTY,
        TIMED,
        *DRAWN,
        *ANY_PROBLEM,
        *GIVEN_FLAGS,
        *EDGES,
        *GROUPED,
        *(line for _, line in PITCHED),
        *(line for _, line in IN_PARTS),
        *CROWDED,
        *ROUTED,
        *TRACED,
        *HARD_TO_CHECK,
        *REPEATABLE,
        *SANITIZED,
        *TAKEN_HOME,
        *CHAINED,
        *WITH_NAN,
        SCALED,
        *CASTS,
        OF_CASTS,
    ]
    pairs = [*((line, card) for line in lines for card in HOPPER), *OTHER_TARGETS]
    kernels = dict.fromkeys(x.kernel for line, card in pairs for x in cases(line, card))
    traced = (x.with_timeline().kernel for line in TRACED for x in cases(line))
    return [*kernels, *traced, *packed_kernels(), *permute_kernels(), *USERS_KERNELS, BLOCKER]


def main():
    cache = Cache()
    builder = Builder(cache, "sm_90a", LocalCompilers(), 300)
    try:
        builds = {kernel: builder.submit(kernel) for kernel in all_kernels()}
        print(f"Building {len(builds)} kernels into {cache.folder}", flush=True)
        failures = [
            f"{k.name}: {b.result().failure}" for k, b in builds.items() if b.result().failure
        ]
    finally:
        builder.close()
    for card in HOPPER:
        loaded_for_any_m(card.name)
    cache.make_portable()
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
