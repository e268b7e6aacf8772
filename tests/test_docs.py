"""The page of supported types, held against what the rules accept."""

from itertools import product
from pathlib import Path

import pytest

from support import H100, case
from tileprof.ops.dtypes import DTYPES
from tileprof.ops.errors import Refusal
from tileprof.ops.hardware.targets import TARGETS, known_cards

PAGE = (Path(__file__).parent.parent / "docs/reference/supported.md").read_text()
TILE = "cta_m=64 cta_n=64 cta_k=32 stages=2"


def table(heading):
    section = PAGE.split(f"## {heading}\n")[1].split("\n## ")[0]
    rows = [line.strip("|").split("|") for line in section.splitlines() if line.startswith("|")]
    return {row[0].strip(): [cell.strip() for cell in row[1:]] for row in rows[2:]}


def works(flags, card=H100):
    try:
        case(f"gemm {TILE} {flags}", card)
    except Refusal:
        return False
    return True


def listed(cell):
    return set(cell.split(", ")) - {"none"}


def test_the_inputs_are_those_that_the_rules_accept():
    assert set(table("GEMM inputs")) == {name for name in DTYPES if works(f"A={name}")}


@pytest.mark.parametrize(("name", "row"), table("GEMM inputs").items())
def test_each_input_has_the_listed_sums_and_instructions(name, row):
    sums, mma_sync, wgmma, simt = row
    assert listed(sums) == {x for x in DTYPES if works(f"A={name} accum={x}")}
    assert listed(mma_sync) == {
        f"{m}x8x{k}"
        for m, k in product((8, 16), (4, 8, 16, 32))
        if works(f"A={name} inst_m={m} inst_n=8 inst_k={k} warps_m=2 warps_n=2")
    }
    assert listed(wgmma) == {
        f"64xNx{k}" for k in (4, 8, 16, 32) if works(f"A={name} inst_m=64 inst_k={k}")
    }
    assert (simt == "yes") == works(f"A={name} op_class=simt")


@pytest.mark.parametrize(("sums", "row"), table("GEMM outputs").items())
def test_each_accumulator_has_the_listed_outputs(sums, row):
    source = {"f64": "f64", "s32": "s8"}.get(sums, "f16")
    assert listed(row[0]) == {x for x in DTYPES if works(f"A={source} accum={sums} D={x}")}


def test_each_target_has_the_listed_limit_and_features():
    found = {}
    for name, target in TARGETS.items():
        flags = ("inst_m=64", "A=e4m3", "A=f64 inst_m=16 use_pdl=1")
        features = ["yes" if works(x, known_cards(target)[0]) else "no" for x in flags]
        found[name] = [f"{target.shared_bytes:,}", *features]
    assert {name: row[:4] for name, row in table("Targets").items()} == found
