"""GEMM operands on the device: data to time on, and small integers to check exactly."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import torch

from ...arith import ceil_div
from ...dtypes import F16, F64, FP8, S32, TF32
from ...verify.buffers import INTEGER_POISON, NAN_BYTE, Block, Guarded, blocks, torch_type
from ..distribution import Distribution
from ..operands import Content, OperandRole
from ..packing.reorder import packed
from ..problem import GemmProblem
from . import microscales, weight_data

MAX_ROUNDS = 32  # of the exact check, unless the accumulator's range demands more


class Stored:
    """Copies of one operand."""

    def __init__(self, p: GemmProblem, name: str, copies: int, device: torch.device) -> None:
        self.matrix = matrix = p.storage[name]
        self.shape = shape = p.shape(matrix)
        poison = INTEGER_POISON if matrix.dtype.is_integer else NAN_BYTE
        self.lines = lines = p.lines(matrix)
        size, bytes_of = shape[0] * lines.stride, matrix.dtype.bytes_of
        gaps = (bytes_of(lines.length), bytes_of(lines.pitch - lines.length))
        self.memory = Guarded(bytes_of(size), copies, poison, device, gaps if gaps[1] else None)

    def view(self, copy: int = 0) -> torch.Tensor:
        """As (batches, rows, columns), whatever the layout and the pitch."""
        flat, lines = self.memory.bytes(copy).view(torch_type(self.matrix.dtype)), self.lines
        by_lines = flat.view(-1, lines.number, lines.pitch)[..., : lines.length]
        return by_lines if self.matrix.layout == "row" else by_lines.mT

    def fill(self, values: Callable[[Block, torch.Size], torch.Tensor]) -> None:
        whole = self.view()
        for block in blocks(*self.shape):
            whole[block].copy_(values(block, whole[block].shape))
        self.memory.replicate()


def as_called(p: GemmProblem, operands: Mapping[str, Stored], copy: int) -> dict[str, torch.Tensor]:
    """Return one copy of the operands, in the shapes that a function takes."""

    def tensor(stored: Stored) -> torch.Tensor:
        whole, shape = stored.view(copy), p.call_shape(stored.matrix, p.batch > 1)
        if shape == whole.shape[1:] and len(whole) == 1:
            return whole[0]
        return whole if shape == whole.shape else whole.view(shape)

    return {name: tensor(stored) for name, stored in operands.items()}


class Inputs(dict[str, Stored]):
    """Every operand that is read, by name."""

    def __init__(self, p: GemmProblem, copies: int, device: torch.device) -> None:
        read = (name for name, x in p.storage.items() if x.role != OperandRole.OUTPUT)
        super().__init__({name: Stored(p, name, copies, device) for name in read})
        self.device, self._ends = device, torch.tensor([[[*accumulate(p.group_sizes)]]])
        self._generator, self._seed = torch.Generator(device).manual_seed(p.seed), p.seed
        self._problem, self._narrow = p, weight_data.names(p)
        self.launched = {name: x.memory for name, x in self.items()}  # What a kernel reads.
        if form := p.operands.weights:
            size = form.bytes(p.n, p.k) * (p.groups or p.batch)
            self.launched["b"] = Guarded(size, copies, NAN_BYTE, device)
        self._has_whole_weights = False

    def weights(self) -> dict[str, torch.Tensor]:
        """Return the tensors of narrow weights."""
        return {name: self[name].view() for name in self._narrow}

    def _fill_weights(self, is_whole: bool) -> None:
        """With `is_whole`, they decode to small whole numbers."""
        if not self._narrow or (is_whole and self._has_whole_weights):
            return
        self._generator.manual_seed(self._seed + 1)
        for name in self._narrow:
            make = partial(weight_data.values, self._problem, name, is_whole, self._generator)
            self[name].fill(lambda _, shape: make(shape))  # noqa: B023
        self.launched["b"].bytes(0).copy_(packed(self._problem, self.weights()).flatten())
        self.launched["b"].replicate()
        self._has_whole_weights = is_whole

    def fill_timed(self, dist: Distribution | None) -> None:
        """The data is the same every time. `dist` applies to A, C and a B that is not narrow."""
        self._fill_weights(is_whole=False)
        self._generator.manual_seed(self._seed)
        for name, stored in self.items():
            if name in self._narrow:
                continue
            if stored.matrix.content == Content.SCALES:
                stored.fill(self._scales)
            elif stored.matrix.content == Content.GROUP_ENDS:
                stored.fill(self._offsets)
            elif stored.matrix.is_matrix:
                stored.fill(partial(self._timed, stored, dist, "abc".index(name)))
            else:
                stored.fill(partial(self._timed, stored, None, 0))

    def _offsets(self, block: Block, shape: torch.Size) -> torch.Tensor:
        return self._ends[block]

    def _scales(self, block: Block, shape: torch.Size) -> torch.Tensor:
        """They differ from one another, and bring the inputs to about [-1, 1]."""
        if self._problem.is_microscaled:
            return microscales.scales(self._problem, False, self._generator, shape)
        dtype = self["a"].matrix.dtype
        values = torch.empty(shape, device=self.device).uniform_(
            0.5, 1.5, generator=self._generator
        )
        return values / dtype.largest if dtype.is_integer else values

    def _timed(
        self,
        stored: Stored,
        dist: Distribution | None,
        number: int,
        block: Block,
        shape: torch.Size,
    ) -> torch.Tensor:
        dtype = stored.matrix.dtype
        if dist is None and dtype.is_integer:
            return self._integers(int(dtype.lowest), int(dtype.largest), shape)
        wide = torch.float64 if dtype in (F64, S32) else torch.float32
        values = torch.empty(shape, dtype=wide, device=self.device)
        if dist is None:
            values.uniform_(-1, 1, generator=self._generator)
        elif dist.is_random:
            self._draw(values, dist, dist.densities[number])
        else:
            values.copy_(self._by_position(stored, dist, block))
        values.clamp_(dtype.lowest, dtype.largest)
        if dtype == TF32:
            values.view(torch.int32).bitwise_and_(-1 << 13)
        return values.round_() if dtype.is_integer else values

    def _draw(self, values: torch.Tensor, dist: Distribution, density: float) -> None:
        draw = values.uniform_ if dist.kind == "uniform" else values.normal_
        draw(*dist.parameters, generator=self._generator)
        if dist.scale >= 0:
            values.mul_(2.0**dist.scale).round_().div_(2.0**dist.scale)
        if density < 1:
            values.mul_(torch.empty_like(values).bernoulli_(density, generator=self._generator))

    def _by_position(self, stored: Stored, dist: Distribution, block: Block) -> torch.Tensor:
        ranges = (torch.arange(cut.start, cut.stop, device=self.device) for cut in block)
        batch, row, column = torch.meshgrid(*ranges, indexing="ij")
        if dist.kind == "identity":
            return row == column
        line, along = (row, column) if stored.matrix.inner else (column, row)
        number = (batch * stored.lines.number + line) * stored.lines.length + along
        return dist.parameters[0] + dist.parameters[1] * number.double()

    def _integers(self, low: int, high: int, shape: torch.Size) -> torch.Tensor:
        return torch.randint(low, high + 1, shape, generator=self._generator, device=self.device)

    def fill_pattern(self, pattern: "IntegerPattern", round_: int) -> None:
        def index(cut: slice) -> torch.Tensor:
            return torch.arange(cut.start, cut.stop, device=self.device)

        def signs(shape: torch.Size) -> torch.Tensor:
            return self._integers(0, 1, shape).float() * 2 - 1

        def a(block: Block, shape: torch.Size) -> torch.Tensor:
            row, k = index(block[1])[:, None], index(block[2])
            now = k // (pattern.rows * pattern.columns) % pattern.rounds == round_
            return signs(shape) * ((k % pattern.rows == row % pattern.rows) & now)

        def b(block: Block, shape: torch.Size) -> torch.Tensor:
            k, column = index(block[1])[:, None], index(block[2])
            return signs(shape) * (k // pattern.rows % pattern.columns == column % pattern.columns)

        def scales(block: Block, shape: torch.Size) -> torch.Tensor:
            if self._problem.is_microscaled:
                return microscales.scales(self._problem, True, self._generator, shape)
            return signs(shape) * self._integers(1, 2, shape)

        def small(block: Block, shape: torch.Size) -> torch.Tensor:
            return self._integers(-2, 2, shape).float()

        inputs: dict[str, microscales.Make] = {"a": a, "b": b}
        if self._problem.a.dtype.bits == 4:
            inputs = {"a": microscales.in_pairs(a, 2), "b": microscales.in_pairs(b, 1)}
        others = {Content.VALUES: small, Content.SCALES: scales, Content.GROUP_ENDS: self._offsets}
        self._fill_weights(is_whole=True)
        self._generator.manual_seed(self._seed + 2 + round_)
        for name, stored in self.items():
            if name not in self._narrow:
                stored.fill(inputs.get(name) or others[stored.matrix.content])


class IntegerPattern(NamedTuple):
    """Data of +1, -1 and 0, for which every sum is exact and every k position shows in the output.

    The k positions are dealt to `rows` x `columns` neighbouring outputs, and to `rounds` launches.
    So each output sums few enough terms that none rounds, and that a narrow D still shows a change
    of one. Where the types allow, all three are 1 and the data has no zeros.
    """

    rows: int
    columns: int
    rounds: int

    @classmethod
    def of(cls, p: GemmProblem, most_terms: int = 2**22) -> "IntegerPattern":
        # f16 holds whole numbers up to 2048, and the tensor cores' fp8 sums hold no fewer.
        exact = 2048 if p.accum == F16 or p.a.dtype in FP8 else 2**22
        # t signs sum to about sqrt(t).
        visible = min(exact, most_terms, 4 ** (p.d.dtype.digits - 1))
        if p.has_narrow_weights:  # No code may be hidden, so only A has zeros.
            largest, typical = weight_data.whole_sizes(p)
            exact, visible = exact // largest, max(1, visible // typical**2)
            fewest = min(filter(None, p.group_sizes), default=p.m)
            rows, columns = min(fewest, ceil_div(p.k, visible)), 1
        else:
            shares = ceil_div(p.k, visible)
            columns = min(p.n, ceil_div(shares, min(p.m, math.isqrt(shares))))
            rows = min(p.m, ceil_div(shares, columns))
        wanted, needed = (ceil_div(p.k, terms * rows * columns) for terms in (visible, exact))
        return cls(rows, columns, max(needed, min(wanted, MAX_ROUNDS)))
