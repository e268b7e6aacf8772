import pytest

CLEAN = "layer,m,n,k,alpha\nup,16,3072,768,0.5\ndown,16,768,3072,1\n"
PRINTED = r"""
=============================
  Problem ID: 1
        Tags: gpu:a100

        Provider: CUTLASS
   OperationKind: gemm
       Operation: cutlass_tensorop_bf16_s16816gemm_bf16_64x64_32x3_tn_align8

          Status: Success
     Disposition: Passed

reference_device: Passed
          cuBLAS: Not run

       Arguments: --m=8 --n=16 --k=32 --A=bf16:row --B=bf16:column --C=bf16:column  \
                  --cta_m=64 --cta_n=64 --cta_k=32 --stages=3

         Runtime: 0.004  ms
"""


@pytest.fixture
def problems(tileprof, tmp_path):
    def run(content, *flags):
        path = tmp_path / "problems.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return tileprof("gemm --mode=enumerate --format=csv", f"--problems={path}", *flags)

    return run


def test_flags_cross_with_rows_and_other_columns_are_labels(problems):
    run = problems("layer,n,k\nup,3072,768\ndown,768,3072\n", "--m=1,16")
    assert [(row["layer"], row["m"], row["n"]) for row in run.rows] == [
        ("up", "1", "3072"),
        ("up", "16", "3072"),
        ("down", "1", "768"),
        ("down", "16", "768"),
    ]
    assert "labels: layer" in run.err


def test_a_flag_that_replaces_a_column_says_so(problems):
    run = problems(CLEAN, "--m=8")
    assert {row["m"] for row in run.rows} == {"8"}
    assert "--m replaces" in run.err


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace(",", ";").replace("0.5", "0,5"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("m,n,k,alpha", "M, N, K, Alpha"),
        CLEAN.replace("3072", "3072.0").replace("\n", ",,\n"),
        CLEAN.replace("3072", "3 072"),
        f"Layers of a model,,\n\n{CLEAN},,,,\n",
    ],
)
def test_a_spreadsheets_file_reads_like_the_clean_one(problems, saved):
    clean = problems(CLEAN)
    assert len(clean.rows) == 2
    assert problems(saved).out == clean.out


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no header"),
        ("m,n,k\n", "no rows"),
        ("m,n,k\n1,2,3\n4,x,6\n", "line 3: --n=x"),
        ("m,n,k\n1,2\n", "line 2: 2 cells"),
        ("m,n,k\n1,2,3,4\n", "line 2: 4 cells"),
        ('m,n,k\n"4,096",2,3\n', "line 2: 4,096 can be read in two ways"),
        ("m,M\n1,2\n", "two columns named m"),
        ('m,alpha\n8,"0,5"\n', "line 2: 0,5 can be read in two ways"),
        ('m,n,layer\n8,8,"up\n16,8,down\n', "line 2: a quote is opened and not closed"),
        ('layer,m\n"up,8\n"down,16\n', "line 2: a quote is opened and not closed"),
        ("m,n,k\n8,64,64\n16,,\n", "line 3: n is empty, as in a merged cell"),
        ("m,dtype\n8,bf16\n16,\n", "line 3: dtype is empty, as in a merged cell"),
        (f"{CLEAN}Total,32,3840,3840,1.5\n", "line 4: this looks like a total"),
        (f"{CLEAN},32,3840,3840,\n", "line 4: this looks like a total"),
        ("m,n\n1,8\n2,8\n4,8\n7,24\n", "line 5: this looks like a total"),
        ('[{"m": 8}, {"m": "x"}]', "entry 2: --m=x"),
        ('[{"m": 8},', "not whole JSON"),
        ('"m,n\n8,8\n', "line 1: a quote is opened"),
        pytest.param("m\n" + "7" * 2**18, "line 2: the limit is 131,072 characters", id="long"),
        pytest.param("m" + ",x" * 1000, "1,001 columns; the limit is 1,000", id="wide"),
        ("m,layout\n8,tnn\n8,tnx\n", "line 3: layout is tnx"),
        ('// sizes\n[{"m": 8}]', "not whole JSON"),
        ("GemmTunableOp_Half_NN,nn_8_8_8\nGemm_Half_NN,nn_8_8_8\n", "line 2: this is not a GEMM"),
        ("m,transA\n8,X\n", "line 2: transA is X"),
        ("m,dtype\n8,torch.float8_e4m3fnuz\n", "AMD's fp8"),
        ("m,grouped_gemm\n8,1\n", "grouped GEMM"),
        ("GemmTunableOp_c10::complex<float>_NN,nn_8_8_8\n", "lacks this complex"),
        (b"PK\x03\x04\0\0", "not a text file"),
    ],
)
def test_a_bad_file_names_the_line_and_cause(problems, content, message):
    run = problems(content)
    assert run.code == 2
    assert message in run.err


def test_a_results_file_gives_its_own_rows_again(problems):
    first = problems('tag,m,A\n"=SUM(1,2)",16,bf16\n[red],999,f32\n', "--stages=2,3")
    assert [row["tag"] for row in first.rows] == ["'=SUM(1,2)"] * 2 + ["[red]"] * 2
    assert problems(first.out).out == first.out


def test_the_output_may_not_replace_the_input(problems, tmp_path):
    assert problems(CLEAN, f"--output={tmp_path / 'problems.csv'}").code == 2
    assert (tmp_path / "problems.csv").read_text() == CLEAN


@pytest.mark.parametrize(("suite", "count"), [("core", 16), ("llm", 20)])
def test_suites(tileprof, suite, count):
    rows = tileprof(f"gemm --suite={suite} --mode=enumerate --format=csv").rows
    assert [row["Problem"] for row in rows] == [str(i + 1) for i in range(count)]
    assert {row["A"] for row in rows} == {"bf16:row"}


FORMS = {
    "M,N,K,bias,dtype,outdtype,scaleAB\n8,16,32,False,torch.float8_e4m3fn,torch.float32,False": (
        "A=fe4m3:row B=fe4m3:column D=f32:row"
    ),
    "[0]:transA,transB,grouped_gemm,m,n,k,lda,a_type,b_type,d_type,compute_type,activation_type\n"
    "    N,T,0,8,16,32,8,bf16_r,bf16_r,f32_r,c_f32_r,none": (
        "A=bf16:column B=bf16:row D=f32:column accum=f32 lda="
    ),
    "m,n,k,a_type,compute_type\n8,16,32,f32_r,xf32_r": "A=tf32:row B=tf32:column",
    "m,n,k,a_transposed,b_transposed,A\n8,16,32,true,false,bf16": "A=bf16:row D=bf16:column",
    "B,M,N,K\n12, 8, 16, 32": "batch_count=12 B=f16:column",
    "Batch Size,m,n,k,type\n3,8,16,32,attention": "batch_count=3 type=attention",
    "batch,batch_count,m,n,k,precision\n5,3,8,16,32,fp32": "batch_count=3 batch=5 A=f32:row",
    "shape,layout\n8x16x32,rrr": "A=f16:row B=f16:row D=f16:row",
    "| m | n | k |\n|---|---|---|\n| 8 | 16 | 32 |": "A=f16:row",
    "id,m,n,k\n# a comment\n#1,8,16,32": "id=#1",
    "m,n,k\n#4,4,4\n8,16,32": "A=f16:row",
    "Validator,PT_VERSION,2.8.0\nGemmTunableOp_float_NT,nt_8_16_32_ld_8_16_8,Default,0.1": (
        "A=f32:column B=f32:row D=f32:column"
    ),
    "GemmStridedBatchedTunableOp_BFloat16_TN,tn_8_16_32_B_6_ld_32_32_8": (
        "batch_count=6 A=bf16:row B=bf16:column"
    ),
    '[{"m": 8, "n": 16, "k": 32, "layout": "tnt", "dtype_a": "e4m3", "dtype_b": "e5m2",'
    ' "dtype_acc": "f32", "dtype_d": "f16", "beta": 0.0, "use_fast_acc": true}]': (
        "A=fe4m3:row B=fe5m2:column D=f16:row fast_accum=true"
    ),
    '[{"Disposition": "passed", "Problem": 1, "Provider": "x", "k": 32, "m": 8, "n": 16}]': "",
    "ScaledGemmTunableOp_Float8_e4m3fn_Float8_e5m2_Half_TN,tn_8_16_32_ld_32_32_8_rw_1_bias_Half": (
        "A=fe4m3:row B=fe5m2:column D=f16:column scales=row bias=m"
    ),
    "M,N,K,bias,dtype,scaleAB\n8,16,32,True,fp8,True": "bias=n scales=tensor",
    '{"problems": [{"M": 8, "N": 16.0, "K": 32}]}': "A=f16:row",
    "Build log\n" * 300 + PRINTED + PRINTED[:99]: "A=bf16:row D=bf16:column stages=3 gpu=a100",
}


@pytest.mark.parametrize(("content", "cells"), FORMS.items(), ids=range(len(FORMS)))
def test_other_tools_files_give_their_problems(problems, content, cells):
    run = problems(content)
    assert run.code == 0, run.err
    (row,) = run.rows
    assert dict(cell.split("=") for cell in f"m=8 n=16 k=32 {cells}".split()).items() <= row.items()


def test_a_cell_that_a_flag_replaces_is_not_read(problems):
    for heading in ("A", "dtype"):
        run = problems(f"m,{heading}\n8,w4a16\n16,\n", "--A=bf16")
        assert ([row["A"] for row in run.rows], "--A replaces" in run.err) == (
            ["bf16:row"] * 2,
            True,
        )


@pytest.mark.parametrize(
    ("labels", "encoding"),
    [
        (("全結合層の出力", "埋め込み"), "shift_jis"),
        (("первый слой", "выход"), "cp1251"),
        (("Größe", "16×16 µs"), "cp1252"),  # noqa: RUF001
        (("é", "\x01\x02"), "utf-8"),
        (("up", "down"), "utf-16-le"),
    ],
)
def test_labels_survive_the_usual_encodings(problems, labels, encoding):
    content = CLEAN.replace("up", labels[0]).replace("down", labels[1])
    assert tuple(row["layer"] for row in problems(content.encode(encoding)).rows) == labels


def test_input_past_the_limit_is_refused(tileprof, tmp_path):
    with (tmp_path / "huge.csv").open("w") as sparse:
        sparse.truncate(2**31 + 1)
    for line, limit in (
        ("gemm --problems=/dev/zero", 256),
        (f"plot --output=p.svg {sparse.name}", "2,048"),
    ):
        run = tileprof(line)
        assert (run.code, f"more than {limit} MiB" in run.err) == (2, True)


@pytest.mark.parametrize(
    ("line", "content", "message"),
    [
        ("transpose", "N,C,H,W\n12,48,20,28\n", "columns shape and perm"),
        ("transpose --m=48", "n,h,w,c\n12,20,28,48\n", "columns shape and perm"),
        ("transpose", "batch_count,channels,height,width\n12,48,20,28\n", "columns shape and perm"),
        ("transpose", "rows,n\n12,48\n", "gives n but no m"),
        ("gemm", "layer,n,k\nup,64,32\n", "gives n and k but no m"),
        ("gemm --m=8", "tokens,n\n8,64\n", "gives n but no k"),
        ("gemm --num_groups=2", "n,k\n64,32\n", "but no m"),
    ],
)
def test_a_list_is_not_completed_to_another_problem(tileprof, tmp_path, line, content, message):
    (path := tmp_path / "list.csv").write_text(content)
    run = tileprof(f"{line} --mode=enumerate --problems={path}")
    assert (run.code, message in run.err) == (2, True), run.err


@pytest.mark.parametrize(
    ("content", "flags", "m"),
    [
        ("n,k\n64,32\n", "--m=n", "64"),
        ("n,k,group_sizes\n64,32,512+512\n", "--beta=0", "1024"),
        ("m\n8\n", "--beta=0", "8"),
        ("stages\n3\n", "--beta=0", "1024"),
    ],
)
def test_sizes_may_follow_from_other_flags_or_be_plainly_left_out(problems, content, flags, m):
    assert [row["m"] for row in problems(content, flags, "--cta_m=64", "--cta_n=64").rows] == [m]


def test_default_sizes_in_a_list_draw_a_notice(problems):
    run = problems("m,cta_m,cta_n\n8,64,64\n")
    assert "gives m but no n or k, so its problems have --n=1024 --k=1024." in run.err
