"""One GEMM problem on the device: its data, its two checks and its baseline."""

from collections.abc import Generator, Hashable, Iterable
from dataclasses import replace
from functools import partial

import torch

from ...dtypes import BF16, DType
from ...flags.problem_fields import Role, departures
from ...verify.buffers import free_bytes
from ...verify.footprint import footprint
from ...verify.mismatch import bits, in_other_layout
from ...verify.workload import Baseline, Check, Trial, Verdict
from ..arguments import GemmArguments
from ..case import GemmCase
from ..problem import GemmProblem
from . import compare, reference
from .baselines import baselines, configure_torch
from .compare import Expected, Reference
from .data import Inputs, IntegerPattern, Stored, as_called

_KEPT_BYTES = 32  # per element of D: both references, and room to compare against them
_EXACT_ALPHA, _EXACT_BETA = -1.0, 2.0
_K_TILES = (1, 8, 16, 32, 64, 128, 256)
_INTEGERS = "small integers"
_ROUNDS_EARLY = "it passes only if its partial sums may be rounded to D's type, as cuBLAS's may"
_ROUNDS_OTHERWISE = "it passes only if it may round the weights, or its partial sums, otherwise"


class GemmWorkload:
    def __init__(self, problem: GemmProblem, device: torch.device, copies: int) -> None:
        self._problem = p = problem
        self._timed, self._d = Inputs(p, copies, device), Stored(p, "d", copies, device)
        self.inputs = {name: stored.memory for name, stored in self._timed.items()}
        if p.has_narrow_weights:
            self.inputs["packed b"] = self._timed.launched["b"]
        self.outputs = {"out": self._d.memory}
        self.refill()
        # Where memory is short, the exact check borrows the timed operands' place.
        roomy = footprint(p.stored_bytes) < free_bytes(device) / 2
        self._integers = Inputs(p, 1, device) if roomy else self._timed
        size = p.as_batch.batch * p.m * p.n * _KEPT_BYTES
        self._kept_rounds = roomy * (free_bytes(device) // 2 // size)
        self._kept: dict[Hashable, list[Expected]] = {}

    def refill(self) -> None:
        self._timed.fill_timed(self._problem.dist)
        self._round = -1  # of the pattern that the integers hold

    def tensors(self, copy: int) -> dict[str, torch.Tensor]:
        return as_called(self._problem, {**self._timed, "out": self._d}, copy)

    def configure_torch(self) -> None:
        configure_torch(self._problem)

    def _arguments(
        self, case: GemmCase, inputs: Inputs, copy: int, scratch: int, resident: int
    ) -> GemmArguments:
        stored = {**inputs.launched, "d": self._d.memory}
        tensors = {name: case.stored(name, x.address(copy)) for name, x in stored.items()}
        return case.arguments(tensors, scratch, resident)

    def arguments(
        self, case: GemmCase, copy: int, scratch: int, resident: int
    ) -> tuple[object, ...]:
        return self._arguments(case, self._timed, copy, scratch, resident)

    def check(self, case: GemmCase | None, copy: int) -> Verdict:
        p = self._problem
        # Another's kernel may sum by FMA or on tensor cores, so it gets the larger of those bounds.
        simt = (
            case.kernel.is_simt if case else max(False, True, key=partial(reference.sum_error, p))
        )
        make = partial(reference.bounded, p, self._timed, simt)
        data = f"{p.dist.kind if p.dist else 'uniform'} data"
        return self._judged(copy, data, self._timed, make, key=simt, may_round=case is None)

    def exact_trials(
        self, case: GemmCase, scratch: int, resident: int
    ) -> Generator[Trial, None, None]:
        p, integers = self._problem, self._integers
        # With a negative alpha, relu would turn a product of absolute values into all zeros.
        alpha = 2.0 if p.epilogue.d_transform == "relu" else _EXACT_ALPHA
        whole = replace(p, alpha=alpha, beta=_EXACT_BETA if p.reads_c else 0.0)
        arguments = self._arguments(replace(case, problem=whole), integers, 0, scratch, resident)
        make, pattern = partial(reference.exact, whole, integers), IntegerPattern.of(p)
        try:
            for round_ in range(pattern.rounds):
                if round_ != self._round:
                    integers.fill_pattern(pattern, round_)
                    self._round = round_
                key = ("exact", round_) if round_ < self._kept_rounds else None
                yield Trial(arguments, partial(self._judged, 0, _INTEGERS, integers, make, key))
        finally:
            if integers is self._timed:
                self.refill()

    def other_data(self) -> Generator[Check, None, None]:
        """The sums are so small that parts of them are exact in D's type too.

        A function has the problem's own scalars, so an epilogue may round. A missing term still
        stands out, since the allowance for that is about a half.
        """
        p = replace(self._problem, dist=None)
        pattern = IntegerPattern.of(p, most_terms=4 ** (max(p.d.dtype.digits, BF16.digits) - 5))
        rounds = bool(departures(p, Role.ARITHMETIC, Role.SCALAR).keys() - {"accum", "fast_accum"})
        make = partial(reference.bounded, simt=False) if rounds else reference.exact
        try:
            for round_ in range(pattern.rounds):
                self._timed.fill_pattern(pattern, round_)
                yield partial(
                    self._judged,
                    data=_INTEGERS,
                    inputs=self._timed,
                    make=partial(make, p, self._timed),
                    may_round=rounds,
                )
        finally:
            self.refill()

    def _judged(
        self,
        copy: int,
        data: str,
        inputs: Inputs,
        make: Reference,
        key: Hashable = None,
        may_round: bool = False,
    ) -> Verdict:
        """Judge D by the reference that `make` computes from `inputs`, kept under `key`."""
        dtype, d = self._problem.d.dtype, self._d.view(copy)
        kept: Reference = partial(self._expected, key, make)
        verdict = compare.closest_call(dtype, d, kept())
        if verdict.reason and may_round:
            kept, make = _with_roundings(dtype, kept), _with_roundings(dtype, make)
            remark = _ROUNDS_OTHERWISE if self._problem.has_narrow_weights else _ROUNDS_EARLY
            verdict = replace(compare.closest_call(dtype, d, kept()), remark=remark)
        if not verdict.reason:
            return verdict
        wrong, value = compare.wrong_elements(dtype, d, self._d.memory.poison_byte, kept)
        if compare.matches(dtype, in_other_layout(d), kept()):
            cause = "this is the transposed answer: D is right, but stored in the other layout"
        else:
            cause = self._dropped_k(d, inputs, make) if wrong.count > 1 else ""
        reason = wrong.sentence("D", data, f"{float(d[wrong.first]):g}", f"{value:g}", cause)
        return Verdict(verdict.error, verdict.bound, reason, error_map=wrong.map())

    def _expected(self, key: Hashable, make: Reference) -> Iterable[Expected]:
        """A reference serves all of a problem's kernels, if there is memory to keep it."""
        if key is None or not self._kept_rounds:
            return make()
        if key not in self._kept:
            self._kept[key] = list(make())
        return self._kept[key]

    def _dropped_k(self, d: torch.Tensor, inputs: Inputs, make: Reference) -> str:
        """Try D against the products without the last k tile, for each usual size of one."""
        k, a = self._problem.k, bits(inputs["a"].view())
        tail = a[..., -max(_K_TILES) :].clone()
        try:
            for summed in sorted({(k - 1) // tile * tile for tile in _K_TILES} - {0}, reverse=True):
                a[..., summed * a.shape[-1] // k :] = 0  # A byte may hold two.
                if compare.matches(self._problem.d.dtype, d, make()):
                    return f"the last k tile was dropped: D sums only {summed:,} of the {k:,} terms"
        finally:
            a[..., -max(_K_TILES) :] = tail
        return ""

    def baselines(self) -> list[Baseline]:
        return baselines(self._problem, self._timed, self._d)

    def status_quo(self) -> Baseline | None:
        return None


def _with_roundings(dtype: DType, make: Reference) -> Reference:
    return lambda: compare.with_roundings(dtype, make())
