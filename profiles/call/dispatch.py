"""Launches kernels on users' tensors. All that depends only on shapes is worked out once."""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any

import torch
from torch._subclasses import FakeTensor

from ...ops.binding import Binding, Computation, Gpu, ResultSpec, Route, Tensors
from ...ops.errors import Refusal
from ...ops.protocol import Case
from ...ops.scalars import flattened
from . import gpu
from .autograd import Recorder, refuse_gradient_of_out
from .counters import counters_at
from .runtime import Launch, LoadedKernel

_MAX_PLANS = 2**15  # They take about 4 KB each.

Run = Callable[
    [list[Any]], Any
]  # It returns the output, or a tuple of several. It may change the list.


class _Plan:
    """A launch, for one set of shapes, strides and types."""

    def __init__(self, binding: Binding, kernel: LoadedKernel, route: Route, on: Any) -> None:
        assert binding.case
        names, results = (*route.inputs, *route.outputs), binding.computation.results
        self.device = on
        self.outputs = [*enumerate((gpu.allocator(x, on) for x in results), len(route.inputs))]
        self.index, scratch = on.index, binding.case.scratch_bytes(kernel.resident)
        self.scratch = scratch and gpu.allocator(ResultSpec((scratch,), (1,), torch.uint8), on)
        self.counters = binding.counter_bytes(kernel.resident)
        nowhere = dict.fromkeys((*names, "scratch", "counters"), 0)
        arguments = binding.arguments(nowhere, kernel.resident)
        self.launch, offsets = Launch(kernel, arguments), [*flattened(arguments)]

        def slots(name: str) -> list[int]:
            """An argument that moves with some memory's address is an offset into that memory."""
            moved = flattened(binding.arguments({**nowhere, name: 1}, kernel.resident))
            return [slot for slot, x in enumerate(moved) if x - offsets[slot] == 1]

        self.tensor_slots = [
            (slot, number, binding.aligns.get(name, 1))
            for number, name in enumerate(names)
            for slot in slots(name)
        ]
        self.memory_slots = [
            (slot, number, offsets[slot])
            for number, name in enumerate(("scratch", "counters") if scratch else ())
            for slot in slots(name)
        ]
        self.copied = [names.index(name) for name in binding.copied]


class Dispatcher:
    """`call` takes the route's inputs and outputs in one list, with None for any that is not given.

    `before_load` hears of each case that is planned, and of its GPU.
    """

    def __init__(
        self,
        route: Route,
        cache_dir: Path | None,
        before_load: Callable[[Case, int], None] = lambda case, index: None,
    ) -> None:
        self._route, self._cache_dir, self._before_load = route, cache_dir, before_load
        self._names, self._inputs = (*route.inputs, *route.outputs), len(route.inputs)
        outputs = range(self._inputs, len(self._names))
        self._outputs_of = itemgetter(*outputs)
        # For each output, the tensors that it must not be.
        required = [self._names.index(name) for name in route.required]
        self._apart = {x: [*required, *(y for y in outputs if y != x)] for x in outputs}
        self._runs: dict[Any, Run] = {}
        self._follows_addresses = route.follows_addresses
        self._lock = threading.Lock()

    def call(self, tensors: list[Any], scalars: tuple[Any, ...], site: int = 0) -> Any:
        """Calls with the same `site` are known to differ only in their tensors' addresses."""
        key: object
        try:
            key = site or self._form(tensors, scalars)
            run = self._runs.get(key)
        except (AttributeError, TypeError, RuntimeError):  # Planning names the cause, if any.
            key = run = None
        if run is None:
            run = self._run_for(tensors, scalars)
            if len(self._runs) >= _MAX_PLANS:
                self._runs.clear()
            if key:
                self._runs[key] = run
        return run(tensors)

    def _form(self, tensors: list[Any], scalars: tuple[Any, ...]) -> tuple[Any, ...]:
        parts: list[Any] = [scalars]
        for x in tensors:
            parts.append(
                x is None
                or (type(x), x.shape, x.stride(), x.dtype, x.device, x.requires_grad, x.is_neg())
            )
        if self._follows_addresses:
            parts += [x is None or type(x) is FakeTensor or x.data_ptr() & 15 for x in tensors]
        return tuple(parts)

    def _run_for(self, tensors: list[Any], scalars: tuple[Any, ...]) -> Run:
        try:
            given = self._given(tensors)
            with torch.no_grad():
                binding = self._bound(given, scalars)
        except Refusal:
            if not (fallback := self._route.fallback):
                raise
            return lambda tensors: fallback(*tensors[: self._inputs], *scalars)
        run: Run = partial(self._unlaunched, binding.computation)
        if binding.case:
            on = tensors[0].device
            self._before_load(binding.case, on.index)
            kernel = gpu.load_kernel(binding.case.kernel, on.index, self._cache_dir)
            run = partial(self._launch, _Plan(binding, kernel, self._route, on))
        if not any(x.requires_grad for x in given.values()):
            return run
        if given.keys() & self._route.outputs:
            return partial(self._without_gradient, run)
        return partial(Recorder(binding.computation, self._names, tensors).call, run)

    def _given(self, tensors: Sequence[Any]) -> Tensors:
        named = zip(self._names, tensors, strict=True)
        given = {name: x for name, x in named if x is not None or name in self._route.required}
        are_fake = all(isinstance(x, FakeTensor) for x in given.values())
        for name, x in given.items():
            if not (are_fake or is_plain(x)):
                kind = "sparse or nested ones" if type(x) is torch.Tensor else type(x).__name__
                raise Refusal(f"{name}: the operands must be dense torch tensors, not {kind}")
            if x.is_neg():
                raise Refusal(f"{name} is a negated view; pass {name}.resolve_neg()")
        return given

    def _bound(self, given: Tensors, scalars: tuple[Any, ...]) -> Binding:
        tensors = [*given.values()]
        if isinstance(tensors[0], FakeTensor) or all(x.is_meta for x in tensors):
            return Binding(self._route.computation(given, *scalars))

        def find_gpu() -> Gpu:
            return Gpu(gpu.card_of(given), gpu.can_run(tensors[0].device.index, self._cache_dir))

        return self._route.bind(find_gpu, given, *scalars)

    def _unlaunched(self, computation: Computation, tensors: list[Any]) -> Any:
        """Return outputs that have no elements, or no data."""
        for number, (shape, strides, dtype) in enumerate(computation.results, self._inputs):
            if tensors[number] is None:
                tensors[number] = tensors[0].new_empty_strided(shape, strides, dtype=dtype)
        return self._outputs_of(tensors)

    def _without_gradient(self, run: Run, tensors: list[Any]) -> Any:
        refuse_gradient_of_out(tensors)
        return run(tensors)

    def _launch(self, plan: _Plan, tensors: list[Any]) -> Any:
        if plan.index != gpu.current_device():
            with torch.cuda.device(plan.index):
                return self._launch(plan, tensors)
        for number in plan.copied:
            tensors[number] = tensors[number].contiguous()
        for number, allocate in plan.outputs:
            if tensors[number] is None:
                tensors[number] = allocate()
            else:
                self._note_write(number, tensors)
        stream, words = gpu.current_stream(plan.index), plan.launch.words
        with self._lock:  # threads may share a plan
            for slot, number, align in plan.tensor_slots:
                address = words[slot] = tensors[number].data_ptr()
                if address % align:
                    tensors[number] = self._realigned(number, tensors[number], align)
                    words[slot] = tensors[number].data_ptr()
            if plan.scratch:
                scratch = plan.scratch()  # torch lends it out again only to this stream's work.
                counters = plan.counters and counters_at(plan.device, stream, plan.counters)
                if counters is None:
                    zeros = scratch.new_zeros(plan.counters)
                    counters = zeros.data_ptr()
                for slot, number, offset in plan.memory_slots:
                    words[slot] = (counters if number else scratch.data_ptr()) + offset
            plan.launch.enqueue(stream)
        return self._outputs_of(tensors)

    def _note_write(self, output: int, tensors: list[Any]) -> None:
        out = tensors[output]
        for number in self._apart[output]:
            if tensors[number] is not None and tensors[number].data_ptr() == out.data_ptr():
                name, use = self._names[output], "read" if number < self._inputs else "written"
                raise Refusal(
                    f"{name} is {self._names[number]}, which is {use} while {name} is written"
                )
        torch._C._increment_version((out,))  # So autograd notices if it had saved this tensor.

    def _realigned(self, number: int, x: torch.Tensor, align: int) -> torch.Tensor:
        if not self._route.realigns(self._names[number]):
            raise Refusal(
                f"{self._names[number]} begins {x.data_ptr() % align} bytes past the "
                f"alignment of {align} that this kernel needs; pass a contiguous copy"
            )
        reach = 1 + sum((size - 1) * step for size, step in zip(x.shape, x.stride(), strict=True))
        return x.as_strided((reach,), (1,)).clone()


def is_plain(x: object) -> bool:
    """Return whether this is a tensor whose elements lie at its address, by its strides."""
    return (
        isinstance(x, torch.Tensor)
        and type(x).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        and x.layout == torch.strided
        and not x.is_nested
    )
