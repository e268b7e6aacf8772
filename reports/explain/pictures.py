"""An explanation's pictures, as grids of cells: threads, banks, sectors, tiles and their order."""

from collections.abc import Iterator, Sequence

from ...ops.hardware import accesses, banks
from ...ops.hardware.accesses import Note
from ...ops.hardware.banks import BANK_BYTES, BANKS, SECTOR_BYTES, WARP
from ...ops.hardware.swizzle import BANK_ROW_BYTES, Swizzle
from ..layouts.accesses import VECTOR_BYTES
from ..layouts.pictures import Cell, Grid
from ..terminal.progress import counted
from .facts import Facts

_SIDE = 32  # cells
_CORNER = (32, 16)
_LINES = 16  # of a shared tile: twice the period of a hardware swizzle

Picture = tuple[str, str, Grid]  # its subject, a remark, and its cells


def _owners(
    note: Note, window: tuple[int, int], starts: Sequence[int]
) -> dict[tuple[int, int], tuple[int, int]]:
    """The first thread and value at each coordinate of the tile's corner."""
    owners: dict[tuple[int, int], tuple[int, int]] = {}
    height, width = map(min, note["tile"], window)
    for thread, origin in enumerate(accesses.offsets(note["layout"], 0)):
        if origin % note["rows"] < height and origin // note["rows"] < width:
            for value, start in enumerate(starts):
                column, row = divmod(origin + start, note["rows"])
                if row < height and column < width:
                    owners.setdefault((row, column), (thread, value))
    return owners


def thread_maps(facts: Facts) -> Iterator[Picture]:
    """Rows and columns at which no access starts are left out, so a cell is one vector."""
    for name, note in facts.accesses.items():
        if "layout" not in note:
            continue
        starts = accesses.starts(note, facts.case.addressing())
        owners = _owners(note, (16 * _SIDE, 16 * _SIDE), starts)
        threads = {at: thread % facts.record["threads"] for at, (thread, _) in owners.items()}
        cells = {at: Cell(f"T{thread}", thread // WARP) for at, thread in threads.items()}
        rows, columns = (sorted({at[axis] for at in owners})[: _CORNER[axis]] for axis in (0, 1))
        grid = [[cells.get((row, column)) for column in columns] for row in rows]
        yield name, f"{note['bytes']} B a cell", grid


def bank_maps(facts: Facts) -> Iterator[Picture]:
    """Of each worst request: a row for each wavefront, and the lane that each bank serves."""
    for name in sorted(facts.accesses, key=lambda x: -(facts.costs[x].conflicts or 1)):
        note = facts.accesses[name]
        size, merges = note.get("bytes", 0), accesses.pairs_merge(note)
        requests = accesses.shared_requests(name, note, facts.case.addressing())
        if requests:
            worst = max(requests, key=lambda x: banks.conflict_degree(x, size, merges))
            grid = [
                row
                for x in banks.phases(worst, size, merges)
                for row in _wavefronts(worst, x, size)
            ]
            degree = facts.costs[name].conflicts
            verdict = f"{degree}-way conflicts" if degree and degree > 1 else "no conflicts"
            yield name, f"{counted(len(grid), 'wavefront')}, {verdict}", grid


def _wavefronts(request: banks.Request, phase: banks.Request, size: int) -> list[list[Cell]]:
    queues: list[dict[int, int]] = [{} for _ in range(BANKS)]  # word -> the first lane to ask
    for address in (x for x in phase if x is not None):
        for word in range(address // BANK_BYTES, (address + size - 1) // BANK_BYTES + 1):
            queues[word % BANKS].setdefault(word, request.index(address))
    lanes = [list(queue.values()) for queue in queues]
    return [
        [Cell(str(x[depth]), x[depth]) if depth < len(x) else Cell("") for x in lanes]
        for depth in range(max(map(len, lanes)))
    ]


def sector_maps(facts: Facts) -> Iterator[Picture]:
    """Of each worst request: a row for each sector, and the lane that uses each of its words."""
    for name in sorted(facts.accesses, key=lambda x: -_waste(facts.costs[x])):
        note = facts.accesses[name]
        if not (requests := accesses.global_requests(name, note, facts.case.addressing())):
            continue
        size, sectors = note["bytes"], dict[int, dict[int, int]]()
        worst = max(requests, key=lambda x: banks.sectors(x, size))
        for lane, address in enumerate(worst):
            for byte in () if address is None else range(address, address + size):
                sector, within = divmod(byte, SECTOR_BYTES)
                sectors.setdefault(sector, {}).setdefault(within // BANK_BYTES, lane)
        words = range(SECTOR_BYTES // BANK_BYTES)
        grid = [
            [Cell(str(lanes[x]), lanes[x]) if x in lanes else Cell("") for x in words]
            for _, lanes in sorted(sectors.items())
        ]
        remark = counted(len(grid), "sector")
        if (fetched := facts.costs[name].sectors or 0) > len(grid):
            remark += f", moved as {fetched:.3g}"
        yield name, remark, grid


def _waste(cost: accesses.Cost) -> float:
    return (cost.sectors or 1) / (cost.least_sectors or 1)


def shared_tiles(facts: Facts) -> Iterator[Picture]:
    """A row for each line of a tile, along its contiguous mode, with byte offsets by bank."""
    for name, note in facts.record.get("shared", {}).items():
        if None in accesses.leaves([note["shape"], note["stride"]]):
            continue
        size, swizzle = note["element"], Swizzle(*note["swizzle"])
        modes = [accesses.offsets(note, mode) for mode in (0, 1)]
        is_turned = modes[0][1:2] == [1] and modes[1][1:2] != [1]
        lines, along = modes[::-1] if is_turned else modes
        before, after = (size, 1) if note["on"] == "pointer" else (1, size)
        rows = [
            [swizzle.apply((line + x) * before) * after for x in along] for line in lines[:_LINES]
        ]
        step = max(1, VECTOR_BYTES // size)
        if any(x % VECTOR_BYTES for row in rows for x in row[::step]):
            step = max(1, BANK_BYTES // size)
        grid = [
            [Cell(str(x), x % BANK_ROW_BYTES // VECTOR_BYTES) for x in row[::step][: _CORNER[1]]]
            for row in rows
        ]
        yield name, f"{'columns' if is_turned else 'rows'} in {step * size} B pieces", grid


def fragments(facts: Facts) -> Iterator[Picture]:
    """wgmma's A and B have none: they stay in shared memory."""
    for name, note in facts.record.get("fragments", {}).items():
        if any(accesses.offsets(note["layout"], 0)):
            owners = _owners(note, _CORNER, accesses.offsets(note["layout"], 1))
            rows, columns = map(min, note["tile"], _CORNER)
            cells = {at: Cell(f"T{t}V{v}", t) for at, (t, v) in owners.items()}
            grid = [[cells.get((row, column)) for column in range(columns)] for row in range(rows)]
            yield name, f"{note['tile'][0]}x{note['tile'][1]}", grid


def tile_order(facts: Facts) -> Iterator[Picture]:
    wave = facts.wave / facts.analysis.grid.blocks_per_tile
    yield (
        "",
        "m down, n across",
        [
            [
                Cell("") if number is None else Cell(str(number), int(number // wave))
                for number in row
            ]
            for row in facts.tile_order((_SIDE, _SIDE))
        ],
    )
