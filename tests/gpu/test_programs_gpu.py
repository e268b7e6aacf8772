"""Records of real programs, held against torch's own flops and times. `-s` shows the figures."""

import math
import subprocess
import sys

import pytest
import torch
from torch.profiler import ProfilerActivity, profile
from torch.utils.flop_counter import FlopCounterMode

import tileprof as api

pytestmark = pytest.mark.gpu
DEVICE = "cuda"
# Few distinct layers keep the test short, and they are wide enough for launches not to count.
SIZES = {"hidden_size": 4096, "intermediate_size": 14336, "vocab_size": 14336}
PRODUCTS = ("aten::mm", "aten::addmm", "aten::bmm", "aten::baddbmm")

PROGRAM = f"""
import torch

def ones(*sizes, dtype=torch.bfloat16):
    return torch.ones(sizes, device="{DEVICE}").to(dtype)

layer = torch.nn.Linear(512, 768).to("{DEVICE}", torch.bfloat16)
for _ in range(2):
    layer(ones(256, 512).requires_grad_()).backward(ones(256, 768))
torch.bmm(ones(6, 128, 64, dtype=torch.half), ones(6, 192, 64, dtype=torch.half).mT)
ones(256, 1536)[:, :512] @ ones(320, 512).T
ones(256, 320).addmm_(ones(256, 512), ones(512, 320))
ones(256, 512, dtype=torch.float) @ ones(512, 128, dtype=torch.float)
torch.backends.cuda.matmul.allow_tf32 = True
ones(256, 512, dtype=torch.float) @ ones(512, 384, dtype=torch.float)
torch.backends.cuda.matmul.allow_tf32 = False
a, b = (ones(rows, 512, dtype=torch.float8_e4m3fn) for rows in (256, 384))
one = ones(1, 1, dtype=torch.float)
torch._scaled_mm(a, b.T, one, one, out_dtype=torch.bfloat16, use_fast_accum=True)
ones(1, 512) @ ones(640, 512).T
"""


def listed(problems):
    rows = api.profile(problems=problems, mode="enumerate")
    names = "count m n k A B D beta batch_count bias scales fast_accum lda ldb"
    return sorted(" ".join(map(str, x)) for x in rows[names.split()].fillna(0).values)


def flops(rows):
    return sum(
        2
        * int(x["count"])
        * math.prod(int(x.get(name) or 1) for name in ("m", "n", "k", "batch_count"))
        for x in rows
    )


@pytest.fixture(scope="module")
def model():
    import transformers

    config = transformers.LlamaConfig(**SIZES, num_hidden_layers=2, num_attention_heads=32)
    with torch.device(DEVICE):
        return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)


def generating(model):
    prompt = torch.randint(3, 1000, (8, 64), device=DEVICE)
    options = {"max_new_tokens": 16, "min_new_tokens": 16, "do_sample": False, "pad_token_id": 0}
    model.eval().generate(prompt, attention_mask=torch.ones_like(prompt), **options)


def training(model):
    """With fewer tokens the GPU stays below its power limit, at which the baselines are timed."""
    tokens = torch.randint(3, 1000, (16, 512), device=DEVICE)
    model.train()(tokens, labels=tokens).loss.backward()
    model.zero_grad()


@pytest.mark.parametrize(("step", "steps"), [(generating, 1), (training, 25)])
def test_a_models_records_hold_its_flops_and_the_baselines_take_its_time(
    model, step, steps, tmp_path
):
    """Training is traced for over a second, since after any pause the clock is high for a step."""
    with FlopCounterMode(display=False) as counter:
        step(model)
    by_op = counter.get_flop_counts()["Global"]
    expected = sum(x for op, x in by_op.items() if "attention" not in str(op))
    with api.record() as calls:
        step(model)

    torch.cuda.synchronize()
    activities = [ProfilerActivity.CPU, ProfilerActivity.CUDA]
    with profile(activities=activities, record_shapes=True) as profiler:
        for _ in range(steps):
            step(model)
        torch.cuda.synchronize()
    profiler.export_chrome_trace(str(path := tmp_path / "trace.json.gz"))
    own = sum(x.self_device_time_total for x in profiler.key_averages() if x.key in PRODUCTS) / 1000

    rows = api.profile(problems=path)
    counts = rows["count"].astype(int)
    shares = [flops(calls) / expected, flops(rows.to_dict("records")) / (steps * expected)]
    read = (counts * rows.program_us.replace("", "0").astype(float)).sum() / 1000
    baseline, ours = ((counts * rows[x]).sum() for x in ("BaselineRuntime", "Runtime"))
    print(
        f"\n{step.__name__}: record() has {shares[0]:.2%} of the flops, and the trace "
        f"{shares[1]:.2%}. Its GEMMs took {own:.3f} ms, read as {read:.3f} ms. The baselines take "
        f"{baseline:.3f} ms ({baseline / own - 1:+.1%}), and ours {ours:.3f} ms."
    )
    assert set(rows.Disposition) == {"passed"}
    assert shares == pytest.approx([1, 1], abs=0.02)
    assert read == pytest.approx(own, rel=0.02)
    assert baseline == pytest.approx(own, rel=0.15)


def test_cublaslts_log_of_a_killed_program_agrees_with_torchs_records(tmp_path):
    killed = f"{PROGRAM}\nimport os\nos.kill(os.getpid(), 9)"
    command = ["-P", "-m", "tileprof", "record", f"--output={tmp_path / 'calls.csv'}", "--"]
    with subprocess.Popen([sys.executable, *command, sys.executable, "-c", killed]) as process:
        with api.record() as calls:
            exec(PROGRAM, {})
        with profile(record_shapes=True) as profiler:
            exec(PROGRAM, {})
            torch.cuda.synchronize()
    profiler.export_chrome_trace(str(tmp_path / "trace.json"))
    assert process.returncode == 137
    found = {name: listed(tmp_path / name) for name in ("calls.csv", "trace.json")}
    expected = listed(calls)
    for name, lines in {"record()": expected, **found}.items():
        print(f"\n{name}:", *lines, sep="\n  ")
    assert len(expected) == 10
    assert found == {"calls.csv": expected, "trace.json": expected}


def test_compiled_and_grouped_calls_are_recorded():
    x = torch.ones(256, 512, dtype=torch.bfloat16, device=DEVICE)
    weights, ends = x.new_ones(4, 128, 512), torch.arange(64, 257, 64, device=DEVICE).int()
    compiled = torch.compile(lambda a, b: a @ b.T, fullgraph=True)
    with api.record() as calls:
        for _ in range(3):
            compiled(x, weights[0])
        torch._grouped_mm(x, weights.mT, ends)
    found = [[row[x] for x in ("count", "m", "n", "k", "num_groups")] for row in calls]
    assert found == [["3", "256", "128", "512", ""], ["1", "256", "128", "512", "4"]]
