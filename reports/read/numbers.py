"""Undoes the formatting that spreadsheets and pandas give to numbers."""

import re

from ...ops.flags.values import Flag

_SPACED_THOUSANDS = re.compile(r"[1-9]\d{0,2}([ '\u00a0\u202f]\d{3})+")
_MARKED_THOUSANDS = re.compile(r"[1-9]\d{0,2}([.,]\d{3})+")
_THOUSANDS_AND_DECIMALS = re.compile(r"([1-9]\d{0,2}(?:([., '])\d{3})+)(?!\2)[.,](\d+)")
_DECIMAL_COMMA = re.compile(r"[+-]?\d+,\d+([eE][+-]?\d+)?")
_ZERO_DECIMALS = re.compile(r"(\d+)(\.0+|,0{1,2})")


def _ambiguous(cell: str) -> ValueError:
    return ValueError(
        f"{cell} can be read in two ways; write one number, with a decimal point and no other "
        "separator, or a list with a space after each comma"
    )


def plain_whole(cell: str) -> str:
    """Raise ValueError for a number that has two readings."""
    if cell.isdigit():
        return cell
    if _SPACED_THOUSANDS.fullmatch(cell):
        return re.sub(r"\D", "", cell)
    if _MARKED_THOUSANDS.fullmatch(cell):
        raise _ambiguous(cell)
    match = _ZERO_DECIMALS.fullmatch(cell)
    return match[1] if match else cell


def plain_real(cell: str, delimiter: str, may_be_list: bool = False) -> str:
    """Raise ValueError for a number that has two readings."""
    cell = cell.replace("\N{MINUS SIGN}", "-")
    if _DECIMAL_COMMA.fullmatch(cell):
        if delimiter == "," and (may_be_list or _MARKED_THOUSANDS.fullmatch(cell)):
            raise _ambiguous(cell)
        return cell.replace(",", ".")
    match = None if may_be_list else _THOUSANDS_AND_DECIMALS.fullmatch(cell)
    return f"{match[1].replace(match[2], '')}.{match[3]}" if match else cell


def plain_value(flag: Flag, cell: str, delimiter: str, may_be_list: bool = False) -> str:
    """Return a cell as the text of its flag."""
    if flag.metavar == "DIMS":  # Its commas separate numbers, as in 1,0.
        return cell
    return plain_real(cell, delimiter, may_be_list) if flag.metavar == "X" else plain_whole(cell)
