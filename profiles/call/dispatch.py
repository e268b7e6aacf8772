"""Launches kernels on users' tensors. All that depends only on shapes is worked out once."""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch

from ...ops.binding import Binding, Gpu, Gradients, Route
from ...ops.errors import Refusal
from ...ops.scalars import flattened
from . import gpu
from .autograd import Differentiated
from .runtime import Launch, LoadedKernel

_MAX_PLANS = 2**15  # They take about 4 KB each.

Run = Callable[[list[Any]], torch.Tensor]  # It may change the list.


class _Memory(NamedTuple):
    capture: int
    sizes: tuple[int, int]
    addresses: list[int]
    tensors: tuple[torch.Tensor, torch.Tensor]

    @classmethod
    def made(cls, on: torch.device, capture: int, scratch: int, counters: int) -> "_Memory":
        tensors = (
            torch.empty(scratch, dtype=torch.uint8, device=on),
            torch.zeros(counters, dtype=torch.uint8, device=on),
        )
        return cls(capture, (scratch, counters), [tensor.data_ptr() for tensor in tensors], tensors)


class _Workspaces:
    """Scratch memory, and counters that kernels leave as zeros, for each stream. A graph gets its
    own, since it may be replayed on any stream.
    """

    def __init__(self, keeps: bool) -> None:
        self._held: dict[tuple[torch.device, int], _Memory] = {}
        self._keeps = keeps

    def get(self, on: torch.device, stream: int, scratch: int, counters: int) -> _Memory:
        if not self._keeps:
            return _Memory.made(on, 0, scratch, counters)
        capture = gpu.capture_of(stream)
        held = self._held.get((on, stream))
        if held and held.capture == capture:
            if scratch <= held.sizes[0] and counters <= held.sizes[1]:
                return held
            scratch, counters = max(scratch, held.sizes[0]), max(counters, held.sizes[1])
        # What these replace, torch lends out again only to later work on this stream.
        held = self._held[on, stream] = _Memory.made(on, capture, scratch, counters)
        return held


class _Plan:
    """A launch, for one set of shapes, strides and types."""

    def __init__(
        self, binding: Binding, kernel: LoadedKernel, names: Sequence[str], on: Any
    ) -> None:
        assert binding.case
        self.device, self.allocate = on, gpu.allocator(binding.result, on)
        self.index, self.scratch = on.index, binding.case.scratch_bytes(kernel.resident)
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
            for number, name in enumerate(("scratch", "counters") if self.scratch else ())
            for slot in slots(name)
        ]
        self.copied = [names.index(name) for name in binding.copied]


class Dispatcher:
    """`call` takes the tensors in the order of the route's names, and then its scalars.

    Without `keeps_memory`, each launch has new scratch memory.
    """

    def __init__(self, route: Route, cache_dir: Path | None, keeps_memory: bool = True) -> None:
        self._route, self._names, self._cache_dir = route, route.names, cache_dir
        self._factors = range(len(route.names) - 1)[:2]
        self._runs: dict[Any, Run] = {}
        self._workspaces, self._lock = _Workspaces(keeps_memory), threading.Lock()

    def call(self, tensors: list[Any], scalars: tuple[Any, ...]) -> torch.Tensor:
        try:
            parts: list[Any] = [scalars]
            for x in tensors:
                parts.append(
                    x is None
                    or (
                        type(x),
                        x.shape,
                        x.stride(),
                        x.dtype,
                        x.get_device(),
                        x.requires_grad,
                        x.is_neg(),
                    )
                )
            key = tuple(parts)
            run = self._runs.get(key)
        except (AttributeError, TypeError, RuntimeError):
            self._route.result(dense_tensors(self._names, tensors), *scalars)  # It names the cause.
            raise
        if run is None:
            if len(self._runs) >= _MAX_PLANS:
                self._runs.clear()
            run = self._runs[key] = self._run_for(tensors, scalars)
        return run(tensors)

    def _run_for(self, tensors: list[Any], scalars: tuple[Any, ...]) -> Run:
        given = dense_tensors(self._names, tensors)
        on = tensors[0].device
        with torch.no_grad():
            binding = self._route.bind(
                lambda: Gpu(gpu.card_of(given), gpu.can_run(on.index, self._cache_dir)),
                given,
                *scalars,
            )
        if not isinstance(binding, Binding):
            return lambda tensors: binding(*tensors[:-1])
        run: Run = partial(_empty, gpu.allocator(binding.result, on))
        if binding.case:
            kernel = gpu.load_kernel(binding.case.kernel, on.index, self._cache_dir)
            run = partial(self._launch, _Plan(binding, kernel, self._names, on))
        if any(x.requires_grad for x in given.values()):
            return partial(self._differentiated, run, binding.result.gradients)
        return run

    def _differentiated(self, run: Run, gradients: Gradients, tensors: list[Any]) -> torch.Tensor:
        if not torch.is_grad_enabled():
            return run(tensors)
        refuse_gradient_of_out(tensors)
        return Differentiated.apply(partial(run, [*tensors]), gradients, self._names, *tensors)

    def _launch(self, plan: _Plan, tensors: list[Any]) -> torch.Tensor:
        if plan.index != gpu.current_device():
            with torch.cuda.device(plan.index):
                return self._launch(plan, tensors)
        for number in plan.copied:
            tensors[number] = tensors[number].contiguous()
        if tensors[-1] is None:
            tensors[-1] = plan.allocate()
        else:
            self._note_write(tensors)
        stream, words = gpu.current_stream(plan.index), plan.launch.words
        with self._lock:  # threads may share a plan, and a stream's workspace
            for slot, number, align in plan.tensor_slots:
                address = words[slot] = tensors[number].data_ptr()
                if address % align:
                    tensors[number] = self._realigned(number, tensors[number], align)
                    words[slot] = tensors[number].data_ptr()
            if plan.scratch:
                memory = self._workspaces.get(plan.device, stream, plan.scratch, plan.counters)
                for slot, number, offset in plan.memory_slots:
                    words[slot] = memory.addresses[number] + offset
            plan.launch.enqueue(stream)
        return tensors[-1]

    def _note_write(self, tensors: list[Any]) -> None:
        out = tensors[-1]
        for number in self._factors:
            if tensors[number].data_ptr() == out.data_ptr():
                raise Refusal(f"out is {self._names[number]}, which is read while out is written")
        torch._C._increment_version((out,))  # So autograd notices if it had saved this tensor.

    def _realigned(self, number: int, x: torch.Tensor, align: int) -> torch.Tensor:
        if not self._route.realigns(self._names[number]):
            raise Refusal(
                f"{self._names[number]} begins {x.data_ptr() % align} bytes past the "
                f"alignment of {align} that this kernel needs; pass a contiguous copy"
            )
        reach = 1 + sum((size - 1) * step for size, step in zip(x.shape, x.stride(), strict=True))
        return x.as_strided((reach,), (1,)).clone()


def _empty(allocate: Callable[[], torch.Tensor], tensors: list[Any]) -> torch.Tensor:
    return allocate() if tensors[-1] is None else tensors[-1]


def refuse_gradient_of_out(tensors: Sequence[Any]) -> None:
    if tensors[-1] is not None and any(x is not None and x.requires_grad for x in tensors):
        raise Refusal(
            "a call with out= has no gradient, and a tensor requires one; "
            "drop out=, or call it under torch.no_grad()"
        )


def is_plain(x: object) -> bool:
    """Return whether this is a tensor whose elements lie at its address, by its strides."""
    return (
        isinstance(x, torch.Tensor)
        and type(x).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        and x.layout == torch.strided
        and not x.is_nested
    )


def dense_tensors(names: Sequence[str], tensors: Sequence[Any]) -> dict[str, torch.Tensor]:
    """Return those that are given, by name. The first two, or the one input, must be."""
    needed = names[:-1][:2]
    given = {
        name: x for name, x in zip(names, tensors, strict=True) if x is not None or name in needed
    }
    for name, x in given.items():
        if not is_plain(x):
            kind = "sparse or nested ones" if type(x) is torch.Tensor else type(x).__name__
            raise Refusal(f"{name}: the operands must be dense torch tensors, not {kind}")
        if x.is_neg():
            raise Refusal(f"{name} is a negated view; pass {name}.resolve_neg()")
    return given
