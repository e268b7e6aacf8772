"""The examples and the links of the README and the manual."""

import importlib.util
import re
import shlex
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*/*.md"))]


def blocks(page, language):
    return re.findall(f"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")


@pytest.mark.parametrize("page", [x for x in PAGES if blocks(x, "sh")], ids=lambda x: x.name)
def test_each_command_is_accepted(tileprof, page):
    if page.name == "peers.md":
        pytest.importorskip("cutlass.operators")
    for text in blocks(page, "csv"):
        Path("layers.csv").write_text(text)
    lines = [
        x for text in blocks(page, "sh") for x in text.splitlines() if x.startswith("tileprof")
    ]
    assert lines
    for line in lines:
        if "triton" in line and not importlib.util.find_spec("triton"):
            continue
        builds = ("--emit", "--any_m")
        words = [x for x in shlex.split(line, comments=True)[1:] if not x.startswith(builds)]
        sweeps = words[0] not in ("explain", "layout", "compare")
        run = tileprof("", *words, *["--mode=enumerate"] * sweeps)
        assert run.code == int(words[0] == "compare"), line + run.err  # nothing was timed


@pytest.mark.parametrize("name", ["tutorial", "explain", "tiles", "peers", "migration"])
def test_the_page_shows_real_output(tileprof, name):
    page = ROOT / "docs/guides" / f"{name}.md"
    measured = "<!-- measured -->\n```console\n"
    examples = [x for x in blocks(page, "console") if measured + x not in page.read_text()]
    assert examples
    for example in examples:
        command, *shown = example.replace("\\\n", "").splitlines()
        run = tileprof(command.removeprefix("$ tileprof"))
        printed = iter((run.err + run.out).splitlines())
        assert [line for line in shown if line != "..." and line not in printed] == []


@pytest.mark.usefixtures("pretend_gpu", "launched")
def test_the_python_examples_run():
    names = {}
    for text in blocks(ROOT / "docs/reference/python.md", "python"):
        exec(text.replace('"cuda"', '"cpu"'), names)
    assert names["rows"].Disposition.tolist() == ["passed"] * 2
    names["torch"].testing.assert_close(names["y"], names["x"] @ names["weight"].T)


@pytest.mark.usefixtures("pretend_gpu", "launched")
@pytest.mark.parametrize(
    ("name", "shape"), [("reference/grouped.md", (64, 256)), ("guides/models.md", (4, 10, 256))]
)
def test_the_examples_of_layers_run(launched, name, shape):
    (text,), names = blocks(ROOT / "docs" / name, "python"), {}
    exec(text.replace('"cuda"', '"cpu"'), names)
    assert (set(names["rows"].Disposition), names["y"].shape, len(launched)) == (
        {"passed"},
        shape,
        1,
    )


def test_the_example_of_permutes_runs(launched):
    (text,), names = blocks(ROOT / "docs/reference/permutes.md", "python"), {}
    exec(text.replace('"cuda"', '"cpu"'), names)
    assert names["heads"].equal(names["x"].transpose(1, 2))
    assert (names["out_t"].shape, names["scale_t"].shape, len(launched)) == (
        (256, 768),
        (256, 6),
        2,
    )


def test_the_example_of_a_function_is_accepted_and_right():
    (text,), names = blocks(ROOT / "docs/guides/own-kernel.md", "python"), {}
    exec(text.replace("m=128", "mode='enumerate', m=128"), names)
    assert names["rows"].strip.tolist()[1:] == [32, 64]
    a, out = names["torch"].eye(5), names["torch"].zeros(5, 5)
    names["in_strips"](a, a, out, 2)
    assert out.equal(a)


@pytest.mark.parametrize("page", PAGES, ids=lambda x: x.name)
def test_links_lead_somewhere(page):
    prose = re.sub("```.*?```|`.*?`", "", page.read_text(), flags=re.DOTALL)
    for target, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", prose):
        text = (page.parent / target if target else page).read_text(errors="replace")
        headings = re.findall("^#+ (.*)", text, re.MULTILINE)
        anchors = [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in headings]
        assert anchor in ["", *anchors], f"{target}#{anchor}"


def test_the_example_of_a_record_runs():
    (text,), names = blocks(ROOT / "docs/reference/records.md", "python"), {}
    exec(text.replace('"cuda"', '"cpu"').replace("=calls", "=calls, mode='enumerate'"), names)
    assert names["rows"][["m", "n", "k"]].values.tolist() == [[64, 256, 512], [256, 512, 64]]
    assert Path("calls.csv").read_text().count("gemm") == 2


def test_the_example_of_a_packed_weight_runs(launched):
    (text,), names = blocks(ROOT / "docs/reference/weights.md", "python"), {}
    exec(text.replace('"cuda"', '"cpu"'), names)
    expected = names["x"].double() @ names["weight"].dequantize().double().T
    names["torch"].testing.assert_close(names["y"], expected.half())


@pytest.mark.usefixtures("any_kernel")
def test_the_example_of_the_backend_runs(launched, monkeypatch):
    """It finds the backend by the installed entry point."""
    monkeypatch.setattr("tileprof.profiles.call.gpu.build_ahead", lambda *_: None)
    (text,), names = blocks(ROOT / "docs/reference/compile.md", "python"), {}
    exec(text.replace('"cuda"', '"cpu"'), names)
    assert [x.kernel.operands.epilogue.d_transform for x in launched] == ["gelu"]


def test_the_table_of_estimates_is_real(tileprof):
    page = ROOT / "docs/guides/programs.md"
    Path("layers.csv").write_text(*blocks(page, "csv"))
    command, *shown, _ = blocks(page, "console")[-1].splitlines()
    assert tileprof(command.removeprefix("$ tileprof")).out.splitlines()[: len(shown)] == shown


def run_with_a_tiny_gpt2(name):
    text = (ROOT / "examples" / name).read_text().replace('"cuda"', '"cpu"')
    text = text.replace("GPT2Config()", "GPT2Config(n_layer=1, n_embd=48, vocab_size=99)")
    exec(text, {"__name__": "__main__"})


def test_the_program_to_record_has_five_problems():
    from tileprof import record

    with record() as calls:
        run_with_a_tiny_gpt2("run_gpt2.py")
    assert [int(x["n"]) for x in calls] == [144, 48, 192, 48, 99]


@pytest.mark.usefixtures("any_kernel")
def test_the_script_that_patches_runs_each_layer_on_a_kernel(launched, capsys):
    run_with_a_tiny_gpt2("patch_gpt2.py")
    assert capsys.readouterr().out.startswith("Patched 4 of 4 linear layers.")
    assert len(launched) == 4
