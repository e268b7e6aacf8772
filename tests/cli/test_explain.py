import json
import os
import re
import shutil
import subprocess

import pytest

from support import H100, case
from tileprof.ops.gemm.explain.pipeline import pipeline
from tileprof.ops.gemm.families.sm90_plan import shared_bytes
from tileprof.reports.explain.facts import Facts

WGMMA = "explain gemm --m=512 --n=m --k=m --schedule=cooperative --cta_m=128 --cta_n=256 --cta_k=64"
GEMM = "explain gemm --m=4096 --n=4096 --k=4096 --cta_m=128 --cta_n=128 --inst_m=16 --stages=3"


@pytest.fixture
def explained(tileprof):
    def run(line):
        done = tileprof(line, "--format=json")
        assert done.code == 0, done.err
        return json.loads(done.out)

    return run


def by_name(kernel):
    return {access["name"]: access for access in kernel["accesses"]}


def test_conflicts_follow_the_layout_and_the_finding_names_a_flag_that_mends_them(explained):
    plain, padded, swizzled = explained(f"{GEMM} --cta_k=64 --smem_layout=plain,padded,swizzled")
    assert [x["conflicts"] for x in (plain, padded, swizzled)] == [8, 1, 1]
    assert "reading A has 8-way bank conflicts: try --smem_layout=swizzled" in [
        finding["text"] for finding in plain["findings"]
    ]
    assert swizzled["findings"] == []
    misaligned = by_name(padded)["copy A"]
    assert (misaligned["sectors"], misaligned["wavefronts"]) == (
        24,
        10.5,
    )  # as Nsight Compute counts
    assert [finding["remedy"] for finding in padded["findings"]] == ["--smem_layout=swizzled"] * 2
    assert padded["layouts"]["shared"]["sA"] == "(128,64):(72,1)"
    assert swizzled["layouts"]["shared"]["sA, atom"] == "Sw<3,3,3> o 0 o (8,64):(64,1)"
    assert swizzled["layouts"]["global"]["mA, here"] == "(4096,4096,1):(4096,1,16777216)"
    assert swizzled["layouts"]["mma"]["A"] == "((4,8),(2,2,2)):((32,1),(16,8,128)) on 16x16"
    copy = by_name(swizzled)["copy A"]
    assert (copy["vector_bytes"], copy["sectors"], copy["threads"]) == (16, 16, "(8,16):(1024,1)")


def test_the_layout_command_agrees_with_explain(explained):
    (kernel,) = explained(f"{GEMM} --cta_k=32 --smem_layout=plain")
    alone = explained(f"layout {kernel['layouts']['shared']['sA']} --dtype=f16 --access=ldmatrix")
    assert alone["conflicts"] == by_name(kernel)["read sA"]["conflicts"] == 4


def test_the_ladders_costs(explained):
    kernels = explained("explain transpose --variant=naive_read,naive_write,smem,padded,vectorized")
    sectors = [(by_name(x)["load"]["sectors"], by_name(x)["store"]["sectors"]) for x in kernels]
    assert sectors == [(4, 32), (32, 4), (4, 4), (4, 4), (16, 16)]
    assert [x["conflicts"] for x in kernels] == [1, 1, 32, 1, 1]
    assert "storing the output touches 32 sectors" in kernels[0]["findings"][-1]["text"]


def test_sectors_follow_the_problems_pitch(explained):
    aligned, odd = explained("explain transpose --variant=smem --n=1024,1025")
    assert by_name(aligned)["load"]["sectors"] == 4 < by_name(odd)["load"]["sectors"] <= 5


def test_resources_waves_and_tile_order(explained):
    line = f"{GEMM} --cta_k=64 --m=512 --raster_order=along_n --swizzle_size=2"
    large, small = explained(line)
    assert {
        name: large["resources"][name] for name in ("shared_bytes", "blocks_per_sm", "blocks")
    } == {
        "shared_bytes": 3 * 256 * 64 * 2,
        "blocks_per_sm": 2,
        "blocks": 1024,
    }
    assert large["resources"]["waves"] == pytest.approx(1024 / 264)
    assert [row[:2] for row in small["tile_order"]] == [[0, 2], [1, 3], [126, 124], [127, 125]]


def test_two_configs_stand_side_by_side_with_their_differences_marked(tileprof):
    out = tileprof(f"{GEMM} --cta_k=64,32 --smem_layout=plain --all").out
    assert re.search(r"^\* sA +\(128,64\):\(64,1\) +\(128,32\):\(32,1\)$", out, re.MULTILINE)
    assert re.search(r"^  threads +128 +=$", out, re.MULTILINE)
    assert max(map(len, out.splitlines())) <= 100


def test_it_takes_a_rows_command_and_says_what_it_does_not_use(tileprof):
    (row,) = tileprof("transpose --mode=enumerate --format=csv --variant=smem").rows
    run = tileprof(row["Command"].replace("tileprof", "explain"), "--tune")
    assert (run.code, run.err) == (0, "explain runs nothing, so it does not use --tune.\n")


@pytest.mark.parametrize(
    ("flags", "code", "words"),
    [
        ("--stages=1", 2, "This works: tileprof explain gemm"),
        ("--m=1:99", 2, "up to 16"),
        ("--html=/no/such/page.html", 3, "no folder"),
    ],
)
def test_bad_input(tileprof, flags, code, words):
    run = tileprof(f"explain gemm {flags}")
    assert (run.code, words in run.err) == (code, True)


@pytest.fixture
def page(tileprof, tmp_path):
    assert (
        tileprof(f"{GEMM} --cta_k=64,32 --smem_layout=plain --html", tmp_path / "k.html").code == 0
    )
    return tmp_path / "k.html"


def test_the_page_is_self_contained(page):
    text = page.read_text()
    parts = re.findall('id="([^"]*)"', text)
    assert re.findall(r'(?:src|href)="#?([^"]*)"', text) == ["data:,", *parts]
    assert "<script" not in text
    for title in ("read sA: 32 wavefronts, 8-way conflicts", "A: 16x16"):
        assert title in text


def parts(path):
    """Each heading, in order, with whether it is open and the titles of its pictures."""
    found = re.findall("<details( open)?><summary>(.*?)<(.*?)</details>", path.read_text(), re.S)
    return {x: (bool(is_open), re.findall('aria-label="(.*?)"', y)) for is_open, x, y in found}


def test_pictures_that_are_alike_are_drawn_once(page):
    found = parts(page)
    assert found["Thread maps"][1][0] == "copy A = copy B: 16 B a cell"
    assert found["MMA fragments"][1].count("A: 16x16") == 1  # for both kernels


@pytest.mark.parametrize(
    ("line", "heading", "title"),
    [
        (f"{GEMM} --cta_k=64 --smem_layout=plain", "Banks", "read sA: 32 wavefronts, 8-way"),
        ("explain transpose --variant=naive_read", "Sectors", "store: 32 sectors"),
        (WGMMA, "Waves and padding", "8 blocks of work, 132 at a time"),
    ],
)
def test_the_page_opens_at_the_picture_of_its_finding(tileprof, tmp_path, line, heading, title):
    tileprof(line, "--html", tmp_path / "k.html")
    name, (is_open, titles) = [*parts(tmp_path / "k.html").items()][1]
    assert (name, is_open, titles[0][: len(title)]) == (heading, True, title)


def test_a_hopper_kernel_has_its_pipeline_and_shared_memory_drawn(tileprof, tmp_path):
    tileprof(WGMMA, "--html", tmp_path / "k.html")
    found, text = parts(tmp_path / "k.html"), (tmp_path / "k.html").read_text()
    assert found["Pipeline"][1][0] == "One block: 4 stages, 2 consumers"
    assert found["Tiles in shared memory"][1][0] == "229,440 of 232,448 bytes, to scale"
    tile = text.split('aria-label="sA = sB')[1].split('fill="#000">')[2]
    second_row = [int(x) for x in re.findall(r">(\d+)<", tile)[8:16]]
    assert second_row == [128 + 16 * (piece ^ 1) for piece in range(8)]  # TMA's swizzle


@pytest.mark.parametrize(
    "flags",
    [
        "schedule=pingpong beta=1",
        "A=e4m3 scales=block",
        "m=16 B=s4 inst_m=64 warps_k=2",
        "m=128 n=256 k=8192 cluster_k=4",
    ],
)
def test_the_drawn_regions_add_up_to_the_kernels_shared_memory(flags):
    kernel = case(f"gemm {flags}").kernel
    sizes = [region.bytes for region in pipeline(kernel).regions]
    assert (sum(sizes), min(sizes) > 0) == (shared_bytes(kernel), True)


def test_a_wave_leaves_out_the_sms_that_make_up_no_cluster():
    made = case("gemm m=4096 n=4096 cta_m=128 cta_n=128 cluster_m=2 cluster_n=2")
    facts = Facts(made, {"threads": 384, "registers": 168, "shared_bytes": 200_000}, H100)
    assert (facts.wave, round(facts.sm_use, 2)) == (120, 0.86)


def test_a_finding_may_name_a_change_of_the_problem(explained):
    (kernel,) = explained("explain gemm --m=32 --n=m --k=60 --inst_m=16 --cta_m=32 --cta_n=32")
    assert "copying A moves 8 bytes a thread, not 16: try --k=64" in [
        finding["text"] for finding in kernel["findings"]
    ]


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed")
def test_a_browser_shows_every_picture_within_the_window(page, tmp_path):
    probe = """<script>
    const short = document.querySelector("figure svg").getBoundingClientRect().top < 600;
    document.querySelectorAll("details").forEach(x => x.open = true);
    const boxes = [...document.querySelectorAll("figure svg")].map(x => x.getBoundingClientRect());
    const fits = short && document.documentElement.scrollWidth <= innerWidth;
    document.title = `drawn ${boxes.filter(x => x.width > 50 && x.height > 30).length} ${fits}`;
    </script></body>"""
    text = page.read_text()
    page.write_text(text.replace("</body>", probe))
    flags = "--headless --disable-gpu --disable-background-networking --disable-component-update"
    flags += " --disable-sync --no-first-run --window-size=1400,900 --dump-dom"
    command = ["chromium", *flags.split(), *["--no-sandbox"] * (os.geteuid() == 0)]
    command += [f"--user-data-dir={tmp_path / 'browser'}", page.as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    assert f"<title>drawn {text.count('<svg')} true</title>" in shown
