"""All that a call needs of the GPU: its card, its loaded kernels, and the current stream."""

import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from functools import cache, partial
from pathlib import Path

import torch
from cuda.bindings import driver

from ...ops.binding import ResultSpec
from ...ops.errors import MachineError, Refusal
from ...ops.hardware.targets import DEFAULT_TARGET, Card, known_cards
from ...ops.protocol import Case, Kernel
from .. import device
from ..build import toolchain
from ..build.builder import Builder, LocalCompilers
from ..build.cache import Cache
from ..settings import Settings
from .runtime import LoadedKernel

# torch's public forms of these two make Python objects, which takes a third of a call's time.
current_device = getattr(torch._C, "_cuda_getDevice", torch.cuda.current_device)
current_stream = getattr(
    torch._C, "_cuda_getCurrentRawStream", lambda i: torch.cuda.current_stream(i).cuda_stream
)
_empty_on_current = getattr(torch._C._dynamo.guards, "_empty_strided_cuda", None)  # Inductor's.
_loaded: dict[tuple[Kernel, int], LoadedKernel] = {}  # for good: graphs may refer to them
_loading = threading.Lock()


def allocator(result: ResultSpec, on: torch.device) -> Callable[[], torch.Tensor]:
    """Return what makes a new result, while its device is the current one."""
    shape, strides, dtype = result
    if _empty_on_current and on.type == "cuda" and 0 not in shape:
        return partial(_empty_on_current, shape, strides, dtype)
    return partial(torch.empty_strided, shape, strides, dtype=dtype, device=on)


def _builder(store: Cache, arch: str, jobs: int | None = None) -> closing[Builder]:
    limit = Settings.compile_timeout
    return closing(Builder(store, arch, LocalCompilers(jobs), limit, warnings.warn))


def load_kernel(kernel: Kernel, index: int, cache_dir: Path | None) -> LoadedKernel:
    with _loading:
        if (kernel, index) not in _loaded:
            with _builder(Cache(cache_dir), device.find_device(index).arch, 1) as builder:
                _load(builder, kernel, index, cache_dir)
        return _loaded[kernel, index]


def _load(builder: Builder, kernel: Kernel, index: int, cache_dir: Path | None) -> None:
    artifact, sms = builder.artifact(kernel), device.find_device(index).sms
    with torch.cuda.device(index):
        torch.cuda.set_device(index)  # A new thread has no context until then.
        _loaded[kernel, index] = LoadedKernel(Cache(cache_dir).runtime(), artifact, sms)


def build_ahead(
    cases_for: Callable[[Card], Sequence[Case]],
    cache_dir: Path | None,
    index: int | None = None,
    progress: Callable[[int, int], None] = lambda done, count: None,
) -> None:
    """Build the cases' kernels in parallel, and load them on that GPU, or on the current one.

    Without a GPU they are built for each known card of the default target, as `--mode=build` does.
    `progress` hears how many of the kernels that the cache lacked are built.
    """
    if index is None and torch.cuda.is_available():
        index = current_device()
    gpu = None if index is None else device.find_device(index)
    cards, store = [gpu.card] if gpu else known_cards(DEFAULT_TARGET), Cache(cache_dir)
    with _builder(store, gpu.arch if gpu else DEFAULT_TARGET.name) as builder:
        wanted = dict.fromkeys(case.kernel for card in cards for case in cases_for(card))
        kernels = [x for x in wanted if builder.can_compile or builder.is_cached(x)]
        missing = [x for x in kernels if not builder.is_cached(x)]
        if missing:
            progress(0, len(missing))
        for kernel, build in [(kernel, builder.submit(kernel)) for kernel in kernels]:
            if failure := build.result().failure:
                raise MachineError(f"{kernel.name}: {failure}")
            if kernel in missing:
                progress(missing.index(kernel) + 1, len(missing))
            with _loading:
                if index is not None and (kernel, index) not in _loaded:
                    _load(builder, kernel, index, cache_dir)
    if not gpu:
        store.make_portable()


def can_run(index: int, cache_dir: Path | None) -> Callable[[Kernel], bool]:
    """Return a test of whether a kernel is loaded, or cached, or can be compiled."""
    if toolchain.installed():
        return lambda kernel: True
    return lambda kernel: is_built(kernel, index, cache_dir)


def is_built(kernel: Kernel, index: int, cache_dir: Path | None) -> bool:
    """Return whether it is loaded or cached."""
    if (kernel, index) in _loaded:
        return True
    return Cache(cache_dir).path(kernel, device.find_device(index).arch).is_file()


def card_of(tensors: Mapping[str, torch.Tensor]) -> Card:
    first, *others = (x.device for x in tensors.values())
    if first.type != "cuda" or any(other != first for other in others):
        places = ", ".join(f"{name} is on {x.device}" for name, x in tensors.items())
        raise Refusal(f"the tensors must be on one CUDA device: {places}")
    return device.find_device(first.index).card


def capture_of(stream: int) -> int:
    """Return the id of the graph that the current stream is being captured into, or 0."""
    if not torch.cuda.is_current_stream_capturing():
        return 0
    return int(driver.cuStreamGetCaptureInfo(stream)[2])


def lasting_zeros(on: torch.device, stream: int, size: int) -> int:
    """Return the address of bytes that the stream zeroes. They are in no pool, and never freed."""
    torch.cuda.set_device(on)  # A new thread has no context until then.
    address = device.checked(driver.cuMemAlloc(size))
    device.checked(driver.cuMemsetD8Async(address, 0, size, stream))
    return int(address)


def zeros_in_graph(on: torch.device, stream: int, size: int) -> int | None:
    """Return the address of bytes that the graph being captured zeroes, and no tensor holds.

    torch's own allocator lends a freed block only to the stream that it was made on, and keeps a
    graph's blocks as long as the graph's pool. So these, made on a private stream, belong to
    `stream` until the next call, and end with the pool. With another allocator this returns None.
    """
    if torch.cuda.get_allocator_backend() != "native":
        return None
    current, private = torch.cuda.current_stream(on), _private_stream(on, stream)
    private.wait_stream(current)
    with torch.cuda.stream(private):
        zeros = torch.zeros(size, dtype=torch.uint8, device=on)
    current.wait_stream(private)
    return zeros.data_ptr()


@cache
def _private_stream(on: torch.device, beside: int) -> torch.cuda.Stream:
    """`torch.cuda.Stream()` would give one of a few that the whole process shares."""
    made = device.checked(driver.cuStreamCreate(driver.CUstream_flags.CU_STREAM_NON_BLOCKING.value))
    return torch.cuda.ExternalStream(int(made), on)
