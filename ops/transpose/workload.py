"""One transpose problem on the device: random bits, a bit-for-bit check, and copies to beat."""

from collections.abc import Generator, Sequence
from contextlib import closing
from functools import partial
from operator import mul

import torch

from ..binding import packed_strides
from ..verify.buffers import INTEGER_POISON, Block, Guarded, blocks, torch_type
from ..verify.footprint import BLOCK_ELEMENTS
from ..verify.mismatch import WrongElements, bits
from ..verify.workload import Baseline, Check, Trial, Verdict
from .case import CopyCase
from .problem import TransposeProblem


class TransposeWorkload:
    """Random bytes include NaN payloads, infinities and subnormals of every type."""

    def __init__(self, problem: TransposeProblem, device: torch.device, copies: int) -> None:
        self._problem, self._device = problem, device
        self._source, self._target = (
            Guarded(problem.bytes // 2, copies, INTEGER_POISON, device) for _ in range(2)
        )
        self.inputs = {"x": self._source}
        self.outputs = {"out": self._target}
        self.refill()

    def refill(self) -> None:
        generator = torch.Generator(self._device).manual_seed(self._problem.seed)
        self._source.bytes(0).random_(generator=generator)
        self._source.replicate()

    def _views(self, copy: int) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the input and the output."""
        (shape, perm), dtype = self._problem.tensor, torch_type(self._problem.dtype)
        x, out = (each.bytes(copy).view(dtype) for each in (self._source, self._target))
        return x.view(*shape), out.view([shape[dim] for dim in perm])

    def tensors(self, copy: int) -> dict[str, torch.Tensor]:
        return dict(zip(("x", "out"), self._views(copy), strict=True))

    def configure_torch(self) -> None:
        """No switch of torch's bears on a transpose."""

    def arguments(
        self, case: CopyCase, copy: int, scratch: int, resident: int
    ) -> tuple[object, ...]:
        return case.arguments(self._source.address(copy), self._target.address(copy))

    def check(self, case: CopyCase | None, copy: int) -> Verdict:
        """The output counts as a batch of matrices, of its last two dimensions."""
        (x, out), perm = map(bits, self._views(copy)), self._problem.tensor[1]
        permuted = x.permute(*perm)
        stack = out.view(-1, *(1, *out.shape)[-2:])
        expected = partial(_part, permuted, stack)
        if all(stack[block].equal(expected(block)) for block in blocks(*stack.shape)):
            return Verdict(0, 0)
        masks = ((block, stack[block] != expected(block)) for block in blocks(*stack.shape))
        wrong = WrongElements(stack, INTEGER_POISON, masks)
        index = _index(sum(map(mul, wrong.first, stack.stride())), out.shape)
        origin = [index[perm.index(dim)] for dim in range(x.dim())]
        is_batch = not self._problem.shape and x.dim() == 3  # Its number is named already.
        got = stack[wrong.first]
        is_copy = all(stack[at].equal(x.view_as(stack)[at]) for at in blocks(*stack.shape))
        reason = wrong.sentence(
            f"out.view{tuple(stack.shape)}" if self._problem.shape and out.dim() > 3 else "out",
            "random bits",
            _hexadecimal(got) + _origin(x[origin[0]] if is_batch else x, got),
            f"{_hexadecimal(x[tuple(origin)])} (x{origin[is_batch:]})",
            "x was copied as it is, and not transposed" if is_copy else "",
        )
        return Verdict(1, 0, reason, error_map=wrong.map())

    def exact_trials(
        self, case: CopyCase, scratch: int, resident: int
    ) -> Generator[Trial, None, None]:
        with closing(self.other_data()) as checks:
            for check in checks:
                yield Trial(self.arguments(case, 0, scratch, resident), partial(check, 0))

    def other_data(self) -> Generator[Check, None, None]:
        """The data's complement: an unwritten element cannot match the poison in both."""
        self._source.bytes(0).bitwise_not_()
        self._source.replicate()
        try:
            yield partial(self.check, None)
        finally:
            self.refill()

    def baselines(self) -> list[Baseline]:
        return copy_baselines(self._source, self._target)

    def status_quo(self) -> Baseline | None:
        views = [[*map(bits, self._views(copy))] for copy in range(self._target.copies)]
        perm = self._problem.tensor[1]
        return Baseline("torch", lambda copy: views[copy][1].copy_(views[copy][0].permute(*perm)))


def copy_baselines(source: Guarded, target: Guarded) -> list[Baseline]:
    """In a graph, memcpy falls far below a copy kernel at some sizes, so all are tried."""
    copies = range(target.copies)

    def copying(word: torch.dtype) -> Baseline:
        length = target.size // word.itemsize * word.itemsize
        sources, targets = (
            [memory.bytes(copy)[:length].view(word) for copy in copies]
            for memory in (source, target)
        )

        def run(copy: int) -> None:
            if word == torch.uint8:
                targets[copy].copy_(sources[copy])
            else:
                torch.bitwise_or(sources[copy], 0, out=targets[copy])

        def check(copy: int) -> Verdict:
            is_right = targets[copy].equal(sources[copy])
            return Verdict(0, 0) if is_right else Verdict(1, 0, "its output is no copy of x")

        return Baseline("copy", run, check=check)

    words = (torch.uint8, torch.int32, torch.int64)
    return [copying(word) for word in words if word.itemsize <= target.size]


def _part(permuted: torch.Tensor, stack: torch.Tensor, block: Block) -> torch.Tensor:
    """Return what a block of the output must hold, without a copy of the whole."""
    if permuted.dim() <= 3:
        return permuted[(None,) * (3 - permuted.dim())][block]
    batch, row, column = (torch.arange(x.start, x.stop, device=stack.device) for x in block)
    return permuted.take(
        (batch[:, None] * stack.shape[1] + row)[..., None] * stack.shape[2] + column
    )


def _hexadecimal(element: torch.Tensor) -> str:
    size = element.element_size()
    return f"0x{int(element) % 256**size:0{2 * size}x}"


def _index(flat: int, shape: Sequence[int]) -> list[int]:
    return [
        flat // step % extent for step, extent in zip(packed_strides(shape), shape, strict=True)
    ]


def _origin(x: torch.Tensor, element: torch.Tensor) -> str:
    """Name the input that has these bits, if it cannot be chance that one has."""
    if x.numel() > 256 ** x.element_size() / 64:
        return ""
    for number, part in enumerate(x.flatten().split(BLOCK_ELEMENTS)):
        if (found := part == element).any():
            flat = number * BLOCK_ELEMENTS + int(found.byte().argmax())
            return f" (x{_index(flat, x.shape)})"
    return ""
