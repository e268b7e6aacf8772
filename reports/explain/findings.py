"""What is worth saying about a kernel in plain words, each with a flag that was seen to mend it."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from ...ops.explain.analysis import Changes, Topic
from ..rows import flag_words
from .facts import Facts

_VERBS = {
    "load": "loading",
    "copy": "copying",
    "read": "reading",
    "write": "writing",
    "store": "storing",
}
_WASTE = 1.5  # times the fewest sectors; rows that merely straddle one stay under it
_LOW_SM_USE = 0.8
_WIDE = 16

Rebuild = Callable[[Changes], Facts | None]  # the case that changed flags give, if they are valid


class Finding(NamedTuple):
    topic: Topic
    access: str
    words: str
    remedy: str = ""

    def __str__(self) -> str:
        return f"{self.words}: try {self.remedy}" if self.remedy else self.words


def findings(facts: Facts, rebuild: Rebuild) -> list[Finding]:
    return [x._replace(remedy=_remedy(x, facts, rebuild)) for x in _noticed(facts)]


def _doing(access: str) -> str:
    verb, _, what = access.split(",")[0].partition(" ")
    usual = {"load": "the input", "store": "the output"}.get(verb, "")
    what = {"sums": "the sums", "s1": "the shared tile", "s2": "the second shared tile"}.get(
        what, what
    )
    return f"{_VERBS[verb]} {what[-1] if len(what) == 2 else what or usual}"


def _noticed(facts: Facts) -> Iterator[Finding]:
    for name, cost in facts.costs.items():
        if cost.conflicts and cost.conflicts > 1:
            once = " (once for each tile)" if "sums" in name or "sD" in name else ""
            words = f"{_doing(name)} has {cost.conflicts}-way bank conflicts{once}"
            yield Finding("conflicts", name, words)
        if cost.sectors and cost.least_sectors and cost.sectors >= _WASTE * cost.least_sectors:
            words = f"{_doing(name)} touches {cost.sectors:.3g} sectors a request"
            yield Finding("sectors", name, f"{words}, where {cost.least_sectors:.3g} would do")
        elif name.startswith(("load", "copy")) and (size := _width(facts, name)) < _WIDE:
            yield Finding("width", name, f"{_doing(name)} moves {size} bytes a thread, not {_WIDE}")
    if spilled := facts.record["spill_bytes"]:
        yield Finding("spills", "", f"each thread spills {spilled} bytes of registers")
    if facts.sm_use < _LOW_SM_USE:
        words = f"{facts.blocks:,} blocks of work keep {facts.card.sms} SMs {facts.sm_use:.0%} busy"
        yield Finding("waves", "", words)


def _width(facts: Facts, access: str) -> int:
    return facts.accesses.get(access, {}).get("bytes", _WIDE)


def _badness(finding: Finding, facts: Facts) -> float:
    if finding.topic in ("spills", "waves"):
        return facts.record["spill_bytes"] if finding.topic == "spills" else -round(facts.sm_use, 1)
    if finding.topic == "width":
        return -_width(facts, finding.access)
    if not (cost := facts.costs.get(finding.access)):
        return 0
    if finding.topic == "conflicts":
        return cost.conflicts or 1
    return (cost.sectors or 1) / (cost.least_sectors or 1)


def _remedy(finding: Finding, facts: Facts, rebuild: Rebuild) -> str:
    flags = facts.case.flags()
    for proposed in facts.analysis.remedies(finding.topic, finding.access):
        changes = {name: x for name, x in proposed.items() if flags.get(name) != x}
        other = changes and rebuild(changes)
        if other and _badness(finding, other) < _badness(finding, facts):
            return flag_words(changes, changes.values())
    return ""
