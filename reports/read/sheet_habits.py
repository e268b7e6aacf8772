"""Finds what a spreadsheet leaves in a list of problems that would pass for another problem."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from fractions import Fraction
from itertools import accumulate, pairwise
from operator import add

from ...ops.flags.problem_fields import ProblemFlag, Role
from ...ops.flags.values import Flag
from ..labels import printable
from ..terminal import progress
from .numbers import plain_whole
from .sheet import Sheet

Sizes = tuple[int, ...]


def _role(flag: Flag) -> Role | None:
    return flag.role if isinstance(flag, ProblemFlag) else None


def refuse_totals(
    sheet: Sheet,
    flags: Mapping[int, Flag],
    labels: Collection[int],
    notice: Callable[[str], None] = progress.notice,
) -> None:
    """Refuse a row whose sizes are the sums or means of other rows', unless that may be chance.

    `flags` and `labels` are the sheet's columns, by their places.
    """
    rows = list(sheet.rows)
    places = [index for index, flag in flags.items() if _role(flag) == Role.SIZE]
    try:
        sizes = [tuple(int(plain_whole(row.cells[index])) for index in places) for row in rows]
    except ValueError:  # No spreadsheet adds up lists, and any other text is refused later.
        return
    if len(rows) < 3 or not places or min(map(min, sizes)) < 1:
        return
    named = [any(row.cells[index] for index in labels) for row in rows]
    for index, parts, is_sum in _aggregates(sizes):
        columns = {x for x in zip(*sizes[parts], strict=True) if is_sum or len(set(x)) > 1}
        # Sizes that grow together, as in 1024, 2048 and 3072 cubed, add up by a single chance.
        chances = len({tuple(Fraction(x, column[0]) for x in column) for column in columns})
        is_outer, are_named = index in (0, len(rows) - 1), all(named[parts])
        is_long = is_sum and is_outer and len(sizes[parts]) > 2
        if chances > 1 or (chances and are_named and (is_long or not named[index])):
            cause = "this looks like a total; remove it, or if it is a problem, move it"
            raise sheet.refusal(rows[index], cause)
        if chances and is_outer and (are_named or is_long):
            notice(
                f"{sheet.path.name}, {sheet.unit} {rows[index].number}: these sizes are the "
                f"{'sums' if is_sum else 'means'} of the others; if it is no problem, remove it."
            )


def _aggregates(sizes: Sequence[Sizes]) -> Iterator[tuple[int, slice, bool]]:
    """Yield a row's place, the rows that it stands for, and whether it is their sum or mean."""
    sums = [*accumulate(sizes, lambda one, other: tuple(map(add, one, other)))]
    for index in range(2, len(sizes)):
        if sizes[index] == sums[index - 1]:
            yield index, slice(index), True
    if tuple(2 * x for x in sizes[0]) == sums[-1]:
        yield 0, slice(1, None), True
    if tuple(len(sizes) * x for x in sizes[-1]) == sums[-1]:
        yield len(sizes) - 1, slice(-1), False


def check_empty_cells(
    sheet: Sheet, flags: Mapping[int, Flag], labels: Collection[int], notice: Callable[[str], None]
) -> None:
    """A merged cell is saved as its value, with empty cells below or beside it.

    The default of a size or of the input's type is then hardly what was meant. Any other may be.
    """
    rows = list(sheet.rows)
    first_operand = next((flag for flag in flags.values() if _role(flag) == Role.OPERAND), None)
    shapes = [index for index, flag in flags.items() if _role(flag) == Role.SHAPE]
    doubtful = {}
    for index in [*(i for i, flag in flags.items() if _role(flag) is not None), *labels]:
        flag, heading = flags.get(index), printable(sheet.header[index])
        gaps = [row for above, row in pairwise(rows) if above.cells[index] and not row.cells[index]]
        if flag and _role(flag) == Role.SIZE and any(row.cells[index] for row in rows):
            gaps = [row for row in rows if not row.cells[index]]
        if flag and _role(flag) in (Role.SIZE, Role.BATCH):
            gaps = [row for row in gaps if not any(row.cells[place] for place in shapes)]
        if gaps and flag and (_role(flag) == Role.SIZE or flag is first_operand):
            raise sheet.refusal(gaps[0], f"{heading} is empty, as in a merged cell; fill it in")
        if gaps and sheet.unit == "line" and sheet.header_line:
            doubtful[heading] = gaps[0].number
    if doubtful:
        notice(
            f"{sheet.path.name}, line {min(doubtful.values())}: the empty cells under "
            f"{', '.join(doubtful)} do not repeat the value above; if they were merged, fill them."
        )
