"""Each peer's own library, on a GPU. One that is not installed is skipped."""

import subprocess
import sys

import pytest

from support import requests
from tileprof.ops.gemm.operation import GEMM
from tileprof.profiles.device import find_device
from tileprof.profiles.measure import timing
from tileprof.profiles.measure.bench import Bench
from tileprof.profiles.peers.cases import PeerCase, installed
from tileprof.profiles.settings import Settings

pytestmark = pytest.mark.gpu

DENSE = "m=520 n=768 k=1280"
GROUPS = "n=768 k=1280 group_sizes=130+0+7+263"
PROBLEMS = [
    ("cutlass", f"{DENSE} A=bf16", {}),
    ("cutlass", "m=1 n=768 k=1280 batch_count=3", {}),
    ("cutlass", f"{DENSE} A=e4m3 fast_accum=true D=f32:column", {"cluster_m": 2}),
    ("cutlass", f"{DENSE} B=f16:row", {"schedule": "multistage"}),
    ("cublaslt", f"{DENSE} A=bf16 bias=n d_transform=gelu_tanh", {}),
    ("cublaslt", f"{DENSE} D=f32:column batch_count=2 alpha=2 beta=-1", {}),
    ("cublaslt", f"{DENSE} A=e4m3 scales=tensor D=e4m3", {}),
    ("cublaslt", f"{DENSE} A=e4m3 scales=row", {}),
    ("cublaslt", f"{DENSE} A=e4m3 scales=block", {}),
    ("cublaslt", f"{DENSE} A=s8", {}),
    ("triton", f"{DENSE} A=bf16 bias=n d_transform=gelu", {}),
    ("triton", f"{DENSE} A=e4m3 scales=row", {}),
    ("triton", f"{GROUPS} A=bf16", {}),
    ("quack", "m=2056 n=2048 k=512 A=bf16 bias=n beta=2", {}),
    ("quack", f"{GROUPS} A=bf16 bias=n", {}),
    ("quack", "m=520 n=768 group_sizes=130+0+7+263 group_dim=k A=bf16", {}),
    ("quack", "m=16 n=768 k=4096 B=s4", {}),
    ("quack", "m=16 n=768 k=4096 B=mxfp4", {}),
    ("deepgemm", f"{DENSE} A=bf16", {}),
    ("deepgemm", "m=33 n=768 k=1280 A=e4m3 scales=block", {}),
    ("deepgemm", f"{GROUPS} A=bf16", {}),
    ("deepgemm", f"{GROUPS} A=e4m3 scales=block", {}),
]


def require(name):
    if not installed(GEMM.peers[name]):
        pytest.skip(f"needs {GEMM.peers[name].packages[0]}")


@pytest.mark.parametrize(("name", "flags", "pins"), PROBLEMS)
def test_a_peer_passes_both_checks_in_a_graph(name, flags, pins):
    require(name)
    peer, p, gpu = GEMM.peers[name], requests(f"gemm {flags}")[0].problem, find_device()
    assert not peer.lacks(p, gpu.card.target)
    case = PeerCase(p, name, peer.selection and peer.selection.kernels(p, gpu.card, pins)[0])
    bench = Bench(gpu, None)
    bench.open(p, Settings(workspace_count=3))
    (outcome,) = bench.measure([(case, None)], timing.SCREEN)
    assert (outcome.disposition, outcome.reason, outcome.method) == ("passed", "", "")
    assert name in outcome.cells["Operation"]


def test_the_cutlass_peer_is_tuned_ranked_and_emitted(tileprof, tmp_path):
    require("cutlass")
    flags = "gemm --m=520 --n=768 --k=1280 --peers=cutlass --tune --tune_budget=2 --format=csv"
    run = tileprof(flags, "--emit", tmp_path)
    assert (run.code, {x["Disposition"] for x in run.rows}) == (0, {"passed"}), run.err
    assert sorted(x["Provider"] for x in run.rows) == ["cutlass"] * 2 + ["tileprof"] * 2
    assert "Against the best peer, cutlass: " in run.err
    (script,) = tmp_path.glob("*_cutlass.py")
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert done.stdout.endswith("passed\n"), done.stderr
