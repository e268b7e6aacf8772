import pytest

from support import accepted, draw_block, draw_multistage, draw_narrow, draw_transpose, draw_wgmma

ENUMERATE = "--mode=enumerate --format=csv"
SM90 = "cutlass3x_sm90_tensorop_"


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (
            "cutlass_tensorop_h1688gemm_256x128_32x2_tn_align8",
            "A=f16:row B=f16:column D=f16:column accum=f16 cta_m=256 cta_n=128 cta_k=32 stages=2 "
            "inst_m=16 inst_n=8 inst_k=8 copy_bytes=16 schedule=multistage",
        ),
        (
            "cutlass_tensorop_s16816gemm_f16_256x128_32x3_nn_align2",
            "A=f16:column D=f32:column copy_bytes=4",
        ),
        (
            "cutlass_tensorop_bf16_s16816gemm_bf16_256x128_32x3_*",
            "A=bf16:row D=bf16:column stages=3",
        ),
        ("cutlass_tensorop_s*gemm_f16_*_nt_align8", "A=f16:column B=f16:row D=f32:column"),
        ("cutlass_tensorop_s1688tf32gemm_128x128_16x4_tt_align4", "A=tf32:row B=tf32:row inst_k=8"),
        ("cutlass_tensorop_s8_i16832gemm_s8_256x128_64x3_*", "A=s8:row accum=s32 D=s8:column"),
        ("cutlass_tensorop_d884gemm_128x128_16x3_*", "A=f64:row inst_m=8 inst_k=4"),
        ("cutlass_tensorop_s16832fastaccumgemm_e4m3_e5m2_128x64", "B=fe5m2:column fast_accum=true"),
        ("cutlass_simt_sgemm_128x128_nn", "A=f32:column op_class=simt cta_m=128 cta_n=128"),
        ("sgemm", "A=f32:row op_class=simt"),
        ("*32x3*", "cta_k=32 stages=3"),
        ("gemm", "A=f16:row"),
        ("*1688*", "inst_m=16 inst_n=8 inst_k=8"),
        (
            f"{SM90}gemm_f16_f16_f32_void_f16_64x256x64_2x1x1_0_tnn_align8_warpspecialized_pingpong_epi_tma",
            "C=void:column D=f16:column cta_n=256 cluster_m=2 cluster_n=1 schedule=pingpong",
        ),
        (
            f"{SM90}gemm_e4m3_e5m2_f32_f32_e4m3_128x128x128_1x2x1_0_tnn_align16_warpspecialized_epi_nosmem",
            "B=fe5m2:column C=f32:column D=fe4m3:column consumers=1 cluster_n=2",
        ),
        (
            f"{SM90}s64x128x16gemm_bf16_bf16_f32_bf16_bf16_128x128x64_1x1x1_0_ntn_align8_stream_k_"
            "warpspecialized_cooperative_epi_tma",
            "A=bf16:column inst_n=128 split_k_mode=stream warps_n=2",
        ),
        (f"{SM90}gemm_e4m3*pingpong_fp8_fastaccum*", "fast_accum=true schedule=pingpong"),
        (
            "cutlass_sm90_tensorop_d1684gemm_f64_f64_f64_f64_f64_128x128x16_1x1x1_3_nnn_align1",
            "A=f64:column inst_m=16 inst_k=4 stages=3",
        ),
        ("*f32_void_bf16*", "C=void:row D=bf16:row"),
    ],
)
def test_a_name_is_read_as_the_flags_that_it_fixes(tileprof, name, expected):
    (row,) = tileprof(f"gemm {ENUMERATE} --kernels={name}").rows
    assert (
        " ".join(f"{x.split('=')[0]}={row[x.split('=')[0]]}" for x in expected.split()) == expected
    )


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("cutlass3x_sm120_tensorop_gemm_bf16", "sm120 names a kernel for a later target"),
        ("cutlass_simt_cgemm_128x128", "cgemm names a complex"),
        ("cutlass_tensorop_i16864gemm_s4_256x128", "s4 names a complex or sub-byte"),
        ("cutlass_tensorop_s16832spgemm_f16", "sparse"),
        ("cutlass_tensorop_s16816fprop_optimized_f16", "an operation that tileprof lacks"),
        ("cutlass_tensorop_s1688f16gemm_256x128", "narrows f32 data to f16"),
        ("cutlass_tensorop_h884gemm_256x128_32x2", "Volta"),
        ("cutlass_tensorop_s999gemm", "cannot read 999"),
        ("sgemm_fastest", "cannot read 'fastest'"),
        ("sgemm_0x128", "cannot read '0x128'"),
    ],
)
def test_a_piece_that_cannot_be_read_or_built_is_refused_by_name(tileprof, name, words):
    run = tileprof(f"gemm {ENUMERATE} --kernels={name}")
    assert run.code == 2
    assert words in run.err


def test_flags_fill_what_a_name_leaves_open_and_may_not_contradict_it(tileprof):
    (row,) = tileprof(f"gemm {ENUMERATE} --kernels=sgemm_64x64_8x2 --A=*:column --C=f16:row").rows
    assert (row["A"], row["D"], row["cta_k"]) == ("f32:column", "f16:row", "8")
    run = tileprof(f"gemm {ENUMERATE} --kernels=sgemm_64x64_8x2 --stages=2,3")
    assert [row["Disposition"] for row in run.rows] == ["not_run", "not_supported"]
    assert "has stages 2, and the flags give 3" in run.rows[1]["Reason"]


def test_a_second_series_tile_that_lies_the_other_way_round_draws_a_notice(tileprof):
    line = f"gemm {ENUMERATE} --kernels=cutlass_tensorop_h1688gemm_256x128_32x2_tn_align8"
    assert "--cta_m=128 --cta_n=256" in tileprof(line).err
    assert "same tile" not in tileprof(line, "--C=*:row").err
    assert "same tile" not in tileprof(line.replace("256x128", "128x128")).err


def test_ignored_kernels_are_never_chosen(tileprof):
    run = tileprof(f"gemm {ENUMERATE} --tune --ignore-kernels=cooperative,cutlass3x*swap,planar")
    assert run.rows
    assert not any(x["schedule"] == "cooperative" or "swap" in x["Operation"] for x in run.rows)
    assert tileprof(f"gemm {ENUMERATE} --A=f32 --ignore-kernels=sgemm").code == 2


@pytest.mark.parametrize(
    "draw", [draw_wgmma, draw_multistage, draw_block, draw_narrow, draw_transpose]
)
def test_a_rows_name_and_its_command_each_give_its_kernel_again(tileprof, draw):
    for line in accepted(draw, 12, 5):
        (row,) = tileprof(line.replace(" ", " --"), *ENUMERATE.split()).rows
        (again,) = tileprof(row["Command"].removeprefix("tileprof"), *ENUMERATE.split()).rows
        assert again == row
        sizes = [f"--{name}={row[name]}" for name in ("m", "n", "k") if name in row]
        named = f"{row['OperationKind']} {ENUMERATE} --kernels={row['Operation']}"
        assert [x["Operation"] for x in tileprof(named, *sizes).rows] == [row["Operation"]]


GROUPED = (
    "cutlass3x_sm90_tensorop_gemm_grouped_bf16_bf16_f32_bf16_bf16_128x128x64_2x1x1_0_tnn_align8"
    "_warpspecialized_pingpong_epi_tma"
)
ROWS = "--cta_m=128 --cta_n=128 --mode=enumerate --format=csv"


@pytest.mark.parametrize(
    ("start", "m"),
    [
        (f"--kernels={GROUPED}", "1152"),
        (f"gemm --kernels={GROUPED}", "1152"),
        (f"--kernels={GROUPED} --operation=grouped_gemm", "1152"),
        ("--gemm_kind=grouped_gemm", "1152"),
        ("gemm --gemm_kind=grouped", "1152"),
        ("", "1152"),
        ("gemm", "192"),
        ("--group_sizes=even --gemm_kind=universal", "192"),
        (f"gemm --kernels={GROUPED} --group_sizes=even", "192"),
        ("gemm --kernels=tileprof*groups32*", "192"),
    ],
)
def test_cutlass_profilers_m_is_one_groups(tileprof, start, m):
    (row,) = tileprof(f"{start} --num_groups=6 --m=192 --n=448 --k=320 {ROWS}").rows
    assert (row["m"], row["n"], row["k"], row["num_groups"]) == (m, "448", "320", "6")


def test_a_grouped_name_leaves_a_suites_rows_alone(tileprof):
    assert tileprof(f"gemm --suite=moe --kernels={GROUPED} {ROWS}").rows[0]["m"] == "256"


@pytest.mark.parametrize(
    ("name", "types"),
    [
        ("cutlass3x_sm90*f32xe4m3_*f32xe4m3*", "fe4m3 fe4m3 bf16"),
        ("*f32xe5m2_f32_void_f16*", "fe5m2 fe5m2 f16"),
        ("*blockwise*", "fe4m3 fe4m3 bf16"),
        (
            "cutlass3x_sm90_tensorop_gemm_1x128f32xe4m3_128x128f32xe5m2_f32_f16_f16_128x128x128"
            "_1x2x1_0_tnn_align16_warpspecialized_cooperative_epi_tma",
            "fe4m3 fe5m2 f16",
        ),
    ],
)
def test_a_scales_type_before_an_operands_means_block_scales(tileprof, name, types):
    (row,) = tileprof(f"gemm --kernels={name} {ROWS}").rows
    assert (row["scales"], " ".join(row[x].split(":")[0] for x in "ABD")) == ("block", types)


@pytest.mark.parametrize(
    ("name", "cause"),
    [("*64x128f32xe4m3_*", "a scale for each 64x128"), ("*ue8m0xe4m3*", "microscaled")],
)
def test_other_scales_are_refused_by_name(tileprof, name, cause):
    run = tileprof(f"gemm --kernels={name} {ROWS}")
    assert (run.code, cause in run.err) == (2, True)


def mixed(types, rest="128x64x64_2x1x1_0_tnn_align32_warpspecialized_cooperative_epi_tma"):
    return f"--kernels={SM90}gemm_{types}_{rest}"


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (
            "--A=s4:row --B=bf16:column --C=bf16:column --bias=m --ldb=1032 --raster_order=along_m",
            "A=bf16:row B=s4:column D=bf16:row bias=n lda=1032 raster_order=along_n scales=group",
        ),
        (
            f"--enable_sm90_mixed_dtype_shuffle_test {mixed('s4_bf16_f32_bf16_bf16_scl_shfl')}",
            "B=s4:column D=bf16:row scales=row zero_points= cta_m=64 cta_n=128 cluster_n=2 "
            "consumers=2 enable_sm90_mixed_dtype_shuffle_test=true",
        ),
        (mixed("u4_f16_f32_f16_f16_sclzr"), "A=f16:row B=u4:column scales=row zero_points=true"),
        (mixed("s4_f16_f32_void_f32_cvt"), "B=s4:column D=f32:row scales=none"),
        (mixed("e4m3_f16_f32_f16_f16_scl", "64x64x128*pingpong*"), "B=fe4m3:column cta_k=128"),
        ("--kernels=bf16_s16816gemm_s8_bf16_128x64_64x*", "B=s8:column inst_m=16 scales=none"),
        ("--kernels=*shfl*", "B=s4:column"),
    ],
)
def test_a_narrow_a_gives_the_transposed_problem(tileprof, flags, expected):
    run = tileprof(f"--m=512 --n=16 {flags} {ENUMERATE}")
    (row,), wanted = run.rows, dict(x.split("=") for x in f"m=16 n=512 {expected}".split())
    assert ({name: row[name] for name in wanted}, row["schedule"]) == (wanted, "narrow")
    assert "the rows are the transposed problem's" in run.err


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (mixed("s2_f16_f32_f16_f16_scl"), "s2 names a complex or sub-byte type"),
        (mixed("u8_f16_f32_f16_f16_scl"), "--A is f16 and --B is u8"),
        (mixed("e5m2_f16_f32_f16_f16_scl"), "--A is f16 and --B is fe5m2"),
        (mixed("s4_e4m3_f32_f16_f16_scl"), "--A is fe4m3 and --B is s4"),
        (mixed("s4_f16_f32_f16_f16_scl", "128x128x32*"), "a multiple of 64"),
        ("--kernels=*shfl* --A=f16", "is for a B of 4 or 8 bits"),
        ("--A=s4 --B=f16 --num_groups=4", "give them as --B"),
        ("--kernels=tileprof*s4*every32* --scale_vec_size_k=64", "a scale for every 32"),
    ],
)
def test_a_mixed_input_kernel_that_we_lack_is_refused_by_name(tileprof, flags, cause):
    run = tileprof(f"gemm {flags} {ENUMERATE}")
    assert (run.code, cause in run.err) == (2, True), run.err
