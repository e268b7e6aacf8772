"""Integer helpers. The ones marked so also work on the DSL's run-time integers."""

from typing import Any


def ceil_div(a: Any, b: Any) -> Any:
    """For ints, arrays and run-time integers; it cannot overflow."""
    return (a - 1) // b + 1


def round_up(a: int, multiple: int) -> int:
    return ceil_div(a, multiple) * multiple


def log2(power_of_two: int) -> int:
    return power_of_two.bit_length() - 1


def low_bit(a: int) -> int:
    """The largest power of two that divides `a`."""
    return a & -a


def divisors(a: int) -> list[int]:
    return [d for d in range(1, a + 1) if a % d == 0]


def blend(power: float, *times: Any) -> Any:
    """A maximum, except that limits which are close to each other add up a little."""
    return sum(time**power for time in times) ** (1 / power)
