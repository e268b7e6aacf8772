"""tileprof's own labels, and users' text made harmless for a spreadsheet, a terminal or XML."""

import re

LAYER, COUNT = "layer", "count"
PROGRAM_TIME = "program_us"  # Of one call, in the program that was traced.
PER_TOKEN = "experts_per_token"  # An expert's m counts each token so many times.
TOKENS = "tokens"  # Where --ep shares those rows out, so that m does not tell them.
PASS = "pass"  # Which of a layer's products in training it is.
OWN_LABELS = (LAYER, COUNT, PROGRAM_TIME)
MODEL_LABELS = (LAYER, COUNT, PER_TOKEN, TOKENS)

_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")
# Controls, line separators, changes of direction, and what XML forbids.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def as_text(label: str) -> str:
    """Return a label as a cell that a spreadsheet does not take for a formula."""
    return f"'{label}" if _FORMULA.match(label) and not _NUMBER.fullmatch(label) else label


def from_text(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def printable(label: str) -> str:
    """Return a label with its control characters spelled out, as in `\\x1b`."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], label)
