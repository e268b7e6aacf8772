"""Real kernels, compiled with no GPU."""

import re

import pytest

from support import (
    H100,
    accepted,
    case,
    draw_block,
    draw_cast,
    draw_k_grouped,
    draw_multistage,
    draw_narrow,
    draw_permute,
    draw_transpose,
    draw_wgmma,
    with_fusions,
)
from tileprof.ops.gemm.explain.remedies import analysis
from tileprof.ops.gemm.families.catalog import FAMILIES
from tileprof.ops.hardware.targets import TARGETS, known_cards
from tileprof.profiles.build.builder import Builder, LocalCompilers
from tileprof.profiles.build.cache import Cache
from tileprof.reports.explain.facts import Facts
from tileprof.reports.explain.findings import findings
from tileprof.reports.explain.outline import Explanation
from tileprof.reports.explain.page import page
from tileprof.reports.explain.why import Why

FUSED = [
    "gemm scale_vec_size_n=1 cta_m=64 cta_n=64",
    "gemm scales=block bias=n d_transform=swiglu cta_m=16 cta_n=64 swap_ab=1",
    "gemm scales=row bias=m d_transform=gelu cta_m=64 cta_n=64 cluster_k=3",
    "gemm A=s8 scales=tensor bias=n d_transform=silu cta_m=32 cta_n=32 inst_m=16",
    "gemm m=24 n=17 k=9 batch_count=9 schedule=block bias=n d_transform=gelu_tanh",
]
DRAWN = (
    accepted(draw_wgmma, 8, 0)
    + accepted(with_fusions(draw_wgmma), 3, 0)
    + accepted(draw_k_grouped, 1, 0)
    + FUSED
    + accepted(draw_multistage, 8, 0)
    + accepted(draw_block, 8, 0)
    + accepted(draw_narrow, 4, 0)
    + accepted(draw_transpose, 16, 0)
    + accepted(draw_permute, 6, 0)
    + accepted(draw_cast, 3, 0)
)
FIRST_EXAMPLES = [
    "gemm m=4096 n=4096 k=4096 A=bf16:row B=bf16:column",
    "gemm m=4096 n=4096 k=4096 cta_m=256 cta_n=128 cta_k=32 stages=3",
    "transpose m=2048 n=4096 dtype=f32",
    "transpose m=2047 n=4097 dtype=f16",
    "gemm m=24 n=17 k=9 batch_count=100000",
]


def built(folder, arch, kernels):
    cache = Cache(folder)
    builder = Builder(cache, arch, LocalCompilers(), 300)
    try:
        futures = [builder.submit(kernel) for kernel in kernels]
        assert [future.result().failure for future in futures] == [""] * len(kernels)
    finally:
        builder.close()
    return [cache.load(kernel, arch) for kernel in kernels]


def planned_bytes(kernel):
    if hasattr(kernel, "shared_bytes"):
        return kernel.shared_bytes
    return FAMILIES[kernel.schedule].shared_bytes(kernel)


def test_what_the_rules_accept_compiles_in_the_shared_memory_that_they_count(cache_dir):
    kernels = [case(line).kernel for line in DRAWN]
    records = [artifact.record for artifact in built(cache_dir, "sm_90a", kernels)]
    assert [record["shared_bytes"] for record in records] == list(map(planned_bytes, kernels))
    for line, record in zip(DRAWN, records, strict=True):
        facts = Facts(case(line), record, H100)
        explained = Explanation(
            "",
            facts,
            Why(facts, facts.diagnosis.causes, None),
            findings(facts, rebuild=lambda changes: None),
        )
        assert 1 <= explained.as_json()["conflicts"] <= 32
        assert "<svg" in page([explained])


def test_remedies_pad_both_halves_of_a_gate_and_take_no_scale_for_its_matrix():
    gated = analysis(case("gemm n=4112 A=bf16 D=e4m3 d_transform=swiglu"), H100)
    assert {"n": 4128} in gated.remedies("sectors", "store D")
    assert analysis(case("gemm scales=row"), H100).remedies("sectors", "read SCALE_A") == []


@pytest.mark.parametrize("arch", ["sm_80", "sm_86", "sm_89", "sm_90a", "sm_100a", "sm_120a"])
def test_the_first_examples_build_for_every_target_without_spills(cache_dir, arch):
    kernels = [case(line, known_cards(TARGETS[arch])[0]).kernel for line in FIRST_EXAMPLES]
    artifacts = built(cache_dir, arch, kernels)
    for artifact in artifacts:
        assert f".target {arch}" in artifact.ptx
        assert artifact.record["shared_bytes"] <= TARGETS[arch].shared_bytes
        assert artifact.record["spill_bytes"] == 0
    assert ("wgmma.mma_async" if arch == "sm_90a" else "mma.sync") in artifacts[0].ptx


def test_no_arithmetic_on_sums_comes_before_their_wait(cache_dir):
    """The compiler does not know that wgmma writes them late, and would move it there."""
    line = "gemm B=s4 cta_m=16 cta_n=128 cta_k=128 warps_k=1 stages=4 cluster_k=2"
    (artifact,) = built(cache_dir, "sm_90a", [case(line).kernel])
    *_, last = re.finditer(r"wgmma\.mma_async\S+\s+\{(.*?)\}", artifact.ptx, re.DOTALL)
    before_the_wait, _ = artifact.ptx[last.end() :].split("wgmma.wait_group.sync.aligned \t0", 1)
    assert not re.findall(r"(?:mul|fma)\.(?:rn\.)?f32", before_the_wait)


def test_flags_reach_the_code(cache_dir):
    lines = {
        "schedule=pingpong cta_m=64 cta_n=72 cluster_n=2 swap_ab=0": (
            "m64n72k16",
            "multicast::cluster",
            "stmatrix",
            "cp.async.bulk.tensor.3d.global.shared",
        ),
        "inst_m=16 inst_k=8 accum=f16 copy_bytes=8 cta_m=32 cta_n=32 use_pdl=1": (
            "m16n8k8.row.col.f16",
            "cp.async.ca",
            "ldmatrix",
            "griddepcontrol.wait",
        ),
    }
    artifacts = built(cache_dir, "sm_90a", [case(f"gemm {line}").kernel for line in lines])
    for artifact, instructions in zip(artifacts, lines.values(), strict=True):
        assert [word for word in instructions if word not in artifact.ptx] == []
