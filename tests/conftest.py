import csv
import gc
import io
import os
import socket
from functools import cache
from typing import NamedTuple

import pytest
from hypothesis import settings

import forked_workers
from support import H100, pretend_device
from tileprof.cli.main import execute
from tileprof.ops.errors import MachineError
from tileprof.ops.gemm.choose import any_m
from tileprof.profiles import device, worker
from tileprof.profiles.build.builder import Builder, LocalCompilers
from tileprof.profiles.build.cache import Cache
from tileprof.profiles.sweep.runner import Runner

gc.set_threshold(200_000)  # As the command does. Ranking kernels makes many small objects.
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("quick")
_HASTY_COVERS = cache(any_m._cover.__wrapped__)


def pytest_configure(config):
    if config.getoption("numprocesses", None):  # Each has one core.
        os.environ.setdefault("OMP_NUM_THREADS", "1")


def pytest_ignore_collect(collection_path, config):
    """Drawing the GPU's cases takes half a minute. `test_package.py` imports those tests."""
    return (collection_path.name == "gpu" and config.option.markexpr == "not gpu") or None


def pytest_collection_modifyitems(items):
    try:
        gpu = device.find_device()
        reason = "" if gpu.arch == "sm_90a" else f"these tests need a Hopper GPU, not {gpu.name}"
    except MachineError:
        reason = "there is no GPU"
    for item in items:
        if reason and item.get_closest_marker("gpu"):
            item.add_marker(pytest.mark.skip(reason=reason))


@pytest.fixture(scope="session")
def cache_dir(tmp_path_factory):
    """The processes of one run share it."""
    own = tmp_path_factory.getbasetemp()
    return (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "cache"


@pytest.fixture(scope="session")
def forking():
    return forked_workers.started()


@pytest.fixture(autouse=True)
def no_gpu(request, monkeypatch, cache_dir):
    """Other tests than the GPU's see no driver and their own cache, on any machine."""

    def missing(index=0):
        raise MachineError("this machine has no NVIDIA driver")

    if not request.node.get_closest_marker("gpu"):
        monkeypatch.setenv("TILEPROF_CACHE_DIR", str(cache_dir))
        monkeypatch.setattr(worker, "subprocess", request.getfixturevalue("forking"))
        monkeypatch.setattr(device, "has_driver", lambda: False)
        monkeypatch.setattr(device, "find_device", missing)


@pytest.fixture
def pretend_gpu(no_gpu, monkeypatch):
    """The whole path runs, with the child process computing on the CPU in place of the kernel."""
    monkeypatch.setattr(device, "has_driver", lambda: True)
    monkeypatch.setattr(device, "find_device", pretend_device)
    monkeypatch.setattr(Runner, "bench_module", "faulty_bench")


@pytest.fixture(scope="module")
def builder():
    """On the cache that the environment names, for the GPU's tests."""
    made = Builder(Cache(), "sm_90a", LocalCompilers(), 300)
    yield made
    made.close()


@pytest.fixture
def unused_port():
    """On loopback. It stays bound, so nothing else can answer there."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.fixture
def launched(monkeypatch):
    """The dispatcher launches on the CPU, where the kernel's very arguments are emulated."""
    from emulation import EmulatedKernel
    from tileprof.nn import callables
    from tileprof.nn.torch_ops import dispatcher
    from tileprof.profiles.call import gpu

    launches = []
    dispatcher.cache_clear()
    monkeypatch.setattr(callables, "_LINEAR", callables.Linear({}))
    monkeypatch.setattr(callables, "_PERMUTE", callables.Permute({}))
    monkeypatch.setattr(gpu, "card_of", lambda tensors: H100)
    monkeypatch.setattr(gpu, "can_run", lambda *_: lambda kernel: True)
    monkeypatch.setattr(gpu, "is_built", lambda *_: True)
    monkeypatch.setattr(gpu, "load_kernel", lambda kernel, *_: EmulatedKernel(kernel, launches))
    monkeypatch.setattr(gpu, "current_device", lambda: None)
    monkeypatch.setattr(gpu, "current_stream", lambda index: 0)
    monkeypatch.setattr(gpu, "capture_of", lambda stream: 0)
    monkeypatch.setattr(gpu, "lasting_zeros", lambda on, stream, size: 512 + stream)
    return launches


@pytest.fixture
def any_kernel(monkeypatch):
    """Choosing an octave's kernels takes a second for each layer. These have their own cache."""
    monkeypatch.setattr(any_m, "_SAMPLES", 1)
    monkeypatch.setattr(any_m, "_cover", _HASTY_COVERS)


class Run(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def rows(self):
        return list(csv.DictReader(io.StringIO(self.out)))


@pytest.fixture
def tileprof(capsys):
    def run(line, *more):
        code = execute([*line.split(), *map(str, more)])
        return Run(code, *capsys.readouterr())

    return run
