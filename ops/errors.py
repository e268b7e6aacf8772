"""The two ways in which a command can be turned down."""

from collections.abc import Mapping


class Refusal(Exception):
    """The input is wrong, or no kernel fits it.

    `fix` maps flags to the values that make the command work; None drops the flag.
    """

    def __init__(self, reason: str, fix: Mapping[str, object] | None = None) -> None:
        super().__init__(reason)
        self.reason = reason
        self.fix = dict(fix or {})


class MachineError(Exception):
    """The request is sound, but this machine cannot carry it out."""
