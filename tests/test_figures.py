"""The manual's figures are those of the stored rows."""

import shutil

import pytest
from click.testing import CliRunner
from PIL import Image

import figures
import parts
import remake
import tables
import transcripts


@pytest.fixture
def rows(tmp_path, monkeypatch):
    shutil.copytree(parts.ROWS, tmp_path / "rows")
    monkeypatch.setattr(parts, "ROWS", tmp_path / "rows")
    return tmp_path / "rows"


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


def test_the_pages_are_written_from_the_rows():
    texts = {page.name: page.read_text() for page in parts.pages() if "<!--" in page.read_text()}
    assert {name: figures.filled(text) for name, text in texts.items()} == texts
    assert all(f"<!-- table: {part} -->" in texts["benchmarks.md"] for part in parts.PARTS)


@pytest.mark.parametrize("name", figures.PLOTS)
def test_the_plots_are_drawn_from_the_rows(name):
    with Image.open(parts.PICTURES / name) as picture:
        assert picture.info["Source"] == figures.digest(figures.PLOTS[name][0]())


def test_an_edited_figure_is_noticed():
    page = (parts.ROOT / "README.md").read_text()
    for old in ("| cuBLAS | 1.", " passed\n"):
        assert figures.filled(page.replace(old, f" 9{old}")) == page != page.replace(old, "")


@pytest.mark.parametrize(
    ("old", "new", "name", "cause"),
    [
        (",passed,", ",incorrect,", "dense", "did not pass"),
        (",NVIDIA ", ",Other ", "machine", "the rows mix"),
    ],
)
def test_wrong_kernels_and_mixed_cards_give_no_table(rows, old, new, name, cause):
    edit(rows / "dense.csv", old, new)
    with pytest.raises(ValueError, match=cause):
        tables.table(name)


@pytest.mark.usefixtures("rows")
@pytest.mark.parametrize("resumes", [False, True])
def test_only_resume_keeps_the_rows_of_a_part(resumes, monkeypatch):
    calls, written = [], []
    monkeypatch.setattr(remake.subprocess, "call", lambda words, cwd: calls.append(words[1:]))
    monkeypatch.setattr(figures, "write", lambda: written.append(True))
    done = CliRunner().invoke(remake.main, ["ladder", "models", *["--resume"] * resumes])
    assert (done.exit_code, bool(written)) == (int(not resumes), resumes)
    assert ("The pages need the rows of models, ladder." in done.output) != resumes
    assert [x[-1] for x in calls] == [
        "device",
        "--resume",
        *[f"--output={parts.rows_file('models')}"] * (not resumes),
    ]
    kept = [parts.rows_file(x).exists() for x in ("ladder", "models", "dense")]
    assert kept == [resumes, resumes, True]


def test_a_machine_without_a_gpu_loses_no_rows(rows, monkeypatch):
    monkeypatch.setattr(remake.subprocess, "call", lambda words, cwd: 3)
    before = sorted(rows.iterdir())
    assert CliRunner().invoke(remake.main, ["dense"]).exit_code == 1
    assert sorted(rows.iterdir()) == before


def test_no_page_is_written_while_a_guides_output_is_missing(tmp_path, monkeypatch):
    monkeypatch.setattr(transcripts, "FILE", tmp_path / "transcripts.json")
    done = CliRunner().invoke(remake.main, ["--pages_only"])
    assert done.exit_code == 1
    assert "The pages need the rows of guides. --resume measures those." in done.output


def test_a_transcript_is_what_its_commands_print():
    block = "$ python -c 'print(1)'\nold\n$ python -c \\\n  'print(2)'\n"
    assert transcripts.run(block) == block.replace("old", "1") + "2\n"
