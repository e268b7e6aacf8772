"""What the timed operands are filled with, in cutlass_profiler's terms."""

from typing import NamedTuple

# Kind -> its two parameters, with the values that cutlass_profiler's --dist gives them.
PARAMETERS = {
    "uniform": {"min": -4.0, "max": 4.0},
    "gaussian": {"mean": 0.0, "stddev": 4.0},
    "sequential": {"start": 0.0, "delta": 4.0},
    "identity": {},
}
DENSITIES = ("pnzA", "pnzB", "pnzC")


class Distribution(NamedTuple):
    kind: str
    parameters: tuple[float, ...]
    scale: int = 0  # random values are multiples of 2^-scale; a negative one leaves them unrounded
    densities: tuple[float, ...] = (1.0, 1.0, 1.0)  # the share of A, B and C that is not zero

    @property
    def is_random(self) -> bool:
        return self.kind in ("uniform", "gaussian")

    @property
    def is_centred(self) -> bool:
        """Whether values are random about zero, so that rounding errors take no side."""
        return self.is_random and not sum(self.parameters[: 1 + (self.kind == "uniform")])

    def __str__(self) -> str:
        pairs = [*zip(PARAMETERS[self.kind], self.parameters, strict=True)]
        pairs += [("scale", self.scale)] * self.is_random
        pairs += [pair for pair in zip(DENSITIES, self.densities, strict=True) if pair[1] != 1]
        return ",".join([self.kind, *(f"{key}:{repr(x).removesuffix('.0')}" for key, x in pairs)])
