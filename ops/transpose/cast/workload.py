"""One cast-transpose on the device: its data, a bit-for-bit check against torch, and baselines."""

import math
from collections.abc import Generator, Iterator
from contextlib import closing
from functools import partial

import torch
from torch import Tensor

from ...arith import ceil_div
from ...binding import ResultSpec, packed_strides
from ...verify.buffers import INTEGER_POISON, Block, Guarded, blocks, torch_type
from ...verify.footprint import BLOCK_ELEMENTS
from ...verify.mismatch import WrongElements, bits
from ...verify.workload import Baseline, Check, Trial, Verdict
from ..problem import CAST_OUTPUTS, SCALE_BLOCK, TransposeProblem
from ..workload import copy_baselines
from .case import CastCase
from .reference import cast_transpose, results

_SCALE = 0.0123  # With it, the largest of the timed values saturate e4m3.
_SPECIALS = (math.nan, math.inf, -math.inf, -0.0)
_SPECIALS_APART = 1009  # elements


class CastWorkload:
    """The timed data is normal, times a power of two for each row and each column."""

    def __init__(self, problem: TransposeProblem, device: torch.device, copies: int) -> None:
        assert problem.out_dtype
        self._problem, self._device, self._copies = problem, device, copies
        self._fp8, shape = torch_type(problem.out_dtype), (problem.batch, problem.m, problem.n)
        inputs = {"x": ResultSpec(shape, packed_strides(shape), torch_type(problem.dtype))}
        if problem.scales == "tensor":
            inputs["scale"] = ResultSpec((), (), torch.float32)
        names = CAST_OUTPUTS[problem.scales]
        outputs = dict(zip(names, results(shape, self._fp8, problem.scales), strict=True))
        self._specs = {**inputs, **outputs}
        self._memory = {
            name: Guarded(math.prod(shape) * dtype.itemsize, copies, INTEGER_POISON, device)
            for name, (shape, _, dtype) in self._specs.items()
        }
        self.inputs = {name: self._memory[name] for name in inputs}
        self.outputs = {name: self._memory[name] for name in outputs}
        self.refill()

    def _views(self, copy: int) -> dict[str, Tensor]:
        """Return all tensors, with their batches."""
        return {
            name: self._memory[name].bytes(copy).view(dtype).as_strided(shape, strides)
            for name, (shape, strides, dtype) in self._specs.items()
        }

    def tensors(self, copy: int) -> dict[str, Tensor]:
        is_single = self._problem.batch == 1
        return {name: x[0] if is_single and x.dim() else x for name, x in self._views(copy).items()}

    def refill(self) -> None:
        generator = torch.Generator(self._device).manual_seed(self._problem.seed)
        views = self._views(0)
        x = views["x"].normal_(generator=generator)
        for shape in ((x.shape[1], 1), (x.shape[2],)):
            x *= x.new_empty(shape).random_(-4, 3, generator=generator).exp2_()
        if "scale" in self.inputs:
            views["scale"].fill_(_SCALE)
        for memory in self.inputs.values():
            memory.replicate()

    def other_data(self) -> Generator[Check, None, None]:
        """The data's negation, with blocks of zeros, a row of any bits, NaN, infinities and -0."""
        x = self._views(0)["x"].neg_()
        generator = torch.Generator(self._device).manual_seed(self._problem.seed)
        x[:, -1].view(torch.uint8).random_(generator=generator)
        for number, special in enumerate(_SPECIALS, 1):
            x.view(-1)[number * _SPECIALS_APART // 5 :: _SPECIALS_APART] = special
        x[0, : min(SCALE_BLOCK, x.shape[1] // 2), :SCALE_BLOCK] = 0
        self.inputs["x"].replicate()
        try:
            yield partial(self.check, None)
        finally:
            self.refill()

    def configure_torch(self) -> None:
        """No switch of torch's bears on a cast."""

    def arguments(
        self, case: CastCase, copy: int, scratch: int, resident: int
    ) -> tuple[object, ...]:
        addresses = {name: memory.address(copy) for name, memory in self._memory.items()}
        return case.arguments({**addresses, "counters": scratch})

    def exact_trials(
        self, case: CastCase, scratch: int, resident: int
    ) -> Generator[Trial, None, None]:
        with closing(self.other_data()) as checks:
            for check in checks:
                yield Trial(self.arguments(case, 0, scratch, resident), partial(check, 0))

    def _reference(self, views: dict[str, Tensor], at: Block) -> dict[str, Tensor]:
        scales, scale = self._problem.scales, views["scale"] if "scale" in self.inputs else None
        found = cast_transpose(views["x"][at], self._fp8, scales, scale)
        return dict(zip(self.outputs, found, strict=True))

    def _pieces(self, views: dict[str, Tensor]) -> Iterator[dict[str, tuple[Block, Tensor]]]:
        """For whole blocks of x at a time, yield each output's part and what it must hold."""
        batches, m, n = views["x"].shape
        counts = (batches, ceil_div(m, SCALE_BLOCK), ceil_div(n, SCALE_BLOCK))
        for batch, down, across in blocks(*counts, BLOCK_ELEMENTS // SCALE_BLOCK**2):
            rows, columns = (
                slice(x.start * SCALE_BLOCK, min(x.stop * SCALE_BLOCK, extent))
                for x, extent in ((down, m), (across, n))
            )
            parts = {
                "out": (batch, rows, columns),
                "out_t": (batch, columns, rows),
                "scale": (batch, rows, across),
                "scale_t": (batch, columns, down),
                "amax": (slice(0, 1),) * 3,
            }
            expected = self._reference(views, parts["out"])
            yield {name: (parts[name], x) for name, x in expected.items()}

    def check(self, case: CastCase | None, copy: int) -> Verdict:
        views, wrong, amax = self._views(copy), set(), []
        for piece in self._pieces(views):
            amax += [piece.pop("amax")[1]] if "amax" in piece else []
            wrong |= {name for name, (at, x) in piece.items() if _differ(views[name][at], x).any()}
        if name := next((name for name in self.outputs if name in wrong), None):
            return self._mismatch(views, name)
        if amax and _differ(views["amax"], expected := torch.stack(amax).amax()):
            return Verdict(1, 0, f"amax is {float(views['amax'])}, not {float(expected)}")
        return Verdict(0, 0)

    def _mismatch(self, views: dict[str, Tensor], name: str) -> Verdict:
        out = views[name]

        def parts() -> Iterator[tuple[Block, Tensor]]:
            return (piece[name] for piece in self._pieces(views))

        wrong = WrongElements(out, INTEGER_POISON, ((at, _differ(out[at], x)) for at, x in parts()))
        expected = next(
            x[tuple(i - cut.start for i, cut in zip(wrong.first, at, strict=True))]
            for at, x in parts()
            if all(cut.start <= i < cut.stop for i, cut in zip(wrong.first, at, strict=True))
        )
        got, wanted = (repr(float(x)) for x in (out[wrong.first], expected))
        reason = wrong.sentence(name, "this data", got, wanted)
        return Verdict(1, 0, reason, error_map=wrong.map())

    def baselines(self) -> list[Baseline]:
        """A copy that reads half of all the problem's bytes, and writes the other half."""
        source, target = (
            Guarded(self._problem.bytes // 2, self._copies, INTEGER_POISON, self._device)
            for _ in range(2)
        )
        source.bytes(0).random_()
        source.replicate()
        return copy_baselines(source, target)

    def status_quo(self) -> Baseline | None:
        tensors = [*map(self.tensors, range(self._copies))]
        scales = self._problem.scales

        def run(copy: int) -> list[Tensor]:
            scale = tensors[copy]["scale"] if scales == "tensor" else None
            return cast_transpose(tensors[copy]["x"], self._fp8, scales, scale)

        return Baseline("torch", run)


def _differ(a: Tensor, b: Tensor) -> Tensor:
    """Compare bits, except that all NaNs are equal."""
    return (bits(a) != bits(b)) & ~(a.float().isnan() & b.float().isnan())
