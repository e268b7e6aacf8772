"""All that is known of one case, from the record of its trace and from its problem's sizes."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ...ops.arith import ceil_div
from ...ops.catalog import OPERATIONS
from ...ops.explain.analysis import Analysis, Built, Diagnosis
from ...ops.hardware import accesses
from ...ops.hardware.accesses import Cost, Note, leaves
from ...ops.hardware.occupancy import Occupancy, occupancy
from ...ops.hardware.targets import Card
from ...ops.protocol import Case

_MAX_VISITED = 2**18
# The order in which data passes through a kernel, by the start of an access's name.
# The plain "read" stands for every operand of the epilogue.
_FLOW = (
    *("load", "copy", "write s1", "read sA", "read sB", "read s1", "write s2", "read s2"),
    *("write sums", "read sums", "read", "write sD", "store"),
)


def notation(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"({','.join(map(notation, value))})"
    return "?" if value is None else str(value)


def _layout(shape: Any, stride: Any) -> str:
    return f"{notation(shape)}:{notation(stride)}"


def mode(layout: Note, number: int) -> str:
    return _layout(layout["shape"][number], layout["stride"][number])


@dataclass(frozen=True)
class Facts:
    case: Case
    record: Mapping[str, Any]
    card: Card

    @cached_property
    def accesses(self) -> dict[str, Note]:
        notes = self.record["accesses"]
        order = {name: next(i for i, x in enumerate(_FLOW) if name.startswith(x)) for name in notes}
        return {name: notes[name] for name in sorted(notes, key=order.__getitem__)}

    @cached_property
    def costs(self) -> dict[str, Cost]:
        addressing = self.case.addressing()
        return {name: accesses.cost(name, x, addressing) for name, x in self.accesses.items()}

    @cached_property
    def analysis(self) -> Analysis:
        return OPERATIONS[self.case.problem.operation].analysis(self.case, self.card)

    @cached_property
    def diagnosis(self) -> Diagnosis:
        return self.analysis.diagnose(Built(self.record["spill_bytes"], self.accesses, self.costs))

    @cached_property
    def occupancy(self) -> Occupancy:
        r = self.record
        used = (r["threads"], r["registers"], r["shared_bytes"], r.get("carveout"))
        found = occupancy(self.card.target, *used)
        if self.analysis.grid.persistent:
            return Occupancy(1, "its persistent grid", ceil_div(used[0], 32), found.most_warps)
        return found

    @property
    def blocks(self) -> int:
        """Pieces of work: a persistent block does several."""
        grid = self.analysis.grid
        return math.ceil(math.prod(grid.tiles) * grid.blocks_per_tile)

    @property
    def _usable_sms(self) -> int:
        return max(1, self.card.sms - self.analysis.grid.spare_sms)

    @property
    def wave(self) -> int:
        return self._usable_sms * max(1, self.occupancy.blocks)

    @property
    def sm_use(self) -> float:
        """The average SM's share of the work, over the busiest one's."""
        most = self.blocks / self._usable_sms
        most = most if self.analysis.grid.balanced else math.ceil(most)
        return self.blocks / self.card.sms / most

    def tile_order(self, most: tuple[int, int]) -> list[list[int | None]]:
        """Each tile's number, for the top left corner of the first batch."""
        grid = self.analysis.grid
        rows, columns = map(min, grid.tiles, most)
        order: list[list[int | None]] = [[None] * columns for _ in range(rows)]
        for number in range(min(grid.tiles[0] * grid.tiles[1], _MAX_VISITED)):
            row, column = grid.visit(number)
            if row < rows and column < columns:
                order[row][column] = number
        return order

    def tensors(self) -> dict[str, str]:
        """As traced, where ? is known at run time; and each matrix with this problem's numbers."""
        found, matrices = {}, self.case.addressing().matrices
        for name, text in self.record.get("layouts", {}).items():
            found[name] = re.sub(r"\{i64\}|i64 ", "", text)
            if name[0] == "m" and (matrix := matrices.get(name[1:])):
                strides = (*matrix.strides, matrix.shape[0] * matrix.shape[1])
                found[f"{name}, here"] = _layout(matrix.shape, strides)
        return found

    def shared(self) -> dict[str, str]:
        found = {}
        for name, note in self.record.get("shared", {}).items():
            bits, base, shift = note["swizzle"]
            pointer = f"smem_ptr[{8 * note['element']}b]" if note["on"] == "pointer" else "0"
            swizzle = f"Sw<{bits},{base},{shift}> o {pointer} o " if bits else ""
            found[name] = swizzle + _layout(note["shape"], note["stride"])
            if atom := _atom(note):
                found[f"{name}, atom"] = swizzle + atom
        return found

    def mma(self) -> dict[str, str]:
        return {
            name: f"{note['layout']['text']} on {'x'.join(map(str, note['tile']))}"
            for name, note in self.record.get("fragments", {}).items()
        }

    def resources(self) -> dict[str, Any]:
        r, held, grid = self.record, self.occupancy, self.analysis.grid
        return {
            **{name: r[name] for name in ("threads", "registers", "spill_bytes", "shared_bytes")},
            "shared_limit": self.card.target.shared_bytes,
            "blocks_per_sm": held.blocks,
            "limited_by": held.limited_by,
            "occupancy": held.warps / held.most_warps,
            "tiles": list(grid.tiles),
            "blocks": self.blocks,
            "waves": self.blocks / self.wave,
            "sm_use": self.sm_use,
            "wasted": 1 - grid.filled,
        }

    def access_facts(self) -> list[dict[str, Any]]:
        return [
            {
                "name": name,
                "instruction": note["instruction"],
                "vector_bytes": note.get("bytes"),
                "tile": note.get("tile"),
                "threads": mode(note["layout"], 0) if "layout" in note else None,
                "values": mode(note["layout"], 1) if "layout" in note else None,
                "rows": note.get("rows"),
                **self.costs[name]._asdict(),
            }
            for name, note in self.accesses.items()
        ]


def _atom(note: Note) -> str:
    """The lines after which a swizzled tile's pattern repeats."""
    bits, base, shift = note["swizzle"]
    shape, stride = ([leaves(part)[0] for part in note[key][:2]] for key in ("shape", "stride"))
    if not bits or None in (*shape, *stride):
        return ""
    period = 2 ** (bits + base + shift) // (note["element"] if note["on"] == "pointer" else 1)
    outer = int(stride[1] > stride[0])
    shape[outer] = min(shape[outer], period // math.gcd(period, stride[outer]))
    return _layout(shape, stride)
