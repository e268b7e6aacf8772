"""One transpose problem on the device: random bits, a bit-for-bit check, and copies to beat."""

from collections.abc import Generator

import torch

from ..buffers import INTEGER_POISON, Guarded, blocks, position
from ..protocol import Baseline, Trial, Verdict
from .case import TransposeCase
from .problem import TransposeProblem

_BITS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class TransposeWorkload:
    """Random bytes include NaN payloads, infinities and subnormals of every type."""

    def __init__(self, problem: TransposeProblem, device: torch.device, copies: int) -> None:
        self._problem = problem
        self._source, self.output = (
            Guarded(problem.bytes // 2, copies, INTEGER_POISON, device) for _ in range(2)
        )
        self._source.bytes(0).random_(generator=torch.Generator(device).manual_seed(problem.seed))
        self._source.replicate()

    def arguments(
        self, case: TransposeCase, copy: int, scratch: int, resident: int
    ) -> tuple[object, ...]:
        return case.arguments(self._source.address(copy), self.output.address(copy))

    def _views(self, copy: int) -> tuple[torch.Tensor, torch.Tensor]:
        """The input seen transposed, and the output."""
        p, bits = self._problem, _BITS[self._problem.dtype.size]
        source = self._source.bytes(copy).view(bits).view(p.batch, p.m, p.n)
        return source.mT, self.output.bytes(copy).view(bits).view(p.batch, p.n, p.m)

    def check(self, case: TransposeCase, copy: int) -> Verdict:
        p, (expected, got) = self._problem, self._views(copy)
        wrong, example = 0, ""
        for block in blocks(*got.shape):
            differs = got[block] != expected[block]
            if differs.any():
                wrong += int(differs.sum())
                batch, row, column = position(block, int(differs.byte().argmax()))
                example = example or f"[{row}, {column}]{f' of batch {batch}' * (p.batch > 1)}"
        if not wrong:
            return Verdict(0, 0)
        return Verdict(
            1, 0, f"{wrong:,} of {got.numel():,} elements differ, the first at {example}"
        )

    def exact_trials(
        self, case: TransposeCase, scratch: int, resident: int
    ) -> Generator[Trial, None, None]:
        """The data's complement: an unwritten element cannot match the poison in both."""
        self._source.bytes(0).bitwise_not_()
        try:
            yield Trial(self.arguments(case, 0, scratch, resident), lambda: self.check(case, 0))
        finally:
            self._source.bytes(0).bitwise_not_()

    def baselines(self) -> list[Baseline]:
        """In a graph, memcpy falls far below a copy kernel at some sizes, so all are tried."""
        copies = range(self.output.copies)
        pairs = [(self._source.bytes(copy), self.output.bytes(copy)) for copy in copies]

        def by_kernel(size: int) -> Baseline:
            length = self.output.size // size * size
            words = [[x[:length].view(_BITS[size]) for x in pair] for pair in pairs]
            return Baseline("copy", lambda i: torch.bitwise_or(words[i][0], 0, out=words[i][1]))

        memcpy = Baseline("copy", lambda i: pairs[i][1].copy_(pairs[i][0]))
        return [memcpy, *(by_kernel(size) for size in (4, 8) if size <= self.output.size)]

    def status_quo(self) -> Baseline | None:
        views = [self._views(copy) for copy in range(self.output.copies)]
        return Baseline("torch", lambda i: views[i][1].copy_(views[i][0]))
