"""The manual's tables of figures, as Markdown, from the stored rows."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from statistics import geometric_mean

import pandas as pd

from parts import PARTS, rows_file

OURS = "tileprof"
_LOSS = 1.03  # A peer that is faster by more than this is named as a winner.
_TEXTS = {"size": "m x n x k", "num_groups": "Groups", "d_transform": "Activation", "B": "Weights"}


def rows_of(part: str) -> pd.DataFrame:
    rows = pd.read_csv(rows_file(part), dtype={"Version": str})
    if "Disposition" in rows:
        rows = rows[rows.Disposition != "not_supported"]
        if {*rows.Disposition} != {"passed"}:
            raise ValueError(f"{rows_file(part)} has a row that did not pass its checks")
    return rows


def race(part: str) -> pd.DataFrame:
    """Return our row of each problem, with the name of the best peer and its time over ours."""
    rows = rows_of(part)
    ours = rows[rows.Provider == OURS]
    peers = rows[rows.Provider != OURS].sort_values("Runtime").groupby("Problem").first()
    sizes = ours[[x for x in "mnk" if x in ours]].astype(str).agg(" x ".join, axis=1)
    best = peers.reindex(ours.Problem).set_index(ours.index)
    return ours.assign(size=sizes, peer=best.Provider, lead=best.Runtime / ours.Runtime)


def _whole_models(part: str) -> pd.DataFrame:
    """The `Speedup` is that in a graph, where one was timed."""
    rows = rows_of(part)
    suffix = "_graph" if "torch_graph" in rows else ""
    return rows.assign(Speedup=rows[f"torch{suffix}"] / rows[f"tileprof{suffix}"])


def ratio(x: float) -> str:
    return "" if pd.isna(x) else f"{x:.3f}" if x < 2 else f"{x:.2f}"


def _time(microseconds: float) -> str:
    return f"{microseconds:.0f}" if microseconds >= 1000 else f"{microseconds:.1f}"


def _markdown(texts: Mapping[str, Sequence[object]], numbers: Mapping[str, Sequence[str]]) -> str:
    columns = {**texts, **numbers}
    lines = [
        "| " + " | ".join(map(str, x)) + " |"
        for x in (columns, *zip(*columns.values(), strict=True))
    ]
    lines.insert(1, "|" + "---|" * len(texts) + "--:|" * len(numbers))
    return "\n".join(lines)


def _means(ratios: pd.Series) -> str:
    mean, worst = ratio(geometric_mean(ratios)), ratio(ratios.min())
    return f"the geometric mean is **{mean}** and the worst is {worst}"


def _section(part: str, *paragraphs: str) -> str:
    commands = "\n".join(PARTS[part])
    return "\n\n".join([f"```text\n{commands}\n```", *paragraphs])


def _gemms(part: str, baseline: str, *keys: str, by: str = "") -> str:
    rows = race(part)
    rows["A"], rows["B"] = (rows[x].str.partition(":")[0] for x in "AB")
    texts = {_TEXTS.get(x, x.replace("_", " ").capitalize()): rows[x] for x in keys}
    numbers = {
        f"{baseline}, us": (1000 * rows.BaselineRuntime).map(_time),
        "tileprof, us": (1000 * rows.Runtime).map(_time),
        "Speedup": rows.Speedup.map(ratio),
    }
    groups = rows.groupby(by, sort=False) if by else [("", rows)]
    lines = [
        f"Against {baseline}{f', with `{by}={name}`' * bool(by)}, {_means(x.Speedup)}."
        for name, x in groups
    ]
    if len(leads := rows.lead.dropna()):
        numbers |= {"Best peer": rows.peer.fillna(""), "Against it": rows.lead.map(ratio)}
        losses = sum(leads * _LOSS < 1)
        lines.append(
            f"Against the best peer, {_means(leads)}. A peer is over {_LOSS - 1:.0%} faster in "
            f"{losses or 'none'} of the {len(leads)} problems."
        )
    return _section(part, _markdown(texts, numbers), "\n".join(f"- {x}" for x in lines))


def _models() -> str:
    rows = _whole_models("models")
    numbers = {
        "torch, us": rows.torch_graph.map(_time),
        "Speedup": rows.Speedup.map(ratio),
        "torch without a graph, us": rows.torch.map(_time),
        "Speedup without a graph": (rows.torch / rows.tileprof).map(ratio),
    }
    texts = {"Model": rows.model, "Mode": rows["mode"], "Tokens": rows.tokens}
    return _section("models", _markdown(texts, numbers))


def _training() -> str:
    rows = _whole_models("training")
    numbers = {
        "torch, ms": (rows.torch / 1000).map(_time),
        "Speedup": rows.Speedup.map(ratio),
        "Peak memory over torch's": (rows.tileprof_bytes / rows.torch_bytes).map(ratio),
    }
    texts = {"Model": rows.model, "Mode": rows["mode"], "Tokens": rows.tokens}
    return _section("training", _markdown(texts, numbers))


def _transposes(part: str, *keys: str) -> str:
    rows = race(part)
    texts = {"m x n" if x == "size" else x.capitalize(): rows[x] for x in keys}
    numbers = {"us": (1000 * rows.Runtime).map(_time), "Share of a copy": rows.Speedup.map(ratio)}
    return _section(part, _markdown(texts, numbers))


def _permutes() -> str:
    rows, ways = rows_of("permutes"), (OURS, "torch.compile", "torch")
    shares = rows[[*ways]].rdiv(rows["copy"], axis=0)
    numbers = {"A copy, us": rows["copy"].map(_time), **shares.map(ratio)}
    uses = rows.use.where(rows.kind != "cast", "cast-transpose of " + rows.use)
    lines = (
        f"- For {way}'s {kind}s, {_means(each[way])}."
        for kind, each in shares.groupby(rows.kind, sort=False)
        for way in ways[:2]
    )
    return _section("permutes", _markdown({"Use": uses}, numbers), "\n".join(lines))


def _method() -> str:
    rows = rows_of("method")
    texts = {
        "Data": rows.dist.isna().map({True: "real numbers", False: "whole numbers"}),
        "Timing": (rows.TimingMethod == "burst").map({True: "a burst", False: "settled"}),
    }
    numbers = {
        "us": (1000 * rows.Runtime).map(_time),
        "TFLOP/s": (rows.GFLOPs / 1000).round().astype(int),
        "Speedup over cuBLAS": rows.Speedup.map(ratio),
    }
    return _section("method", _markdown(texts, numbers))


def _machine() -> str:
    rows = pd.concat(map(rows_of, PARTS))
    rows["TorchVersion"] = rows.TorchVersion.str.partition("+")[0]
    names = ("Device", "Version", "DriverVersion", "TorchVersion", "DslVersion", "PeerVersion")
    found = {name: sorted({*rows[name].dropna().astype(str)}) for name in names}
    if len(found["Device"]) > 1 or len(found["Version"]) > 1:
        raise ValueError(f"the rows mix {found['Device']} and {found['Version']}; remake them all")
    card, version, driver, torch, dsl, peers = map("; ".join, found.values())
    return (
        f"All figures are of tileprof {version} on an {card}, with driver {driver}, torch {torch} "
        f"and the CuTe DSL {dsl}.\nThe peers are {peers}."
    )


def _headline_rows() -> dict[tuple[str, str], pd.DataFrame]:
    """By the work and its baseline. Each has a `Speedup`, and a `lead` if peers ran."""
    narrow, models, steps = race("narrow"), _whole_models("models"), _whole_models("training")
    large = models.model.isin(steps.model) & (models["mode"] == "compiled")
    return {
        ("Dense bf16 GEMMs", "cuBLAS"): race("dense"),
        ("Scaled fp8 GEMMs", "`torch._scaled_mm`"): race("scaled"),
        ("Layers of experts", "`torch._grouped_mm`"): race("experts"),
        ("4-bit weights, up to 16 tokens", "cuBLAS in bf16"): narrow[narrow.m <= 16],
        ("Large transposes", "a copy"): race("transposes"),
        ("Llama and Qwen3, in a CUDA graph", "`torch.compile`"): models[large],
        ("Training steps of both", "`torch.compile`"): steps[steps["mode"] == "compiled"],
        ("Llama in 4 bits, in a CUDA graph", "`torch.compile` in bf16"): models[
            models["mode"].str.contains("4 bits")
        ],
    }


def _headlines() -> str:
    found = _headline_rows()
    leads = [x.lead.dropna().clip(upper=x.Speedup) if "lead" in x else [] for x in found.values()]
    numbers = {
        "Speedup": [ratio(geometric_mean(x.Speedup)) for x in found.values()],
        "Worst case": [ratio(x.Speedup.min()) for x in found.values()],
        "Against the best of it and the peers": [
            ratio(geometric_mean(x)) if len(x) else "" for x in leads
        ],
    }
    table = _markdown(
        dict(zip(("Work", "Against"), zip(*found, strict=True), strict=True)), numbers
    )
    card = rows_of("dense").Device.iloc[0]
    return f"These are geometric means on an {card}, without tuning.\n\n{table}"


def table(name: str) -> str:
    return _TABLES[name]()


_TABLES: Mapping[str, Callable[[], str]] = {
    "headlines": _headlines,
    "machine": _machine,
    "dense": partial(_gemms, "dense", "cuBLAS", "size"),
    "other_layers": partial(_gemms, "other_layers", "cuBLAS", "layer", "size"),
    "awkward": partial(_gemms, "awkward", "cuBLAS", "size", "batch_count", "A"),
    "fused": partial(_gemms, "fused", "torch", "size", "d_transform"),
    "scaled": partial(_gemms, "scaled", "torch", "size", "scales", by="scales"),
    "experts": partial(_gemms, "experts", "torch", "num_groups", "size"),
    "narrow": partial(_gemms, "narrow", "cuBLAS", "size", "B", by="m"),
    "gradients": partial(_gemms, "gradients", "torch", "pass", "num_groups", "size", by="pass"),
    "models": _models,
    "training": _training,
    "ladder": partial(_transposes, "ladder", "variant"),
    "transposes": partial(_transposes, "transposes", "size", "dtype", "variant"),
    "permutes": _permutes,
    "method": _method,
}
