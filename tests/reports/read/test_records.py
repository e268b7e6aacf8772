"""Traces of torch's profiler and logs of cuBLASLt, as lists of problems."""

import gzip
import os

import pytest

from records import described, entry, kernel, layout, linear, mm, op, trace

SCALED = "aScalePointer=0x10 bScalePointer=0x20"
LONG_TRACE = trace(*(mm(8, 16, 32, start=10 * i, number=i) for i in range(50)))


@pytest.fixture
def read(tileprof, tmp_path):
    def run(content, command="gemm"):
        path = tmp_path / "record"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return tileprof(f"{command} --mode=enumerate --format=csv --problems", path)

    return run


def found(done):
    assert done.code == 0, done.err
    return [*map(described, done.rows)]


def fp8(compute):
    return linear(48, 256, 384, f"{SCALED} {compute}", "8F_E4M3")


BATCH = "batchCount=3 stridedBatchOffset="
ROW = "order=ORDER_ROW"
FP8 = "48x256x384 fe4m3:row fe4m3:column D=bf16:row"
LOGGED = {
    "24x40x56 bf16:row bf16:column bias=n": linear(24, 40, 56, "epilogue=EPILOGUE_BIAS"),
    "24x40x56 bf16:row bf16:column bias=n d_transform=gelu_tanh": linear(
        24, 40, 56, "epilogue=EPILOGUE_GELU_BIAS"
    ),
    "24x40x56 f16:row f16:column accum=f16": linear(24, 40, 56, "", "16F", "16F", sums="16F"),
    "24x40x56 s8:row s8:column D=s32:row accum=s32": linear(
        24, 40, 56, "", "8I", "32I", sums="32I"
    ),
    "24x40x56 tf32:row tf32:column D=f32:row": linear(
        24, 40, 56, "", "32F", "32F", sums="32F_FAST_TF32", function="cublasLtSSSMatmul"
    ),
    "24x40x56 f16:column f16:row beta=0.5 lda=32 ldb=64 ldd=48": entry(
        layout("16F", 40, 56, pitch=64),
        layout("16F", 24, 56, pitch=32),
        layout("16F", 40, 24, pitch=48),
        "transb=OP_T",
        beta=0.5,
    ),
    "24x40x56 f16:row f16:row batch_count=3": entry(
        layout("16F", 40, 56, f"{BATCH}2240"),
        layout("16F", 56, 24, f"{BATCH}1344"),
        layout("16F", 40, 24, f"{BATCH}960"),
    ),
    "24x40x56 f16:row f16:column bias=m": entry(
        layout("16F", 24, 56, ROW, 56),
        layout("16F", 40, 56, ROW, 56),
        layout("16F", 24, 40, ROW, 40),
        "transb=OP_T epilogue=EPILOGUE_BIAS",
    ),
    f"{FP8} scales=tensor fast_accum=true": fp8("fastAccumulationFlag=1"),
    f"{FP8} scales=row": fp8("aScaleMode=OUTER_VEC_32F bScaleMode=OUTER_VEC_32F"),
    f"{FP8} scales=block": fp8("aScaleMode=BLK128x128_32F bScaleMode=VEC128_32F"),
    "24x40x56 bf16:row bf16:column alpha=2": linear(24, 40, 56, function="rocblaslt_matmul")
    .replace("cublasLt]", "HIPBLASLT]")
    .replace("transa=OP_T", "transA=OP_T transB=OP_N epilogue=EPILOGUE_DEFAULT biasPointer=0x0")
    .replace("beta=", "alpha=2 beta="),
}


@pytest.mark.parametrize("expected", LOGGED)
def test_a_logged_call_is_its_problem_in_torchs_convention(read, expected):
    done = read(LOGGED[expected])
    assert found(done) == [f"1 of {expected}"]
    assert "of the calls" not in done.err


def test_equal_calls_are_counted_among_other_output_and_the_rest_are_named(read):
    line = linear(24, 40, 56)
    log = [
        "loading \udcff\n",
        line.replace("[Trace][cublasLtMatmul]", "[Api][cublasLtMatmulAlgoGetHeuristic]"),
        "[rank1]: " + linear(24, 40, 56, address=512, function="cublasLtTSTMatmul"),
        "50%\r" + line.replace("\n", "\r\n"),
        fp8("aScaleMode=VEC32_UE8M0 bScaleMode=VEC32_UE8M0") * 2,
        linear(24, 40, 56, "epilogue=EPILOGUE_DGELU"),
        linear(8, 8, 8, kind="8U"),
        linear(24, 40, 56, beta=10).partition("0 outOfPlace")[0],
    ]
    done = read(gzip.compress("".join(log).encode(errors="surrogateescape")))
    assert found(done) == ["2 of 24x40x56 bf16:row bf16:column"]
    for words in (
        "Left out: 5 calls",
        "2 of 48x256x384: tileprof has no MX scales",
        "1 of 24x40x56: tileprof has no EPILOGUE_DGELU",
        "1 of 8x8x8: --A=u8",
        "cut off",
    ):
        assert words in done.err


def test_a_trace_gives_each_calls_time_and_names_kernels_without_an_op(read):
    f32 = {"dtype": "float"}
    done = read(
        trace(
            *(kernel(1, 3), kernel(1, 1, "splitKreduce"), kernel(2, 6), kernel(9, 50)),
            *(kernel(3, 7, "sm90_xmma_gemm_f32f32_tf32f32_f32"), kernel(4, 9, "ampere_sgemm")),
            *(kernel(10, 80, "implicit_gemm_fprop"), kernel(11, 80, "elementwise")),
            *(mm(8, 16, 32, number=1), mm(8, 16, 32, number=2, thread=2)),
            *(mm(8, 8, 8, start=10, number=3, **f32), mm(8, 8, 8, start=20, number=4, **f32)),
        )
    )
    assert [(x["count"], x["A"], x["program_us"]) for x in done.rows] == [
        ("2", "bf16:row", "5.000"),
        ("1", "tf32:row", "7.000"),
        ("1", "f32:row", "9.000"),
    ]
    assert "Left out: 1 call (50.00 us in the program)" in done.err
    assert "labels" not in done.err


def test_an_op_within_another_gives_it_its_time_unless_it_is_the_same_op(read):
    batch = op("aten::bmm", [([2, 8, 8], [64, 8, 1])] * 2, start=100, length=50, number=3)
    done = read(
        trace(
            *(mm(8, 16, 32, start=1, length=2, number=2), mm(8, 16, 32, number=1, dtype="float")),
            *(mm(8, 8, 8, start=110, number=4), mm(8, 8, 8, start=120, number=5), batch),
            *(kernel(2, 1), kernel(4, 2), kernel(5, 3)),
        )
    )
    assert found(done) == [
        "1 of 8x16x32 bf16:row bf16:column",
        "1 of 8x8x8 bf16:row bf16:row batch_count=2",
    ]
    assert [x["program_us"] for x in done.rows] == ["1.000", "5.000"]


def test_an_old_trace_gets_usual_layouts_with_a_notice_and_no_strangers_times(read):
    event, launch = mm(8, 16, 32, number=1), kernel(1, 3)
    del event["args"]["Input Strides"]
    launch["args"]["correlation"] = 1
    done = read(trace(event, launch))
    assert found(done) == ["1 of 8x16x32 bf16:row bf16:column"]
    assert ("program_us" in done.rows[0], "strides were not recorded" in done.err) == (False, True)


def test_sizes_that_add_up_by_chance_are_no_total(read):
    done = read(linear(8, 16, 32) + linear(16, 8, 8, "epilogue=EPILOGUE_BIAS") + linear(24, 24, 40))
    assert (len(found(done)), "merged" in done.err) == (3, False)


@pytest.mark.parametrize("content", [gzip.compress(LONG_TRACE), b"\xef\xbb\xbf" + LONG_TRACE])
def test_a_trace_may_come_through_a_pipe(tileprof, content):
    source, sink = os.pipe()
    os.write(sink, content)
    os.close(sink)
    done = tileprof(f"gemm --mode=enumerate --format=csv --problems=/dev/fd/{source}")
    os.close(source)
    assert found(done) == ["50 of 8x16x32 bf16:row bf16:column"]


REFUSED = {
    "trace, but it is cut off": LONG_TRACE[:5000],
    "trace, but it is damaged": LONG_TRACE.replace(b'"dur"', b"dur"),
    "gzipped, and it is cut off": gzip.compress(LONG_TRACE)[:-40],
    "gzipped, and it is damaged": gzip.compress(LONG_TRACE)[:-8] + bytes(8),
    "without the ops' sizes; use": trace({**mm(8, 8, 8), "args": {}}),
    "without any of torch's ops": trace(kernel(1, 1)),
    "holds no matrix product": trace(op("aten::relu", [([4], [1])])),
    "event 2 is not as": trace(mm(8, 8, 8), 5),
    "1 of aten::mm: its arguments are not": trace(op("aten::mm", [([4], [1])])),
    "1 of 8x8x8: tileprof has no GEMM of the type c10::complex": trace(
        mm(8, 8, 8, dtype="c10::complex<float>")
    ),
    "set CUBLASLT_LOG_LEVEL=2": linear(8, 8, 8).replace("[Trace]", "[Api]"),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_bad_record_is_refused_with_its_cause(read, cause):
    done = read(REFUSED[cause])
    assert (done.code, done.out) == (2, "")
    assert cause in done.err


@pytest.mark.parametrize(
    "content",
    [
        "I! cuBLAS (v12.8) function cublasGemmEx() called:\ni!  m: type=int; val=64\n",
        '[{"kernel": "nvjet", "time": 3}]',
        b"SQLite format 3\0\0\0",
    ],
)
def test_another_tools_record_is_refused_with_how_to_record(read, content):
    done = read(content)
    assert (done.code, "tileprof record --output" in done.err) == (2, True)


def test_transpose_takes_no_log_and_no_trace_without_permutes(read):
    log, gemms = read(linear(24, 40, 56), "transpose"), read(LONG_TRACE, "transpose")
    assert (log.code, "only `tileprof gemm`" in log.err) == (2, True)
    assert (gemms.code, "holds no permuting copy" in gemms.err) == (2, True)


def test_a_real_trace_gives_its_permuting_copies_with_counts(read, tmp_path):
    import torch

    x = torch.ones(2, 3, 4, 5, dtype=torch.bfloat16)
    with torch.profiler.profile(record_shapes=True) as profiler:
        x.permute(0, 2, 3, 1).contiguous()
        x.contiguous(memory_format=torch.channels_last)
        x.transpose(1, 2).reshape(2, 4, 15)
        x[0, 0, :, :3].T.contiguous()
        x.mT.to(torch.float32, memory_format=torch.contiguous_format)
        x.mT.clone(), x.float(), x[..., :2].contiguous(), x[0].expand(2, 3, 4, 5).contiguous()
    profiler.export_chrome_trace(str(path := tmp_path / "trace.json"))
    done = read(path.read_bytes(), "transpose")
    assert [[row[name] for name in ("count", "shape", "perm", "dtype")] for row in done.rows] == [
        ["2", "2x3x4x5", "0,2,3,1", "bf16"],
        ["1", "2x3x4x5", "0,2,1,3", "bf16"],
        ["1", "4x3", "1,0", "bf16"],
    ]
    assert "For 1 of the calls, a tensor is a slice" in done.err
    assert "1 of aten::copy_: it casts" in done.err


def test_a_beta_that_is_logged_as_a_question_mark_is_not_0(read):
    """CUDA 13 logs `addmm_` so."""
    done = read(linear(24, 40, 56, beta="?"))
    assert found(done) == ["1 of 24x40x56 bf16:row bf16:column beta=1"]
    assert "so it is taken as 1" in done.err
