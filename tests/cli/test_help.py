import re
from pathlib import Path

import click
import pytest

from tileprof.cli.main import tileprof as root
from tileprof.ops.catalog import OPERATIONS
from tileprof.profiles.flags.options import COMPATIBLE, OPTIONS

COMMANDS = [f"{prefix}{name}" for prefix in ("", "explain ") for name in OPERATIONS]
MODEL = "--model=model.json --m=16"
# How each option of a run is used, where naming it with 1 or true is not enough.
USES = {
    "tune_budget": "--tune --tune_budget=1",
    "tune": "--tune --tune_budget=1",
    "peers": "--peers=cublaslt",
    "impl": "--impl=mine.py:run",
    "impl_arg": "--impl=mine.py:run --impl_arg=size=1",
    "output": "--output=rows.csv",
    "append": "--output=rows.csv --append",
    "resume": "--output=rows.csv --resume",
    "format": "--format=json",
    "junit_output": "--junit_output=rows.xml",
    "emit": "--emit=kernels",
    "tags": "--tags=run:2",
    "plot": "--plot=rows.svg",
    "timeline": "--timeline=trace.json",
    "suite": "--suite=core --m=64 --n=64 --k=64",
    "problems": "--problems=list.csv",
    "testlist_file": "--testlist_file=tests.csv",
    "kernels_file": "--kernels_file=kernels.txt",
    "problem_sizes_file": "--problem_sizes_file=groups.txt",
    "ignore_kernels": "--ignore_kernels=*padded*",
    "model": MODEL,
    "tp": f"{MODEL} --tp=1",
    "ep": f"{MODEL} --ep=1",
    "training": f"{MODEL} --training",
    "mode": "--mode=build",
    "l2": "--l2=warm",
    "arch": "--arch=H200",
    "devices": "--devices=0",
    "cache_limit": "--cache_limit=1G",
}
FILES = {
    "mine.py": "def run(*tensors, out, size=1):\n    pass\n",
    "list.csv": "m,n\n64,64\n",
    "tests.csv": "name,m,n\n*,64,64\n",
    "kernels.txt": "*\n",
    "groups.txt": "64x64x64\n",
    "model.json": "{}",
}


class Accepted(Exception):
    """The flags have passed every check that comes before a kernel or a model is built."""


def listed(tileprof, command):
    return re.findall(r"^  --(\w+)", tileprof(command, "--help").out, re.MULTILINE)


@pytest.fixture
def is_taken(tileprof, tmp_path, monkeypatch):
    def stop(*_):
        raise Accepted

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tileprof.profiles.build.builder.Builder.submit", stop)
    monkeypatch.setattr("tileprof.reports.read.model.ModelQuery", stop)
    for name, text in FILES.items():
        Path(name).write_text(text)

    def check(command, name):
        try:
            run = tileprof(command, *USES.get(name, f"--{name}=1").split())
        except Accepted:
            return True
        assert run.code == 2, run.err
        return False

    return check


def test_gemm_lists_every_option(tileprof):
    assert {name for name, x in OPTIONS.items() if x.help} <= {*listed(tileprof, "gemm")}


@pytest.mark.parametrize("command", [x for x in COMMANDS if x != "gemm"])
def test_help_lists_the_options_that_a_command_takes_and_no_others(tileprof, is_taken, command):
    shown = {*listed(tileprof, command)} & {*OPTIONS} - {"scheduler"}  # That one needs a cluster.
    assert {x for x in shown if not is_taken(command, x)} == set()
    if command in OPERATIONS:
        hidden = {name for name, x in OPTIONS.items() if x.help} - shown - {"scheduler"}
        assert {x for x in hidden if is_taken(command, x)} == set()


@pytest.mark.parametrize("command", COMMANDS)
def test_help_lists_each_flag_once_from_the_problem_to_cutlass_profilers(tileprof, command):
    names, flags = listed(tileprof, command), OPERATIONS[command.split()[-1]].flags
    assert sorted(x for x in names if x in flags) == sorted(x for x in flags if flags[x].help)
    text = tileprof(command, "--help").out
    titles = re.findall(r"^(\S.*)?:$", text, re.MULTILINE)
    assert (names[0], titles[-1], all(titles)) == ("m", COMPATIBLE, True)
    assert "  --kernels=" in text.partition(COMPATIBLE)[2]


def test_each_command_and_each_of_its_options_is_described_in_full(tileprof):
    assert "..." not in tileprof("--help").out.partition("Commands:")[2]
    simple = (x for name, x in root.commands.items() if name not in OPERATIONS)
    assert all(y.help for x in simple for y in x.params if isinstance(y, click.Option))
