"""`explain --code`: its programs run, and build the layouts that the kernel's trace recorded."""

import json
import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from support import H100, case
from tileprof.ops.gemm.families.multistage_plan import MultistageKernel
from tileprof.ops.hardware.accesses import offsets
from tileprof.profiles.build.builder import Builder, LocalCompilers
from tileprof.profiles.build.cache import Cache
from tileprof.reports.explain.code.cpp import Cpp
from tileprof.reports.explain.code.dsl import Dsl
from tileprof.reports.explain.code.program import program
from tileprof.reports.explain.facts import Facts, notation

SMALL = "cta_m=64 cta_n=128 stages=3"
LINES = [
    f"gemm A=f32 {SMALL} cta_k=8 warps_m=2 warps_n=2",
    f"gemm A=f64:column B=f64:row op_class=simt {SMALL} cta_k=8 warps_m=1 warps_n=4",
    f"gemm A=tf32 inst_m=16 {SMALL} cta_k=32",
    f"gemm A=f16:column inst_m=16 {SMALL} cta_k=32 smem_layout=padded copy_bytes=8",
    f"gemm A=s8 inst_m=16 {SMALL} cta_k=64",
    f"gemm A=bf16:column inst_m=64 {SMALL} cluster_m=2 swap_ab=0",
    f"gemm A=tf32 inst_m=64 {SMALL} swap_ab=1",
    f"gemm A=e4m3 inst_m=64 {SMALL} swap_ab=0",
    f"gemm B=s4 inst_m=64 {SMALL} cta_k=64 warps_n=2",
    f"gemm B=mxfp4 inst_m=16 {SMALL} cta_k=64 warps_m=4 warps_n=2",
    "gemm m=32 n=32 k=32 batch_count=99 schedule=block",
    "transpose variant=swizzled",
    "transpose variant=tma",
]


@pytest.fixture(scope="module")
def evaluated(cache_dir, tmp_path_factory):
    """Each line's facts, and what its program's objects map to."""
    folder, cases = tmp_path_factory.mktemp("code"), {line: case(line) for line in LINES}
    with closing(Builder(Cache(cache_dir), "sm_90a", LocalCompilers(), 300)) as builder:
        for made in cases.values():
            builder.submit(made.kernel)
        facts = {x: Facts(y, builder.artifact(y.kernel).record, H100) for x, y in cases.items()}
    paths = {line: folder / f"{number}.py" for number, line in enumerate(LINES)}
    for line, path in paths.items():
        path.write_text(program(facts[line], Dsl()))
        Path(f"{path}.record").write_text(json.dumps(facts[line].record))
    command = [
        sys.executable,
        "-P",
        "-Walways",
        Path(__file__).with_name("evaluate_program.py"),
        *paths.values(),
    ]
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": "", "CUTE_DSL_ARCH": "sm_90a"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return {x: (facts[x], json.loads(Path(f"{paths[x]}.json").read_text())) for x in LINES}


@pytest.mark.parametrize("line", [x for x in LINES if " B=s4" in x or " B=mxfp4" in x])
def test_a_narrow_kernel_is_explained(evaluated, line):
    facts, found = evaluated[line]
    assert found["fragments"]["A"].startswith("((4,8")  # It is in the threads' registers.
    assert facts.costs["copy A"].conflicts is None
    assert 0 < facts.diagnosis.microseconds < 100


def held(note, thread, inner=0, vector=1):
    """The coordinates of a thread's values, by the record."""
    origin = offsets(note["layout"], 0)[thread]
    starts = (divmod(origin + value, note["rows"])[::-1] for value in offsets(note["layout"], 1))
    return sorted(
        [row + i * (1 - inner), column + i * inner] for row, column in starts for i in range(vector)
    )


def plain_text(note):
    return f"{notation(note['shape'])}:{notation(note['stride'])}"


def shared_text(note):
    layout = plain_text(note)
    return "S<{},{},{}> o 0 o ".format(*note["swizzle"]) + layout if note["swizzle"][0] else layout


@pytest.mark.parametrize("line", LINES)
def test_the_programs_layouts_are_the_kernels(evaluated, line):
    facts, found = evaluated[line]
    record, kernel = facts.record, facts.case.kernel
    assert found["tiler"] == str(tuple(kernel.tile))
    inputs = "B" if getattr(kernel, "schedule", "") == "narrow" else "AB"  # Its A is packed.
    for name in ("s1",) if line.startswith("transpose") else [f"s{x}" for x in inputs]:
        note = record["shared"][name]
        if note["swizzle"][0] and note["on"] == "pointer":
            layout, pointer, bits = found[name]
            assert "S<{},{},{}>".format(*note["swizzle"]) in pointer
            assert (layout, bits) == (plain_text(note), 8 * note["element"])
        else:
            assert found[name] == shared_text(note)
    for name in inputs if isinstance(kernel, MultistageKernel) else "":
        note, operand = record["accesses"][f"copy {name}"], kernel.input("AB".index(name))
        for thread, coordinates in found[f"copy_{name.lower()}"].items():
            vector = note["bytes"] // operand.dtype.size
            assert coordinates == held(note, int(thread), operand.inner, vector)
    for thread, coordinates in found.get("mma", {}).items():
        assert coordinates == held(record["fragments"]["C"], int(thread))
    assert ("mma" in found or "mma_c" in found) == line.startswith("gemm")


@pytest.mark.skipif("CUTE_INCLUDES" not in os.environ, reason="CUTE_INCLUDES names no headers")
@pytest.mark.parametrize("line", LINES)
def test_the_cpp_program_prints_the_same_layouts(evaluated, line, tmp_path):
    facts, found = evaluated[line]
    (tmp_path / "a.cpp").write_text(program(facts, Cpp()))
    includes = [f"-I{folder}" for folder in os.environ["CUTE_INCLUDES"].split(":")]
    subprocess.run(["g++", "-std=c++17", "-w", *includes, "a.cpp"], cwd=tmp_path, check=True)
    printed = subprocess.check_output([tmp_path / "a.out"], text=True).replace("_", "")
    for name in found.keys() & {"sA", "sB", "s1"}:
        line = next(x for x in printed.splitlines() if x.startswith(f"{name}: "))
        note = facts.record["shared"][name]
        start = f"smemptr[{8 * note['element']}b](unset)" if note["on"] == "pointer" else "0"
        swizzle = "Sw<{},{},{}> o {} o ".format(*note["swizzle"], start) * bool(note["swizzle"][0])
        assert line == f"{name}: {swizzle}{plain_text(note)}"


@pytest.mark.parametrize("line", [x for x in LINES if "inst_m=64" in x])
def test_a_hopper_tiles_swizzle_is_on_the_pointer_in_bytes(evaluated, line):
    facts, found = evaluated[line]
    assert ",4,3>" in found["sB"][1]
    bits = 8 * facts.case.problem.a.dtype.size
    assert f",4,3>{{}},smem_ptr_flag_bits<{bits}>" in "".join(program(facts, Cpp()).split())


def test_two_kernels_show_their_difference(tileprof):
    flags = f"--A=tf32 --inst_m=16 --{SMALL.replace(' ', ' --')} --cta_k=32,16"
    lines = tileprof(f"explain gemm {flags} --code").out.splitlines()
    assert {"-CTA_K = 32  # --cta_k", "+        cute.make_swizzle(2, 2, 3),"} <= set(lines)
    assert "import os" not in "".join(lines[6:])
    assert (
        "+constexpr int CTA_K = 16;  // --cta_k" in tileprof(f"explain gemm {flags} --code=cpp").out
    )
