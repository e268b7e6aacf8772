"""What follows the sums: its flags, the operands that it reads, and its reference in torch.

`kernels/epilogue.py` is the same arithmetic on the device, for every kernel family.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple

from ..dtypes import BF16
from ..errors import Refusal
from ..flags.problem_fields import ProblemFlag, declared
from ..flags.values import one_of
from .operands import Extent, M, Matrix, N, OperandRole, Storage
from .scales import NONE, SCALES_FLAG

if TYPE_CHECKING:
    from torch import Tensor

IDENTITY = "identity"
OPERANDS = ("c", "bias")
GATE_RUN = 8  # A gated kernel reads the two halves of B in alternating runs of this many columns.


class Estimate(NamedTuple):
    """Values in f64, and how far from them a correct kernel may be. None allows no error."""

    value: Tensor
    error: Tensor | None = None


class Formula(NamedTuple):
    """A function that torch has no name for."""

    function: Callable[[Tensor], Tensor]
    source: str


CLAMP, SWISH_SLOPE = 7.0, 1.702  # Those of gpt-oss.
FORMULAS = {
    "clamped_swish": Formula(
        lambda x: x.clamp(max=CLAMP) * (SWISH_SLOPE * x.clamp(max=CLAMP)).sigmoid(),
        f"{{x}}.clamp(max={CLAMP}) * ({SWISH_SLOPE} * {{x}}.clamp(max={CLAMP})).sigmoid()",
    ),
    "clamped_plus_one": Formula(
        lambda x: x.clamp(-CLAMP, CLAMP) + 1, f"({{x}}.clamp({-CLAMP}, {CLAMP}) + 1)"
    ),
}


class Transform(NamedTuple):
    """A function of one element."""

    function: str  # Its path in torch, or its name in `FORMULAS`.
    keywords: Mapping[str, str] = {}
    # The error after it, from the size of its argument, the error before, and the unit of rounding.
    error: Callable[[Any, Any, float], Any] = lambda size, error, unit: error
    is_exact: bool = True  # On small whole numbers.
    is_gate: bool = False  # D is the function of the first half of the columns, times the second.
    is_interleaved: bool = False  # Or of the even columns, times the odd ones.
    linear: str = ""  # A gate's function of that second factor, in `FORMULAS`.
    cycles: float = 0  # That an SM spends on an element of D.

    def __call__(self, x: Tensor) -> Tensor:
        import torch

        if self.function in FORMULAS:
            return FORMULAS[self.function].function(x)
        return attrgetter(self.function)(torch)(x, **self.keywords) if self.function else x

    def expression(self, x: str) -> str:
        """Return the same as Python source."""
        if self.function in FORMULAS:
            return FORMULAS[self.function].source.format(x=x)
        keywords = "".join(f', {name}="{value}"' for name, value in self.keywords.items())
        return f"torch.{self.function}({x}{keywords})" if self.function else x

    def halves(self, x: Tensor) -> tuple[Tensor, ...]:
        """Return a gate's two factors, which lie along the last dimension."""
        return (x[..., ::2], x[..., 1::2]) if self.is_interleaved else x.chunk(2, -1)

    def of_sums(self, sums: Tensor) -> Tensor:
        """Return the activation of whole rows, which a gate makes half as long."""
        if not self.is_gate:
            return self(sums)
        gate, up = self.halves(sums)
        return self(gate) * Transform(self.linear)(up)


def _smooth(name: str, **keywords: str) -> Transform:
    """No slope of these exceeds 1.13. Each takes two of an SM's 16 special functions a cycle."""

    def error(size: Any, before: Any, unit: float) -> Any:
        return 1.13 * before + 4 * unit * size

    return Transform(f"nn.functional.{name}", keywords, error, is_exact=False, cycles=2 / 16)


TRANSFORMS = {
    IDENTITY: Transform(""),
    "negate": Transform("neg"),
    "abs": Transform("abs"),
    "square": Transform(
        "square", error=lambda size, error, unit: error * (2 * size + error) + size**2 * unit
    ),
    "relu": Transform("relu"),
}
ACTIVATIONS = {
    **TRANSFORMS,
    "gelu": _smooth("gelu"),
    "gelu_tanh": _smooth("gelu", approximate="tanh"),
    "silu": _smooth("silu"),
    "swiglu": _smooth("silu")._replace(is_gate=True),
    "geglu": _smooth("gelu", approximate="tanh")._replace(is_gate=True),
    "swiglu_clamped": _smooth("silu")._replace(
        function="clamped_swish", is_gate=True, is_interleaved=True, linear="clamped_plus_one"
    ),
}


def activation_name(given: object) -> str:
    """Check the `activation` of a Python call."""
    if (name := IDENTITY if given is None else given) not in [*ACTIVATIONS]:
        raise Refusal(f"activation is {name!r}; give None, or one of {', '.join(ACTIVATIONS)}")
    return str(name)


def transform_flag(operand: str, known: Mapping[str, Transform] = TRANSFORMS) -> ProblemFlag:
    also = " It is also called --activation." if known is ACTIVATIONS else ""
    return ProblemFlag(
        f"{operand.lower()}_transform",
        one_of(*known, none=IDENTITY),
        "NAME",
        f"Apply a function to {operand}: {', '.join(known)}.{also}",
        default=IDENTITY,
        label=f"{{value}}({operand})",
    )


_BIAS = ProblemFlag(
    "bias",
    one_of(NONE, "n", "m", true="n", false=NONE),
    "none|n|m",
    "Add a value for each column (n, or the bare flag) or each row. [none]",
    is_switch=True,
    default=NONE,
)


@dataclass(frozen=True)
class Epilogue:
    """D = d_transform(alpha * sums + beta * c_transform(C) + bias), rounded once, to D's type.

    The sums are those of the scaled inputs: see `scales.py`.
    """

    c_transform: str = declared(transform_flag("C"))
    d_transform: str = declared(transform_flag("D", ACTIVATIONS))
    bias: str = declared(_BIAS)
    scales: str = declared(SCALES_FLAG)

    @property
    def activation(self) -> Transform:
        return ACTIVATIONS[self.d_transform]

    @property
    def has_block_scales(self) -> bool:
        return self.scales == "block"

    def inputs(self, c: Matrix | None, d: Matrix) -> dict[str, Storage]:
        """Return the terms that it adds. `c` is None where beta is 0."""
        role = OperandRole.EPILOGUE
        tensors = {"c": Storage(*c, role, (M, N))} if c else {}
        dtype = BF16 if d.dtype.bits <= 8 else d.dtype
        if self.bias == "n":
            tensors["bias"] = Storage(dtype, "row", role, (None, N), batched=False, per_group=True)
        elif self.bias == "m":
            tensors["bias"] = Storage(dtype, "column", role, (M, None), batched=False)
        return tensors

    def outputs(self, d: Matrix) -> dict[str, Storage]:
        columns = Extent("n", 2) if self.activation.is_gate else N
        return {"d": Storage(*d, OperandRole.OUTPUT, (M, columns))}

    def reference(
        self, sums: Estimate, inputs: Mapping[str, Tensor], alpha: float, beta: float, unit: float
    ) -> Estimate:
        """Return D before its rounding. Each step may add `unit` times its terms to the error."""
        value = sums.value * alpha
        error = None if sums.error is None else sums.error * abs(alpha)
        terms = [(TRANSFORMS[self.c_transform](inputs["c"]), beta)] if "c" in inputs else []
        for term, factor in [*terms, (inputs["bias"], 1)] if "bias" in inputs else terms:
            value.add_(term, alpha=factor)
            if error is not None:
                error.add_(term.abs(), alpha=abs(factor) * unit)
        activation = self.activation
        if not activation.is_gate:
            after = None if error is None else activation.error(value.abs(), error, unit)
            return Estimate(activation(value), after)
        gate, up = activation.halves(value)
        opened, up = activation(gate), Transform(activation.linear)(up)
        if error is not None:
            of_gate, of_up = activation.halves(error)
            of_gate = activation.error(gate.abs(), of_gate, unit)
            of_up = of_up + unit * up.abs() * bool(activation.linear)
            error = of_gate * (up.abs() + of_up) + opened.abs() * of_up
        return Estimate(opened * up, error)

    def statements(
        self, sums: str, inputs: Mapping[str, str], alpha: float, beta: float
    ) -> list[str]:
        """Return the reference as Python source that sets `expected`, for an emitted script."""
        value = f"{alpha!r} * ({sums})"
        if "c" in inputs:
            value += f" + {beta!r} * {TRANSFORMS[self.c_transform].expression(inputs['c'])}"
        if "bias" in inputs:
            value += f" + {inputs['bias']}{'[:, None]' if self.bias == 'm' else ''}"
        if not self.activation.is_gate:
            return [f"expected = {self.activation.expression(value)}"]
        gate, apart = self.activation, "unflatten(-1, (-1, 2)).unbind(-1)"
        return [
            f"gate, up = ({value}).{apart if gate.is_interleaved else 'chunk(2, -1)'}",
            f"expected = {gate.expression('gate')} * {Transform(gate.linear).expression('up')}",
        ]
