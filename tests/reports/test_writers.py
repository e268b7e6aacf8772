import pytest

from tileprof.reports.writers import as_text, from_text

ENUMERATE = "gemm --mode=enumerate"
CUTLASS_PROFILER = (
    "Problem,Provider,OperationKind,Operation,Disposition,Status,gemm_kind,m,n,k,A,B,C,D,alpha,"
    "beta,split_k_mode,split_k_slices,batch_count,raster_order,runtime_input_datatype_a,"
    "runtime_input_datatype_b,use_pdl,enable_sm90_mixed_dtype_shuffle_test,swizzle_size,op_class,"
    "accum,cta_m,cta_n,cta_k,cluster_m,cluster_n,cluster_k,cluster_m_fallback,cluster_n_fallback,"
    "cluster_k_fallback,stages,warps_m,warps_n,warps_k,inst_m,inst_n,inst_k,min_cc,max_cc,"
)
MEASURES = (
    "Bytes,Flops,Flops/Byte,Runtime,GB/s,GFLOPs,Baseline,BaselineRuntime,Speedup,Spread,Timing,"
    "Error,ErrorBound,Registers,SpillBytes,SharedBytes,Device,SmClock,Reason,Command,Version,"
)


def test_columns_keep_their_names_and_places(tileprof):
    own = "schedule,consumers,swap_ab,fast_accum,smem_layout,copy_bytes,l2,L2State,Throttle"
    assert tileprof(ENUMERATE, "--format=csv").out.startswith(CUTLASS_PROFILER + MEASURES + own)
    assert tileprof("transpose --mode=enumerate --format=csv").out.startswith(
        "Problem,Provider,OperationKind,Operation,Disposition,Status,m,n,dtype,batch_count,"
        f"cta_m,cta_n,threads,load_bytes,store_bytes,{MEASURES}l2,L2State,Throttle"
    )


def test_bytes_count_d_even_when_c_is_void(tileprof):
    (row,) = tileprof(ENUMERATE, "--format=csv", "--C=void", "--D=f32").rows
    assert int(row["Bytes"]) == 1024 * 1024 * (2 + 2 + 4)


def test_the_file_is_exactly_the_one_named_and_holds_the_csv(tileprof, tmp_path):
    run = tileprof(ENUMERATE, "--stages=2,3", "--format=csv", "--output", tmp_path / "r.txt")
    assert [path.read_text() for path in tmp_path.iterdir()] == [run.out]


def test_a_refused_command_leaves_the_old_file(tileprof, tmp_path):
    (tmp_path / "r.csv").write_text("old")
    assert tileprof(ENUMERATE, "--stages=1", "--output", tmp_path / "r.csv").code == 2
    assert (tmp_path / "r.csv").read_text() == "old"


@pytest.mark.parametrize(
    ("path", "cause"),
    [("/no/such/r.csv", "no folder"), ("/", "a folder"), ("/dev/full", "No space")],
)
def test_an_unwritable_output_exits_3(tileprof, path, cause):
    run = tileprof(ENUMERATE, "--output", path)
    assert run.code == 3
    assert cause in run.err


@pytest.mark.parametrize("label", ["=1+1", "@x", "-x", "'=quoted", "'plain", "-3", "plain"])
def test_labels_are_no_formulas_and_read_back_whole(label):
    assert from_text(as_text(label)) == label
    assert as_text(label)[0] not in "=@+-" or label == "-3"


def test_a_label_is_not_markup_in_the_table(tileprof, tmp_path):
    (tmp_path / "p.csv").write_text("tag,m\n[/bold],8\n[red]x,16\n")
    out = tileprof(ENUMERATE, "--problems", tmp_path / "p.csv").out
    assert "[/bold]" in out
    assert "[red]x" in out


def test_rows_that_differ_in_an_unlabelled_flag_show_it(tileprof):
    out = tileprof(ENUMERATE, "--cta_m=64", "--cta_n=64", "--inst_m=16", "--use_pdl=0,1").out
    assert "use_pdl=true" in out
