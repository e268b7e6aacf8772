"""The epilogue of every GEMM kernel: from sums to the values of D, and its operands' tiles.

`ops/gemm/epilogue.py` describes the same arithmetic on the host.
"""

import math
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any

import cutlass
from cutlass import Float32, Float64, Int32, cute

from ...kernels import memory
from ...kernels.convert import NUMERIC, pack, unpack
from ...kernels.tiles import Coord, Fixed, GlobalTile, Partition, along, plus
from ..epilogue import CLAMP, IDENTITY, SWISH_SLOPE
from ..kernel import GemmKernel
from ..operands import Operand
from .tensors import Output, Place

Inputs = Mapping[str, Sequence[Any]]  # For each operand, its elements beside some sums.

_LOG2_E = math.log2(math.e)
_ERFC_SERIES = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)


def _abs(x: Any) -> Any:
    return cutlass.max(x, -x) if isinstance(x, Int32) else type(x)(cute.math.absf(x))


def _relu(x: Any) -> Any:
    """A comparison keeps NaN, which a maximum would turn into 0."""
    return type(x)(cutlass.select_(x < type(x)(0), type(x)(0), x))


def _approximate(instruction: str, x: Any) -> Any:
    code = f"{instruction}.approx.ftz.f32 {{$w0}}, {{$r0}};"
    return memory.emit(code, [Float32], [Float32(x)], has_side_effects=False)[0]


def _times_sigmoid(x: Any, scale: float, cubic: float = 0) -> Any:
    """Return x * sigmoid(scale * (x + cubic * x^3)).

    The hardware's tanh would halve the cost. Its error is as large as that between the two GELUs.
    """
    if isinstance(x, Float64):
        return x / (1 + cute.math.exp(-scale * (x + cubic * x * x * x)))
    factor = -scale * _LOG2_E
    exponent = x * (
        cute.math.fma(x * x, Float32(factor * cubic), Float32(factor)) if cubic else factor
    )
    return x * _approximate("rcp", 1 + _approximate("ex2", exponent))


def _gelu(x: Any) -> Any:
    """In f32 erfc is formula 7.1.26 of Abramowitz and Stegun, whose error is under 1.5e-7."""
    if isinstance(x, Float64):
        return x * (1 + cute.math.erf(x * math.sqrt(0.5))) / 2
    t = _approximate("rcp", 1 + cute.math.absf(x) * (0.3275911 * math.sqrt(0.5)))
    series = Float32(_ERFC_SERIES[0] / 2)
    for coefficient in _ERFC_SERIES[1:]:
        series = cute.math.fma(series, t, Float32(coefficient / 2))
    tail = series * t * _approximate("ex2", x * x * (-_LOG2_E / 2))
    return x * Float32(cutlass.select_(x < 0, tail, 1 - tail))


def _silu(x: Any) -> Any:
    return _times_sigmoid(x, 1)


def _gelu_tanh(x: Any) -> Any:
    return _times_sigmoid(x, 2 * math.sqrt(2 / math.pi), 0.044715)


def _at_most(x: Any, limit: float) -> Any:
    return type(x)(cutlass.select_(x > limit, type(x)(limit), x))


_SECOND_FACTORS: dict[str, Callable[[Any], Any]] = {
    "": lambda x: x,
    "clamped_plus_one": lambda x: 1 - _at_most(-_at_most(x, CLAMP), CLAMP),
}
# For a gate, this is the function of its first half.
TRANSFORMS: dict[str, Callable[[Any], Any]] = {
    IDENTITY: lambda x: x,
    "negate": lambda x: -x,
    "abs": _abs,
    "square": lambda x: x * x,
    "relu": _relu,
    "gelu": _gelu,
    "gelu_tanh": _gelu_tanh,
    "silu": _silu,
    "swiglu": _silu,
    "geglu": _gelu_tanh,
    "swiglu_clamped": lambda x: _times_sigmoid(_at_most(x, CLAMP), SWISH_SLOPE),
}


def apply_epilogue(
    kernel: GemmKernel, out: Output, sums: Sequence[Any], inputs: Inputs, has_alpha: bool = False
) -> list[Any]:
    """Return the values of D, not yet rounded. With `has_alpha`, the sums are already scaled.

    A gate takes the sums of whole MMA fragments, in which its halves lie 8 rows or columns apart.
    """
    epilogue, scale_type = kernel.operands.epilogue, kernel.operands.scale_type
    scalar, values, apart = NUMERIC[scale_type], [], 2 if kernel.swapped else 4
    if out.is_turned is not None:  # A branch around an exchange would spill registers.
        pairs = ((sums[i ^ apart], x) for i, x in enumerate(sums))
        sums = [scalar(cutlass.select_(out.is_turned != 0, *pair)) for pair in pairs]
    for i, total in enumerate(sums):
        own = {name: scalar(elements[i]) for name, elements in inputs.items()}
        if has_alpha:
            value = total
        elif "scale_a" not in own:
            value = out.alpha * scalar(total)
        elif any(kernel.operands.named["scale_b"].varies):
            value = out.alpha * own["scale_a"] * scalar(total) * own["scale_b"]
        else:  # One factor serves all sums.
            value = out.alpha * own["scale_a"] * own["scale_b"] * scalar(total)
        if "c" in own:
            c = TRANSFORMS[epilogue.c_transform](own["c"])
            value = (
                value + out.beta * c if scale_type.is_integer else cute.math.fma(out.beta, c, value)
            )
        values.append(value + own["bias"] if "bias" in own else value)
    activation = TRANSFORMS[epilogue.d_transform]
    if not kernel.is_gated:
        return [activation(value) for value in values]
    second = _SECOND_FACTORS[epilogue.activation.linear]
    firsts = (i for i in range(len(values)) if not i & apart)
    return [activation(values[i]) * second(values[i + apart]) for i in firsts]


class OutputTile(Fixed):
    """D and the epilogue's inputs from some corner on. A run is a few neighbours along an axis."""

    def __init__(
        self, kernel: GemmKernel, out: Output, inputs: Mapping[str, GlobalTile], d: GlobalTile
    ) -> None:
        self.kernel, self.out, self.inputs, self.d = kernel, out, inputs, d

    @classmethod
    def of(cls, kernel: GemmKernel, out: Output, place: Place) -> "OutputTile":
        shape, corner = (kernel.tile.m, kernel.tile.n), place.corner(kernel)
        inputs = {
            name: GlobalTile.of(tensor, corner, place.batch, shape)
            for (name, _), tensor in zip(kernel.operands.epilogue_inputs, out.inputs, strict=True)
        }
        d = place.within_group(kernel, out.d)
        return cls(
            kernel,
            out,
            inputs,
            GlobalTile.of(d, kernel.in_d(corner), place.batch, kernel.in_d(shape)),
        )

    def at(self, origin: Coord) -> "OutputTile":
        inputs = {name: tile.at(origin) for name, tile in self.inputs.items()}
        return OutputTile(self.kernel, self.out, inputs, self.d.at(origin))

    def only(self, names: Container[str]) -> "OutputTile":
        inputs = {name: tile for name, tile in self.inputs.items() if name in names}
        return OutputTile(self.kernel, self.out, inputs, self.d)

    def _vector(self, operand: Operand, axis: int, count: int) -> int:
        """The elements of a run that one access can take; it never straddles an edge."""
        if operand.inner != axis or not operand.varies[axis]:
            return 1
        return math.gcd(count, operand.align // operand.dtype.size, self.kernel.tile[axis])

    def note_inputs(self, access: Partition, axis: int, count: int) -> None:
        """Record how threads that hold these runs read the epilogue's inputs."""
        for name in self.inputs:
            operand = self.kernel.operands.named[name]
            size = self._vector(operand, axis, count) * operand.dtype.size
            access.note(f"read {name.upper()}", "ld.global", size, operand=name.upper())

    def note_d(self, access: Partition, count: int) -> None:
        d = self.kernel.operands.d
        self.note_inputs(access, d.inner, count)
        size = self._vector(d, d.inner, count) * d.dtype.size
        access.note("store D", "st.global", size, operand="D")

    def read(self, steps: Sequence[Coord], axis: int, count: int) -> dict[str, list[Any]]:
        """Read the runs that begin at `steps`, of each of the epilogue's inputs."""
        return {
            name: [x for step in steps for x in self._read_run(name, step, axis, count)]
            for name in self.inputs
        }

    def _read_run(self, name: str, step: Coord, axis: int, count: int) -> list[Any]:
        operand, tile = self.kernel.operands.named[name], self.inputs[name]
        if count > 1 and not operand.varies[axis]:
            return self._read_run(name, step, axis, 1) * count
        vector, values = self._vector(operand, axis, count), []
        for first in range(0, count, vector):
            at = plus(step, along(axis, first, 0))
            words = memory.load(tile.address(at), vector * operand.dtype.size, tile.holds(at))
            values += unpack(words, operand.dtype, vector)
        return values

    def finish(self, sums: Sequence[Any]) -> None:
        """Finish and store the run that starts at this corner and lies along D's lines."""
        d = self.kernel.operands.d
        inputs = self.read([(0, 0)], d.inner, len(sums))
        self.store((0, 0), d.inner, apply_epilogue(self.kernel, self.out, sums, inputs))

    def store(self, step: Coord, axis: int, values: Sequence[Any]) -> None:
        """Round and store the run that begins at `step`."""
        d = self.kernel.operands.d
        vector = self._vector(d, axis, len(values))
        for first in range(0, len(values), vector):
            at = plus(step, along(axis, first, 0))
            words = pack(values[first : first + vector], d.dtype)
            memory.store(self.d.address(at), words, vector * d.dtype.size, self.d.holds(at))
