"""`tileprof.record`, and the traces of torch's own profiler, on the same calls."""

import csv
import io

import pytest
import torch
from torch import nn

import tileprof as api
from checkpoints import awq
from records import described
from tileprof.ops.calls import TensorInfo, TorchCall
from tileprof.ops.gemm.inputs.torch_calls import TORCH_OPS

BF16, FP8 = torch.bfloat16, torch.float8_e4m3fn


def ones(*sizes, dtype=BF16):
    """No kernel is needed, so the CPU's lack of some does not matter."""
    return torch.empty(sizes, dtype=dtype, device="meta")


def listed(problems):
    rows = api.profile(problems=problems, mode="enumerate").astype(object)
    text = rows.map(lambda x: f"{x:g}" if type(x) is float else x, na_action="ignore").to_csv()
    return [
        described(row)
        for row in csv.DictReader(
            io.StringIO(text.replace("False", "false").replace("True", "true"))
        )
    ]


X, W, ENDS = ones(32, 64), ones(48, 64), ones(4, dtype=torch.int32)
X8, W8, ONE = ones(32, 256, dtype=FP8), ones(256, 256, dtype=FP8), ones(dtype=torch.float32)
PLAIN, SCALED = "32x48x64 bf16:row bf16:column", "32x256x256 fe4m3:row fe4m3:column D=bf16:row"


def scales(*sizes):
    return ones(*sizes, dtype=torch.float32)


CALLS = {
    f"{PLAIN} bias=n": lambda: nn.functional.linear(X.view(2, 16, 64), W, ones(48)),
    f"{PLAIN} alpha=2 bias=m": lambda: torch.addmm(ones(32, 1), X, W.T, alpha=2),
    f"{PLAIN} beta=0.5": lambda: torch.addmm(ones(48), X, W.T, beta=0.5),
    f"{PLAIN} beta=1 ldd=96": lambda: ones(32, 96)[:, :48].addmm_(X, W.T),
    PLAIN: lambda: torch.addmm(ones(32, 48), X, W.T, beta=0),
    f"{PLAIN} D=bf16:column": lambda: torch.mm(X, W.T, out=ones(48, 32).T),
    f"{PLAIN} D=f32:row": lambda: torch.mm(X, W.T, out_dtype=torch.float32),
    f"{PLAIN} D=f32:row bias=n": lambda: torch.addmm(ones(48), X, W.T, out_dtype=torch.float32),
    f"{PLAIN} bias=n d_transform=relu": lambda: torch._addmm_activation(ones(48), X, W.T),
    f"{PLAIN} lda=192": lambda: ones(32, 192)[:, :64] @ W.T,
    "1x48x64 bf16:row bf16:column": lambda: ones(1, 192)[:, :64] @ W.T,
    "32x1x64 bf16:row bf16:column": lambda: X @ ones(64),
    "64x48x32 bf16:column bf16:row": lambda: X.T @ ones(32, 96)[:, ::2],
    f"{PLAIN} beta=1 batch_count=3": lambda: torch.baddbmm(
        ones(3, 1, 48), ones(3, 32, 64), ones(3, 48, 64).mT
    ),
    "32x48x64 s8:row s8:column D=s32:row accum=s32": lambda: torch._int_mm(
        X.to(torch.int8), W.to(torch.int8).T
    ),
    f"{SCALED} bias=n scales=tensor fast_accum=true": lambda: torch._scaled_mm(
        X8, W8.T, ONE, ONE, ones(256), None, BF16, True
    ),
    f"{SCALED} scales=row": lambda: torch._scaled_mm(
        X8, W8.T, scales(32, 1), scales(1, 256), out_dtype=BF16
    ),
    f"{SCALED} scales=block": lambda: torch._scaled_mm(
        X8, W8.T, scales(2, 32).T, scales(2, 2).T, out_dtype=BF16
    ),
    f"{SCALED} scales=row fast_accum=true": lambda: torch._scaled_mm_v2(
        X8, W8.T, [scales(32, 1)], [1], [], [scales(1, 256)], [1], [], None, BF16, [], True
    ),
    "32x48x64 bf16:row s8:column scales=row": lambda: torch._weight_int8pack_mm(
        X, W.to(torch.int8), ones(48)
    ),
    "32x48x256 bf16:row u4:column scales=group scale_vec_size_k=64 zero_points=true": lambda: (
        torch._weight_int4pack_mm_for_cpu(
            ones(32, 256), ones(48, 128, dtype=torch.uint8), 64, ones(4, 48, 2)
        )
    ),
    f"{PLAIN} num_groups=4": lambda: torch._grouped_mm(X, ones(4, 48, 64).mT, ENDS),
    "64x48x32 bf16:column bf16:row num_groups=4 group_dim=k": lambda: torch._grouped_mm(
        X.T, ones(32, 48), ENDS
    ),
    f"{SCALED} scales=row num_groups=4": lambda: torch._scaled_grouped_mm(
        X8, ones(4, 256, 256, dtype=FP8).mT, scales(32), scales(4, 256), ENDS, out_dtype=BF16
    ),
}


def test_both_records_give_each_calls_problem(tmp_path, capfd):
    def program():
        for call in CALLS.values():
            call()
        torch._grouped_mm(ones(len(ENDS), 16, 64), X.T, ENDS)
        ones(0, 64) @ W.T

    with api.record() as calls:
        program()
    with torch.profiler.profile(record_shapes=True) as profiler:
        program()
    profiler.export_chrome_trace(str(path := tmp_path / "trace.json.gz"))
    calls.to_csv(saved := tmp_path / "calls.csv")
    for source in (calls, saved, path):
        assert listed(source) == [f"1 of {x}" for x in CALLS]
    assert calls.skipped == {"16x32x64: its groups cut n, and tileprof's cut m or k": 1}
    assert capfd.readouterr().err.count("1 of 16x32x64: its groups cut n") == 2


def test_a_packed_weights_calls_are_listed_with_its_format():
    weight = api.pack(*awq(32, 128)[:2], activation="geglu").to("meta")
    with api.record() as calls:
        x = ones(2, 3, 128, dtype=torch.float16)
        api.linear(x, weight, x.new_empty(32), "swiglu")
        api.linear(X, W)
    flags = "bias=n d_transform=swiglu scales=group scale_vec_size_k=64 zero_points=true"
    assert listed(calls) == [f"1 of 6x32x128 f16:row u4:column {flags}"]
    assert calls.skipped == {"tileprof::linear: tileprof runs it already": 1}


def test_a_mixed_linear_layers_bits_follow_from_its_scales():
    x, scales = TensorInfo("f16", (8, 64), (64, 1)), TensorInfo("f16", (128,), (1,))
    for columns, codes in ((128, "s8:column"), (64, "s4:column")):
        given = (x, TensorInfo("u8", (64, columns), None), scales, None, "relu")
        flags = TORCH_OPS["aten::_mixed_dtypes_linear"](TorchCall("", given)).flags
        assert [flags[x] for x in ("n", "B", "d_transform")] == ["128", codes, "relu"]


def sizes(calls):
    return [(row["count"], "x".join(row[x] for x in "mnk")) for row in calls]


def test_compiled_code_stays_compiled_and_its_backward_pass_counts():
    graphs, layer = [], nn.Linear(64, 48)

    def backend(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    compiled, x = torch.compile(lambda x: layer(x).relu(), backend=backend), torch.ones(32, 64)
    with api.record() as calls:
        for _ in range(2):
            with torch.autocast("cpu"):
                y = compiled(x)
            y.sum().backward()
    assert (len(graphs), {row["A"][:4] for row in calls}) == (1, {"bf16"})
    assert sizes(calls) == [("2", "32x48x64"), ("2", "48x64x32")]


def test_products_within_other_ops_are_found_and_results_do_not_change():
    @torch.library.custom_op("recorded::layer", mutates_args=())
    def layer(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        return nn.functional.linear(x, weight)

    x, weight = torch.randn(2, 4, 16), torch.randn(24, 16)
    attention = nn.MultiheadAttention(16, 2, batch_first=True).eval()

    @torch.inference_mode()
    def program():
        parts = (
            layer(x, weight),
            torch.einsum("btk,nk->btn", x * 2, weight),
            attention(x, x, x)[0],
        )
        return torch.cat(parts, -1)

    with api.record() as calls:
        recorded = program()
    torch.testing.assert_close(recorded, program())
    assert sizes(calls)[:2] == [("2", "8x24x16"), ("1", "8x48x16")]


def test_an_error_keeps_the_calls_before_it_and_an_empty_list_is_refused():
    def program():
        X @ W.T
        torch.ones(2, 3) @ torch.ones(4, 5)

    with pytest.raises(RuntimeError, match="cannot be multiplied"), api.record() as calls:
        program()
    assert sizes(calls) == [("1", "32x48x64")]
    with api.record() as calls, pytest.raises(api.Refusal, match="has not ended"):
        api.profile(problems=calls)
