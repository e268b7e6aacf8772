"""Kernels that are built on one machine and run on another."""

import platform
import re
import shutil
import subprocess
from pathlib import Path

import pynvml
import pytest

from support import case, pretend_device
from tileprof.ops.errors import BadValue, MachineError
from tileprof.ops.hardware.targets import find_target, known_cards
from tileprof.profiles import device, driver
from tileprof.profiles.build import toolchain
from tileprof.profiles.build.artifact import Artifact
from tileprof.profiles.build.cache import Cache
from tileprof.profiles.device import Device, find_device
from tileprof.profiles.driver import Version
from tileprof.profiles.measure.sensors import Sensors

# VEX and EVEX instructions, AVX-512's masks, and the bit instructions that came after x86-64.
NEWER_X86 = re.compile(r"\t(v\w+|k\w+|(sh[lr]|sar|ror|mul)x|andn|bextr|bzhi|[lt]zcnt|popcnt)\b")


@pytest.mark.parametrize(
    ("arch", "targets"),
    [("sm_87", "87"), ("sm_103", "103a"), ("sm_110", "110a|101a"), ("sm_121", "121a")],
)
def test_a_kernel_builds_for_each_target_with_plain_host_code(tileprof, tmp_path, arch, targets):
    run = tileprof(f"gemm --arch={arch} --cta_m=32 --cta_n=32 --cache-dir", tmp_path)
    assert run.code == 0, run.err
    assert run.err.count("uses the instructions") == (arch != "sm_87")
    (entry,) = tmp_path.glob(f"*-cu1?-{platform.machine()}/*/*.zip")
    artifact = Artifact.from_bytes(entry.read_bytes())
    assert re.search(rf"\.target sm_({targets})\b", artifact.ptx)
    if not shutil.which("objdump"):
        pytest.skip("reading the host code needs objdump")
    (tmp_path / "kernel.o").write_bytes(artifact.code)
    listing = subprocess.check_output(["objdump", "-d", tmp_path / "kernel.o"], text=True)
    assert "\tret" in listing
    assert NEWER_X86.findall(listing) == []


def test_arch_takes_targets_and_cards_as_people_write_them():
    for name in ("sm_90a", "SM90", "9.0", "h100", "NVIDIA H20", "NVIDIA H100 80GB HBM3"):
        assert find_target(name).name == "sm_90a"
    assert find_target("NVIDIA GeForce RTX 4090") == find_target("rtx-4090") == find_target("sm_89")
    assert [card.name for card in known_cards(find_target("sm_90"))] == ["H100", "H200"]
    assert [card.sms for card in known_cards(find_target("H20"))] == [78]
    with pytest.raises(BadValue, match=r"^choose a target"):
        find_target("V100")


@pytest.mark.parametrize(("cuda", "flavour"), [(None, 13), ((13, 1), 13), ((12, 9), 12)])
def test_the_runtime_is_of_the_flavour_that_the_dsl_compiles_with(monkeypatch, cuda, flavour):
    monkeypatch.setattr(toolchain, "_runtimes", lambda: {12: Path("cu12"), 13: Path("cu13")})
    monkeypatch.setattr(driver, "cuda_version", lambda: cuda and Version(*cuda))
    monkeypatch.setattr(toolchain, "installed", toolchain.installed.__wrapped__)
    assert toolchain.installed_runtime(Cache().toolchain) == Path(f"cu{flavour}")
    assert f"-cu{flavour}-" in str(Cache().path(case("transpose").kernel, "sm_90a"))


@pytest.mark.parametrize(
    ("built_by", "cause"),
    [("4.9.0-cu12-riscv64", "built on riscv64"), (f"4.9.0-cu13-{platform.machine()}", "to 580")],
)
def test_a_cache_that_this_machine_cannot_load_says_why(monkeypatch, tmp_path, built_by, cause):
    (tmp_path / "tileprof-toolchain").write_text(built_by)
    monkeypatch.setattr(toolchain, "installed", lambda: None)
    monkeypatch.setattr(driver, "cuda_version", lambda: Version(12, 9))
    with pytest.raises(MachineError, match=cause):
        Cache(tmp_path).runtime()


def test_an_old_driver_is_named_as_the_cause(monkeypatch):
    monkeypatch.setattr(device, "has_driver", lambda: True)
    monkeypatch.setattr(driver, "cuda_version", lambda: Version(12, 4))
    with pytest.raises(MachineError, match=r"too old .* supports CUDA 12\.4.* 575\.51 or later"):
        find_device.__wrapped__(0)
    assert "to 580 or later" in driver.why_torch_sees_no_gpu("2.13.0", "13.0")
    assert "install a CUDA build" in driver.why_torch_sees_no_gpu("2.13.0+cpu", None)


def test_the_h20_has_its_own_peak():
    problem = case("gemm m=8192 n=8192 k=8192").problem
    h20 = Device(**vars(pretend_device()) | {"name": "NVIDIA H20-3e", "sms": 78})
    share = h20.peak_shares(problem, problem.flops / 148e9)["arithmetic"]
    assert share == pytest.approx(1, abs=0.005)


def test_a_mig_device_reads_the_clocks_of_its_card(monkeypatch):
    calls = {
        "nvmlInit": lambda: None,
        "nvmlDeviceGetHandleByUUID": {"MIG-1": "slice"}.__getitem__,
        "nvmlDeviceGetDeviceHandleFromMigDeviceHandle": {"slice": "card"}.__getitem__,
        "nvmlDeviceGetCurrentClocksEventReasons": {"card": 0x4}.__getitem__,
        "nvmlDeviceGetClockInfo": lambda handle, _: {"card": 1410}[handle],
    }
    for name, call in calls.items():
        monkeypatch.setattr(pynvml, name, call)
    assert Sensors("MIG-1").read() == (1410, ("power",))
