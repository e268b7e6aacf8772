"""An explanation as sections of labelled lines, which the terminal and the page both show."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ...ops.columns import text
from ..rows import command
from .facts import Facts
from .findings import Finding
from .why import Why

_FEW_FINDINGS = 3
_ORDER_SHOWN = (8, 8)
_JSON_ORDER = (64, 64)


class Explanation(NamedTuple):
    operation: str
    facts: Facts
    why: Why
    findings: Sequence[Finding]

    @property
    def flags(self) -> dict[str, object]:
        case = self.facts.case
        return {**case.problem.cells(), **case.flags(), "arch": self.facts.card.target.name}

    def differing(self, others: Sequence["Explanation"]) -> list[str]:
        theirs = [other.flags for other in others]
        return [name for name, x in self.flags.items() if any(y.get(name) != x for y in theirs)]

    def title(self, others: Sequence["Explanation"]) -> str:
        """The kernel's label, with the flags that tell it from others of that label."""
        label = self.facts.case.label
        names = self.differing([x for x in others if x.facts.case.label == label])
        return " ".join([label, *(f"{name}={text(self.flags[name])}" for name in names)])

    def as_json(self) -> dict[str, Any]:
        facts = self.facts
        return {
            "kernel": facts.case.kernel.name,
            "command": command(self.operation, self.flags),
            "flags": self.flags,
            "card": facts.card.name,
            "why": self.why.as_json(),
            "layouts": {"global": facts.tensors(), "shared": facts.shared(), "mma": facts.mma()},
            "accesses": facts.access_facts(),
            "conflicts": max(cost.conflicts or 1 for cost in facts.costs.values()),
            "resources": facts.resources(),
            "tile_order": facts.tile_order(_JSON_ORDER),
            "findings": [{**x._asdict(), "text": str(x)} for x in self.findings],
        }


class LabelledLine(NamedTuple):
    label: str
    values: list[str]  # one for each explanation

    @property
    def differs(self) -> bool:
        return len(set(self.values)) > 1


def outline(explanations: Sequence[Explanation], in_full: bool) -> dict[str, list[LabelledLine]]:
    """Each label that any of them has, in its place."""
    each = [
        {**dict(_summary(x, explanations, in_full)), **dict(_details(x.facts) if in_full else ())}
        for x in explanations
    ]
    merged = {}
    for title in dict.fromkeys(title for sections in each for title in sections):
        own = [sections.get(title, {}) for sections in each]
        labels: list[str] = []
        for lines in own:
            at = 0
            for label in lines:
                if label not in labels:
                    labels.insert(at, label)
                at = labels.index(label) + 1
        if labels:
            merged[title] = [
                LabelledLine(label, [lines.get(label, "") for lines in own]) for label in labels
            ]
    return merged


def _summary(
    one: Explanation, all_: Sequence[Explanation], in_full: bool
) -> Iterator[tuple[str, dict[str, str]]]:
    facts, problem = one.facts, one.facts.case.problem
    yield (
        f"Why, by the cost model's estimates for {facts.card.name}",
        {"": "\n".join(one.why.sentences())},
    )
    kernel = {"problem": f"{problem.size_label} {problem.kind_label}", "kernel": facts.case.label}
    alike = [x for x in all_ if x.facts.case.label == facts.case.label]
    if in_full:
        kernel |= {"target": facts.card.target.name, **facts.analysis.remarks}
    names = (
        name
        for name in one.differing(all_ if in_full else alike)
        if in_full or name in facts.case.flags()
    )
    yield "Kernel", kernel | {f"--{name}": text(one.flags[name]) for name in names}
    yield "Resources", _resources(facts, in_full)
    lines = [f"- {x}" for x in one.findings]
    if in_full or not lines[_FEW_FINDINGS:]:
        yield "Findings", {"": "\n".join(lines)} if lines else {}
    else:
        yield "Findings", {"": "\n".join([*lines[: _FEW_FINDINGS - 1], "- and more"])}


def _details(facts: Facts) -> Iterator[tuple[str, dict[str, str]]]:
    yield "Global memory: tensors (m) and their tiles (g)", facts.tensors()
    yield "Shared memory", facts.shared()
    yield "MMA: (thread, value) to an element of the tile", facts.mma()
    lines = {}
    for access in facts.access_facts():
        lines[access["name"]] = _cost(access)
        if access["threads"]:
            tile = "x".join(map(str, access["tile"]))
            rows = (
                f", as row + {access['rows']} * column"
                if access["rows"] != access["tile"][0]
                else ""
            )
            lines[f"{access['name']}: threads"] = access["threads"]
            lines[f"{access['name']}: values"] = f"{access['values']} on {tile}{rows}"
    yield "Accesses, for one warp's request", lines
    yield "Tile order", {"m down, n across": _order(facts)}


def _cost(access: dict[str, Any]) -> str:
    if access["vector_bytes"] is None:
        how = "in order" if access["instruction"] == "cp.async" else "addressed by the hardware"
        return f"{access['instruction']}: {how}, no bank conflicts"
    parts = [f"{access['instruction']} of {access['vector_bytes']} B"]
    if access["sectors"]:
        least = access["least_sectors"]
        best = f" ({least:.3g} at best)" if least < access["sectors"] else ""
        parts.append(f"{access['sectors']:.3g} sectors{best}")
    if degree := access["conflicts"]:
        parts.append(f"{degree}-way bank conflicts" if degree > 1 else "no bank conflicts")
        parts[-1] += f" ({access['wavefronts']:.3g} wavefronts)" if access["wavefronts"] > 4 else ""
    return "; ".join(parts)


def _resources(facts: Facts, in_full: bool) -> dict[str, str]:
    r, grid, card = facts.resources(), facts.analysis.grid, facts.card
    counts = [count * blocks for count, blocks in zip(grid.tiles, (*grid.cluster, 1), strict=True)]
    tile = "x".join(
        str(side // blocks) for side, blocks in zip(grid.tile, grid.cluster, strict=True)
    )
    slices = grid.blocks_per_tile / math.prod(grid.cluster)
    tiles = [f"{' x '.join(map(str, counts[: 2 + (counts[2] > 1)]))} of {tile}"]
    tiles += ["in clusters of {}x{}".format(*grid.cluster)] * (grid.cluster != (1, 1))
    tiles += [f"each in {slices:g} slices"] * (slices > 1)
    tiles += [f"{1 - grid.filled:.0%} of each wasted"] * (grid.filled < 1)
    details = {
        "threads": str(r["threads"]),
        "occupancy": "{occupancy:.0%}: {blocks_per_sm} per SM, limited by {limited_by}".format(**r),
    }
    return {
        "registers": f"{r['registers']} a thread, {r['spill_bytes']} bytes spilled",
        "shared memory": "{shared_bytes:,} of {shared_limit:,} bytes".format(**r),
        **(details if in_full else {}),
        "tiles": ", ".join(tiles),
        "waves": f"{r['waves']:.2f}: {r['blocks']:,} blocks of work, {facts.wave:,} at a time; "
        f"{card.sms} SMs {r['sm_use']:.0%} busy",
    }


def _order(facts: Facts) -> str:
    order, tiles = facts.tile_order(_ORDER_SHOWN), facts.analysis.grid.tiles
    cells = [["-" if number is None else str(number) for number in row] for row in order]
    width, more = (
        max(len(cell) for row in cells for cell in row),
        " ..." if tiles[1] > len(order[0]) else "",
    )
    lines = [" ".join(cell.rjust(width) for cell in row) + more for row in cells]
    return "\n".join(lines + (["..."] if tiles[0] > len(order) else []))
