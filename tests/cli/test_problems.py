import pytest

CLEAN = "layer,m,n,k,alpha\nup,16,3072,768,0.5\ndown,16,768,3072,1\n"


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
