"""Each adapter passes both checks, with a stand-in for its library."""

import sys
from dataclasses import replace

import pytest
import torch

import stand_ins
from faulty_bench import FaultyCpu
from support import H100, pretend_device, requests
from tileprof.ops.gemm.operation import GEMM
from tileprof.ops.gemm.peers import inductor
from tileprof.ops.hardware.targets import TARGETS
from tileprof.ops.peer import Adapter, Unsupported
from tileprof.profiles.peers.cases import NotSupported, PeerCase
from tileprof.profiles.settings import Settings

SIZES = "m=40 n=144 k=160"
GROUPS = "n=48 k=160 group_sizes=130+0+7"


@pytest.fixture(autouse=True)
def libraries(monkeypatch):
    for name, module in stand_ins.MODULES.items():
        monkeypatch.setitem(sys.modules, name, module)


def problem(flags):
    return requests(f"gemm {SIZES} {flags}" if " k=" not in flags else f"gemm {flags}")[0].problem


def outcome(name, p):
    bench = FaultyCpu(pretend_device(), None)
    bench.open(p, Settings(workspace_count=2))
    return bench.check((PeerCase(p, name), None))


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("cublaslt", "A=f16:column B=f16:row lda=48 alpha=2 beta=-1"),
        ("cublaslt", "A=bf16 D=f32:column batch_count=3 bias=m d_transform=relu"),
        ("cublaslt", "A=s8"),
        ("cublaslt", "A=e4m3 B=e5m2 scales=tensor bias=n d_transform=gelu_tanh fast_accum=true"),
        ("cublaslt", "A=e4m3 scales=row"),
        ("cublaslt", "A=e4m3 scales=block"),
        ("cublaslt", "A=e4m3 scales=micro"),
        ("cublaslt", "A=nvfp4 alpha=0.5"),
        ("quack", "A=bf16 alpha=2 beta=3 bias=n batch_count=2"),
        ("quack", f"{GROUPS} A=bf16 bias=n"),
        ("quack", "m=40 n=48 k=137 group_sizes=130+0+7 group_dim=k D=f32 beta=1"),
        ("quack", "m=64 n=128 k=256 B=s4 scale_vec_size_k=32 alpha=2"),
        ("quack", "m=64 n=128 k=256 B=s4 zero_points=true"),
        ("quack", "m=64 n=128 k=256 B=u4 zero_points=true"),
        ("quack", "m=64 n=128 k=256 B=mxfp4"),
        ("deepgemm", "A=bf16"),
        ("deepgemm", "A=e4m3 scales=block"),
        ("deepgemm", f"{GROUPS} A=e4m3 scales=block"),
        ("deepgemm", "n=48 k=64 group_sizes=128+0+256 A=bf16"),
    ],
)
def test_an_adapter_gives_its_library_the_problem(name, flags):
    p = problem(flags)
    assert not GEMM.peers[name].lacks(p, TARGETS["sm_100a"] if p.is_microscaled else H100.target)
    found = outcome(name, p)
    assert (found.disposition, found.reason, found.warning) == ("passed", "", "")


def test_the_fastest_of_cublaslts_choices_is_its_row():
    cells = outcome("cublaslt", problem("")).cells
    assert cells["Operation"] == "cublaslt_choice_2_of_3"
    assert cells["PeerVersion"].endswith("cuBLASLt 13.1.2")
    with pytest.raises(NotSupported, match="no algorithm"):
        outcome("cublaslt", problem("A=f64"))


@pytest.mark.parametrize(
    "flags",
    [
        "A=bf16 bias=m d_transform=gelu alpha=2 beta=1 c_transform=abs",
        "bias=n d_transform=swiglu_clamped batch_count=2",
        "A=s8",
        "A=e4m3 scales=row bias=n",
        f"{GROUPS} A=bf16 d_transform=silu",
    ],
)
def test_inductor_is_given_the_problems_formula(flags, monkeypatch):
    def adapt(p, _, tensors):
        names = [name for name in tensors if name != "out"]
        ways = {"eager": lambda t: lambda: inductor.formula(p, names, *map(t.get, names))[0]}
        return Adapter(ways, returns_result=True)

    monkeypatch.setitem(GEMM.peers, "triton", replace(inductor.TRITON, module="torch", adapt=adapt))
    assert not inductor.TRITON.lacks(p := problem(flags), H100.target)
    assert outcome("triton", p).reason == ""


def test_no_row_times_cublas_as_triton():
    template = "triton_tem_fused_mm_0.run(arg0, arg1, buf0)"
    assert inductor.template_in(template) == "triton_tem_fused_mm_0"
    for code in ("triton_poi_fused_0.run(arg0)", f"{template}\nextern_kernels.bmm(arg0, arg1)"):
        with pytest.raises(Unsupported):
            inductor.template_in(code)


def test_a_library_that_does_not_import_is_not_supported(monkeypatch):
    monkeypatch.setitem(sys.modules, "deep_gemm", None)
    with pytest.raises(NotSupported, match="cannot be imported"):
        outcome("deepgemm", problem("A=bf16"))


@pytest.mark.parametrize("name", GEMM.peers)
@pytest.mark.parametrize("target", ["sm_80", "sm_90a", "sm_100a"])
def test_no_flag_of_the_problem_is_dropped(name, target):
    for flags in ("A=bf16 a_transform=abs", "A=bf16 B=nvfp4", f"{GROUPS} A=f32"):
        assert GEMM.peers[name].lacks(problem(flags), TARGETS[target])


@pytest.mark.parametrize(
    "flags", ["A=e5m2 B=e4m3 scales=micro", "A=mxfp4 batch_count=2", "A=nvfp4"]
)
@pytest.mark.parametrize("fault", ["", "swapped halves", "shifted scales", "last block"])
def test_the_checks_of_microscaled_problems_bite(flags, fault, monkeypatch):
    def values(stored, scales, is_a):
        if stored.dtype != torch.uint8:
            each = stored.double()
        else:
            each = stand_ins.E2M1[stand_ins.nibbles(stored)].double()
        if is_a and fault == "swapped halves":
            each = each.unflatten(-1, (-1, 2)).flip(-1).flatten(-2)
        if is_a and fault == "last block":
            each[..., -16:] = 0
        factors = 2.0 ** (scales.double() - 127) if scales.dtype == torch.uint8 else scales.double()
        factors = factors.roll(int(is_a and fault == "shifted scales"), -1)
        return each * factors.repeat_interleave(each.shape[-1] // scales.shape[-1], -1)

    def multiply(a, b, out, scale_a, scale_b):
        return out.copy_(values(a, scale_a, True) @ values(b.mT, scale_b.mT, False).mT)

    def adapt(*_):
        return Adapter({"plain": lambda t: lambda: multiply(**t)})

    monkeypatch.setitem(GEMM.peers, "triton", replace(inductor.TRITON, module="torch", adapt=adapt))
    p = problem(flags)
    assert outcome("triton", p).disposition == ("incorrect" if fault else "passed")
    if not fault:  # The check in an emitted script agrees.
        out = torch.empty(p.call_shape(p.storage["d"], p.batch > 1), dtype=torch.bfloat16)
        scope = {"torch": torch, "kernel": lambda a, b, **scales: multiply(a, b, out, **scales)}
        exec(GEMM.example(p).replace('"cuda"', '"cpu"'), scope)
        assert scope["expected"].any()
