"""What the backend did with one graph's products, and why."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch.fx import Node

from ...ops.binding import BestRow
from ...ops.gemm.call.linear import is_lost
from ...ops.gemm.problem import GemmProblem
from ...reports.terminal.progress import counted
from .calls import Call
from .nodes import origin, value


@dataclass
class Entry:
    name: str
    weights: dict[Node, int]  # Its second factor's size, if that is an input of the graph.
    reason: str = ""  # Why torch keeps it.


class GraphReport:
    def __init__(self, rows: Sequence[BestRow]) -> None:
        self.products, self._launches = list[Entry](), Counter[str]()
        self._unmatched = dict.fromkeys(row.problem for row in rows if not is_lost(row))

    def entry(self, node: Node) -> Entry:
        op: Any = node.target
        first = int("add" in op.name())
        a, b = node.args[first : first + 2]
        assert isinstance(a, Node)
        assert isinstance(b, Node)
        shapes = " by ".join("x".join(map(str, value(x).shape)) for x in (a, b))
        weight = origin(b)
        is_weight = weight.op != "call_function" and isinstance(value(weight).numel(), int)
        weights = {weight: value(weight).numel()} if is_weight else {}
        self.products.append(Entry(f"{op._schema.name.split('::')[1]} of {shapes}", weights))
        return self.products[-1]

    def launched(self, call: Call, p: GemmProblem, rows: Sequence[BestRow]) -> None:
        parts = 1 + bool(call.b2) + bool(call.b3)
        joined = f", from {parts} products" * (parts > 1)
        choice = counted(len(rows), "row") if rows else "no rows"
        self._launches[f"{p.size_label} {p.kind_label}{joined}, with {choice}"] += 1
        for row in rows:
            self._unmatched.pop(row.problem, None)

    def __str__(self) -> str:
        taken = [x for x in self.products if not x.reason]
        reached, whole = (
            sum({node: size for x in some for node, size in x.weights.items()}.values())
            for some in (taken, self.products)
        )
        share = f", and {reached / whole:.1%} of their weights" if whole else ""
        left = Counter(f"{x.name}: {x.reason}" for x in self.products if x.reason)
        lines = [
            f"tileprof runs {len(taken):,} of this graph's "
            f"{counted(len(self.products), 'product')}{share}.",
            *(f"  {count} x {line}." for line, count in self._launches.items()),
            *(f"  Left to torch, {count} x {line}." for line, count in left.items()),
            *(f"  No launch uses the row {p.size_label} {p.kind_label}." for p in self._unmatched),
        ]
        return "\n".join(lines)
