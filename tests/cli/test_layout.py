import io
import json
from pathlib import Path
from shlex import split
from xml.etree import ElementTree

import pytest

from support import imported_by
from tileprof.reports.layouts import pictures

PAGE = (Path(__file__).parents[2] / "docs/reference/layout.md").read_text()
SVG = "{http://www.w3.org/2000/svg}"
COPY = "--dtype=f16 --threads=(16,8):(8,1) --values=(1,4) --access=ldmatrix"
TF32 = "(32,8):(1,32) --dtype=tf32 --swizzle=3,4,3 --at=0,1"


@pytest.fixture
def facts(tileprof):
    def run(line, *more):
        done = tileprof(f"layout --format=json {line}", *more)
        assert done.code == 0, done.err
        return json.loads(done.out)

    return run


@pytest.mark.parametrize(
    ("flags", "offset", "warned"),
    [
        ("", 32, False),
        ("--on=pointer", 36, False),
        ("--on=pointer --base=0x400", 36, False),
        ("--on=pointer --base=128", 40, True),
        ("--on=layout --base=128", 32, True),
    ],
)
def test_only_a_pointers_swizzle_depends_on_the_base(tileprof, flags, offset, warned):
    run = tileprof(f"layout --format=json {TF32} {flags}")
    record = json.loads(run.out)
    assert record["offset"] == offset
    assert ("not aligned" in run.err) == warned
    assert (None in (record["on_layout"], record["on_pointer"])) == warned


@pytest.mark.parametrize("on", ["layout", "pointer"])
def test_both_forms_read_back_as_the_same_offsets(facts, on):
    record = facts(f"{TF32} --on={on}")
    for at in ("3,1", "17,6"):
        forms = (record["on_layout"], record["on_pointer"])
        (offset,) = {facts(f"--at={at}", form)["offset"] for form in forms}
        assert offset == facts(TF32.replace("0,1", at), f"--on={on}")["offset"]


def test_a_recast_moves_the_layouts_swizzle_and_keeps_the_pointers(facts):
    recast = facts("(8,64):(64,1) --dtype=f16 --swizzle=3,3,3 --recast=f64")["recast"]
    assert recast["on_layout"] == "Sw<3,1,3> o 0 o (8,16):(16,1)"
    assert recast["on_pointer"] == "Sw<3,4,3> o smem_ptr[64b](unset) o (8,16):(16,1)"


@pytest.mark.parametrize("at", ["3,10", "(3,(2,1))", "163"])
def test_a_coordinate_may_be_nested_or_an_index(facts, at):
    assert facts(f"(16,(8,4)):(8,(1,128)) --at={at}")["offset"] == 3 * 8 + 2 + 128


@pytest.mark.parametrize(
    ("line", "conflicts", "swizzle"),
    [
        ("(32,32):(32,1) --access=column", 32, [5, 0, 5]),
        ("(32,32):(32,1) --access=row", 1, None),
        ("(32,32):(32,1) --access=row,column --on=pointer", 32, [5, 2, 5]),
        ("(32,32):(33,1) --access=column", 1, None),
        ("(32,32):(32,1) --access=column --swizzle=5,0,5", 1, None),
        ("(32,32):(0,1) --access=column", 1, None),
        ("(32,32):(32,1) --access=column --dtype=f64", 16, [4, 0, 5]),
        ("32:2 --access=row", 2, [1, 0, 5]),
        ("(8,64):(64,1) --dtype=f16 --access=ldmatrix", 8, [3, 3, 3]),
        ("(64,8):(1,64) --dtype=f16 --access=ldmatrix", 8, [3, 3, 3]),
        ("(8,64):(72,1) --dtype=f16 --access=ldmatrix", 1, None),
        (f"(16,(8,4)):(8,(1,128)) {COPY}", 4, [2, 4, 3]),
        (f"(16,(8,4)):(8,(1,128)) {COPY} --swizzle=3,3,3", 1, None),
        (f"(128,32):(32,1) {COPY}", 4, [2, 3, 3]),
        (f"(128,32):(32,1) {COPY} --swizzle=2,3,3", 1, None),
    ],
)
def test_conflicts_and_the_swizzle_that_removes_them(facts, line, conflicts, swizzle):
    record = facts(line)
    assert record["conflicts"] == conflicts
    assert (record["suggestion"] and record["suggestion"]["swizzle"]) == swizzle
    if swizzle:
        assert facts(line, "--swizzle={},{},{}".format(*swizzle))["conflicts"] == 1


def test_a_copy_of_a_whole_matrix_counts_its_worst_sectors(facts):
    line = "--dtype=f16 --threads=(4,8):(8,1) --values=(1,8)"
    keys = ("vector_bytes", "sectors", "least_sectors", "exhaustive")
    for stride, sectors in ((65536, 16), (65544, 18)):
        (copy,) = facts(f"(65536,65536):({stride},1) {line}")["accesses"]
        assert [copy[key] for key in keys] == [16, sectors, 16, True]


@pytest.mark.parametrize(
    ("text", "size", "cosize", "overlap"),
    [
        ("(4096,2048):(1,2048)", 2**23, 4196352, ([[2048, 0], [0, 1]], 2048)),
        ("(4096,2048):(1,4096)", 2**23, 2**23, None),
        (f"(65536,65536,8):(65536,1,{2**32})", 2**35, 2**35, None),
        (
            f"(65536,65536,2):(65536,1,{2**31})",
            2**33,
            3 * 2**31,
            ([[32768, 0, 0], [0, 0, 1]], 2**31),
        ),
        ("(4,8):(-1,0)", 32, 4, ([[0, 0], [0, 1]], 0)),
    ],
)
def test_size_cosize_and_overlap(facts, text, size, cosize, overlap):
    record = facts(text)
    assert (record["size"], record["cosize"]) == (size, cosize)
    assert (record["overlap"] and tuple(record["overlap"].values())) == overlap


@pytest.mark.parametrize(("on", "warned"), [("layout", False), ("pointer", True)])
def test_a_negative_shift_on_a_pointer_is_a_warning(tileprof, on, warned):
    run = tileprof(f"layout 64 --dtype=u8 --swizzle=1,0,-2 --at=1 --on={on}")
    assert ("5 at 1" in run.out, "negative shift" in run.err) == (True, warned)


def test_a_swizzle_that_leaves_the_cosize_is_a_warning(tileprof):
    run = tileprof("layout 5:1 --swizzle=1,0,2")
    assert "cosize 5, offsets 0 to 5" in run.out
    assert "outside the offsets 0 to 4" in run.err


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("''", "character 1: expected a layout"),
        ("(8,64):(64,1", "character 13: expected `,` or `)`"),
        ("(8,64):(64,1)x", "character 14: expected the end"),
        ("(8,(2,4)):(1,8)", "character 11: the stride is not nested as"),
        ("(8,0):(1,8)", "character 4: an extent must be 1 or more"),
        ("(8,?):(1,?{div=8})", "character 4: this value is known only at run time"),
        ("Layout<Shape<int,_8>>", "only at run time"),
        ("(4,4):(1@0,1@1)", "coordinates, not offsets"),
        ("2**10", "character 2: expected the end"),
        ("print(1)", "character 1: expected a layout"),
        pytest.param("(" * 1000 + "1" + ")" * 1000, "deeper than 16", id="deep"),
        pytest.param("9" * 3000, "beyond 2^62", id="large"),
        pytest.param("1," * 3000, "longer than 4,000", id="long"),
        (f"({2**40},{2**40})", "more than 2^62 elements"),
        ("'Sw<3,4,3> o smem_ptr[4b](unset) o 64'", "not 4"),
        ("'S<1,0,1> o S<1,1,1> o 8'", "only one swizzle"),
        ("'S<3,3,3> o 0 o 64' --swizzle=2,3,3", "--swizzle contradicts"),
        ("'S<3,3,3> o 0 o 64' --on=pointer", "--on contradicts"),
        ("'smem_ptr[16b](0x10) o 64' --dtype=f32", "elements of 16 bits"),
        ("'smem_ptr[16b](0x10) o 64' --base=0", "--base contradicts"),
        ("8 --swizzle=3,3", "--swizzle, at character 4: expected a comma"),
        ("8 --swizzle=3,3,2", "a shift of 3 or more"),
        ("8 --swizzle=1,99999999999,1", "low 20 bits"),
        ("8 --swizzle=5,0,5 --on=pointer", "would split elements of 4 bytes"),
        ("8 --base=2", "not a multiple of"),
        ("8 --base=-4", "--base=-4: give an address"),
        ("8 --dtype=f17", "did you mean f16"),
        ("8 --dtype=f16,f32", "give one type"),
        ("(8,4) --at=8,0", "from 0,0 to 7,3"),
        ("(8,4) --at=1,1,1", "not a coordinate"),
        ("(8,4) --at=0,0 --at=0,1", "--at is given twice"),
        ("8 --access=diagonal", "choose from row, column, ldmatrix"),
        ("(8,64):(66,1) --dtype=f16 --access=ldmatrix", "runs of only 4"),
        ("(8,4) --threads=(8,4)", "needs both flags"),
        ("(8,4) --values=1", "needs both flags"),
        ("(8,4) --threads=(8,4):(8,1) --values=1", "next stride is 4, not 8"),
        ("(8,4) --threads=(2,2,2) --values=1", "has 3 modes"),
        ("(8,4) --threads=2048 --values=1", "1,024 at most"),
        ("(8,4) --threads=32 --values=99999999", "tile of more than"),
        ("(8,3):(3,1) --recast=f64", "aligned runs of 2"),
        ("8 --swizzle=1,0,1 --recast=f64", "would split elements of 8 bytes"),
        ("8 --output=picture.gif", ".svg, .png, .tex"),
    ],
)
def test_bad_input_is_refused_with_its_cause(tileprof, line, reason):
    run = tileprof("layout", *(word or '""' for word in split(line)))
    assert (run.code, run.out) == (2, "")
    assert reason in run.err


@pytest.mark.parametrize("arguments", [["--help"], ["(8,"], ["(8,8)", "--access=row"]])
def test_nothing_heavy_is_imported(arguments):
    heavy = {"torch", "cutlass", "numpy", "matplotlib", "rich"}
    assert not imported_by(["layout", *arguments]) & heavy


@pytest.mark.parametrize("example", [x.split("```")[0] for x in PAGE.split("\n$ tileprof ")[1:]])
def test_the_manual_shows_real_output(tileprof, example):
    command, *shown = example.replace("\\\n", "").strip().splitlines()
    run = tileprof("", *split(command))
    assert (run.out + run.err).splitlines() == shown


def labels(path):
    title, *_ = (root := ElementTree.parse(path).getroot()).iter(f"{SVG}text")
    return title.text, [text.text for text in root[-1]]


def test_a_picture_shows_offsets_or_owners(tileprof, tmp_path):
    path = tmp_path / "a.svg"
    tileprof("layout (2,4):(4,1) --swizzle=1,0,2 --output", path)
    assert labels(path)[1] == list("01235476")
    tileprof("layout (2,4):(4,1) --threads=(2,1) --values=(1,2) --output", path)
    assert labels(path)[1] == ["T0V0", "T0V1"] * 2 + ["T1V0", "T1V1"] * 2


def test_a_large_picture_is_capped_and_says_so(tileprof, tmp_path):
    tileprof("layout (65536,65536,4) --output", tmp_path / "a.svg")
    title, cells = labels(tmp_path / "a.svg")
    assert (title.endswith("first 64x64"), len(cells)) == (True, 64 * 64)


def test_png_and_latex_colour_cells_by_bank(tileprof, tmp_path):
    from matplotlib.image import imread

    for name in ("a.PNG", "a.tex"):
        assert tileprof("layout (2,4):(32,1) --base=16 --output", tmp_path / name).code == 0
    pixels = imread(io.BytesIO((tmp_path / "a.PNG").read_bytes()))[..., :3].reshape(-1, 3)
    colours = {bytes(pixel).hex() for pixel in (pixels * 255).round().astype("uint8")}
    assert colours & set(pictures.PALETTE) == {pictures.PALETTE[1]}
    source = (tmp_path / "a.tex").read_text()
    assert (source.count("fill=c1]"), source.count("{35};")) == (8, 1)


def test_an_unwritable_picture_exits_3(tileprof, tmp_path):
    run = tileprof("layout 8 --output", tmp_path / "missing" / "a.svg")
    assert (run.code, "cannot write" in run.err) == (3, True)


def test_a_grid_escapes_its_text_and_leaves_gaps():
    grid = [[pictures.Cell("<a_b>", 9), None], [pictures.Cell("")]]
    root = ElementTree.fromstring(pictures.svg('"A" & B', grid))
    assert [text.text for text in root[-1]] == ["<a_b>"]
    fills = [path.get("fill") for path in root.iter(f"{SVG}path")]
    assert fills == [f"#{pictures.PALETTE[1]}", f"#{pictures.EMPTY}"]
    assert not any(element.get("id") for element in root.iter())
    assert r"<a\symbol{95}b>" in pictures.latex("", grid)


@pytest.mark.parametrize("text", ["(4096,4096):(4096,1)", "gmem_ptr[32b](0x400) o (32,32):(32,1)"])
def test_global_memory_gets_no_swizzle(tileprof, text):
    out = tileprof("layout --access=column", text).out
    assert ("swizzle" in out, "bank" in out, "neighbouring lanes" in out) == (False, False, True)
