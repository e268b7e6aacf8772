"""What a Dask worker does for a sweep. Compilers and kernels run in its child processes."""

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ...ops.errors import MachineError
from ...ops.protocol import Buildable, Kernel
from .. import device
from ..build import toolchain
from ..build.artifact import Artifact
from ..build.builder import LocalCompilers
from ..build.cache import Cache
from ..build.sources import package_digest
from ..build.toolchain import Host, Toolchain
from ..device import Device
from ..impl.cases import AnyCase
from ..measure.result import Outcome
from ..settings import Settings
from .runner import Runner

_compilers = LocalCompilers()
_gpu = threading.Lock()  # a worker may have many threads and many clients, but it has one GPU
_runners: dict[Toolchain | None, Runner] = {}  # one at most


class Description(NamedTuple):
    source: str
    toolchain: Toolchain | None
    host: Host
    has_driver: bool
    device: Device | None
    no_device: str  # the reason


class RemoteCall:
    def __init__(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        self._function, self._arguments, self.__name__ = function, arguments, function.__name__

    def __call__(self) -> Any:
        return self._function(*self._arguments)


def describe() -> Description:
    try:
        gpu, reason = device.find_device(0), ""
    except MachineError as error:
        gpu, reason = None, str(error)
    return Description(
        package_digest(), toolchain.installed(), Host.here(), device.has_driver(), gpu, reason
    )


def compile_kernel(kernel: Buildable, arch: str, timeout: float) -> Artifact:
    return _compilers.compile(kernel, arch, timeout)


def _cache(built_by: Toolchain | None) -> Cache:
    store = Cache()
    store.toolchain = built_by
    return store


def has_runtime(built_by: Toolchain | None) -> bool:
    try:
        return bool(_cache(built_by).runtime_file())
    except MachineError:
        return False


def keep_runtime(built_by: Toolchain | None, library: bytes) -> None:
    _cache(built_by).keep_runtime(library)


def outcomes(
    built_by: Toolchain | None,
    settings: Settings,
    cases: Sequence[AnyCase],
    artifacts: Mapping[Kernel, Artifact],
) -> list[Outcome]:
    with _gpu:
        if built_by not in _runners:
            _close()
            gpu = device.find_device(0)
            _runners[built_by] = Runner(
                gpu, _cache(built_by).runtime, artifacts.__getitem__, settings
            )
        runner = _runners[built_by]
        runner.artifact, runner.settings = artifacts.__getitem__, settings
        found = runner.outcomes(cases, cases)
        return [found[case] for case in cases]


def release() -> None:
    """Give the GPU's memory back, once the problem in hand is done."""
    with _gpu:
        _close()


def _close() -> None:
    while _runners:
        _runners.popitem()[1].close()
