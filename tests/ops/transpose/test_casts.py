"""The cast-transpose: what it computes, its checks, its rows and its callable."""

import math
import pickle

import pytest
import torch

import tileprof as api
from emulation import emulate
from support import case
from tileprof.ops.transpose.cast.reference import cast_transpose
from tileprof.ops.transpose.cast.workload import CastWorkload
from tileprof.ops.verify.mismatch import bits

E4M3 = torch.float8_e4m3fn
ROW = "tileprof transpose --out_dtype=fe4m3 --scales="


def are_equal(found, expected):
    pairs = zip(found, expected, strict=True)
    return all(bits(a).equal(bits(b)) and a.shape == b.shape for a, b in pairs)


def test_blocks_saturate_keep_nan_and_may_be_all_zeros():
    x = torch.zeros(3, 130, dtype=torch.float16)
    x[0, :3], x[1, :2] = torch.tensor([7, -3.5, math.nan]), torch.tensor([-math.inf, 65504 / 2])
    x[0, 129] = 0.875
    out, out_t, scale, scale_t = cast_transpose(x, E4M3, "block")
    assert out[0, :2].tolist() == [448, -224]
    assert out.float().isnan().nonzero().tolist() == [[0, 2]]
    assert (out[1, :2].tolist(), out[0, 129].item()) == ([-448, 224], 448)
    assert not out[2].float().any()
    amax = [[7, 0.875], [65504, 1e-12], [1e-12, 1e-12]]
    torch.testing.assert_close(scale * 448, torch.tensor(amax), rtol=1e-6, atol=0)
    assert (out_t.shape, out_t[129].tolist()) == ((130, 3), [448, 0, 0])
    assert (scale.stride(), scale_t.shape) == ((1, 3), (130, 1))


def test_a_tensor_scale_divides_and_the_amax_is_the_inputs():
    x = torch.tensor([[1, -6], [2000, 0.5]])
    out, out_t, amax = cast_transpose(x, E4M3, "tensor", torch.tensor([2.0]))
    assert (out.tolist(), out_t.tolist()) == ([[0.5, -3], [448, 0.25]], [[0.5, 448], [-3, 0.25]])
    assert amax.item() == 2000


@pytest.mark.parametrize(
    ("scales", "name"),
    [
        ("block", "out"),
        ("block", "out_t"),
        ("block", "scale"),
        ("block", "scale_t"),
        ("tensor", "amax"),
    ],
)
def test_one_wrong_bit_in_any_output_is_found(scales, name):
    made = case(f"transpose m=130 n=300 batch_count=2 out_dtype=fe5m2 scales={scales}")
    workload = CastWorkload(made.problem, torch.device("cpu"), 1)
    for trial in workload.exact_trials(made, 0, 0):
        emulate(made.kernel, trial.arguments)
        assert trial.check().reason == ""
        assert workload.tensors(0)["out"].float().isnan().any()
    emulate(made.kernel, workload.arguments(made, 0, 0, 0))
    assert workload.check(made, 0).reason == ""
    workload.outputs[name].bytes(0)[-4] ^= 1
    assert f"{name}{' is' if name == 'amax' else '['}" in workload.check(made, 0).reason


@pytest.mark.usefixtures("pretend_gpu")
def test_a_row_counts_its_scales_and_is_timed_beside_a_copy_and_torch(tileprof):
    (row,) = tileprof(f"{ROW.removeprefix('tileprof')}block --m=256 --n=384 --format=csv").rows
    assert (row["Disposition"], row["Baseline"], row["dtype"]) == ("passed", "copy", "bf16")
    assert int(row["Bytes"]) == 256 * 384 * 4 + 4 * (256 * 3 + 384 * 2)
    assert row["TorchRuntime"]
    named = tileprof(f"transpose --kernels={row['Operation']} --mode=enumerate --format=csv")
    assert [x["Operation"] for x in named.rows] == [row["Operation"]]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--scales=block", "give --out_dtype"),
        ("--out_dtype=f16", "only to fe4m3 or fe5m2"),
        ("--out_dtype=fe4m3 --dtype=u8", "reads bf16, f16 or f32"),
        ("--out_dtype=fe4m3 --shape=4x4 --perm=1,0", "casts matrices"),
        ("--out_dtype=fe4m3 --variant=tma", "does not cast"),
        ("--variant=cast", "needs --out_dtype"),
        ("--out_dtype=fe4m3 --cta_m=64", "from 128 up"),
        ("--out_dtype=fe4m3 --arch=sm_80", "needs sm_89"),
    ],
)
def test_bad_flags_are_refused_with_their_cause(tileprof, flags, words):
    run = tileprof(f"transpose {flags} --mode=enumerate")
    assert (run.code, words in run.err) == (2, True), run.err


@pytest.mark.usefixtures("launched")
@pytest.mark.parametrize("scales", ["none", "tensor", "block"])
def test_the_callable_takes_views_and_batches_and_is_saved_and_compiled(scales):
    cast = pickle.loads(pickle.dumps(api.load(ROW + scales)))
    x = torch.randn(2, 3, 150, 200).bfloat16().requires_grad_()
    scale = [torch.tensor(0.02)] * (scales == "tensor")
    for view in (x, x[0, 0, 1:, 3:140], x[0].mT, x.transpose(0, 1)):
        assert are_equal(cast(view, *scale), cast_transpose(view.detach(), E4M3, scales, *scale))
    compiled = torch.compile(lambda x: cast(x, *scale), backend="aot_eager", fullgraph=True)
    assert are_equal(compiled(x), cast(x, *scale))


@pytest.mark.usefixtures("launched")
def test_the_callable_refuses_what_its_rows_do_not_describe():
    x, scaled = torch.ones(4, 4).bfloat16(), api.load(ROW + "tensor")
    mixed = api.profile("transpose", out_dtype=["fe4m3", "fe5m2"], mode="enumerate")
    for call, words in (
        (lambda: scaled(x), "need a scale"),
        (lambda: scaled(x, torch.ones(2)), "one torch.float32"),
        (lambda: scaled(x.half(), torch.ones(())), "the rows have torch.bfloat16"),
        (lambda: api.load(ROW + "block")(x, torch.ones(())), "take no scale"),
        (lambda: api.load(mixed), "differ in out_dtype"),
    ):
        with pytest.raises(api.Refusal, match=words):
            call()
