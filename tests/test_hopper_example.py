"""examples/hopper_gemm.py, as far as it can be checked without a GPU."""

import os
import subprocess
import sys
from pathlib import Path

SCRIPT = """
import runpy, sys, types, pytest, torch
import cutlass.cute as cute

example = runpy.run_path(sys.argv[1])
run, build = example["run"], cute.compile
torch.cuda.current_stream = lambda: types.SimpleNamespace(cuda_stream=0)

def print_ptx(*arguments, options):
    print(build(*arguments, options=options + " --keep-ptx").__ptx__)
    return lambda *_: None

def operands(m, n, k):
    return torch.ones(m, k).half(), torch.ones(n, k).half().T, torch.ones(m, n).half()

cute.compile = print_ptx
run(*operands(200, 136, 72), tile_n=64, stages=3)
run(*operands(1, 8, 8), tile_n=64, stages=3)
for sizes, keywords, words in [
    ((8, 8, 12), {}, "8 to divide n and k"),
    ((8, 8, 8), {"tile_m": 32}, "64 or 128"),
    ((8, 8, 8), {"stages": 5}, "room for 4"),
]:
    with pytest.raises(ValueError, match=words):
        run(*operands(*sizes), **keywords)
"""


def test_it_compiles_once_to_tma_and_wgmma_and_refuses_what_it_cannot_do(tmp_path):
    example = Path(__file__).parent.parent / "examples" / "hopper_gemm.py"
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT, example],
        cwd=tmp_path,
        env={**os.environ, "CUDA_VISIBLE_DEVICES": "", "CUTE_DSL_ARCH": "sm_90a"},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "")
    ptx = done.stdout
    assert (ptx.count(".entry"), ptx.count("cp.async.bulk.tensor")) == (1, 3)
    assert "wgmma.mma_async.sync.aligned.m64n64k16" in ptx
    assert ptx.rindex("wgmma.wait_group") < ptx.index("cvt.rn.f16x2.f32"), "rounds too early"
