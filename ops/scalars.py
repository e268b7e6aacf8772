"""The types of kernels' run-time arguments, which the compiler and the launcher both follow."""

from typing import Annotated, Any, get_type_hints

MAX_EXTENT = 2**31 - 2**16  # a tile's overhang must still fit a signed 32-bit coordinate

I32 = Annotated[int, "Int32"]
I64 = Annotated[int, "Int64"]
Real = Annotated[float, "Float64"]


def field_types(argument_type: type[Any]) -> list[str]:
    """The DSL's name for the type of each field, in order."""
    hints = get_type_hints(argument_type, include_extras=True)
    return [hint.__metadata__[0] for hint in hints.values()]
